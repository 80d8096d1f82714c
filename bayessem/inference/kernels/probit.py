"""The normal distribution's tails and quantiles, from a table of Taylor series. They keep their relative accuracy."""

import math

import numpy as np
from scipy.special import ndtr

from bayessem.inference.kernels.common import leaf

_PER_UNIT, _FARTHEST = 32, 37.0


def _series() -> np.ndarray:
    """Return, for each node, the coefficients of the upper tail in the distance from it."""
    x = np.arange(int(_FARTHEST * _PER_UNIT) + 1) / _PER_UNIT
    hermite = np.polynomial.hermite_e.hermevander(x, 5) * np.exp(-(x**2) / 2)[:, None] / math.sqrt(2 * math.pi)
    return np.column_stack([ndtr(-x), hermite * [(-1) ** n / math.factorial(n) for n in range(1, 7)]])


_SERIES = _series()


@leaf
def masses(x: float) -> tuple[float, float, float]:
    """Return the mass below x, the mass above it, and the density there."""
    size = abs(x)
    tail = density = 0.0
    if size < _FARTHEST:
        node = np.uint32(size * _PER_UNIT + 0.5)
        c, d = _SERIES[node], size - node / _PER_UNIT
        square = d * d
        tail = (c[0] + d * c[1]) + square * ((c[2] + d * c[3]) + square * (c[4] + d * c[5] + square * c[6]))
        density = -((c[1] + 2 * d * c[2]) + square * ((3 * c[3] + 4 * d * c[4]) + square * (5 * c[5] + 6 * d * c[6])))
    return (tail, 1 - tail, density) if x < 0 else (1 - tail, tail, density)


@leaf
def upper_quantile(mass: float) -> tuple[float, float]:
    """Return the point with this mass, at most a half, above it, and the density there.

    One step of Halley's method refines formula 26.2.23 of Abramowitz and Stegun.
    """
    t = math.sqrt(-2 * math.log(mass))
    x = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    _, above, density = masses(x)
    step = (above - mass) / (density - 0.5 * x * (above - mass))
    return x + step, density * (1 - x * step + 0.5 * (x * x - 1) * step * step)
