"""The likelihood of a series with outcomes that are not normal, by a particle filter.

A particle is a state of the Kalman filter, given drawn values of the unknowns behind those outcomes (Chen and Liu
2000). At each occasion the particles draw coordinates z from a density q, and with the density f of `drawing.py`,

    p(y[t] | the past) ≈ mean of exp f(z) / q(z).

They are then resampled by these weights, in the order of their states and with quasi-random z, which is far more
accurate than independent draws (Gerber and Chopin 2015). Independent runs measure the error.

The result is a correction to the smooth approximation of `matching.py`. It changes little with a person's effects, so
a few nodes integrate it over those.
"""

from collections.abc import Sequence
from copy import copy
from dataclasses import fields
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayessem.common.arrays import Floats
from bayessem.common.errors import warn
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Inputs, Runner
from bayessem.likelihoods.general.nesting import Nesting
from bayessem.likelihoods.general.program import Call, Indices, Input, Plan, Program, RowInput
from bayessem.likelihoods.general.series.drawing import drawing_program, with_sites
from bayessem.likelihoods.general.series.level import SeriesLevel
from bayessem.likelihoods.quadrature.rules import cubature, single_node

RUNS, FEWEST_PARTICLES, MOST_PARTICLES = 6, 32, 8192
MOST_STEPS = 20_000_000  # of all particles in a round, which take a few seconds
GOAL, GOAL_FOR_MANY, NOTABLE = 0.01, 0.05, 0.1  # standard errors of the total log-likelihood
LOGISTIC_SCALE = 0.65  # q is logistic, as its long tails bound the weights
_PARTICLES_AT_ONCE = 200_000


class Correction(NamedTuple):
    terms: Floats  # to add to the approximate ones
    error: float  # the standard error of their sum


def correction(at_values: Nesting, values: Floats, above: Floats | None, draws: int) -> Floats:
    """Return what the approximate terms lack at one set of values, which stands for so many draws."""
    with np.errstate(all="ignore"):
        terms, error = measured_correction(at_values, values, above, GOAL if draws == 1 else GOAL_FOR_MANY)
    if draws == 1 and error > NOTABLE:
        warn(
            f"This log-likelihood is estimated by a particle filter, with a standard error of {error:.2g}. "
            "Do not read a smaller difference from it. A fit's draws do not depend on that filter."
        )
    return np.nan_to_num(terms) if draws > 1 else terms  # the other draws may imply a distribution where it does not


