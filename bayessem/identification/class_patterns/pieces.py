"""A group's model in pieces that have no classes, and a few points that stand for the normal causes which join them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bayessem.identification.witness_values import Root
from bayessem.spec.classes.parts import class_parts, table_of_part
from bayessem.spec.description.classes.network import Classes
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import implied_moments

POINTS = {1: 7, 2: 4}  # in each of so many dimensions
_NO_VARIANCE = 1e-9

type Covariances = Mapping[str, Mapping[str, Any]]


class Piece(NamedTuple):
    """Some variables of one level in some classes, as the first block of a `table` with these `rows` of the whole."""

    table: Table
    rows: list[int]
    generic_cov: Covariances
    shown: list[str]  # the observed variables that have no part at a lower level
    handed: Sequence[str]  # to the classes, or to other pieces


class Pieces:
    """`block` is that of a group's rows in its first class."""

    def __init__(self, table: Table, block: int) -> None:
        self._table, self._generic = table, generic_values(table)
        self.network, parts = table.class_networks[table.group_of(block)], class_parts(table, block)
        self.of_clusters = [variable.name for variable in table.classes_of_clusters]
        # What predicts by its observed value is among the rows' covariates.
        by_value = {*table.observed_values, *table.observed_values.values()}
        handed = [name for name in parts.handed if name not in by_value]
        self.before = self._piece(block, parts.before, (), {}, handed)
        self.within = {
            part.scope: {
                classes: self._piece(block, part.names, parts.handed, by_variable, ())
                for classes, by_variable in self._combinations(part.scope)
            }
            for part in parts.within
        }
        self.above = {  # each higher level as a whole, from the top down
            classes: [self._whole(number, by_variable) for number in reversed(table.blocks_above(block))]
            for classes, by_variable in self._combinations(self.of_clusters)
        }

    def _combinations(self, scope: Sequence[str]) -> Iterator[tuple[Classes, dict[str, int]]]:
        return ((classes, dict(zip(scope, classes, strict=True))) for classes in self.network.combinations(scope))

    def _whole(self, number: int, classes: Mapping[str, int]) -> Piece:
        names = [*self._table.blocks[number].observed, *self._table.blocks[number].latents]
        predictors = (name for name in self.network.predictors if name in names)
        handed = list(dict.fromkeys([*self._table.random_effects(number), *predictors]))
        return self._piece(number, names, (), classes, handed)

    def _piece(
        self,
        number: int,
        names: Collection[str],
        inputs: Collection[str],
        classes: Mapping[str, int],
        handed: Sequence[str],
    ) -> Piece:
        table, rows = table_of_part(self._table, number, names, inputs, classes)
        cov = implied_moments(table, [self._generic[row] for row in rows], only=[0])[0].cov
        shown = [name for name in table.blocks[0].observed if not self._table.below(Node(number, name))]
        return Piece(table, rows, cov, shown, handed)

    @cached_property
    def _all(self) -> list[Piece]:
        within = (piece for by_class in self.within.values() for piece in by_class.values())
        return [self.before, *within, *(piece for levels in self.above.values() for piece in levels)]

    @cached_property
    def linked(self) -> dict[str, set[str]]:
        """The variables with which each observed one covaries in any class, given what is handed on."""
        linked: dict[str, set[str]] = {}
        for piece in self._all:
            for name in piece.shown:
                linked.setdefault(name, set()).update(piece.generic_cov[name])
        return linked

    @cached_property
    def points(self) -> int:
        """The number at which each row is evaluated."""
        layers = (self.before, *next(iter(self.above.values())))
        return prod(len(normal_points(len(cholesky_columns(p, p.generic_cov, np.sqrt)))) for p in layers)

    @property
    def work(self) -> int:
        """About the number of operations for one row of one pattern."""
        within = (piece for by_class in self.within.values() for piece in by_class.values())
        of_scores = sum(len(self.linked[name]) + 8 for piece in within for name in piece.shown)
        of_classes = 8 * len(self.network.variables) * self.network.most_cells(list(filter(None, self.within)))
        return len(self.above) * self.points * (of_scores + of_classes)


def cholesky_columns(piece: Piece, cov: Covariances, root: Root) -> list[dict[str, Any]]:
    """Return those of the covariance matrix of what a piece hands on. Its generic values show where it is singular."""
    names = piece.handed

    def left_over(matrix: Covariances, pivot: str) -> Covariances:
        slopes = {name: matrix[name][pivot] / matrix[pivot][pivot] for name in names}
        return {a: {b: matrix[a][b] - slopes[a] * matrix[pivot][b] for b in names} for a in names}

    def dense(matrix: Covariances) -> Covariances:
        return {a: {b: matrix[a].get(b, 0) for b in names} for a in names}

    cov, generic, columns = dense(cov), dense(piece.generic_cov), []
    for pivot in names:
        if generic[pivot][pivot] > _NO_VARIANCE:
            columns.append({name: cov[name][pivot] / root(cov[pivot][pivot]) for name in names})
            cov, generic = left_over(cov, pivot), left_over(generic, pivot)
    return columns


def normal_points(dimensions: int) -> list[tuple[float, tuple[float, ...]]]:
    """Return weighted points for a standard normal: Gauss-Hermite's, or in many dimensions two on each axis."""
    if dimensions > max(POINTS):
        points = dimensions**0.5 * np.vstack([np.eye(dimensions), -np.eye(dimensions)])
        return [(1 / len(points), tuple(point)) for point in points.tolist()]
    nodes, weights = hermegauss(POINTS.get(dimensions, 1))
    grid = product(zip((weights / weights.sum()).tolist(), nodes.tolist(), strict=True), repeat=dimensions)
    return [(prod(weight for weight, _ in pairs), tuple(node for _, node in pairs)) for pairs in grid]
