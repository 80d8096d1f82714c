"""Orientation, many modes, and second solutions."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import xarray as xr
from helpers import ABILITIES, assert_quantiles, data, fit_unidentified, with_covariance

import bayessem as bs
from bayessem.sampling import modes

TEXTUAL = "f =~ a*x4 + c*x5 + x6\n"
SECOND_ORDER = "u =~ a*x1 + x2 + x3\nv =~ c*x4 + x5 + x6\nw =~ x7 + x8 + x9\ng =~ d*u + e*v + w\n"
CYCLE = "y1 ~ a*y3; y2 ~ b*y1; y3 ~ c*y2\n"
PATHS = {"a": 0.5, "b": 0.6, "c": 0.7}
RAW_PRIOR = {"loadings": "normal(0, 5)"}  # which leaves a valley between a useless marker's signs
SCALAR = {"group": "school", "group_equal": ["loadings", "intercepts"]}


@pytest.mark.filterwarnings("ignore:A prior has pulled")
@pytest.mark.parametrize(
    ("text", "options", "positive", "negative"),
    [
        (TEXTUAL + 'x1 ~ prior("normal(-0.3, 0.5)")*f + b*f', {}, ["a", "b - 0.3"], []),
        (TEXTUAL + "x1 ~ b*f", {"priors": {"b": "normal(-1, 0.01)"}}, ["a"], ["b"]),
        (TEXTUAL + "x1 ~ b*f", {"priors": {"b": "uniform(-1, 0)"}}, ["a", "b + 0.1"], []),
        (TEXTUAL + "x1 ~ b*f\nb < 0", {}, ["a", "b + 0.1"], ["b"]),
        (TEXTUAL + "x1 ~ b*f", {"priors": {"a": "normal(-0.1, 5)", "b": "normal(0.5, 0.2)"}}, [], ["a", "b"]),
        (TEXTUAL + "x1 ~ b*f\na < 0\nb > 0", {}, ["0.1 - b"], ["a"]),
        (TEXTUAL + "a > c", {}, ["a"], []),
        (TEXTUAL + "a < 0.8", {}, ["a"], []),
        (TEXTUAL + "g =~ d*x1 + x2 + x3\nf ~~ r*g\nr < 0", {}, ["a", "d", "r + 0.2"], []),
        (TEXTUAL + "f ~ c(0, m)*1\nm < 0", SCALAR, ["a", "m + 0.2"], []),
        ("f =~ x4 + x5 + x6\nx1 ~ c(p, q)*f\nq < 0", {"group": "school"}, ["p", "`f=~x4[Grant-White]`", "q + 0.2"], []),
        (SECOND_ORDER + "d < 0", {}, ["a", "c"], ["d", "e"]),
        (SECOND_ORDER + "ageyr ~ b*g", {"priors": {"b": "normal(1, 0.3)"}}, ["a", "c", "d", "e"], []),
    ],
)
def test_only_the_loadings_choose_the_orientation(text, options, positive, negative, holzinger):
    fit = bs.fit(text, holzinger, std_lv=True, seed=1, **options)
    assert fit.converged
    assert [name for name in positive if np.quantile(fit.draws(name), 0.05) < 0] == []
    assert [name for name in negative if np.quantile(fit.draws(name), 0.95) > 0] == []


@pytest.mark.filterwarnings("ignore:A prior has pulled")
@pytest.mark.slow
def test_orientation_at_two_levels_and_with_ordinal_items(holzinger):
    text = "level: 1\nfw =~ a*y1 + y2 + y3\ny4 ~ b*fw\nlevel: 2\nfb =~ c*y1 + y2 + y3\ny4 ~ d*fb"
    priors = dict.fromkeys("bd", "normal(-0.5, 0.5)")
    fit = bs.fit(text, data("twolevel").query("cluster <= 80"), cluster="cluster", std_lv=True, priors=priors, seed=1)
    assert min(fit.draws(name).mean() for name in "ac") > 0.5
    rows = holzinger.assign(**(holzinger[["x4", "x5", "x6"]] // 2).clip(upper=2))
    fit = bs.fit(TEXTUAL + "f ~ b*x1\nb < 0", rows, ordered=["x4", "x5", "x6"], std_lv=True, seed=1)
    assert fit.draws("a").min() > 0 > fit.draws("b").mean() > -0.05


def test_the_restricted_posterior_is_exact_where_the_loading_may_be_zero():
    cov = np.array([[1.15, 0.2], [0.2, 1.2]])
    text = "f =~ a*x\ny ~ b*f\nx ~~ 1*x\ny ~~ 1*y\nx + y ~ 0*1"
    priors = {"a": "normal(0, 1)", "b": "normal(-0.5, 0.5)"}
    fit = fit_unidentified(text + "\nf ~~ 1*f", with_covariance(cov, "x y", 60), std_lv=True, priors=priors, draws=4000)
    a, b = np.meshgrid(np.linspace(0, 2, 500), np.linspace(-2, 2, 500), indexing="ij")
    paths = np.stack([a, b], axis=-1)
    implied = paths[..., None] * paths[..., None, :] + np.eye(2)
    log = -30 * (np.linalg.slogdet(implied)[1] + np.trace(np.linalg.solve(implied, cov), axis1=2, axis2=3))
    assert_quantiles(fit.draws("b"), b[0], np.logaddexp.reduce(log - a**2 / 2 - 2 * (b + 0.5) ** 2, axis=0))


def test_prior_draws_bounds_and_attached_draws_keep_the_orientation(holzinger):
    fit = fit_unidentified("f =~ a*x4\nx5 ~ b*f\nx4 ~~ x4", holzinger, std_lv=True, priors={"b": "normal(-0.3, 1)"})
    assert fit.bounds("a").low > 0.5
    assert fit.bounds("b").low > 0.5
    assert fit.add_groups("prior")["prior"]["loadings"].min() > 0
    draws = fit.idata["posterior"].to_dataset().copy(deep=True)
    for kind in ("loadings", "regressions"):
        draws[kind][0] *= -1
    with pytest.raises(bs.BayesSEMError, match="f is turned round"):
        fit.model.attach(xr.DataTree.from_dict({"posterior": draws}))


def test_the_pymc_model_rules_out_the_other_orientation(holzinger):
    model = bs.Model(TEXTUAL + "x1 ~ b*f", holzinger, std_lv=True, priors={"b": "normal(-0.3, 0.5)"})
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""), model.to_pymc() as readable:
        terms, loadings = pm.draw(
            [readable["orientation"], readable["loadings"]], 60, random_seed=1, mode="FAST_COMPILE"
        )
    assert set(terms[(loadings > 0).all(axis=1)]) == {0}
    assert terms[(loadings < 0).all(axis=1)].max() < -1000


def test_a_note_says_when_most_loadings_are_negative(holzinger):
    rows = holzinger.assign(x4=-holzinger["x4"])
    assert "Most loadings of f are negative" in str(bs.fit(TEXTUAL, rows, std_lv=True, seed=1))
    assert "Most loadings" not in str(bs.fit("f =~ x5 + x4 + x6", rows, seed=1))


def useless_markers(factors, loading=0.0, correlation=0.0):
    """Return a text and rows in which each marker has exactly this loading."""
    weights = np.kron(np.eye(factors), [[loading], [0.8], [0.8], [0.8]])
    cov = weights @ (correlation + (1 - correlation) * np.eye(factors)) @ weights.T
    np.fill_diagonal(cov, 1)
    text = "\n".join(f"f{k} =~ a{k} + b{k} + c{k} + d{k}" for k in range(factors))
    return text, with_covariance(cov, " ".join(f"{item}{k}" for k in range(factors) for item in "abcd"), 300)


def in_groups(rows, count):
    return pd.concat([rows.assign(g=f"g{k}") for k in range(count)])


@pytest.mark.parametrize(
    ("groups", "loading", "priors"),
    [(6, 0.0, None), (4, 0.03, RAW_PRIOR), pytest.param(10, 0.03, RAW_PRIOR, marks=pytest.mark.slow)],
)
@pytest.mark.filterwarnings("ignore:A prior has pulled")  # a prior in a useless marker's units does
def test_each_groups_sign_has_the_share_that_it_has_alone(groups, loading, priors):
    text, rows = useless_markers(1, loading)
    alone = bs.fit(text, rows, priors=priors, seed=1).probability("`f0=~b0` > 0") if loading else 0.5
    fit = bs.fit(text, in_groups(rows, groups), group="g", priors=priors, seed=1)
    signs = np.array([fit.draws(f"f0=~b0[g{k}]").ravel() > 0 for k in range(groups)])
    assert fit.converged
    np.testing.assert_allclose(signs.mean(axis=1), alone, atol=0.05)
    np.testing.assert_allclose(np.corrcoef(signs), np.eye(groups), atol=0.1)


@pytest.mark.slow
def test_switches_give_correlated_factors_the_shares_that_all_sixteen_modes_give(monkeypatch):
    text, rows = useless_markers(4, 0.03, 0.4)
    fits = [bs.fit(text, rows, priors=RAW_PRIOR, seed=1)]
    monkeypatch.setattr(modes, "MAX_MODES", 16)
    fits.append(bs.fit(text, rows, priors=RAW_PRIOR, seed=1))
    for claim in ("`f0=~b0` > 0", "`f3=~b3` > 0", "`f0~~f1` > 0"):
        assert fits[0].probability(claim) == pytest.approx(fits[1].probability(claim), abs=0.04)
    assert "true proportions" in str(fits[0])


@pytest.mark.slow
def test_factors_in_regressions_each_have_both_signs():
    text, rows = useless_markers(4, correlation=0.3)
    fit = bs.fit(text + "\nf1 + f2 + f3 ~ f0", rows, seed=1)
    signs = np.array([fit.draws(f"f{k}=~b{k}").ravel() > 0 for k in range(4)])
    np.testing.assert_allclose(np.bincount(2 ** np.arange(4) @ signs) / signs.shape[1], [1 / 16] * 16, atol=0.02)


def test_a_fit_says_when_modes_are_left_out(monkeypatch):
    text, rows = useless_markers(2)
    monkeypatch.setattr(modes, "MAX_MODES", 2)
    monkeypatch.setattr(modes.ModeSearch, "_combined", lambda _, found: found)
    with pytest.warns(bs.BayesSEMWarning, match="some are left out"):
        fit = bs.fit(text, rows, priors=RAW_PRIOR, seed=1)
    assert "true proportions" not in str(fit)


def fit_ambiguous(text, rows, **options):
    with pytest.warns(bs.BayesSEMWarning, match="The fit is ambiguous"):
        return bs.fit(text, rows, seed=1, **options)


@pytest.fixture(scope="module")
def cycle_rows():
    return bs.Model(CYCLE + "z ~ d*y1").simulate(1000, PATHS, seed=1)


@pytest.fixture(scope="module")
def cycle_fit(cycle_rows):
    return fit_ambiguous(CYCLE + "z ~ d*y1\ngain := a*b*c\nlevel := gain + 1/gain\ntwice := 2*d", cycle_rows)


def test_exactly_what_differs_between_the_solutions_is_ambiguous(cycle_fit):
    """The gains of the two solutions are each other's reciprocals."""
    status = cycle_fit.summary()["status"]
    assert set(status[["y1~y3", "y2~y1", "y3~y2", "y1~~y1", "gain"]]) == {"ambiguous"}
    assert set(status[["z~y1", "z~~z", "twice", "level"]]) == {"identified"}
    assert np.prod(cycle_fit.bounds("gain")) == pytest.approx(1)
    low, high = bounds = cycle_fit.bounds("a")
    assert abs(low - 0.5) < 3 * bounds.low_se < 0.15
    assert high > 1.5
    assert str(cycle_fit).startswith("The fit is ambiguous")
    assert "§" in cycle_fit.diagram().svg
    assert cycle_fit.plot_ridge().axes[0].get_title() == "Ambiguous"
    assert cycle_fit.plot_identification("a").axes[0].get_xlim()[0] < low


