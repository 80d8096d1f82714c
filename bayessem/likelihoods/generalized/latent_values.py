"""From u to a case's latent values x and their importance weight, and the derivatives back.

With C and the centre c of `approximation.py`, x = inverse(C') (c + u), and the weight is

    w(u) = p(outcomes | x) p(x) / (phi(u) det C),    so that the likelihood is the mean of w over standard normal u.

An outcome whose latent response is itself among the latent values bounds that value. Such values come last, and so back
substitution reaches them first. Each is the quantile of a truncated normal that u_i is of a whole one, and the mass
between its bounds multiplies the weight. This is the Geweke-Hajivassiliou-Keane (GHK) construction.
"""

import math

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1
from bayessem.kernels.layouts import read_record
from bayessem.kernels.special import log, normal_masses, upper_quantile
from bayessem.likelihoods.families.dispatch import log_density
from bayessem.likelihoods.families.predictors import Predictors
from bayessem.likelihoods.generalized.kernel_layout import (
    CASES,
    OUTCOME_LENGTH,
    OutcomeEntry,
    Point,
    Shape,
    Work,
    add_to_line,
    cell,
    entry,
    line,
    loadings_of,
    set_line,
)

_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_LEAST_TAIL = 1e-280
# What is kept of a truncated normal: the step, its derivatives, and the density at each bound over the mass.
_STEP, _STEP_BY_LOW, _STEP_BY_HIGH, _STEP_BY_U, _AT_LOW, _AT_HIGH = range(6)
TRUNCATION_LINES = 6


@inlined
def _bounds(work: Work, predictors: Predictors, j: int) -> tuple[Lanes, Lanes]:
    """Return the ends of a bounded value, less its mean. Equal ones mean that it was observed."""
    mean = line(work.means, j)
    return (
        line(predictors.data, 2 * j) + line(predictors.first, j) - mean,
        line(predictors.data, 2 * j + 1) + line(predictors.second, j) - mean,
    )


@inlined
def draw(shape: Shape, work: Work, point: Point, predictors: Predictors, moments: Floats, u: Floats) -> Lanes:
    """Turn u into the latent values. Return the log of their prior density over that which u gives them."""
    zero = 0.0 * line(work.means, 0)
    total, volume = zero + load1(moments, 0), zero + 1.0
    for i in range(shape.dimensions - 1, -1, -1):
        centre, sd, step = line(work.centre, i), line(work.factor, cell(i, i)), zero
        if entry(shape.sources, i) >= 0:
            step = line(u, entry(shape.sources, i))
        for k in range(i + 1, shape.dimensions):
            centre -= line(work.factor, cell(k, i)) * line(point.latent, k)
        if i < shape.unbounded:
            total, volume = total + 0.5 * step * step, volume * sd
        else:
            low, high = _bounds(work, predictors, shape.predictors - shape.dimensions + i)
            drawn, mass = _truncated(
                point.truncation[TRUNCATION_LINES * CASES * i :], low / sd - centre, high / sd - centre, step
            )
            step = if_less(low, high, drawn, low / sd - centre)
            total += if_less(low, high, 0.5 * step * step + log(mass * sd), -_HALF_LOG_TAU)
        set_line(point.latent, i, (centre + step) * sd)
        if i % 8 == 0:
            total, volume = total + log(volume), zero + 1.0
    for i in range(shape.dimensions):
        inner = 0.5 * load1(moments, 1 + cell(i, i)) * line(point.latent, i)
        for k in range(i):
            inner += load1(moments, 1 + cell(i, k)) * line(point.latent, k)
        total -= inner * line(point.latent, i)
    return total


@leaf
def _truncated(kept: Floats, low: Lanes, high: Lanes, u: Lanes) -> tuple[Lanes, Lanes]:
    """Return the quantile within the ends that u is of a whole normal, and the mass there. Keep the derivatives."""
    share, rest, at_u = normal_masses(u)
    below_low, above_low, at_low = normal_masses(low)
    below_high, above_high, at_high = normal_masses(high)
    mass = if_less(low, 0.0, below_high - below_low, above_low - above_high)
    below, above = rest * below_low + share * below_high, rest * above_low + share * above_high
    tail = if_less(below, above, below, above)
    size, density = upper_quantile(tail)
    # Where the tail underflows the point has no weight, and must not spoil the other points' derivatives.
    step = if_less(_LEAST_TAIL, tail, if_less(below, above, 0.0 - size, size), 0.0)
    set_line(kept, _STEP, step)
    set_line(kept, _STEP_BY_LOW, if_less(_LEAST_TAIL, tail, rest * at_low / density, 0.0))
    set_line(kept, _STEP_BY_HIGH, if_less(_LEAST_TAIL, tail, share * at_high / density, 0.0))
    set_line(kept, _STEP_BY_U, if_less(_LEAST_TAIL, tail, mass * at_u / density, 0.0))
    set_line(kept, _AT_LOW, if_less(_LEAST_TAIL, mass, at_low / mass, 0.0))
    set_line(kept, _AT_HIGH, if_less(_LEAST_TAIL, mass, at_high / mass, 0.0))
    return step, mass


