"""Random linear functions of a mixture's distribution, which together have the rank of all its cells.

Each is the mean of a product with one random score s_j for each answer. With the classes c, and the common causes u
that come before them,

    E ∏_j s_j(y_j) = E_u Σ_c P(c | u) ∏_parts E[∏_j s_j(y_j) | c, u].

The sum over c is the network's, so no table of patterns or of paths is ever written out. `class_scores.py` has the
last factor. A few fixed points stand for the normal distribution of u.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.polynomial.hermite_e import hermegauss

from bayessem.identification.class_scores import PartValues, Profile, Scores
from bayessem.identification.moments import Moment, SeenRow
from bayessem.identification.witness_values import Root, Values
from bayessem.spec.description.chains import at_occasion, unrolled
from bayessem.spec.description.class_network import Cells, Classes, ClassNetwork, NetworkSum
from bayessem.spec.description.class_parts import ClassPart, class_parts, table_of_part
from bayessem.spec.description.functions import functions_among
from bayessem.spec.description.table import Number, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import implied_moments

POINTS = {1: 7, 2: 5}  # in each of so many dimensions
_NO_VARIANCE = 1e-9

type Unit = tuple[SeenRow, ...]


def pattern_values(
    table: Table, patterns: Sequence[Moment], values: Sequence[Any], root: Root, number: Number
) -> Iterator[Any]:
    return map(Patterns(table, values, root, number).value_of, patterns)


class Patterns:
    """The value of any pattern, at one set of values of the table's rows."""

    def __init__(self, table: Table, values: Sequence[Any], root: Root, number: Number) -> None:
        self._values, self._groups = Values(table, values, root, number), dict[int, _Group]()

    def value_of(self, pattern: Moment) -> Any:
        block = pattern.node.block
        if block not in self._groups:
            self._groups[block] = _Group(self._values, block)
        return self._groups[block].mean_score(pattern.unit, str(pattern.row))


class Piece(NamedTuple):
    """Some variables in some classes: their table, its rows in the whole table, and their generic covariances."""

    table: Table
    rows: list[int]
    generic_cov: Mapping[str, Mapping[str, float]]


class Pieces:
    """A block's variables before the classes, and each other part in each combination of its classes."""

    def __init__(self, table: Table, block: int) -> None:
        self._table, self._block, self._generic = table, block, generic_values(table)
        self.network, parts = table.class_networks[table.group_of(block)], class_parts(table, block)
        # What predicts by its observed value is among the rows' covariates.
        self.handed = [name for name in parts.handed if name not in table.observed_values.values()]
        self._inputs = parts.handed
        self.before = self._piece(parts.before, (), {})
        self.within = {part: dict(self._in_each_class(part)) for part in parts.within}

    def _piece(self, names: Collection[str], inputs: Collection[str], classes: Mapping[str, int]) -> Piece:
        table, rows = table_of_part(self._table, self._block, names, inputs, classes)
        return Piece(table, rows, implied_moments(table, [self._generic[row] for row in rows], only=[0])[0].cov)

    def _in_each_class(self, part: ClassPart) -> Iterator[tuple[Classes, Piece]]:
        for classes in self.network.combinations(part.scope):
            yield classes, self._piece(part.names, self._inputs, dict(zip(part.scope, classes, strict=True)))

    @cached_property
    def linked(self) -> dict[str, set[str]]:
        """The variables with which each covaries in any class, given what is handed on."""
        linked: dict[str, set[str]] = {}
        for piece in (self.before, *(piece for by_class in self.within.values() for piece in by_class.values())):
            for name, covariances in piece.generic_cov.items():
                linked.setdefault(name, set()).update(covariances)
        return linked


class _Given(NamedTuple):
    """What the classes say of a unit, at one value of the common causes."""

    network: ClassNetwork
    chances: list[Cells]
    profiles: list[list[tuple[tuple[str, ...], dict[Classes, Profile]]]]  # by row and part, with the part's scope


