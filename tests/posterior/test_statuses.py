"""What the data determine is not weak, and what has no mean is not summarized by one."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs

CERTAIN_ANSWERS = [[1, 1, 0.8, 0.7, 0.9, 0.9], [0.1, 0.2, 0, 0, 0.1, 0]]


@pytest.mark.parametrize(("link", "n"), [("logit", 400), ("probit", 150)])
def test_class_shares_are_identified_beside_certain_answers(link, n):
    rng = np.random.default_rng(1)
    chances = np.array(CERTAIN_ANSWERS)[rng.integers(0, 2, n)]
    rows = pd.DataFrame(1 * (rng.random(chances.shape) < chances)).add_prefix("u")
    fit = bs.fit(" + ".join(rows) + " | t1", rows, classes=2, link=link, seed=1)
    status = fit.summary()["status"]
    assert status[["share[1]", "share[2]"]].tolist() == ["identified"] * 2
    assert status.filter(like="|t1").eq("weak").sum() == 5  # the answers that are certain
    errors = fit.analysis.evidence["likelihood_se"]
    assert errors["share[1]"] == pytest.approx(np.sqrt(0.25 / n), rel=0.1)


@pytest.mark.parametrize("design", [{}, {"sampling_weights": "w"}])
def test_the_mean_of_a_dummy_that_is_modelled_as_normal_is_identified(design):
    rng = np.random.default_rng(1)
    t = 1.0 * (rng.random(1000) < 0.1)
    rows = pd.DataFrame({"t": t, "y": rng.poisson(np.exp(0.5 + 2.5 * t)), "w": rng.uniform(1, 2, 1000)})
    rows.loc[rng.random(1000) < 0.3, "t"] = np.nan
    fit = bs.fit("y ~ t", rows, family={"y": "poisson"}, seed=1, **design)
    assert set(fit.summary()["status"]) == {"identified"}


def test_loadings_beside_a_weak_marker_are_weak_and_show_their_medians():
    rng = np.random.default_rng(4)
    rows = pd.DataFrame(rng.normal(size=(200, 1)) * [0.2, 0.8, 0.8, 0.8] + rng.normal(size=(200, 4))).add_prefix("q")
    fit = bs.fit("f =~ q0 + q1 + q2 + q3", rows, seed=1)
    summary, words = fit.summary(), " ".join(str(fit).split())
    assert summary.index[summary["centre"] == "median"].tolist() == ["f=~q1", "f=~q2", "f=~q3"]
    assert summary.loc["f=~q1", ["status", "mean"]].tolist() == ["weak", np.median(fit.draws("f=~q1"))]
    assert "List q3" in words
    assert "the median" in words
    assert "centre" not in fit.summary(standardized=True)


@pytest.mark.parametrize(("direct", "status"), [(-0.2, "weak"), (0.5, "identified")])
def test_a_proportion_mediated_needs_a_total_effect_away_from_zero(direct, status):
    text = "m ~ a*x\ny ~ b*m + c*x\nproportion := a*b / (a*b + c)"
    fit = bs.fit(text, bs.Model(text).simulate(300, {"a": 0.5, "b": 0.5, "c": direct}, seed=1), seed=1)
    assert fit.summary().at["proportion", "status"] == status
    assert fit.summary().at["proportion", "sd"] < np.ptp(np.quantile(fit.draws("proportion"), [0.05, 0.95]))
    assert ("tails" in str(fit)) == (status == "weak")


def test_a_product_of_two_null_paths_keeps_its_mean():
    text = "m ~ a*x\ny ~ b*m\nab := a*b"
    fit = bs.fit(text, bs.Model(text).simulate(300, {"a": 0, "b": 0}, seed=1), seed=1)
    assert fit.summary().loc["ab", ["mean", "status"]].tolist() == [pytest.approx(fit.draws("ab").mean()), "identified"]


def test_the_difficulty_of_an_item_that_does_not_load_is_weak():
    rng = np.random.default_rng(1)
    responses = rng.normal(size=(400, 1)) * [1.5, 1.5, 1.5, 1.5, 0] + rng.normal(size=(400, 5))
    rows = pd.DataFrame(1 * (responses > 0.5), columns=list("abcde"))
    items = bs.fit("f =~ a + b + c + d + e", rows, ordered=True, std_lv=True, seed=1).item_parameters()
    assert items.loc[items["centre"] == "median", "status"].to_dict() == {"f=~e: difficulty": "weak"}


@pytest.mark.slow
def test_two_counts_with_no_dispersion_determine_their_loadings():
    """The loadings could trade off against the dispersions, but only by taking one below zero."""
    rng = np.random.default_rng(1)
    rows = pd.DataFrame(rng.poisson(np.exp(2 + 0.7 * rng.normal(size=(600, 1)) * [1, 0.9])), columns=["a", "b"])
    fit = bs.fit("f =~ a + b", rows, family=dict.fromkeys("ab", "negative_binomial"), draws=300, seed=1)
    assert set(fit.summary()["status"]) == {"identified"}
    assert fit.summary().at["f=~b", "mean"] == pytest.approx(0.9, abs=0.1)
