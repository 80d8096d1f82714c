"""A floor or a ceiling that misses the pile of censored values is refused, with the limit to type."""

import ast
import re

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayessem as bs

X, NOISE = np.random.default_rng(1).normal(size=(2, 300))
LATENT, FLOOR = 0.7 + 0.5 * X + NOISE, np.log(2)
VALUES = {"y~1": 0.7, "y~x": 0.5, "y~~y": 1.0}


def model(y, limits):
    return bs.Model("y ~ x", pd.DataFrame({"x": X, "y": y}), censored={"y": limits})


def advised_limits(y, limits):
    with pytest.raises(bs.BayesSEMError, match="Column 'y'") as caught:
        model(y, limits)
    return ast.literal_eval(re.search(r"censored=(\{.*?\})", str(caught.value))[1])["y"]


def tobit_loglik(is_censored, cumulative):
    return np.where(is_censored, cumulative(FLOOR, 0.7 + 0.5 * X), stats.norm.logpdf(NOISE)).sum()


@pytest.mark.parametrize("typed", [0.693, 0.6931, 0.69, 0.7, 0.6932, 0, 1])
@pytest.mark.parametrize("dtype", [float, np.float32])
def test_the_advised_limit_gives_the_tobit_likelihood(typed, dtype):
    floored, capped = np.maximum(LATENT, FLOOR).astype(dtype), np.minimum(LATENT, FLOOR).astype(dtype)
    found = model(floored, advised_limits(floored, (typed, None))).loglik(VALUES)
    assert found == pytest.approx(tobit_loglik(LATENT < FLOOR, stats.norm.logcdf), abs=1e-3)
    found = model(capped, advised_limits(capped, (None, typed))).loglik(VALUES)
    assert found == pytest.approx(tobit_loglik(LATENT > FLOOR, stats.norm.logsf), abs=1e-3)


@pytest.mark.parametrize("stored", [np.float32(FLOOR), 0.6931472, 0.693147180559945])
def test_a_floor_that_lost_digits_in_a_file_still_censors(stored):
    found = model(np.where(LATENT < FLOOR, float(stored), LATENT), (FLOOR, None)).loglik(VALUES)
    assert found == pytest.approx(tobit_loglik(LATENT < FLOOR, stats.norm.logcdf))


def test_a_pile_is_found_among_coarse_values_and_beside_another_limit():
    logged_counts = np.log(np.maximum(np.round(5 + 1.5 * NOISE), 2))
    assert advised_limits(logged_counts, (0.69, None)) == (FLOOR, None)
    assert advised_limits(np.clip(np.round(2 * LATENT), 1, 4), (0, 4)) == (1, 4)
    spelled_twice = np.where(LATENT > FLOOR, LATENT, np.where(X > 0, 0.693, FLOOR))
    assert advised_limits(spelled_twice, (0.693, None)) == (FLOOR, None)


@pytest.mark.parametrize("y", [LATENT, LATENT.round(1), LATENT.round(), np.tile(LATENT[:100], 3)])
def test_a_limit_that_no_value_reaches_gets_a_note(y):
    assert "No value of 'y' is at its ceiling of 5, so that censors nothing." in model(y, (None, 5)).notes


def test_ties_beside_a_true_floor_are_no_pile():
    whole = np.floor(np.exp(2 * LATENT))
    assert not any("censors nothing" in note for note in model(whole, (0, None)).notes)


@pytest.mark.slow
def test_new_rows_need_not_reach_the_limit():
    fit = bs.fit(
        "f =~ y + x + z",
        pd.DataFrame({"x": X, "y": np.maximum(LATENT, 0), "z": X + NOISE[::-1]}),
        censored={"y": (0, None)},
        seed=1,
        cores=1,
    )
    assert fit.scores(pd.DataFrame({"y": [1, 1, 1, 1, 2]}))["f"].notna().all()


def test_the_rows_of_one_cluster_are_no_pile():
    rng, cluster = np.random.default_rng(0), np.repeat(np.arange(30), 8)
    rating = np.append([1.0, 1.0, 1.0001], rng.uniform(1.5, 4, 27))
    rows = pd.DataFrame({"c": cluster, "y": rng.normal(size=240), "rating": rating[cluster]})
    model = bs.Model("level: 1\n y ~~ y\nlevel: 2\n rating ~ y", rows, cluster="c", censored={"rating": (1, None)})
    assert "rating" in model.record.table.outcomes