class _Group:
    """`block` is that of the group's first class."""

    def __init__(self, values: Values, block: int) -> None:
        self._values, self._pieces = values, Pieces(values.table, block)
        self._before = self._with_values(self._pieces.before)
        self._within = {
            part.scope: {classes: self._with_values(piece) for classes, piece in by_class.items()}
            for part, by_class in self._pieces.within.items()
        }
        self._known: dict[tuple[Unit, int], _Given] = {}

    def _with_values(self, piece: Piece) -> PartValues:
        whole = self._values
        values = [whole.values[row] for row in piece.rows]
        return PartValues(piece.table, values, whole.root, whole.number, self._pieces.linked)

    def _inputs(self, row: SeenRow) -> dict[str | None, Any]:
        return {name: self._before.constant(x) for name, x in ((None, 1.0), *row.covariates)}

    def mean_score(self, unit: Unit, seed: str) -> Any:
        scores = [Scores(f"{seed},{place}", self._values.number) for place in range(len(unit))]
        tilts = self._tilts(unit[0], scores[0])
        total = 0
        for place, (weight, deviations) in enumerate(self._points):
            if tilts or (unit, place) not in self._known:
                shifts = {name: deviation + tilts.get(name, 0) for name, deviation in deviations.items()}
                self._known[unit, place] = self._given(unit, shifts)
            total = total + weight * _summed_over_classes(self._known[unit, place], scores)
        before = (self._before.profile(row, self._inputs(row), {}) for row in unit)
        return prod(map(Profile.mean_score, before, scores), start=total)

    def _tilts(self, row: SeenRow, scores: Scores) -> dict[str, Any]:
        """Weighting the cases by exp(t'y) moves a normal u by Cov(u, y) t. That shows how y and the classes covary."""
        cov, scales, tilts = self._before.implied.cov, self._before.scales(row), {}
        for name in self._pieces.handed:
            if terms := {("tilt", y): cov[name][y] * scale for y, scale in scales.items() if y in cov[name]}:
                tilts[name] = scores.weighted(dict(terms), centre=1) / len(scales)
        return tilts

    @cached_property
    def _points(self) -> list[tuple[Any, dict[str, Any]]]:
        """Weighted deviations of the common causes from their means."""
        names, before = self._pieces.handed, self._before
        roots = _cholesky_columns(names, before.implied.cov, self._pieces.before.generic_cov, before.root)
        return [
            (
                before.constant(weight),
                {
                    name: sum(before.constant(z) * root[name] for z, root in zip(point, roots, strict=True))
                    for name in names
                },
            )
            for weight, point in _normal_points(len(roots))
        ]

    def _given(self, unit: Unit, shifts: Mapping[str, Any]) -> _Given:
        network, inputs = self._pieces.network, list(map(self._inputs, unit))
        for of_row in inputs:
            of_row |= {name: self._before.mean(name, of_row) + shift for name, shift in shifts.items()}
        predictors = {name: inputs[0][name] for name in network.predictors}
        names = [{name: name for name in network.by_name} for _ in unit]
        if network.twins:
            predictors = {at_occasion(x, t): inputs[t][x] for x in predictors for t in range(len(unit))}
            for t, at_t in enumerate(names):
                at_t |= {name: at_occasion(name, t) for name in network.twins}
            network = unrolled(network, len(unit))
        values = self._values.values
        chances = network.chances(values.__getitem__, predictors, functions_among(values)["exp"])
        profiles = [
            [
                (
                    tuple(map(renamed.__getitem__, scope)),
                    {k: part.profile(row, of_row, {}) for k, part in parts.items()},
                )
                for scope, parts in self._within.items()
            ]
            for row, of_row, renamed in zip(unit, inputs, names, strict=True)
        ]
        return _Given(network, chances, profiles)


def _summed_over_classes(given: _Given, scores: Sequence[Scores]) -> Any:
    evidence = [
        Cells(scope, {classes: profile.mean_score(of_row) for classes, profile in by_class.items()})
        for parts, of_row in zip(given.profiles, scores, strict=True)
        for scope, by_class in parts
    ]
    of_classes = NetworkSum(given.network, given.chances, [cells for cells in evidence if cells.scope])
    return prod([*of_classes.masses, *(cells.total for cells in evidence if not cells.scope)])


def _cholesky_columns(
    names: Sequence[str], cov: Mapping[str, Mapping[str, Any]], generic: Mapping[str, Mapping[str, float]], root: Root
) -> list[dict[str, Any]]:
    """Return those of a covariance matrix that may be singular, which its `generic` values show."""

    def left_over(matrix: Mapping[str, Mapping[str, Any]], pivot: str) -> dict[str, dict[str, Any]]:
        slopes = {name: matrix[name][pivot] / matrix[pivot][pivot] for name in names}
        return {a: {b: matrix[a][b] - slopes[a] * matrix[pivot][b] for b in names} for a in names}

    cov, generic = ({a: {b: matrix[a].get(b, 0) for b in names} for a in names} for matrix in (cov, generic))
    columns = []
    for pivot in names:
        if generic[pivot][pivot] > _NO_VARIANCE:
            columns.append({name: cov[name][pivot] / root(cov[pivot][pivot]) for name in names})
            cov, generic = left_over(cov, pivot), left_over(generic, pivot)
    return columns


def _normal_points(dimensions: int) -> list[tuple[float, tuple[float, ...]]]:
    """Return weighted points for a standard normal: Gauss-Hermite's, or in many dimensions two on each axis."""
    if dimensions > max(POINTS):
        points = dimensions**0.5 * np.vstack([np.eye(dimensions), -np.eye(dimensions)])
        return [(1 / len(points), tuple(point)) for point in points.tolist()]
    nodes, weights = hermegauss(POINTS.get(dimensions, 1))
    grid = product(zip((weights / weights.sum()).tolist(), nodes.tolist(), strict=True), repeat=dimensions)
    return [(prod(weight for weight, _ in pairs), tuple(node for _, node in pairs)) for pairs in grid]
