"""Orders of the classes that leave a model as it was."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.description.membership import share_name
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import completed, generic_values
from bayessem.spec.priors.default_priors import Assignment

type Orders = NDArray[np.intp]  # (draw, new class): the old class that takes each place


def rows_by_class(table: Table) -> NDArray[np.intp]:
    """Return the (parameter, class) rows."""
    lines: dict[str, list[int]] = {}
    for row, parameter in enumerate(table.parameters):
        lines.setdefault(parameter.stem, []).append(row)
    return np.array(list(lines.values()))


def membership_of(table: Table) -> tuple[NDArray[np.intp], list[str]]:
    """Return the (class, coefficient) rows of the log odds, with the intercept first, and the predictors."""
    rows = np.reshape([row for row, _ in table.of_kind("memberships")], (table.classes, -1))
    return rows, [table.parameters[row].rhs for row in rows[0, 1:]]


def differing_rows(table: Table) -> NDArray[np.intp]:
    lines = rows_by_class(table)
    return lines[[any(table.forms[row] != table.forms[line[0]] for row in line) for line in lines]]


def reordered(table: Table, values: Floats, orders: Orders) -> Floats:
    """Return (row, draw) values with the classes in a new order, and measured from the new last one."""
    lines, result = rows_by_class(table), np.empty_like(values)
    result[lines] = np.take_along_axis(values[lines], orders.T[None], axis=1)
    line_of = {int(line[0]): line for line in lines}
    for line in (line for first, line in line_of.items() if table.parameters[first].kind == "memberships"):
        result[line] -= result[line[-1]]
    parents = {node: [p.source for _, p in paths] for node, paths in table.paths_to.items() if not node.block}
    shifts: dict[Node, Floats] = {}
    for node in (node for loop in loops_in_order(parents) for node in loop if node in table.intercept_rows):
        paths = (row for row, p in enumerate(table.parameters) if p.is_path and p.target == node and p.source in shifts)
        inherited = sum(result[line_of[row]] * shifts[table.parameters[row].source] for row in paths)
        intercepts = line_of[table.intercept_rows[node]]
        for row in table.threshold_rows.get(node, ()):
            result[line_of[row]] -= inherited
        result[intercepts] += 0 if node in table.threshold_rows else inherited
        if node in table.latents and intercepts[-1] in table.constants:
            shifts[node] = result[intercepts[-1]] - table.constants[intercepts[-1]]
            result[intercepts] -= shifts[node]
    return result


def exchangeable_classes(
    table: Table, priors: Mapping[int, Assignment], defaults: Mapping[int, Assignment]
) -> list[list[int]]:
    """Return the sets of classes that no fixed value, equality, inequality or prior tells apart."""
    values, lines, sets = np.array(generic_values(table))[:, None], differing_rows(table), list(range(table.classes))
    for pair in combinations(range(table.classes), 2):
        order = np.arange(table.classes)
        order[list(pair)] = pair[::-1]
        swapped = reordered(table, values, order[None])
        if np.allclose(swapped, completed(table, swapped)) and all(
            _are_alike(line, pair, table.bounded_rows, priors, defaults) for line in lines.tolist()
        ):
            sets[pair[1]] = sets[pair[0]]
    return [[k for k in range(table.classes) if sets[k] == first] for first in dict.fromkeys(sets)]


def _are_alike(
    line: Sequence[int],
    pair: Sequence[int],
    bounded: Collection[int],
    priors: Mapping[int, Assignment],
    defaults: Mapping[int, Assignment],
) -> bool:
    rows = [line[k] for k in pair]
    stated = {priors[row].prior if priors[row] != defaults[row] else None for row in rows if row in priors}
    is_reference = any(row not in priors for row in rows)
    is_lopsided = is_reference and any(prior and not prior.is_symmetric for prior in stated)
    return len(stated) < 2 and not is_lopsided and not any(row in bounded for row in rows)


def largest_first(table: Table, sets: Sequence[Sequence[int]], values: Floats) -> Floats:
    """Return (row, draw) values in the one order that ranks each set of classes by its mean share."""
    order = np.arange(table.classes)
    for own in (own for own in sets if len(own) > 1):
        few = values[:, :: max(values.shape[1] // 200, 1)]
        sizes = [np.mean(table.on_arrays(table.expression(share_name(k)), few)) for k in own]
        order[list(own)] = np.array(own)[np.argsort(np.negative(sizes), kind="stable")]
    is_same = (order == np.arange(table.classes)).all()
    return values if is_same else completed(table, reordered(table, values, np.tile(order, (values.shape[1], 1))))
