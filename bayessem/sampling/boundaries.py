"""Coordinates for a variance that may be zero, and for a correlation that its bounds cut off.

The likelihood is about normal in variances and covariances, so near a boundary the posterior is a truncated normal.
Both maps here are linear away from the boundary, and bend so that a nearly normal coordinate u gives that shape.

A variance with the posterior spread w is

    w hinge(u),    where hinge(u) = log(1 + exp(4u)) / 4.

Where an SD s may be zero, the data determine s r and not the correlation r. So r is wide where s is small and narrow
where it is large, which is a funnel. Let s r be about logistic, with the centre c and the width d. Between its bounds
m - h and m + h, its quantile at the probability 1 / (1 + exp(-2u)) is m + h p. With H = h / d and C = (c - m) / d,

    p = (softplus(t + H) - softplus(t - H)) / H - 1,    where t = 2u + H + softplus(-H - C) - softplus(H - C).

As s nears zero, this becomes the usual p = tanh(u).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayessem.kernels.program import Op, apply, log_abs, softplus

SHARPNESS = 4.0  # of the hinge. Its tail then falls about as fast as a normal's does, two SDs out.


def hinge(u: Any) -> Any:
    return softplus(u * SHARPNESS) * (1 / SHARPNESS)


def log_hinge_slope(u: Any) -> Any:
    return -softplus(u * -SHARPNESS)


def inverse_hinge(height: Any) -> Any:
    return height + np.log(-np.expm1(-SHARPNESS * height)) / SHARPNESS


@dataclass(frozen=True, slots=True)
class Guide:
    """The centre c and the width d of a correlation times its variables' small SDs."""

    centre: float
    width: float


class GuidedRange:
    """The map from u to the place p, between -1 and 1, in the range `middle` - `half` to `middle` + `half`."""

    def __init__(self, guide: Guide, middle: Any, half: Any) -> None:
        centre = (guide.centre - middle) * (1 / guide.width)
        self._half = half = half * (1 / guide.width)
        self._median = half + softplus(-half - centre) - softplus(half - centre)

    def place(self, u: Any) -> tuple[Any, Any]:
        """Return p, and the log of its slope."""
        t, half = 2 * u + self._median, self._half
        past_low, past_high, tanh = softplus(t + half), softplus(t - half), apply(Op.TANH, half)
        log_slope = t + half - past_low - past_high + log_abs(4 * tanh / ((1 + tanh) * half))
        return (past_low - past_high) / half - 1, log_slope

    def coordinate(self, place: Any) -> Any:
        half = self._half
        t = half * place + np.log(np.expm1(-half * (1 + place)) / np.expm1(-half * (1 - place)))
        return (t - self._median) / 2
