"""Residuals of models that have no unrestricted counterpart, at known values of the parameters."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.posterior.checking.replicated_residuals import replicated_residuals
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval
from bayessem.spec.description.values import values_by_row


def residuals_at(model, values):
    record = model.record
    draws = np.tile(np.array(values_by_row(record.table, values))[:, None, None], (1, 2, 100))
    return replicated_residuals(Posterior(record.spec, draws, {}), record.likelihood, 1, Interval(), None)


def test_a_cause_that_two_counts_share_shows_as_their_largest_residual():
    rng = np.random.default_rng(1)
    x, shared = rng.normal(size=600), rng.poisson(2, 600)
    rows = pd.DataFrame({"x": x, "a": shared + rng.poisson(2, 600), "b": shared + rng.poisson(2, 600)})
    model = bs.Model("a + b ~ x", rows, family={"a": "poisson", "b": "poisson"})
    residuals = residuals_at(model, {"a~x": 0, "b~x": 0, "a~1": np.log(4), "b~1": np.log(4)})
    assert residuals.index[0] == "a~~b"
    assert residuals.at["a~~b", "observed"] == pytest.approx(rows["a"].corr(rows["b"]))
    assert residuals.at["a~~b", "implied"] == pytest.approx(0, abs=0.01)
    assert residuals.at["a~~b", "sd"] == pytest.approx(600**-0.5, rel=0.2)
    assert residuals.at["a~~a", "implied"] == pytest.approx(4 / rows["a"].var(ddof=0), rel=0.02)
    assert residuals.at["a~1", "implied"] == pytest.approx(4 / rows["a"].std(ddof=0), rel=0.01)


def test_each_level_has_the_variance_of_its_means():
    text = "level: 1\n y ~~ y\nlevel: 2\n y ~~ y\nlevel: 3\n y ~~ y"
    values, options = {"y~~y[1]": 2, "y~~y[2]": 1, "y~~y[3]": 0.5, "y~1[3]": 0}, {"cluster": ["class", "school"]}
    rows = bs.Model(text, **options).simulate(40 * 3 * 4, values, seed=1, cluster_size=(4, 3))
    residuals = residuals_at(bs.Model(text, rows, **options), values)[["observed", "implied"]] * rows["y"].var(ddof=0)
    assert residuals.at["y~~y[3]", "observed"] == pytest.approx(rows.groupby("school")["y"].mean().var(ddof=0))
    expected = {"y~~y[1]": 2 * 3 / 4, "y~~y[2]": (1 + 2 / 4) * 2 / 3, "y~~y[3]": (0.5 + 1.5 / 3) * 39 / 40}
    assert residuals["implied"][list(expected)].to_dict() == pytest.approx(expected, rel=0.05)


def test_a_variance_that_does_not_exist_is_judged_by_its_median():
    options, values = {"family": {"y": "student_t"}}, {"y~x": 0, "y~~y": 1, "y~1": 0, "log_df(y)~1": np.log(1.5)}
    rows = bs.Model("y ~ x", **options).simulate(200, values, seed=1)
    variance = residuals_at(bs.Model("y ~ x", rows, **options), values).loc["y~~y"]
    expected = np.median(np.random.default_rng(1).standard_t(1.5, (4000, 200)).var(axis=1))
    assert variance["centre"] == "median"
    assert variance["implied"] * rows["y"].var(ddof=0) == pytest.approx(expected, rel=0.3)


CLASS_VALUES = {f"{item}|t1[{k}]": cut for item in "abc" for k, cut in ((1, -0.8), (2, 0.8))} | {"class~1[1]": 0.3}


def class_residuals(rows, **design):
    return residuals_at(bs.Model("a + b + c | t1", rows, classes=2, **design), CLASS_VALUES)


@pytest.fixture(scope="module")
def answers():
    rows = bs.Model("a + b + c | t1", classes=2).simulate(1500, CLASS_VALUES, seed=1)[["a", "b", "c"]].astype(float)
    return rows.assign(c=rows["c"].mask(rows.index % 10 == 0))


def test_weights_undo_a_selection_that_looks_like_local_dependence(answers):
    chances = np.where(answers["a"] == answers["b"], 1.0, 0.3)
    rows = answers.assign(w=1 / chances)[np.random.default_rng(2).random(len(answers)) < chances]
    plain, weighted = class_residuals(rows).loc["a~~b"], class_residuals(rows, sampling_weights="w").loc["a~~b"]
    cov = np.cov(rows[["a", "b"]].T, aweights=rows["w"])
    assert weighted["observed"] == pytest.approx(cov[0, 1] / np.sqrt(cov[0, 0] * cov[1, 1]))
    assert plain["p"] == 0
    assert weighted["lower"] < 0 < weighted["upper"]
    assert weighted["bvr"] < 3.84 < plain["bvr"]


def test_copies_of_a_case_in_one_cluster_say_no_more_than_the_case(answers):
    rows = answers.assign(b=answers["b"].mask(answers.index < 400, answers["a"]))
    once, copied = class_residuals(rows), class_residuals(pd.concat([rows] * 4).reset_index(), cluster="index")
    assert copied["observed"][once.index].to_numpy() == pytest.approx(once["observed"].to_numpy())
    assert copied["sd"][once.index].to_numpy() == pytest.approx(once["sd"].to_numpy(), rel=0.2)  # 3 Monte Carlo errors
    assert copied.at["a~~b", "bvr"] == pytest.approx(once.at["a~~b", "bvr"], rel=0.1)
