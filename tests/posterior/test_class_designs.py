"""Fits of classes in groups, in a survey, and with predictors that are incomplete or latent."""

import numpy as np
import pandas as pd
import pytest
from helpers import data
from scipy.special import expit
from weighted_ml import sandwich

import bayessem as bs

# Estimates and errors by maximum likelihood.
REGIONS = {
    "share[north,1]": (0.65419, 0.02189),
    "share[north,3]": (0.12634, 0.01522),
    "share[south,1]": (0.20923, 0.02536),
    "share[south,2]": (0.50934, 0.03522),
    "a|t1[north,1]": (1.7164, 0.1433),
    "a|t1[south,2]": (-1.5054, 0.1835),
    "h|t1[north,2]": (1.6622, 0.1956),
    "h|t1[south,3]": (-1.48, 0.2541),
}


def assert_near(fit, expected, spread=(0.85, 1.2)):
    """The posterior means lie within half a standard error of the estimates."""
    summary = fit.summary()
    for name, (estimate, error) in expected.items():
        assert summary.at[name, "mean"] == pytest.approx(estimate, abs=error / 2), name
        assert spread[0] < summary.at[name, "sd"] / error < spread[1], name


def test_classes_in_groups_agree_with_maximum_likelihood():
    text, options = "a + b + d + e + g + h | t1", {"group": "region", "group_equal": "thresholds"}
    assert_near(bs.fit(text, data("regions"), classes=3, link="logit", **options, seed=1), REGIONS)


@pytest.mark.slow
def test_a_surveys_transitions_have_the_weighted_estimate_and_its_sandwich():
    """The clusters differ in their shares, and those with certain answers were sampled five times as often."""
    rng, area = np.random.default_rng(1), np.repeat(np.arange(80), 40)
    first = rng.random(len(area)) < expit(1 + 0.8 * rng.normal(size=80))[area]
    second = rng.random(len(area)) < np.where(first, 0.8, 0.3)
    classes = {f"{item}{wave}": its for wave, its in ((1, first), (2, second)) for item in "abe"}
    rows = pd.DataFrame({name: rng.binomial(1, np.where(its, 0.15, 0.85)) for name, its in classes.items()})
    chance = np.where(rows["a1"] | rows["b2"], 0.7, 0.14)
    rows = rows.assign(area=area, weight=1 / chance)[rng.random(len(area)) < chance]
    answers = rows[list(classes)].to_numpy().reshape(-1, 2, 1, 3)

    def terms(x):
        share, staying, entering = expit(x[:3])
        yes = expit(-x[3:].reshape(2, 3))
        evidence = np.where(answers, yes, 1 - yes).prod(axis=3)
        joint = np.array([[share], [1 - share]]) * [[staying, 1 - staying], [entering, 1 - entering]]
        return np.log(np.einsum("ni,ij,nj->n", evidence[:, 0], joint, evidence[:, 1]))

    weights, start = (rows["weight"] / rows["weight"].mean()).to_numpy(), [1, 1, -1, 2, 2, 2, -2, -2, -2]
    best, errors = sandwich(terms, np.array(start, float), weights, rows["area"])
    chances = expit(best[:3])
    names = ["share(c1)[1]", "transition(c1, c2)[1,1]", "transition(c1, c2)[2,1]"]
    expected = dict(zip(names, zip(chances, errors[:3] * chances * (1 - chances), strict=True), strict=True))
    expected |= {"a1|t1[1]": (best[3], errors[3]), "b1|t1[2]": (best[7], errors[7])}
    text, design = "c1 =~ a1 + b1 + e1\nc2 =~ a2 + b2 + e2\nc2 ~ c1", {"sampling_weights": "weight", "cluster": "area"}
    fit = bs.fit(text, rows, classes={"c1": 2, "c2": 2}, invariant=True, ordered=True, link="logit", **design, seed=1)
    assert_near(fit, expected)


@pytest.fixture(scope="module")
def with_gaps():
    """A skewed predictor and a dummy are missing mostly in the smaller class. Returns the fit and the true share."""
    rng, n = np.random.default_rng(3), 2000
    rows = pd.DataFrame({"income": rng.lognormal(size=n), "smokes": rng.binomial(1, 0.3, n)})
    is_first = rng.random(n) < expit(1.2 - 0.6 * rows["income"] + rows["smokes"])
    outcomes = pd.DataFrame(2.5 * is_first.to_numpy()[:, None] + rng.normal(size=(n, 2)), columns=["y1", "y2"])
    rows = rows.mask(rng.random((n, 2)) < expit(0.5 - outcomes[["y1"]].to_numpy()))
    text = "y1 + y2 ~ 1\nclass ~ income + smokes\ntwice := 2*`share[1]`"
    return bs.fit(text, rows.join(outcomes), classes=2, seed=1), is_first.mean()


@pytest.mark.slow
def test_gaps_that_depend_on_the_outcome_bias_neither_the_slopes_nor_the_share(with_gaps):
    fit, share = with_gaps
    summary = fit.summary()
    for name, truth in {"class~1[1]": 1.2, "class~income[1]": -0.6, "class~smokes[1]": 1.0}.items():
        assert summary.at[name, "mean"] == pytest.approx(truth, abs=2.5 * summary.at[name, "sd"])
    assert summary.at["share[1]", "mean"] == pytest.approx(share, abs=0.015)


@pytest.mark.slow
def test_standardizing_leaves_the_shares_as_they_are(with_gaps):
    fit, _ = with_gaps
    raw, standardized = fit.summary(), fit.summary(standardized=True)
    for name in ("share[1]", "twice"):
        assert standardized.at[name, "mean"] == pytest.approx(raw.at[name, "mean"])
        np.testing.assert_allclose(fit.draws(name, standardized=True), fit.draws(name))
