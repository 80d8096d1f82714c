"""Warps single coordinates, so that a skewed margin becomes nearly normal.

A logit whose probability may be 0 has a wall on one side and its prior's long tail on the other. No step size suits
both. With a centre c and a rate r, the sampler moves u = c + d in place of the coordinate

    x = c + d exp(A tanh(r d)),    which is about c + d + A r d^2 near the centre.

Its tails are linear, with the slopes exp(A) and exp(-A). At the centre it changes neither the point nor its first
derivative. The rates come from warm-up draws or, near a normal, from gradients around the mode.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from bayessem.common.arrays import Floats
from bayessem.kernels.program import Op, apply, exp, log_abs

STRETCH = 1.5  # A in the formula, which increases for any A up to 2.2
QUANTILE = 1.3  # in a normal's SDs: the two draws whose distances from the median are made equal
SLIGHT_IN_DRAWS = 0.15  # half the log of the ratio of these distances, below which it may be chance
SLIGHT_AT_MODE = 0.005  # A r times the coordinate's SD, which is about a sixth of its skewness

_SLOPES_TO_A_LOG = 100  # each lies between 0.1 and 10, so their product is within a float's range
_GRID = np.sinh(np.linspace(-12, 12, 24001))  # of r d
_WARPED_GRID = _GRID * np.exp(STRETCH * np.tanh(_GRID))


class Warp(NamedTuple):
    centre: float
    rate: float


type Warps = Mapping[int, Warp]  # by the coordinate's place


def warped(coordinates: Sequence[Any] | Floats, warps: Warps) -> tuple[list[Any], Any]:
    """Return x for the coordinates u, and the log Jacobian, in any arithmetic."""
    result, slopes = list(coordinates), []
    for place, (centre, rate) in warps.items():
        distance = coordinates[place] - centre
        exponent = STRETCH * apply(Op.TANH, rate * distance)
        growth = exp(exponent)
        result[place] = distance * growth + centre
        exponent_slope = rate * STRETCH - rate / STRETCH * (exponent * exponent)
        slopes.append(growth * (distance * exponent_slope + 1))
    return result, sum(log_abs(math.prod(some)) for some in batched(slopes, _SLOPES_TO_A_LOG))


def unwarped(points: Floats, warps: Warps) -> Floats:
    """Return u for (coordinate, draw) points x, as exactly as a chain's start needs it."""
    result = points.copy()
    for place, (centre, rate) in warps.items():
        result[place] = centre + np.interp(rate * (points[place] - centre), _WARPED_GRID, _GRID) / rate
    return result


def warps_from_draws(points: Floats) -> Warps:
    """Return those under which two opposite quantiles of the (coordinate, draw) points lie equally far from the median.

    At the distances -d and d of u, those of x are d exp(-b) and d exp(b), where b = A tanh(r d).
    """
    lows, medians, highs = np.quantile(points, ndtr([-QUANTILE, 0, QUANTILE]), axis=1)
    below, above = medians - lows, highs - medians
    warps = {}
    for place in np.flatnonzero((below > 0) & (above > 0)).tolist():
        exponent, distance = np.log(above[place] / below[place]) / 2, np.sqrt(above[place] * below[place])
        if abs(exponent) > SLIGHT_IN_DRAWS:
            rate = np.arctanh(np.clip(exponent / STRETCH, -0.9, 0.9)) / distance
            warps[place] = Warp(float(medians[place]), float(rate))
    return warps


def warps_from_gradients(centre: Floats, scaling: Floats, z: Floats, even_gradients: Floats) -> Warps:
    """Return those that best remove the even part of the gradient, which a normal density lacks.

    `even_gradients` are the means of those at z and -z, in the whitening x = centre + z W with the precision P.
    Adding k_j d_j^2 to x_j adds -k_j (d_j^2 P_j + 2 d_j (P d)_j e_j) to the gradient in x, and a constant. So the
    curvatures k solve a linear regression, over all the points and all the gradient's entries.
    """
    inverse = np.linalg.inv(scaling)
    distances = z @ scaling
    squares, products = distances**2, 2 * distances * (z @ inverse.T)
    squares, products, even = (columns - columns.mean(axis=0) for columns in (squares, products, even_gradients))
    covariance, precision = scaling.T @ scaling, inverse @ inverse.T
    normal_matrix = precision * (squares.T @ squares) + covariance * (products.T @ products)
    normal_matrix += np.diag(2 * (squares * products).sum(axis=0))
    moments = (squares * (even @ inverse.T) + products * (even @ scaling)).sum(axis=0)
    sds = np.sqrt(np.diag(covariance))
    standardized = np.linalg.solve(normal_matrix / np.outer(sds, sds), moments / sds)
    return {
        place: Warp(float(centre[place]), float(standardized[place] / sds[place] / STRETCH))
        for place in np.flatnonzero(np.abs(standardized) > SLIGHT_AT_MODE).tolist()
    }
