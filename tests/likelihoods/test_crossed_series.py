"""Persons crossed with occasions, against a dense normal distribution."""

from collections import defaultdict

import numpy as np
import pandas as pd
import pytensor
import pytest
from crossed import as_quadratic, some_values
from scipy.stats import multivariate_normal

import bayessem as bs
from bayessem.spec.description.values import values_by_row

BY_DAY = {"cluster": ["person", "day"], "crossed": True, "time": "day"}
NOISY = """
level: 1
  f =~ 1*y
  f ~ lag(f)
  y ~ rv("s")*x
  y ~~ NA*y
level: person
  y ~~ y
level: day
  y ~ w
  y ~~ 0*s
"""
RANDOM_INERTIA = 'level: 1\n y ~ rv("a")*lag(y)\nlevel: person\n y ~~ a\nlevel: day\n y ~~ y'


def dense_normal(rows, v):
    """Return the mean and the covariance of the model NOISY, and the covariance of its process."""
    same_person, same_day = (np.equal.outer(*[rows[name].to_numpy()] * 2) for name in ("person", "day"))
    x, inertia = rows["x"].to_numpy(), v["f~lag(f)[1]"]
    process = v["f~~f[1]"] / (1 - inertia**2) * inertia ** np.abs(np.subtract.outer(*[rows["day"].to_numpy()] * 2))
    cov = same_person * (process + v["y~~y[person]"]) + same_day * (v["y~~y[day]"] + v["s~~s[day]"] * np.outer(x, x))
    mean = v["y~1[day]"] + v["y~w[day]"] * rows["w"].to_numpy() + v["s~1[day]"] * x
    return mean, cov + v["y~~y[1]"] * np.eye(len(rows)), same_person * process


@pytest.fixture(scope="module")
def noisy():
    """The series have gaps, start on different days, and are longer than the rough period."""
    rows = bs.Model(NOISY, **BY_DAY).simulate(84, seed=1, cluster_size=14).sample(frac=0.8, random_state=1)
    model = bs.Model(NOISY, rows, **BY_DAY)
    values = some_values(model) | {"f~lag(f)[1]": 0.6}
    return model, rows, values, np.array(values_by_row(model.record.table, values))


def test_means_and_slopes_by_day_have_the_dense_likelihood(noisy):
    model, rows, values, _ = noisy
    mean, cov, _ = dense_normal(rows, values)
    assert model.loglik(values) == pytest.approx(multivariate_normal(mean, cov).logpdf(rows["y"]), abs=1e-5)
    assert model.identify().identified


def test_the_days_may_have_a_trend_beside_their_effects(noisy):
    _, rows, _, _ = noisy
    model = bs.Model(NOISY.replace("y ~~ NA*y", "y ~~ NA*y\n  y ~ day"), rows, **BY_DAY)
    values = some_values(model) | {"f~lag(f)[1]": 0.6, "y~day[1]": 0.1}
    mean, cov, _ = dense_normal(rows, values)
    expected = multivariate_normal(mean + 0.1 * rows["day"], cov).logpdf(rows["y"])
    assert model.loglik(values) == pytest.approx(expected, abs=1e-5)


def test_the_samplers_density_integrates_to_it(noisy):
    model, _, values, at = noisy
    integral, _, precision = as_quadratic(model, at, at)
    assert integral == pytest.approx(model.loglik(values), abs=1e-5)
    assert np.abs(np.linalg.eigvalsh(precision) - 1).max() < 0.6


def test_the_smoothed_states_have_the_dense_posterior(noisy):
    model, rows, values, at = noisy
    likelihood, (mean, cov, process) = model.record.likelihood, dense_normal(rows, values)
    (layout,), (cases,), draws = likelihood.layouts, likelihood.data.cases, np.tile(at[:, None], 1000)
    states, _, _ = likelihood.latent_values(layout, cases, [["f"], [], []], draws, np.random.default_rng(0))
    gains = np.linalg.solve(cov, process).T
    sd = np.sqrt(np.diag(process - gains @ process))
    assert np.abs((states.draws[..., 0].mean(axis=0) - gains @ (rows["y"] - mean)) / sd).max() < 4.5 / 1000**0.5
    assert np.abs(states.draws[..., 0].std(axis=0) / sd - 1).max() < 4.5 / 2000**0.5


