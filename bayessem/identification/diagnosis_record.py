"""The record of one cause of a flat direction, and how its explanation names variables."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from bayessem.common.errors import listing
from bayessem.spec.description.table import Node, Parameter, Table


class Diagnosis(NamedTuple):
    """Once the `culprits` are held, what still moves has another cause. With none, this cause explains it all."""

    cause: str
    explanation: str
    variables: Sequence[Node] = ()
    culprits: Sequence[Parameter] = ()


def named(table: Table, nodes: Sequence[Node]) -> str:
    """A variable that is meant in all its blocks needs no group or level."""
    meant = Counter(node.name for node in nodes)
    blocks = Counter(name for block in table.blocks for name in {*block.observed, *block.latents, *block.covariates})
    names = (node.name if meant[node.name] == blocks[node.name] else table.name_of(node) for node in nodes)
    return listing(dict.fromkeys(names))
