"""Effects, standardized values, R², reliability, diagrams and reports, for outcomes that are not normal."""

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from scipy.special import expit, ndtr, softmax

import bayessem as bs

pytestmark = pytest.mark.filterwarnings("ignore::bayessem.BayesSEMWarning")
MEDIATION = "m ~ x; y ~ m + x"
PATHS = {"m~x": 0.6, "y~m": 0.3, "y~x": 0.4}


def rows_with(n=120, **kinds):
    """A number gives a column with so many values, from 0. Other columns are normal."""
    rng = np.random.default_rng(0)
    return pd.DataFrame({k: rng.permutation(n) % c if c else rng.normal(size=n) for k, c in kinds.items()})


def natural(mean):
    """`mean(a, b)` is the outcome's when the source is a, and the mediators follow b."""
    return pytest.approx(
        [mean(1, 0) - mean(0, 0), mean(1, 1) - mean(1, 0), mean(1, 1) - mean(0, 0)], rel=0.015, abs=5e-4
    )


def effects(fit, **options):
    return fit.effects("x", "y", **options)["mean"].tolist()


def test_effects_on_a_probability_and_on_the_latent_response():
    fit = fit_at(bs.Model(MEDIATION, rows_with(x=2, m=0, y=2), ordered=["y"]), PATHS | {"y|t1": 0.5})
    assert effects(fit) == natural(lambda a, b: ndtr((0.4 * a + 0.18 * b - 0.5) / np.sqrt(1.09)))
    assert fit.effects("x", "y").iloc[0][["scale", "contrast"]].tolist() == ["P(y = 1)", "x from 0 to 1"]
    assert effects(fit, scale="link") == pytest.approx([0.4, 0.18, 0.58])
    assert set(fit.effects("x", "y", scale="link")["scale"]) == {"latent response of y"}


def test_linear_and_natural_effects_share_a_table():
    fit = fit_at(bs.Model(MEDIATION, rows_with(x=2, m=0, y=2), ordered=["y"]), PATHS, draws=600)
    found = fit.effects("x")
    assert found.loc["m~x: total", ["mean", "scale", "contrast"]].tolist() == [pytest.approx(0.6), "mean of m", ""]
    assert found.at["y~x: total", "mean"] == pytest.approx(ndtr(0.58 / np.sqrt(1.09)) - 0.5, abs=5e-4)
    assert "undefined" not in found


def test_residual_covariances_count():
    model = bs.Model(MEDIATION + "; y ~~ 0.5*m", rows_with(x=2, m=0, y=2), ordered=["y"])
    assert effects(fit_at(model, PATHS)) == natural(lambda a, b: ndtr((0.4 * a + 0.18 * b) / np.sqrt(1.39)))


def test_effects_on_a_count_average_over_the_covariates():
    rows = rows_with(x=0, z=0, m=0, y=6)
    model = bs.Model(MEDIATION + " + z; zero(y) ~ x", rows, family={"y": "zero_inflated_poisson"})
    fit, others = fit_at(model, PATHS | {"y~z": 0.5, "zero(y)~x": -1}), np.exp(0.5 * rows.z).mean() * np.exp(0.045)
    for low, high, options in [(rows.x.mean() - 0.5, rows.x.mean() + 0.5, {}), (-1, 2, {"contrast": (-1, 2)})]:
        x = np.array([low, high])
        assert effects(fit, **options) == natural(
            lambda a, b, x=x: others * np.exp(0.4 * x[a] + 0.18 * x[b]) * expit(x[a])
        )


@pytest.mark.parametrize("intercept", [0.0, 5.0])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "zero_inflated_poisson"])
def test_a_count_mediates_by_its_value(family, intercept):
    fit = fit_at(bs.Model(MEDIATION, rows_with(x=2, m=6, y=0), family={"m": family}), PATHS | {"m~1": intercept})
    share = 0.5 if "zero" in family else 1
    assert effects(fit) == natural(lambda a, b: 0.4 * a + 0.3 * share * np.exp(intercept + 0.6 * b))
    assert np.isnan(effects(fit, scale="link")).tolist() == [False, True, True]
    assert fit.effects("m", "y")["mean"].tolist() == pytest.approx([0.3, 0.3])


def test_a_count_mediator_of_a_count_needs_its_whole_distribution():
    fit = fit_at(bs.Model(MEDIATION, rows_with(x=2, m=6, y=6), family={"m": "poisson", "y": "poisson"}), PATHS)
    assert effects(fit) == natural(lambda a, b: np.exp(0.4 * a + np.exp(0.6 * b) * np.expm1(0.3)))


def test_a_binary_mediator_of_an_ordinal_outcome():
    model = bs.Model(MEDIATION, rows_with(x=2, m=2, y=3), ordered=["m", "y"], link="logit")
    found = fit_at(model, PATHS | {"y|t1": -1, "y|t2": 1}).effects("x", "y")["mean"]

    def top(a, b):
        return expit(0.6 * b) * expit(0.4 * a - 0.7) + expit(-0.6 * b) * expit(0.4 * a - 1)

    assert found.filter(like="y(2)").tolist() == natural(top)
    assert found.filter(like="total").sum() == pytest.approx(0, abs=1e-12)