def test_simulated_series_have_the_dense_covariance(noisy):
    model, rows, values, at = noisy
    likelihood, (mean, cov, _) = model.record.likelihood, dense_normal(rows, values)
    (layout,), (cases,), draws = likelihood.layouts, likelihood.data.cases, np.tile(at[:, None], 10_000)
    made = likelihood.simulate(layout, cases, draws, np.random.default_rng(0))["y"]
    whitened = np.linalg.solve(np.linalg.cholesky(cov), (made - mean).T)
    assert np.abs(whitened @ whitened.T / 10_000 - np.eye(len(rows))).max() < 5 * (2 / 10_000) ** 0.5


def test_the_curvature_in_a_persons_inertia_and_the_days_effects_is_that_of_the_gradient():
    rows = bs.Model(RANDOM_INERTIA, **BY_DAY).simulate(40, seed=1, cluster_size=8).sample(frac=0.85, random_state=1)
    model = bs.Model(RANDOM_INERTIA, rows, **BY_DAY)
    values = some_values(model) | {"a~~a[person]": 0.03, "y~~a[person]": 0.02}
    (evaluator,) = model.record.likelihood._evaluators
    crossing = evaluator._roughly_at(np.array(values_by_row(model.record.table, values))[:, None])
    z, _ = crossing.mode_from(crossing.first_points())
    steps = 1e-4 * np.eye(z.size)
    numeric = (
        np.vstack([crossing.log_density(z - step)[1] - crossing.log_density(z + step)[1] for step in steps]) / 2e-4
    )
    np.testing.assert_allclose(crossing.curvature(z).hessian.toarray(), numeric, atol=2e-3)


@pytest.mark.slow
def test_the_pymc_model_has_the_dense_density_given_the_effects(noisy):
    _, rows, _, _ = noisy
    text = "level: 1\n y ~ 0.6*lag(y)\n y ~~ 1*y\nlevel: person\n y ~~ y\nlevel: day\n y ~~ y"
    with pytensor.config.change_flags(mode="FAST_COMPILE", cxx=""):
        graph, rng = bs.Model(text, rows, **BY_DAY).to_pymc(), np.random.default_rng(0)
        point = {name: value + rng.normal(size=value.shape) / 3 for name, value in graph.initial_point(0).items()}
        density = graph.compile_logp(graph.observed_RVs)(point)
    mean = sum(
        pd.Series(point[f"cluster_{name}_scores"][:, 0], graph.coords[f"cluster_{name}"])[rows[name].astype(str)].array
        for name in BY_DAY["cluster"]
    )
    _, _, process = dense_normal(rows, defaultdict(float, {"f~lag(f)[1]": 0.6, "f~~f[1]": 1.0}))
    assert density == pytest.approx(multivariate_normal(mean, process).logpdf(rows["y"]))


def test_simulated_days_are_the_clusters_whatever_their_sizes():
    text = "level: 1\n y ~ lag(y)\nlevel: person\n y ~~ y\nlevel: day\n y ~ w"
    rows = bs.Model(text, **BY_DAY).simulate(60, seed=1, cluster_size=(6, 4))
    assert rows.groupby("day")["w"].nunique().equals(pd.Series(1, range(1, 7)))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (RANDOM_INERTIA + "\n a ~~ a", {}, "dynamics differ by 'day'"),
        (RANDOM_INERTIA, {"ordered": ["y"]}, "every outcome must be normal"),
        ("level: 1\n y ~ lag(y)\nlevel: day\n y ~~ y\nlevel: person\n y ~~ y", {}, "'level: person' before"),
    ],
)
def test_what_series_cannot_have_is_refused(text, options, message):
    with pytest.raises(bs.BayesSEMError, match=message):
        bs.Model(text, **BY_DAY, **options)
