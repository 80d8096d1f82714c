"""Which rows differ by class, by which variable's classes, and which indicators are measured alike."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building.class_text.statements import ClassStatements
from bayessem.spec.building.context import Context
from bayessem.spec.building.ties import equality_kind, squeezed
from bayessem.spec.building.written import Entry
from bayessem.spec.description.paths import reached
from bayessem.syntax.moderation import log_sd
from bayessem.syntax.statements import Relation

LOCATIONS = ("means", "intercepts", "thresholds")
_SPREADS = {"variances": ("residuals", "lv.variances"), "covariances": ("residual.covariances", "lv.covariances")}


def by_class(entries: Iterable[Entry], context: Context, statements: ClassStatements) -> Iterator[Entry]:
    """Yield a block's entries, each with the class variable that decides its value and with its ties.

    A row that none decides is tied in all classes. A variable with few classes repeats its last in the later blocks.
    """
    block, counts = context.block, context.options.class_counts
    if block.latent_class is None:
        yield from entries
        return
    reach, positions = class_variables_above(context), _positions(context, statements)
    of_whole_units = {v.name for v in statements.variables if (v.level or 1) >= (block.level or 1)}
    for entry in entries:
        row = entry.row
        variable = _deciding_variable(entry, context, reach, of_whole_units)
        number = min(block.latent_class, counts[variable]) if variable else None
        ties: list[Hashable] = [(block.group, block.level, row.stem, number)]
        if row.kind in (*LOCATIONS, "variances"):
            which = row.op, row.rhs if row.op == "|" else ""
            ties += [(position, which, number) for position in positions.get(row.lhs, ())]
        elif row.kind == "loadings" and row.fixed is None:
            ties += [(position, row.op, number) for position in positions.get(row.stem, ())]
        is_copy = variable is not None and block.latent_class != number
        yield replace(entry, row=replace(row, class_variable=variable, is_copy=is_copy), ties=(*entry.ties, *ties))


def class_variables_above(context: Context) -> dict[str, set[str]]:
    """Return, for each variable, the class variable that names it, or else those that name any of its causes."""
    causes: dict[str, list[str]] = defaultdict(list)
    for relation in context.section.relations:
        if relation.op == "=~":
            causes[relation.rhs.name].append(relation.lhs.name)
        elif relation.op == "~":
            causes[relation.lhs.name] += [variable.name for variable in relation.rhs.variables]
    named = context.class_indicators
    above = {name: {named[cause] for cause in reached(name, causes) if cause in named} for name in list(causes)}
    above |= {name: {variable} for name, variable in named.items()}
    return above | {log_sd(name): above[name] for name in context.block.spreads if name in above}


def _deciding_variable(
    entry: Entry, context: Context, reach: Mapping[str, set[str]], of_whole_units: set[str]
) -> str | None:
    """A class variable that is not `of_whole_units` differs within the block's units, and decides only their means."""
    row, options = entry.row, context.options
    kind = equality_kind(row, context.block)
    ends = row.target_variable, row.source_variable
    allowed = set(options.class_counts) if kind == "intercepts" and row.lhs in context.split else of_whole_units
    of_target, of_source = (reach.get(end.name, set()) & allowed for end in ends)
    if entry.by_class or set(map(squeezed, options.freed_in_classes)).intersection(map(squeezed, row.stems)):
        candidates = (of_target | of_source if row.op == "~~" else of_target or of_source) or allowed
        if not (candidates or entry.by_class) and context.split.issuperset(end.name for end in ends):
            return None  # class_partial means the row of this name at the cases' level
        if not candidates:
            raise row.error(
                f"{row.stem} describes the clusters, each of which holds cases of every class. Give it one value, "
                "or classify the clusters too, as in classes={'cw': 2, 'cb': 2} with 'cw ~ cb' at level 2."
            )
        if len(candidates) > 1:
            raise row.error(
                f"{row.stem} differs by class, and {listing(sorted(candidates))} could each be meant. Name its "
                "variables with '=~' under one class variable, or give it one value."
            )
        (variable,) = candidates
        _refuse_other_count(entry, variable, context)
        return variable
    if kind in options.equal_in_classes:
        return None
    if kind in LOCATIONS:
        return context.class_indicators.get(row.lhs)
    is_freed = options.free_variances if row.kind == "variances" else options.free_covariances
    if is_freed and kind in _SPREADS.get(row.kind, ()) and len(of_target | of_source) == 1:
        return min(of_target | of_source)
    return None


