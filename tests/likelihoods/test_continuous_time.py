"""Models in continuous time, against a dense multivariate normal."""

import numpy as np
import pytest
from scipy.special import logsumexp
from scipy.stats import norm

import bayessem as bs
from tests.continuous_series import dense_loglik, noise_at_uneven_times, observed_covariance

PERSONS = {"cluster": "person", "time": "hour"}
COUPLED = """
change(x) ~ a*x + b*y
change(y) ~ c*x + d*y
change(x) ~~ p*change(x) + q*change(y)
change(y) ~~ r*change(y)
"""
DRIFT, DIFFUSION = [[-0.5, 0.3], [-0.6, -1.2]], [[1.0, 0.4], [0.4, 2.0]]
VALUES = dict(zip("abcdpqr", [*np.ravel(DRIFT), 1.0, 0.4, 2.0], strict=True))
OSCILLATOR = "v =~ 0\nchange(y) ~ 1*v\nchange(v) ~ k*y + c*v\nchange(y) ~~ 0*change(y)\nchange(v) ~~ q*change(v)"


def two_levels(within, between=""):
    return f"level: 1\n{within}\nlevel: 2\n{between}"


def test_coupled_processes_with_error_a_trend_and_gaps():
    data = noise_at_uneven_times(["x", "y", "w"], [25])
    data.loc[[2, 9], "x"] = data.loc[[5, 9, 24], "y"] = np.nan
    model = bs.Model(f"{COUPLED}\ny ~~ e*y\ny ~ t*hour + s*w", data, time="hour")
    means = np.column_stack([np.full(25, 0.2), -0.1 + 0.05 * data["hour"] + 0.4 * data["w"]])
    expected = dense_loglik(data, ["x", "y"], means, DRIFT, DIFFUSION, errors=np.diag([0, 0.3]))
    given = VALUES | {"e": 0.3, "t": 0.05, "s": 0.4, "x~1": 0.2, "y~1": -0.1}
    assert model.loglik(given) == pytest.approx(expected, abs=1e-7)


@pytest.mark.parametrize("is_even", [False, True])
def test_persons_with_means_of_their_own(is_even):
    data = noise_at_uneven_times(["x", "y"], [6, 1, 9, 4, 7])
    if is_even:
        data["hour"] = 0.1 * data.groupby("person").cumcount()
    between = np.array([[0.7, 0.2], [0.2, 0.5]])
    model = bs.Model(two_levels(COUPLED), data, **PERSONS)
    given = VALUES | {"x~~x[2]": 0.7, "x~~y[2]": 0.2, "y~~y[2]": 0.5, "x~1[2]": 0.2, "y~1[2]": -0.1}
    series = (rows for _, rows in data.groupby("person"))
    expected = sum(dense_loglik(rows, ["x", "y"], [0.2, -0.1], DRIFT, DIFFUSION, between=between) for rows in series)
    assert model.loglik(given) == pytest.approx(expected, abs=1e-7)


def test_an_oscillator_in_hours_and_in_epoch_seconds():
    data = noise_at_uneven_times(["y"], [30])
    expected = dense_loglik(data, ["y"], 0.0, [[0, 1], [-4.0, -0.3]], np.diag([0, 1.5]), loadings=[1, 0], errors=0.2)
    for unit, origin in [(1.0, 0.0), (3600.0, 1.7e9)]:
        model = bs.Model(f"{OSCILLATOR}\ny ~~ e*y", data.assign(hour=origin + unit * data["hour"]), time="hour")
        given = {"k": -4.0 / unit**2, "c": -0.3 / unit, "q": 1.5 / unit**3, "e": 0.2, "y~1": 0.0}
        assert model.loglik(given) == pytest.approx(expected, abs=1e-6)