@inlined
def observe(shape: Shape, work: Work, point: Point, predictors: Predictors, moments: Floats) -> Lanes:
    """Return the outcomes' log-density given the latent values. Four probabilities share each logarithm."""
    zero = 0.0 * line(work.means, 0)
    for j in range(shape.predictors):
        shift = zero
        for a in loadings_of(shape, j):
            shift += load1(moments, shape.loadings_at + a) * line(point.latent, entry(shape.loaded, a))
        set_line(point.shifts, j, shift)
        set_line(predictors.value, j, line(work.means, j) + shift)
    total, product = zero, zero + 1.0
    for number in range(len(shape.outcomes) // OUTCOME_LENGTH):
        outcome = read_record(OutcomeEntry, shape.outcomes[OUTCOME_LENGTH * number :])
        at = CASES * outcome.first_predictor
        probability, term = log_density(outcome.family, predictors, at, outcome.predictors)
        total, product = total + term, product * probability
        if number & 3 == 3:
            total, product = total + log(product), zero + 1.0
    return total + log(product)


@inlined
def differentiate_point(
    shape: Shape,
    work: Work,
    point: Point,
    predictors: Predictors,
    moments: Floats,
    share: Lanes,
    u: Floats,
    by_u: Floats,
    is_sampled: bool,
) -> None:
    """Add this share of a point's derivatives, carried back through the latent values to C and the centre."""
    zero, latent, by_latent = 0.0 * share, point.latent, work.by_latent
    add_to_line(work.by_moments, 0, share)
    for i in range(shape.dimensions):
        weighted = zero - share * line(latent, i)
        set_line(by_latent, i, load1(moments, 1 + cell(i, i)) * weighted)
        add_to_line(work.by_moments, 1 + cell(i, i), 0.5 * weighted * line(latent, i))
        for k in range(i):
            add_to_line(by_latent, i, zero - load1(moments, 1 + cell(i, k)) * share * line(latent, k))
            add_to_line(by_latent, k, load1(moments, 1 + cell(i, k)) * weighted)
            add_to_line(work.by_moments, 1 + cell(i, k), weighted * line(latent, k))
    for j in range(shape.predictors - shape.dimensions + shape.unbounded):
        by_value = _share_of(share, line(predictors.by_value, j))
        add_to_line(work.by_means, j, by_value)
        add_to_line(work.by_first, j, _share_of(share, line(predictors.by_first, j)))
        add_to_line(work.by_second, j, _share_of(share, line(predictors.by_second, j)))
        for a in loadings_of(shape, j):
            add_to_line(by_latent, entry(shape.loaded, a), load1(moments, shape.loadings_at + a) * by_value)
            add_to_line(work.by_moments, shape.loadings_at + a, by_value * line(latent, entry(shape.loaded, a)))
    for i in range(shape.dimensions):
        sd, source = line(work.factor, cell(i, i)), entry(shape.sources, i)
        by_centre = by_step = line(by_latent, i) * sd
        by_diagonal = zero - by_centre * line(latent, i) - share * sd
        if i >= shape.unbounded:
            j, kept = shape.predictors - shape.dimensions + i, point.truncation[TRUNCATION_LINES * CASES * i :]
            low, high = _bounds(work, predictors, j)
            by_drawn = by_centre + share * line(kept, _STEP)
            by_low = if_less(low, high, by_drawn * line(kept, _STEP_BY_LOW) - share * line(kept, _AT_LOW), by_centre)
            by_high = if_less(low, high, by_drawn * line(kept, _STEP_BY_HIGH) + share * line(kept, _AT_HIGH), 0.0)
            by_step = if_less(low, high, by_drawn * line(kept, _STEP_BY_U), 0.0) - line(u, max(source, 0))
            by_centre -= by_low + by_high
            by_diagonal += by_low * low + by_high * high + if_less(low, high, 0.0, share * sd)
            add_to_line(work.by_first, j, by_low / sd)
            add_to_line(work.by_second, j, by_high / sd)
            add_to_line(work.by_means, j, zero - (by_low + by_high) / sd)
        if is_sampled and source >= 0:
            set_line(by_u, source, by_step)
        add_to_line(work.by_centre, i, by_centre)
        add_to_line(work.by_factor, cell(i, i), by_diagonal)
        for k in range(i + 1, shape.dimensions):
            add_to_line(work.by_factor, cell(k, i), zero - by_centre * line(latent, k))
            add_to_line(by_latent, k, zero - by_centre * line(work.factor, cell(k, i)))


@inlined
def _share_of(share: Lanes, derivative: Lanes) -> Lanes:
    """A far point, whose probability underflows, has no share and no derivative."""
    return if_less(0.0, share, share * derivative, 0.0)
