"""One round of fitting the sites, by Gaussian variational inference (Opper and Archambeau 2009).

At its fixed point, a site's precision p is minus the slope in the regression of the log-density's derivative on the
shift, over the approximate posterior, and its linear term b is that regression's intercept.

For a bounded dimension, the regression is that of the log mass's derivative on the mean given the later dimensions. The
mass is the bounds blurred by that dimension's SD s, so the site of the bounds themselves is p and b over 1 - p s².
"""

import math

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, inlined
from bayessem.kernels.lanes import Lanes, if_less, magnitude
from bayessem.likelihoods.generalized.approximation import site_centre
from bayessem.likelihoods.generalized.kernel_layout import NONE, Batch, Shape, Work, add_to_line, entry, line

DAMPING = 0.7
_LEAST_SPREAD = 1e-12  # a shift with a smaller variance tells no slope
_SHARPEST = 1e-3  # the least 1 - p s², which is zero for a value that was observed


@inlined
def refit(shape: Shape, work: Work, batch: Batch, points: Floats, values_at: int, derivatives_at: int) -> None:
    """Each row of `points` has the predictors' values and the derivatives there, from these lines on."""
    blurs = work.by_linear  # no derivative needs these lines here
    clear(blurs)
    for i in range(shape.dimensions):
        if entry(shape.bounds, i) != NONE:
            add_to_line(blurs, entry(shape.bounds, i), line(work.sds, i) * line(work.sds, i))
    for j in range(shape.predictors):
        value, derivative = _mean(points, values_at + j), _mean(points, derivatives_at + j)
        variance = covariance = 0.0 * value
        for node in range(len(points)):
            deviation = line(points[node], values_at + j) - value
            variance += deviation * deviation
            covariance += deviation * line(points[node], derivatives_at + j)
        precision = if_less(covariance, 0.0, 0.0 - covariance / variance, 0.0)
        constant = derivative + precision * (value - line(work.means, j) - site_centre(work, batch, j))
        unblurred = 1.0 - precision * line(blurs, j)
        sharpening = 1.0 / if_less(unblurred, _SHARPEST, _SHARPEST, unblurred)
        is_usable = if_less(
            _LEAST_SPREAD * len(points), variance, if_less(magnitude(constant), math.inf, 1.0, 0.0), 0.0
        )
        _move(batch.precisions, j, precision * sharpening, is_usable)
        _move(batch.constants, j, constant * sharpening, is_usable)


@inlined
def _mean(points: Floats, number: int) -> Lanes:
    total = line(points[0], number)
    for node in range(1, len(points)):
        total += line(points[node], number)
    return total / len(points)


@inlined
def _move(lines: Floats, j: int, goal: Lanes, is_usable: Lanes) -> None:
    add_to_line(lines, j, if_less(0.0, is_usable, DAMPING * (goal - line(lines, j)), 0.0))
