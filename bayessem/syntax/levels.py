"""The order of `level:` blocks, what an empty one means, and the latent variables that `rv()` adds to them."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from bayessem.syntax.scanner import Span
from bayessem.syntax.statements import Modifier, Operator, Relation, Variable

_LEVELS = {"1": 1, "within": 1, "2": 2, "between": 2, "3": 3}


class LevelHeading(NamedTuple):
    group: str | None
    level: str
    span: Span
    start: int  # the number of relations above it


def innermost_first(headings: Sequence[str]) -> list[str]:
    """Blocks go by their numbers or, if they have other names, by their order in the text after any level 1."""
    numbers = [_LEVELS.get(heading.lower(), 0) for heading in headings]
    is_numbered = sorted(numbers) == list(range(1, len(headings) + 1))
    if is_numbered:
        return sorted(headings, key=lambda heading: _LEVELS[heading.lower()])
    return sorted(headings, key=lambda heading: _LEVELS.get(heading.lower()) != 1)


def random_effect_of(relation: Relation) -> Variable | None:
    """Return the random slope or the random log variance that `rv()` names."""
    names = (Variable(str(m.values[0]), m.span) for m in relation.modifiers if m.setting == "slope")
    return next(names, None)


def slope_of(relation: Relation) -> Variable | None:
    """Return the `s` of `y ~ rv("s")*x`."""
    return None if relation.op == "~~" else random_effect_of(relation)


def implied_relation(lhs: Variable, op: Operator, rhs: Variable, like: Relation) -> Relation:
    """Return a relation that the text does not hold, in the block of another."""
    return Relation(lhs, op, rhs, (), like.statement, like.group, like.level, is_implied=True)


def implied_variance(name: str, like: Relation) -> Relation:
    """Return a relation that only names a variable in the block of another."""
    variable = Variable(name, like.lhs.span)
    return implied_relation(variable, "~~", variable, like)


def placeholder(like: Relation) -> Relation:
    """Return a relation that names no variable, and only keeps another's block in the text."""
    return implied_variance("", like)


def with_empty_levels(relations: Sequence[Relation], headings: Sequence[LevelHeading]) -> list[Relation]:
    """Give each block that has no statement a part of every observed outcome of its group's other levels."""
    completed, ends = list(relations), [*(heading.start for heading in headings[1:]), len(relations)]
    for heading, end in reversed(list(zip(headings, ends, strict=False))):
        others = [r for r in relations if r.group == heading.group]
        if heading.start < end or any(r.level == heading.level for r in others):
            continue
        place = Variable("", heading.span)
        anchor = Relation(place, "~~", place, (), heading.span, heading.group, heading.level)
        completed[end:end] = [implied_variance(name, anchor) for name in _observed_outcomes(others)]
    return completed


def _observed_outcomes(relations: Sequence[Relation]) -> list[str]:
    latents = {r.lhs.name for r in relations if r.op == "=~" or r.composite}
    latents |= {effect.name for effect in map(random_effect_of, relations) if effect}
    sides = {"=~": ("rhs",), "~~": ("lhs", "rhs")}
    variables = (getattr(r, side) for r in relations for side in sides.get(r.op, ("lhs",)))
    outcomes = (variable.subject.name for variable in variables)
    return [name for name in dict.fromkeys(outcomes) if name not in latents]


def with_slopes(relations: Sequence[Relation]) -> list[Relation]:
    """Declare each random slope or variance as a latent variable, by `s =~ 0`, at the levels where it varies."""
    declarations: dict[int, list[Relation]] = {}  # by the relation that they go before
    for group in dict.fromkeys(r.group for r in relations if random_effect_of(r)):
        for first, declaration in _declarations([r for r in relations if r.group == group]):
            declarations.setdefault(id(first), []).append(declaration)
    completed = []
    for relation in relations:
        completed += [*declarations.get(id(relation), ()), relation]
    return completed


