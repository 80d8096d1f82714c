"""Other arrows among the same pairs of variables that imply exactly the same covariances.

One link at a time is turned round, or changed between a path and a covariance. The equations that change are solved
from the first model's covariances at a generic point, in exact arithmetic. The models are equivalent if every
covariance that the new one fixes then has its fixed value, as both have the same number of parameters.
"""

import heapq
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations, combinations_with_replacement, count
from typing import Any, Literal, NamedTuple

from bayessem.identification import finite_field
from bayessem.identification.rules import Scene, Weights, is_unconstrained
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table

type Pair = frozenset[str]

MOST_TRIES = 5_000


class Link(NamedTuple):
    """A path or a covariance."""

    tail: str
    arrow: Literal["→", "↔"]
    head: str

    @property
    def pair(self) -> Pair:
        return frozenset((self.tail, self.head))


@dataclass(frozen=True, slots=True)
class Rearranged:
    """`links` are in the order of the first model's. The `slopes` and `covariances` are at the generic point."""

    links: tuple[Link, ...]
    slopes: Mapping[str, Mapping[str, Any]]
    covariances: Mapping[Pair, Any]  # of the residuals


def movable_variables(scene: Scene) -> list[str]:
    """Return the normal variables that are no indicators, and in whose equations nothing is constrained."""
    table, graph = scene.table, scene.graph

    def is_free(row: int) -> bool:
        return is_unconstrained(table, row) and row not in table.bounded_rows

    intercepts = {parameter.target: [row] for row, parameter in table.of_kind("intercepts")}
    locations = intercepts | dict(table.threshold_rows)  # an ordinal item's thresholds stand for its intercept
    has_free_means = all(is_free(row) for rows in locations.values() for row in rows)
    movable = []
    for name, parents in graph.parents.items():
        node = Node(0, name)
        links = [*parents.values(), *graph.partners[name].values(), *(row for row, _ in table.paths_from[node])]
        variance, intercept = table.variance_rows[node], table.intercept_rows.get(node)
        sets_unit = node in table.latents and bool(table.constants.get(variance)) and all(map(is_free, links))
        has_any_mean = intercept is None or is_free(intercept) or (has_free_means and node in table.latents)
        is_plain = all(is_free(row) and table.parameters[row].op == "~" for row in parents.values())
        if is_plain and has_any_mean and (is_free(variance) or sets_unit) and name not in table.outcome_of:
            movable.append(name)
    return movable


