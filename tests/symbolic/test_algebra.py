"""Each symbolic result against numbers at random values."""

import re
from functools import cache
from itertools import chain, count, product
from types import SimpleNamespace

import numpy as np
import pytest
import sympy
from helpers import ABILITIES, CASES, build, data
from scipy.stats import multivariate_normal
from teaching import array_of, blocks_of, number_of, ram_moments, random_models, random_values, reference_models

import bayessem as bs
from bayessem.symbolic import polynomials

FEEDBACK = "y1 ~ b1*y2 + x1; y2 ~ b2*y1 + x2; y1 ~~ y2"


@pytest.fixture(scope="module")
def models():
    return [*random_models(2, 90, most_variables=6), *reference_models(every=3)]


def test_implied_moments_are_those_of_matrix_arithmetic(models):
    for model in models:
        result = model.implied()
        numbers, values = random_values(result)
        for block, own in enumerate(blocks_of(result)):
            names, mean, cov = ram_moments(model, values, block)
            for chosen, matrix in ((own.variables, own.full_cov), (own.observed, own.sigma), (own.factors, own.phi)):
                places = [names.index(name) for name in chosen]
                np.testing.assert_allclose(array_of(matrix, numbers), cov[np.ix_(places, places)], atol=1e-9)
            places = [names.index(name) for name in own.variables]
            np.testing.assert_allclose(array_of(own.full_mean, numbers)[:, 0], mean[places], atol=1e-9)
            assert own.mu == own.full_mean[: len(own.observed), :]


def test_implied_moments_give_the_engines_likelihood(holzinger):
    model = bs.Model(f"{ABILITIES}\nspeed ~ visual + textual\nx1 ~~ x4", holzinger)
    implied = model.implied()
    numbers, values = random_values(implied)
    normal = multivariate_normal(array_of(implied.mu, numbers)[:, 0], array_of(implied.sigma, numbers))
    assert model.loglik(values) == pytest.approx(normal.logpdf(holzinger[implied.observed]).sum())


def test_brunners_formulas_turn_the_matrices_into_the_moments(models):
    for model in models:
        result = model.matrices()
        numbers, values = random_values(result)
        for block, own in enumerate(blocks_of(result)):
            m = {key: array_of(matrix, numbers) for key, matrix in own.sympy.items()}
            p, q = len(own.x), len(own.y)
            total = np.linalg.inv(np.eye(p + q) - np.block([[np.zeros((p, p + q))], [m["gamma"], m["beta"]]]))
            phi = total @ np.block([[m["phi_x"], np.zeros((p, q))], [np.zeros((q, p)), m["psi"]]]) @ total.T
            names, mean, cov = ram_moments(model, values, block)
            places = [names.index(name) for name in own.d]
            sigma = m["lambda_"] @ phi @ m["lambda_"].T + m["omega"]
            mu = m["nu"] + m["lambda_"] @ total @ np.vstack([m["mu_x"], m["alpha"]])
            np.testing.assert_allclose(sigma, cov[np.ix_(places, places)], atol=1e-9)
            np.testing.assert_allclose(mu[:, 0], mean[places], atol=1e-9)


def test_the_equations_hold_in_the_mean_and_have_every_path(models):
    for model in (model for model in models if not model.record.spec.table.categories):
        result = model.equations()
        numbers, values = random_values(result)
        for block, own in enumerate(blocks_of(result)):
            names, mean, _ = ram_moments(model, values, block)
            means = {result._notation.variable(name): value for name, value in zip(names, mean, strict=True)}
            for equation in own.sympy:
                at = dict.fromkeys(equation.free_symbols, 0) | numbers | means
                assert number_of(equation.lhs, at) == pytest.approx(number_of(equation.rhs, at))
        assert repr(result) and result.latex


