"""The terms that make a model moderated: products with a latent part, `sd(y)` and `column()`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bayessem.syntax.scanner import Span
from bayessem.syntax.statements import Relation, Statements, Variable


def log_sd(name: str) -> str:
    return f"sd({name})"


def expected_value(name: str) -> str:
    """Return the name of a variable less its own residual."""
    return f"expected({name})"


def coefficient_column(name: str) -> str:
    """Return the name of the covariate that holds a path's coefficient in each row."""
    return f"column({name})"


def columns_in(relations: Iterable[Relation]) -> Iterator[tuple[Relation, str, Span]]:
    """Yield each path that has a `column()`, with that column."""
    for relation in relations:
        for modifier in relation.modifiers:
            if modifier.setting == "column":
                yield from ((relation, str(name), modifier.span) for name in modifier.values if name is not None)


def is_moderated(relations: Sequence[Relation]) -> bool:
    return any(columns_in(relations)) or any(r.rhs.is_computed or r.lhs.spread_of for r in relations)


def with_moderation(relations: Sequence[Relation]) -> Sequence[Relation]:
    """Mark each `sd(y)`, and if the model is moderated, each product as one that the likelihood computes."""
    latents = {relation.lhs.name for relation in relations if relation.op == "=~"}
    for relation in relations:
        if relation.rhs.spread_of or (relation.lhs.spread_of and relation.op != "~"):
            term = relation.rhs if relation.rhs.spread_of else relation.lhs
            raise term.span.error(
                f"{term.name} can only be regressed on predictors, as in '{term.name} ~ x'. "
                f"Where these are 0, the residual variance is '{term.name[3:-1]} ~~ {term.name[3:-1]}'."
            )
    for relation, name, span in columns_in(relations):
        if (
            relation.op not in ("=~", "~")
            or relation.rhs.factors
            or relation.lhs.spread_of
            or relation.lhs.name == relation.rhs.name
        ):
            raise span.error(
                f"column() is the coefficient of a loading or of one predictor. Here, use '{name}' as a variable."
            )
        if any(m.setting != "column" for m in relation.modifiers):
            raise span.error(
                f"column() fixes this path, so it takes no other modifier. To estimate a multiple of '{name}', "
                f"regress on the product {(relation.lhs if relation.op == '=~' else relation.rhs).name}:{name}."
            )
    has_latent_part = any(
        part.name in latents for relation in relations for part in (*relation.lhs.factors, *relation.rhs.factors)
    )
    return _computed(relations) if has_latent_part or is_moderated(relations) else relations


def misplaced_products(relations: Sequence[Relation]) -> list[Variable]:
    """Return the products that are more than predictors."""
    misplaced = []
    for relation in relations:
        sides = [relation.lhs] if relation.op == "~" else [relation.lhs, relation.rhs]
        misplaced += [side for side in sides if side.factors]
    return misplaced


def with_computed(statements: Statements) -> Statements:
    return replace(statements, relations=tuple(_computed(statements.relations)))


def _computed(relations: Sequence[Relation]) -> Sequence[Relation]:
    for product in misplaced_products(relations):
        raise product.span.error(
            f"in a model with a latent product, sd() or column(), {product.name} can only be a predictor. "
            "Its moments follow from those of its parts. Remove this term."
        )
    return [replace(r, rhs=replace(r.rhs, is_computed=True)) if r.rhs.factors else r for r in relations]
