"""Random slopes: what they cannot be combined with, and what a reader of the text would not expect of them."""

from collections.abc import Iterator

from bayessem.common.errors import listing
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Table


def refuse_unsupported_slopes(table: Table) -> None:
    later = descendants_of(table.given_slopes) if table.slopes else {}
    for _, p in table.slopes:
        if table.outcomes and p.source.name not in set(table.blocks[p.block].covariates) - {*table.observed_values}:
            raise p.error(
                f"where an outcome is not normal, a random slope is supported only for a covariate, and '{p.rhs}' is "
                "modelled. Remove rv(), or use a predictor that is complete and only at level 1."
            )
        if p.source in later[p.target]:
            raise p.error("a random slope in a feedback loop is not supported. Remove rv(), or a path of the loop.")
        if table.depth == 3 and p.source in table.latents:
            raise p.error(
                "a random slope of a latent predictor is not supported with three levels. Fit two, or remove rv()."
            )


def notes_on_slopes(table: Table) -> list[str]:
    return list(dict.fromkeys(_notes(table)))


def _notes(table: Table) -> Iterator[str]:
    for _, p in table.slopes:
        if len(table.parts_of(p.source)) > 1:
            yield (
                f"The random slope {p.slope} multiplies the whole of '{p.source.name}', not only its part within "
                f"clusters. So a path from '{p.source.name}' at level 2 is what its cluster part adds to that slope."
            )
    covariances = (p for _, p in table.of_kind("covariances") if p.span is None and p.fixed is None)
    added = [f"{p.lhs} ~~ {p.rhs}" for p in covariances if not table.slope_nodes.isdisjoint((p.source, p.target))]
    if added:
        yield f"Random effects covary, unless you fix that at 0. Added: {listing(dict.fromkeys(added))}."
