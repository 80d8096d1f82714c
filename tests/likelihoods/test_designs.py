"""Groups, missing values, ordinal items, clusters and published moments, alone and in pairs."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import ABILITIES, assert_quantiles, assert_same_posterior, data, fit_unidentified, with_missing
from scipy import stats

import bayessem as bs

ITEMS = ["y1", "y2", "y3"]
ONE_LEVEL, TWO_LEVELS = "f =~ y1 + y2 + y3", "level: 1\nf =~ y1 + y2 + y3\nf ~ x\nlevel: 2\ng =~ y1 + y2 + y3"
DESIGNS = {
    "groups": {"group": {"site": ["north", "south"]}, "group_equal": ["loadings"]},
    "missing": {},
    "ordinal": {"ordered": dict.fromkeys(ITEMS, ("low", "middle", "high"))},
    "levels": {"cluster": "class"},
    "published": {},
}
PAIRS = ["groups+missing", "groups+ordinal", "groups+levels", "groups+published", "missing+ordinal", "missing+levels"]


def simulated(designs, n=500):
    """Return the text, its options, true values and rows."""
    text = TWO_LEVELS if "levels" in designs else ONE_LEVEL
    options = {key: value for design in designs.split("+") for key, value in DESIGNS[design].items()}
    model, rng = bs.Model(text, **options), np.random.default_rng(0)
    table = model.record.spec.table
    rows = [table.parameters[row] for row in table.independent]
    values = {p.name: int(p.rhs[1]) - 1.5 if p.op == "|" else rng.uniform(0.6, 1.1) for p in rows}
    frame = model.simulate(n, values, seed=1)
    if "levels" in designs:
        frame = frame.sample(frac=0.8, random_state=1)
    if "missing" in designs:  # at random given y1
        frame["y2"] = frame["y2"].mask((frame["y1"].rank(pct=True) > 0.6) & (rng.random(len(frame)) < 0.5))
    if "groups" in designs:
        options["group"] = "site"
    return text, options, values, frame


def as_model(designs, text, options, frame):
    if "published" not in designs:
        return bs.Model(text, frame, **options)
    groups = dict(list(frame.groupby("site", sort=False)[[name for name in frame if name != "site"]]))
    moments = {"sample_cov": pd.DataFrame.cov, "sample_mean": pd.DataFrame.mean, "n": len}
    return bs.Model(
        text, **{key: {name: f(rows) for name, rows in groups.items()} for key, f in moments.items()}, **options
    )


@pytest.mark.parametrize("designs", PAIRS)
def test_a_pair_recovers_its_values_however_it_is_ordered_or_named(designs):
    # Three items say little of a loading, and its posterior is skewed in a small sample.
    text, options, values, frame = simulated(designs, n=3000 if "ordinal" in designs else 500)
    fit = as_model(designs, text, options, frame).fit(seed=1)
    summary = fit.summary().loc[list(values)]
    assert ((summary["mean"] - pd.Series(values)).abs() < 3.5 * summary["sd"]).all()

    other = frame.sample(frac=1, random_state=2).iloc[:, ::-1]
    if "groups" in designs:
        other = other.sort_values("site", ascending=frame["site"].iloc[0] == "south", kind="stable").replace(
            {"north": "z", "south": "a"}
        )
    if "levels" in designs:
        other["class"] = "room " + (other["class"] * 37 % 101).astype(str)
    reordered = as_model(designs, text, options, other)

    def rename(name):
        return name.replace("north", "z").replace("south", "a")

    assert reordered.loglik({rename(name): value for name, value in values.items()}) == pytest.approx(
        fit.model.loglik(values)
    )
    assert_same_posterior(fit, reordered.fit(seed=2), rename)


@pytest.mark.parametrize(
    "designs",
    [
        "groups+published",
        *(pytest.param(pair, marks=pytest.mark.slow) for pair in ("missing+ordinal", "groups+levels")),
    ],
)
def test_an_unidentified_pair_gets_statuses_bounds_and_pictures(designs):
    text, options, _, frame = simulated(designs, n=300)
    with pytest.warns(bs.BayesSEMWarning, match="not identified"):
        fit = as_model(designs, text.replace("f =~ y1", "f =~ NA*y1"), options, frame).fit(seed=1)
    name = next(name for name in fit.diagnose().unidentified if name.startswith("f~~f"))
    assert fit.bounds(name) == (0, np.inf)
    assert fit.plot_ridge().axes[0].get_title() == fit.plot_identification(name).axes[0].get_title().replace(
        "unidentified", "Not identified"
    )
    assert set(fit.simulate(seed=1)) == set(frame)
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "mention"),
    [
        (
            {"sample_cov": pd.DataFrame(np.eye(3), ITEMS, ITEMS), "n": 50, "ordered": ITEMS},
            "not supported with ordered=",
        ),
        (
            {"sample_cov": pd.DataFrame(np.eye(3), ITEMS, ITEMS), "n": 50, "cluster": "class"},
            "not supported with cluster=",
        ),
        ({"sample_cov": pd.DataFrame(np.eye(3), ITEMS, ITEMS), "n": 50, "growth": True}, "sample_mean"),
        ({"sample_cov": pd.DataFrame(np.eye(3), ITEMS, ITEMS)}, "number of cases"),
        ({"sample_cov": pd.DataFrame(np.eye(3) - 0.6, ITEMS, ITEMS), "n": 50}, "positive definite from 'y2'"),
        ({"sample_cov": pd.DataFrame(np.tri(3), ITEMS, ITEMS), "n": 50}, "'y1' with 'y2'"),
    ],
)
def test_what_is_not_supported_is_refused_by_name(options, mention):
    with pytest.raises(bs.BayesSEMError, match=mention):
        bs.Model(**{"syntax": ONE_LEVEL} | options)


def test_blocks_named_after_the_groups_match_by_name(holzinger):
    model = bs.Model("group: Grant-White\nx1 ~ x2\ngroup: Pasteur\nx1 ~ x3", holzinger, group="school")
    assert {"x1~x2[Grant-White]", "x1~x3[Pasteur]"} < set(model.parameters["name"])
    with pytest.raises(bs.BayesSEMError, match="Name every block"):
        bs.Model("group: Grant-White\nx1 ~ x2\ngroup: Pastuer\nx1 ~ x3", holzinger, group="school")


def test_approximate_invariance_has_the_stated_prior_on_every_difference():
    rows = data("items")
    fit = bs.fit("c1 ~ x1", rows, group="site", wiggle="regressions", wiggle_sd=0.05, draws=2000, seed=1)
    slopes = fit.add_groups("prior")["prior"]["regressions"].to_numpy().reshape(-1, 3)
    differences = slopes - np.roll(slopes, 1, axis=1)
    np.testing.assert_allclose(differences.std(axis=0), 0.05 * rows["c1"].std() / rows["x1"].std(), rtol=0.06)


def test_approximately_equal_intercepts_rest_on_their_prior(holzinger):
    fit = fit_unidentified(
        "f =~ x4 + x5 + x6", holzinger, group="school", group_equal="loadings", wiggle="intercepts", wiggle_sd=0.001
    )
    exact = bs.fit("f =~ x4 + x5 + x6", holzinger, group="school", group_equal=["loadings", "intercepts"], seed=1)
    assert_same_posterior(exact, fit)
    assert "small-variance prior" in fit.model.identify().problems[0].explanation


def test_incomplete_covariates_are_modelled_and_groups_may_differ_in_them(holzinger):
    rows = with_missing(holzinger, ["x1"])
    model = bs.Model("x4 ~ x1 + ageyr", rows, group="school", group_equal="intercepts")
    assert "301 rows" in str(model)
    assert "missing values in x1, the covariates are modelled" in model.notes[-1]
    fit = model.fit(draws=500, seed=1)
    assert fit.draws("`ageyr~1[Pasteur]` - `ageyr~1[Grant-White]`").mean() > 0.4
    terms = fit.add_groups("log_likelihood")["log_likelihood"]["observed"][0, 0]
    assert terms.sum() == pytest.approx(model.loglik({name: fit.draws(name)[0, 0] for name in fit.summary().index}))


def test_an_incomplete_covariate_of_a_growth_model_keeps_its_mean():
    text = "i =~ 1*t1 + 1*t2 + 1*t3\ns =~ 0*t1 + 1*t2 + 2*t3\ni ~ x1"
    assert (
        bs.Model(text, with_missing(data("growth"), ["x1"]), growth=True)
        .parameters.set_index("name")
        .at["x1~1", "free"]
    )


@pytest.mark.parametrize(
    ("text", "name", "grid", "correlation"),
    [
        ("f =~ 1*a + 1*b\nf ~~ v*f", "sqrt(v)", np.linspace(0.01, 8, 4000), lambda sd: sd**2 / (1 + sd**2)),
        ("f =~ 1*a\ng =~ 1*b\nf ~~ 9*f + c*g\ng ~~ 9*g", "c/9", np.linspace(-0.999, 0.999, 4000), lambda r: 0.9 * r),
        ("a ~~ r*b", "r", np.linspace(-0.999, 0.999, 4000), lambda r: r),
    ],
    ids=["one factor", "two factors", "sampled answers"],
)
def test_an_ordinal_posterior_is_the_exact_one(text, name, grid, correlation):
    """With thresholds at zero, two answers agree with probability 1/2 + asin(r)/pi."""
    rows = pd.DataFrame([(0, 0)] * 17 + [(1, 1)] * 15 + [(0, 1)] * 4 + [(1, 0)] * 4, columns=["a", "b"])
    fit = bs.fit(text + "\na | 0*t1\nb | 0*t1", rows, priors={"sds": "normal(0, 2)"}, draws=4000, seed=1)
    agree = 0.5 + np.arcsin(correlation(grid)) / np.pi
    assert_quantiles(
        fit.draws(name), grid, 32 * np.log(agree) + 8 * np.log(1 - agree) - grid**2 / 8 * (name == "sqrt(v)")
    )
    value = {"sqrt(v)": {"v": 1.0}, "c/9": {"c": 5.0}, "r": {"r": 0.5}}[name]
    assert fit.model.loglik(value) == pytest.approx(32 * np.log(1 / 3) + 8 * np.log(1 / 6), abs=5e-3)


def test_a_polychoric_correlation_near_one_is_reached():
    rows = pd.DataFrame([(0, 0)] * 200 + [(1, 1)] * 200 + [(0, 1)] * 9 + [(1, 0)] * 9, columns=["a", "b"])
    fit, grid = bs.fit("a ~~ r*b\na | 0*t1\nb | 0*t1", rows, draws=4000, seed=1), np.linspace(0.9, 0.99999, 4000)
    agree = 0.5 + np.arcsin(grid) / np.pi
    assert_quantiles(fit.draws("r"), grid, 400 * np.log(agree) + 18 * np.log(1 - agree))


def test_order_comes_from_the_categorical_and_not_the_alphabet():
    rows, words = data("items"), ["never", "sometimes", "always"]
    worded = rows.assign(o4=pd.Categorical.from_codes(rows["o4"] - 1, words, ordered=True))
    values = {"o4~x1": 0.5, "o4|t1": -0.4, "o4|t2": 0.6}
    model = bs.Model("o4 ~ x1", worded)
    assert model.loglik(values) == bs.Model("o4 ~ x1", rows, ordered="o4").loglik(values)
    assert list(model.simulate(20, values, seed=1)["o4"].cat.categories) == words


def test_published_moments_with_means_give_the_posterior_of_the_rows(holzinger):
    text, columns = ABILITIES + "\nspeed ~ ageyr", holzinger.loc[:, "ageyr":].drop(columns=["school", "grade"])
    triangle = columns.cov().where(np.tri(columns.shape[1], dtype=bool))
    published, raw = bs.Model(text, sample_cov=triangle, sample_mean=columns.mean(), n=301), bs.Model(text, holzinger)
    fit = published.fit(seed=1)
    assert published.parameters.equals(raw.parameters)
    assert published.loglik(fit.summary()["mean"]) == pytest.approx(raw.loglik(fit.summary()["mean"]))
    assert_same_posterior(fit, raw.fit(seed=2))
    with pytest.raises(bs.BayesSEMError, match="no cases"):
        fit.add_groups("log_likelihood")


def test_published_moments_without_means_have_a_wishart_likelihood(holzinger):
    cov = holzinger[["x1", "x2"]].head(8).cov()
    model = bs.Model("x1 ~~ v*x1 + c*x2\nx2 ~~ w*x2", sample_cov=cov, n=8)
    assert len(model.parameters) == 3
    gaps = [
        model.loglik({"v": v, "c": c, "w": w}) - stats.wishart(7, [[v, c], [c, w]]).logpdf(7 * cov.to_numpy())
        for v, c, w in [(1, 0.2, 1), (3, -0.5, 0.5)]
    ]
    assert gaps[0] == pytest.approx(gaps[1])
    draws = bs.fit("x1 ~~ v*x1", sample_cov=cov, n=8, priors={"v": "inv_gamma(2, 1)[var]"}, draws=4000, seed=1).draws(
        "v"
    )
    grid = np.linspace(0.01, 40, 8000)
    assert_quantiles(draws, grid, stats.invgamma(2 + 3.5, scale=1 + 3.5 * cov.at["x1", "x1"]).logpdf(grid))