def test_nominal_mediators_sources_and_outcomes():
    model = bs.Model(MEDIATION, rows_with(x=2, m=3, y=0), family={"m": "nominal"})
    fit = fit_at(model, {"m(0)~x": 1, "m(1)~x": -1, "y~m(0)": 2, "y~m(1)": -1, "y~x": 0.4})
    assert effects(fit) == natural(lambda a, b: 0.4 * a + softmax([b, -b, 0]) @ [2, -1, 0])
    totals = fit.effects("x", "m")["mean"].filter(like="total")
    assert totals.to_numpy() == pytest.approx(softmax([1, -1, 0]) - 1 / 3)
    assert fit.effects("m", "y")["mean"].tolist() == pytest.approx([2, 2, -1, -1])


def test_effects_on_a_censored_mean_with_a_moderator():
    rows = rows_with(x=2, m=0, y=0, w=0).assign(y=lambda own: own.y.clip(-0.5, 1))
    fit = fit_at(bs.Model(MEDIATION + " + w + x:w", rows, censored={"y": (-0.5, 1)}), PATHS | {"y~x:w": 0.25})
    noise = np.sqrt(1.09) * np.linspace(-8, 8, 8001)
    weights = softmax(-(noise**2) / 2.18)
    assert effects(fit, at={"w": 2}) == natural(lambda a, b: weights @ np.clip(0.9 * a + 0.18 * b + noise, -0.5, 1))


def test_a_factors_effects_in_each_group():
    rows = rows_with(a=0, b=0, c=0, m=2, y=0, g=2)
    model = bs.Model("x =~ 1*a + 1*b + 1*c;" + MEDIATION, rows, ordered=["m"], link="logit", group="g")
    fit = fit_at(model, {"m~x[0]": 1, "m~x[1]": 3, "y~m[0]": 2, "y~m[1]": 2})
    found = fit.effects("x", "y")["mean"][["y~x[0]: indirect", "y~x[1]: indirect"]]
    assert found.tolist() == pytest.approx([2 * (expit(a / 2) - expit(-a / 2)) for a in (1, 3)], abs=0.003)


def test_a_mediator_that_interacts_with_the_source():
    model = bs.Model(MEDIATION + " + x:m", rows_with(x=2, m=0, y=6), family={"y": "poisson"})
    fit = fit_at(model, PATHS | {"y~x:m": 0.2})
    assert effects(fit) == natural(lambda a, b: np.exp(0.4 * a + (0.3 + 0.2 * a) * 0.6 * b + (0.3 + 0.2 * a) ** 2 / 2))


def test_an_incomplete_dummy_keeps_its_two_values():
    rows = rows_with(x=2, t=2, y=5)
    model = bs.Model("y ~ x + t", rows.assign(t=rows["t"].mask(rows.index < 10)), family={"y": "poisson"})
    share = rows["t"][10:].mean()
    fit = fit_at(model, {"y~x": 0.5, "y~t": 4, "t~1": share})
    assert effects(fit) == pytest.approx([np.expm1(0.5) * (1 + share * np.expm1(4))] * 2, rel=0.02)


def test_an_outcome_in_a_feedback_loop_has_a_direct_effect_that_does_not_go_round():
    model = bs.Model("m ~ x + y; y ~ m + x + z", rows_with(x=2, z=0, m=0, y=2), ordered=["y"])
    fit, sd = fit_at(model, PATHS | {"m~y": 0.5}), np.sqrt(1.09) / 0.85
    direct, total = ndtr(0.4 / sd) - 0.5, ndtr(0.58 / 0.85 / sd) - 0.5
    assert effects(fit) == pytest.approx([direct, total - direct, total], abs=0.006)


def test_mediators_in_a_feedback_loop():
    text = "m ~ x + k; k ~ m + z; y ~ m + x"
    fit = fit_at(bs.Model(text, rows_with(x=2, z=0, m=0, k=0, y=2), ordered=["y"]), PATHS | {"m~k": 0.5, "k~m": 0.4})
    assert effects(fit) == natural(lambda a, b: ndtr((0.4 * a + 0.18 / 0.8 * b) / np.sqrt(1 + 0.09 * 1.25 / 0.64)))


def test_a_student_t_mediator_is_linear():
    model = bs.Model(MEDIATION, rows_with(x=0, m=0, y=0), family={"m": "student_t"})
    assert effects(fit_at(model, PATHS | {"log_df(m)~1": 1.5})) == pytest.approx([0.4, 0.18, 0.58])


