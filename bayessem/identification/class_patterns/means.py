"""Random linear functions of a mixture's distribution, which together have the rank of all its cells.

Each is the mean of a product with one random score s_j for each answer. For a row or a series, with the classes c and
the common causes u that come before them,

    E ∏_j s_j(y_j) = E_u Σ_c P(c | u) ∏_parts E[∏_j s_j(y_j) | c, u].

The sum over c is the network's, so no table of patterns or of paths is ever written out. For a cluster, the product of
this over its rows is averaged in turn over the cluster's classes and effects. `scores.py` has the last factor,
and a few fixed points stand for each normal distribution.
"""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

from bayessem.identification.class_patterns.dependence import dependence_in
from bayessem.identification.class_patterns.pieces import Piece, Pieces
from bayessem.identification.class_patterns.scores import PieceValues, Profile, Scores
from bayessem.identification.moments import Moment, SeenRow
from bayessem.identification.witness_values import Root, Values
from bayessem.spec.description.classes.chains import at_occasion, unrolled
from bayessem.spec.description.classes.network import Cells, Classes, ClassNetwork, NetworkSum
from bayessem.spec.description.classes.variables import above_name
from bayessem.spec.description.functions import functions_among
from bayessem.spec.description.table import Number, Table


def pattern_values(
    table: Table, patterns: Sequence[Moment], values: Sequence[Any], root: Root, number: Number
) -> Iterator[Any]:
    return map(PatternValues(table, values, root, number).value_of, patterns)


class PatternValues:
    """The value of any pattern, at one set of values of the table's rows."""

    def __init__(self, table: Table, values: Sequence[Any], root: Root, number: Number) -> None:
        self._values, self._groups = Values(table, values, root, number), dict[int, _Group]()

    def value_of(self, pattern: Moment) -> Any:
        block, number = pattern.node.block, self._values.number
        if block not in self._groups:
            self._groups[block] = _Group(self._values, block)
        rows = [_Scored(row, Scores(f"{pattern.row},{place}", number)) for place, row in enumerate(pattern.unit)]
        return self._groups[block].mean_score(rows)


class _Scored(NamedTuple):
    row: SeenRow
    scores: Scores


class _Above(NamedTuple):
    """What the higher levels hand down. The `key` is the same whenever they hand down the same."""

    classes: Mapping[str, int]
    effects: Mapping[str, Any]
    key: Hashable


class _Given(NamedTuple):
    """What the classes say of a row or a series, at one value of all their causes."""

    network: ClassNetwork
    chances: list[Cells]
    profiles: list[dict[tuple[str, ...], dict[Classes, Profile]]]  # by row, scope and classes
    of_cluster: Any  # the probability of the cluster's classes


