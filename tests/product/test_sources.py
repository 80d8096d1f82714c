"""The figures of Ozenne (2021) and Brunner (2023). Estimates are lava's, so they are compared with the best fit."""

import numpy as np
import pytest
import sympy
from helpers import data, fit_unidentified
from teaching import BRUNNER

import bayessem as bs

EXAMPLE_2 = "Y ~ eta, E ~ eta, eta[0:1] ~ X"


def ozenne(text, rows=None, **options):
    return bs.Model.from_lava(text, None if rows is None else data(rows), latent=["eta"], **options)


def solved(model, rows):
    """Return the closed form at the sample's moments, which in a just-identified model is the best fit."""
    solution, frame = model.solve(), data(rows)
    sample = {f"{a}~1": frame[a].mean() for a in frame} | {
        f"{a}~~{b}": frame.cov(ddof=0).at[a, b] for a in frame for b in frame
    }
    at = {symbol: sample[name] for name, symbol in solution.moments.items()} | dict.fromkeys(solution.signs, 1)
    return {name: float(formula.subs(at)) for name, formula in solution.formulas.items()}


def test_example_1_has_a_ridge():
    model = ozenne("Y ~ a*eta, E ~ b*eta, eta[0:1] ~ 1", "ozenne_2y_matched")
    assert (model.identify().n_free, model.identify().n_moments) == (6, 5)
    fit = fit_unidentified(model.syntax, data("ozenne_2y_matched"))
    assert fit.bounds("a*b") == pytest.approx((0.964, 0.964), abs=5e-4)
    assert fit.bounds("eta=~Y") == pytest.approx((0.690, 1.428), abs=5e-4)


def test_example_1_with_equal_loadings():
    model = ozenne("Y ~ lambda*eta, E ~ lambda*eta, eta[0:1] ~ 1", "ozenne_2y_matched")
    found = solved(model, "ozenne_2y_matched")
    assert [found[name] for name in ("eta=~Y", "Y~~Y", "E~~E")] == pytest.approx([0.982, 1.074, 0.989], abs=5e-4)
    fit = model.fit(seed=1)
    assert fit.summary().at["eta=~Y", "mean"] == pytest.approx(0.982, abs=0.005)
    assert fit.diagnose().evidence.at["eta=~Y", "likelihood_se"] == pytest.approx(0.036, abs=5e-4)


def test_example_2_gives_lavas_estimates():
    model = ozenne(EXAMPLE_2, "ozenne_2yx")
    printed = {"eta=~Y": 1.019, "eta=~E": 2.958, "eta~X": 0.253, "Y~~Y": 0.476, "E~~E": 2.295}
    found, summary = solved(model, "ozenne_2yx"), model.fit(seed=1).summary()
    assert {name: found[name] for name in printed} == pytest.approx(printed, abs=5e-4)
    for name, value in printed.items():
        assert abs(summary.at[name, "mean"] - value) < 0.25 * summary.at[name, "sd"]


def test_example_2_has_its_sign_and_its_condition():
    solution = ozenne(EXAMPLE_2).solve()
    m, (sign,) = solution.moments, solution.signs
    gamma = solution.formulas["eta~X"].subs(m["X~~X"], 1)
    assert sympy.simplify((gamma / sign) ** 2 - m["Y~~X"] * m["E~~X"] / (m["Y~~E"] - m["Y~~X"] * m["E~~X"])) == 0
    assert sympy.Ne(solution.symbols["eta~X"], 0) in solution.conditions
    assert "γ[eta,X] = ± sqrt(" in repr(solution) and "γ[eta,X] ≠ 0" in repr(solution)
    # The printed 0.2472 comes from taking Var(X) as 1, where the sample has 0.978.
    cov = data("ozenne_2yx").cov()
    at = {m[f"{a}~~{b}"]: cov.at[a, b] for a, b in ("YX", "EX", "YE")}
    assert float(gamma.subs(at | {sign: 1})) == pytest.approx(0.2472, abs=5e-5)


def test_example_2_with_a_direct_effect_has_too_many_parameters():
    found = ozenne("Y ~ eta + X, E ~ eta, eta[0:1] ~ X", fixed_x=False).identify()
    assert (found.n_free, found.n_moments, found.identified) == (10, 9, False)
    assert ozenne(EXAMPLE_2, fixed_x=False).identify().n_free == 9


def test_the_covariance_with_the_factor_is_the_loading_only_at_unit_variance():
    for text, is_loading in (("c(Y, E) ~ eta, eta[0:1] ~ 1", True), (EXAMPLE_2, False)):
        implied = ozenne(text).implied()
        with_factor = implied.full_cov[implied.variables.index("Y"), implied.variables.index("eta")]
        assert (with_factor == implied.symbols["eta=~Y"]) == is_loading


def test_the_simulating_model_has_the_printed_moments():
    model = ozenne("Y[0.5:0.5] ~ 1*eta, E[1.25:2] ~ 3*eta, eta[0:1] ~ 0.25*X, X[0:1] ~ 1")
    sigma = np.array(model.implied().sigma, dtype=float)
    np.testing.assert_allclose(sigma, data("ozenne_2yx")[model.implied().observed].cov(), rtol=0.03)


def test_brunners_path_model_loses_its_deficiency_step_by_step():
    original = bs.Model.from_matrices(**BRUNNER)
    centred = original.center()
    rescaled = centred.rescale("loadings")
    assert [model.identify().deficiency for model in (original, centred, rescaled)] == [9, 6, 3]
    assert centred.rescale("variances").identify().deficiency == 3
    twice = bs.Model(f"{rescaled.syntax}\nX =~ 1*W2\nY1 =~ 1*V1b\nY2 =~ 1*V2b\nW ~~ W").identify()
    assert twice.deficiency == 0
    assert {"Double measurement rule", "Acyclic rule"} <= set(twice.explain().rules)
