"""Straightens the parabola that a signed SD puts in a posterior.

Other parameters trade off linearly against a variance, so against its signed root they follow a parabola. Near a
variance of zero no linear whitening fits both of its arms. A shear adds that parabola to them, and has Jacobian 1.
For an SD s with the mode c, and a coordinate x with the regression slope b on it,

    x becomes x + b (s - c)^2 / (2 c).
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats

NEAR_ZERO = 10.0  # an SD within this many of its own posterior SDs from zero
SLIGHT = 0.05  # a smaller standardized slope is left out
MAX_SHEARS = 24


@dataclass(frozen=True, slots=True)
class Shear:
    """`slopes` maps other coordinates to their regression slopes on coordinate `place`, at its value `centre`."""

    place: int
    centre: float
    slopes: dict[int, float]


def shears_for(centre: Floats, scaling: Floats, signed: Sequence[int]) -> tuple[Shear, ...]:
    """Return a shear for each SD near zero, the nearest first. Each moves only what comes after it."""
    cov = scaling.T @ scaling
    sds = np.sqrt(np.diag(cov))
    distance = np.abs(centre) / sds
    near = sorted((place for place in signed if distance[place] < NEAR_ZERO), key=distance.__getitem__)[:MAX_SHEARS]
    correlations = cov / np.outer(sds, sds)
    weights = np.zeros((len(near), len(centre)))
    for count in range(1, len(near) + 1):
        later = near[count : count + 1] or [place for place in range(len(centre)) if place not in near]
        given = near[:count]
        among_given, with_later = correlations[np.ix_(given, given)], correlations[np.ix_(given, later)]
        weights[:count, later], *_ = np.linalg.lstsq(among_given, with_later)
    shears = []
    for place, standardized in zip(near, weights, strict=True):
        moved = np.flatnonzero(np.abs(standardized) > SLIGHT).tolist()
        slopes = {other: float(standardized[other] * sds[other] / sds[place]) for other in moved}
        shears.append(Shear(place, float(centre[place]), slopes))
    return tuple(shears)


def sheared(coordinates: Sequence[Any], shears: Sequence[Shear]) -> list[Any]:
    """At the centre this changes neither the point nor its first derivatives, so the whitening there still holds."""
    result = list(coordinates)
    for shear in shears:
        root = result[shear.place]
        parabola = root * root * (0.5 / shear.centre) + 0.5 * shear.centre - coordinates[shear.place]
        for place, slope in shear.slopes.items():
            result[place] = result[place] + slope * parabola
    return result
