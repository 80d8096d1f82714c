"""Parts whose sampled factors meet a wall where an item's residual variance nears zero.

A probit item's probability is then a step in its factor, and no step size of the sampler suits both sides of it. With
the item's latent response sampled before the factors, the density stays smooth. That costs more, so it is a way out,
for the variances that prove to be near zero.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, fields

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Part
from bayessem.likelihoods.quadrature.parts import DescribedPart

type WithoutWalls = Callable[[Collection[int], Floats], Part]  # from some variances' rows, and values to tune it near


@dataclass(frozen=True, slots=True, kw_only=True)
class WalledPart(DescribedPart):
    """`walls` are the rows of the variances."""

    walls: frozenset[int]
    without_walls: WithoutWalls


def walled(part: DescribedPart, walls: Collection[int], without_walls: WithoutWalls) -> WalledPart:
    plain = {field.name: getattr(part, field.name) for field in fields(DescribedPart)}
    return WalledPart(**plain, walls=frozenset(walls), without_walls=without_walls)


def walls_of(parts: Sequence[Part]) -> list[int]:
    return sorted({row for part in parts if isinstance(part, WalledPart) for row in part.walls})


def parts_without_walls(parts_near: Callable[[Floats], list[Part]], rows: Collection[int], near: Floats) -> list[Part]:
    """Return the parts near some values, with no wall at these variances."""
    return [
        part.without_walls(rows, near) if isinstance(part, WalledPart) and not part.walls.isdisjoint(rows) else part
        for part in parts_near(near)
    ]
