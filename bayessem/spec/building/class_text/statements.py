"""What a text says of its class variables, apart from the model within the classes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.building.class_text.chains import in_two_occasions, refuse_other_dynamics, twins_of, with_twins
from bayessem.spec.building.class_text.levels import ClassLevels
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.classes.variables import MOVER, ClassVariable
from bayessem.spec.description.options import Options
from bayessem.spec.description.paths import reached
from bayessem.syntax.levels import implied_variance
from bayessem.syntax.statements import Relation, Variable


class Effect(NamedTuple):
    """A term on the right of `c2 ~`. It is a product of class variables, and perhaps of a predictor."""

    relation: Relation
    parents: Mapping[str, int | None]  # each with the one class that the term names, as `c1(2)` does, or with None
    predictor: Variable | None
    level: int | None = None  # at which it is written


@dataclass(frozen=True, slots=True)
class ClassStatements:
    within: tuple[Relation, ...]
    variables: tuple[ClassVariable, ...] = ()  # in causal order
    indicators: tuple[Relation, ...] = ()  # such as `c1 =~ a1`
    effects: tuple[Effect, ...] = ()  # a written intercept is one with no parent and no predictor
    random_log_odds: tuple[Relation, ...] = ()  # as latent variables of the higher levels

    @property
    def has_chains(self) -> bool:
        return any(variable.lag_of for variable in self.variables)

    @property
    def paths(self) -> tuple[Relation, ...]:
        """A regression on each predictor of the classes. Its outcome has no name, as it is no variable of a block."""
        return tuple(
            replace(effect.relation, lhs=Variable("", effect.relation.lhs.span), rhs=effect.predictor)
            for effect in self.effects
            if effect.predictor
        )

    @property
    def for_the_data(self) -> tuple[Relation, ...]:
        """The relations without the class variables. To the data, a predictor of the classes is one of the outcomes."""
        if not self.variables:
            return self.within
        named = [relation for relation in self.within if relation.lhs.name]
        roles = roles_of(named)
        names = set(roles.observed).difference(roles.covariates, with_causes(self.paths, named))
        lowest = [r for r in named if r.level == self.within[0].level]  # as the placeholders come first

        def outcomes_in(relations: Iterable[Relation]) -> list[Variable]:
            sides = (side for relation in relations for side in (relation.lhs, relation.rhs))
            return list({side.name: side for side in sides if side.name in names}.values())

        outcome = next(iter(outcomes_in((*lowest, *named))), None)
        if outcome is None:
            raise BayesSEMError(
                "The classes have no outcomes. Name them, as in 'a + b + c | t1', 'x1 + x2 + x3 ~ 1' or 'c1 =~ a + b'."
            )
        paths = []
        for path in self.paths:
            beside = outcomes_in(r for r in lowest if (r.group, r.level) == (path.group, path.level))
            paths += [replace(path, lhs=each) for each in beside or [outcome]]
        blocks = {(relation.group, relation.level) for relation in named}
        empty = (implied_variance(outcome.name, r) for r in self.within if (r.group, r.level) not in blocks)
        return (*named, *empty, *paths)


def with_causes(paths: Iterable[Relation], relations: Iterable[Relation]) -> set[str]:
    """Return the predictors in these `paths`, and all that leads to them by the other `relations`."""
    causes: dict[str, list[str]] = defaultdict(list)
    for relation in (relation for relation in relations if relation.op in ("=~", "~")):
        effect, cause = (relation.rhs, relation.lhs) if relation.op == "=~" else (relation.lhs, relation.rhs)
        causes[effect.name] += [variable.name for variable in cause.variables]
    predictors = {variable.name for path in paths for variable in path.rhs.variables}
    return predictors.union(*(reached(name, causes) for name in predictors))


def class_statements(relations: Sequence[Relation], options: Options) -> ClassStatements:
    counts, twins = options.class_counts, twins_of(relations, options)
    if not counts:
        return ClassStatements(tuple(relations))
    counts = {twin: counts[name] for name, twin in twins.items()} | counts
    levels = ClassLevels([in_two_occasions(relation, twins) for relation in relations], counts)
    within, indicators, effects = levels.placeholders, list[Relation](), list[Effect]()
    for relation in (relation for relation in levels.relations if not levels.is_of_random_log_odds(relation)):
        _refuse_misuse(relation, counts)
        if relation.lhs.name not in counts:
            within.append(relation)
        elif relation.op == "=~":
            indicators.append(relation)
            within.append(replace(relation, lhs=relation.rhs, op="~~", modifiers=(), is_implied=True))
        else:
            effects.append(_effect_of(relation, counts)._replace(level=levels.level_of(relation)))
    refuse_other_dynamics([*within, *(effect.relation for effect in effects)])
    variables = with_twins(_in_causal_order(effects, counts), twins)
    if options.stayers:
        variables = _with_stayers(variables, twins)
    variables = levels.placed(variables)
    return ClassStatements(tuple(within), variables, tuple(indicators), tuple(effects), tuple(levels.random_log_odds))


def _class_in(variable: Variable, counts: Mapping[str, int]) -> tuple[str, int | None] | None:
    """Return the class variable that a name such as `c1` or `c1(2)` stands for, with the class that it names."""
    if variable.subject.name in counts:
        return variable.subject.name, None
    name, _, number = variable.subject.name.removesuffix(")").rpartition("(")
    if name not in counts:
        return None
    if number not in map(str, range(1, counts[name])):
        raise variable.span.error(
            f"'{name}' has {counts[name]} classes, and the last is the reference. So write {name}, or a class from "
            f"{name}(1) to {name}({counts[name] - 1})."
        )
    return name, int(number) - 1


def _refuse_misuse(relation: Relation, counts: Mapping[str, int]) -> None:
    def named_in(side: Variable) -> Iterator[tuple[Variable, str]]:
        return ((part, found[0]) for part in side.parts if (found := _class_in(part, counts)))

    is_predicted = relation.lhs.name in counts and relation.op == "~"
    misplaced = [(part, name) for part, name in named_in(relation.rhs) if not is_predicted or part.subject is not part]
    if relation.lhs.name not in counts or relation.op in ("~~", "|") or relation.composite:
        misplaced += named_in(relation.lhs)
    for part, name in misplaced:
        raise part.span.error(f"with classes=, '{name}' is a class variable. {_advice_on(relation, name, counts)}")
    for modifier in (modifier for modifier in relation.modifiers if modifier.setting == "label"):
        for label in (label for label in modifier.values if label in counts):
            raise modifier.span.error(
                f"'*' makes the class variable '{label}' a label. For a product, write {label}:{relation.rhs.name}."
            )
    has_values = any(modifier.setting != "label" or len(modifier.values) > 1 for modifier in relation.modifiers)
    if relation.lhs.name in counts and relation.op == "=~" and has_values:
        name = relation.rhs.name
        raise relation.rhs.span.error(
            f"an indicator of classes has no loading, and takes only one label. For values by class, write "
            f"'{name} ~ c(0, NA)*1' or '{name} | c(-1, 1)*t1'."
        )


def _advice_on(relation: Relation, name: str, counts: Mapping[str, int]) -> str:
    """Say what to write in place of a relation that has the class variable `name` where it cannot be."""
    left, right = relation.lhs.name, relation.rhs.name
    if left in counts and right in counts:
        return f"It is related to another by a regression, as in '{right} ~ {left}'. Write that."
    if relation.op == "~" and right == name and not _class_in(relation.lhs, counts):
        return (
            f"Write '{name} =~ {left}' for an outcome that differs by its classes, or use by_class() after the fit. "
            f"If '{left}' is a class variable too, add it to classes=. Rename a column that is called '{name}'."
        )
    return (
        f"Write '{name} =~ y' for an outcome that differs by its classes, 'y ~ c(a, b)*x' for a slope that does, and "
        f"'{name} ~ x' for a predictor, which may be another class variable. Rename a column of that name."
    )


def _effect_of(relation: Relation, counts: Mapping[str, int]) -> Effect:
    parts = () if relation.op == "~1" else relation.rhs.parts
    found = [_class_in(part, counts) for part in parts]
    parents = dict(filter(None, found))
    if len(parents) < sum(map(bool, found)):
        raise relation.rhs.span.error("a class variable cannot multiply itself. Name it once.")
    others = [part for part, is_class in zip(parts, found, strict=True) if not is_class]
    if len(others) > 1:
        others = [replace(relation.rhs, name=":".join(part.name for part in others), factors=tuple(others))]
    return Effect(relation, parents, others[0] if others else None)


def _in_causal_order(effects: Sequence[Effect], counts: Mapping[str, int]) -> tuple[ClassVariable, ...]:
    """Each variable comes as soon as its parents have, so that chains which run side by side advance together."""
    parents: dict[str, dict[str, None]] = {name: {} for name in counts}
    for effect in effects:
        parents[effect.relation.lhs.name] |= dict.fromkeys(effect.parents)
    sorter, order = TopologicalSorter(parents), list[str]()
    try:
        sorter.prepare()
    except CycleError as cycle:
        names = list(dict.fromkeys(cycle.args[1]))
        first = next(e.relation for e in effects if e.relation.lhs.name == names[0] and e.parents.keys() & set(names))
        circle = "predicts itself" if len(names) == 1 else "predict each other in a circle"
        raise first.rhs.span.error(f"{listing(names)} {circle}. Remove one of these paths.") from None
    while ready := sorter.get_ready():
        order += sorted(ready, key=list(counts).index)
        sorter.done(*ready)
    return tuple(ClassVariable(name, counts[name], tuple(parents[name])) for name in order)


def _with_stayers(variables: Sequence[ClassVariable], twins: Mapping[str, str]) -> tuple[ClassVariable, ...]:
    """Stayers keep the class of each variable's first parent. They have shares of their own where a chain starts."""
    by_name = {variable.name: variable for variable in variables}
    if by_name[MOVER].parents:
        raise BayesSEMError(f"With stayers=True, no class variable can predict '{MOVER}'. Remove that path.")
    kept_from = {}
    for variable in variables:
        earlier = next((name for name in variable.parents if name != MOVER), None)
        if variable.name in twins:  # a chain's stayers keep their own class, and a lag has no earlier one
            earlier = twins[variable.name] if twins[variable.name] in variable.parents else None
        if earlier is None or variable.lag_of:
            continue
        if by_name[earlier].count != variable.count:
            raise BayesSEMError(
                f"Stayers keep their class from '{earlier}' to '{variable.name}', so both need as many classes. "
                "Change classes=, or name the earlier wave first among the predictors."
            )
        if MOVER in variable.parents:
            raise BayesSEMError(
                f"Only movers change from '{earlier}' to '{variable.name}'. Remove '{variable.name} ~ {MOVER}'."
            )
        kept_from[variable.name] = earlier
    if not kept_from:
        raise BayesSEMError(
            "stayers=True needs a chain of class variables, as in classes={'c1': 3, 'c2': 3} with 'c2 ~ c1'."
        )
    starts = set(kept_from.values()) - kept_from.keys()
    chained = (
        replace(
            v,
            parents=(MOVER, *v.parents) if v.name in starts and MOVER not in v.parents else v.parents,
            kept_from=kept_from.get(v.name),
        )
        for v in variables
        if v.name != MOVER
    )
    return (by_name[MOVER], *chained)