def test_the_other_solution_reaches_every_result(cycle_fit):
    solutions = cycle_fit.diagnose().solutions
    shared = cycle_fit.summary()["mean"]
    one, other = (
        cycle_fit.model.loglik(solutions[column].combine_first(shared).drop(["gain", "level", "twice"]).to_dict())
        for column in solutions
    )
    assert one == pytest.approx(other)
    assert "Equally good fits" in str(cycle_fit)
    assert list(cycle_fit.r_squared()["status"][["y1", "z"]]) == ["ambiguous", "identified"]
    assert list(cycle_fit.summary(standardized=True)["status"][["y1~y3", "z~y1"]]) == ["ambiguous", "identified"]
    assert cycle_fit.effects("y1", "y2").at["y2~y1: direct", "status"] == "ambiguous"
    assert cycle_fit.to_dict()["constraints"] == cycle_fit.diagnose().constraints


def test_what_excludes_one_solution_leaves_the_other(cycle_fit, cycle_rows):
    (line,), (low, high) = cycle_fit.analysis.ambiguity.constraints, cycle_fit.bounds("a")
    assert line in str(cycle_fit).replace("\n", " ")
    for text, priors, value in [
        (line, None, low),
        (line.replace("<", ">"), None, high),
        ("a*b*c < 1", None, low),
        ("", {"a": "uniform(-1, 1)"}, low),
    ]:
        fit = bs.fit(CYCLE + text, cycle_rows, priors=priors, seed=1)
        assert set(fit.summary()["status"]) == {"identified"}
        assert fit.draws("a").mean() == pytest.approx(value, abs=0.03)
    fit_ambiguous(CYCLE + "a > 0", cycle_rows)


