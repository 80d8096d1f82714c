"""A submodel's likelihood as a term of a larger model's. It has some of that one's rows, and moments of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Moments, Part
from bayessem.likelihoods.quadrature.choice import Choice, Integrals, Rungs
from bayessem.likelihoods.quadrature.parts import parts_of, split_by_rules
from bayessem.likelihoods.quadrature.rules import Units
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import Implied, implied_moments


@dataclass(frozen=True)
class Submodel:
    table: Table
    rows: Sequence[int]  # of the larger table, for each of this one's

    def in_larger(self, parts: Sequence[Part]) -> list[Part]:
        """Return its parts as the larger model calls them. Their rules can still be measured and refined."""
        exact, choices = split_by_rules(parts)
        choices = [Choice(_InLarger(self, choice.integrals), choice.rungs) for choice in choices]
        return [*map(self.part, exact), *(part for choice in choices for part in parts_of(choice))]

    def part(self, part: Part) -> Part:
        return replace(part, moments=lambda values, _: self.moments(part.moments, values))

    def moments(self, moments: Moments, values: Sequence[Any]) -> list[Any]:
        its_values = [values[row] for row in self.rows]
        return moments(its_values, implied_moments(self.table, its_values))


class _InLarger(Integrals):
    def __init__(self, submodel: Submodel, integrals: Integrals) -> None:
        self._submodel, self._integrals = submodel, integrals
        self.variables, self.dimensions, self.method = integrals.variables, integrals.dimensions, integrals.method
        self.nodes, self.weights, self.operations = integrals.nodes, integrals.weights, integrals.operations
        self.first_rung, self.width = integrals.first_rung, integrals.width

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        return self._submodel.moments(self._integrals.moments, values)

    def terms(self, units: Units, rung: int, moments: Floats) -> Floats:
        return self._integrals.terms(units, rung, moments)

    def part(self, units: Units, rung: int) -> Part:
        return self._submodel.part(self._integrals.part(units, rung))

    def nodes_used(self, rungs: Rungs, moments: Floats) -> list[int]:
        return self._integrals.nodes_used(rungs, moments)
