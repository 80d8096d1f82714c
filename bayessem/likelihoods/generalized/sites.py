"""One round of fitting the sites, by Gaussian variational inference (Opper and Archambeau 2009).

At its fixed point, a site's precision p is minus the slope in the regression of the log-density's derivative on the
shift, over the approximate posterior, and its linear term b is that regression's intercept. The derivatives by the
observation's two parameters have slopes too, and these are how fast b moves with each.

For a bounded dimension, the regression is that of the log mass's derivative on the mean given the later dimensions. The
mass is the bounds blurred by that dimension's SD s, so the site of the bounds themselves is p and b over 1 - p s².
"""

import math

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, inlined, leaf
from bayessem.kernels.lanes import Lanes, if_less, magnitude
from bayessem.likelihoods.generalized.approximation import site_centre
from bayessem.likelihoods.generalized.kernel_layout import NONE, Batch, Shape, Work, entry
from bayessem.likelihoods.lines import add_to_line, line

DAMPING = 0.7
_LEAST_SPREAD = 1e-12  # a shift with a smaller variance tells no slope
_FLAT = 1e-6  # a site with less precision has no centre to speak of
_SHARPEST = 1e-3  # the least 1 - p s², which is zero for a value that was observed


@inlined
def refit(shape: Shape, work: Work, batch: Batch, points: Floats, values_at: int) -> None:
    """From this line on, each row of `points` has the predictors' values, and then their three derivatives."""
    blurs = work.by_linear  # no derivative needs these lines here
    clear(blurs)
    for i in range(shape.dimensions):
        if entry(shape.bounds, i) != NONE:
            add_to_line(blurs, entry(shape.bounds, i), line(work.sds, i) * line(work.sds, i))
    for j in range(shape.predictors):
        value_at, step = values_at + j, shape.predictors
        value, derivative = _mean(points, value_at), _mean(points, value_at + step)
        variance = _covariance(points, value_at, value_at)
        fall = 0.0 - _covariance(points, value_at, value_at + step)
        precision = if_less(0.0, fall, fall / variance, 0.0)
        is_usable = if_less(_LEAST_SPREAD, variance, if_less(magnitude(derivative), math.inf, 1.0, 0.0), 0.0)

        is_curved, old_centre = if_less(_FLAT * variance, fall, is_usable, 0.0), site_centre(work, batch, j)
        _move(batch.on_first, j, _covariance(points, value_at, value_at + 2 * step) / fall, is_curved)
        _move(batch.on_second, j, _covariance(points, value_at, value_at + 3 * step) / fall, is_curved)
        centre = site_centre(work, batch, j)
        add_to_line(batch.constants, j, line(batch.precisions, j) * (old_centre - centre))  # which leaves b as it was

        constant = derivative + precision * (value - line(work.means, j) - centre)
        unblurred = 1.0 - precision * line(blurs, j)
        sharpening = 1.0 / if_less(unblurred, _SHARPEST, _SHARPEST, unblurred)
        _move(batch.precisions, j, precision * sharpening, is_usable)
        _move(batch.constants, j, constant * sharpening, is_usable)


@leaf
def _mean(points: Floats, number: int) -> Lanes:
    total = line(points[0], number)
    for node in range(1, len(points)):
        total += line(points[node], number)
    return total / len(points)


@leaf
def _covariance(points: Floats, one: int, other: int) -> Lanes:
    mean, other_mean = _mean(points, one), _mean(points, other)
    total = 0.0 * mean
    for node in range(len(points)):
        total += (line(points[node], one) - mean) * (line(points[node], other) - other_mean)
    return total / len(points)


@inlined
def _move(lines: Floats, j: int, goal: Lanes, is_usable: Lanes) -> None:
    add_to_line(lines, j, if_less(0.0, is_usable, DAMPING * (goal - line(lines, j)), 0.0))
