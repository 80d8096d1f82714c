"""Series with outcomes that are not normal, against a filter on a grid and a multivariate normal's probabilities."""

import re
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from fixed_fits import fit_at
from helpers import assert_quantiles
from importance import integrated
from scipy import stats
from scipy.linalg import solve_discrete_lyapunov
from scipy.special import expit, log_softmax, logsumexp, ndtr, roots_hermitenorm

import bayessem as bs
from bayessem.kernels.calls import call
from bayessem.spec.description.values import values_by_row

CUTS = np.array([-np.inf, -0.6, 0.7, np.inf])
PROCESS = "f ~ 0.7*lag(f)\nf ~~ v*f"
GRID = np.linspace(-7, 7, 281)


def autoregression(rng, count, phi=0.7, sd=0.8):
    series = [rng.normal() * sd / np.sqrt(1 - phi**2)]
    for _ in range(count - 1):
        series.append(phi * series[-1] + sd * rng.normal())
    return np.array(series)


def untidy(count, seed=0, **draws):
    """One series of a process f, in which the third day is absent and the next one's first outcome is missing."""
    rng = np.random.default_rng(seed)
    f = autoregression(rng, count)
    frame = pd.DataFrame({"day": np.arange(count)} | {name: draw(f, rng) * 1.0 for name, draw in draws.items()})
    frame.loc[3, next(iter(draws))] = np.nan
    return frame.drop(index=2)


def on_a_grid(frame, densities, phi=0.7, variance=0.64):
    """Return each row's log-density given the earlier ones, and the process's (row, grid) smoothed distribution."""
    stationary, filtered, moves, terms = variance / (1 - phi**2), [], [], []
    chances = stats.norm.pdf(GRID, 0, np.sqrt(stationary)) * (GRID[1] - GRID[0])
    for (_, row), interval in zip(frame.iterrows(), np.diff(frame["day"], append=frame["day"].max() + 1), strict=True):
        joint = chances * np.prod([f(row[name], GRID) for name, f in densities.items() if row.notna()[name]], axis=0)
        terms.append(np.log(joint.sum()))
        filtered.append(joint / joint.sum())
        carry = phi**interval
        moves.append(stats.norm.pdf(GRID, carry * GRID[:, None], np.sqrt(stationary * (1 - carry**2))))
        chances = filtered[-1] @ moves[-1] * (GRID[1] - GRID[0])
    smoothed = [filtered[-1]]
    for now, move in zip(filtered[-2::-1], moves[-2::-1], strict=True):
        chances = now * (move @ (smoothed[-1] / (now @ move).clip(1e-300)))
        smoothed.append(chances / chances.sum())
    return np.array(terms), np.array(smoothed[::-1])


def answers(cdf, loading):
    return lambda y, f: cdf(CUTS[int(y) + 1] - loading * f) - cdf(CUTS[int(y)] - loading * f)


def item(loading, noise="normal"):
    return lambda f, rng: np.digitize(loading * f + getattr(rng, noise)(size=len(f)), CUTS[1:-1])


def counts(f, rng):
    return rng.poisson(np.exp(0.5 + f))


def thresholds(*names):
    return "".join(f"\n{name} | -0.6*t1 + 0.7*t2" for name in names)


def nominal(y, f):
    return np.exp(log_softmax([0.2 + f, -0.5 * f, 0 * f], axis=0))[int(y)]


class Indicators(NamedTuple):
    """Of a process with the autoregression 0.7 and the innovation variance v = 0.64."""

    text: str
    options: dict
    draws: dict[str, Callable]
    densities: dict[str, Callable]


