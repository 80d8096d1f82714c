"""Other arrows among the same pairs of variables that imply exactly the same covariances.

One link at a time is turned round, or changed between a path and a covariance. The equations that change are solved
from the first model's covariances at a generic point, in exact arithmetic. The models are equivalent if every
covariance that the new one fixes then has its fixed value, as both have the same number of parameters.
"""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement, count
from typing import Any, Literal

from bayessem.identification import finite_field
from bayessem.identification.rules import Scene, is_unconstrained
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table

type Link = tuple[str, Literal["→", "↔"], str]

MOST_TRIES = 5_000


@dataclass(frozen=True, slots=True)
class Rearranged:
    """`links` are in the order of the first model's. `slopes` and `spread` hold the values at the generic point."""

    links: tuple[Link, ...]
    slopes: Mapping[str, Mapping[str, Any]]
    spread: Mapping[frozenset[str], Any]


def movable_variables(scene: Scene) -> list[str]:
    """Return the normal variables that are no indicators, and in whose equations nothing is constrained."""
    table, graph = scene.table, scene.graph

    def is_free(row: int) -> bool:
        return is_unconstrained(table, row) and row not in table.bounded_rows

    has_free_means = all(
        is_free(row)
        for row, p in table.of_kind("intercepts", "thresholds")
        if p.op == "|" or p.lhs not in table.categories
    )
    found = []
    for name, parents in graph.parents.items():
        node = Node(0, name)
        own = [*parents.values(), *graph.partners[name].values(), *(row for row, _ in table.paths_from[node])]
        variance = table.variance_rows[node]
        sets_unit = node in table.latents and bool(table.constants.get(variance)) and all(map(is_free, own))
        has_mean = (
            not table.has_means or is_free(table.intercept_rows[node]) or (has_free_means and node in table.latents)
        )
        is_plain = all(is_free(row) and table.parameters[row].op == "~" for row in parents.values())
        if is_plain and has_mean and (is_free(variance) or sets_unit) and name not in table.outcome_of:
            found.append(name)
    return found


class Rearranger:
    """`causes` may get no arrowhead that they do not have."""

    def __init__(self, scene: Scene, covariates: Sequence[str], causes: Sequence[str]) -> None:
        self._scene, self._causes, graph = scene, causes, scene.graph
        self.names, links = movable_variables(scene), list[Link]()
        for a, b in combinations(self.names, 2):
            own: list[Link] = [(x, "→", y) for x, y in ((a, b), (b, a)) if x in graph.parents[y]]
            own += [(a, "↔", b)] if b in graph.partners[a] else []
            is_free = b not in graph.partners[a] or is_unconstrained(scene.table, graph.partners[a][b])
            links += own if len(own) == 1 and is_free and not {a, b} <= set(covariates) else []
        self.links = tuple(links)
        self._others = {a: [p for p in own if (p, "→", a) not in links] for a, own in graph.parents.items()}
        self._rows = {frozenset((p.lhs, p.rhs)): row for row, p in scene.table.of_kind("variances", "covariances")}
        self._loops = sum(len(loop) > 1 for loop in loops_in_order(graph.parents))
        self.is_cut = False

    def equivalents(self, most: int) -> list[Rearranged]:
        """Those with the fewest new covariances come first, and of these the least changed."""
        order, found, seen = count(), list[Rearranged](), {self.links}
        queue = [(0, 0, next(order), own) for own in filter(None, [self.solved(self.links)])]
        while queue and len(found) <= most and len(seen) < MOST_TRIES:
            found.append(heapq.heappop(queue)[-1])
            for links in (links for links in self._neighbours(found[-1].links) if links not in seen):
                seen.add(links)
                if other := self.solved(links):
                    changed = [new for new, old in zip(links, self.links, strict=True) if new != old]
                    heapq.heappush(queue, (sum(new[1] == "↔" for new in changed), len(changed), next(order), other))
        self.is_cut = bool(queue)
        return found[1:]

    def _neighbours(self, links: tuple[Link, ...]) -> Iterator[tuple[Link, ...]]:
        for place, first in enumerate(self.links):
            a, b = sorted((first[0], first[2]), key=self.names.index)
            ways: list[Link] = [(a, "→", b), (b, "→", a), (a, "↔", b)]
            for link in ways:
                heads = {link[2], link[0]} if link[1] == "↔" else {link[2]}
                if link == first or heads.isdisjoint(self._causes):
                    yield (*links[:place], link, *links[place + 1 :])

    def solved(self, links: tuple[Link, ...]) -> Rearranged | None:
        scene, graph = self._scene, self._scene.graph
        parents = {
            a: [*own, *(x for x, arrow, y in links if y == a and arrow == "→")] for a, own in self._others.items()
        }
        order = loops_in_order(parents)
        changed = {a for a in parents if set(parents[a]) != graph.parents[a].keys()}
        if sum(len(loop) > 1 for loop in order) != self._loops or any(changed & {*o} for o in order if len(o) > 1):
            return None
        moved = {frozenset((a, b)) for a, _, b in links}
        paired = {frozenset((a, b)) for a, own in graph.partners.items() for b in own} - moved
        paired |= {frozenset((a, b)) for a, arrow, b in links if arrow == "↔"}
        for name in (loop[0] for loop in order if len(loop) == 1 and loop[0] in self.names):
            partners = {other for pair in paired if name in pair for other in pair}
            if partners and partners.isdisjoint(parents[name]):  # its instruments may differ
                changed.add(name)
        residuals: dict[str, dict[str, Any]] = {}
        for name in (name for loop in order for name in loop):
            slopes: list[Any] | None = [scene.values[graph.parents[name].get(p, 0)] for p in parents[name]]
            if name in changed and parents[name]:  # the parents' residuals are its instruments
                rows = [
                    [scene.cov_of_sums(residuals[z], {x: 1}) for x in (*parents[name], name)] for z in parents[name]
                ]
                is_bowed = any(frozenset((name, p)) in paired for p in parents[name])
                slopes = None if is_bowed else finite_field.solution([r[:-1] for r in rows], [r[-1] for r in rows])
            if slopes is None:
                return None
            residuals[name] = {name: 1} | {p: -slope for p, slope in zip(parents[name], slopes, strict=True)}
        spread = {}
        for a, b in combinations_with_replacement(parents, 2):
            row = self._rows.get(pair := frozenset((a, b)))
            before = 0 if row is None else scene.values[row]
            spread[pair] = scene.cov_of_sums(residuals[a], residuals[b]) if a in changed or b in changed else before
            is_free = a == b or (pair in paired and (row is None or _is_open(scene.table, row)))
            if not is_free and spread[pair] != (before if pair in paired else 0):
                return None
        return Rearranged(links, {a: {p: -w for p, w in own.items() if p != a} for a, own in residuals.items()}, spread)


def _is_open(table: Table, row: int) -> bool:
    return table.constants.get(row) == 0 or is_unconstrained(table, row)
