"""Standardized values, networks and lagged effects of series, against SciPy's stationary covariances."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from scipy import stats
from scipy.linalg import expm, solve_continuous_lyapunov, solve_discrete_lyapunov

import bayessem as bs

DIARY = {"cluster": "person", "time": "day"}
CARRY = np.array([[0.5, -0.2, 0.0], [0.3, 0.6, 0.1], [0.0, 0.4, 0.2]])
NOISE = np.array([[1.0, 0.5, 0.2], [0.5, 4.0, -0.6], [0.2, -0.6, 0.5]])
NAMES = ["x", "y", "z"]


def any_rows(persons=6, days=6, step=1):
    frame = pd.DataFrame({"person": np.repeat(np.arange(persons), days), "day": step * np.tile(range(days), persons)})
    frame[NAMES] = np.random.default_rng(0).normal(size=(len(frame), 3))
    return frame


def partial_correlations(cov):
    precision = np.linalg.inv(cov)
    return -precision / np.sqrt(np.outer(np.diag(precision), np.diag(precision)))


def as_matrix(frame, rows):
    return frame.pivot(index=rows, columns="source", values="mean").reindex(index=NAMES, columns=NAMES).fillna(0)


@pytest.fixture(scope="module")
def vector():
    """Three variables, in steps of 2, whose persons' means have the covariances of twice the noise."""
    paths = [f"{a} ~ {CARRY[i, j]}*lag({b})" for i, a in enumerate(NAMES) for j, b in enumerate(NAMES) if CARRY[i, j]]
    pairs = {f"{NAMES[i]}~~{NAMES[j]}": NOISE[i, j] for i, j in zip(*np.triu_indices(3), strict=True)}
    text = "\n".join(["level: 1", *paths, *pairs, "level: 2", *pairs])
    values = {f"{name}[{level}]": level * value for name, value in pairs.items() for level in (1, 2)}
    return fit_at(bs.Model(text, any_rows(step=2), **DIARY), values), np.diag(solve_discrete_lyapunov(CARRY, NOISE))


def test_fixed_dynamics_are_standardized_by_their_stationary_variances(vector):
    fit, variances = vector
    standardized = fit.summary(standardized=True)["mean"]
    assert standardized["y~lag(x)[1]"] == pytest.approx(0.3 * np.sqrt(variances[0] / variances[1]))
    assert fit.effects("x", "y", standardized=True).at["y~lag(x)[1]: total", "mean"] == standardized["y~lag(x)[1]"]
    np.testing.assert_allclose(fit.r_squared()["mean"], 1 - np.diag(NOISE) / variances)
    np.testing.assert_allclose(fit.icc()["mean"], 2 * np.diag(NOISE) / (2 * np.diag(NOISE) + variances))


def test_the_three_networks(vector):
    fit, variances = vector
    networks = dict(list(fit.networks().groupby("network")))
    assert len(networks["temporal"]) == 7
    np.testing.assert_allclose(
        as_matrix(networks["temporal"], "target"), CARRY * np.sqrt(variances / variances[:, None])
    )
    for name in ("contemporaneous", "between"):
        np.testing.assert_allclose(as_matrix(networks[name], "target"), np.tril(partial_correlations(NOISE), -1))


