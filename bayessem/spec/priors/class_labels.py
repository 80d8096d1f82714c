"""Orders of the classes that leave a model as it was."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.description.functions import ON_ARRAYS
from bayessem.spec.description.membership import share_name
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import completed, generic_values
from bayessem.spec.priors.default_priors import Assignment

type Orders = NDArray[np.intp]  # (draw, new class): the old class that takes each place


def rows_by_class(table: Table) -> NDArray[np.intp]:
    """Return the (parameter, class) rows."""
    return np.array([line for line in dict.fromkeys(table.in_all_classes) if len(line) == table.classes])


def membership_of(table: Table) -> tuple[NDArray[np.intp], list[str]]:
    """Return the (class, coefficient) rows of the log odds, with the intercept first, and the predictors."""
    rows = np.reshape([row for row, _ in table.of_kind("memberships")], (table.classes, -1))
    return rows, [table.parameters[row].rhs for row in rows[0, 1:]]


def differing_rows(table: Table) -> NDArray[np.intp]:
    """Return the (parameter, class) rows of what is not equal in all classes."""
    lines = rows_by_class(table)
    return lines[[table.varies_with(line[0]) is not None for line in lines]]


def reordered(table: Table, values: Floats, orders: Orders) -> Floats:
    """Return (row, draw) values with the classes in a new order, and measured from the new last one."""
    lines, result = rows_by_class(table), np.empty_like(values)
    result[lines] = np.take_along_axis(values[lines], orders.T[None], axis=1)
    in_all_classes = {int(line[0]): line for line in lines}  # by the first class's row
    for first, line in in_all_classes.items():
        if table.parameters[first].kind == "memberships":
            result[line] -= result[line[-1]]

    # A factor's mean is fixed in the last class. Moving its origin there moves all that depends on it.
    parents = {node: [p.source for _, p in paths] for node, paths in table.paths_to.items() if node.block == 0}
    in_order = [node for loop in loops_in_order(parents) for node in loop if node in table.intercept_rows]
    shifts: dict[Node, Floats] = {}
    for node in in_order:
        paths = {row: p for row, p in enumerate(table.parameters) if p.is_path and p.target == node}
        inherited = sum(
            result[in_all_classes[row]] * shifts[p.source] for row, p in paths.items() if p.source in shifts
        )
        intercepts = in_all_classes[table.intercept_rows[node]]
        if node in table.threshold_rows:
            for row in table.threshold_rows[node]:
                result[in_all_classes[row]] -= inherited
        else:
            result[intercepts] += inherited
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
    thinned = values[:, :: max(values.shape[1] // 200, 1)]
    for classes in sets:
        if len(classes) > 1:
            names = list(map(share_name, classes))
            with np.errstate(all="ignore"):
                by_name = table.evaluate_definitions(thinned.__getitem__, ON_ARRAYS, np.float64, names)
            shares = [np.mean(by_name[name]) for name in names]
            order[list(classes)] = np.array(classes)[np.argsort(np.negative(shares), kind="stable")]
    is_same = (order == np.arange(table.classes)).all()
    return values if is_same else completed(table, reordered(table, values, np.tile(order, (values.shape[1], 1))))
