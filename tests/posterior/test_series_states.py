"""Smoothed states and forecasts, against the conditional distributions of one dense multivariate normal."""

import numpy as np
import pandas as pd
import pytest
from continuous_series import process_covariance
from fixed_fits import fit_at
from scipy import stats
from scipy.linalg import solve_discrete_lyapunov

import bayessem as bs

DIARY = {"cluster": "person", "time": "day"}
WITH_ERROR = "f =~ y; f ~ 0.7*lag(f); f ~~ 0.6*f; y ~~ e*y"


def rows_of(names, days, persons=1, seed=0):
    """Return shuffled rows with any values, of which one is missing."""
    frame = pd.DataFrame({"person": np.repeat(np.arange(persons), len(days)), "day": np.tile(days, persons)})
    frame[names] = np.random.default_rng(seed).normal(size=(len(frame), len(names)))
    if len(names) > 1:
        frame.loc[2, names[0]] = np.nan
    return frame.sample(frac=1, random_state=seed)


def stationary(carry, noise, count):
    """Return the covariances of a vector autoregression at so many occasions, one after another."""
    carry = np.atleast_2d(carry)
    first = solve_discrete_lyapunov(carry, np.atleast_2d(noise))
    later = [np.linalg.matrix_power(carry, k) @ first for k in range(count)]
    return np.block([[later[i - j] if i >= j else later[j - i].T for j in range(count)] for i in range(count)])


def given(of_wanted, with_data, of_data, data):
    """Return the conditional means and covariances, for deviations that are NaN where they are missing."""
    seen = ~np.isnan(data)
    gain = np.linalg.solve(of_data[np.ix_(seen, seen)], with_data[:, seen].T).T
    return gain @ data[seen], of_wanted - gain @ with_data[:, seen].T


def assert_posterior(frame, name, means, cov):
    np.testing.assert_allclose(frame[name], means, atol=1e-8)
    np.testing.assert_allclose(frame[f"{name}_sd"] ** 2, np.diag(cov), atol=1e-8)


def on_days(frame, names, days):
    return frame.set_index("day").reindex(days)[names].to_numpy().ravel()


def past_and_future(fit, steps, future=None):
    return pd.concat([fit.states(), fit.forecast(steps, future)]).sort_index()


@pytest.fixture(scope="module")
def one_series():
    frame = rows_of(["y"], [1, 2, 3, 6, 7, 8, 10, 11])
    fit = fit_at(bs.Model(f"{WITH_ERROR}; y ~ b*day", frame, time="day"), {"e": 0.5, "b": 0.1, "y~1": -1}, draws=400)
    days, process = np.arange(1, 15), stationary(0.7, 0.6, 14)
    return fit, frame, days, process, on_days(frame, "y", days) - (0.1 * days - 1)


def test_a_process_is_smoothed_through_gaps_and_its_trend_continues(one_series):
    fit, frame, days, process, deviations = one_series
    of_data, states = process + 0.5 * np.eye(14), past_and_future(fit, 3)
    assert list(states.index) == list(days)
    assert list(fit.states().query("absent").index) == [4, 5, 9]
    assert_posterior(states, "f", *given(process, process, of_data, deviations))
    means, cov = given(of_data, of_data, of_data, deviations)
    assert_posterior(states, "y", means + 0.1 * days - 1, cov)
    np.testing.assert_allclose(states["y_upper"] - states["y"], 1.959964 * states["y_sd"], atol=1e-5)
    np.testing.assert_allclose(fit.scores(), states.loc[frame["day"], ["f", "f_sd", "f_lower", "f_upper"]], atol=1e-8)


def test_plausible_values_are_joint_over_the_occasions(one_series):
    fit, frame, _, process, deviations = one_series
    means, cov = given(process, process, process + 0.5 * np.eye(14), deviations)
    places, drawn = frame["day"].to_numpy() - 1, fit.plausible_values(sets=400)["f"].to_numpy().reshape(400, -1)
    whitened = np.linalg.solve(np.linalg.cholesky(cov[np.ix_(places, places)]), (drawn - means[places]).T)
    np.testing.assert_allclose(whitened.mean(axis=1), 0, atol=4 / 400**0.5)
    np.testing.assert_allclose(np.cov(whitened), np.eye(8), atol=4 * (2 / 400) ** 0.5)


