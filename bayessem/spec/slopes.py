"""Random slopes: what they cannot be combined with, and what a reader of the text would not expect of them."""

from collections.abc import Iterator
from itertools import combinations

from bayessem.errors import listing
from bayessem.spec.paths import descendants_of
from bayessem.spec.table import Node, Table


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
    written = {frozenset((p.source, p.target)) for p in table.parameters if p.is_path or p.op == "~~"}
    pairs = []
    for _, p in table.slopes:
        if len(table.parts_of(p.source)) > 1:
            yield (
                f"The random slope {p.slope} multiplies the whole of '{p.source.name}', not only its part within "
                f"clusters. So a path from '{p.source.name}' at level 2 is what its cluster part adds to that slope."
            )
        pairs.append((Node(p.block + 1, p.target.name), Node(p.block + 1, str(p.slope))))
    pairs += combinations(dict.fromkeys(slope for _, slope in pairs), 2)
    omitted = [
        f"{a.name} ~~ {b.name}"
        for a, b in pairs
        if a.block == b.block and a in table.variance_rows and {a, b} not in written
    ]
    if omitted:
        yield f"A random slope covaries only as written. Not written at level 2: {listing(dict.fromkeys(omitted))}."
