"""Which level's units each class variable classifies, and at which levels its log odds are random.

A variable classifies the units of the lowest level that gives it indicators or predictors. A higher level that gives
it an intercept, a variance or a predictor other than a class variable makes its log odds random. Their deviations in a
cluster are latent variables of that level, `c(1)` to `c(K - 1)`, which have the mean 0 and covary freely.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations, product

from bayessem.common.errors import BayesSEMError
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.classes.variables import CLASS, MOVER, ClassVariable, as_first, indicator_name
from bayessem.syntax.levels import implied_relation, implied_variance, innermost_first, placeholder
from bayessem.syntax.statements import Modifier, Relation, Variable

type Heading = tuple[str | None, str | None]  # of a block's group and level


@dataclass(frozen=True)
class ClassLevels:
    """`counts` has each class variable's number of classes. In a text without levels, every level is None."""

    relations: Sequence[Relation]
    counts: Mapping[str, int]

    @cached_property
    def _first_relations(self) -> dict[Heading, Relation]:
        return {(r.group, r.level): r for r in reversed(self.relations) if r.level is not None}

    @cached_property
    def _numbers(self) -> dict[Heading, int]:
        numbers: dict[Heading, int] = {}
        for group in dict.fromkeys(r.group for r in self.relations):
            headings = dict.fromkeys(r.level for r in self.relations if r.group == group and r.level is not None)
            numbers |= {(group, heading): n for n, heading in enumerate(innermost_first(list(headings)), 1)}
        return numbers

    def level_of(self, relation: Relation) -> int | None:
        return self._numbers.get((relation.group, relation.level))

    def _variable_in(self, term: Variable) -> str | None:
        """Return the class variable that `c` or `c(1)` stands for."""
        name = term.name if term.name in self.counts else term.name.rpartition("(")[0]
        return name if name in self.counts else None

    @cached_property
    def _written(self) -> list[tuple[int, Relation]]:
        """The written relations of a text with levels, each with its level."""
        return [(level, r) for r in self.relations if (level := self.level_of(r)) and not r.is_implied]

    @cached_property
    def classified(self) -> dict[str, int]:
        """The level of each class variable."""
        return {name: self._level_of_variable(name) for name in self.counts} if self._numbers else {}

    def _level_of_variable(self, name: str) -> int:
        on_left = [level for level, r in self._written if r.lhs.name == name and r.op != "~~"]
        on_right = [level for level, r in self._written if r.op == "~" and name in self._variables_in(r.rhs)]
        varying = [level for level, r in self._written if r.op == "~~" and name in map(self._variable_in, _ends(r))]
        level = min(on_left or on_right, default=1)
        if name == MOVER or name != as_first(name) or level in varying:  # a lag is always of an occasion
            return 1
        is_measured = any(r.lhs.name == name and r.op == "=~" for _, r in self._written)
        return level if name != CLASS or is_measured or on_right or self._has_outcomes(level) else 1

    def _variables_in(self, term: Variable) -> list[str | None]:
        return [self._variable_in(part) for part in term.parts]

    def _has_outcomes(self, level: int) -> bool:
        roles = roles_of([r for r in self.relations if self.level_of(r) == level and r.lhs.name not in self.counts])
        return bool(set(roles.variables).difference(roles.covariates))

    def is_of_random_log_odds(self, relation: Relation) -> bool:
        """Whether it is a variance or a covariance of some log odds, above the level of their classes."""
        variables = list(filter(None, map(self._variable_in, _ends(relation))))
        level = self.level_of(relation)
        if relation.op != "~~" or not variables or level is None:
            return False
        return relation.is_implied or all(self.classified[name] < level for name in variables)

    @cached_property
    def _random(self) -> dict[Heading, list[str]]:
        """The variables whose log odds vary between each block's units."""
        random: dict[Heading, dict[str, None]] = {}
        for level, r in self._written:
            has_parent = r.op == "~" and any(self._variables_in(r.rhs))
            for name in filter(None, map(self._variable_in, _ends(r) if r.op == "~~" else [r.lhs])):
                if r.op != "=~" and not has_parent and self.classified[name] < level:
                    random.setdefault((r.group, r.level), {})[name] = None
        for _, r in self._written:
            is_zero = any(m.setting == "fixed" and set(m.values) == {0} for m in r.modifiers)
            if r.op == "~~" and r.lhs.name == r.rhs.name and is_zero:
                random.get((r.group, r.level), {}).pop(r.lhs.name, None)
        return {heading: list(names) for heading, names in random.items()}

    def placed(self, variables: Sequence[ClassVariable]) -> tuple[ClassVariable, ...]:
        """Return the variables with their levels."""
        if not self.classified:
            return tuple(variables)
        self._refuse_misplaced()
        placed = []
        for variable in variables:
            levels = [self._numbers[heading] for heading, names in self._random.items() if variable.name in names]
            level = self.classified[variable.name]
            placed.append(replace(variable, level=level, random_levels=tuple(sorted(set(levels)))))
            if variable.kept_from and {level, self.classified[variable.kept_from]} != {1}:
                raise BayesSEMError(
                    f"With stayers=True, '{variable.name}' would keep the class of '{variable.kept_from}', and one of "
                    "them classifies clusters. Name the earlier wave first among the predictors, at level 1."
                )
        return tuple(placed)

    def _refuse_misplaced(self) -> None:
        for level, relation in self._written:
            name = relation.lhs.name
            if name not in self.counts:
                continue
            own = self.classified[name]
            if relation.op == "=~" and level != own:
                raise relation.rhs.span.error(
                    f"'{name}' classifies the units of level {own}, so its indicators belong there. For classes of "
                    f"the clusters too, add a variable, as in classes={{'{name}': 2, 'cb': 2}} with 'cb =~ "
                    f"{relation.rhs.name}' and '{name} ~ cb' at level {level}."
                )
            parents = list(filter(None, self._variables_in(relation.rhs))) if relation.op == "~" else []
            for parent in (parent for parent in parents if self.classified[parent] < level):
                advice = f" Write this at level {own}, and '{name} ~~ {parent}' here to let their log odds covary."
                raise relation.rhs.span.error(
                    f"'{parent}' differs within a unit of level {level}, so it cannot predict at that level."
                    + (advice if own < level else " Remove it.")
                )

    @property
    def placeholders(self) -> list[Relation]:
        """They keep every block, the lowest first, if it has only class statements.

        After them come those that name what covaries with the log odds.
        """
        others = (
            implied_variance(end.name, relation)
            for relation in filter(self.is_of_random_log_odds, self.relations)
            for end in _ends(relation)
            if not self._variable_in(end)
        )
        return [*(placeholder(self._first_relations[heading]) for heading in self._numbers), *others]

    @property
    def random_log_odds(self) -> Iterator[Relation]:
        """The relations that declare them, and give them their variances and covariances."""
        for heading, level in self._numbers.items():
            first, names = self._first_relations[heading], self._random.get(heading, [])
            in_any_group = (
                name for other, its in self._random.items() if self._numbers[other] == level for name in its
            )
            zero, effects = (Modifier("fixed", (0.0,), first.lhs.span),), list[Variable]()
            for name in dict.fromkeys([*names, *in_any_group]):
                for effect in self._effects_of(Variable(name, first.lhs.span)):
                    yield Relation(effect, "=~", effect, zero, effect.span, *heading)
                    if name in names:
                        effects.append(effect)
                    else:  # all groups have the same variables
                        yield Relation(effect, "~~", effect, zero, effect.span, *heading)
            for _, relation in self._written:
                if (relation.group, relation.level) == heading and self.is_of_random_log_odds(relation):
                    yield from self._by_log_odds(relation, names)
            yield from (implied_relation(a, "~~", b, first) for a, b in combinations(effects, 2))

    def _effects_of(self, term: Variable) -> list[Variable]:
        """Return all log odds of a class variable. Any other term stands for itself."""
        name = self._variable_in(term)
        if name is None:
            return [term]
        effects = [replace(term, name=indicator_name(((name, k),))) for k in range(self.counts[name] - 1)]
        if term.name != name and term not in effects:
            raise term.span.error(
                f"'{name}' has {self.counts[name]} classes, and the last is the reference. So write {name}, or a class "
                f"from {name}(1) to {name}({self.counts[name] - 1})."
            )
        return effects if term.name == name else [term]

    def _by_log_odds(self, relation: Relation, random: Sequence[str]) -> Iterator[Relation]:
        """Yield the relation for each log odds, or each pair. A modifier has one value, or one for each of these."""
        is_variance = relation.lhs.name == relation.rhs.name
        for end in (end for end in _ends(relation) if self._variable_in(end) not in (None, *random)):
            if is_variance and end.name in self.counts:
                return
            raise end.span.error(f"the log odds of '{self._variable_in(end)}' have no variance here. Remove this.")
        left, right = map(self._effects_of, _ends(relation))
        pairs = list(zip(left, right, strict=True) if is_variance else product(left, right))
        for place, (lhs, rhs) in enumerate(pairs):
            modifiers = (
                replace(m, values=(m.values[place],)) if len(m.values) == len(pairs) else m for m in relation.modifiers
            )
            yield replace(relation, lhs=lhs, rhs=rhs, modifiers=tuple(modifiers))


def _ends(relation: Relation) -> tuple[Variable, Variable]:
    return relation.lhs, relation.rhs
