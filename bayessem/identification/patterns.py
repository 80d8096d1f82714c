"""Familiar designs, as a table shows them: general and method factors, growth factors and repeated measures."""

import re
from collections.abc import Iterable, Iterator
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
        return {node: [f for f, items in self.loadings.items() if node in items] for node in self.table.paths_to}

    @cached_property
    def slopes(self) -> set[Node]:
        """The factors whose fixed loadings differ, as times do."""
        values: dict[Node, set[float]] = {}
        for row, p in self.table.of_kind("loadings"):
            if row in self.table.constants and p.is_path:
                values.setdefault(p.source, set()).add(self.table.constants[row])
        return {node for node, fixed in values.items() if len(fixed) > 1 or 0 in fixed}

    @cached_property
    def levels(self) -> list[Node]:
        """The factors whose loadings are all fixed at one value, as a random intercept's are."""
        known = self.table.constants.keys()
        return [f for f, rows in self.loadings.items() if known >= set(rows.values()) and f not in self.slopes]

    @cached_property
    def sole_indicators(self) -> dict[Node, Node]:
        """The factors with one indicator, and that indicator."""
        return {f: next(iter(items)) for f, items in self.loadings.items() if len(items) == 1 and f not in self.slopes}

    @cached_property
    def _descendants(self) -> dict[Node, set[Node]]:
        return descendants_of(self.table)

    def is_within(self, inner: Node, outer: Node) -> bool:
        """Whether `outer` reaches all the indicators of `inner` and others, as a general factor does."""
        items, reach = self.loadings[inner].keys(), self._descendants[outer]
        return bool(items) and inner not in {outer, *reach} and outer not in self.slopes and items < reach

    @cached_property
    def general(self) -> set[Node]:
        """The factors whose indicators include all those of a smaller factor."""
        indicators = {factor: rows.keys() for factor, rows in self.loadings.items() if rows}
        return {factor for factor, items in indicators.items() if any(other < items for other in indicators.values())}

    def _is_added_to(self, first: Node, second: Node) -> bool:
        """Whether `first` has no indicator to itself, and one of the two affects an indicator of the other."""
        items, reach = self.loadings[first], self._descendants
        if first in reach[second] or second in reach[first] or any(len(self.factors[item]) < 2 for item in items):
            return False
        if self.slopes & {first, second} and self.sole_indicators.keys().isdisjoint({first, second}):
            return False  # growth factors are meant to covary
        return bool(items) and bool(items.keys() & reach[second] or self.loadings[second].keys() & reach[first])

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
        indicators = [item for item, factors in self.factors.items() if factors]
        same_names = {item.name: {item.name} for item in indicators}
        for items in self._at_several_times():
            names = set().union(*(same_names[item.name] for item in items))
            same_names |= dict.fromkeys(names, names)
        sets: dict[tuple[object, ...], list[Node]] = {}
        for item in (item for item in indicators if item not in self.loadings):
            key = min(same_names[item.name]), table.blocks[item.block].level, len(table.threshold_rows.get(item, ()))
            sets.setdefault(key, []).append(item)
        return [items for items in sets.values() if len(items) > 1]

    def _at_several_times(self) -> Iterator[Iterable[Node]]:
        """Yield the waves of each growth curve, and the matching indicators of factors that are one construct."""
        growing = {item for slope in self.slopes for item in self.loadings[slope]}
        curves = [self.loadings[f].keys() for f in self.levels if growing.intersection(self.loadings[f])]
        yield from curves
        for (a, first), (b, second) in combinations(self.loadings.items(), 2):
            are_tied = any(x in self.table.equal_to(y) for x, y in zip(first.values(), second.values(), strict=False))
            stems = list(map(without_digits, first))
            are_named_alike = stems == list(map(without_digits, second)) and len(set(stems)) == len(stems) > 1
            are_waves = any(waves >= {a, b} for waves in curves)
            if (are_tied or are_named_alike or are_waves) and a.block == b.block and len(first) == len(second):
                yield from zip(first, second, strict=True)
