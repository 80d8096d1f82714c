"""Sampling weights that differ widely, against the weighted maximum-likelihood estimate and its sandwich."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from weighted_ml import sandwich

import bayessem as bs

N = 1000
MINORITY = 1.0 * (np.arange(N) < 400)


def oversampled(ratio=500.0, **columns):
    return pd.DataFrame({"x": MINORITY, "w": np.where(MINORITY, 1, ratio), **columns})


def assert_like_the_sandwich(fit, rows, terms, start, clusters=None):
    """`terms` gives the cases' log-likelihoods from the values of the parameters that `start` names."""
    weights = (rows["w"] / rows["w"].min()).to_numpy()
    best, errors = sandwich(terms, list(start.values()), weights, rows.index if clusters is None else clusters)
    low, middle, high = np.transpose([np.quantile(fit.draws(name), [0.16, 0.5, 0.84]) for name in start])
    assert fit.converged
    assert (middle - best) / errors == pytest.approx(0, abs=0.35)
    assert (high - low) / 2 / errors == pytest.approx(1.03, abs=0.15)
    assert set(fit.summary().loc[list(start), "status"]) == {"identified"}
    assert "pulled" not in str(fit)


def logit_terms(rows):
    return lambda p: special.log_expit((2 * rows["y"] - 1) * (p[1] * rows["x"] - p[0]))


def cases_and_controls():
    y = np.repeat([1, 0], 500)
    return pd.DataFrame({"x": y + np.random.default_rng(1).normal(size=N), "y": y, "w": np.where(y, 0.001, 0.999)})


@pytest.fixture(scope="module")
def case_control_fit():
    return bs.fit("y ~ x", cases_and_controls(), ordered="y", link="logit", sampling_weights="w", seed=1)


def test_cases_and_controls(case_control_fit):
    rows = cases_and_controls()
    assert_like_the_sandwich(case_control_fit, rows, logit_terms(rows), {"y|t1": 7, "y~x": 1})


def test_cases_and_controls_raise_no_false_alarm(case_control_fit):
    assert case_control_fit.predictive_check()["p"].between(0.05, 0.95).all()
    sensitivity = case_control_fit.sensitivity()
    assert ((sensitivity["mean_weaker"] - sensitivity["mean"]).abs() < 0.1 * sensitivity["sd"]).all()


def test_saved_and_attached_draws_are_those_of_the_fit(case_control_fit, tmp_path):
    case_control_fit.save(tmp_path / "fit.nc")
    loaded = bs.load(tmp_path / "fit.nc")
    raw = loaded.idata.copy()
    raw["posterior"] = raw["unadjusted_posterior"].copy()
    for other in (loaded, loaded.model.attach(raw.drop_nodes("unadjusted_posterior"))):
        assert other.draws("y~x") == pytest.approx(case_control_fit.draws("y~x"))


def test_a_rare_outcome_in_a_minority():
    rows = oversampled(40.0, y=1 * (np.random.default_rng(1).random(N) < special.expit(MINORITY - 2.5)))
    fit = bs.fit("y ~ x", rows, ordered="y", link="logit", sampling_weights="w", seed=1)
    assert_like_the_sandwich(fit, rows, logit_terms(rows), {"y|t1": 2.5, "y~x": 1})


@pytest.mark.parametrize("design", [{}, {"cluster": "c"}])
def test_a_count_in_a_minority(design):
    rng, clusters = np.random.default_rng(1), np.arange(N) // 5
    rows = oversampled(y=rng.poisson(np.exp(MINORITY - 1 + 0.4 * rng.normal(size=N)[clusters])), c=clusters)
    fit = bs.fit("y ~ x", rows, family={"y": "poisson"}, sampling_weights="w", seed=1, **design)

    def terms(p):
        return stats.poisson.logpmf(rows["y"], np.exp(p[0] + p[1] * MINORITY))

    assert_like_the_sandwich(fit, rows, terms, {"y~1": -1, "y~x": 1}, clusters if design else None)


def test_a_factor_with_an_item_that_only_the_minority_answered():
    rng = np.random.default_rng(1)
    answers = rng.normal(size=(N, 1)) + 0.8 * rng.normal(size=(N, 4))
    rows = oversampled(a=answers[:, 0], b=answers[:, 1], c=answers[:, 2], d=np.where(MINORITY, answers[:, 3], np.nan))
    fit = bs.fit("f =~ a + b + c + d", rows, std_lv=True, sampling_weights="w", seed=1)

    def terms(p):
        cov, residuals = np.outer(p[:4], p[:4]) + np.diag(np.abs(p[4:8])), answers - p[8:]
        three, four = (stats.multivariate_normal.logpdf(residuals[:, :k], cov=cov[:k, :k]) for k in (3, 4))
        return np.where(MINORITY, four, three)

    start = {name.format(y): value for name, value in {"f=~{}": 1, "{0}~~{0}": 0.64, "{}~1": 0}.items() for y in "abcd"}
    assert_like_the_sandwich(fit, rows, terms, start)


@pytest.mark.filterwarnings("ignore:A prior has pulled")  # by one standard error, which is just the limit
def test_an_informative_prior_keeps_its_weight_beside_a_minority():
    """The majority alone estimates the intercept, with a standard error of 1 / sqrt(600)."""
    rows = oversampled(y=np.random.default_rng(1).normal(size=N))
    majority = rows["y"][MINORITY == 0]
    estimate, error = majority.mean(), majority.sem()
    fit = bs.fit(
        "y ~ x", rows, priors={"y~1": f"normal({estimate + 2 * error}, {error})"}, sampling_weights="w", seed=1
    )
    assert fit.draws("y~1").mean() == pytest.approx(estimate + error, abs=0.15 * error)
    assert fit.draws("y~1").std() == pytest.approx(error / np.sqrt(2), rel=0.1)


@pytest.mark.filterwarnings("ignore:The model is not identified")
@pytest.mark.parametrize(
    ("text", "values", "options"),
    [
        pytest.param("f =~ a*x1 + b*x2\nab := a*b", {}, {"std_lv": True}, marks=pytest.mark.slow),
        ("f =~ x1 + x2 + x3 + x4", {"x1~~x1": 0.03}, {}),
        ("x1 ~ a*x2\na > 0", {"a": 0.001}, {}),
    ],
)
def test_a_light_minority_leaves_the_majoritys_ridge_and_bounds(text, values, options):
    """The minority has a mean of its own, and hardly counts for anything else."""
    rows = oversampled(**bs.Model(text, **options).simulate(N, values, seed=2))
    plain = bs.fit(text, rows[MINORITY == 0], meanstructure=True, seed=1, **options).summary()
    fit = bs.fit(f"{text}\nx1 ~ x", rows, sampling_weights="w", seed=1, **options)
    found, ends = fit.summary().loc[plain.index], ["lower", "upper"]
    assert fit.converged
    assert (found[ends] - plain[ends]).abs().div(plain["upper"] - plain["lower"], axis=0).max(axis=None) < 0.2
    assert found["status"].equals(plain["status"])
