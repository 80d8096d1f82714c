"""Coordinates in which lagged effects are always stable, so that the sampler meets no wall at a unit root.

Multiplying each coefficient of lag k by s^k multiplies every root of a cycle by s. So free coefficients b, whose
spectral radius is r, are drawn towards zero until the radius is

    g(r) = 1 - δ softplus((1 - r) / δ),        by s = g(r) / r.

g is r itself well inside the stable region, and nears 1 as r grows. The map keeps each point on its ray, so its
Jacobian is s^(K - 1) g'(r), where K is the sum of the coefficients' lags. On the tape, the radius is Gelfand's limit

    r = lim |A^n|^(1 / n),

which is never too small.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.program import exp, log_abs, softplus, sqrt
from bayessem.spec.specification import Specification
from bayessem.spec.traversal.dynamics import Matrix, product
from bayessem.spec.traversal.stability import StableSet

SOFTNESS = 0.05  # δ
SQUARINGS = 20  # so that n is a million
_LEAST_SQUARE = 1e-12  # keeps the radius of a zero matrix above zero, where g(r) / r is still 1
_LEAST_DISTANCE = 1e-4  # from a unit root, at which values that are further out get their coordinates


def can_be_scaled(spec: Specification, cycles: StableSet) -> bool:
    """Whether all the coefficients are free to shrink together. If not, an inequality keeps them stable."""
    table = spec.table
    for lead in cycles.leads:
        entry, lags = spec.priors[lead], [table.parameters[row].lag for row in table.copies[lead]]
        has_one_lag = all(lag and lag.steps for lag in lags) and len({lag.steps for lag in lags if lag}) == 1
        if not has_one_lag or entry.offset.terms or np.isfinite(entry.prior.support).any():
            return False
    return all(table.forms[row].copied_row is not None for row in cycles.rows)


def spectral_radius(matrices: Sequence[Matrix]) -> Any:
    """Return the largest among some matrices. Each power is scaled to a norm of 1 before it is squared."""
    if len(matrices) == 1 and len(matrices[0]) == 1:
        return _norm(matrices)
    log_radius = 0.0
    for squarings in range(SQUARINGS + 1):
        norm = _norm(matrices)
        log_radius += log_abs(norm) * 0.5**squarings
        scaled = [[[entry * (1 / norm) for entry in line] for line in matrix] for matrix in matrices]
        matrices = [product(matrix, matrix) for matrix in scaled]
    return exp(log_radius)


def _norm(matrices: Sequence[Matrix]) -> Any:
    return sqrt(sum((entry * entry for matrix in matrices for line in matrix for entry in line), _LEAST_SQUARE))


def stabilized(
    cycles: StableSet, free: Mapping[int, Any], value_of: Callable[[int], Any]
) -> tuple[dict[int, Any], Any]:
    """Return the stable values of the `free` independent rows, and the log Jacobian. `value_of` gives other paths."""
    table = cycles.table

    def before(row: int) -> Any:
        return table.forms[row].at(free.__getitem__) if row in cycles.rows else value_of(row)

    radius = spectral_radius(cycles.matrices(before))
    excess = (radius - 1) * (1 / SOFTNESS)
    lost = softplus(excess) - float(np.logaddexp(0, -1 / SOFTNESS))  # so that g(0) is exactly 0
    log_shrinkage = log_abs(1 - SOFTNESS * lost / radius)
    steps = _steps(cycles)
    values = {row: free[row] * exp(log_shrinkage * steps[row]) for row in free}
    return values, log_shrinkage * (sum(steps.values()) - 1) - softplus(excess)


def before_stabilizing(cycles: StableSet, values: Floats) -> dict[int, Floats]:
    """Undo `stabilized`, given (row, ...) values. Unstable ones count as the nearest stable ones on their ray."""
    radius = np.maximum(cycles.radius(values), _LEAST_SQUARE**0.5)
    distance = np.maximum(1 - radius, _LEAST_DISTANCE) + SOFTNESS * np.logaddexp(0, -1 / SOFTNESS)
    growth = (1 - SOFTNESS * np.log(np.expm1(distance / SOFTNESS))) / radius
    return {row: values[row] * growth**steps for row, steps in _steps(cycles).items()}


def _steps(cycles: StableSet) -> dict[int, int]:
    lags = {row: cycles.table.parameters[row].lag for row in cycles.leads}
    return {row: lag.steps for row, lag in lags.items() if lag}
