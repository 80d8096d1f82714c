"""A moderated group's variables, by what the likelihood must do with each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayessem.likelihoods.families.family import Given
from bayessem.likelihoods.layout import Layout
from bayessem.spec.building.moderation import exact_indicators
from bayessem.spec.description.families import Outcome
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.recursion import Recursion


@dataclass(frozen=True)
class Structure:
    layout: Layout

    @property
    def table(self) -> Table:
        return self.layout.table

    @cached_property
    def recursion(self) -> Recursion:
        return Recursion(self.table, self.layout.numbers[0])

    def node(self, name: str) -> Node:
        return Node(self.layout.numbers[0], name)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        """Those that are not normal."""
        return [outcome for outcome in self.table.outcomes.values() if outcome.predictors[0] in self.layout.names]

    def given(self, outcome: Outcome, values: Any, predictors: Sequence[Any]) -> Given:
        node = self.node(outcome.predictors[0])
        thresholds = [values[row] for row in self.table.threshold_rows.get(node, ())]
        return Given(predictors, values[self.table.variance_rows[node]], thresholds, outcome.limits)

    @cached_property
    def exact(self) -> dict[str, str]:
        return exact_indicators(self.table, self.layout.numbers[0])

    def measurement(self, name: str, values: Any) -> tuple[Any, Any]:
        """Return an exact indicator's intercept and loading."""
        return values[self.table.intercept_rows[self.node(name)]], values[self.table.paths_to[self.node(name)][0][0]]

    @cached_property
    def needed(self) -> list[str]:
        """The observed variables whose values are integrated out where they are missing, as others depend on them."""
        return [name for name in self.layout.names if name in self.recursion.linked or name in self.exact.values()]
