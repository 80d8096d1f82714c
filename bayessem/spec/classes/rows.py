"""The rows that belong to each class variable, and their values once its classes are put in another order.

Log odds, a parent's effects and factor means are measured from the last class, and so from the new last one.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.description.classes.variables import ClassVariable, Term
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table

type Rows = NDArray[np.intp]
type Orders = NDArray[np.intp]  # (draw, new class): the old class that takes each place. One may serve all draws.


class Classifier(NamedTuple):
    """A class variable in one group."""

    group: int
    variable: str


class Effects(NamedTuple):
    """A parent's effects on its children's log odds. `rows` is (coefficient, class), for all classes but the last."""

    in_last_class: Rows
    rows: Rows

    def in_each_class(self, values: Floats) -> Floats:
        """Return the (coefficient, class, draw) values that the children's coefficients have."""
        in_last_class = values[self.in_last_class][:, None]
        return np.concatenate([in_last_class + values[self.rows], in_last_class], axis=1)


class RandomLogOdds(NamedTuple):
    """One block's (variable, class) rows of their covariances, for all classes but the last."""

    among: Rows
    with_others: Rows
    is_whole: bool  # whether these rows are all that the model says of them, and no class lacks one

    def reorder(self, values: Floats, order: Orders) -> None:
        def in_order(against_last: Floats) -> Floats:
            of_all = np.concatenate([against_last, 0 * against_last[:, :1]], axis=1)
            return _against_last(np.take_along_axis(of_all, order.T[None], axis=1))

        values[self.with_others] = in_order(values[self.with_others])
        values[self.among] = in_order(in_order(values[self.among]).swapaxes(0, 1)) if self.is_whole else np.nan


def _random_log_odds(table: Table, block: int, names: Sequence[str]) -> RandomLogOdds:
    spreads = ((row, p) for row, p in table.of_kind("variances", "covariances") if p.block == block)
    row_of = {ends: row for row, p in spreads for ends in ((p.lhs, p.rhs), (p.rhs, p.lhs))}
    others = dict.fromkeys(first for first, second in row_of if second in names and first not in names)
    rows = np.array([[row_of.get((other, name), -1) for name in names] for other in (*names, *others)])
    has_paths = any(table.paths_to[node] or table.paths_from[node] for node in (Node(block, name) for name in names))
    return RandomLogOdds(rows[: len(names)], rows[len(names) :], bool((rows >= 0).all()) and not has_paths)


def _against_last(by_class: Floats) -> Floats:
    return by_class[:, :-1] - by_class[:, -1:]


