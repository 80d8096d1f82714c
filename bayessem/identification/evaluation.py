"""The values of the moments, in any arithmetic.

Categories show a latent response only up to its scale. So each moment is divided by the SD of every categorical
variable in it, and a logit's SD includes the variance of the logistic distribution.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from bayessem.identification.class_patterns import pattern_values
from bayessem.identification.moments import DesignRow, Moment, Witness, logistic_nodes, raw_moment, scaled_node
from bayessem.spec.description.families import LOGISTIC_VARIANCE
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Number, Table
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.moments import Implied, implied_moments
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.population import Population, traversals_of
from bayessem.spec.traversal.recursion import Recursion

type Root = Callable[[Any], Any]


def moment_values(
    table: Table, moments: Sequence[Moment], values: Sequence[Any], root: Root, number: Number = float
) -> Iterator[Any]:
    """Return the moments at these values of the table's rows. `root` takes a square root."""
    if moments and moments[0].kind == "pattern":
        return pattern_values(table, moments, values, root, number)
    linear, groups = _Linear(table, values, root, number), dict[int, _Group]()

    def value_of(moment: Moment) -> Any:
        if moment.witness is None:
            return linear.value_of(moment)
        group = table.levels_of(moment.node.block)[0]  # or class
        if group not in groups:
            groups[group] = _Group(table, values, root, number, moment.node.block)
        return groups[group].value_of(moment, moment.witness)

    return map(value_of, moments)


def unseen_variances(table: Table) -> dict[Node, float]:
    """Return the variables that show only as categories, each with any noise that the table's variance leaves out."""
    return dict.fromkeys(logistic_nodes(table), LOGISTIC_VARIANCE) | dict.fromkeys(table.threshold_rows, 0.0)


@dataclass(frozen=True)
class _Point:
    table: Table
    values: Sequence[Any]
    root: Root
    number: Number

    @cached_property
    def noises(self) -> dict[Node, Any]:
        return {node: self.number(exact(noise)) if noise else 0 for node, noise in unseen_variances(self.table).items()}


class _Linear(_Point):
    """The moments of a linear model, from the matrices of each block."""

    @cached_property
    def _implied(self) -> list[Implied]:
        return implied_moments(self.table, self.values)

    @cached_property
    def _inverse_sds(self) -> dict[Node, Any]:
        """By each part of a categorical variable."""
        inverse_sds: dict[Node, Any] = {}
        for node, noise in self.noises.items():
            variance = self._implied[node.block].cov[node.name].get(node.name, 0) + noise
            inverse_sds |= dict.fromkeys(self.table.parts_of(node), 1 / self.root(variance))
        return inverse_sds

    def value_of(self, moment: Moment) -> Any:
        if moment.kind == "covariance" and moment.row is not None and self.noises.get(moment.node, 0) != 0:
            value = self.noises[moment.node]
        else:
            value = raw_moment(self.table, moment, self.values, self._implied, self.number)
        for name in (moment.node.name, moment.other) if self._inverse_sds else ():
            value = value * self._inverse_sds.get(Node(moment.node.block, name), 1)
        return sum((self.number(exact(weight)) * self.value_of(other) for weight, other in moment.plus), value)


@dataclass(frozen=True)
class _Case:
    """One case of a group at one row of the covariates, with what is already known of it."""

    population: Population
    inverse_sds: dict[str, Any] = field(default_factory=dict)
    shared_parts: dict[tuple[str, int], Polynomial] = field(default_factory=dict)


@dataclass(frozen=True)
class _Group(_Point):
    """The moments of the cases of one group, from the traversal at each witness's rows."""

    block: int  # any of the group's
    _cases: dict[DesignRow, _Case] = field(default_factory=dict)

    @cached_property
    def _traversals(self) -> list[Recursion]:
        return traversals_of(self.table, self.block)

    @cached_property
    def _expectations(self) -> Expectations:
        return Expectations(self.number)

    def _case(self, row: DesignRow) -> _Case:
        if row not in self._cases:
            rows = {Node(self.block, str(name)): np.array([x]) for name, x in row}
            self._cases[row] = _Case(Population(self._traversals, self.values, rows, self._expectations))
        return self._cases[row]

    def _shared_part(self, case: _Case, name: str, shared: int) -> Polynomial:
        """Return the part of a variable that is common to the cases in a unit of this block, less its mean."""
        if (name, shared) not in case.shared_parts:
            given = self._expectations.given(case.population.observations[name], shared)
            case.shared_parts[name, shared] = self._expectations.deviation(given, case.population.blocks[-1])
        return case.shared_parts[name, shared]

    def _inverse_sd(self, case: _Case, name: str) -> Any:
        if name not in case.inverse_sds:
            node = scaled_node(self.table, self.block, name)
            case.inverse_sds[name] = 1
            if node in self.noises:
                centred = self._shared_part(case, name, node.block)
                variance = sum(self._expectations.product_terms(centred, centred), self.noises[node])
                case.inverse_sds[name] = 1 / self.root(variance)
        return case.inverse_sds[name]

    def _mean(self, case: _Case, moment: Moment) -> Any:
        mean = self._expectations.mean(case.population.observations[moment.node.name])
        distance = mean if moment.row is None else self.values[moment.row] - mean
        return distance * self._inverse_sd(case, moment.node.name)

    def _curved_sum(self, case: _Case, weights: DesignRow, curved: set[str]) -> Polynomial:
        """Return a sum of variables without its normal part, which adds nothing to a third or fourth cumulant."""
        total = Polynomial()
        for name, weight in weights:
            terms = case.population.observations[str(name)].terms.items()
            skewed = Polynomial(term for term in terms if curved.intersection(term[0]))
            if skewed.terms:
                total += skewed * (self.number(exact(weight)) * self._inverse_sd(case, str(name)))
        return total

    def value_of(self, moment: Moment, witness: Witness) -> Any:
        first, second, name = self._case(witness.first), self._case(witness.second), moment.node.name
        if moment.kind == "mean":
            return self._mean(first, moment)
        if moment.kind == "slope":
            return self._mean(first, moment) - self._mean(second, moment)
        if moment.kind == "covariance" and moment.row is not None:
            return self.values[moment.row] * first.population.mean_square_of_scale(moment.node)
        if moment.kind == "covariance":
            left = self._shared_part(first, name, witness.shared)
            right = self._shared_part(second, moment.other, witness.shared)
            covariance = sum(self._expectations.product_terms(left, right))
            return covariance * self._inverse_sd(first, name) * self._inverse_sd(second, moment.other)
        curved = first.population.curved | second.population.curved
        left = self._curved_sum(first, moment.design, curved)
        right = self._curved_sum(second, moment.other_design, curved)
        return self._expectations.joint_cumulant(left, right, witness.shared, 3 if moment.kind == "third" else 4)
