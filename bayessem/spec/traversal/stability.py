"""The region in which fixed lagged effects are stable, so that a series has a stationary distribution.

The state moves by s[t + 1] = A s[t] + noise, which is stable if the spectral radius of A is below 1. That restricts the
coefficients as a whole, and a single one may exceed 1. Only the lags that lead back to themselves matter, so A splits
into cycles. A cycle with a random coefficient is not restricted, and nor is one whose coefficients are all fixed.

In continuous time A is exp(F t), which is stable if all eigenvalues of the drift F have negative real parts.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.paths import loops_in_order, reached, unrelated_sets
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.diffusion import exponential
from bayessem.spec.traversal.dynamics import Matrix, transition_of
from bayessem.spec.traversal.moments import as_array
from bayessem.spec.traversal.recursion import Recursion
from bayessem.spec.traversal.square_matrices import part_of

UNIT_ROOT_MARGIN = 1e-4  # an equality may impose a unit root, whose computed radius is a little over 1


class Cycle(NamedTuple):
    recursion: Recursion
    places: list[int]  # in the block's state
    rows: list[int]  # the lagged paths that lie on it


@dataclass(frozen=True)
class StableSet:
    """Cycles that share a parameter, as equalities across groups make them."""

    table: Table
    cycles: Sequence[Cycle]

    @cached_property
    def rows(self) -> list[int]:
        return [row for cycle in self.cycles for row in cycle.rows]

    @cached_property
    def leads(self) -> list[int]:
        """The independent rows from which those follow."""
        return list(dict.fromkeys(term for row in self.rows for term in self.table.forms[row].terms))

    @cached_property
    def signs(self) -> dict[int, int]:
        """The sign of each of the leads, if the region is where they have these signs. Otherwise it is empty."""
        by_cycle = [_signs_of(cycle) for cycle in self.cycles]
        needed = {(self.table.forms[row].copied_row, sign) for signs in by_cycle for row, sign in signs.items()}
        signs = {lead: sign for lead, sign in needed if lead is not None}
        return signs if all(by_cycle) and len(signs) == len(needed) else {}

    def matrices(self, value_of: Callable[[int], Any]) -> list[Matrix]:
        """Return each cycle's part of A. Of the other lagged paths, no value is asked for."""
        return [_carry(cycle, value_of) for cycle in self.cycles]

    def radius(self, values: Floats) -> Floats:
        """Return the largest spectral radius, at (row, ...) values."""
        matrices = [as_array(matrix, values.shape[1:]) for matrix in self.matrices(values.__getitem__)]
        return np.max([np.abs(np.linalg.eigvals(np.nan_to_num(matrix))).max(axis=-1) for matrix in matrices], axis=0)


def stable_sets(table: Table) -> list[StableSet]:
    blocks = [number for number, block in enumerate(table.blocks) if block.lags]
    cycles = [cycle for number in blocks for cycle in _fixed_cycles(Recursion(table, number))]
    leads = [StableSet(table, [cycle]).leads for cycle in cycles]
    return [StableSet(table, [cycles[place] for place in places]) for places in unrelated_sets(leads)]


def _fixed_cycles(recursion: Recursion) -> Iterator[Cycle]:
    """Yield those with a free coefficient and no random one. Values with no special relation show the pattern of A."""
    table, lags = recursion.table, recursion.lags
    values = generic_values(table)

    def carry_at(effect: float) -> Floats:
        above = dict.fromkeys(recursion.from_above, effect)
        return np.array(recursion.drift(values, above) or transition_of(recursion, values, above).carry)

    carry, in_another_person = carry_at(0.31), carry_at(0.73)
    is_linked = np.abs(carry) > 1e-12
    for places in loops_in_order({place: np.flatnonzero(line).tolist() for place, line in enumerate(is_linked)}):
        cells = np.ix_(places, places)
        members = [lags[place] for place in places]
        variables = {lag.driver for lag in members}
        upstream = variables.union(*(reached(name, recursion.causes) for name in variables))
        rows = [
            row
            for row, path in table.paths
            if path.block == recursion.number and path.lag in members and path.lhs in upstream
        ]
        is_fixed = np.allclose(carry[cells], in_another_person[cells], rtol=1e-9, atol=1e-12)
        if is_linked[cells].any() and is_fixed and not table.constants.keys() >= {*rows}:
            yield Cycle(recursion, sorted(places), rows)


def _carry(cycle: Cycle, value_of: Callable[[int], Any]) -> Matrix:
    """A depends on the paths alone, so the other rows take any values that are valid."""
    recursion = cycle.recursion
    values: list[Any] = [float(parameter.kind == "variances") for parameter in recursion.table.parameters]
    for row, path in recursion.table.paths:
        if path.block == recursion.number and (row in cycle.rows or not path.lag):
            values[row] = value_of(row)
    above = dict.fromkeys(recursion.from_above, 0.0)
    if drift := recursion.drift(values, above):
        return exponential(part_of(drift, cycle.places), recursion.table.time_step)
    return part_of(transition_of(recursion, values, above).carry, cycle.places)


def _signs_of(cycle: Cycle) -> dict[int, int]:
    """Return the signs that make a drift stable, by row, where signs alone decide that.

    They do for one process, and for an oscillator F = [[0, c], [a, b]] with a fixed c, which needs b < 0 and a c < 0.
    """
    table = cycle.recursion.table
    paths = {row: table.parameters[row] for row in cycle.rows}
    own = [row for row, path in paths.items() if path.is_own_drift]
    fixed = [row for row in paths if row in table.constants]
    if len(own) != 1 or own == fixed:
        return {}
    if len(cycle.places) == 1:
        return {own[0]: -1}
    if len(cycle.places) == 2 and len(fixed) == 1:
        (restoring,) = set(paths) - {*own, *fixed}
        return {own[0]: -1, restoring: -int(np.sign(table.constants[fixed[0]]))}
    return {}
