"""The fast path for series equals the general evaluator, whichever way it takes each segment."""

import numpy as np
import pandas as pd
import pytest

import bayessem as bs
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.series.program import SeriesProgram
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.series.fast_path import SegmentEvaluator, SeriesPath
from bayessem.likelihoods.series.processes import ProcessPath
from bayessem.sampling.starts import initial_estimates, start_values
from bayessem.sampling.target import likelihood_alone

VAR = "x + y ~ lag(x) + lag(y)\nx ~~ y"
RANDOM_VAR = 'x ~ rv("a")*lag(x) + lag(y)\ny ~ rv("b")*lag(x) + lag(y)\nx ~~ rv("v")*x + y'
FACTOR = "f =~ x + y + z\nf ~ lag(f) + lag(f, 2)"


def diaries(persons, days, absent=0.0, missing=0.0):
    """Any numbers serve, as two ways to one density are compared."""
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"person": np.repeat(np.arange(persons), days), "day": np.tile(np.arange(days), persons)})
    for name in "xyz":
        values = 3 + rng.normal(size=persons)[rows["person"]] + rng.normal(size=len(rows))
        rows[name] = np.where(rng.random(len(rows)) < missing, np.nan, values)
    rows = rows.assign(w=rng.normal(size=len(rows)), arm=rows["person"] % 2, site=rows["person"] // 4)
    return rows[(rng.random(len(rows)) >= absent) & (rows["day"] < days - rows["person"] % 3)]


def one_series(text, days, **gaps):
    return bs.Model(text, diaries(1, days, **gaps), time="day")


def many_series(text, between="", persons=40, days=30, options=(), **gaps):
    options = {"time": "day", "cluster": "person", **dict(options)}
    return bs.Model(f"level: 1\n{text}\nlevel: 2\n{between}", diaries(persons, days, **gaps), **options)


def restarted(text, days, **gaps):
    rows = diaries(1, days, **gaps)
    return bs.Model(text, rows.assign(phase=rows["day"] // 130), time="day", restart="phase")


# Each with the ways that it should take.
MODELS = {
    "whole_rows": (lambda: one_series(VAR, 300, absent=0.1), {"pooled"}),
    "scattered_gaps": (lambda: one_series(VAR, 1500, absent=0.1, missing=0.2), {"pooled", "filtered"}),
    "longer_lags": (
        lambda: one_series("y ~ lag(y, 3) + x + lag(x, 2) + day", 900, missing=0.1),
        {"pooled", "filtered"},
    ),
    "curved_trend": (lambda: one_series("y ~ day + day:day + w + lag(residual(y))", 80, absent=0.1), {"pooled"}),
    "residual_of_a_mediator": (lambda: one_series("x ~ w\ny ~ x + lag(residual(y))", 200, missing=0.02), {"pooled"}),
    "short_factor": (lambda: one_series(FACTOR, 60, missing=0.1), {"filtered"}),
    "long_factor": (lambda: one_series(FACTOR, 333, absent=0.2, missing=0.1), {"pieces"}),
    "mostly_absent": (lambda: one_series("f =~ y\nf ~ lag(f)\ny ~~ y", 300, absent=0.85), {"pieces"}),
    "singular_pieces": (lambda: one_series("f =~ x + y\nz ~ lag(f) + lag(w)", 150, missing=0.1), {"pieces"}),
    "restarts": (lambda: restarted(VAR, 1000), {"pooled"}),
    "restarts_of_a_factor": (lambda: restarted(FACTOR, 300, missing=0.1), {"pieces"}),
    "outcome_of_persons": (lambda: many_series(RANDOM_VAR, "arm ~ a + x", options={"ordered": ["arm"]}), {"pooled"}),
    "three_levels": (
        lambda: many_series(VAR, "x ~~ y\nlevel: 3\nx ~~ y", options={"cluster": ["person", "site"]}),
        {"pooled"},
    ),
    "random_dynamics": (lambda: many_series(RANDOM_VAR, "a ~ arm\nx ~~ y", absent=0.15), {"pooled"}),
    "stray_gaps": (lambda: many_series(RANDOM_VAR, missing=0.15), {"pooled", "filtered"}),
    "random_trend": (
        lambda: many_series('y ~ rv("s")*day + w + lag(residual(y))', options={"group": "arm"}),
        {"pooled"},
    ),
    "complete_factor": (lambda: many_series('f =~ x + y + z\nf ~ rv("a")*lag(f)', days=6, persons=96), {"pooled"}),
    "incomplete_factor": (lambda: many_series('f =~ x + y + z\nf ~ rv("a")*lag(f)', missing=0.1), {"filtered"}),
}


def some_values(record):
    """Return values near the pilot's, with no path at 0."""
    table, rng = record.table, np.random.default_rng(0)
    values = np.array(start_values(record.spec, initial_estimates(record.spec)))
    for row, path in table.paths:
        if row in table.free:
            values[row] += rng.uniform(0.05, 0.15) / (1000 if "day" in path.rhs else 1)
    return values


def ways_of(evaluator):
    if evaluator.is_in_pieces:
        return {"pieces"}
    return {"filtered" if isinstance(p.program, SeriesProgram) else "pooled" for p in evaluator.levels[0].patterns}


@pytest.mark.parametrize("name", MODELS)
def test_the_samplers_density_and_gradient_are_the_general_evaluators(name):
    make, ways = MODELS[name]
    record = make().record
    likelihood = record.likelihood
    assert isinstance(likelihood.fast_path, SeriesPath)
    assert ways_of(SegmentEvaluator(likelihood.layouts[0], likelihood.data.cases[0])) == ways
    assert_is_general(record)


def assert_is_general(record):
    table, likelihood, values = record.table, record.likelihood, some_values(record)
    groups = list(zip(likelihood.layouts, likelihood.data.cases, strict=True))
    fast = likelihood_alone(table, likelihood.kernel_parts(values))
    general = likelihood_alone(table, [part for group in groups for part in Evaluator(*group).parts(values)])
    effects = np.random.default_rng(1).normal(size=fast.density.auxiliary)
    point = np.append(values[list(table.independent)], effects)[None]
    (density, gradient), (expected_density, expected_gradient) = fast.evaluate(point), general.evaluate(point)
    # The persons' coordinates come from finite differences, whose rounding errors differ.
    tolerance = 1e-5 if len(effects) else 1e-9
    assert np.isfinite(expected_density).all()
    np.testing.assert_allclose(density, expected_density, rtol=tolerance / 100)
    np.testing.assert_allclose(gradient, expected_gradient, rtol=10 * tolerance, atol=100 * tolerance)


@pytest.mark.parametrize(
    "text, group",
    [
        ("change(x) + change(y) ~ x + y\ny ~ day + w", None),
        ("f =~ x + y + z\nchange(f) ~ f\nchange(z) ~ z", "arm"),
        ("v =~ 0\nchange(y) ~ 1*v\nchange(v) ~ y + v\nchange(y) ~~ 0*change(y)", None),
    ],
)
def test_long_series_in_continuous_time_are_the_general_evaluators(text, group):
    rows = diaries(2 if group else 1, 170, absent=0.2, missing=0.1 * ("w" not in text))
    rows["day"] += np.random.default_rng(1).uniform(0, 0.8, len(rows))
    record = bs.Model(text, rows, time="day", group=group).record
    assert isinstance(record.likelihood.fast_path, ProcessPath)
    assert_is_general(record)


SHORT = {"persons": 40, "days": 5}
SHORT_MODELS = {
    "means": lambda: many_series(VAR, "x ~~ y\nx ~ arm", absent=0.2, missing=0.2, **SHORT),
    "two_occasions": lambda: many_series("y ~ lag(y)", "y ~~ y", persons=40, days=3),
    "trend": lambda: many_series(
        'y ~ rv("s")*day + w + lag(residual(y))', options={"group": "arm"}, absent=0.3, **SHORT
    ),
    "factors": lambda: many_series("f =~ x + y + z\nf ~ lag(f)", "g =~ x + y + z\nsite ~ g", missing=0.1, **SHORT),
    "far_from_zero": lambda: bs.Model(
        "level: 1\ny ~ lag(y)\nlevel: 2\ny ~~ y", diaries(**SHORT).eval("y = y + 1e5"), time="day", cluster="person"
    ),
}


@pytest.mark.parametrize("name", SHORT_MODELS)
def test_the_linear_effects_of_persons_with_short_series_are_integrated_out(name):
    record = SHORT_MODELS[name]().record
    table, values, general = record.table, some_values(record), Likelihood(record.table, record.sample)
    assert record.likelihood.has_marginal_kernel
    target = likelihood_alone(table, record.likelihood.kernel_parts(values))
    point = values[list(table.independent)]
    (density,), (gradient,) = target.evaluate(point[None])
    assert density == pytest.approx(general.total(values), abs=1e-5)
    steps = 1e-5 * np.eye(len(point))
    differences = (target.evaluate(point + steps)[0] - target.evaluate(point - steps)[0]) / 2e-5
    np.testing.assert_allclose(gradient, differences, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("text", ['y ~ rv("a")*lag(y)', 'y ~ lag(y)\ny ~~ rv("v")*y', 'y ~ lag(y) + rv("s")*x'])
def test_effects_that_are_not_linear_are_sampled_however_short_the_series(text):
    assert not many_series(text, **SHORT).record.likelihood.has_marginal_kernel


@pytest.mark.parametrize("name", ["long_factor", "random_dynamics"])
def test_a_step_that_needs_no_gradient_has_the_same_density(name):
    record = MODELS[name][0]().record
    values = some_values(record)
    target = likelihood_alone(record.table, record.likelihood.kernel_parts(values))
    point = np.append(values[list(record.table.independent)], np.ones(target.density.auxiliary))[None]
    expected, _ = target.evaluate(point)
    target.header = target.header_without_kicks
    assert target.evaluate(point)[0] == expected


@pytest.mark.parametrize("name", ["short_factor", "restarts_of_a_factor"])
def test_draws_that_share_the_lanes_have_the_terms_that_they_have_alone(name):
    record = MODELS[name][0]().record
    likelihood, draws = record.likelihood, np.tile(some_values(record)[:, None], 37)
    draws[list(record.table.free)] *= np.random.default_rng(0).uniform(0.9, 1.1, (len(record.table.free), 37))
    group = likelihood.layouts[0], likelihood.data.cases[0]
    alone = np.vstack([likelihood.casewise(*group, draws[:, [draw]]) for draw in (0, 13, 36)])
    np.testing.assert_allclose(likelihood.casewise(*group, draws)[[0, 13, 36]], alone, rtol=1e-12)


@pytest.mark.parametrize(
    "text", ["y ~ lag(residual(y)) + w\nz ~ w\nsd(z) ~ w", "f =~ x + y\nf ~ lag(f)\nz ~ f + w + f:w"]
)
def test_it_declines_variances_and_effects_that_differ_between_occasions(text):
    assert one_series(text, 50).record.likelihood.fast_path is None


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_simulated_persons_who_explode_do_not_spoil_the_information():
    """With a few persons the information comes from simulated ones, of whom a tenth are unstable here."""
    record = many_series('y ~ rv("a")*lag(y)', "y ~~ 0*a", persons=10, days=200).record
    table, values = record.table, some_values(record)
    mean, variance = table.rows_by_name["a~1[2]"], table.rows_by_name["a~~a[2]"]
    values[[mean, variance]] = 0.5, 0.16
    information = record.likelihood.total_information(values[:, None])[0].diagonal()
    # Long series give each person's slope almost exactly, so its mean has about the information of ten normal draws.
    assert information[table.independent.index(mean)] == pytest.approx(10 / 0.16, rel=0.6)
