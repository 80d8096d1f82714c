"""Composites (`<~`) as relations of the linear model.

A composite that only predicts is the weighted sum of its indicators, which are covariates. One that has causes or
covariances passes these on to its indicators (Henseler and Ogasawara's specification). Its later indicators then
load on it, with residuals that covary freely, and the first is what their weighted sum leaves of it.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations

from bayessem.syntax.statements import Modifier, Operator, Relation, Variable

_REST = "rest of "


def is_auxiliary(name: str) -> bool:
    """Whether this latent variable is only the weighted sum of a composite's later indicators."""
    return name.startswith(_REST)


def with_composites(relations: Sequence[Relation]) -> list[Relation]:
    weights: dict[tuple[str | None, ...], list[Relation]] = {}
    for relation in (relation for relation in relations if relation.composite):
        weights.setdefault((relation.group, relation.level, relation.composite), []).append(relation)
    expanded = {}
    for (group, level, _), of_composite in weights.items():
        section = [r for r in relations if (r.group, r.level) == (group, level)]
        _refuse_misused(of_composite, section)
        expanded[id(of_composite[0])] = list(
            _as_sum(of_composite) if _only_predicts(of_composite[0].lhs.name, section) else _as_factor(of_composite)
        )
    completed: list[Relation] = []
    for relation in relations:
        completed += expanded.get(id(relation), []) if relation.composite else [relation]
    return completed


def _refuse_misused(weights: Sequence[Relation], section: Sequence[Relation]) -> None:
    name = weights[0].lhs.name
    for r in (r for r in section if r.lhs.name == name):
        if r.op == "=~":
            raise r.lhs.span.error(f"'{name}' has both '<~' and '=~'. To let it affect {r.rhs.name}, use '~'.")
        if r.op == "~1" or (r.op == "~~" and r.rhs.name == name):
            raise r.rhs.span.error("a composite's mean and variance follow from its indicators'. Remove this term.")


def _only_predicts(name: str, section: Sequence[Relation]) -> bool:
    """Whether it has no cause, and no covariance that is written or that the defaults add."""
    caused = {r.rhs.name if r.op == "=~" else r.lhs.name for r in section if r.op in ("=~", "~") and not r.composite}
    latents = {r.lhs.name for r in section if r.op == "=~" or r.composite}
    if name in caused or any(r.op == "~~" and name in (r.lhs.name, r.rhs.name) for r in section):
        return False
    return latents - caused == {name} or any(r.composite == name and r.rhs.name in latents | caused for r in section)


def _added(like: Relation, lhs: Variable, op: Operator, rhs: Variable, value: float | None) -> Relation:
    span = like.lhs.span
    return Relation(lhs, op, rhs, (Modifier("fixed", (value,), span),), span, like.group, like.level)


def _as_sum(weights: Sequence[Relation]) -> Iterator[Relation]:
    first = weights[0]
    yield from (_added(first, first.lhs, op, first.lhs, 0.0) for op in ("=~", "~~"))
    yield from weights


def _as_factor(weights: Sequence[Relation]) -> Iterator[Relation]:
    marker, composite = weights[0], weights[0].lhs
    for modifier in marker.modifiers:
        if modifier.setting == "fixed" and set(modifier.values) - {1.0, ""}:
            raise modifier.span.error(
                f"'{composite.name}' has causes or covariances, so its first weight must be 1. Remove this value."
            )
    others = {r.rhs.name: r.rhs for r in weights if r.rhs.name != marker.rhs.name}.values()
    rest = replace(composite, name=_REST + composite.name)
    yield _added(marker, composite, "~~", composite, None)
    yield _added(marker, marker.rhs, "~~", marker.rhs, 0.0)
    yield from (replace(r, op="=~") for r in weights if r.rhs.name == marker.rhs.name)
    if others:
        yield from (_added(marker, rest, op, rest, 0.0) for op in ("=~", "~~"))
        yield _added(marker, marker.rhs, "~", rest, -1.0)
        yield from (_added(marker, composite, "=~", other, None) for other in others)
        yield from (_added(marker, first, "~~", second, None) for first, second in combinations(others, 2))
        yield from (replace(r, lhs=rest) for r in weights if r.rhs.name != marker.rhs.name)
