"""Starting values for the further modes of a feedback loop, which no optimizer or chain reaches from the first.

With B the loop's paths, the likelihood has the factor |det(I - B)|^n, so it is zero on a surface between the modes.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Table


@dataclass(frozen=True, slots=True)
class Loop:
    """`system` is the loop's I - B, and `cells` gives each path's (target, source) in it."""

    cells: dict[int, tuple[int, int]]
    system: Floats


def loops_at(table: Table, values: Floats) -> Iterator[Loop]:
    for nodes in loops_of(table):
        inner = [(row, path) for row, path in table.paths if path.source in nodes and path.target in nodes]
        cells = {row: (nodes.index(path.target), nodes.index(path.source)) for row, path in inner}
        system = np.eye(len(nodes))
        for row, cell in cells.items():
            system[cell] -= values[row]
        yield Loop(cells, system)


def determinant_signs(table: Table, values: Floats) -> list[bool]:
    """Return whether each loop's det(I - B) is positive."""
    return [bool(np.linalg.det(loop.system) > 0) for loop in loops_at(table, values)]


def past_infinity(table: Table, values: Floats) -> Iterator[dict[int, float]]:
    """Yield the free parameters with the equation of one variable in a loop negated.

    The likelihood is continuous as an equation's coefficients pass through infinity and return with the other sign.
    An optimizer that heads there is stopped by the prior, at a minor mode.
    """
    for node in (node for loop in loops_of(table) for node in loop):
        rows = {row for row, _ in table.paths_to[node]}
        rows |= {
            row for row, covariance in table.of_kind("covariances") if node in (covariance.source, covariance.target)
        }
        yield {row: -values[row] if row in rows else values[row] for row in table.independent}


def past_singularity(table: Table, values: Floats, loop: Loop) -> Iterator[dict[int, float]]:
    """Yield the free parameters with one path reflected about the value at which I - B is singular.

    The likelihood is zero there, yet a weak instrument leaves mass on both sides.
    """
    totals, independent = np.linalg.pinv(loop.system), {row: values[row] for row in table.independent}
    for row, (target, source) in loop.cells.items():
        if row in independent:
            yield independent | {row: values[row] + 2 / totals[source, target]}
