"""The distribution of an incomplete covariate that is not normal.

Covariates with gaps have the rows of jointly normal variables: means, variances and covariances. These give each
covariate x a mean m and a variance v, given the earlier ones. Its shape says how x is distributed at m and v.

`Transformed` is a normal variable on another scale, as in a Gaussian copula:

    x = g(u),   u ~ Normal(m, v).

`Discrete` takes a few values x_k. Their shares p_k in the sample are tilted by the normal density:

    P(x = x_k) is proportional to p_k Normal(x_k; m, v) / Normal(x_k; mean of p, variance of p).

For two values this is a logistic regression on the earlier covariates, with the coefficients of linear discriminant
analysis. With either shape the rows stay near the covariates' moments, so results read them as for normal covariates.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from math import exp, log
from typing import Any

import numpy as np
from scipy.special import ndtr, softmax

from bayessem.common.arrays import Floats
from bayessem.syntax.statements import Operator

type Function = Callable[[Any], Any]

KNOTS = (-2.0, -1.0, 0.0, 1.0, 2.0)  # in SDs of u
SHARPNESS = 2.5  # of the bend at a knot
_FARTHEST = 200.0  # in SDs of u, within which no exponential overflows


@dataclass(frozen=True, slots=True)
class Transformed:
    """g is a rising linear spline with rounded corners. With z = (u - centre) / unit and the sharpness c,

    g(u) = level + slope_0 z + sum_j (slope_j - slope_{j-1}) log(1 + exp(c (z - knot_j))) / c.
    """

    name: str
    centre: float
    unit: float
    level: float
    slopes: tuple[float, ...]  # before the first knot, and after each

    def _bends(self, u: Any, exponential: Function) -> list[tuple[float, Any]]:
        """Return, for each knot, the change of slope and 1 + exp(c (z - knot))."""
        growth = exponential((u - self.centre) * (SHARPNESS / self.unit))
        changes = (after - before for before, after in pairwise(self.slopes))
        return [(change, growth * exp(-SHARPNESS * knot) + 1.0) for change, knot in zip(changes, KNOTS, strict=True)]

    def value(self, u: Any, exponential: Function = np.exp, logarithm: Function = np.log) -> Any:
        """Return g(u), in the arithmetic of the two functions."""
        line = (u - self.centre) * (self.slopes[0] / self.unit) + self.level
        return sum((logarithm(bend) * (change / SHARPNESS) for change, bend in self._bends(u, exponential)), line)

    def derivative(self, u: Any, exponential: Function = np.exp) -> Any:
        shortfall = sum(change / bend for change, bend in self._bends(u, exponential))
        return (self.slopes[-1] - shortfall) * (1 / self.unit)

    def on_normal_scale(self, x: Floats) -> Floats:
        """Return the u at which g(u) = x, by bisection. A missing value stays missing."""
        u, step = np.full(np.shape(x), self.centre), _FARTHEST * self.unit
        for _ in range(60):
            step /= 2
            u = u + step * np.sign(x - self.value(u))
        return u

    def draw(self, mean: Any, variance: Any, z: Floats, earlier: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the value at the quantile of a standard normal z, and its innovation."""
        innovation = z * np.sqrt(variance)
        return self.value(mean + innovation), innovation


@dataclass(frozen=True, slots=True)
class Discrete:
    """A categorical predictor's dummies come one after another, as in a continuation-ratio model.

    Each is 0 if one of its `rivals`, the earlier dummies, is 1. Its shares, mean and variance are for the other case.
    """

    name: str
    values: tuple[float, ...]
    shares: tuple[float, ...]
    mean: float
    variance: float
    rivals: tuple[str, ...] = ()
    fixed: tuple[float, ...] = ()  # its covariance with each rival and then its variance, where the mean implies them

    def log_odds(self, mean: Any, variance: Any) -> list[Any]:
        """Return those of each value against the last, in any arithmetic."""
        last, log_odds = self.values[-1], []
        for value, share in zip(self.values[:-1], self.shares, strict=False):
            middle = (value + last) / 2
            in_sample = log(share / self.shares[-1]) - (value - last) * (self.mean - middle) / self.variance
            log_odds.append((mean - middle) * ((value - last) / variance) + in_sample)
        return log_odds

    def draw(self, mean: Any, variance: Any, z: Floats, earlier: Mapping[str, Any]) -> tuple[Any, Any]:
        """Return the value at the quantile of a standard normal z, and its innovation."""
        log_odds = np.broadcast_arrays(*self.log_odds(mean, variance), 0 * z)
        place = (softmax(log_odds, axis=0).cumsum(axis=0)[:-1] < ndtr(z)).sum(axis=0)
        value = np.take(self.values, place) * (1 - sum(earlier[rival] for rival in self.rivals))
        return value, value - mean


type Shape = Transformed | Discrete


def fixed_moments(shapes: Iterable[Shape]) -> dict[tuple[str, Operator, str], float]:
    """Return the variances and covariances that are no parameters, by both ways to write each."""
    moments: dict[tuple[str, Operator, str], float] = {}
    for shape in shapes:
        if isinstance(shape, Discrete):
            for other, moment in zip((*shape.rivals, shape.name), shape.fixed, strict=False):
                moments[shape.name, "~~", other] = moments[other, "~~", shape.name] = moment
    return moments


def shape_from(fields: Mapping[str, Any]) -> Shape:
    """Return the shape that has these fields."""
    return Discrete(**fields) if "values" in fields else Transformed(**fields)
