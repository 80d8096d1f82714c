"""Simulated series have the autocovariances of their closed forms, and come out as a user's rows."""

import numpy as np
import pandas as pd
import pytest
from scipy.linalg import solve_discrete_lyapunov

import bayessem as bs
from bayessem.posterior.simulation import true_values
from bayessem.studies.truths import Truth

DIARY = {"cluster": "person", "time": "day"}
PERSONS = 20_000
ERRORS = 4.5 * np.sqrt(2 / PERSONS)  # of a covariance, as a share of the variance


def two_levels(within, between=""):
    return f"level: 1\n{within}\nlevel: 2\n{between}"


def wide(frame, *names):
    return np.hstack([frame.pivot(index="person", columns="day", values=name) for name in names])


def assert_covariances(rows, expected):
    np.testing.assert_allclose(np.cov(rows.T), expected, atol=ERRORS * np.max(expected))


def distances(days):
    return np.abs(np.subtract.outer(days, days))


def test_gaps_in_the_data_are_kept_and_carried_across():
    days = np.array([3, 4, 6, 10])
    data = pd.DataFrame({"person": np.repeat(np.arange(6), 4), "day": np.tile(days, 6)})
    data["y"] = np.random.default_rng(0).normal(size=24)
    model = bs.Model(two_levels("y ~ a*lag(y)", "y ~~ b*y"), data.sample(frac=1, random_state=0), **DIARY)
    frame = model.simulate(4 * PERSONS, {"a": -0.8, "b": 0.5}, seed=1)
    assert sorted(set(frame["day"])) == list(days)
    assert_covariances(wide(frame, "y"), (-0.8) ** distances(days) / (1 - 0.64) + 0.5)


def test_a_vector_autoregression_starts_from_its_stationary_distribution():
    model = bs.Model(two_levels("x ~ 0.5*lag(x) + 0.4*lag(y); y ~ -0.3*lag(x) + 0.7*lag(y); x ~~ 0.4*y"), **DIARY)
    frame = model.simulate(2 * PERSONS, {"x~~x[2]": 0, "y~~y[2]": 0, "x~~y[2]": 0}, seed=1, cluster_size=2)
    carry = np.array([[0.5, 0.4], [-0.3, 0.7]])
    stationary = solve_discrete_lyapunov(carry, [[1, 0.4], [0.4, 1]])
    expected = np.block([[stationary, stationary @ carry.T], [carry @ stationary, stationary]])
    assert_covariances(wide(frame, "x", "y")[:, [0, 2, 1, 3]], expected)


def test_a_lagged_factor_and_a_lagged_residual_around_a_trend():
    text = two_levels("f =~ y; y ~~ 1*y; f ~ 0.8*lag(f); y ~ 2*day + -0.5*lag(residual(y))", "y ~~ 0*y")
    rows = wide(bs.Model(text, **DIARY).simulate(3 * PERSONS, seed=1, cluster_size=3), "y")
    apart = distances(np.arange(3))
    assert_covariances(rows, 0.8**apart / (1 - 0.64) + (-0.5) ** apart / (1 - 0.25))
    np.testing.assert_allclose(rows.mean(axis=0), [2, 4, 6], atol=0.06)


def test_one_long_series_follows_the_yule_walker_equations():
    frame = bs.Model("y ~ 0.5*lag(y) + -0.4*lag(y, 2); y ~ 10*1", time="t", time_step=0.5).simulate(20_000, seed=1)
    first = 0.5 / 1.4
    assert frame["t"].iloc[:3].tolist() == [0.5, 1, 1.5]
    assert frame["y"].mean() == pytest.approx(10, abs=0.04)
    np.testing.assert_allclose([frame["y"].autocorr(k) for k in (1, 2)], [first, 0.5 * first - 0.4], atol=0.025)


def test_each_person_has_their_own_carry_over_and_variance():
    text = two_levels('y ~ rv("a")*lag(y); y ~~ rv("v")*y', "a ~ 0*1 + 0.2*w; v ~ 0.5*w; a ~~ 0*a; v ~~ 0*v; y ~~ 0*y")
    frame = bs.Model(text, defaults="lavaan", **DIARY).simulate(2 * PERSONS, seed=1, cluster_size=2)
    first, second = wide(frame, "y").T
    w = wide(frame, "w")[:, 0]
    usual = np.abs(w) < 3
    carry, sd = 0.2 * w[usual], np.exp(0.25 * w[usual])
    start, innovation = first[usual] * np.sqrt(1 - carry**2) / sd, (second[usual] - carry * first[usual]) / sd
    assert_covariances(np.column_stack([start, innovation]), np.eye(2))


@pytest.mark.parametrize(
    "text",
    [
        two_levels("a + b + c + d + e ~ lag(a) + lag(b) + lag(c) + lag(d) + lag(e)"),
        two_levels('a ~ rv("r")*lag(a) + rv("s")*lag(b); b ~ lag(a) + lag(b); a ~~ rv("v")*a', "r ~ w"),
    ],
)
def test_values_that_are_not_given_make_stable_series(text):
    assert bs.Model(text, **DIARY).simulate(5000, seed=1, cluster_size=50)["a"].abs().max() < 30


def test_unstable_values_are_refused():
    with pytest.raises(bs.BayesSEMError, match="unstable"):
        bs.Model("y ~ 0.6*lag(y) + 0.6*lag(y, 2)", time="t").simulate(50)


def test_another_number_of_occasions_takes_the_step_and_the_trend_along():
    text = two_levels("y ~ lag(y) + 100*day + day:arm", "y ~ arm")
    data = bs.Model(text, time_step=7, **DIARY).simulate(40, seed=1, cluster_size=4)
    model = bs.Model(text, data, **DIARY)
    frame = model.simulate(30, {"y~day:arm[1]": 0}, seed=1, cluster_size=6)
    assert frame["day"].tolist() == [7, 14, 21, 28, 35, 42] * 5
    assert (frame["y"] - 100 * frame["day"]).abs().max() < 10
    assert model.record.with_data(frame).sample.sizes == [30]


def test_a_lag_that_the_true_model_lacks_is_zero_and_a_factors_own_lag_has_no_scale():
    true = bs.Model("f =~ 2*a + b + c; f ~ 0.6*lag(f)", time="t").record.table
    fitted = bs.Model("f =~ NA*a + b + c; f ~~ 4*f; f ~ lag(f) + lag(f, 2)", time="t").record.table
    rows = Truth(true, true_values(true)).rows(fitted)
    assert [rows[fitted.rows_by_name[name]] for name in ("f~lag(f)", "f~lag(f,2)")] == [0.6, 0]
