"""The values of the moments of a witness design, from the traversal at each witness's rows, in any arithmetic."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayessem.identification.moments import (
    DesignRow,
    Moment,
    Witness,
    scaled_node,
    unseen_variances,
)
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Number, Table
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.population import Population, traversals_of
from bayessem.spec.traversal.recursion import Recursion

type Root = Callable[[Any], Any]


@dataclass(frozen=True)
class Values:
    """The values of the table's rows, with their arithmetic's square root and its form of a fraction."""

    table: Table
    values: Sequence[Any]
    root: Root
    number: Number

    @cached_property
    def noises(self) -> dict[Node, Any]:
        return {node: self.number(exact(noise)) if noise else 0 for node, noise in unseen_variances(self.table).items()}


@dataclass(frozen=True)
class Case:
    """One case of a group at one row of the covariates, with what is already known of it."""

    row: DesignRow
    population: Population
    inverse_sds: dict[str, Any] = field(default_factory=dict)
    shared_parts: dict[tuple[str, int], Polynomial] = field(default_factory=dict)


@dataclass(frozen=True)
class GroupValues(Values):
    """The moments of the cases of one group, from the traversal at each witness's rows."""

    block: int  # any of the group's
    _cases: dict[DesignRow, Case] = field(default_factory=dict)

    @cached_property
    def _traversals(self) -> list[Recursion]:
        return traversals_of(self.table, self.block)

    @cached_property
    def _expectations(self) -> Expectations:
        return Expectations(self.number)

    def _case(self, row: DesignRow) -> Case:
        if row not in self._cases:
            rows = {Node(self.block, str(name)): np.array([x]) for name, x in row}
            population = Population(self._traversals, self.values, rows, self._expectations, self._past(row))
            self._cases[row] = Case(row, population)
        return self._cases[row]

    def _past(self, row: DesignRow) -> dict[Node, Any]:
        """Any lags are at their mean."""
        lowest = self._traversals[0]
        return {Node(lowest.number, lag.name): 0 for lag in lowest.lags}

    def _shared_part(self, case: Case, name: str, shared: int) -> Polynomial:
        """Return the part of a variable that is common to the cases in a unit of this block, less its mean."""
        if (name, shared) not in case.shared_parts:
            case.shared_parts[name, shared] = self._common(case.population.observations[name], shared)
        return case.shared_parts[name, shared]

    def _common(self, form: Polynomial, shared: int) -> Polynomial:
        return self._expectations.deviation(self._expectations.given(form, shared), self._traversals[-1].number)

    def _variance(self, case: Case, name: str) -> Any:
        centred = self._shared_part(case, name, scaled_node(self.table, self.block, name).block)
        return sum(self._expectations.product_terms(centred, centred))

    def _covariance(self, name: str, other: str, witness: Witness) -> Any:
        left = self._shared_part(self._case(witness.first), name, witness.shared)
        right = self._shared_part(self._case(witness.second), other, witness.shared)
        return sum(self._expectations.product_terms(left, right))

    def _inverse_sd(self, case: Case, name: str) -> Any:
        if name not in case.inverse_sds:
            node = scaled_node(self.table, self.block, name)
            case.inverse_sds[name] = 1
            if node in self.noises:
                case.inverse_sds[name] = 1 / self.root(self._variance(case, name) + self.noises[node])
        return case.inverse_sds[name]

    def _mean(self, case: Case, moment: Moment) -> Any:
        mean = self._expectations.mean(case.population.observations[moment.node.name])
        distance = mean if moment.row is None else self.values[moment.row] - mean
        return distance * self._inverse_sd(case, moment.node.name)

    def _curved_sum(self, case: Case, weights: DesignRow, curved: set[str]) -> Polynomial:
        """Return a sum of variables without its normal part, which adds nothing to a third or fourth cumulant."""
        total = Polynomial()
        for name, weight in weights:
            terms = case.population.observations[str(name)].terms.items()
            skewed = Polynomial(term for term in terms if curved.intersection(term[0]))
            if skewed.terms:
                total += skewed * (self.number(exact(weight)) * self._inverse_sd(case, str(name)))
        return total

    def value_of(self, moment: Moment, witness: Witness) -> Any:
        if moment.kind in ("third", "fourth"):
            return self._cumulant(moment, witness)
        first, second, name = self._case(witness.first), self._case(witness.second), moment.node.name
        if moment.kind == "mean":
            return self._mean(first, moment)
        if moment.kind == "slope":
            return self._mean(first, moment) - self._mean(second, moment)
        if moment.row is not None:
            return self.values[moment.row] * first.population.mean_square_of_scale(moment.node)
        covariance = self._covariance(name, moment.other, witness)
        return covariance * self._inverse_sd(first, name) * self._inverse_sd(second, moment.other)

    def _cumulant(self, moment: Moment, witness: Witness) -> Any:
        first, second = self._case(witness.first), self._case(witness.second)
        curved = first.population.curved | second.population.curved
        left = self._curved_sum(first, moment.design, curved)
        right = self._curved_sum(second, moment.other_design, curved)
        return self._expectations.joint_cumulant(left, right, witness.shared, 3 if moment.kind == "third" else 4)
