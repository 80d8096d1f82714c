"""The forward and the backward algorithm, for 16 chains at a time (Baum et al. 1970).

A step leads from class j to class k. With its predictors x, and the statistics s of its indicators,

    P(j, k) = exp(a(j, k) + b(j, k)'x) / its sum over k,        f(k) = exp(w(k)'s),
    forward(k) = sum over j of earlier forward(j) P(j, k) f(k),
    earlier backward(j) = sum over k of P(j, k) f(k) backward(k).

The derivative of the log-likelihood by log f(k) is forward(k) backward(k), and that by the log odds of P(j, k) is
earlier forward(j) P(j, k) (f(k) backward(k) - earlier backward(j)).

An entry of `work`, `data` and `by` has a number for each lane.
"""

import math
from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.lanes import Lanes, exponent_of, if_less, load1, load16, power_of_two, store
from bayessem.kernels.layouts import read_record
from bayessem.kernels.special import bounded_exp, exp

LANES = 16
_LOG_TWO, _LEAST_LOG, _LEAST_MASS = math.log(2), -300.0, 1e-290


class Step(NamedTuple):
    """A kind of step. Its moments are a, b and w, and its data x and s."""

    earlier: int  # classes; a first step has 1
    classes: int
    predictors: int
    slope_sets: int  # one that all earlier classes share, or one for each. The last class has no slopes.
    statistics: int
    odds_at: int
    slopes_at: int
    weights_at: int


class Run(NamedTuple):
    """A block of chains. Each step is of the next kind, and the last kind repeats."""

    first_kind: int
    last_kind: int
    length: int
    most_classes: int
    data_at: int


_STEP_LENGTH = len(Step._fields)


@inlined
def step_of(kinds: Ints, run: Run, t: int) -> Step:
    return read_record(Step, kinds[_STEP_LENGTH * min(run.first_kind + t, run.last_kind) :])


@inlined
def at(array: Floats, entry: int) -> Lanes:
    return load16(array, LANES * entry)


@inlined
def put(array: Floats, entry: int, lanes: Lanes) -> None:
    store(array, LANES * entry, lanes)


@inlined
def add(array: Floats, entry: int, lanes: Lanes) -> None:
    put(array, entry, at(array, entry) + lanes)


@inlined
def in_lanes(number: float, any_array: Floats) -> Lanes:
    return if_less(at(any_array, 0), 0.0, number, number)


@inlined
def work_of_step(classes: int) -> int:
    """Its entries are the forward probabilities that enter it, its scale, f, and P. Those that leave it follow."""
    return classes + 1 + classes + classes * classes


@leaf
def turn_into_chances(moments: Floats, step: Step) -> None:
    """Replace the log odds a by the probabilities at x = 0."""
    for j in range(step.earlier):
        line = moments[step.odds_at + j * step.classes :][: step.classes]
        highest, total = -math.inf, 0.0
        for k in range(step.classes):
            highest = max(highest, line[k])
        for k in range(step.classes):
            line[k] = math.exp(line[k] - highest)
            total += line[k]
        for k in range(step.classes):
            line[k] /= total


@leaf
def fill_steps(work: Floats, kinds: Ints, run: Run, moments: Floats, data: Floats) -> Lanes:
    """Fill in each step's P, and its f over the largest. Return the log of all that was divided out."""
    most, datum, log_scale = run.most_classes, 0, in_lanes(0.0, data)
    for t in range(run.length):
        step, densities = step_of(kinds, run, t), t * work_of_step(most) + most + 1
        _fill_chances(work, densities + most, densities, step, moments, data, datum)
        datum += step.predictors
        highest = in_lanes(-math.inf, data)
        for k in range(step.classes):
            term = _linear(moments, step.weights_at + k * step.statistics, data, datum, step.statistics)
            highest = if_less(highest, term, term, highest)
            put(work, densities + k, term)
        for k in range(step.classes):
            below = at(work, densities + k) - highest
            put(work, densities + k, exp(if_less(below, _LEAST_LOG, _LEAST_LOG, below)))
        log_scale += highest
        datum += step.statistics
    return log_scale


@inlined
def _linear(moments: Floats, first: int, data: Floats, datum: int, count: int) -> Lanes:
    total = load1(moments, first) * at(data, datum)
    for place in range(1, count):
        total += load1(moments, first + place) * at(data, datum + place)
    return total


