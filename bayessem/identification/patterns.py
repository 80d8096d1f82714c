"""Familiar designs, as a table shows them: general and method factors, growth factors and repeated measures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations

from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node, Table


def lacks_variance(table: Table, node: Node) -> bool:
    return node in table.latents and table.constants.get(table.variance_rows[node]) == 0 and not table.paths_to[node]


def without_digits(node: Node) -> str:
    """Return what the names of one variable at several times usually share."""
    return re.sub(r"\d+", "", node.name)


@dataclass(frozen=True)
class Patterns:
    table: Table

    @cached_property
    def loadings(self) -> dict[Node, dict[Node, int]]:
        """Each factor's indicators with their rows, without the loadings fixed at 0."""
        paths = self.table.paths_from
        return {
            node: {p.target: row for row, p in paths[node] if p.op == "=~" and not p.small}
            for node in self.table.latents
        }

    @cached_property
    def factors(self) -> dict[Node, list[Node]]:
        """The factors on which each variable loads."""
        return {node: [f for f, own in self.loadings.items() if node in own] for node in self.table.paths_to}

    @cached_property
    def slopes(self) -> set[Node]:
        """The factors whose fixed loadings differ, as times do."""
        values: dict[Node, set[float]] = {}
        for row, p in self.table.of_kind("loadings"):
            if row in self.table.constants and p.is_path:
                values.setdefault(p.source, set()).add(self.table.constants[row])
        return {node for node, own in values.items() if len(own) > 1 or 0 in own}

    @cached_property
    def levels(self) -> list[Node]:
        """The factors whose loadings are all fixed at one value, as a random intercept's are."""
        known = self.table.constants.keys()
        return [f for f, own in self.loadings.items() if known >= set(own.values()) and f not in self.slopes]

    @cached_property
    def sole_indicators(self) -> dict[Node, Node]:
        """The factors with one indicator, and that indicator."""
        return {f: next(iter(own)) for f, own in self.loadings.items() if len(own) == 1 and f not in self.slopes}

    @cached_property
    def _descendants(self) -> dict[Node, set[Node]]:
        return descendants_of(self.table)

    def is_within(self, inner: Node, outer: Node) -> bool:
        """Whether `outer` reaches all the indicators of `inner` and others, as a general factor does."""
        own, reach = self.loadings[inner].keys(), self._descendants[outer]
        return bool(own) and inner not in {outer, *reach} and outer not in self.slopes and own < reach

    @cached_property
    def general(self) -> set[Node]:
        """The factors whose indicators include all those of a smaller factor."""
        items = {factor: own.keys() for factor, own in self.loadings.items() if own}
        return {factor for factor, own in items.items() if any(other < own for other in items.values())}

    def _is_added_to(self, first: Node, second: Node) -> bool:
        """Whether `first` has no indicator of its own, and one of the two affects an indicator of the other."""
        own, reach = self.loadings[first], self._descendants
        if first in reach[second] or second in reach[first] or any(len(self.factors[item]) < 2 for item in own):
            return False
        if self.slopes & {first, second} and self.sole_indicators.keys().isdisjoint({first, second}):
            return False  # growth factors are meant to covary
        return bool(own) and bool(own.keys() & reach[second] or self.loadings[second].keys() & reach[first])

    def _factor_covariances(self) -> Iterator[tuple[int, Node, Node]]:
        for row, p in self.table.of_kind("covariances"):
            first, second = p.target, Node(p.block, p.rhs)
            if row not in self.table.constants and first in self.loadings and second in self.loadings:
                yield row, first, second

    @cached_property
    def crossed(self) -> list[int]:
        """The free covariances of a general factor with a specific one, or of a trait with a method or a state."""
        return [row for row, a, b in self._factor_covariances() if self._is_added_to(a, b) or self._is_added_to(b, a)]

    @cached_property
    def among_specifics(self) -> list[int]:
        """The free covariances of the specific factors under one general factor."""
        return [
            row
            for row, a, b in self._factor_covariances()
            if self.slopes.isdisjoint({a, b})
            and any(self.is_within(a, f) and self.is_within(b, f) for f in self.loadings)
        ]

    def repeated_items(self) -> list[list[Node]]:
        """Return the sets of indicators that are one item, in several groups or at several times."""
        table = self.table
        growing = {item for slope in self.slopes for item in self.loadings[slope]}
        waves = [self.loadings[f].keys() for f in self.levels if growing.intersection(self.loadings[f])]
        sets = [list(items) for items in waves]
        for (a, first), (b, second) in combinations(self.loadings.items(), 2):
            tied = any(x in table.equal_to(y) for x, y in zip(first.values(), second.values(), strict=False))
            stems = list(map(without_digits, first))
            named_alike = stems == list(map(without_digits, second)) and len(set(stems)) == len(stems) > 1
            repeated = tied or named_alike or any(items >= {a, b} for items in waves)
            if repeated and a.block == b.block and len(first) == len(second):
                sets += map(list, zip(first, second, strict=True))
        merged = {item.name: {item.name} for item, factors in self.factors.items() if factors}
        for items in sets:
            names = set().union(*(merged[item.name] for item in items))
            merged |= dict.fromkeys(names, names)
        observed = [item for item, factors in self.factors.items() if factors and item not in self.loadings]
        found: dict[tuple[object, ...], list[Node]] = {}
        for item in observed:
            key = min(merged[item.name]), table.blocks[item.block].level, len(table.threshold_rows.get(item, ()))
            found.setdefault(key, []).append(item)
        return [items for items in found.values() if len(items) > 1]