def _refuse_other_count(entry: Entry, variable: str, context: Context) -> None:
    count = context.options.class_counts[variable]
    for values in entry.by_class - {count, count * context.section.shared_by}:
        raise entry.row.error(
            f"{entry.row.stem} has {values} values, and '{variable}' {count} classes. Give one for each."
        )


def _positions(context: Context, statements: ClassStatements) -> dict[str, list[Hashable]]:
    """Return the keys under which each indicator's linear predictors, and their loadings, are tied to others."""
    written = [relation for relation in statements.indicators if context.section.has(relation)]
    sets: dict[Hashable, list[Relation]] = defaultdict(list)
    by_variable: dict[str, dict[str, Relation]] = defaultdict(dict)
    for relation in written:
        by_variable[relation.lhs.name].setdefault(relation.rhs.name, relation)
        for modifier in relation.modifiers:
            sets["label", modifier.values[0]].append(relation)
    if context.options.invariant and written:
        sets |= _by_position(by_variable, ("position", context.block.group, context.block.level), context)
    positions: dict[str, list[Hashable]] = defaultdict(list)
    for key, relations in sets.items():
        _refuse_unlike(relations, context)
        for relation in relations:
            for part, name in enumerate(context.linear_predictors(relation.rhs.name)):
                positions[name].append((key, part))
                positions[f"{relation.lhs.name}=~{name}"].append((key, part))
    return positions


def _by_position(
    indicators: Mapping[str, Mapping[str, Relation]], key: tuple[Hashable, ...], context: Context
) -> dict[Hashable, list[Relation]]:
    """Return the indicators that have the same place. Factors mean the same only if theirs are tied in turn."""
    _refuse_unequal_lengths(indicators)
    sets: dict[Hashable, list[Relation]] = {}
    for place, in_waves in enumerate(zip(*(named.values() for named in indicators.values()), strict=True)):
        _refuse_unlike(in_waves, context)
        sets[*key, place] = list(in_waves)
        factors = tuple(relation.rhs.name for relation in in_waves)
        if factors not in key:  # as it would be if factors measured each other in a circle
            loadings = [relation for relation in context.section.relations if relation.op == "=~"]
            of_factors = {name: {r.rhs.name: r for r in loadings if r.lhs.name == name} for name in factors}
            sets |= _by_position(of_factors, (*key, place, factors), context)
    return sets


def _refuse_unequal_lengths(indicators: Mapping[str, Mapping[str, Relation]]) -> None:
    if len({len(named) for named in indicators.values()}) > 1:
        sizes = [f"{variable} has {len(named)}" for variable, named in indicators.items()]
        raise BayesSEMError(
            f"invariant=True ties the indicators by their position, but {listing(sizes)}. Leave it out, and give the "
            "same indicator the same label, as in 'c1 =~ a*a1' and 'c2 =~ a*a2'."
        )


def _refuse_unlike(relations: Sequence[Relation], context: Context) -> None:
    def kind_of(name: str) -> tuple[object, ...]:
        outcome = context.outcomes.get(context.linear_predictors(name)[0])
        return name in context.block.latents, outcome and outcome.family

    def answers_of(name: str) -> tuple[object, ...]:
        return context.design.categories.get(name) or context.design.levels.get(name, ())

    first, *others = relations
    counts = context.options.class_counts
    for other in others:
        names = first.rhs.name, other.rhs.name
        opening = f"'{names[0]}' and '{names[1]}' are tied as one indicator, but"
        if counts.get(first.lhs.name) != counts.get(other.lhs.name):
            raise other.rhs.span.error(
                f"{opening} {first.lhs.name} and {other.lhs.name} differ in their numbers of classes. Make these "
                "equal, or tie only some indicators, by labels."
            )
        if kind_of(names[0]) != kind_of(names[1]):
            raise other.rhs.span.error(f"{opening} are not the same kind of variable. Check their order, and ordered=.")
        if answers_of(names[0]) != answers_of(names[1]):
            answers = [listing(map(str, answers_of(name))) for name in names]
            fewer, more = sorted(names, key=lambda name: len(answers_of(name)))
            listed = list(answers_of(more)) if set(answers_of(fewer)) < set(answers_of(more)) else "[...]"
            is_nominal = fewer in context.design.levels
            option = (
                f"family={{'{fewer}': {{'nominal': {listed}}}}}" if is_nominal else f"ordered={{'{fewer}': {listed}}}"
            )
            raise other.rhs.span.error(
                f"{opening} one has the answers {answers[0]}, and the other {answers[1]}. Code them alike. If an "
                f"answer was offered and nobody gave it, list all answers, as in {option}."
            )