def test_states_that_are_observed_exactly_with_a_second_lag_and_a_person_s_mean():
    frame = rows_of(["x", "y"], [1, 2, 3, 4, 7, 8], persons=3).query("person < 2 or day < 5")
    within = "x ~ 0.5*lag(x) + -0.2*lag(y); y ~ 0.3*lag(y) + 0.4*lag(x, 2); x ~~ 0.3*y"
    text = f"level: 1\n{within}\nlevel: 2\nx ~~ 0.2*y"
    states = past_and_future(fit_at(bs.Model(text, frame, **DIARY), {"x~1[2]": 0, "y~1[2]": 0}), 2)
    carry, noise = [[0.5, -0.2, 0], [0, 0.3, 0.4], [1, 0, 0]], [[1, 0.3, 0], [0.3, 1, 0], [0, 0, 0]]
    for person, rows in frame.groupby("person"):
        count = rows["day"].max() + 2
        is_observed = np.tile([True, True, False], count)
        cov = stationary(carry, noise, count)[np.ix_(is_observed, is_observed)]
        cov += np.kron(np.ones((count, count)), [[1, 0.2], [0.2, 1]])
        means, cov = given(cov, cov, cov, on_days(rows, ["x", "y"], np.arange(count) + 1))
        assert_posterior(states.loc[str(person)], "x", means[::2], cov[::2, ::2])
        assert_posterior(states.loc[str(person)], "y", means[1::2], cov[1::2, 1::2])


def test_a_moving_average_is_smoothed_although_its_past_becomes_certain():
    frame = rows_of(["y"], np.arange(60))
    fit = fit_at(bs.Model("e =~ y; y ~ a*lag(e)", frame, time="day"), {"a": 0.5, "y~1": 0})
    weights = np.eye(60, 61, 1) + 0.5 * np.eye(60, 61)
    means, cov = given(np.eye(61), weights.T, weights @ weights.T, on_days(frame, "y", np.arange(60)))
    np.testing.assert_allclose(fit.states()["e"], means[1:], atol=1e-6)
    np.testing.assert_allclose(fit.states()["e_sd"], np.sqrt(np.diag(cov).clip(0))[1:], atol=1e-6)


def test_a_process_in_continuous_time():
    frame = rows_of(["y"], [0.0, 0.4, 1.9, 2.9, 3.1, 6.0])
    model = bs.Model("f =~ y; change(f) ~ a*f; y ~~ 0.5*y", frame, time="day")
    states = past_and_future(fit_at(model, {"a": -0.6, "y~1": 0}), 2)
    assert list(states.index[-2:]) == pytest.approx([7, 8])
    process = process_covariance(-0.6, 1.0, states.index.to_numpy())
    data = on_days(frame, "y", states.index)
    assert_posterior(states, "f", *given(process, process, process + 0.5 * np.eye(8), data))


def test_each_day_starts_anew_and_the_last_one_goes_on():
    frame = rows_of(["y"], [1, 2, 4], persons=2).rename(columns={"person": "date", "day": "beep"})
    fit = fit_at(bs.Model("y ~ a*lag(y)", frame, time="beep", restart="date"), {"a": 0.5, "y~1": 0})
    y = frame.set_index(["date", "beep"])["y"]
    assert fit.states().at[(2, 3), "y"] == pytest.approx(0.5 / 1.25 * (y[1, 2] + y[1, 4]))
    assert fit.forecast(1)["y"].to_dict() == pytest.approx({(2, 5): 0.5 * y[1, 4]})