def test_equations_say_which_variables_covary():
    result = bs.Model("f =~ y1 + y2 + -2*y3; f ~ x1 + x2; y1 ~~ c*y2").equations()
    assert {tuple(map(str, pair)): str(value) for pair, value in result.covariances.items()} == {
        ("e_y1", "e_y2"): "c",
        ("x1", "x2"): "phi_x1_x2",
    }
    assert "y3 = ν[y3] - 2*f + e[y3]" in repr(result)


def test_a_feedback_model_shows_its_hole():
    implied = bs.Model(FEEDBACK).implied()
    b1, b2 = sympy.symbols("b1 b2")
    assert implied.determinant == 1 - b1 * b2
    assert "|I - β| = 1 - b1*b2 = 0" in repr(implied)
    assert bs.Model("y ~ x; z ~ y").implied().determinant == 1


def moments_at(model, solution, values):
    """Return the number that each moment's symbol stands for."""
    table, found = model.record.spec.table, {}
    blocks = [ram_moments(model, values, block) for block in range(len(table.blocks))]
    for number, (block, (names, mean, cov)) in enumerate(zip(table.blocks, blocks, strict=True)):
        sds = np.where([name in table.categories for name in names], np.sqrt(np.abs(np.diag(cov))), 1)
        for i, a in enumerate(names):
            below = dict(zip(*blocks[number - 1][:2], strict=True)).get(a, 0) if block.level == 2 else 0
            found[f"{a}~1{block.suffix}"] = mean[i] + below * (a in block.observed)
            found |= {f"{a}~~{b}{block.suffix}": cov[i, j] / sds[i] / sds[j] for j, b in enumerate(names)}
            for k in range(1, len(table.categories.get(a, ()))):
                name = f"{a}|t{k}{block.suffix}"
                found[name] = (values.get(name, table.constants.get(table.find(name))) - mean[i]) / sds[i]
    return {symbol: found[name] for name, symbol in solution.moments.items()}


@pytest.mark.slow
def test_solutions_give_back_the_parameters_and_the_constraints_hold(models, monkeypatch):
    monkeypatch.setattr(polynomials, "time", SimpleNamespace(monotonic=lambda: 0))
    finished = 0
    for model in models:
        solution, found = model.solve(), model.identify()
        numbers, values = random_values(solution)
        given = moments_at(model, solution, values) | {s: numbers.get(s) for s in solution.arbitrary}
        if solution.limit or None in given.values() or len(solution.formulas) < model.parameters["free"].sum():
            continue
        finished += 1
        assert len(solution.arbitrary) == found.deficiency, model.syntax
        assert len(solution.constraints) == found.n_moments - found.n_free + found.deficiency, model.syntax

        def errors(signs, solution=solution, given=given, values=values):
            at = given | dict(zip(solution.signs, signs, strict=True))

            @cache  # long formulas share their parts
            def value(part):
                return sympy.Float(at[part]) if part in at else part.func(*map(value, part.args)) if part.args else part

            found = [value(formula) - values[name] for name, formula in solution.formulas.items() if name in values]
            return (
                abs(complex(error)) for error in (*found, *(value(c.lhs) - value(c.rhs) for c in solution.constraints))
            )

        choices = product([1, -1], repeat=len(solution.signs))
        assert any(all(error < 1e-6 for error in errors(signs)) for signs in choices), model.syntax
    assert finished > 0.85 * len(models)


def test_an_overidentified_factor_has_two_tetrads():
    solution = bs.Model("f =~ x1 + x2 + x3 + x4").solve()
    s = {name: solution.moments[f"x{name[0]}~~x{name[1]}"] for name in ("12", "13", "14", "23", "24", "34")}
    tetrads = [s["12"] * s["34"] - s["13"] * s["24"], s["12"] * s["34"] - s["14"] * s["23"]]
    found = [constraint.lhs - constraint.rhs for constraint in solution.constraints]
    assert sympy.groebner(found, *s.values()) == sympy.groebner(tetrads, *s.values())