class ClassRows:
    """A `line` is one parameter's row in each class."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.counts = {
            Classifier(group, variable.name): variable.count
            for group in range(len(table.groups))
            for variable in table.class_variables
        }

    def variable(self, classifier: Classifier) -> ClassVariable:
        return self.table.class_networks[classifier.group].by_name[classifier.variable]

    def now(self, classifier: Classifier) -> Classifier:
        """Return the variable of a chain whose lag this is, or else this one."""
        return classifier._replace(variable=self.variable(classifier).written_name)

    def is_mover(self, classifier: Classifier) -> bool:
        """Whether its classes are the movers and the stayers, whom the model itself tells apart."""
        return classifier.variable == self.table.class_networks[0].mover

    def classifier_of(self, row: int) -> Classifier | None:
        """Return the one on whose class a row's value depends."""
        variable = self.table.varies_with(row)
        return Classifier(self.table.group_of(self.table.parameters[row].block), variable) if variable else None

    @cached_property
    def lines(self) -> Mapping[Classifier, Rows]:
        """The (parameter, class) rows of what differs by class, but for the log odds."""
        lines: dict[Classifier, list[tuple[int, ...]]] = defaultdict(list)
        for line in dict.fromkeys(self.table.in_all_classes):
            if self.table.parameters[line[0]].kind != "memberships" and (classifier := self.classifier_of(line[0])):
                lines[classifier].append(line[: self.counts[classifier]])
        return {key: np.array(lines[key], np.intp).reshape(-1, count) for key, count in self.counts.items()}

    @cached_property
    def log_odds(self) -> Mapping[Classifier, Rows]:
        """The (coefficient, class) rows of the log odds, with the intercept first."""
        lines = {key: [self.table.in_all_classes[term.row] for term in self._terms(key)] for key in self.counts}
        return {key: np.array(lines[key], np.intp).reshape(-1, count) for key, count in self.counts.items()}

    def _terms(self, classifier: Classifier) -> list[Term]:
        """Return those of the first class. A variable with one class has none."""
        by_class = self.table.class_networks[classifier.group].terms[classifier.variable]
        return sorted(by_class[0] if by_class else (), key=lambda term: bool(term.given or term.predictor))

    @cached_property
    def effects(self) -> Mapping[Classifier, Effects]:
        """Those of each variable as a parent."""
        by_parent: dict[Classifier, dict[int, list[int]]] = {key: defaultdict(list) for key in self.counts}
        for child in self.counts:
            lines = {(term.predictor, term.given): self.table.in_all_classes[term.row] for term in self._terms(child)}
            for (predictor, given), line in lines.items():
                for parent, _ in given:
                    in_last_class = lines[predictor, tuple(pair for pair in given if pair[0] != parent)]
                    for base, row in zip(in_last_class, line, strict=True):
                        by_parent[child._replace(variable=parent)][base].append(row)
        return {
            key: Effects(
                np.array([*by_parent[key]], np.intp),
                np.array([*by_parent[key].values()], np.intp).reshape(len(by_parent[key]), count - 1),
            )
            for key, count in self.counts.items()
        }

    @cached_property
    def random_log_odds(self) -> Mapping[Classifier, list[RandomLogOdds]]:
        """Those of each block that has them."""
        table, found = self.table, dict[Classifier, list[RandomLogOdds]]()
        for key in self.counts:
            names, numbers = self.variable(key).random_log_odds, table.blocks_of_group(key.group)
            blocks = (number for number in numbers if names and names[0] in table.blocks[number].latents)
            found[key] = [_random_log_odds(table, number, names) for number in blocks]
        return found

    def reordered(self, values: Floats, orders: Mapping[Classifier, Orders]) -> Floats:
        """Return (row, draw) values with these variables' classes in a new order, and measured from the last ones.

        The table's equalities hold in the result only if they allow the orders.
        """
        result = values.copy()
        for classifier, order in orders.items():
            places, effects = order.T[None], self.effects[classifier]
            for lines in (self.lines[classifier], self.log_odds[classifier]):
                result[lines] = np.take_along_axis(result[lines], places, axis=1)
            in_each_class = np.take_along_axis(effects.in_each_class(result), places, axis=1)
            result[effects.in_last_class] = in_each_class[:, -1]
            result[effects.rows] = _against_last(in_each_class)
            for in_block in self.random_log_odds[classifier]:
                in_block.reorder(result, order)
        for lines in self.log_odds.values():
            result[lines] -= result[lines[:, -1:]]
        copies, originals = self._copies
        result[copies] = result[originals]
        self._move_origins(result)
        return result

    @cached_property
    def _copies(self) -> tuple[list[int], list[int]]:
        """The rows that only repeat a variable's last class, and the rows of that class."""
        last_rows = (row for lines in self.lines.values() for row in lines[:, -1].tolist())
        pairs = [(copy, row) for row in last_rows for copy in self.table.in_all_classes[row] if copy > row]
        return [copy for copy, _ in pairs], [row for _, row in pairs]

    def _move_origins(self, values: Floats) -> None:
        """A factor's mean is fixed in the last class. Moving its origin there moves all that depends on it."""
        table, shifts = self.table, dict[Node, Floats]()
        for node, paths in self._paths_in_order.items():
            for path in paths:
                if (source := table.parameters[path].source) in shifts:
                    self._pass_on(values, path, shifts[source])
            if node not in table.latents or node not in table.intercept_rows:
                continue
            means = list(table.in_all_classes[table.intercept_rows[node]])
            if means[-1] in table.constants:
                shift = values[means[-1]] - table.constants[means[-1]]
            else:
                shift = next((shifts[other] for other in self._with_its_origin(node) if other in shifts), 0 * values[0])
            if shift.any():
                values[means] -= shift
                shifts[node] = shift
                if any(node.name in parts for parts in table.products.values()):
                    values[means] = np.nan  # a product's origin cannot follow

    def _pass_on(self, values: Floats, path: int, shift: Floats) -> None:
        """Make up, in its target's location, for a shift in the origin of a path's source."""
        table, target = self.table, self.table.parameters[path].target
        located = [target, *table.above(target)][-1]
        rows = table.threshold_rows.get(target) or self._location_rows(located)
        change = values[list(table.in_all_classes[path])] * (-shift if target in table.threshold_rows else shift)
        if rows and all(table.varies_with(path) in (None, table.parameters[row].class_variable) for row in rows):
            values[np.array([table.in_all_classes[row] for row in rows])] += change
        else:  # no value of the location would do
            values[path] = np.nan

    def _location_rows(self, node: Node) -> list[int]:
        """Return a variable's thresholds, or else its intercept, if it has one."""
        intercepts = self.table.intercept_rows
        return self.table.threshold_rows.get(node) or ([intercepts[node]] if node in intercepts else [])

    @cached_property
    def _paths_in_order(self) -> Mapping[Node, list[int]]:
        """The first classes' variables in causal order, each with the paths that lead to it in any class."""
        table = self.table
        paths: dict[Node, list[int]] = {n: [] for n in table.paths_to if table.blocks[n.block].latent_class == 1}
        for row in dict.fromkeys(table.in_all_classes[row][0] for row, _ in table.paths):
            paths[table.parameters[row].target].append(row)
        sources = {node: [table.parameters[row].source for row in rows] for node, rows in paths.items()}
        return {node: paths[node] for loop in loops_in_order(sources) for node in loop}

    def _with_its_origin(self, factor: Node) -> Iterator[Node]:
        """Yield the factors of other groups or waves whose indicators share a location with this one's."""
        table = self.table
        for _, loading in table.paths_from[factor]:
            for row in self._location_rows(loading.target):
                for other in table.equal_to(row):
                    yield from (path.source for _, path in table.paths_to[table.parameters[other].target])
