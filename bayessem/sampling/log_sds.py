"""Puts the signed SDs that are clear of zero on the log scale, where their posterior is less than half as skewed.

For an SD with the mode c, the coordinate y gives

    s = c exp(y / c - 1),    whose log Jacobian is y / c - 1.

At the mode this changes neither the point nor its first derivative, so the whitening there still holds.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from bayessem.common.arrays import Floats
from bayessem.kernels.program import exp

CLEAR_OF_ZERO = 10.0  # in the SD's own posterior SDs
MANY_SDS = 20  # with fewer, their skews add up to too little to shorten a step


def clear_sds(centre: Floats, sds: Floats, signed: Sequence[int]) -> dict[int, float]:
    """Return the mode of each coordinate that gains from the log scale, by its place."""
    modes = {place: float(centre[place]) for place in signed if abs(centre[place]) > CLEAR_OF_ZERO * sds[place]}
    return modes if len(modes) >= MANY_SDS else {}


def from_log_scales(coordinates: Sequence[Any], modes: Mapping[int, float]) -> tuple[list[Any], Any]:
    """Return the coordinates with the SDs in place of their logarithms, and the log Jacobian."""
    result, log_jacobian = list(coordinates), 0.0
    for place, mode in modes.items():
        exponent = coordinates[place] * (1 / mode) - 1
        result[place], log_jacobian = mode * exp(exponent), log_jacobian + exponent
    return result, log_jacobian
