"""Normal outcomes, which may be censored at a floor, a ceiling or both.

With z = (y - mean) / SD, an exact value has the density phi(z) / SD. One at the floor has the probability Phi(z), and
one at the ceiling Phi(-z): the Tobit model. The kernel's predictor is mean / SD.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, if_less, load8, magnitude
from bayessem.kernels.program import log_abs
from bayessem.kernels.special import normal_masses
from bayessem.likelihoods.families.family import FAR, Coding, Family, Given
from bayessem.likelihoods.families.predictors import Predictors, observation, set_derivatives

EXACT, AT_FLOOR, AT_CEILING = 1.0, 2.0, 3.0  # the marks of values that are not missing


@inlined
def _normal(predictors: Predictors, at: int, width: int) -> tuple[Lanes, Lanes]:
    """The parameters are one over the SD, and the log-density's constant."""
    value, mark = observation(predictors, at)
    seen = if_less(magnitude(mark - EXACT), 0.5, 1.0, 0.0)
    z = seen * (value * load8(predictors.first, at) - load8(predictors.value, at))
    set_derivatives(predictors, at, z, 0.0 - z * value, seen)
    return 0.0 * z + 1.0, seen * load8(predictors.second, at) - 0.5 * z * z


@inlined
def _censored(predictors: Predictors, at: int, width: int) -> tuple[Lanes, Lanes]:
    _, term = _normal(predictors, at, width)
    value, mark = observation(predictors, at)
    side = if_less(mark, AT_CEILING, 1.0, -1.0)
    z = value * load8(predictors.first, at) - load8(predictors.value, at)
    mass, _, density = normal_masses(if_less(mark, AT_FLOOR, FAR, side * z))
    by_z = side * density / mass - load8(predictors.by_value, at)
    set_derivatives(predictors, at, 0.0 - by_z, by_z * value, load8(predictors.by_second, at))
    return mass, term


def _marks(values: Floats, limits: tuple[float, float]) -> Floats:
    floor, ceiling = limits
    return np.select([np.isnan(values), values <= floor, values >= ceiling], [0.0, AT_FLOOR, AT_CEILING], EXACT)


def _coded(columns: Floats, given: Given) -> list[Coding]:
    def parameters(given: Given) -> list[Any]:
        return [given.variance**-0.5, -0.5 * log_abs(given.variance * (2 * math.pi))]

    values, marks = np.nan_to_num(columns[:, 0]), _marks(columns[:, 0], given.limits)
    return [
        Coding(parameters, first=0, second=1, value=values, mark=marks, precision=np.sign(marks), weights=(values, 0.0))
    ]


def _bounds(columns: Floats, given: Given) -> Coding:
    values, marks = columns[:, 0], _marks(columns[:, 0], given.limits)
    low = np.where(np.isin(marks, (0.0, AT_FLOOR)), -FAR, values)
    high = np.where(np.isin(marks, (0.0, AT_CEILING)), FAR, values)
    return Coding(value=low, mark=high)


def _distribution(name: str, given: Given, columns: Floats) -> Any:
    import pymc as pm

    low, high = (limit if math.isfinite(limit) else None for limit in given.limits)
    return pm.Censored(
        name, pm.Normal.dist(given.predictors[0], given.variance**0.5), low, high, observed=columns[:, 0]
    )


NORMAL = Family(
    "normal",
    _normal,
    _coded,
    _distribution,
    draw=lambda given, _: [np.clip(given.predictors[0], *given.limits)],  # the predictor includes the residual
    scale=lambda variance: variance**-0.5,
    bounds=_bounds,
)
CENSORED = replace(NORMAL, description="censored normal", log_density=_censored)