class Rearranger:
    """`causes` may get no arrowhead that they do not have."""

    def __init__(self, scene: Scene, covariates: Sequence[str], causes: Sequence[str]) -> None:
        self._scene, self._causes, graph = scene, causes, scene.graph
        self.names = movable_variables(scene)
        pairs = [pair for pair in combinations(self.names, 2) if not set(pair) <= set(covariates)]
        self.links = tuple(link for a, b in pairs for link in self._sole_link(a, b))
        self._fixed_parents = {}
        for name, parents in graph.parents.items():
            self._fixed_parents[name] = [parent for parent in parents if Link(parent, "→", name) not in self.links]
        self._rows = {frozenset((p.lhs, p.rhs)): row for row, p in scene.table.of_kind("variances", "covariances")}
        self._loops = sum(len(loop) > 1 for loop in loops_in_order(graph.parents))
        self.is_cut = False

    def _sole_link(self, a: str, b: str) -> list[Link]:
        """Return the link of two variables, if they have just one and it is free."""
        graph = self._scene.graph
        links = [Link(tail, "→", head) for tail, head in ((a, b), (b, a)) if tail in graph.parents[head]]
        if b in graph.partners[a]:
            if not is_unconstrained(self._scene.table, graph.partners[a][b]):
                return []
            links.append(Link(a, "↔", b))
        return links if len(links) == 1 else []

    def equivalents(self, most: int) -> list[Rearranged]:
        """Those with the fewest new covariances come first, and of these the least changed."""
        order, models, seen = count(), list[Rearranged](), {self.links}
        original = self.solved(self.links)
        queue = [(0, 0, next(order), original)] if original else []
        while queue and len(models) <= most and len(seen) < MOST_TRIES:
            *_, model = heapq.heappop(queue)
            models.append(model)
            for links in (links for links in self._neighbours(model.links) if links not in seen):
                seen.add(links)
                if other := self.solved(links):
                    changed = [new for new, old in zip(links, self.links, strict=True) if new != old]
                    new_covariances = sum(link.arrow == "↔" for link in changed)
                    heapq.heappush(queue, (new_covariances, len(changed), next(order), other))
        self.is_cut = bool(queue)
        return models[1:]

    def _neighbours(self, links: tuple[Link, ...]) -> Iterator[tuple[Link, ...]]:
        for place, original in enumerate(self.links):
            a, b = sorted(original.pair, key=self.names.index)
            for link in (Link(a, "→", b), Link(b, "→", a), Link(a, "↔", b)):
                heads = link.pair if link.arrow == "↔" else {link.head}
                if link == original or heads.isdisjoint(self._causes):
                    yield (*links[:place], link, *links[place + 1 :])

    def solved(self, links: tuple[Link, ...]) -> Rearranged | None:
        """Return the model with these links, if it is equivalent to the first."""
        graph = self._scene.graph
        parents = {name: list(fixed) for name, fixed in self._fixed_parents.items()}
        paired = {frozenset((a, b)) for a in graph.partners for b in graph.partners[a]} - {link.pair for link in links}
        for link in links:
            if link.arrow == "→":
                parents[link.head].append(link.tail)
            else:
                paired.add(link.pair)
        order = loops_in_order(parents)
        loops = [loop for loop in order if len(loop) > 1]
        changed = {name for name in parents if set(parents[name]) != graph.parents[name].keys()}
        if len(loops) != self._loops or any(map(changed.intersection, loops)):
            return None
        for name in set(self.names).difference(*loops):
            partners = {other for pair in paired if name in pair for other in pair}
            if partners and partners.isdisjoint(parents[name]):  # its instruments may differ
                changed.add(name)
        residuals = self._residuals({name: parents[name] for loop in order for name in loop}, changed, paired)
        if residuals is None or (covariances := self._covariances(residuals, changed, paired)) is None:
            return None
        slopes = {name: {parent: -residuals[name][parent] for parent in parents[name]} for name in residuals}
        return Rearranged(links, slopes, covariances)

    def _residuals(
        self, parents: Mapping[str, Sequence[str]], changed: Collection[str], paired: Collection[Pair]
    ) -> dict[str, Weights] | None:
        """Solve the equations that changed, in causal order, with their parents' residuals as instruments."""
        scene, residuals = self._scene, dict[str, Weights]()
        for name, causes in parents.items():
            if name in changed and causes:
                if any(frozenset((name, cause)) in paired for cause in causes):  # a bow
                    return None
                matrix = [[scene.cov_of_sums(residuals[z], {cause: 1}) for cause in causes] for z in causes]
                slopes = finite_field.solution(matrix, [scene.cov_of_sums(residuals[z], {name: 1}) for z in causes])
                if slopes is None:
                    return None
            else:
                slopes = [scene.values[scene.graph.parents[name][cause]] for cause in causes]
            residuals[name] = {name: 1} | {cause: -slope for cause, slope in zip(causes, slopes, strict=True)}
        return residuals

    def _covariances(
        self, residuals: Mapping[str, Weights], changed: Collection[str], paired: Collection[Pair]
    ) -> dict[Pair, Any] | None:
        """Return those of the residuals, unless one that the new model fixes has another value."""
        scene, covariances = self._scene, {}
        for a, b in combinations_with_replacement(residuals, 2):
            pair = frozenset((a, b))
            row = self._rows.get(pair)
            before = 0 if row is None else scene.values[row]
            has_changed = a in changed or b in changed
            covariances[pair] = scene.cov_of_sums(residuals[a], residuals[b]) if has_changed else before
            is_free = a == b or (pair in paired and (row is None or _is_open(scene.table, row)))
            if not is_free and covariances[pair] != (before if pair in paired else 0):
                return None
        return covariances


def _is_open(table: Table, row: int) -> bool:
    return table.constants.get(row) == 0 or is_unconstrained(table, row)
