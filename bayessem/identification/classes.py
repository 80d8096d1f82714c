"""What data offer to a model with latent classes.

Where the mixture rule holds, each class's own moments and the log odds are determined, as if the classes were groups.
Otherwise the rank is that of the response patterns' probabilities. These are too many to list, so random linear
functions of them are drawn for each kind of unit, until one adds nothing. A function that is drawn at random lies in
the span of the earlier ones only if all do.
"""

from collections.abc import Iterator, Sequence
from itertools import count
from math import prod
from typing import Any

from bayessem.data.sample import Sample
from bayessem.identification import finite_field
from bayessem.identification.class_patterns import PatternValues
from bayessem.identification.class_pieces import Pieces
from bayessem.identification.class_rule import MixtureRule, modelled_predictors
from bayessem.identification.class_scores import stands_alone
from bayessem.identification.class_units import SPARE, Unit, count_of_cells, kinds_of_unit
from bayessem.identification.moments import Moment
from bayessem.identification.null_space import Method, NullSpace, axes, duals_along, random_point
from bayessem.spec.description.class_parts import class_variables_behind
from bayessem.spec.description.class_variables import CLASS
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node, Table


def class_moments(table: Table, sample: Sample | None, within: list[Moment], size: int | None = None) -> list[Moment]:
    """`within` holds the moments that the classes would have as groups. `size` is that of a unit, with no sample."""
    rules = rules_of(table, within)
    as_groups = [*within, *(moment for rule in rules for moment in (*rule.log_odds(sample), *rule.random_log_odds()))]
    if table.is_moderated or table.slopes:  # whose patterns are not computed
        return as_groups
    is_ruled = size is None and all(rule.holds(sample) for rule in rules)
    if is_ruled and (_groups_show_all(table) or not NullSpace(table, as_groups).directions):
        return as_groups
    patterns, rank = _patterns(table, sample, size)
    # A few points do not show what only a normal distribution hides, such as a rotation. The moments do.
    has_points = any(Pieces(table, block).has_points for block in first_blocks(table))
    if (
        has_points
        and _groups_show_all(table)
        and len(table.independent) - NullSpace(table, as_groups).deficiency < rank
    ):
        return as_groups
    return patterns


def first_blocks(table: Table) -> list[int]:
    return [table.block_at(group, 1) for group in range(len(table.groups))]


def can_be_told_apart(table: Table, within: list[Moment]) -> bool:
    """Whether the mixture rule holds of complete rows."""
    return all(rule.holds(None) for rule in rules_of(table, within))


def rules_of(table: Table, within: list[Moment]) -> list[MixtureRule]:
    return [MixtureRule(table, group, within) for group in range(len(table.groups))]


def _groups_show_all(table: Table) -> bool:
    """Whether known classes would show no more than `table.as_groups` does.

    That table has no case in different classes of two variables. Nor does it know that the classes measure what
    predicts them.
    """
    if any(modelled_predictors(table, network) for network in table.class_networks):
        return False
    return all(len(behind) < 2 for k in first_blocks(table) for behind in class_variables_behind(table, k).values())


def _patterns(table: Table, sample: Sample | None, size: int | None) -> tuple[list[Moment], int]:
    """Return patterns with the rank of all, a few of them to spare, and that rank."""
    duals = duals_along(table, random_point(table, 0, finite_field.SMALL), axes(table.independent))
    values, span = PatternValues(table, duals, finite_field.scaled_root, finite_field.constant), _Span()
    seeds = count()
    offers = [
        _offers(table, block, unit, seeds)
        for block in first_blocks(table)
        for unit in kinds_of_unit(table, block, sample, size)
    ]
    kept, spare, telling = list[Moment](), list[Moment](), list(offers)
    while telling and len(kept) < len(table.independent):
        of_unit = telling.pop(0)
        if pattern := next(of_unit, None):
            if span.grows_by(values.value_of(pattern)):
                kept.append(pattern)
                telling.append(of_unit)
            else:
                spare.append(pattern)
    return [*kept, *spare[:SPARE]], len(kept)


def _offers(table: Table, block: int, unit: Unit, seeds: Iterator[int]) -> Iterator[Moment]:
    """A unit has no more independent patterns than cells, even where an exponential would show more."""
    cells, offered = prod(count_of_cells(table, [name for name, _ in row.sds]) for row in unit), 1
    while offered < cells:
        yield Moment("pattern", Node(block, CLASS), row=next(seeds), unit=unit)
        offered += 1


class _Span:
    """Gradients in echelon form, by the place of their last entry."""

    def __init__(self) -> None:
        self._gradients: dict[int, Any] = {}

    def grows_by(self, value: Any) -> bool:
        gradient = value.slope if isinstance(value, finite_field.Dual) else finite_field.ZERO
        while (last := gradient.degree()) in self._gradients:
            gradient = gradient - self._gradients[last] * gradient[last]
        if last >= 0:
            self._gradients[last] = gradient * (1 / gradient[last])
        return bool(last >= 0)


def method_with_classes(null_space: NullSpace) -> Method:
    """Categories show the moments of their latent causes only in part, and a few points are no normal distribution."""
    table = null_space.table
    items = [outcome for outcome in table.outcomes.values() if outcome.levels]
    if null_space.moments[0].kind != "pattern":
        descendants = descendants_of(table)
        effects = {node.name for latent in table.latents for node in descendants[latent]}
        effects |= {name for number in range(len(table.blocks)) for name in table.random_effects(number)}
        if not all(effects.isdisjoint(item.predictors) for item in items):
            return "upper bound"
        return "lower bound" if null_space.directions and not _groups_show_all(table) else "exact"
    for block in first_blocks(table):
        pieces = Pieces(table, block)
        its_items = (item for item in items if item.predictors[0] in pieces.linked)
        if pieces.has_points or not all(stands_alone(item, pieces.linked, pieces.linked) for item in its_items):
            return "upper bound"
    return "exact"
