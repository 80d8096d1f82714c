"""From u to a case's latent values x and their importance weight, and the derivatives back.

The last dimension is drawn first. Given the later ones, `approximation.py` gives each an SD s_i and a mean s_i c_i.
Then x_i = s_i (c_i + u_i), and the weight is

    w(u) = p(outcomes | x) p(x) (product of the s_i) / phi(u),

so that the likelihood is the mean of w over standard normal u.

An outcome whose latent response is itself among the latent values bounds that value. It is then the quantile of a
truncated normal that u_i is of a whole one, and the mass between its bounds multiplies the weight. This is the
Geweke-Hajivassiliou-Keane (GHK) construction. Its plain form ignores the bounds that are still to come. Here their
sites allow for them, as in efficient importance sampling.
"""

import math

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, exponent_of, if_less, load1, power_of_two
from bayessem.kernels.layouts import read_record
from bayessem.likelihoods.families.dispatch import log_density
from bayessem.likelihoods.families.predictors import Predictors, set_derivatives
from bayessem.likelihoods.generalized.kernel_layout import (
    NONE,
    OUTCOME_LENGTH,
    SITE_LINES,
    Batch,
    OutcomeEntry,
    Point,
    Shape,
    Work,
    differentiate_row,
    entry,
    plus_row_times,
)
from bayessem.likelihoods.generalized.pairs import prefetch
from bayessem.likelihoods.generalized.truncation import (
    AT_HIGH,
    AT_LOW,
    STEP,
    STEP_BY_HIGH,
    STEP_BY_LOW,
    STEP_BY_U,
    TRUNCATION_LINES,
    truncate,
)
from bayessem.likelihoods.lines import CASES, add_to_line, line, set_line

_HALF_LOG_TAU, _LOG_TWO = 0.5 * math.log(2 * math.pi), math.log(2)
_LEAST_PRODUCT = 1e-305

type Weight = tuple[Lanes, Lanes]  # exp(term) times a product, so that all of a case's factors share one logarithm


@inlined
def _rescaled(term: Lanes, product: Lanes) -> Weight:
    """Move the product's binary exponent into the term, before more factors make it underflow."""
    doublings = exponent_of(product)
    rest = if_less(_LEAST_PRODUCT, product, product * power_of_two(0.0 - doublings), math.nan)
    return term + doublings * _LOG_TWO, rest


@inlined
def _bounds(work: Work, predictors: Predictors, j: int, sd: Lanes) -> tuple[Lanes, Lanes]:
    """Return the ends of a bounded value, less its mean and over `sd`. Equal ones mean that it was observed."""
    mean, over_sd = line(work.means, j), 1.0 / sd
    return (
        (line(predictors.data, 2 * j) + line(predictors.first, j) - mean) * over_sd,
        (line(predictors.data, 2 * j + 1) + line(predictors.second, j) - mean) * over_sd,
    )


@inlined
def draw(shape: Shape, work: Work, point: Point, predictors: Predictors, moments: Floats, u: Floats) -> Weight:
    """Turn u into the latent values. Return their prior density over that which u gives them.

    A bounded dimension's predictor is set to its mean given the later dimensions, with the log mass's derivatives.
    """
    zero = 0.0 * line(work.means, 0)
    term, product = zero + load1(moments, shape.constant_at), zero + 1.0
    for i in range(shape.dimensions - 1, -1, -1):
        diagonal, source, j = entry(shape.cells, i), entry(shape.sources, i), entry(shape.bounds, i)
        pull, prior_push = line(work.pulls, i), zero
        for cell in range(diagonal + 1, entry(shape.cells, i + 1)):
            later = line(point.latent, entry(shape.entry_columns, cell))
            pull -= line(work.precision, cell) * later
            prior_push += load1(moments, cell) * later
        sd = line(work.sds, i)
        centre, step = pull * sd, zero if source == NONE else line(u, source)
        if j == NONE:
            term, product = term + 0.5 * step * step, product * sd
        else:
            kept = point.truncation[TRUNCATION_LINES * CASES * (j - shape.free) :]
            low, high = _bounds(work, predictors, j, sd)
            mass = truncate(kept, low - centre, high - centre, step, source != NONE)
            step = if_less(low, high, line(kept, STEP), low - centre)
            term += if_less(low, high, 0.5 * step * step, -_HALF_LOG_TAU)
            product *= if_less(low, high, mass * sd, 1.0)
            set_line(predictors.value, j, line(work.means, j) + centre * sd)
            over_sd = 1.0 / sd
            by_low = if_less(low, high, 0.0 - line(kept, AT_LOW), 0.0 - step) * over_sd
            by_high = if_less(low, high, line(kept, AT_HIGH), 0.0) * over_sd
            set_derivatives(predictors, CASES * j, 0.0 - by_low - by_high, by_low, by_high)
        latent = (centre + step) * sd
        set_line(point.centres, i, centre)
        set_line(point.latent, i, latent)
        term -= latent * (0.5 * load1(moments, diagonal) * latent + prior_push)
        term, product = _rescaled(term, product)
    return term, product


