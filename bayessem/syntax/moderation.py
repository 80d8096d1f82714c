"""The terms that make a model moderated: products with a latent part, `sd(y)` and `column()`."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from bayessem.syntax.scanner import Span
from bayessem.syntax.statements import Relation, Statements, Variable


def log_sd(name: str) -> str:
    return f"sd({name})"


def coefficient_column(name: str) -> str:
    """Return the name of the covariate that holds a path's coefficient in each row."""
    return f"column({name})"


def columns_in(relations: Iterable[Relation]) -> Iterator[tuple[Relation, str, Span]]:
    """Yield each path that has a `column()`, with that column."""
    modifiers = ((r, m) for r in relations for m in r.modifiers if m.setting == "column")
    return ((r, str(name), m.span) for r, m in modifiers for name in m.values if name is not None)


def is_moderated(relations: Sequence[Relation]) -> bool:
    return any(columns_in(relations)) or any(r.rhs.is_computed or r.lhs.spread_of for r in relations)


def with_moderation(relations: Sequence[Relation]) -> Sequence[Relation]:
    """Mark each `sd(y)`, and if the model is moderated, each product as one that the likelihood computes."""
    latents = {r.lhs.name for r in relations if r.op == "=~"}
    for r in relations:
        if r.rhs.spread_of or (r.lhs.spread_of and r.op != "~"):
            own = r.rhs if r.rhs.spread_of else r.lhs
            raise own.span.error(
                f"{own.name} can only be regressed on predictors, as in '{own.name} ~ x'. "
                f"Where these are 0, the residual variance is '{own.name[3:-1]} ~~ {own.name[3:-1]}'."
            )
    for r, name, span in columns_in(relations):
        if r.op not in ("=~", "~") or r.rhs.factors or r.lhs.spread_of or r.lhs.name == r.rhs.name:
            raise span.error(
                f"column() is the coefficient of a loading or of one predictor. Here, use '{name}' as a variable."
            )
        if any(m.setting != "column" for m in r.modifiers):
            raise span.error(
                f"column() fixes this path, so it takes no other modifier. To estimate a multiple of '{name}', "
                f"regress on the product {(r.lhs if r.op == '=~' else r.rhs).name}:{name}."
            )
    has_latent_part = any(part.name in latents for r in relations for part in (*r.lhs.factors, *r.rhs.factors))
    return _computed(relations) if has_latent_part or is_moderated(relations) else relations


def misplaced_products(relations: Sequence[Relation]) -> list[Variable]:
    """Return the products that are more than predictors."""
    return [v for r in relations for v in ((r.lhs,) if r.op == "~" else (r.lhs, r.rhs)) if v.factors]


def with_computed(statements: Statements) -> Statements:
    return replace(statements, relations=tuple(_computed(statements.relations)))


def _computed(relations: Sequence[Relation]) -> Sequence[Relation]:
    for product in misplaced_products(relations):
        raise product.span.error(
            f"in a model with a latent product, sd() or column(), {product.name} can only be a predictor. "
            "Its moments follow from those of its parts. Remove this term."
        )
    return [replace(r, rhs=replace(r.rhs, is_computed=True)) if r.rhs.factors else r for r in relations]
