"""A group's random effects, and the moments that the kernel takes, in any arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, filled
from bayessem.kernels.program import signed_sqrt
from bayessem.likelihoods.layout import Layout, independent_among
from bayessem.spec.description.table import Node, Parameter
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments
from bayessem.spec.traversal.polynomials import ONE, Monomial, Polynomial

type Matrix = list[list[Any]]


class _Moments(NamedTuple):
    cov: Matrix
    weights: Matrix  # E' at level 1 (see `kinds.py`), and W above it (see `levels.py`)


@dataclass(frozen=True)
class Structure:
    layout: Layout
    centres: Mapping[str, float]  # taken off the data's columns, so that sums of products keep their precision
    complete: frozenset[str]  # the columns of level 1 that have no missing value

    @classmethod
    def of(cls, layout: Layout, cases: Cases) -> "Structure":
        names = [*layout.blocks[0].covariates, *layout.names]
        values = cases.take(names)
        centres = dict(zip(names, filled(values).mean(axis=0).tolist(), strict=True))
        complete = (name for name, column in zip(names, values.T, strict=True) if not np.isnan(column).any())
        return cls(layout, centres, frozenset([*complete, *layout.blocks[0].covariates]))

    @cached_property
    def _random_paths(self) -> dict[int, Parameter]:
        return {row: path for row, path in self.layout.table.slopes if path.block == self.layout.numbers[0]}

    def _has_known_predictor(self, path: Parameter) -> bool:
        """A factor is not known, nor is the within part of a variable that has higher parts, nor a missing value."""
        table = self.layout.table
        return path.source.name in self.complete and table.multiplied_parts(path) == table.parts_of(path.source)

    @cached_property
    def known_paths(self) -> list[Parameter]:
        """The random paths whose predictors are columns of the data. Their slopes are integrated out."""
        return [path for path in self._random_paths.values() if self._has_known_predictor(path)]

    @cached_property
    def sampled_paths(self) -> list[Parameter]:
        return [path for path in self._random_paths.values() if not self._has_known_predictor(path)]

    @cached_property
    def sampled(self) -> list[str]:
        """The names of the slopes that are sampled."""
        return list(dict.fromkeys(str(path.slope) for path in self.sampled_paths))

    @cached_property
    def intercepts(self) -> list[str]:
        """The outcomes of level 1 that have a random intercept."""
        table, number = self.layout.table, self.layout.numbers[0]
        return [name for name in table.blocks[number].observed if len(table.parts_of(Node(number, name))) > 1]

    @cached_property
    def effects(self) -> list[str]:
        """The random intercepts, a slope for each known path, and the observed variables of the higher levels."""
        higher = self.layout.names[len(self.layout.blocks[0].observed) :]
        return [*self.intercepts, *(str(path.slope) for path in self.known_paths), *higher]

    @cached_property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(path.source.name for path in self.known_paths))

    @cached_property
    def multipliers(self) -> list[int]:
        """The column that each random intercept and slope multiplies.

        The columns are a constant, the covariates and the outcomes less their centres, and the uncentred `predictors`.
        """
        block = self.layout.blocks[0]
        first_predictor = 1 + len(block.covariates) + len(block.observed)
        of_slopes = [first_predictor + self.predictors.index(path.source.name) for path in self.known_paths]
        return [0] * len(self.intercepts) + of_slopes

    @cached_property
    def coefficients(self) -> dict[Monomial, list[int]]:
        """For each product of sampled slopes, the entries that have it in the stack of level 1 (see `kinds.py`)."""
        values = generic_values(self.layout.table)
        stack = self._stack(values, implied_moments(self.layout.table, values))
        monomials = sorted({monomial for polynomial in stack.values() for monomial in polynomial.terms} - {()})
        having = {monomial: [at for at in stack if monomial in stack[at].terms] for monomial in monomials}
        return {(): list(stack), **having}

    def _stack(self, values: Sequence[Any], implied: Sequence[Implied]) -> dict[int, Polynomial]:
        """Return the covariance's lower triangle and E, by their entries."""
        cov, weights = self._within(values, implied)
        outcomes, stack = len(cov), dict[int, Polynomial]()
        for k in range(outcomes):
            stack |= {i * outcomes + k: ONE * cov[i][k] for i in range(k, outcomes)}
            stack |= {i * outcomes + k: ONE * weight for i, weight in enumerate(weights[k], 2 * outcomes)}
        return stack

    @cached_property
    def powers(self) -> list[list[int]]:
        """Each sampled slope's power in each monomial."""
        return [[monomial.count(name) for name in self.sampled] for monomial in self.coefficients]

    def _as_polynomials(self, values: Sequence[Any]) -> Implied:
        """Return the moments of level 1 as polynomials in the sampled slopes."""
        polynomials = [ONE * (0 if row in self._random_paths else value) for row, value in enumerate(values)]
        for row, path in self._random_paths.items():
            if path in self.sampled_paths:
                polynomials[row] = Polynomial.of(str(path.slope))
        return implied_moments(self.layout.table.given_slopes, polynomials)[self.layout.numbers[0]]

    def _within(self, values: Sequence[Any], implied: Sequence[Implied]) -> _Moments:
        block = self.layout.blocks[0]
        within = self._as_polynomials(values) if self.sampled else implied[self.layout.numbers[0]]
        means = within.mean_rows(block.observed, block.covariates)
        by_slopes = within.total_rows(block.observed, [path.target.name for path in self.known_paths])
        weights = []
        for name, (intercept, *coefficients), slope_weights in zip(block.observed, means, by_slopes, strict=True):
            for covariate, coefficient in zip(block.covariates, coefficients, strict=True):
                intercept = intercept + coefficient * self.centres[covariate]
            centre = 0 if name in self.intercepts else self.centres[name]  # or else it is taken off the intercept
            of_design = [centre - intercept, *(0 - coefficient for coefficient in coefficients)]
            of_outcomes = [int(name == other) for other in block.observed]
            of_intercepts = [int(name == other) for other in self.intercepts]
            weights.append([*of_design, *of_outcomes, *[0] * len(self.predictors), *of_intercepts, *slope_weights])
        return _Moments(within.cov_rows(block.observed), weights)

    def _between(self, number: int, implied: Sequence[Implied]) -> _Moments:
        """Return a block's covariance of the effects and the sampled slopes, and their weights on its design."""
        table, names = self.layout.table, [*self.effects, *self.sampled]
        means = implied[number].mean_rows(names, table.blocks[number].covariates)
        for place, name in enumerate(self.effects):
            node = Node(number, name)
            if node in table.variance_rows and table.parts_of(node)[-1] == node:
                means[place][0] = means[place][0] - self.centres.get(name, 0)
        return _Moments(implied[number].cov_rows(names), [list(line) for line in zip(*means, strict=True)])

    def _given_z(self, marginal: _Moments) -> _Moments:
        """Write the sampled slopes as their means plus a Cholesky factor times z, and condition on z."""
        cov, weights = marginal.cov, list(marginal.weights)
        for slope in range(len(self.sampled)):
            k = len(self.effects) + slope
            on_z: list[Any] = [0] * len(cov)
            if slope in self._varying:
                # With the sign of the SD that is sampled, the density has no jump where that passes through zero.
                variance = marginal.cov[k][k]
                reciprocal_sd = 1 / (signed_sqrt(variance) * abs(cov[k][k] / variance) ** 0.5)
                on_z = [entry * reciprocal_sd for entry in cov[k]]
                cov = [[entry - on_z[i] * on_z[j] for j, entry in enumerate(line)] for i, line in enumerate(cov)]
            weights.append(on_z)
        return _Moments(cov, weights)

    def _with_slopes_as_z(self, marginal: _Moments) -> _Moments:
        """Make z the sampled slopes themselves, and leave the effects independent of them."""
        effects, sampled = len(self.effects), len(self.sampled)
        on_design = [[*line[:effects], *[0] * sampled] for line in marginal.weights]
        return _Moments(marginal.cov, [*on_design, *np.eye(sampled, effects + sampled, effects).tolist()])

    @cached_property
    def _varying(self) -> list[int]:
        """The sampled slopes that are no functions of the design and of earlier ones."""
        implied = implied_moments(self.layout.table, generic_values(self.layout.table))[self.layout.numbers[1]]
        return independent_among(as_array(implied.cov_rows(self.sampled)))

    def moments(self, values: Sequence[Any], implied: Sequence[Implied], slopes_as_z: bool = False) -> list[Any]:
        """Return the kernel's arguments."""
        stack, effects = self._stack(values, implied), len(self.effects)
        moments = [stack[at].terms.get(monomial, 0) for monomial, places in self.coefficients.items() for at in places]
        for number in self.layout.numbers[1:]:
            marginal = self._between(number, implied)
            cov, weights = self._with_slopes_as_z(marginal) if slopes_as_z else self._given_z(marginal)
            moments += [entry for line in cov[:effects] for entry in line[:effects]]
            moments += [entry for line in weights for entry in line]
        return moments

    def at(self, values: Floats, slopes_as_z: bool = False) -> Floats:
        """Return the kernel's arguments for (parameter, ...) values, along a last axis."""
        with np.errstate(all="ignore"):
            moments = self.moments(list(values), implied_moments(self.layout.table, list(values)), slopes_as_z)
        return np.ascontiguousarray(as_array([moments], values.shape[1:])[..., 0, :])