@inlined
def observe(
    shape: Shape, work: Work, batch: Batch, point: Point, predictors: Predictors, moments: Floats, weight: Weight
) -> Weight:
    """Multiply a weight by the free outcomes' density given the latent values."""
    for j in range(shape.free):
        value = plus_row_times(line(work.means, j), shape, moments, shape.by_predictor, j, point.latent)
        set_line(predictors.value, j, value)
    term, product = weight
    for number in range(len(shape.outcomes) // OUTCOME_LENGTH):
        for site_line in range(SITE_LINES):  # memory is idle during this arithmetic, so it can fetch the next batch
            prefetch(batch.later, CASES * (SITE_LINES * number + site_line))
        prefetch(batch.places, CASES * (shape.predictors + number))
        outcome = read_record(OutcomeEntry, shape.outcomes[OUTCOME_LENGTH * number :])
        at = CASES * outcome.first_predictor
        probability, added = log_density(outcome.family, predictors, at, outcome.predictors)
        term, product = term + added, product * probability
        if number & 3 == 3:
            term, product = _rescaled(term, product)
    return term, product


@inlined
def add_share_of_outcomes(shape: Shape, work: Work, predictors: Predictors, share: Lanes) -> None:
    """Add this share of the free outcomes' derivatives at a point to the batch's, and scale `by_value` to it."""
    for j in range(shape.free):
        by_value = _share_of(share, line(predictors.by_value, j))
        set_line(predictors.by_value, j, by_value)
        add_to_line(work.by_means, j, by_value)
        add_to_line(work.by_first, j, _share_of(share, line(predictors.by_first, j)))
        add_to_line(work.by_second, j, _share_of(share, line(predictors.by_second, j)))


@inlined
def _share_of(share: Lanes, derivative: Lanes) -> Lanes:
    """A far point, whose probability underflows, has no share and no derivative."""
    return if_less(0.0, share, share * derivative, 0.0)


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
    """Add this share of a point's derivatives, carried back through the latent values to H and r."""
    zero = 0.0 * share
    add_to_line(work.by_moments, shape.constant_at, share)
    for i in range(shape.dimensions):
        prior_push = plus_row_times(zero, shape, moments, shape.cells, i, point.latent)
        by_latent = plus_row_times(zero, shape, moments, shape.by_dimension, i, predictors.by_value)
        set_line(work.by_latent, i, by_latent - share * prior_push)
        differentiate_row(line(point.latent, i), shape, work.by_moments, shape.by_dimension, i, predictors.by_value)
    for i in range(shape.dimensions):
        diagonal, source, j = entry(shape.cells, i), entry(shape.sources, i), entry(shape.bounds, i)
        sd, latent = line(work.sds, i), line(point.latent, i)
        by_centre = by_step = line(work.by_latent, i) * sd
        by_log_sd = line(work.by_latent, i) * latent + share
        if j != NONE:
            kept = point.truncation[TRUNCATION_LINES * CASES * (j - shape.free) :]
            low, high = _bounds(work, predictors, j, sd)
            by_drawn = by_centre + share * line(kept, STEP)
            by_low = if_less(low, high, by_drawn * line(kept, STEP_BY_LOW) - share * line(kept, AT_LOW), by_centre)
            by_high = if_less(low, high, by_drawn * line(kept, STEP_BY_HIGH) + share * line(kept, AT_HIGH), 0.0)
            by_step = if_less(low, high, by_drawn * line(kept, STEP_BY_U), 0.0) - line(u, max(source, 0))
            by_centre -= by_low + by_high
            by_log_sd -= by_low * low + by_high * high + if_less(low, high, 0.0, share)
            over_sd = 1.0 / sd
            add_to_line(work.by_first, j, by_low * over_sd)
            add_to_line(work.by_second, j, by_high * over_sd)
            add_to_line(work.by_means, j, zero - (by_low + by_high) * over_sd)
        if is_sampled and source != NONE:
            set_line(by_u, source, by_step)
        by_pull, by_prior_push = by_centre * sd, zero - share * latent
        add_to_line(work.by_pulls, i, by_pull)
        add_to_line(work.by_precision, diagonal, -0.5 * sd * sd * (by_log_sd + by_centre * line(point.centres, i)))
        add_to_line(work.by_moments, diagonal, 0.5 * by_prior_push * latent)
        for cell in range(diagonal + 1, entry(shape.cells, i + 1)):
            k = entry(shape.entry_columns, cell)
            add_to_line(work.by_precision, cell, zero - by_pull * line(point.latent, k))
            add_to_line(work.by_moments, cell, by_prior_push * line(point.latent, k))
            add_to_line(work.by_latent, k, by_prior_push * load1(moments, cell) - by_pull * line(work.precision, cell))