def test_a_factor_and_one_indicators_own_process_in_two_groups():
    data = noise_at_uneven_times(["a", "b", "c"], [12, 9])
    text = "f =~ a + 0.8*b + -0.5*c\nchange(f) ~ c(d1, d2)*f\nchange(c) ~ -2*c\na ~~ 0.4*a\nb ~~ 0.6*b\na + b + c ~ 0"
    options = {"group": "person", "group_equal": ["lv.variances", "residuals"]}
    model = bs.Model(text, data.sort_values("person"), time="hour", **options)
    measurement = {"loadings": [[1, 0], [0.8, 0], [-0.5, 1]], "errors": np.diag([0.4, 0.6, 0])}
    expected = sum(
        dense_loglik(rows, ["a", "b", "c"], 0.0, np.diag([rate, -2]), np.diag([1.3, 0.9]), **measurement)
        for rate, (_, rows) in zip([-0.3, -1.0], data.groupby("person"), strict=True)
    )
    given = {"d1": -0.3, "d2": -1.0, "change(f)~~change(f)[0]": 1.3, "change(c)~~change(c)[0]": 0.9}
    assert model.loglik(given) == pytest.approx(expected, abs=1e-7)


def test_rows_at_one_time_measure_one_value():
    data = noise_at_uneven_times(["y"], [12])
    data.loc[[4, 5], "hour"] = data.loc[3, "hour"]
    given = {"change(y)~y": -0.5, "change(y)~~change(y)": 1.0, "y~1": 0.0}
    with_error = bs.Model("change(y) ~ y\ny ~~ 0.3*y", data, time="hour")
    assert with_error.loglik(given) == pytest.approx(dense_loglik(data, ["y"], 0.0, -0.5, 1.0, errors=0.3))
    with pytest.raises(bs.BayesSEMError, match=r"time of another.*needs measurement error"):
        bs.Model("change(y) ~ y", data, time="hour").loglik(given)


@pytest.mark.parametrize("random", ["drift", "diffusion"])
def test_a_random_drift_or_diffusion_is_integrated_out(random):
    data = noise_at_uneven_times(["y"], [5, 7, 6])
    drift, diffusion = ('rv("s")', "1.4") if random == "drift" else ("-1.1", 'rv("s")')
    within = f"change(y) ~ {drift}*y\nchange(y) ~~ {diffusion}*change(y)"
    model = bs.Model(two_levels(within, "y ~~ 0.5*y + 0*s\ns ~~ 0.01*s\ns ~ -1.1*1\ny ~ 0"), data, **PERSONS)
    nodes, weights = np.polynomial.hermite_e.hermegauss(30)

    def given(effect, rows):
        dynamics = (effect, 1.4) if random == "drift" else (-1.1, np.exp(effect))
        return dense_loglik(rows, ["y"], 0.0, *dynamics, between=0.5)

    terms = [[given(-1.1 + 0.1 * node, rows) for node in nodes] for _, rows in data.groupby("person")]
    assert model.loglik({}) == pytest.approx(logsumexp(terms, b=weights * norm.pdf(0), axis=1).sum(), abs=1e-3)


def test_simulated_series_have_the_covariances_of_their_intervals():
    hours, persons = np.array([0.0, 0.2, 1.5, 6.0]), 20_000
    data = noise_at_uneven_times(["x", "y"], [4] * 6).sort_index().assign(hour=np.tile(hours, 6))
    model = bs.Model(two_levels(f"{COUPLED}\ny ~~ 0.3*y", "x ~~ 0.5*x + 0*y\ny ~~ 0.2*y"), data[::-1], **PERSONS)
    frame = model.simulate(4 * persons, VALUES, seed=1).sort_values(["person", "hour"])
    expected = observed_covariance(DRIFT, DIFFUSION, hours, errors=np.diag([0, 0.3]), between=np.diag([0.5, 0.2]))
    simulated = np.cov(frame[["x", "y"]].to_numpy().reshape(persons, -1).T)
    np.testing.assert_allclose(simulated, expected, atol=4.5 * np.sqrt(2 / persons) * expected.max())


@pytest.mark.parametrize("text", [COUPLED, OSCILLATOR, "change(y) ~ y + x"])
def test_plain_values_are_stable(text):
    assert np.isfinite(bs.Model(text, time="hour").simulate(50, seed=1)["y"]).all()
    with pytest.raises(bs.BayesSEMError, match="unstable"):
        bs.Model("change(y) ~ a*y", time="hour").simulate(50, {"a": 0.1})
