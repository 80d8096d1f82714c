"""From a request for transitions, perhaps at chosen predictors, classes or a group, to each group's moves."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from math import isfinite
from numbers import Real
from typing import Any

from bayessem.common.errors import BayesSEMError, listing
from bayessem.posterior.derived.classes import class_labels
from bayessem.posterior.derived.transitions import Moves, longest_chain, pairs_in
from bayessem.spec.description.class_variables import ClassVariable
from bayessem.spec.description.options import as_label
from bayessem.spec.description.table import Table
from bayessem.state.analysis import Analysis


def moves_at(analysis: Analysis, at: Mapping[str, Any]) -> list[Moves]:
    if not isinstance(at, Mapping):
        raise BayesSEMError(f"at= takes a value for each variable, as in at={{'x': 1}}, not {at!r}.")
    table, rest = analysis.posterior.spec.table, dict(at)
    positions: Sequence[int] = range(len(table.groups))
    if (column := analysis.model.options.group) in rest:
        positions = [_place_of(column, rest.pop(column), table.groups)]
    given = tuple((v.name, _class_of(v, rest.pop(v.name))) for v in table.class_variables if v.name in rest)
    if all(not dict(given).keys().isdisjoint(pair) for pair in pairs_in(table.class_networks[0])):
        raise BayesSEMError("Every table has a variable whose class at= sets. Leave one out, and read its rows.")
    numbers = _predictor_values(analysis, rest)
    held = {position: membership.holding(numbers) for position, membership in enumerate(table.memberships)}
    values = analysis.posterior.flat
    return [Moves(table.class_networks[k], table.groups[k], held.get(k), values, given) for k in positions]


def checked_waves(table: Table, moves: Moves, waves: Sequence[str] | None) -> list[str]:
    """Return the class variables through which the paths go. One with no indicators, like `mover`, is seldom a wave."""
    measured = {parameter.class_variable for parameter in table.parameters if parameter.kind != "memberships"}
    default = longest_chain([pair for pair in moves.joints if measured.issuperset(pair)] or list(moves.joints))
    if waves is None:
        return default
    names = [] if isinstance(waves, str) or not isinstance(waves, Sequence) else list(map(str, waves))
    if len(names) < 2 or not set(pairwise(names)) <= moves.joints.keys():
        raise BayesSEMError(
            "waves= must list class variables of which each predicts the next, and whose classes at= does not set, as "
            f"in waves={default}."
        )
    return names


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
