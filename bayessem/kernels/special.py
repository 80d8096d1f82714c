"""The exponential, the logarithm, and the normal distribution function and its inverse, on SIMD vectors.

Each is a polynomial that keeps its relative accuracy far into the tails:

    exp x = 2^k exp(x - k log 2),    by Taylor's series, for the whole k nearest to x / log 2;
    log x = k log 2 + 2 artanh((x - 2^k) / (x + 2^k)),    by the series of artanh, for the 2^k nearest to x;
    1 - Phi(x) = phi(x) R(x),    where Mills' ratio R is interpolated at Chebyshev points in t = 1 / (x + 4).
"""

import math

from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, exponent_of, if_less, magnitude, polynomial, power_of_two, root, rounded

_FARTHEST = 37.0  # the tail beyond it underflows
_KNEE = 4.0  # Mills' ratio is nearly a polynomial in 1 / (x + _KNEE)
_LOG_TWO, _ROOT_TWO, _PEAK = math.log(2), math.sqrt(2), 1 / math.sqrt(2 * math.pi)


def _tail_ratio(t: Floats) -> Floats:
    """Mills' ratio over t."""
    return erfcx((1 / t - _KNEE) / _ROOT_TWO) / (2 * _PEAK * t)


_exp_series = polynomial([1 / math.factorial(power) for power in range(12)])
_arctanh_series = polynomial([1 / power for power in range(1, 16, 2)])
_TAIL = Chebyshev.interpolate(_tail_ratio, 15, (1 / (_FARTHEST + _KNEE), 1 / _KNEE))
_tail_series = polynomial(_TAIL.convert(kind=Polynomial).coef.tolist())


@inlined
def exp(x: Lanes) -> Lanes:
    """`x` lies within 700 of zero."""
    doublings = rounded(x * (1 / _LOG_TWO))
    return _exp_series(x - doublings * _LOG_TWO) * power_of_two(doublings)


@inlined
def bounded_exp(x: Lanes) -> Lanes:
    """For any x, which is first moved to within 700 of zero."""
    return exp(if_less(x, -700.0, -700.0, if_less(700.0, x, 700.0, x)))


@inlined
def share_from_log(negative: Lanes) -> Lanes:
    """The exponential of a log probability, which is exactly zero where it would underflow."""
    return if_less(negative, -700.0, 0.0, exp(if_less(negative, -700.0, -700.0, negative)))


@inlined
def log(x: Lanes) -> Lanes:
    """NaN at zero and below."""
    doublings = exponent_of(x * _ROOT_TWO)
    nearest = power_of_two(doublings)
    ratio = (x - nearest) / (x + nearest)
    return if_less(1e-305, x, 2.0 * ratio * _arctanh_series(ratio * ratio) + doublings * _LOG_TWO, math.nan)


@inlined
def normal_masses(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the standard normal's probabilities below and above x, and its density there."""
    distance = if_less(_FARTHEST, magnitude(x), _FARTHEST, magnitude(x))
    density = if_less(distance, _FARTHEST, _PEAK, 0.0) * exp(-0.5 * distance * distance)
    t = 1.0 / (distance + _KNEE)
    tail = density * t * _tail_series(t)
    return if_less(x, 0.0, tail, 1.0 - tail), if_less(x, 0.0, 1.0 - tail, tail), density


@inlined
def logistic_masses(x: Lanes) -> tuple[Lanes, Lanes, Lanes]:
    """Return the same for the logistic distribution."""
    odds = if_less(magnitude(x), 700.0, exp(0.0 - if_less(magnitude(x), 700.0, magnitude(x), 700.0)), 0.0)
    most = 1.0 / (1.0 + odds)
    return if_less(x, 0.0, odds * most, most), if_less(x, 0.0, most, odds * most), odds * most * most


@inlined
def upper_quantile(mass: Lanes) -> tuple[Lanes, Lanes]:
    """Return the standard normal's quantile for an upper tail probability of at most a half, and the density there.

    One step of Halley's method refines formula 26.2.23 of Abramowitz and Stegun.
    """
    t = root(-2.0 * log(mass))
    x = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
    _, above, density = normal_masses(x)
    step = (above - mass) / (density - 0.5 * x * (above - mass))
    return x + step, density * (1.0 - x * step + 0.5 * (x * x - 1.0) * step * step)
