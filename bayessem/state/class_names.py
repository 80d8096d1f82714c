"""A fit with names for its classes, and with the chosen reference classes last."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayessem.common.errors import BayesSEMError, listing
from bayessem.posterior.derived.classes import chosen_variables
from bayessem.posterior.draws import Posterior
from bayessem.posterior.matching import with_classes_in
from bayessem.spec.classes.rows import Classifier, Orders
from bayessem.spec.description.classes.options import read_class_names
from bayessem.spec.description.classes.variables import ClassVariable
from bayessem.spec.priors.class_labels import like_variables
from bayessem.spec.specification import Specification
from bayessem.state.analysis import Analysis


def with_classes(analysis: Analysis, names: Any, references: Any) -> Analysis:
    """Both are given for the classes as they now stand."""
    if names is None and references is None:
        raise BayesSEMError("Give names=, reference= or both, as in with_classes(['calm', 'anxious'], 'calm').")
    spec = analysis.posterior.spec
    variables = {variable.name: variable for variable in chosen_variables(spec.table)}
    given = {key: read_class_names(its, variables[key]) for key, its in _by_variable(spec, "names", names).items()}
    named = {name: variable.names for name, variable in variables.items()} | _for_like_variables(spec, given)
    places = {
        key: _place_of(reference, variables[key], named[key])
        for key, reference in _by_variable(spec, "reference", references).items()
    }
    orders = _with_references_last(spec, _for_like_variables(spec, places))
    in_order = with_classes_in(analysis.posterior, orders)
    if orders:
        _refuse_changed_quantities(analysis, in_order)
    for name, order in {classifier.variable: order for classifier, order in orders.items()}.items():
        if name in variables:  # a class that moves keeps its number in its name
            named[name] = tuple(named[name][k] if named[name] else f"class{k + 1}" for k in order[0])
    record = analysis.model.with_class_names({name: its for name, its in named.items() if its})
    return Analysis(record, replace(in_order, spec=record.spec), analysis.seed)


def _by_variable(spec: Specification, option: str, value: Any) -> dict[str, Any]:
    if value is None:
        return {}
    if isinstance(value, Mapping):
        return {chosen_variables(spec.table, str(name))[0].name: entry for name, entry in value.items()}
    firsts = [names[0] for names in like_variables(spec.class_rows, spec.class_families)]
    if len(firsts) > 1:
        raise BayesSEMError(
            f"The classes of {listing(firsts)} mean different things. Give {option}= as a dict by class variable, "
            f"such as {{'{firsts[0]}': {value!r}}}."
        )
    return {firsts[0]: value}


def _for_like_variables[T](spec: Specification, given: Mapping[str, T]) -> dict[str, T]:
    """Give each variable with no entry of its own that of the first one like it."""
    spread: dict[str, T] = {}
    for names in like_variables(spec.class_rows, spec.class_families):
        for first in [name for name in names if name in given][:1]:
            spread |= dict.fromkeys(names, given[first])
    return spread | dict(given)


def _place_of(reference: Any, variable: ClassVariable, names: Sequence[str]) -> int:
    numbers = [str(number + 1) for number in range(variable.count)]
    for labels in (names, numbers):
        if str(reference) in labels:
            return labels.index(str(reference))
    raise BayesSEMError(
        f"The reference {reference!r} is no class of '{variable.name}', which has {listing(names or numbers)}."
    )


def _with_references_last(spec: Specification, places: Mapping[str, int]) -> dict[Classifier, Orders]:
    """The other classes that can move keep their order."""
    orders: dict[Classifier, Orders] = {}
    for family in spec.class_families:
        chosen = {member.variable: places[member.variable] for member in family.members if member.variable in places}
        if len(set(chosen.values())) > 1:
            raise BayesSEMError(f"{listing(chosen)} are tied, and so have one reference class. Give it once.")
        for place in set(chosen.values()) - {family.count - 1}:
            movable = next(list(classes) for classes in family.sets if family.count - 1 in classes)
            if place not in movable:
                raise BayesSEMError(
                    f"The reference is the last class, and the model tells class {place + 1} of {listing(chosen)} "
                    "from that one, by stayers, a fixed value, an equality or a prior. Write the text with the "
                    "reference last, or take differences, as in draws('`class~x[2]` - `class~x[1]`')."
                )
            order = np.arange(family.count)
            order[movable] = [*(number for number in movable if number != place), place]
            orders |= family.orders(order)
    return orders


def _refuse_changed_quantities(analysis: Analysis, in_order: Posterior) -> None:
    """Refuse a new order under which what the user defined by the old one would be something else."""
    before, table = analysis.posterior, analysis.posterior.spec.table
    defined = [name for name in table.definitions if name not in table.shares]
    changed = [name for name in defined if not np.allclose(before.draws(name), in_order.draws(name), equal_nan=True)]
    if changed or before.added:
        raise BayesSEMError(
            f"Another reference puts the classes in another order, on which {listing(changed or before.added)} may "
            "depend. Give names= alone, or fit the model without that, and use draws('a - b') afterwards."
        )