def test_lagged_effects_are_powers_of_the_transition(vector):
    fit, variances = vector
    for interval, rows in fit.lagged_effects(intervals=[0, 2, 8], standardized=True).groupby("interval"):
        power = np.linalg.matrix_power(CARRY, int(interval) // 2)
        np.testing.assert_allclose(as_matrix(rows, "outcome"), power * np.sqrt(variances / variances[:, None]))
    for arguments, message in [
        ({"intervals": [3]}, "multiples"),
        ({"intervals": [-2]}, "from 0 to"),
        ({"source": "w"}, "not a variable"),
    ]:
        with pytest.raises(bs.BayesSEMError, match=message):
            fit.lagged_effects(**arguments)


def test_a_simultaneous_path_and_a_second_lag_are_among_the_routes():
    text = "x ~ 0.5*lag(x); y ~ 0.4*lag(y) + b*x + 0.3*lag(x, 2) + day"
    fit = fit_at(bs.Model(text, any_rows(1, 20), time="day"), {"b": 2})
    expected = [2, 2 * 0.5 + 0.4 * 2, 2 * 0.25 + 0.4 * 1.8 + 0.3]
    np.testing.assert_allclose(fit.lagged_effects("x", "y", intervals=range(3))["mean"], expected)
    assert fit.networks().at["x~~y: contemporaneous", "mean"] == pytest.approx(2 / 5**0.5)
    with pytest.raises(bs.BayesSEMError, match="No path leads from 'y' to 'x'"):
        fit.lagged_effects("y", "x")
    with pytest.raises(bs.BayesSEMError, match="fixed covariate"):
        fit.lagged_effects("day")


def test_a_trend_counts_in_the_variance_and_a_dynamic_factor_has_an_omega():
    text = "f =~ x + 2*y; f ~ 0.6*lag(f) + b*day"
    fit = fit_at(bs.Model(text, any_rows(1, 20), time="day"), {"b": 0.1})
    of_process, of_trend = 1 / (1 - 0.36), 0.01 * np.arange(20).var()
    total = of_process + of_trend
    standardized = fit.summary(standardized=True)["mean"]
    assert standardized["f~day"] == pytest.approx(np.sqrt(of_trend / total))
    assert standardized["f~lag(f)"] == pytest.approx(0.6)
    assert fit.reliability().at["f", "mean"] == pytest.approx(9 * total / (9 * total + 2))


def test_the_autoregression_of_a_residual_is_the_same_when_standardized():
    fit = fit_at(bs.Model("x ~ 0.5*lag(x); y ~ 2*x + a*lag(residual(y))", any_rows(1, 20), time="day"), {"a": 0.4})
    assert fit.summary(standardized=True).at["y~lag(residual(y))", "mean"] == pytest.approx(0.4)
    np.testing.assert_allclose(fit.lagged_effects(None, "y", intervals=2)["mean"], [2 * 0.5**2, 0.4**2])


def test_a_random_walk_has_lasting_effects_and_no_variance():
    fit = fit_at(bs.Model("f =~ y; f ~ 1*lag(f); y ~~ y; y ~ 0*1", any_rows(1, 20), time="day"), {})
    assert fit.lagged_effects("f", "y", intervals=30)["mean"].item() == pytest.approx(1)
    assert "not stationary" in fit.r_squared().at["y", "note"]
    assert np.diff(fit.forecast(3)["y_sd"] ** 2) == pytest.approx([1, 1])


def test_a_person_who_never_varies_has_no_random_variance():
    frame = any_rows(3, 12)
    frame.loc[frame["person"] == 1, "y"] = 1.0
    with pytest.raises(bs.BayesSEMError, match="'y' never varies in person 1"):
        bs.Model('level: 1\ny ~ lag(y)\ny ~~ rv("v")*y\nlevel: 2\ny ~~ v', frame, **DIARY)


def test_one_series_is_compared_with_the_model_that_has_no_lag():
    frame = bs.Model("y ~ 0.6*lag(y)", time="day").simulate(150, seed=1).sample(frac=1, random_state=0)
    lagged, static = (bs.fit(text, frame, time="day", seed=1) for text in ("y ~ lag(y)", "y ~~ y"))
    assert lagged.lagged_effects(intervals=[30])["status"].item() == "identified"
    assert "predicted from the earlier ones" in str(lagged.loo())
    y, draws = frame.set_index("day")["y"], lagged.summary()["mean"]
    expected = draws["y~1"] + draws["y~lag(y)"] * (y.reindex(y.index - 1).to_numpy() - draws["y~1"])
    at_the_means = stats.norm.logpdf(y, expected, draws["y~~y"] ** 0.5)
    assert np.nanmedian(np.abs(lagged.loo().elpd_i - at_the_means)) < 0.02
    assert list(bs.compare(static=static, lagged=lagged).index) == ["lagged", "static"]


def test_a_product_of_two_processes_has_their_stationary_moments():
    text = "f =~ x; g =~ y; x ~~ 1*x; y ~~ 1*y; f ~ 0.6*lag(f); g ~ 0.8*lag(g); f ~~ 0.52*g; z ~ 1*f + d*f:g"
    fit = fit_at(bs.Model(text, any_rows(1, 20), time="day"), {"d": 0.5})
    of_f, of_g, covariance = 1 / 0.64, 1 / 0.36, 0.52 / (1 - 0.48)
    explained = of_f + 0.25 * (of_f * of_g + covariance**2)
    assert fit.r_squared().at["z", "mean"] == pytest.approx(explained / (explained + 1))
    assert fit.lagged_effects("f", "z", intervals=1)["mean"].item() == pytest.approx(0.6)
    assert "z" not in fit.states()


def test_a_rare_person_who_explodes_does_not_stop_the_checks():
    text = 'level: 1\nchange(y) ~ rv("a")*y\nlevel: 2\ny ~~ y'
    fit = fit_at(bs.Model(text, any_rows(), **DIARY), {"a~1[2]": -8, "a~~a[2]": 36}, draws=100)
    check = fit.predictive_check()
    assert np.isfinite(check[["mean", "lower", "upper", "p"]]).all(axis=None)
    assert check.at["y: sd", "upper"] > 1e40
    assert 0 <= fit.measures().ppp <= 1


def test_continuous_time():
    drift, diffusion = np.array([[-0.5, 0.3], [-0.4, -1.0]]), np.array([[1.0, 0.4], [0.4, 2.0]])
    text = "change(x) ~ a*x + 0.3*y; change(y) ~ -0.4*x + -1*y; change(x) ~~ 0.4*change(y); change(y) ~~ 2*change(y)"
    fit = fit_at(bs.Model(text, any_rows(1, 20, step=1.5), time="day"), {"a": -0.5})
    stationary, carry = solve_continuous_lyapunov(drift, -diffusion), expm(1.5 * drift)
    ratio = np.sqrt(stationary[1, 1] / stationary[0, 0])
    effects = fit.lagged_effects("y", "x", intervals=[0, 0.3, 2.2])["mean"]
    np.testing.assert_allclose(effects, [expm(drift * time)[0, 1] for time in (0, 0.3, 2.2)], atol=1e-9)
    standardized, networks = fit.summary(standardized=True)["mean"], fit.networks()["mean"]
    assert standardized["change(x)~y"] == pytest.approx(0.3 * ratio)
    assert standardized["change(y)~~change(y)"] == pytest.approx(2 / stationary[1, 1])
    assert networks["x~y: temporal"] == pytest.approx(carry[0, 1] * ratio)
    noise = stationary - carry @ stationary @ carry.T
    assert networks["x~~y: contemporaneous"] == pytest.approx(partial_correlations(noise)[0, 1])


def test_random_dynamics_are_standardized_in_each_stable_person_and_then_averaged():
    text = 'level: 1\nx ~ rv("a")*lag(x)\ny ~ rv("b")*lag(x)\ny ~~ rv("v")*y + 0*x\nlevel: 2\nb ~~ v'
    values = {"a~1[2]": 0.6, "a~~a[2]": 0.09, "b~1[2]": 0.5, "b~~b[2]": 0.16, "v~1[2]": 0.3, "b~~v[2]": 0.25}
    fit = fit_at(bs.Model(text, any_rows(), **DIARY), values)
    rng = np.random.default_rng(0)
    a, (b, v) = rng.normal(0.6, 0.3, 400_000), rng.multivariate_normal([0.5, 0.3], [[0.16, 0.25], [0.25, 1]], 400_000).T
    a, b, v = (column[np.abs(a) < 1] for column in (a, b, v))
    of_x = 1 / (1 - a**2)
    of_y = b**2 * of_x + np.exp(v)
    standardized, own = fit.summary(standardized=True)["mean"], b * np.sqrt(of_x / of_y)
    # 128 persons stand for the population, which leaves an error of up to about a twentieth of the persons' SD.
    assert standardized["x~lag(x)[1]"] == pytest.approx(a.mean(), abs=0.05 * a.std())
    assert standardized["y~lag(x)[1]"] == pytest.approx(own.mean(), abs=0.05 * own.std())
    assert standardized["b~1[2]"] == pytest.approx(standardized["y~lag(x)[1]"])
    assert fit.r_squared().at["y[1]", "mean"] == pytest.approx(np.mean(own**2), abs=0.05 * np.std(own**2))
    assert fit.networks().at["y~lag(x): temporal", "mean"] == pytest.approx(standardized["y~lag(x)[1]"])
    assert fit.effects("x", "y", standardized=True)["mean"].iloc[-1] == pytest.approx(standardized["y~lag(x)[1]"])
    assert fit.lagged_effects("x", "y", intervals=2)["mean"].item() == pytest.approx(
        np.mean(a * b), abs=0.05 * np.std(a * b)
    )


def test_each_person_s_own_effect_and_chance_of_instability():
    rng, grid = np.random.default_rng(1), np.linspace(-1, 1.6, 521)
    frame = any_rows(3, 12).assign(y=np.concatenate([rng.normal(size=24), 4 * 1.12 ** np.arange(12)]))
    text = 'level: 1\ny ~ rv("a")*lag(y)\nlevel: 2\ny ~~ 0*y'
    fit = fit_at(bs.Model(text, frame, **DIARY), {"a~1[2]": 0.5, "a~~a[2]": 0.09, "y~1[2]": 0}, draws=500)
    raw, standardized = fit.cluster_effects(), fit.cluster_effects(standardized=True)
    at_first = np.sum(grid[:, None] ** (2 * np.arange(33)), axis=1)
    for person, y in enumerate(frame["y"].to_numpy().reshape(3, 12)):
        density = stats.norm.pdf(grid, 0.5, 0.3) * stats.norm.pdf(y[0], 0, np.sqrt(at_first))
        density *= stats.norm.pdf(y[1:], grid[:, None] * y[:-1]).prod(axis=1)
        chances, is_stable = density / density.sum(), np.abs(grid) < 1
        assert raw["unstable"].iloc[person] == pytest.approx(chances @ ~is_stable, abs=4 * 0.5 / 500**0.5)
        for own, weights in ((raw, chances), (standardized, chances * is_stable)):
            mean = np.average(grid, weights=weights)
            error = np.sqrt(np.average((grid - mean) ** 2, weights=weights) / (500 * weights.sum()))
            assert own["a"].iloc[person] == pytest.approx(mean, abs=4 * error)
    assert raw["unstable"].iloc[2] > 0.5 > raw["unstable"].iloc[0]


def test_autocorrelations_show_a_lag_that_the_model_lacks():
    frame = bs.Model("y ~ 0.2*lag(y) + 0.6*lag(y, 2)", time="day").simulate(300, seed=1).drop(index=[5, 50])
    fit = fit_at(bs.Model("y ~ a*lag(y)", frame, time="day"), {"a": 0.5, "y~~y": 1.5}, draws=200)
    check = fit.autocorrelations(lags=2)
    y = (frame.set_index("day")["y"] - frame["y"].mean()).reindex(range(1, 301))
    pairs = pd.concat([y, y.shift(2)], axis=1).dropna().to_numpy()
    assert check["observed"].iloc[1] == pytest.approx(pairs.prod(axis=1).sum() / np.linalg.norm(pairs, axis=0).prod())
    np.testing.assert_allclose(check["mean"], [0.5, 0.25], atol=0.03)
    assert check["p"].iloc[1] == fit.predictive_check().at["y: autocorrelation at lag 2", "p"] == 0
    assert fit.residuals().at["y~~lag(y,2)", "lower"] > 0
    assert fit.measures().ppp < 0.02


def test_names_stay_text_in_the_plots():
    name = "$\\x$"
    text = f"`{name}` + y ~ lag(`{name}`) + lag(y); y ~~ `{name}`"
    model = bs.Model(text, any_rows(1, 20).rename(columns={"x": name}), time="day")
    fit = fit_at(model, {"y~lag(y)": 0.5, f"y~lag({name})": 0.3})
    figures = [fit.plot_networks(), fit.plot_lagged_effects(name, "y"), fit.plot_series(name, steps=2)]
    for figure in [*figures, fit.plot_autocorrelations(name, lags=2)]:
        figure.canvas.draw()
        assert any(name in text.get_text() for text in figure.findobj(plt.Text))
        plt.close(figure)
