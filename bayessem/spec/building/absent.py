"""Items that a group never got, as when a test has several forms. That group's model leaves them out."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from bayessem.spec.building.products import products_in
from bayessem.spec.building.roles import roles_of
from bayessem.syntax.statements import Modifier, Relation

FEWEST_INDICATORS = 2  # a sole one would get no residual


def dispensable(relations: Sequence[Relation], unobserved: Collection[str], has_classes: bool) -> tuple[str, ...]:
    """Return those of these variables that only measure classes, or factors that keep enough other indicators."""
    loadings = [r for r in relations if r.op == "=~"]
    left = Counter((r.level, r.lhs.name) for r in loadings if r.rhs.name not in unobserved)
    needed = {r.rhs.name for r in loadings if r.composite or left[r.level, r.lhs.name] < FEWEST_INDICATORS}
    needed |= {variable.name for r in relations if r.op == "~" for variable in r.rhs.variables}
    needed |= {part for parts in products_in(relations).values() for part in parts}
    items = roles_of(relations).observed if has_classes else [r.rhs.name for r in loadings]
    return tuple(dict.fromkeys(name for name in items if name in unobserved and name not in needed))


def without_items(relations: Sequence[Relation], items: Collection[str]) -> tuple[Relation, ...]:
    """Return the relations that name none of these items.

    The next indicator becomes a factor's marker, unless the text had set the first loading itself.
    """
    first_loadings = {r.lhs.name: r for r in reversed(relations) if r.op == "=~"}
    unmarked = {factor for factor, r in first_loadings.items() if r.rhs.name in items and _is_set(r)}
    kept = []
    for relation in relations:
        if any(variable.name in items for variable in (*relation.lhs.variables, relation.rhs)):
            continue
        if relation.op == "=~" and relation.lhs.name in unmarked:
            unmarked.remove(relation.lhs.name)
            if not _is_set(relation):
                free = Modifier("fixed", (None,), relation.rhs.span)
                relation = replace(relation, modifiers=(*relation.modifiers, free))
        kept.append(relation)
    return tuple(kept)


def _is_set(loading: Relation) -> bool:
    return any(modifier.setting in ("fixed", "column", "slope") for modifier in loading.modifiers)