@pytest.mark.slow
def test_a_natural_effect_is_unidentified_only_where_its_paths_are():
    rows = rows_with(x=2, m=0, y=2).assign(m=lambda own: own.m + own.x)
    found = bs.fit(MEDIATION + "; y ~~ m", rows, ordered=["y"], draws=100, seed=1).effects("x", "y")
    assert (found["status"] == "unidentified").tolist() == [True, True, False]


def test_bad_requests_for_effects_are_refused():
    fit = fit_at(bs.Model(MEDIATION, rows_with(x=2, m=0, y=2), ordered=["y"]), PATHS)
    for options in ({"scale": "odds"}, {"source": "x", "contrast": 1}, {"contrast": (0, 1)}):
        with pytest.raises(bs.BayesSEMError, match=r"scale|contrast"):
            fit.effects(**options)
    assert fit.effects("x", "m", contrast=(1, 4))["mean"].tolist() == pytest.approx([1.8, 1.8])


def test_a_count_has_no_r_squared_and_stays_on_the_log_scale():
    rows = rows_with(x=0, y=6)
    fit = fit_at(bs.Model("y ~ x", rows, family={"y": "negative_binomial"}), {"y~x": 0.4, "y~~y": 0.7})
    assert np.isnan(fit.r_squared().at["y", "mean"])
    assert "no residual variance" in fit.r_squared().at["y", "note"]
    assert fit.summary(standardized=True)["mean"][["y~x", "y~~y"]].tolist() == pytest.approx(
        [0.4 * rows.x.std(ddof=0), 0.7]
    )


def test_student_t_counts_its_variance_and_not_its_scale():
    model = bs.Model("y ~ x", rows_with(x=2, y=0), family={"y": "student_t"})
    assert fit_at(model, {"y~x": 2, "log_df(y)~1": np.log(4)}).r_squared()["mean"].tolist() == pytest.approx([1 / 3])
    assert fit_at(model, {"y~x": 2, "log_df(y)~1": 0}).r_squared()["mean"].isna().all()


def test_r_squared_after_a_mediator_that_acts_by_its_value():
    rows = rows_with(x=0, z=0, m=6, y=0)
    explained = (0.3 * rows.m + 0.4 * rows.x).var(ddof=0)
    fit = fit_at(bs.Model(MEDIATION, rows, family={"m": "poisson"}), PATHS)
    assert fit.r_squared().at["y", "mean"] == pytest.approx(explained / (explained + 1))
    assert "observed(m)" not in fit.diagram().svg
    shared = fit_at(bs.Model(MEDIATION + "; x ~ z", rows, family={"m": "poisson"}), PATHS).r_squared()
    assert np.isnan(shared.at["y", "mean"])
    assert "shares causes with m" in shared.at["y", "note"]


def test_reliability_of_logit_items_and_counts_is_that_of_their_sum():
    options = {"ordered": ["a"], "link": "logit", "family": {"b": "poisson", "c": "negative_binomial"}, "std_lv": True}
    model, rng = bs.Model("f =~ a + b + c", rows_with(a=3, b=6, c=6), **options), np.random.default_rng(0)
    fit = fit_at(model, {"f=~a": 2, "f=~b": 0.5, "f=~c": 0.4, "c~~c": 0.5, "a|t1": -1, "a|t2": 1})
    f = rng.normal(size=1_000_000)
    response, means = 2 * f + rng.logistic(size=f.size), np.exp([0.5 * f, 0.4 * f])
    total = 1 * (response > -1) + (response > 1) + rng.poisson(means[0]) + rng.negative_binomial(2, 2 / (2 + means[1]))
    true = expit(2 * f + 1) + expit(2 * f - 1) + means.sum(axis=0)
    assert fit.reliability().at["f", "mean"] == pytest.approx(true.var() / total.var(), abs=0.003)
    model = bs.Model("f =~ a + b + c", rows_with(a=0, b=0, c=6), family={"c": "zero_inflated_poisson"})
    assert "zero-inflated" in fit_at(model, {"f=~b": 1, "f=~c": 1}).reliability().at["f", "note"]


@pytest.mark.slow
def test_a_report_names_each_family_and_the_effects_assumptions():
    rows = rows_with(x=2, m=6, y=0, k=3, c=0).assign(c=lambda own: own.c.clip(0))
    family = {"m": "zero_inflated_negative_binomial", "y": "student_t", "k": "nominal"}
    report = bs.fit(
        MEDIATION + "; k ~ x; c ~ x", rows, family=family, censored={"c": (0, None)}, draws=100, seed=1
    ).report()
    assert report.tables["variables"]["role"].to_dict() == {
        "m": "zero-inflated negative binomial",
        "y": "Student t",
        "k": "nominal: 0, 1, 2",
        "c": "censored normal at 0",
        "x": "covariate",
    }
    assert report.tables["effects"].at["y~x: indirect", "contrast"] == "x from 0 to 1"
    assert "confounds" in report.html
    assert "half-t(4, 1.5) for the roots of dispersions" in report.methods
