"""Coordinates in which lagged effects are always stable, so that the sampler meets no wall at a unit root.

Multiplying each coefficient of lag k by s^k multiplies every root of a cycle by s. So free coefficients b, whose
spectral radius is r, are drawn towards zero until the radius is

    g(r) = 1 - δ softplus((1 - r) / δ),        by s = g(r) / r.

g is r itself well inside the stable region, and nears 1 as r grows. The map keeps each point on its ray, so its
Jacobian is s^(K - 1) g'(r), where K is the sum of the coefficients' lags. On the tape, the radius is Gelfand's limit

    r = lim |A^n|^(1 / n),

which is never too small.

In continuous time, adding log(s) / t to each process's own drift multiplies A = exp(F t) by s. That takes the place of
the scaling, and has the same Jacobian with K = 0.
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
        entry, paths = spec.priors[lead], [table.parameters[row] for row in table.copies[lead]]
        move_alike = (
            all(path.lag for path in paths)
            and len({(path.lag and path.lag.steps, path.is_own_drift) for path in paths}) == 1
        )
        if not move_alike or entry.offset.terms or np.isfinite(entry.prior.support).any():
            return False
    if not any(table.parameters[row].is_of_change for row in cycles.rows):
        return all(table.forms[row].copied_row is not None for row in cycles.rows)
    return not cycles.signs and _can_be_shifted(cycles)


def _can_be_shifted(cycles: StableSet) -> bool:
    """Whether each process has a free drift of its own, from which no other drift follows."""
    table = cycles.table
    own = [row for row in cycles.rows if table.parameters[row].is_own_drift]
    own_leads = {table.forms[row].copied_row for row in own}
    terms_of_others = {term for row in cycles.rows if row not in own for term in table.forms[row].terms}
    is_complete = len(own) == sum(len(cycle.places) for cycle in cycles.cycles)
    return is_complete and None not in own_leads and own_leads.isdisjoint(terms_of_others)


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
    log_jacobian = log_shrinkage * (sum(_steps(cycles).values()) - 1) - softplus(excess)
    return _with_roots_scaled(cycles, free, log_shrinkage), log_jacobian


def before_stabilizing(cycles: StableSet, values: Floats) -> dict[int, Floats]:
    """Undo `stabilized`, given (row, ...) values. Unstable ones count as the nearest stable ones on their ray."""
    radius = np.maximum(cycles.radius(values), _LEAST_SQUARE**0.5)
    distance = np.maximum(1 - radius, _LEAST_DISTANCE) + SOFTNESS * np.logaddexp(0, -1 / SOFTNESS)
    growth = (1 - SOFTNESS * np.log(np.expm1(distance / SOFTNESS))) / radius
    return _with_roots_scaled(cycles, values, np.log(growth))


def _with_roots_scaled(cycles: StableSet, values: Any, log_factor: Any) -> dict[int, Any]:
    """Return the leads' values at which every root of A is multiplied by a factor."""
    table, scaled = cycles.table, {}
    for row, steps in _steps(cycles).items():
        if table.parameters[row].is_own_drift:
            scaled[row] = values[row] + log_factor * (1 / table.time_step)
        else:
            scaled[row] = values[row] * exp(log_factor * steps)
    return scaled


def _steps(cycles: StableSet) -> dict[int, int]:
    lags = {row: cycles.table.parameters[row].lag for row in cycles.leads}
    return {row: lag.steps for row, lag in lags.items() if lag}