def _declarations(relations: Sequence[Relation]) -> Iterator[tuple[Relation, Relation]]:
    """Yield the first relation of a block, with each declaration that the block needs.

    An effect varies at the next level up. It varies at a higher one if that names it, or if the effect has a random
    slope or variance of its own, and so needs a random intercept.
    """
    headings = innermost_first(list(dict.fromkeys(r.level for r in relations if r.level is not None)))
    introductions: dict[str, tuple[Variable, Relation]] = {}
    for relation in relations:
        if effect := random_effect_of(relation):
            _refuse_misplaced(relation, effect, headings)
            _, first = introductions.setdefault(effect.name, (effect, relation))
            if first.level != relation.level or (first.op == "~~") != (relation.op == "~~"):
                raise effect.span.error(
                    f"'{effect.name}' already names a {_kind(first)} at level {first.level}. Give this one a new name."
                )
    factors = {r.lhs.name for r in relations if r.op == "=~"}
    for relation in relations:
        if relation.whole and relation.rhs.name in factors:
            raise relation.rhs.span.error(
                f"whole() sums the parts of an observed variable, and '{relation.rhs.name}' is latent. Write it alone."
            )
    for effect, introduction in introductions.values():
        _refuse_misused(effect.name, introduction, relations, headings)
    for lower, heading in pairwise(headings):
        block = [r for r in relations if r.level == heading]
        named = {variable.name for r in block for variable in named_by(r)}
        named |= {r.lhs.name for r in relations if r.level == lower and random_effect_of(r)}
        for effect, introduction in introductions.values():
            if introduction.level == lower or (effect.name in named and introduction.level != heading):
                zero = Modifier("fixed", (0.0,), effect.span)
                yield block[0], Relation(effect, "=~", effect, (zero,), effect.span, block[0].group, heading)


def is_declaration(relation: Relation) -> bool:
    """Whether this is one of the relations that `with_slopes` adds."""
    return relation.op == "=~" and relation.lhs is relation.rhs


def named_by(relation: Relation) -> list[Variable]:
    """Return a relation's two sides, and the variables within a product or an `sd()`."""
    variables = []
    for side in (relation.lhs, relation.rhs):
        variables += [side.subject, *side.factors]
    return variables


def _kind(relation: Relation) -> str:
    return "random variance" if relation.op == "~~" else "random slope"


def _refuse_misused(name: str, introduction: Relation, relations: Sequence[Relation], headings: Sequence[str]) -> None:
    """Refuse an effect that is named below the level at which it varies, or that is given indicators."""
    level = headings.index(str(introduction.level)) + 2
    for relation in relations:
        is_too_low = relation.level in headings[: level - 1]
        for variable in named_by(relation):
            if variable.name == name and (is_too_low or (relation.op == "=~" and variable is relation.lhs)):
                raise variable.span.error(
                    f"'{name}' names a {_kind(introduction)}, which is a latent variable of level {level} and has no "
                    f"indicators. Give it another name, or use this one in a regression at level {level}."
                )


def _refuse_misplaced(relation: Relation, effect: Variable, headings: Sequence[str]) -> None:
    name, outcome = effect.name, relation.lhs.name
    if len(headings) < 2 or relation.level is None:
        raise effect.span.error(
            f"rv() makes a slope or a variance vary between clusters. Put this under 'level: 1', add 'level: 2' with a "
            f"statement such as '{outcome} ~~ {name}', and name the clusters' column with cluster=."
        )
    if relation.level == headings[-1]:
        raise effect.span.error(
            "rv() cannot stand at the top level, which has no clusters above it to vary between. Remove it."
        )
    if relation.op not in ("~", "=~", "~~"):
        raise effect.span.error(
            f"rv() belongs on a regression, a loading or a variance. For a random intercept, name '{outcome}' at the "
            "next level up."
        )
    if relation.op == "~~" and relation.rhs.name != outcome:
        raise effect.span.error(
            "rv() belongs on a regression, a loading or a variance, as a normal covariance could exceed its two SDs. "
            f"Let the two share a factor with a random variance: 'u =~ 1*{outcome} + 1*{relation.rhs.name}' and "
            f"'u ~~ rv(\"{name}\")*u'."
        )
    if relation.whole and relation.op != "~":
        raise relation.rhs.span.error(f"whole() is for the predictor of a regression. Write {relation.rhs.name} alone.")
    for other in relation.modifiers:
        if other.span != effect.span:
            raise other.span.error(
                f"a {_kind(relation)} has no value of its own to fix, label or give a prior. Its mean does: "
                f"write '{name} ~ {other.span.text}*1' at level {headings.index(relation.level) + 2}."
            )
