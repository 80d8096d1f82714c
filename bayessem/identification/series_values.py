"""The values of the moments of series, in any arithmetic.

Given a person's effects b, any weighted sum of that person's values is normal, with a mean m(b) and a variance v(b).
`processes.py` has the covariances that make up v. Over persons, the sum's cumulants are

    k2 = E v + Var m,        k3 = 3 Cov(m, v) + k3(m),        k4 = 3 Var v + 6 k(m, m, v) + k4(m).

With fixed dynamics and variances v is constant, and all this is exact. Otherwise v is taken to first order in b, about
the effects' means. These are the moments' leading terms as the persons' differences shrink. Whatever they determine is
therefore identified, and their rank is a lower bound.

Where an occasion multiplies its own variables, the covariances are likewise those of the linear terms. The products
show in one occasion's means and cumulants.

A binary item shows nothing of a person's SD, so its latent response is rescaled to the same SD in every person.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any

from bayessem.identification.first_order import FirstOrder
from bayessem.identification.moments import Cell, DesignRow, Moment, Witness, scaled_node
from bayessem.identification.processes import (
    ContinuousProcess,
    Loadings,
    Process,
    effects_on_covariances,
    is_bent,
    parts_above,
    predictors_of_covariances,
    without_unit_root,
)
from bayessem.identification.witness_values import Case, GroupValues
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.syntax.statements import Lag

# Of a matrix exponential. A finite field has none, and a polynomial of a high degree has the same generic rank.
DOUBLINGS, DOUBLINGS_FOR_A_RANK = 14, 2


@dataclass(frozen=True)
class SeriesValues(GroupValues):
    _processes: dict[DesignRow, Process] = field(default_factory=dict)
    _loadings: dict[DesignRow, dict[str, Loadings]] = field(default_factory=dict)
    _within: dict[object, FirstOrder] = field(default_factory=dict)
    _sums: dict[tuple[Cell, ...], tuple[Polynomial, Polynomial]] = field(default_factory=dict)
    _person_means: dict[object, Polynomial] = field(default_factory=dict)

    @cached_property
    def _varying(self) -> list[str]:
        return effects_on_covariances(self._traversals[0])

    @cached_property
    def _predictors(self) -> list[str]:
        return predictors_of_covariances(self._traversals[0])

    @cached_property
    def _levels(self) -> tuple[int, ...]:
        return self.table.levels_of(self.block)

    @cached_property
    def _damped(self) -> Sequence[Any]:
        return without_unit_root(self._traversals[0], self.values)

    @cached_property
    def _one_occasion(self) -> "_OneOccasion | None":
        point = self.table, self.values, self.root, self.number, self.block
        return _OneOccasion(*point, series=self) if is_bent(self._traversals[0]) else None

    def value_of(self, moment: Moment, witness: Witness) -> Any:
        if self._one_occasion and moment.kind != "covariance" and not moment.sums:
            return self._one_occasion.value_of(moment, witness)
        return super().value_of(moment, witness)

    def _lifted(self, value: Any) -> Any:
        """Return a number in the arithmetic of the process."""
        return FirstOrder(value) if self._varying else value

    def _effect(self, row: DesignRow, name: str) -> Polynomial:
        parts = self._case(row).population.parts
        return sum((parts[part] for part in parts_above(self.table, self._levels[0], name)), Polynomial())

    def process(self, row: DesignRow) -> Process:
        person = tuple(entry for entry in row if entry[0] in self._predictors)
        if person not in self._processes:
            above: dict[str, Any] = dict.fromkeys(self._traversals[0].from_above, 0)
            for name in self._varying:
                above[name] = FirstOrder(self._expectations.mean(self._effect(row, name)), {name: 1})
            recursion, values = self._traversals[0], [*map(self._lifted, self._damped)]
            if self.table.blocks[recursion.number].processes:
                doublings = DOUBLINGS if self.number is float else DOUBLINGS_FOR_A_RANK
                self._processes[person] = ContinuousProcess(recursion, values, above, doublings)
            else:
                self._processes[person] = Process(recursion, values, above)
        return self._processes[person]

    def _loadings_at(self, row: DesignRow) -> dict[str, Loadings]:
        if row not in self._loadings:
            covariates = {str(name): self._lifted(self._expectations.constant(x)) for name, x in row}
            self._loadings[row] = self.process(row).loadings(covariates)
        return self._loadings[row]

    def _raw_covariance(self, row: DesignRow, name: str, earlier: DesignRow, other: str, apart: float | None) -> Any:
        """Return a covariance within a person, of whom the variables of the higher levels are constants."""
        key = row, name, earlier, other, apart
        if key not in self._within:
            first, second = self._loadings_at(row).get(name), self._loadings_at(earlier).get(other)
            covariance = self.process(row).covariance(first, second, apart) if first and second else 0
            self._within[key] = FirstOrder.of(covariance)
        return self._within[key]

    def _rescaling(self, row: DesignRow, name: str) -> FirstOrder | None:
        """Return the typical SD of a binary item's latent response over the person's own, if these differ."""
        node = scaled_node(self.table, self.block, name)
        if node not in self.noises or len(self.table.threshold_rows.get(node, ())) > 1:
            return None
        variance = self._raw_covariance(row, name, row, name, None) + self.noises[node]
        slopes = {effect: slope / (variance.value * -2) for effect, slope in variance.derivatives.items()}
        return FirstOrder(1, slopes) if slopes else None

    def _deviation(self, row: DesignRow, function: FirstOrder) -> Polynomial:
        """Return a function of the person's effects less its mean, as a polynomial in the higher levels' symbols."""
        total = sum((self._effect(row, name) * slope for name, slope in function.derivatives.items()), Polynomial())
        return self._expectations.deviation(total, self._levels[-1])

    def _person_mean(self, row: DesignRow, name: str, shared: int) -> Polynomial:
        """Return the part of a variable's mean in a person that is common to a unit of this block, less its mean."""
        if (row, name, shared) not in self._person_means:
            mean = self._expectations.averaged(self._case(row).population.observations[name], self._levels[0])
            if rescaling := self._rescaling(row, name):
                thresholds = self.table.threshold_rows.get(scaled_node(self.table, self.block, name), ())
                distance = self._expectations.mean(mean) - sum(self.values[threshold] for threshold in thresholds)
                mean += self._deviation(row, rescaling) * distance
            self._person_means[row, name, shared] = self._common(mean, shared)
        return self._person_means[row, name, shared]

    def _variance(self, case: Case, name: str) -> Any:
        return self._covariance(name, name, Witness(case.row, case.row, self._levels[0]))

    def _covariance(self, name: str, other: str, witness: Witness) -> Any:
        def between(shared: int) -> Any:
            left, right = (
                self._person_mean(witness.first, name, shared),
                self._person_mean(witness.second, other, shared),
            )
            return sum(self._expectations.product_terms(left, right))

        total = between(witness.shared) - (0 if witness.unseen is None else between(witness.unseen))
        if witness.apart is not None or witness.shared == self._levels[0]:
            total += self._raw_covariance(witness.first, name, witness.second, other, witness.apart).value
        return total

    def _mean_and_variance(self, cells: tuple[Cell, ...]) -> tuple[Polynomial, Polynomial]:
        """Return m and v of a sum of one person's values, each less its mean. Categories count in their own SD."""
        if cells not in self._sums:
            terms = [(c, self.number(exact(c.weight)) * self._inverse_sd(self._case(c.row), c.name)) for c in cells]
            weights: dict[tuple[DesignRow, str], Any] = defaultdict(int)
            for cell, weight in terms:
                weights[cell.row, cell.name] += weight
            means = (self._person_mean(*variable, self._levels[0]) * weight for variable, weight in weights.items())
            self._sums[cells] = sum(means, Polynomial()), self._deviation(cells[0].row, self._variance_of_sum(terms))
        return self._sums[cells]

    def _variance_of_sum(self, terms: Sequence[tuple[Cell, Any]]) -> FirstOrder:
        """The cells are in the order of time."""
        products: dict[tuple[DesignRow, str, DesignRow, str, float | None], Any] = defaultdict(int)
        for (earlier, first), (later, second) in combinations_with_replacement(terms, 2):
            apart = None if later.place == earlier.place else later.time - earlier.time
            products[later.row, later.name, earlier.row, earlier.name, apart] += (
                first * second * (2 - (later is earlier))
            )
        variance = FirstOrder(0)
        for (row, name, earlier_row, other, apart), weight in products.items():
            covariance = self._raw_covariance(row, name, earlier_row, other, apart)
            for rescaling in filter(None, (self._rescaling(row, name), self._rescaling(earlier_row, other))):
                covariance *= rescaling
            variance += covariance * FirstOrder(weight)
        return variance

    def _cumulant(self, moment: Moment, witness: Witness) -> Any:
        """Return k(A, A, B) or k(A, A, B, B). The two sums are the same, or those of two persons in one cluster."""
        expectations, shared = self._expectations, witness.shared
        (mean, variance), *others = map(self._mean_and_variance, moment.sums)
        other_mean, other_variance = others[0] if others else (mean, variance)
        is_curved = any(len(monomial) > 1 for form in (mean, other_mean) for monomial in form.terms)
        partner = other_mean if moment.kind == "third" else other_variance
        mixed = sum(expectations.product_terms(self._common(variance, shared), self._common(partner, shared)))
        if is_curved and moment.kind == "fourth":
            mixed += expectations.joint_cumulant(mean, other_variance, shared, 3)
            mixed += expectations.joint_cumulant(other_mean, variance, shared, 3)
        order = 3 if moment.kind == "third" else 4
        of_means = expectations.joint_cumulant(mean, other_mean, shared, order) if is_curved else 0
        return mixed * (1 if others else 3) + of_means


@dataclass(frozen=True)
class _OneOccasion(GroupValues):
    """An occasion whose lags have their stationary distribution."""

    series: SeriesValues = field(kw_only=True)

    def _past(self, row: DesignRow) -> dict[Node, Any]:
        nodes = super()._past(row)
        lowest = self._traversals[0].number

        def normal(lag: Lag, variance: Any) -> Polynomial:
            return self._expectations.normal(Node(lowest, f"{lag.name} at {row}"), variance)

        return dict(zip(nodes, self.series.process(row).state(normal), strict=True))
