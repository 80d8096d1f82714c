"""The graph that a table's paths make: what reaches what, and its feedback loops."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.statements import Lag


def reached[T: Hashable](start: T, neighbours: Mapping[T, Iterable[T]]) -> set[T]:
    """Return all that lies one step or more from `start`."""
    visited, pending = set[T](), [start]
    while pending:
        new = set(neighbours[pending.pop()]) - visited
        visited |= new
        pending += new
    return visited


def lagged_paths(table: Table, block: int) -> list[tuple[int, Parameter, Lag]]:
    """Return a block's paths from an earlier occasion, each with its row and its lag."""
    return [(row, path, path.lag) for row, path in table.paths if path.block == block and path.lag]


def through_observed_values(table: Table) -> Table:
    """Return the table in which a path from an observed value starts at its variable, so that routes pass through."""
    if not table.observed_values:
        return table
    return replace(table, parameters=tuple(replace(p, by_value=False) for p in table.parameters))


def descendants_of(table: Table) -> dict[Node, set[Node]]:
    children = {node: [path.target for _, path in paths] for node, paths in table.paths_from.items()}
    return {node: reached(node, children) for node in children}


def loops_in_order[T: Hashable](parents: Mapping[T, Iterable[T]]) -> list[list[T]]:
    """Group the nodes into feedback loops, most of them single nodes, with causes before their effects."""
    reach = {node: {node} | reached(node, parents) for node in parents}
    loops: dict[frozenset[T], list[T]] = {}
    for node in sorted(parents, key=lambda node: len(reach[node])):
        loops.setdefault(frozenset(reach[node]), []).append(node)
    return list(loops.values())


def unrelated_sets[T: Hashable](members: Sequence[Iterable[T]]) -> list[list[int]]:
    """Group the places of some collections, so that those which share a member are together."""
    groups: dict[frozenset[T], list[int]] = {}  # by all their members
    for place, collection in enumerate(map(frozenset, members)):
        touching = [others for others in groups if not others.isdisjoint(collection)]
        places = [other for others in touching for other in groups.pop(others)]
        groups[collection.union(*touching)] = [*places, place]
    return list(groups.values())


def loops_of(table: Table) -> list[list[Node]]:
    """Return the feedback loops."""
    parents = {node: [path.source for _, path in paths] for node, paths in table.paths_to.items()}
    return [loop for loop in loops_in_order(parents) if len(loop) > 1]


def is_unstable(table: Table, loop: Sequence[Node], values: Sequence[Floats] | Floats) -> Any:
    """Return, for each draw, whether a shock would grow as it goes round the loop."""
    paths = np.zeros((*values[0].shape, len(loop), len(loop)))
    for row, path in table.paths:
        if path.source in loop and path.target in loop:
            paths[..., loop.index(path.target), loop.index(path.source)] += values[row]
    return np.abs(np.linalg.eigvals(paths)).max(axis=-1) >= 1


def item_loadings(table: Table) -> list[Parameter]:
    """Return the loadings of the ordinal items that have a residual, but for those that a small-variance prior adds."""
    return [
        path
        for _, path in table.core.given_slopes.paths
        if path.op == "=~" and not path.column and path.rhs in table.categories
        if table.constants.get(table.variance_rows[table.parts_of(path.target)[0]]) != 0
    ]