def test_a_forecast_asks_for_covariates_and_takes_each_person_s_own():
    frame = rows_of(["y"], [1, 2, 3, 5], persons=3).assign(x=np.arange(12) % 5, arm=list("ab") * 6)
    text = "level: 1\ny ~ b*x + arm + a*lag(residual(y))\nlevel: 2\ny ~~ 0*y"
    fit = fit_at(bs.Model(text, frame, **DIARY), {"a": 0.5, "b": 2, "y~arm(b)[1]": 10, "y~1[2]": 0})
    assert fit.states()["y"].isna().equals(fit.states()["absent"].rename("y"))
    with pytest.raises(bs.BayesSEMError, match="conditional on x and arm"):
        fit.forecast(2)
    with pytest.raises(bs.BayesSEMError, match="conditional on x and arm"):
        fit.forecast(2, data=frame.head(1))
    last = frame.query("day == 5").sort_values("person").eval("y - 2 * x - 10 * (arm == 'b')").to_numpy(float)
    carried = np.outer(last, [0.5, 0.25]).ravel()
    np.testing.assert_allclose(
        fit.forecast(2, {"x": [1, 3], "arm": "b"})["y"].sort_index(), carried + np.tile([12, 16], 3)
    )
    own = pd.DataFrame({"person": [2, 1, 0] * 2, "x": [5, 3, 1, 6, 4, 2], "arm": "a"})
    np.testing.assert_allclose(fit.forecast(2, own)["y"].sort_index(), carried + 2 * np.arange(1, 7))
    for future, message in [
        (own.iloc[1:], "1 rows of person 2"),
        ({"x": [1, 2, 3], "arm": "a"}, "3 values of 'x'"),
        ({"x": np.nan, "arm": "a"}, "finite number"),
        ({"z": 1}, "no covariate"),
        (3, "a dict or a DataFrame"),
    ]:
        with pytest.raises(bs.BayesSEMError, match=message):
            fit.forecast(2, future)


def test_a_curved_trend_goes_on_in_each_group_and_dates_stay_dates():
    frame = rows_of(["y"], [0, 1, 2, 3, 5], persons=2)
    frame = frame.assign(date=pd.Timestamp("2024-02-25") + pd.to_timedelta(frame["day"], "D"))
    model = bs.Model("y ~ 0*lag(y) + 1*date + c(2, 3)*date:date", frame, time="date", group="person")
    intercepts = dict.fromkeys(model.parameters.query("op == '~1'")["name"], 0)
    forecast = fit_at(model, intercepts).forecast(1)["y"]
    assert set(forecast.index.get_level_values("date")) == {pd.Timestamp("2024-03-02")}
    np.testing.assert_allclose(forecast, [6 + 2 * 36, 6 + 3 * 36])


def test_counts_and_answers_are_forecast_on_their_own_scales():
    frame = pd.DataFrame({"day": np.arange(8), "n": [0, 3, 1, 2, 5, 0, 1, 4], "yes": [0, 1] * 4})
    text = "f =~ n + 1*yes; f ~ a*lag(f); f ~~ 0.32*f"
    model = bs.Model(text, frame, time="day", family={"n": "poisson"}, ordered=["yes"])
    far = fit_at(model, {"a": 0.6, "n~1": 1, "yes|t1": 0.5}, draws=500).forecast(40).iloc[20:].mean()
    # So far ahead, the process has its stationary variance of 0.5.
    assert far["n"] == pytest.approx(np.exp(1.25), rel=0.05)
    assert far["yes"] == pytest.approx(stats.norm.sf(0.5 / 1.5**0.5), abs=0.02)
    assert (far["n_lower"], far["yes_upper"]) == (0, 1)


def test_a_long_series_is_not_cut_into_pieces(one_series, monkeypatch):
    fit = fit_at(one_series[0].model, {"e": 0.5})
    scores, terms = fit.scores(), fit.analysis.likelihood.total(fit.analysis.posterior.flat[:, 0])
    monkeypatch.setattr("bayessem.likelihoods.layout._NUMBERS_AT_ONCE", 10)
    monkeypatch.setattr("bayessem.posterior.casewise.groups._TERMS_AT_ONCE", 10)
    pd.testing.assert_frame_equal(fit.scores(), scores)
    fit.add_groups("log_likelihood")
    assert float(fit.idata["log_likelihood"]["observed"][0, 0].sum()) == pytest.approx(terms)


def test_other_models_have_no_states():
    fit = fit_at(bs.Model("x4 ~ x1", bs.datasets.holzinger()), {})
    for method in (fit.states, fit.forecast, fit.networks, fit.lagged_effects, fit.autocorrelations):
        with pytest.raises(bs.BayesSEMError, match=r"needs lag\(\) or change\(\)"):
            method()
