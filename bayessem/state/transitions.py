"""From a request for transitions, perhaps at chosen predictors, classes or a group, to each group's moves."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import isfinite
from numbers import Real
from typing import Any

from bayessem.common.errors import BayesSEMError, listing, whole_number
from bayessem.posterior.derived.chain_moves import ChainMoves
from bayessem.posterior.derived.classes import class_labels
from bayessem.posterior.derived.transitions import Moves, Route, longest_chain
from bayessem.spec.description.classes.shares import ChainMembership
from bayessem.spec.description.classes.variables import ClassVariable
from bayessem.spec.description.options import as_label
from bayessem.spec.description.table import Table
from bayessem.state.analysis import Analysis

MOST_WAVES = 100


def moves_at(analysis: Analysis, at: Mapping[str, Any]) -> list[Moves]:
    if not isinstance(at, Mapping):
        raise BayesSEMError(f"at= takes a value for each variable, as in at={{'x': 1}}, not {at!r}.")
    table, rest = analysis.posterior.spec.table, dict(at)
    positions: Sequence[int] = range(len(table.groups))
    if (column := analysis.model.options.group) in rest:
        positions = [_place_of(column, rest.pop(column), table.groups)]
    given = tuple((v.name, _class_of(v, rest.pop(v.name))) for v in table.class_variables if v.name in rest)
    numbers = _predictor_values(analysis, rest)
    held = {position: membership.holding(numbers) for position, membership in enumerate(table.memberships)}
    by_group: list[Moves] = []
    for position in positions:
        network, group, membership = table.class_networks[position], table.groups[position], held.get(position)
        if isinstance(membership, ChainMembership):
            by_group.append(ChainMoves(network, group, membership, analysis.posterior.flat, given))
        else:
            by_group.append(Moves(network, group, membership, analysis.posterior.flat, given))
    if not by_group[0].pairs:
        raise BayesSEMError("Every table has a variable whose class at= sets. Leave one out, and read its rows.")
    return by_group


def routes_of(table: Table, by_group: Sequence[Moves], waves: Sequence[str] | int | None) -> list[Route]:
    """Return each group's way through the waves, which are listed or, in long format, counted."""
    names = list(map(str, waves)) if isinstance(waves, list | tuple) else None
    count = None if names is None else len(names)
    if waves is not None and names is None:
        count = whole_number("waves", waves, 2)
    if count and count > MOST_WAVES:
        raise BayesSEMError(f"Paths go through at most {MOST_WAVES} waves. Ask for fewer.")
    routes = []
    for moves in (moves.over_waves(count) for moves in by_group):
        default = _longest_measured_chain(table, moves)
        chosen = default[:count] if names is None else names
        if len(chosen) < max(count or 0, 2) or not set(pairwise(chosen)).issubset(moves.pairs):
            raise BayesSEMError(
                "waves= must list class variables of which each predicts the next, and whose classes at= does not "
                f"set, as in waves={default}."
            )
        routes.append(Route(moves, chosen))
    return routes


def _longest_measured_chain(table: Table, moves: Moves) -> list[str]:
    """A variable with no indicators, such as `mover`, is seldom meant as a wave."""
    measured = table.measured_class_variables
    pairs = [pair for pair in moves.pairs if all(moves.variable_behind(wave).name in measured for wave in pair)]
    return longest_chain(pairs or moves.pairs)


def _class_of(variable: ClassVariable, label: object) -> int:
    return _place_of(variable.name, label, list(map(str, class_labels(variable))))


def _place_of(name: str, value: object, labels: Sequence[str | None]) -> int:
    if as_label(value) not in labels:
        raise BayesSEMError(f"at= takes {listing(map(str, labels), last='or')} for '{name}', not {value!r}.")
    return labels.index(as_label(value))


def _predictor_values(analysis: Analysis, at: Mapping[str, Any]) -> dict[str, float]:
    """Return numbers for the model's columns. A categorical predictor's level sets all its dummies."""
    table, dummies = analysis.posterior.spec.table, analysis.derived.dummies
    predictors = [predictor for network in table.class_networks for predictor in network.predictors]
    parts = [part for predictor in predictors for part in table.products.get(predictor, [predictor])]
    known = list(dict.fromkeys(dummies.variable_of(table.observed_values.get(part, part)) for part in parts))
    for name, value in at.items():
        if name not in known:
            advice = f"Its predictors are {listing(known)}." if known else "It has no predictors of the classes."
            raise BayesSEMError(f"at= names '{name}', which does not predict the classes in this model. {advice}")
        if name not in dummies.columns and not (isinstance(value, Real) and isfinite(value)):
            raise BayesSEMError(f"at= takes one number for '{name}', not {value!r}. Ask once for each value.")
    return dummies.setting(at)