INDICATORS = {
    "items and a normal indicator": Indicators(
        "f =~ 1*a + 1.5*b + 0.8*x\nx ~~ 0.9*x\nx ~ 0.2*1" + thresholds("a", "b"),
        {"ordered": ["a", "b"], "link": {"b": "logit"}},
        {"a": item(1), "b": item(1.5, "logistic"), "x": lambda f, rng: rng.normal(0.8 * f)},
        {"a": answers(ndtr, 1), "b": answers(expit, 1.5), "x": lambda x, f: stats.norm.pdf(x, 0.2 + 0.8 * f, 0.9**0.5)},
    ),
    "Poisson": Indicators(
        "f =~ 1*y\ny ~ 0.5*1",
        {"family": {"y": "poisson"}},
        {"y": counts},
        {"y": lambda y, f: stats.poisson.pmf(y, np.exp(0.5 + f))},
    ),
    "zero-inflated negative binomial": Indicators(
        "f =~ 1*y\ny ~ 0.5*1\ny ~~ 0.25*y\nzero(y) ~ -1*1",
        {"family": {"y": "zero_inflated_negative_binomial"}},
        {"y": counts},
        {"y": lambda y, f: expit(-1) * (y == 0) + expit(1) * stats.nbinom.pmf(y, 4, 4 / (4 + np.exp(0.5 + f)))},
    ),
    "Student t": Indicators(
        "f =~ 1*y\ny ~ 0*1\ny ~~ 0.49*y\nlog_df(y) ~ 1*1",
        {"family": {"y": "student_t"}},
        {"y": lambda f, rng: f + 0.7 * rng.standard_t(np.e, len(f))},
        {"y": lambda y, f: stats.t.pdf(y, np.e, f, 0.7)},
    ),
    "nominal": Indicators(
        "f =~ 1*y(0) + -0.5*y(1)\ny(0) ~ 0.2*1\ny(1) ~ 0*1",
        {"family": {"y": "nominal"}},
        {"y": lambda f, rng: (np.array([f, -0.5 * f, 0 * f]) + rng.gumbel(size=(3, len(f)))).argmax(axis=0)},
        {"y": nominal},
    ),
    "a square and an SD": Indicators(
        "f =~ 1*x\nx ~~ 0.5*x\ny ~ 0.5*f + 0.3*f:f\nsd(y) ~ 0.3*f\ny ~~ 1*y\nx + y ~ 0*1",
        {},
        {
            "x": lambda f, rng: rng.normal(f, 0.7),
            "y": lambda f, rng: rng.normal(0.5 * f + 0.3 * f * f, np.exp(0.3 * f)),
        },
        {
            "x": lambda x, f: stats.norm.pdf(x, f, 0.5**0.5),
            "y": lambda y, f: stats.norm.pdf(y, 0.5 * f + 0.3 * f * f, np.exp(0.3 * f)),
        },
    ),
}


def values_of(model, named):
    return np.array(values_by_row(model.record.table, named))


def sampler_density(model, named, tuned_at=None):
    """Return the number of coordinates, and the function that gives the log-density and its gradient by them."""
    (part,) = model.record.likelihood.kernel_parts(values_of(model, tuned_at or named))
    parameters = np.array(part.moments(list(values_of(model, named)), []), dtype=float)

    def evaluate(z):
        by_z = np.zeros(part.auxiliary)
        return call(part.kernel, parameters, np.zeros_like(parameters), part.sizes, part.data, z.copy(), by_z), by_z

    return part.auxiliary, evaluate


def assert_sampler_integrates_to(expected, model, named, tuned_at=None):
    count, evaluate = sampler_density(model, named, tuned_at)
    total = integrated(lambda points: np.array([evaluate(z)[0] for z in points]), count, 2**11)[0]
    assert total == pytest.approx(expected, abs=0.02)
    z, direction = np.random.default_rng(0).normal(size=(2, count))
    numeric = (evaluate(z + 1e-6 * direction)[0] - evaluate(z - 1e-6 * direction)[0]) / 2e-6
    assert evaluate(z)[1] @ direction == pytest.approx(numeric, rel=1e-5)


@pytest.mark.parametrize("name", INDICATORS)
def test_indicators_of_a_process_have_the_likelihood_of_a_filter_on_a_grid(name):
    text, options, draws, densities = INDICATORS[name]
    frame = untidy(40, **draws)
    model = bs.Model(f"{text}\n{PROCESS}", frame.sample(frac=1, random_state=0), time="day", **options)
    assert model.loglik({"v": 0.64}) == pytest.approx(on_a_grid(frame, densities)[0].sum(), abs=0.04)


@pytest.mark.parametrize("name", INDICATORS)
def test_the_samplers_density_integrates_to_it_wherever_it_was_tuned(name):
    text, options, draws, densities = INDICATORS[name]
    frame = untidy(7, seed=4, **draws)
    model = bs.Model(f"{text}\n{PROCESS}", frame, time="day", **options)
    assert_sampler_integrates_to(on_a_grid(frame, densities)[0].sum(), model, {"v": 0.64}, tuned_at={"v": 1.0})