def measured_correction(at_values: Nesting, values: Floats, above: Floats | None, goal: float) -> Correction:
    """Take more particles until the error is under the goal, or they cost too much."""
    level, top = at_values.runners[0].level, at_values.top
    assert isinstance(level, SeriesLevel)
    particles = ParticleFilter(level, values, above)
    counts = [runner.level.most(Input.SHIFT) for runner in at_values.runners]
    rules = {k: cubature(count) for k, count in enumerate(counts) if k and count}
    steps = RUNS * len(level.timeline.rows) * np.prod([len(rule) for rule in rules.values()])

    def runs(count: int) -> Floats:
        if not top:
            terms = particles.terms(np.zeros((RUNS, level.parent_count, 0)), count)[:, level.timeline.slots]
            return terms - level.predictive_terms(values[:, None])
        filtered = copy(at_values)
        filtered.runners = [_ParticleRunner(particles, count), *at_values.runners[1:]]
        terms = np.vstack([filtered.log_likelihoods(top, None, rules) for _ in range(RUNS)])
        return terms - at_values.log_likelihoods(top, None, rules)

    count = FEWEST_PARTICLES
    while True:
        differences = runs(count)
        variance = differences.var(axis=0, ddof=1).sum() if top else differences.sum(axis=1).var(ddof=1)
        error, affordable = float(np.sqrt(variance / RUNS)), min(MOST_STEPS // steps, MOST_PARTICLES)
        if not error > goal or 2 * count > affordable:
            return Correction(differences.mean(axis=0), error)
        wanted = count * (error / goal) ** 1.5  # as the error falls faster than the root of the count
        count = 2 ** int(np.log2(min(2 * wanted, affordable)))


class ParticleFilter:
    """At one set of values. Its random numbers are the same in every call of the package."""

    def __init__(self, level: SeriesLevel, values: Floats, above: Floats | None) -> None:
        self.level, self._rng = level, np.random.default_rng(0)
        self._program = program = drawing_program(level, with_sites(level, values, above), ahead=0)
        self._parameters = program.at(values[:, None])
        self._columns = np.vstack([program.row_columns.T, np.zeros(len(program.row_columns))])[level.timeline.rows]

    def terms(self, above: Floats, count: int) -> Floats:
        """Return the (run, slot) log-density of each occasion given its past, for (run, person, value) from above."""
        timeline, runs = self.level.timeline, len(above)
        terms = np.zeros((runs, len(timeline.rows)))
        longest_first = np.argsort(-timeline.lengths, kind="stable")
        calls = self._call(count, self._program.first), self._call(count, self._program.following)
        batches = min(1 + runs * count * len(longest_first) // _PARTICLES_AT_ONCE, len(longest_first))
        for series in np.array_split(longest_first, batches):
            of_series = above[:, self.level.parents[series]].swapaxes(0, 1)
            self._filter(timeline.side_by_side(series), of_series, calls, count, terms)
        return terms

    def _filter(self, slots: Indices, above: Floats, calls: Sequence[Call], count: int, terms: Floats) -> None:
        """`slots` is (occasion, series), and `above` is (series, run, value). The particles are on a third axis."""
        is_drawn, (first, following) = self._program.is_drawn, calls
        assert is_drawn is not None
        nothing = np.zeros((*above.shape[:2], count, len(self._program.first) + is_drawn.shape[1]))
        carried = self._run(first, above, slots[0], nothing)[..., 1:]
        for of_occasion in slots:
            running = of_occasion[of_occasion >= 0]
            carried, above = carried[: len(running)], above[: len(running)]
            resampling, z, log_q = self._random_numbers(above.shape[:2], count, is_drawn[running])
            written = self._run(following, above, running, np.concatenate([carried, z], axis=3))
            log_weights = written[..., 0] - log_q
            largest = log_weights.max(axis=2, keepdims=True)
            weights = np.exp(log_weights - largest)
            terms[:, running] = (np.log(weights.mean(axis=2)) + largest[..., 0]).T
            carried = _resampled(written[..., 1:], weights, resampling, len(self._program.row_inputs[RowInput.MEAN]))

    def _random_numbers(self, shape: tuple[int, ...], count: int, is_drawn: Floats) -> tuple[Floats, Floats, Floats]:
        """Return a uniform number for each filter, and each particle's z and log q(z)."""
        dimensions, marks = is_drawn.shape[1], is_drawn[:, None, None]
        shares = (_sobol_digits(count, dimensions) ^ self._rng.integers(2**30, size=(*shape, 1, dimensions))) + 0.5
        shares *= 2.0**-30
        log_q = np.log(shares * (1 - shares) / LOGISTIC_SCALE)
        return self._rng.random((*shape, 1)), LOGISTIC_SCALE * logit(shares) * marks, (log_q * marks).sum(axis=3)

    def _call(self, count: int, reported: Sequence[int]) -> Call:
        """One occasion of one series, with its particles as the units. They share the first inputs."""
        program, of_rows = self._program, self._program.row_inputs
        shared = [*program.inputs[Input.ABOVE], *of_rows[RowInput.COLUMN]]
        own = [*of_rows[RowInput.MEAN], *of_rows[RowInput.COVARIANCE], *of_rows[RowInput.GATHERED]]
        plain = {field.name: getattr(program, field.name) for field in fields(Program)}
        plain |= {"inputs": {**program.inputs, Input.RANDOM: [*shared, *own]}, "columns": np.zeros((1, count))}
        places = np.arange(count * len(own)).reshape(count, -1) + len(shared)
        addresses = {Input.RANDOM: np.hstack([np.tile(np.arange(len(shared)), (count, 1)), places])}
        plan = Plan.with_one_rule(count, single_node(0))
        return Program(**plain).call(Task.VALUES, plan, addresses, np.arange(count), reported)

    def _run(self, call: Call, above: Floats, slots: Indices, particles: Floats) -> Floats:
        """Return each particle's log-density, and the state that it hands on."""
        series, runs, count, _ = particles.shape
        columns = np.repeat(self._columns[slots][:, None], runs, axis=1)
        state = np.concatenate([above, columns, particles.reshape(series, runs, -1)], axis=2).reshape(series * runs, -1)
        written = np.zeros((series * runs, count, 1 + len(self._program.first)))
        call.run(np.repeat(self._parameters, series * runs, axis=0), np.ascontiguousarray(state), written)
        return written.reshape(series, runs, count, -1)


class _ParticleRunner(Runner):
    """Stands in for the lowest level of a `Nesting`."""

    def __init__(self, particles: ParticleFilter, count: int) -> None:
        super().__init__(particles.level, [])
        self._particles, self._count = particles, count

    def log_likelihoods(self, parameters: Sequence[Floats], inputs: Inputs, by_parent: bool) -> Floats:
        terms = self._particles.terms(inputs[Input.ABOVE], self._count)
        by_series = np.add.reduceat(terms, self._particles.level.timeline.starts, axis=1)
        return self.level.summed_by_parent(by_series) if by_parent else by_series


@cache
def _sobol_digits(count: int, dimensions: int) -> Indices:
    """The points are in the order of one more axis, which picks their ancestors."""
    from scipy.stats import qmc

    points = qmc.Sobol(1 + dimensions, bits=30, rng=count).random(count)
    return (points[np.argsort(points[:, 0]), 1:] * 2**30).astype(np.intp)


def _resampled(states: Floats, weights: Floats, offsets: Floats, means: int) -> Floats:
    """Systematic resampling, with the particles in the order of their standardized means' sum."""
    shape, count = states.shape, weights.shape[2]
    key = (states[..., :means] / (states[..., :means].std(axis=2, keepdims=True) + 1e-300)).sum(axis=3)
    order = (np.argsort(key, axis=2) + count * np.arange(shape[0] * shape[1]).reshape(offsets.shape)).ravel()
    cumulative = np.nan_to_num(weights, nan=1.0).ravel()[order].reshape(weights.shape).cumsum(axis=2)
    ends = np.floor(cumulative / cumulative[..., -1:] * count + offsets).astype(np.intp).clip(max=count)
    return states.reshape(-1, shape[3])[np.repeat(order, np.diff(ends, axis=2, prepend=0).ravel())].reshape(shape)
