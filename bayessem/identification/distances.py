"""What a set of moments says of its design in time."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from bayessem.identification.moments import Moment, Witness
from bayessem.identification.series_rows import grid_step
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Table

FINEST_GRID = 0.5  # in median intervals; on a finer grid the intervals count as unequal


def at_one_time(moments: Sequence[Moment]) -> list[Moment]:
    return [moment for moment in moments if moment.witness is None or moment.witness.apart is None]


def over_time(moments: Sequence[Moment]) -> list[Moment]:
    return [moment for moment, _, _ in _apart(moments)]


def _apart(moments: Sequence[Moment]) -> list[tuple[Moment, Witness, float]]:
    return [(m, m.witness, m.witness.apart) for m in moments if m.witness and m.witness.apart is not None]


def distances_in(moments: Sequence[Moment], block: int) -> dict[tuple[str, str], set[float]]:
    """Return how long after a second variable a first one is seen, for the pairs of a block that have any."""
    distances = defaultdict(set)
    for moment, _, distance in _apart(moments):
        if moment.node.block == block:
            distances[moment.node.name, moment.other].add(distance)
    return dict(distances)


def trends_in(moments: Sequence[Moment]) -> tuple[str, ...]:
    """Return the covariates of the covariances that grow in step with the time."""
    rates = defaultdict(list)
    for _, witness, distance in _apart(moments):
        for (name, later), (_, earlier) in zip(witness.first, witness.second, strict=True):
            if later != earlier and distance:
                rates[str(name)].append((later - earlier) / distance)
    return tuple(name for name, found in rates.items() if len(found) > 1 and np.allclose(found, found[0]))


def equal_interval(table: Table, moments: Sequence[Moment]) -> float | None:
    """Return the interval of which all others are multiples, unless it is far shorter than the typical one."""
    step = grid_step(np.array([distance for _, _, distance in _apart(moments)]))
    return step if step >= FINEST_GRID * table.time_step * (1 - 1e-6) else None


def cycling_processes(table: Table, block: int) -> list[list[str]]:
    """Return the sets of processes that act on each other's change in a circle. Only these can oscillate."""
    causes: dict[str, list[str]] = {name: [] for name in table.blocks[block].processes}
    for _, path in table.given_slopes.paths:
        if path.block == block and path.is_of_change and path.lag:
            causes[path.target_variable.name].append(path.lag.variable)
    return [loop for loop in loops_in_order(causes) if len(loop) > 1]


def may_have_aliases(table: Table, moments: Sequence[Moment]) -> bool:
    """Whether a cycle could turn further between two occasions, by whole turns that these do not show."""
    can_oscillate = any(cycling_processes(table, block) for block in table.lowest_blocks)
    return can_oscillate and equal_interval(table, moments) is not None