class _Group:
    """`block` is that of the group's rows in its first class."""

    def __init__(self, values: Values, block: int) -> None:
        self._values, self._pieces = values, Pieces(values.table, block)
        self._network, self._before = self._pieces.network, self._with_values(self._pieces.before)
        self._within = {
            scope: {classes: self._with_values(piece) for classes, piece in by_class.items()}
            for scope, by_class in self._pieces.within.items()
        }
        self._dependence, self._unrolled = dependence_in(values.table), cache(partial(unrolled, self._network))
        self._known: dict[Hashable, _Given] = {}

    @cached_property
    def _higher(self) -> dict[Classes, list[PieceValues]]:
        return {classes: list(map(self._with_values, levels)) for classes, levels in self._pieces.above.items()}

    def _with_values(self, piece: Piece) -> PieceValues:
        whole = self._values
        values = [whole.values[row] for row in piece.rows]
        return PieceValues(piece.table, values, whole.root, whole.number, piece, self._pieces.linked)

    def mean_score(self, rows: Sequence[_Scored]) -> Any:
        total = 0
        for classes, levels in self._higher.items():
            above = _Above(dict(zip(self._pieces.of_clusters, classes, strict=True)), {}, classes)
            total = total + self._of_unit(levels, rows, above, is_first=True)
        return total

    def _of_unit(self, levels: Sequence[PieceValues], rows: Sequence[_Scored], above: _Above, is_first: bool) -> Any:
        """`levels` start with the unit's own. A cluster's first row brings the probability of the cluster's classes."""
        if not levels:
            return self._of_case(rows, above, is_first)
        (level, *lower), (row, scores), total = levels, rows[0], 0
        for weight, key, effects in level.points(row, scores):
            summed = {name: above.effects.get(name, 0) + effect for name, effect in effects.items()}
            handed = _Above(above.classes, {**above.effects, **summed}, (above.key, key))
            units = enumerate(self._units_within(rows, lower))
            total = total + prod(
                (self._of_unit(lower, its, handed, is_first and not k) for k, its in units), start=weight
            )
        return total * scores.mean_in(level.profile(row, {}, above.effects))

    def _units_within(self, rows: Sequence[_Scored], levels: Sequence[PieceValues]) -> list[Sequence[_Scored]]:
        if levels:
            return [list(members) for _, members in groupby(rows, lambda scored: scored.row.subcluster)]
        return self._dependence.summed_together(rows)

    def _of_case(self, rows: Sequence[_Scored], above: _Above, is_first: bool) -> Any:
        """Return the mean score of a row, or of the rows of a series."""
        seen, total = tuple(row for row, _ in rows), 0
        for weight, key, causes in self._before.points(*rows[0]):
            if (seen, above.key, key) not in self._known:
                self._known[seen, above.key, key] = self._given(seen, causes, above)
            given = self._known[seen, above.key, key]
            total = total + weight * _summed_over_classes(given, rows) * (given.of_cluster if is_first else 1)
        return prod((s.mean_in(self._before.profile(row, {}, above.effects)) for row, s in rows), start=total)

    def _given(self, rows: Sequence[SeenRow], causes: Mapping[str, Any], above: _Above) -> _Given:
        """The rows are taken as waves in wide format. Unless they are those of a series, there is one."""
        network, values = self._unrolled(len(rows)), self._values.values
        effects = {key: value for name, value in above.effects.items() for key in (name, above_name(name))}
        inputs = [{**effects, **self._before.covariates(row), **causes} for row in rows]
        predictors = _in_wide_format(self._network, network, inputs)
        names = [{name: at_occasion(name, t) for name in self._network.twins} for t in range(len(rows))]
        chances, of_cluster = network.chances(values.__getitem__, predictors, functions_among(values)["exp"]), 1
        for place, variable in enumerate(network.variables):
            if variable.name in above.classes:
                scope, numbers = chances[place]
                of_cluster = numbers[tuple(above.classes[name] for name in scope)] * of_cluster
                chances[place] = Cells((variable.name,), {(above.classes[variable.name],): 1})
        profiles = [
            {
                tuple(renamed.get(name, name) for name in scope): {
                    classes: piece.profile(row, causes, above.effects) for classes, piece in by_class.items()
                }
                for scope, by_class in self._within.items()
            }
            for row, renamed in zip(rows, names, strict=True)
        ]
        return _Given(network, chances, profiles, of_cluster)


def _in_wide_format(chain: ClassNetwork, network: ClassNetwork, inputs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Return the predictors of a chain's unrolled `network`, given those of each occasion."""
    predictors = {at_occasion(x, t): of_row[x] for x in chain.predictors for t, of_row in enumerate(inputs)}
    of_a_step = [chain.by_name[name] for name in chain.twins]
    originals = [*chain.at_first_occasion.variables, *of_a_step * (len(inputs) - 1)]
    for variable, original in zip(network.variables, originals, strict=True):
        for name, effect in zip(variable.random_log_odds, original.random_log_odds, strict=True):
            predictors[above_name(name)] = inputs[0][above_name(effect)]
    return predictors


def _summed_over_classes(given: _Given, rows: Sequence[_Scored]) -> Any:
    evidence = [
        Cells(scope, {classes: scores.mean_in(profile) for classes, profile in by_class.items()})
        for parts, (_, scores) in zip(given.profiles, rows, strict=True)
        for scope, by_class in parts.items()
    ]
    of_classes = NetworkSum(given.network, given.chances, [cells for cells in evidence if cells.scope])
    return prod([*of_classes.masses, *(cells.total for cells in evidence if not cells.scope)])