@inlined
def _fill_chances(work: Floats, chances: int, tilts: int, step: Step, moments: Floats, data: Floats, x: int) -> None:
    """`tilts` is a spare place for exp(b'x)."""
    classes, last = step.classes, step.classes - 1
    if not step.predictors:
        for cell in range(step.earlier * classes):
            put(work, chances + cell, in_lanes(load1(moments, step.odds_at + cell), data))
        return
    for j in range(step.earlier):
        for k in range(last if j < step.slope_sets else 0):
            slopes = step.slopes_at + (j * last + k) * step.predictors
            put(work, tilts + k, bounded_exp(_linear(moments, slopes, data, x, step.predictors)))
        odds = step.odds_at + j * classes
        total = in_lanes(load1(moments, odds + last), data)
        for k in range(last):
            total += load1(moments, odds + k) * at(work, tilts + k)
        reciprocal = 1.0 / total
        for k in range(last):
            put(work, chances + j * classes + k, load1(moments, odds + k) * at(work, tilts + k) * reciprocal)
        put(work, chances + j * classes + last, load1(moments, odds + last) * reciprocal)


@leaf
def forward(work: Floats, kinds: Ints, run: Run) -> Lanes:
    """Go on from the probabilities that enter the first step. Return the log of all that was divided out.

    Each step divides by a power of 2 near its sum, which needs neither a division nor a logarithm.
    """
    most, doublings = run.most_classes, in_lanes(0.0, work)
    for t in range(run.length):
        step, entering = step_of(kinds, run, t), t * work_of_step(most)
        densities, chances, leaving = entering + most + 1, entering + 2 * most + 1, entering + work_of_step(most)
        mass = in_lanes(_LEAST_MASS, work)
        for k in range(step.classes):
            predicted = at(work, entering) * at(work, chances + k)
            for j in range(1, step.earlier):
                predicted += at(work, entering + j) * at(work, chances + j * step.classes + k)
            put(work, leaving + k, predicted * at(work, densities + k))
            mass += at(work, leaving + k)
        scale = power_of_two(0.0 - exponent_of(mass))
        doublings += exponent_of(mass)
        put(work, entering + most, scale)
        for k in range(step.classes):
            put(work, leaving + k, at(work, leaving + k) * scale)
    return doublings * _LOG_TWO


@leaf
def backward(work: Floats, later: Floats, kinds: Ints, run: Run, data: Floats, by: Floats) -> None:
    """Add the derivatives to `by`. `later` starts with the last backward numbers, and has room for twice more."""
    most, datum = run.most_classes, 0
    for t in range(run.length):
        datum += step_of(kinds, run, t).predictors + step_of(kinds, run, t).statistics
    onward, by_odds = most, 2 * most  # the places in `later` of f(k) backward(k), and of a set of slopes' derivatives
    for t in range(run.length - 1, -1, -1):
        step, entering = step_of(kinds, run, t), t * work_of_step(most)
        densities, chances, leaving = entering + most + 1, entering + 2 * most + 1, entering + work_of_step(most)
        datum -= step.statistics
        for k in range(step.classes):
            posterior = at(work, leaving + k) * at(later, k)
            _add_multiples(by, step.weights_at + k * step.statistics, posterior, data, datum, step.statistics)
            put(later, onward + k, at(work, densities + k) * at(later, k) * at(work, entering + most))
            put(later, by_odds + k, in_lanes(0.0, work))
        datum -= step.predictors
        for j in range(step.earlier):
            line = chances + j * step.classes
            total = at(work, line) * at(later, onward)
            for k in range(1, step.classes):
                total += at(work, line + k) * at(later, onward + k)
            put(later, j, total)
            for k in range(step.classes - 1):
                derivative = at(work, entering + j) * at(work, line + k) * (at(later, onward + k) - total)
                add(by, step.odds_at + j * step.classes + k, derivative)
                add(later, by_odds + k, derivative)
            if step.slope_sets > 1 or j == step.earlier - 1:
                slopes = step.slopes_at + min(j, step.slope_sets - 1) * (step.classes - 1) * step.predictors
                for k in range(step.classes - 1):
                    _add_multiples(
                        by, slopes + k * step.predictors, at(later, by_odds + k), data, datum, step.predictors
                    )
                    put(later, by_odds + k, in_lanes(0.0, work))


@inlined
def _add_multiples(by: Floats, first: int, factor: Lanes, data: Floats, datum: int, count: int) -> None:
    for place in range(count):
        add(by, first + place, factor * at(data, datum + place))
