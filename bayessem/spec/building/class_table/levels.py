"""How the classes of one level reach the blocks of the others."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.class_text.statements import ClassStatements
from bayessem.spec.building.context import Context
from bayessem.spec.building.written import Entry
from bayessem.spec.description.blocks import Block, Node
from bayessem.spec.description.classes.variables import CLASS, classes_in
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.table import Table


def across_levels(contexts: Sequence[Context], statements: ClassStatements) -> list[Context]:
    """Tell each block what it hands down to the log odds, and which of its variables are indicators elsewhere."""
    result = []
    for _, in_one_class in groupby(contexts, lambda context: context.section.population):
        levels = _by_linear_predictor(list(in_one_class))
        for context in levels:
            with_indicators = replace(context, class_indicators=_indicators_at_any_level(context, levels))
            result.append(_with_values_for_classes(with_indicators, statements))
    return result


def _by_linear_predictor(levels: Sequence[Context]) -> list[Context]:
    """Only an outcome's lowest level knows its linear predictors, all of which its name stands for."""
    outcomes = {column: outcome for context in levels for column, outcome in context.outcomes_by_column.items()}

    def indicators(context: Context) -> Iterator[tuple[str, str]]:
        for name, variable in context.class_indicators.items():
            is_from_below = name in outcomes and name not in context.outcomes_by_column
            yield from ((part, variable) for part in (outcomes[name].predictors if is_from_below else [name]))

    return [replace(context, class_indicators=dict(indicators(context))) for context in levels]


def _indicators_at_any_level(context: Context, levels: Sequence[Context]) -> dict[str, str]:
    """A variable's thresholds are at its lowest level, and its mean at its highest, whichever level classifies it."""
    indicators = dict(context.class_indicators)
    for other in (other for other in levels if other is not context):
        is_from_below = other.number < context.number
        shared = context.split.union(() if is_from_below else context.outcomes)
        for name, variable in (pair for pair in other.class_indicators.items() if pair[0] in shared):
            if is_from_below and (name in context.mean_elsewhere or _has_offsets(other, name)):
                continue
            if indicators.setdefault(name, variable) != variable:
                raise BayesSEMError(
                    f"'{name}' is an indicator of both {indicators[name]} and {variable}. Keep one, and let the "
                    "clusters' classes predict those of the cases, as in 'cw ~ cb' at level 2."
                )
    return indicators


def _has_offsets(context: Context, name: str) -> bool:
    """Whether the text gives a variable's lower part its own mean in each class, as `y ~ c(NA, 0)*1` does."""
    intercepts = (r for r in context.section.relations if (r.lhs.name, r.op) == (name, "~1"))
    return any(context.section.is_by_class(modifier) for relation in intercepts for modifier in relation.modifiers)


def _with_values_for_classes(context: Context, statements: ClassStatements) -> Context:
    """Random log odds are like random slopes whose mean is elsewhere."""
    block, level = context.block, context.block.level or 1
    lower = {variable.name: variable for variable in statements.variables if (variable.level or 1) < level}
    random = [name for variable in lower.values() for name in variable.random_log_odds if name in block.latents]
    modelled = []
    for effect in (effect for effect in statements.effects if level > 1 and context.section.has(effect.relation)):
        name = effect.predictor.name if effect.predictor else ""
        is_ambiguous = name in context.split  # as its name alone means the part at the lowest level
        if name and name not in block.covariates and (is_ambiguous or effect.relation.lhs.name in lower):
            modelled.append(observed_value(name) if observed_value(name) in block.covariates else name)
    return replace(
        context,
        block=replace(block, for_classes=tuple(dict.fromkeys([*random, *modelled]))),
        rv_effects=context.rv_effects.union(random),
        unit_variances=context.unit_variances.union(random),
        class_indicators={name: its for name, its in context.class_indicators.items() if name not in random},
    )


def with_class_means_below(
    entries: Sequence[Entry], contexts: Sequence[Context], statements: ClassStatements
) -> list[Entry]:
    """Move each mean that differs by the cases' classes from the clusters' block to the cases'. It keeps its name.

    Only the sum of a variable's parts is observed, so the mean can change places with the lower part's, which is 0.
    """
    levels = {variable.name: variable.level for variable in statements.variables}
    places = {entry.row.target: place for place, entry in enumerate(entries) if entry.row.kind == "intercepts"}
    result = list(entries)
    for place in places.values():
        upper, context = entries[place], contexts[entries[place].row.block]
        level = levels.get(upper.row.class_variable or "")
        if level is None or level >= (context.block.level or 1):
            continue
        coordinates = context.section.population, level
        below = next(other.number for other in contexts if (other.section.population, other.block.level) == coordinates)
        other_place = places.get(Node(below, upper.row.lhs))
        if other_place is None or entries[other_place].row.fixed != 0:
            raise upper.row.error(
                f"{upper.row.stem} differs by the classes of level {level}. Name '{upper.row.lhs}' at that level too, "
                "and write its mean at one level only."
            )
        lower = entries[other_place]
        result[other_place] = replace(upper, row=replace(upper.row, block=below))
        result[place] = replace(lower, row=replace(lower.row, block=context.number, class_variable=None))
    return result


def as_shown(entries: Sequence[Entry], blocks: Sequence[Block], statements: ClassStatements) -> list[Entry]:
    """Call the variance of `c(k)` `c~~c[k]`, as its slopes are `c~w[k]`, and hide the rows that say nothing more."""
    random = {name for variable in statements.variables for name in variable.random_log_odds}

    def shown(entry: Entry) -> Entry:
        row, block = entry.row, blocks[entry.row.block]
        ends = [name for name in dict.fromkeys((row.lhs, row.rhs)) if name in random]
        if not ends or row.kind == "memberships":
            return entry
        if row.op != "~~" or (block.latent_class != 1 and row.class_variable is None):
            return replace(entry, row=replace(row, is_copy=True))
        if len(ends) > 1 or row.class_variable:
            return entry
        ((variable, number),) = classes_in(ends[0])
        stem = "~~".join(variable if name in random else name for name in (row.lhs, row.rhs))
        return replace(entry, row=replace(row, shown_as=stem, suffix=replace(block, latent_class=number + 1).suffix))

    return list(map(shown, entries))


def notes_on_class_levels(table: Table) -> Iterator[str]:
    for variable in table.class_variables if table.has_levels else ():
        name = variable.name
        if variable in table.classes_of_clusters:
            advice = " For classes of the cases, add 'class ~ 1' at level 1." if name == CLASS else ""
            yield f"'{name}' classifies whole clusters.{advice}"
        elif name == CLASS:
            yield (
                "'class' classifies the cases. For classes of whole clusters, name it only at the top level, with "
                "what it classifies there, as in 'class =~ y'."
            )
        for level in variable.random_levels:
            yield (
                f"The log odds of '{name}' vary between the units of level {level}. "
                f"To leave only their predictors, write '{name} ~~ 0*{name}' there."
            )