def test_a_regression_of_any_size_is_least_squares(holzinger):
    names = [f"x{k}" for k in range(1, 9)]
    solution = bs.Model("x9 ~ " + " + ".join(names)).solve()
    cov = holzinger[[*names, "x9"]].cov()
    given = {symbol: cov.at[*name.split("~~")] for name, symbol in solution.moments.items() if "~~" in name}
    slopes = [float(solution.formulas[f"x9~{name}"].subs(given)) for name in names]
    assert slopes == pytest.approx(np.linalg.solve(cov.loc[names, names], cov.loc[names, "x9"]))
    assert "Σxx⁻¹ Σxy" in repr(solution) and "α[x9] = m[x9] - γ[x9,x1]*m[x1]" in repr(solution)
    assert not (solution.limit or solution.conditions)


def test_only_instruments_bring_conditions():
    assert not bs.Model("M ~ X; Y ~ M").solve().conditions
    loop = bs.Model("y1 ~ y2 + x1; y2 ~ y1 + x2; y1 ~~ y2").solve()
    assert repr(loop).count("Σzx⁻¹ Σzy") == len(loop.conditions) == 2


def test_a_pair_that_is_never_observed_together_has_no_formula(holzinger):
    holzinger.loc[:150, "x1"] = holzinger.loc[151:, "x2"] = np.nan
    solution = bs.Model("x1 ~~ c*x2 + x3; x2 ~~ x3", holzinger).solve()
    assert "x1~~x2" not in solution.moments
    assert len(solution.arbitrary) == 1


def test_symbolic_work_says_when_it_reaches_a_limit(monkeypatch):
    model = build(CASES["sem_democracy"])
    monkeypatch.setattr(polynomials, "time", SimpleNamespace(monotonic=count(step=10).__next__))
    stopped = model.solve(time_limit=5)
    assert "time limit" in stopped.limit
    assert "stopped at the time limit" in repr(stopped) and not stopped.constraints
    with pytest.raises(bs.BayesSEMError, match="stopped at the time limit of 5 seconds"):
        model.implied(time_limit=5)
    monkeypatch.setattr(polynomials, "time", SimpleNamespace(monotonic=lambda: 0))
    dense = "\n".join(f"y{k} ~ " + " + ".join(f"y{j}" for j in range(k)) for k in range(1, 14))
    with pytest.raises(bs.BayesSEMError, match="terms in a formula"):
        bs.Model(dense).implied()


def test_names_stay_names():
    model = bs.Model("N =~ E*`a_b & c` + I*`$x$` + lambda*`}\\input{z}` + S*`50%`; y ~ gamma*N", std_lv=True)
    implied = model.implied()
    assert implied.sigma[0, 1] == sympy.Symbol("E") * sympy.Symbol("I")
    for result in (model.equations(), model.matrices(), implied, model.solve(), model.rescale().meaning()):
        bare = re.sub(r"\\[\\&$%{}_]", "", result.latex)
        assert not set(bare) & set("$%") and r"\input" not in bare
        assert bare.count("{") == bare.count("}")
        assert result._repr_latex_().count("$") - result.latex.count("$") == 2


def test_a_label_may_equal_a_variable_or_a_made_up_name():
    result = bs.Model("y ~ x*x + gamma_y_w*z + w").equations()
    assert len(result.sympy[0].rhs.free_symbols) == 8


def test_groups_and_levels_have_a_result_each():
    text = "level: 1\nfw =~ y1 + a*y2 + y3\nlevel: 2\nfb =~ y1 + a*y2 + y3"
    result = bs.Model(text, data("twolevel"), cluster="cluster").matrices()
    assert list(result) == ["1", "2"]
    assert result[1].lambda_[1] == result[2].lambda_[1] == sympy.Symbol("a")
    assert all(title in repr(result) for title in ("Within clusters", "Between clusters"))


def test_published_covariances_have_no_means(holzinger):
    model = bs.Model("f =~ x1 + x2 + x3", sample_cov=holzinger[["x1", "x2", "x3"]].cov(), n=301)
    assert not any("~1" in name for name in chain(model.solve().moments, model.solve().formulas))
    assert "nu" not in model.matrices().sympy and "ν" not in repr(model.equations())
