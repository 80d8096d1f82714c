"""A moderated group's variables, by what the likelihood must do with each."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayessem.errors import BayesSEMError
from bayessem.likelihoods.families.family import Given
from bayessem.likelihoods.layout import Layout
from bayessem.spec.families import Outcome
from bayessem.spec.recursion import Recursion
from bayessem.spec.table import Node, Table

_KIND = "a model with a latent product, sd() or column()"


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
        """The factors that an indicator measures without error, each with that indicator."""
        found: dict[str, str] = {}
        for name in (
            n for n in self.layout.names if not (self.recursion.has_residual(n) or n in self.table.outcome_of)
        ):
            factor, *others = self.recursion.causes[name] or [""]
            is_factor = factor in self.layout.blocks[0].latents and self.recursion.has_residual(factor)
            if others or factor in found or not is_factor:
                raise BayesSEMError(
                    f"{name}~~{name} is fixed at 0. In {_KIND}, that is supported only for the indicator of one "
                    "factor, with no other path into it. Free it, or fix it at a small value."
                )
            found[factor] = name
        return found

    def measurement(self, name: str, values: Any) -> tuple[Any, Any]:
        """Return an exact indicator's intercept and loading."""
        return values[self.table.intercept_rows[self.node(name)]], values[self.table.paths_to[self.node(name)][0][0]]

    @cached_property
    def needed(self) -> list[str]:
        """The observed variables whose values are integrated out where they are missing, as others depend on them."""
        return [name for name in self.layout.names if name in self.recursion.linked or name in self.exact.values()]

    def refuse_unsupported(self) -> None:
        needed = self.needed  # which refuses other variables with no residual
        for name in (name for name in self.layout.names if name in self.table.outcome_of):
            title = self.table.outcome_of[name].traits.title
            if name in needed:
                raise BayesSEMError(
                    f"'{name}' is {title}. In {_KIND}, its latent response can neither predict nor covary. Treat "
                    "it as a number, or fix its covariances at 0 and let the variables share a factor."
                )
            if self.table.outcome_of[name].traits.is_latent_normal and not self.recursion.has_residual(name):
                raise BayesSEMError(f"'{name}' is {title}, and in {_KIND} needs a residual variance. Fix it at 1.")