def test_items_of_a_process_in_continuous_time():
    frame = untidy(7, seed=4, y=item(1)).assign(day=[0.0, 0.4, 1.9, 2.2, 4.0, 4.7])
    text, drift = f"f =~ 1*y\nchange(f) ~ a*f\nchange(f) ~~ q*change(f){thresholds('y')}", np.log(0.7)
    model, named = bs.Model(text, frame, time="day", ordered=["y"]), {"a": drift, "q": -2 * drift * 0.64 / 0.51}
    expected = on_a_grid(frame, {"y": answers(ndtr, 1)})[0].sum()
    assert model.loglik(named) == pytest.approx(expected, abs=0.03)
    assert_sampler_integrates_to(expected, model, named)


def log_chance(mean, covariance, low, high):
    """Where the two ends are equal, a variable is seen exactly, and where they are NaN it is missing."""
    seen, bounded = low == high, low < high
    of_seen = covariance[np.ix_(seen, seen)]
    gain = np.linalg.solve(of_seen, covariance[np.ix_(seen, bounded)]).T
    given_seen = stats.multivariate_normal(
        mean[bounded] + gain @ (low - mean)[seen],
        covariance[np.ix_(bounded, bounded)] - gain @ covariance[np.ix_(seen, bounded)],
        seed=0,
        maxpts=20_000,
        abseps=1e-9,
    )
    exact = stats.multivariate_normal.logpdf(low[seen], mean[seen], of_seen) if seen.any() else 0.0
    return exact + np.log(given_seen.cdf(high[bounded], lower_limit=low[bounded]))


def stacked_covariance(carry, noise, days):
    """That of a stationary vector autoregression, by day and then by variable."""
    stationary = solve_discrete_lyapunov(carry, noise)

    def between(later, earlier):
        return np.linalg.matrix_power(carry, later - earlier) @ stationary

    return np.block([[between(s, t) if s >= t else between(t, s).T for t in days] for s in days])


def apart(rows):
    return np.abs(np.subtract.outer(*[rows["day"].to_numpy()] * 2))


def ends_of(answers):
    places = answers.fillna(-2).astype(int).to_numpy()
    return np.append(CUTS, [np.nan, np.nan])[[places, places + 1]]


def test_lagged_latent_responses_beside_a_censored_variable_and_a_trend():
    frame = untidy(7, seed=4, y=item(1), x=lambda f, rng: rng.normal(f).clip(-0.2))
    text = "y ~ a*lag(y) + 0.3*lag(x)\nx ~ -0.4*lag(y) + 0.6*lag(x) + 0.1*day + 0*1\nx ~~ 0.4*y + 1.2*x"
    model = bs.Model(text + thresholds("y"), frame, time="day", ordered=["y"], censored={"x": (-0.2, None)})
    assert 0 < (frame["x"] == -0.2).sum() < len(frame)
    covariance = stacked_covariance(np.array([[0.5, 0.3], [-0.4, 0.6]]), [[1, 0.4], [0.4, 1.2]], frame["day"])
    mean = np.outer(frame["day"], [0, 0.1]).ravel()
    of_x = [frame["x"].where(frame["x"] > -0.2, -np.inf), frame["x"]]
    expected = log_chance(mean, covariance, *np.stack([ends_of(frame["y"]), of_x], axis=2).reshape(2, -1))
    assert model.loglik({"a": 0.5}) == pytest.approx(expected, abs=0.03)
    assert_sampler_integrates_to(expected, model, {"a": 0.5}, tuned_at={"a": 0.2})