def test_solutions_in_groups_combine(cycle_rows):
    text = "y1 ~ c(p, q)*y3; y2 ~ y1; y3 ~ y2\n"
    fit = fit_ambiguous(text, in_groups(cycle_rows, 2), group="g")
    low, high = fit.bounds("p")
    np.testing.assert_allclose(fit.bounds("p + q"), [2 * low, 2 * high], rtol=0.01)
    kept = bs.fit(text + "\n".join(fit.analysis.ambiguity.constraints), in_groups(cycle_rows, 2), group="g", seed=1)
    assert kept.probability("p < 1 and q < 1") == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
@pytest.mark.parametrize("design", ["latent", "std_lv", "ordinal", "levels", "moments", "missing", "ridge"])
def test_a_second_solution_is_found_and_can_be_excluded_in_each_design(design):
    text, options = CYCLE, {}
    if design in ("latent", "std_lv"):
        text, options = CYCLE + "".join(f"y{k} =~ p{k} + q{k} + r{k}\n" for k in "123"), {"std_lv": design == "std_lv"}
    elif design == "ordinal":
        text, options = CYCLE + "u ~ y1\n", {"ordered": ["u"]}
    elif design == "levels":
        text, options = f"level: 1\n{CYCLE}level: 2\ny1 ~~ y2 + y3\ny2 ~~ y3\n", {"cluster": "id"}
    elif design == "ridge":
        text += "f =~ u + v\n"
    rows = bs.Model(text, **options).simulate(1500, PATHS, seed=1)
    if design == "moments":
        rows, options = None, {"sample_cov": rows.cov(), "n": 1500}
    elif design == "missing":
        rows.loc[::7, "y2"] = np.nan
    fit = bs.fit(text, rows, seed=1, **options)
    assert fit.bounds("a").low < 0.65 < 1.2 < fit.bounds("a").high
    kept = bs.fit(text + "\n".join(fit.analysis.ambiguity.constraints), rows, seed=1, **options)
    assert "ambiguous" not in set(kept.summary()["status"])
    assert kept.draws("a").mean() == pytest.approx(0.5, abs=0.15)


