"""Outcomes with Student t residuals. The second predictor is the logarithm of the degrees of freedom.

With z = (y - mean) / scale and n degrees of freedom, the log-density is

    log Gamma((n + 1) / 2) - log Gamma(n / 2) - log(n pi scale²) / 2 - (n + 1) / 2 * log(1 + z² / n).
"""

import math
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels import program
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, load8
from bayessem.kernels.program import log_abs, log_gamma
from bayessem.kernels.special import exp, log
from bayessem.likelihoods.families.family import Coding, Family, Given
from bayessem.likelihoods.families.predictors import Predictors, observation, set_derivatives


@inlined
def _log_density(predictors: Predictors, at: int, width: int) -> tuple[Lanes, Lanes]:
    """The parameters are one over the scale, and the log-density's constant."""
    value, seen = observation(predictors, at)
    z = seen * (value * load8(predictors.first, at) - load8(predictors.value, at))
    df = exp(load8(predictors.value, at + 8))
    growth, by_z = log(1.0 + z * z / df), (df + 1.0) * z / (df + z * z)
    set_derivatives(predictors, at, by_z, 0.0 - by_z * value, seen)
    set_derivatives(predictors, at + 8, 0.5 * (by_z * z - df * growth), 0.0 * z, 0.0 * z)
    return 0.0 * z + 1.0, seen * load8(predictors.second, at) - 0.5 * (df + 1.0) * growth


def _coded(columns: Floats, given: Given) -> list[Coding]:
    def parameters(given: Given) -> list[Any]:
        df = program.exp(given.predictors[1])
        constant = log_gamma(0.5 * df + 0.5) - log_gamma(0.5 * df) - 0.5 * log_abs(df * given.variance * math.pi)
        return [given.variance**-0.5, constant]

    values, seen = np.nan_to_num(columns[:, 0]), ~np.isnan(columns[:, 0])
    of_mean = Coding(
        parameters, first=0, second=1, value=values, mark=seen, precision=0.8 * seen, weights=(values, 0.0)
    )
    return [of_mean, Coding()]


def _distribution(name: str, given: Given, columns: Floats) -> Any:
    import pymc as pm

    mean, log_df = given.predictors
    return pm.StudentT(name, nu=pm.math.exp(log_df), mu=mean, sigma=given.variance**0.5, observed=columns[:, 0])


def _draw(given: Given, rng: np.random.Generator) -> list[Floats]:
    mean, log_df = given.predictors
    return [mean + given.variance**0.5 * rng.standard_t(np.exp(log_df)), np.zeros_like(mean)]


STUDENT_T = Family("Student t", _log_density, _coded, _distribution, _draw, scale=lambda variance: variance**-0.5)
