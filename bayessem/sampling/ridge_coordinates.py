"""Coordinates along and across a curved ridge, estimated from warm-up draws.

A linear function t of the coordinates measures the position along the ridge. Each coordinate that moves with it is
regressed on a spline in t, and the sampler moves the residuals, which are nearly normal. This leaves t unchanged, so
the Jacobian is 1:

    x_j = residual_j + sum over the knots k of w_jk softplus(t - k).

The splines have linear tails, as a ridge does where a log SD runs to minus infinity.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.program import exp, log_abs

KNOTS = range(-3, 4)
EDGE = 0.15  # the share of the draws beyond each outer knot, which set the slope that the tails follow
CLEAR = 0.5  # a coordinate with a smaller correlation does not count towards t
FARTHEST = 50.0  # the draws' whole range in t, in distances between the outer knots
EXPLAINED = 0.1  # a coordinate gets a spline if that removes this share of its variance about a straight line


@dataclass(frozen=True, slots=True)
class RidgeCurve:
    """t is the coordinates' sum with weights `along`, less `middle`. `weights` are the splines' coefficients."""

    along: dict[int, float]
    middle: float
    weights: dict[int, list[float]]

    def basis(self, coordinates: Sequence[Any] | Floats) -> list[Any]:
        """Return softplus(t - knot) for each knot."""
        growth = exp(sum(coordinates[place] * weight for place, weight in self.along.items()) - self.middle)
        return [log_abs(growth * math.exp(-knot) + 1.0) for knot in KNOTS]

    def applied(self, coordinates: Sequence[Any] | Floats, sign: float = 1.0) -> list[Any]:
        """The sign -1 undoes it."""
        result, basis = list(coordinates), self.basis(coordinates)
        for place, weights in self.weights.items():
            result[place] = result[place] + sum(
                term * (sign * weight) for term, weight in zip(basis, weights, strict=True)
            )
        return result


def fit_curve(points: Floats, gradients: Floats) -> RidgeCurve | None:
    """Fit the splines to (coordinate, draw) points, given the log-density's gradients at them."""
    # A ridge carries a coordinate much further than it could move alone, which is about one over its gradient's SD.
    travel = (points - points.mean(axis=1, keepdims=True)) * gradients.std(axis=1, keepdims=True)
    if not np.isfinite(travel).all():
        return None
    progress = np.linalg.svd(travel, full_matrices=False).Vh[0]  # the first principal component
    correlations = np.array([np.corrcoef(coordinate, progress)[0, 1] for coordinate in points])
    along = np.where(np.abs(correlations) > CLEAR, correlations / points.std(axis=1), 0.0)
    low, high = np.quantile(along @ points, [EDGE, 1 - EDGE]).tolist()
    if not (high - low) * FARTHEST > np.ptp(along @ points):  # the chains hardly moved, or nothing follows the ridge
        return None
    spacing = (high - low) / (len(KNOTS) - 1)
    in_knots = {int(place): float(along[place]) / spacing for place in np.flatnonzero(along)}
    bare = RidgeCurve(in_knots, middle=(low + high) / 2 / spacing, weights={})
    design = np.column_stack([np.ones(len(progress)), along @ points, *bare.basis(points)])
    line, *_ = np.linalg.lstsq(design[:, :2], points.T)
    spline, *_ = np.linalg.lstsq(design, points.T)
    about_line, about_spline = (points.T - design[:, :2] @ line).var(axis=0), (points.T - design @ spline).var(axis=0)
    bent = np.flatnonzero((along != 0) | (about_spline < (1 - EXPLAINED) * about_line))
    return replace(bare, weights={int(place): spline[2:, place].tolist() for place in bent})
