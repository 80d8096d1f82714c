"""The order of `level:` blocks, what an empty one means, and the latent variables that random slopes add to them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bayessem.syntax.scanner import Span
from bayessem.syntax.statements import Modifier, Relation, Variable

_LEVELS = {"1": 1, "within": 1, "2": 2, "between": 2, "3": 3}


class LevelHeading(NamedTuple):
    group: str | None
    level: str
    span: Span
    start: int  # the number of relations above it


def innermost_first(headings: Sequence[str]) -> list[str]:
    """Blocks go by their numbers or, if they have other names, by their order in the text."""
    numbers = [_LEVELS.get(heading.lower(), 0) for heading in headings]
    is_numbered = sorted(numbers) == list(range(1, len(headings) + 1))
    return sorted(headings, key=lambda heading: _LEVELS[heading.lower()]) if is_numbered else list(headings)


def slope_of(relation: Relation) -> Variable | None:
    """Return the `s` of `rv("s")*x`."""
    names = (Variable(str(m.values[0]), m.span) for m in relation.modifiers if m.setting == "slope")
    return next(names, None)


def implied_variance(name: str, like: Relation) -> Relation:
    """Return a relation that only names a variable in the block of another."""
    variable = Variable(name, like.lhs.span)
    return Relation(variable, "~~", variable, (), like.statement, like.group, like.level, is_implied=True)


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
    latents |= {slope.name for slope in map(slope_of, relations) if slope}
    sides = {"=~": ("rhs",), "~~": ("lhs", "rhs")}
    outcomes = (getattr(r, side).name for r in relations for side in sides.get(r.op, ("lhs",)))
    return [name for name in dict.fromkeys(outcomes) if name not in latents]


def with_slopes(relations: Sequence[Relation]) -> list[Relation]:
    """Add `s =~ 0` for each random slope: to level 2 and, if that block names it, to level 3."""
    added: dict[int, list[Relation]] = {}
    for group in dict.fromkeys(r.group for r in relations if slope_of(r)):
        for first, phantom in _phantoms([r for r in relations if r.group == group]):
            added.setdefault(id(first), []).append(phantom)
    return [own for relation in relations for own in (*added.get(id(relation), ()), relation)]


def _phantoms(relations: Sequence[Relation]) -> Iterator[tuple[Relation, Relation]]:
    """Yield each added relation, with the first one of its block."""
    headings = innermost_first(list(dict.fromkeys(r.level for r in relations if r.level is not None)))
    slopes: dict[str, Variable] = {}
    for relation in relations:
        if slope := slope_of(relation):
            _refuse_misplaced(relation, slope, headings)
            slopes.setdefault(slope.name, slope)
    for relation in relations:
        for side in (side for side in (relation.lhs, relation.rhs) if side.name in slopes):
            if relation.level == headings[0] or (relation.op == "=~" and side is relation.lhs):
                raise side.span.error(
                    f"'{side.name}' names a random slope, which is a latent variable of level 2 and has no "
                    "indicators. Give the slope another name, or use this one in a regression at level 2."
                )
    for heading in headings[1:]:
        own = [r for r in relations if r.level == heading]
        for slope in slopes.values():
            if heading == headings[1] or any(slope.name in (r.lhs.name, r.rhs.name) for r in own):
                zero = Modifier("fixed", (0.0,), slope.span)
                yield own[0], Relation(slope, "=~", slope, (zero,), slope.span, own[0].group, heading)


def _refuse_misplaced(relation: Relation, slope: Variable, headings: Sequence[str]) -> None:
    name = slope.name
    if len(headings) < 2:
        raise slope.span.error(
            f"rv() makes a slope vary between clusters. Put this under 'level: 1', add 'level: 2' with a statement "
            f"such as '{relation.lhs.name} ~~ {name}', and name the clusters' column with cluster=."
        )
    if relation.level != headings[0]:
        raise slope.span.error("rv() is supported only at level 1. Remove it, to fit one slope for all clusters.")
    if relation.op not in ("~", "=~"):
        raise slope.span.error(
            f"rv() belongs on a regression or a loading. For a random intercept, name '{relation.lhs.name}' at level 2."
        )
    for other in (m for m in relation.modifiers if m.span != slope.span):
        raise other.span.error(
            f"a random slope has no value of its own to fix, label or give a prior. Its mean does: "
            f"write '{name} ~ {other.span.text}*1' at level 2."
        )
