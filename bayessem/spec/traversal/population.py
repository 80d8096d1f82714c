"""The moments of one group's variables, at all its levels and in any arithmetic.

The traversal of `recursion.py` runs from the top level down, and makes each variable a polynomial in the independent
normal innovations of all levels, in the covariates, and in the SDs that vary. `expectations.py` takes their means.

The covariance of two variables splits by level, by the law of total covariance. With E_k the expectation given the
units of level k and above,

    Cov(a, b) = Σ_k E[Cov(E_k a, E_k b | the levels above k)].

Two cases that share their units from level k up have the terms from k up in common. A crossed classification's term is
Cov(E_k a, E_k b), given its unit alone. What takes the effects of two classifications together counts for the rows.
"""

from collections.abc import Mapping
from functools import cached_property, partial
from typing import Any

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.polynomials import ONE, Polynomial
from bayessem.spec.traversal.recursion import Recursion, Step
from bayessem.syntax.moderation import log_sd


class UnknownMomentsError(BayesSEMError):
    """A variable's moments have no closed form, and may not exist."""


def traversals_of(table: Table, block: int) -> list[Recursion]:
    """Return the traversal of each level of a block's group, from the lowest up."""
    return [Recursion(table, number) for number in table.levels_of(block)]


class Population:
    """The variables of one group, as polynomials. `traversals` are those of `traversals_of`.

    `rows` holds a covariate's values over the units of a block. A covariate with rows at several levels is the sum of
    these parts, which are independent. With one row, the moments are conditional on it. Populations that share their
    `expectations` share their innovations. The variables and covariates in `held` are set to these numbers or
    polynomials, whatever their causes. So must the lags of a series be, as the moments are given the past. `above` is
    what the highest of the traversals is handed, if the model has further levels.
    """

    def __init__(
        self,
        traversals: list[Recursion],
        values: Any,
        rows: Mapping[Node, Floats],
        expectations: Expectations,
        held: Mapping[Node, Any] | None = None,
        above: Mapping[str, Any] = {},
    ) -> None:
        self.expectations = expectations
        self.blocks = [traversal.number for traversal in traversals]
        expectations.crossed.update(t.number for t in traversals if t.table.blocks[t.number].unit.is_crossed)
        self.parts: dict[Node, Polynomial] = {}  # of variables, covariates, products and log SDs
        self.wholes: dict[Node, Polynomial] = {}  # each variable's part, with its parts at the higher levels
        self.observations: dict[str, Polynomial] = {}  # each observed variable, as the sum of all its parts
        self._scales: dict[Node, Polynomial] = {}
        self._held = held or {}
        covariates: dict[str, Polynomial] = {}
        for node, column in rows.items():
            covariates[node.name] = covariates.get(node.name, Polynomial()) + expectations.covariate(node, column)
        above = {name: ONE * value for name, value in above.items()}
        for traversal in reversed(traversals):
            block, variables = traversal.number, traversal.table.blocks[traversal.number]
            given = {name: self._unless_held(Node(block, name), covariates.get(name)) for name in variables.covariates}
            given |= self._state(traversal, values, above)
            known = traversal.run(values, given, ONE, partial(self._settle, block), above)
            self.parts |= {Node(block, name): form for name, form in known.items()}
            self.observations |= {name: self.wholes[Node(block, name)] for name in variables.observed}
            above = traversal.handed_down(known, above)

    def _state(self, traversal: Recursion, values: Any, above: Mapping[str, Polynomial]) -> dict[str, Polynomial]:
        return {lag.name: ONE * self._held[Node(traversal.number, lag.name)] for lag in traversal.lags}

    def _settle(self, block: int, step: Step) -> tuple[Polynomial, Polynomial]:
        node, value, innovation = Node(block, step.name), step.mean, Polynomial()
        if step.variance is not None:
            innovation = self.expectations.normal(node, step.variance)
            residual = step.shared + innovation
            if step.log_sd is not None:
                self._scales[node] = self._scale(step.name, step.log_sd)
                residual = self._scales[node] * residual
            value = value + residual
        value = self._unless_held(node, value)
        self.wholes[node] = value + step.above
        return value, innovation

    def _unless_held(self, node: Node, value: Any) -> Any:
        return ONE * self._held[node] if node in self._held else value

    def _scale(self, name: str, exponent: Polynomial) -> Polynomial:
        expectations = self.expectations
        if expectations.exponents.keys() & exponent.symbols or not expectations.is_normal_given_covariates(exponent):
            raise UnknownMomentsError(
                f"{log_sd(name)} depends on a variable that is itself moderated, which is not supported. "
                "Predict it from covariates, their products, and variables that are normal given these."
            )
        return expectations.exponential(exponent)

    def mean(self, node: Node) -> Any:
        """Return the mean of a variable's part at one level."""
        return self.expectations.mean(self.parts[node])

    def covariance_terms(self, block: int, first: str, second: str) -> list[Any]:
        """Return the terms of two parts' covariance in a block, given the higher levels and averaged over them."""
        left, right = self.parts[Node(block, first)], self.parts[Node(block, second)]
        return self.expectations.covariance_terms(left, right, block)

    def covariances_by_level(self, first: Polynomial, second: Polynomial) -> list[Any]:
        """Return the terms of the sum above, from the lowest level up."""
        expectations, covariances = self.expectations, []
        by_classification = [
            sum(
                expectations.covariance_terms(expectations.given(first, k), second, self.blocks[-1]),
                expectations.number(0),
            )
            for k in self.blocks
            if k in expectations.crossed
        ]
        for block in self.blocks:
            covariances.append(sum(expectations.covariance_terms(first, second, block), expectations.number(0)))
            first, second = expectations.averaged(first, block), expectations.averaged(second, block)
        if by_classification:
            return [sum(covariances[1:], covariances[0]) - sum(by_classification), *by_classification]
        return covariances

    def mean_square_of_scale(self, node: Node) -> Any:
        """Return by what an SD that varies multiplies the residual variance, on average."""
        scale = self._scales.get(node, ONE)
        return sum(self.expectations.product_terms(scale, scale))

    @cached_property
    def curved(self) -> set[str]:
        """The innovations that make any variable other than normal, given the covariates."""
        expectations = self.expectations
        symbols = set(expectations.tilted)
        for monomial in {monomial for form in self.wholes.values() for monomial in form.terms}:
            if len(monomial) > 1 and expectations.degree_in_normals(monomial) > 1:
                symbols.update(monomial)
        return symbols & expectations.variances.keys()