def test_a_second_solution_without_a_loop():
    """A moving average of weight w has the covariances of one of weight 1/w."""
    text = "".join(f"e{k} =~ 1*y{k} + w*y{k + 1}\ne{k} ~~ v*e{k}\ny{k} ~~ 0*y{k}\n" for k in (1, 2))
    text += "e0 =~ NA*y1 + w*y1\ne3 =~ 1*y3\ne0 ~~ v*e0\ne3 ~~ v*e3\ny3 ~~ 0*y3"
    rows = with_covariance([[1.25, 0.5, 0], [0.5, 1.25, 0.5], [0, 0.5, 1.25]], "y1 y2 y3", 1000)
    fit = fit_ambiguous(text, rows, orthogonal=True)
    np.testing.assert_allclose(fit.bounds("w"), [0.5, 2], rtol=0.01)


def test_every_parameter_is_called_identified_only_with_a_proof(holzinger):
    assert "Every parameter is identified" in str(bs.fit(ABILITIES, holzinger, seed=1).diagnose())
    rows = data("growth")
    text = "i =~ 1*t1 + 1*t2 + 1*t3 + 1*t4\ns =~ 0*t1 + 1*t2 + t3 + t4"
    assert "locally identified" in str(bs.fit(text, rows, growth=True, seed=1).diagnose())


@pytest.mark.parametrize("std_lv", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_one_factor_for_two_equally_strong_sets_of_items_has_a_mode_for_each(seed, std_lv):
    names = ["a1", "a2", "a3", "b1", "b2", "b3"]
    cov = pd.DataFrame(np.kron([[0.6, 0.1], [0.1, 0.6]], np.ones((3, 3))) + 0.4 * np.eye(6), names, names)
    fit = bs.fit(f"f =~ {' + '.join(names)}", sample_cov=cov, n=300, std_lv=std_lv, seed=seed)
    assert (fit.draws("a2~~a2") < fit.draws("b2~~b2")).mean() == pytest.approx(0.5, abs=0.08)
