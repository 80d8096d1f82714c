"""Random slopes: what they cannot be combined with, and what a reader of the text would not expect of them."""

from collections.abc import Iterator

from bayessem.common.errors import listing
from bayessem.spec.description.equations import operands_of_product
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node, Table


def refuse_unsupported_slopes(table: Table) -> None:
    """A normal slope takes every value, and so in some clusters one at which a feedback loop has no solution."""
    later = descendants_of(table.given_slopes) if table.slopes else {}
    for _, path in table.slopes:
        if path.source in later[path.target]:
            raise path.error(
                "a random slope in a feedback loop would make the loop unstable in some clusters. "
                "Remove rv(), or a path of the loop."
            )


def notes_on_slopes(table: Table) -> list[str]:
    return list(dict.fromkeys(_notes(table)))


def _notes(table: Table) -> Iterator[str]:
    for _, path in table.slopes:
        name, level = path.source.name, (table.blocks[path.block].level or 1) + 1
        if path.whole:
            yield (
                f"The random slope {path.slope} multiplies the whole of '{name}', not only its part within "
                f"clusters. So a path from '{name}' at level {level} is what its cluster part adds to that slope."
            )
        elif table.above(path.source):
            yield (
                f"The random slope {path.slope} multiplies the latent part of '{name}' within clusters. "
                f"For the whole of it, write whole({name})."
            )
    for number, block in enumerate(table.blocks):
        for product in block.products:
            operands = operands_of_product(table, Node(number, product))
            parts = [o.name for o in operands if not o.above and len(table.parts_of(Node(number, o.name))) > 1]
            if parts:
                yield f"At level {block.level}, {product} multiplies only that level's part of {listing(parts)}."
    covariances = (p for _, p in table.of_kind("covariances") if p.span is None and p.fixed is None)
    added = [f"{p.lhs} ~~ {p.rhs}" for p in covariances if not table.rv_nodes.isdisjoint((p.source, p.target))]
    if added:
        yield f"Random effects covary, unless you fix that at 0. Added: {listing(dict.fromkeys(added))}."
