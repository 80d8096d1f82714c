"""Sets of variables whose disturbances covary."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass

from bayessem.spec.description.table import Node, Table


@dataclass(frozen=True, slots=True)
class CovarianceSet:
    """`cells[i, j]`, for j < i, is the row of the covariance of `nodes[i]` and `nodes[j]`. Absent ones are zero."""

    nodes: tuple[Node, ...]
    cells: Mapping[tuple[int, int], int]

    @property
    def is_complete(self) -> bool:
        return len(self.cells) == len(self.nodes) * (len(self.nodes) - 1) // 2

    def with_last(self, last: Collection[Node]) -> "CovarianceSet":
        """Return the set with these variables at its end. An incomplete one keeps the order that its zeros need."""
        if not self.is_complete:
            return self
        order = sorted(range(len(self.nodes)), key=lambda place: self.nodes[place] in last)
        cells = {(i, j): self.cells[max(a, b), min(a, b)] for i, a in enumerate(order) for j, b in enumerate(order[:i])}
        return CovarianceSet(tuple(self.nodes[place] for place in order), cells)

    def matrix[T](self, diagonal: Callable[[Node], T], cell: Callable[[int], T], zero: T) -> list[list[T]]:
        matrix = [[diagonal(a) if a == b else zero for b in self.nodes] for a in self.nodes]
        for (i, j), row in self.cells.items():
            matrix[i][j] = matrix[j][i] = cell(row)
        return matrix


def covariance_sets(table: Table) -> list[CovarianceSet]:
    """Return the connected sets, each with its cells in the order in which a Cholesky factor meets them."""
    neighbours: dict[Node, dict[Node, int]] = {}
    for row, parameter in table.of_kind("covariances"):
        if parameter.fixed != 0:
            first, second = parameter.target, Node(parameter.block, parameter.rhs)
            neighbours.setdefault(first, {})[second] = neighbours.setdefault(second, {})[first] = row
    sets = []
    for nodes in _elimination_orders(neighbours):
        cells = {
            (i, j): neighbours[a][b] for i, a in enumerate(nodes) for j, b in enumerate(nodes[:i]) if b in neighbours[a]
        }
        sets.append(CovarianceSet(nodes, cells))
    return sets


def _elimination_orders(neighbours: Mapping[Node, Mapping[Node, int]]) -> Iterator[tuple[Node, ...]]:
    """Reverse a maximum cardinality search: for a chordal pattern, the Cholesky factor then keeps every zero."""
    seen: set[Node] = set()
    for start in neighbours:
        order, frontier = [], {} if start in seen else {start: 0}
        while frontier:
            node = max(frontier, key=frontier.__getitem__)
            del frontier[node]
            order.append(node)
            seen.add(node)
            frontier |= {other: frontier.get(other, 0) + 1 for other in neighbours[node] if other not in seen}
        if order:
            yield tuple(reversed(order))