def test_a_count_with_lagged_predictors_samples_only_what_is_unknown():
    frame = untidy(8, x=lambda f, _: f, y=counts)
    text = "x ~ 0.7*lag(x) + 0*1\nx ~~ v*x\ny ~ 0.6*lag(x) + 0.5*1"
    model = bs.Model(text, frame, time="day", family={"y": "poisson"})
    days, x = np.arange(-1, 8), frame.set_index("day")["x"].dropna()
    covariance = pd.DataFrame(stacked_covariance(np.array([[0.7]]), [[0.64]], days), days, days)
    unknown = [-1, 2, 3]  # before the first day, on the absent day, and missing. No count depends on the last day.
    gain = covariance.loc[unknown, x.index].to_numpy() @ np.linalg.inv(covariance.loc[x.index, x.index])
    root = np.linalg.cholesky(covariance.loc[unknown, unknown] - gain @ covariance.loc[x.index, unknown].to_numpy())
    axis, weights = roots_hermitenorm(15)
    places = np.indices([15] * 3).reshape(3, -1)
    filled = dict(x) | dict(zip(unknown, (gain @ x.to_numpy())[:, None] + root @ axis[places], strict=True))
    terms = sum(stats.poisson.logpmf(y, np.exp(0.5 + 0.6 * filled[day - 1])) for day, y in frame[["day", "y"]].values)
    expected = logsumexp(terms, b=(weights / weights.sum())[places].prod(axis=0))
    expected += stats.multivariate_normal.logpdf(x, cov=covariance.loc[x.index, x.index])
    assert sampler_density(model, {"v": 0.64})[0] == len(unknown)
    assert model.loglik({"v": 0.64}) == pytest.approx(expected, abs=0.03)
    assert_sampler_integrates_to(expected, model, {"v": 0.64})


def test_persons_with_random_means_lagged_effects_and_variances():
    frame = pd.concat([untidy(5 + k, seed=4 + k, y=item(1)).assign(person=k) for k in range(2)])
    text = (
        f'level: 1\ny ~ rv("phi")*lag(y)\ny ~~ rv("v")*y{thresholds("y")}\n'
        "level: 2\ny ~~ b*y + 0*phi + 0*v\nphi ~ 0.3*1\nphi ~~ 0.01*phi + 0*v\nv ~ 0*1\nv ~~ 0.1*v"
    )
    model = bs.Model(text, frame, time="day", cluster="person", ordered=["y"])
    (axis, weights), expected = roots_hermitenorm(4), 0.0
    for _, rows in frame.groupby("person"):
        steps = apart(rows)
        covariances = (0.5 + np.exp(v) * phi**steps / (1 - phi**2) for phi in 0.3 + 0.1 * axis for v in 0.1**0.5 * axis)
        terms = [log_chance(np.zeros(len(rows)), covariance, *ends_of(rows["y"])) for covariance in covariances]
        expected += logsumexp(terms, b=np.outer(weights, weights).ravel() / weights.sum() ** 2)
    assert model.loglik({"b": 0.5}) == pytest.approx(expected, abs=0.03)
    assert_sampler_integrates_to(expected, model, {"b": 0.5})


def test_an_item_that_cuts_its_process_with_no_error():
    frame = untidy(7, seed=4, y=item(1)).assign(day=[0.0, 0.4, 1.9, 2.2, 4.0, 4.7])
    text = "change(y) ~ a*y\nchange(y) ~~ 1*change(y)\ny ~~ 0*y" + thresholds("y")
    covariance = np.exp(-0.5 * apart(frame))
    expected = log_chance(np.zeros(len(frame)), covariance, *ends_of(frame["y"]))
    assert bs.Model(text, frame, time="day").loglik({"a": -0.5}) == pytest.approx(expected, abs=0.03)


def test_a_count_has_a_process_of_its_own_in_continuous_time():
    frame = untidy(7, seed=4, y=counts).assign(day=[0.0, 0.4, 1.9, 2.2, 4.0, 4.7])
    model = bs.Model("change(y) ~ a*y\nchange(y) ~~ q*change(y)\ny ~ 0.5*1", frame, time="day", family={"y": "poisson"})
    expected = on_a_grid(frame, INDICATORS["Poisson"].densities)[0].sum()
    assert model.loglik({"a": np.log(0.7), "q": -2 * np.log(0.7) * 0.64 / 0.51}) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("y ~ lag(y)", "line 1: 'y' is Poisson, and has no normal latent response to lag"),
        ("x ~ lag(x)\ny ~ lag(x)\nz ~ y", "'y' predicts by its value, which is missing in 1 row"),
        ("f =~ x + y\nf ~ lag(f)\nz ~ f:f\nw ~ z", "line 3: in a series, a product or an sd.* 'z' is not one"),
        ("f =~ x + y\nf ~ lag(f)\ng =~ z + w\ng ~ f\nsd(g) ~ f", "line 5: in a series, a product or an sd"),
    ],
)
def test_what_a_series_cannot_integrate_is_refused(text, message):
    frame = untidy(30, y=counts, **dict.fromkeys("xzw", lambda f, rng: rng.normal(f)))
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(text, frame, time="day", family={"y": "poisson"}).fit()


