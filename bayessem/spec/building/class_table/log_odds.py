"""The rows of the classes' log odds: an intercept, the effects of the parents' classes, and the predictors' slopes."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import combinations, product

from bayessem.spec.building.class_text.statements import ClassStatements, Effect
from bayessem.spec.building.context import Context
from bayessem.spec.building.written import Entry, settings_of
from bayessem.spec.description.classes.variables import CLASS, ClassVariable, Given, as_first, indicator_name
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.table import Parameter, Table
from bayessem.syntax.expressions import names_in
from bayessem.syntax.statements import Relation, Statements

type Key = tuple[Given, str, int | None]  # the parents' classes in which a coefficient acts, its predictor and level


def membership_rows(contexts: Sequence[Context], statements: ClassStatements) -> Iterator[Entry]:
    """Yield each class's coefficients, on the log odds against the last class. They stand in that class's block."""
    _refuse_unlike_tables(statements)
    for group, heading in {context.block.group: context.section.headings[0] for context in contexts}.items():
        for variable in statements.variables:
            terms = _terms_of(variable, statements, heading)
            for context in contexts:
                block = context.block
                if block.group == group and (block.latent_class or 0) <= variable.count:
                    here = {key: effects for key, effects in terms.items() if key[-1] == block.level}
                    yield from (_entry(context, variable, *term) for term in here.items())


def _terms_of(variable: ClassVariable, statements: ClassStatements, heading: str | None) -> dict[Key, list[Effect]]:
    """Return each coefficient of the group with this heading, and the effects that write it.

    A product brings its parts with it. Without them, the model would depend on which class is the last. A slope
    is at the level where it is written, and the intercept at the highest level at which the log odds vary.
    """
    in_any_group = [effect for effect in statements.effects if effect.relation.lhs.name == variable.name]
    written = [effect for effect in in_any_group if effect.relation.group == heading]
    only_elsewhere = {name for e in in_any_group for name in e.parents} - {name for e in written for name in e.parents}
    levels = {other.name: other.level for other in statements.variables}
    varying = [variable.level, *variable.random_levels, *map(levels.__getitem__, variable.parents)]
    counts = {other.name: other.count for other in statements.variables}

    def keys(parents: Sequence[str], predictor: str, level: int | None = None) -> Iterator[Key]:
        if not predictor:
            level = max(filter(None, map(levels.__getitem__, parents) if parents else varying), default=None)
        for classes in product(*(range(counts[parent] - 1) for parent in parents)):
            yield tuple(zip(parents, classes, strict=True)), predictor, level

    terms: dict[Key, list[Effect]] = {key: [] for key in keys([], "")}
    terms |= {key: [] for name in variable.parents if name not in only_elsewhere for key in keys([name], "")}
    for effect in written:
        parents = [parent for parent in variable.parents if parent in effect.parents]
        predictor = effect.predictor.name if effect.predictor else ""
        for size, slope_on in product(range(len(parents) + 1), ("", predictor)):
            for key in (key for some in combinations(parents, size) for key in keys(some, slope_on, effect.level)):
                terms.setdefault(key, [])
        for key in keys(parents, predictor, effect.level):
            if all(effect.parents[parent] in (None, number) for parent, number in key[0]):
                terms[key].append(effect)
        if _is_of_table(effect) and (label := _tying_label(effect.relation, variable)):
            terms[next(keys([], ""))].append(
                effect._replace(relation=replace(effect.relation, modifiers=label.modifiers))
            )
    return terms


def _is_of_table(effect: Effect) -> bool:
    """Whether it is a plain `c2 ~ c1`, whose table includes the intercepts."""
    return list(effect.parents.values()) == [None] and not effect.predictor


def _tying_label(relation: Relation, variable: ClassVariable) -> Relation | None:
    """Return the relation with only its single label, which ties class by class, if it has one."""
    labels = tuple(m for m in relation.modifiers if m.setting == "label" and len(m.values) == 1)
    return replace(relation, modifiers=labels) if labels and variable.name != CLASS else None


def _entry(context: Context, variable: ClassVariable, key: Key, effects: Sequence[Effect]) -> Entry:
    (given, predictor, _), block = key, context.block
    parents = as_first(indicator_name(given)) if variable.lag_of else indicator_name(given)
    rhs = ":".join(filter(None, [parents, predictor]))
    row = Parameter(
        variable.title,
        "~" if rhs else "~1",
        rhs,
        "memberships",
        context.number,
        block.suffix,
        class_variable=variable.name,
        given=given,
        by_value=observed_value(predictor) in block.covariates,
    )
    if block.latent_class == variable.count:
        return Entry(replace(row, fixed=0.0))

    relations = [effect.relation for effect in effects]
    row = replace(row, span=relations[0].rhs.span if relations else None)
    _refuse_value_for_last_class(relations, variable, context)
    settings = dict(settings_of(replace(context.section, class_counts=(variable.count - 1,)), row, relations))
    if settings.keys() & {"slope", "column", "correlation"}:
        raise row.error(f"{row.stem} takes a value, a label, a prior or bounds, and nothing else. Remove it.")
    ties: tuple[Hashable, ...] = ()
    if any(_tying_label(relation, variable) for relation in relations):
        ties = ((settings["label"], block.latent_class, tuple(number for _, number in given)),)
        if variable.count > 2 or any(effect.parents for effect in effects):
            del settings["label"]  # as it stands for several parameters
    fixed, label, start, prior = map(settings.get, ("fixed", "label", "start", "prior"))
    return Entry(replace(row, fixed=fixed, label=label, start=start, prior=prior), settings, ties=ties)


def _refuse_value_for_last_class(relations: Sequence[Relation], variable: ClassVariable, context: Context) -> None:
    groups, log_odds = context.section.shared_by, variable.count - 1
    for modifier in (modifier for relation in relations for modifier in relation.modifiers):
        if len(modifier.values) in {variable.count, groups * variable.count} - {1, groups, groups * log_odds}:
            raise modifier.span.error(
                f"this has a value for each class of '{variable.name}', but the last is the reference, whose log odds "
                "are 0. Leave out its value."
            )


def _refuse_unlike_tables(statements: ClassStatements) -> None:
    """Refuse one label on terms that have different numbers of coefficients."""
    by_name, first_shapes = {variable.name: variable for variable in statements.variables}, dict[object, list[int]]()
    for effect in statements.effects:
        variable = by_name[effect.relation.lhs.name]
        if labelled := _tying_label(effect.relation, variable):
            label = labelled.modifiers[0].values[0]
            shape = [variable.count, *(by_name[name].count for name, one in effect.parents.items() if one is None)]
            if first_shapes.setdefault(label, shape) != shape:
                raise effect.relation.rhs.span.error(
                    f"the label '{label}' ties terms with different numbers of classes. Give each its own."
                )


def refuse_labels_of_several(table: Table, of_classes: ClassStatements, statements: Statements) -> None:
    """Refuse arithmetic on a label that ties class by class, and so is no one row's."""
    relations = (*of_classes.indicators, *(effect.relation for effect in of_classes.effects))
    modifiers = (modifier for relation in relations for modifier in relation.modifiers)
    labels = {modifier.values[0] for modifier in modifiers if modifier.setting == "label"} - table.rows_by_name.keys()
    labels -= {definition.name for definition in statements.definitions}
    expressions = [definition.expression for definition in statements.definitions]
    expressions += [side for constraint in statements.constraints for side in (constraint.left, constraint.right)]
    for name in (name for expression in expressions for name in names_in(expression) if name.name in labels):
        raise name.span.error(
            f"the label '{name.name}' ties class by class, and so stands for several parameters. Name one of them in "
            "back-quotes, as in `c2~x[1]` or `transition(c1, c2)[1,2]`."
        )