def test_persons_in_teams():
    series = [untidy(5, seed=4 + k, y=item(1)).assign(person=k, team=k // 2) for k in range(4)]
    frame, text = (
        pd.concat(series),
        f"level: 1\ny ~ a*lag(y){thresholds('y')}\nlevel: 2\ny ~~ 0.5*y\nlevel: 3\ny ~~ 0.3*y",
    )
    model, expected = bs.Model(text, frame, time="day", cluster=["person", "team"], ordered=["y"]), 0.0
    for _, rows in frame.groupby("team"):
        is_same = np.equal.outer(*[rows["person"].values] * 2)
        expected += log_chance(
            np.zeros(len(rows)), 0.3 + is_same * (0.5 + 0.6 ** apart(rows) / 0.64), *ends_of(rows["y"])
        )
    assert model.loglik({"a": 0.6}) == pytest.approx(expected, abs=0.03)


def test_a_rough_estimate_of_the_likelihood_says_so(monkeypatch):
    text, options, draws, densities = INDICATORS["Student t"]
    frame = untidy(400, **draws)
    monkeypatch.setattr("bayessem.likelihoods.general.series.particles.MOST_STEPS", 1)
    with pytest.warns(bs.BayesSEMWarning, match="particle filter, with a standard error of") as warnings:
        estimate = bs.Model(f"{text}\n{PROCESS}", frame, time="day", **options).loglik({"v": 0.64})
    error = float(re.findall(r"error of ([\d.]+\d)", str(warnings[0].message))[0])
    assert estimate == pytest.approx(on_a_grid(frame, densities)[0].sum(), abs=4 * error)


@pytest.mark.parametrize("name", ["items and a normal indicator", "Poisson"])
def test_smoothed_states_are_near_the_exact_ones(name):
    text, options, draws, densities = INDICATORS[name]
    frame = untidy(40, **draws)
    states = (
        fit_at(bs.Model(f"{text}\n{PROCESS}", frame, time="day", **options), {"v": 0.64}).states().loc[frame["day"]]
    )
    chances = on_a_grid(frame, densities)[1]
    means = chances @ GRID
    sds = np.sqrt(chances @ GRID**2 - means**2)
    assert np.sqrt(np.mean(np.square((states["f"] - means) / sds))) < 0.05
    assert np.sqrt(np.mean(np.square(states["f_sd"] / sds - 1))) < 0.07


@pytest.mark.slow
def test_a_fit_has_the_exact_posterior_and_its_loo_the_exact_terms():
    text, options, draws, densities = INDICATORS["Poisson"]
    frame, phis = untidy(50, **draws), np.linspace(-0.95, 0.95, 39)
    model = bs.Model(f"{text}\nf ~ a*lag(f)\nf ~~ 0.64*f", frame, time="day", priors={"a": "normal(0, 0.5)"}, **options)
    fit = model.fit(draws=1000, seed=1, cores=1)
    terms = np.array([on_a_grid(frame, densities, phi)[0] for phi in phis])
    log_posterior = log_softmax(terms.sum(axis=1) + stats.norm.logpdf(phis, 0, 0.5))
    assert_quantiles(fit.draws("a"), phis, log_posterior, tolerance=0.04)
    left_out = -logsumexp(log_posterior[:, None] - terms, axis=0)
    assert fit.loo().elpd == pytest.approx(left_out.sum(), abs=0.2)


def test_a_product_is_refused_where_persons_cross_occasions():
    text = "level: 1\nf =~ x + w\nf ~ lag(f)\nz ~ f:f\nlevel: person\nx ~~ x\nlevel: day\nx ~~ x"
    with pytest.raises(bs.BayesSEMError, match="line 4: in series with crossed clusters"):
        bs.Model(text, time="day", cluster=["person", "day"], crossed=True)


def test_a_nominal_outcome_has_no_process_of_its_own():
    frame = untidy(20, **INDICATORS["nominal"].draws)
    with pytest.raises(bs.BayesSEMError, match="line 1: 'y' is nominal, and has no one scale"):
        bs.Model("change(y) ~ y", frame, time="day", family={"y": "nominal"})
