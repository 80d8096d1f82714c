"""Normal variables, whose log-density in a class is linear in statistics of the case.

A set of related variables adds -|L v|² / 2 and a constant. Here v holds 1, the covariates and the variables, and L v
are the standardized residuals. That is linear in the products of the entries of v. Where the set is missing, v is 0.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.program import log_abs
from bayessem.likelihoods.generalized.structure import inverse_cholesky
from bayessem.likelihoods.layout import Layout
from bayessem.spec.traversal.moments import Implied


class Product(NamedTuple):
    """Of two centred variables, where None stands for 1. It is 0 in the cases that lack the variable it `needs`."""

    left: str | None
    right: str | None
    needs: str | None


CONSTANT = Product(None, None, None)


@dataclass(frozen=True)
class Statistics:
    """There is a layout for each class, and its moments at `generic` values. A case has all of a set, or none of it."""

    layouts: Sequence[Layout]
    generic: Sequence[Implied]
    cases: Cases
    sets: Sequence[Sequence[str]]

    @cached_property
    def _columns(self) -> dict[str, Floats]:
        names = [*self.layouts[0].covariates, *(name for members in self.sets for name in members)]
        return dict(zip(names, self.cases.take(names).T, strict=True))

    @cached_property
    def _centres(self) -> dict[str, float]:
        seen = {name: column[~np.isnan(column)] for name, column in self._columns.items()}
        return {name: float(column.mean()) if len(column) else 0.0 for name, column in seen.items()}

    @cached_property
    def _incomplete(self) -> set[str]:
        return {name for name, column in self._columns.items() if np.isnan(column).any()}

    @cached_property
    def _generic_weights(self) -> dict[Product, tuple[float, ...]]:
        by_class = [self._weights(layout, self.generic) for layout in self.layouts]
        return {product: tuple(weights[product] for weights in by_class) for product in by_class[0]}

    @cached_property
    def products(self) -> list[Product]:
        """Those that some class needs, the constant first."""
        return [product for product, weights in self._generic_weights.items() if product == CONSTANT or any(weights)]

    @cached_property
    def is_shared(self) -> list[bool]:
        """Whether each has one weight in all classes, as a square has whose variance they share."""
        return [len(set(self._generic_weights[product])) == 1 for product in self.products]

    @cached_property
    def by_case(self) -> Floats:
        """The (case, product) values."""
        factors: dict[str | None, Floats] = {None: np.ones(self.cases.n)}
        factors |= {name: column - self._centres[name] for name, column in self._columns.items()}
        columns = [
            np.where(np.isnan(factors[needs]), 0.0, factors[left] * factors[right])
            for left, right, needs in self.products
        ]
        return np.column_stack(columns)

    def coefficients(self, layout: Layout, implied: Sequence[Implied]) -> list[Any]:
        """Return one class's weight on each product, in any arithmetic."""
        weights = self._weights(layout, implied)
        return [weights[product] for product in self.products]

    def _weights(self, layout: Layout, implied: Sequence[Implied]) -> dict[Product, Any]:
        weights: dict[Product, Any] = {CONSTANT: 0.0}
        for members in self.sets:
            lines, log_norm = self._whitened(implied[layout.position], members)
            needs = members[0] if members[0] in self._incomplete else None
            entries = enumerate([None, *self.layouts[0].covariates, *members])
            for (a, left), (b, right) in combinations_with_replacement(entries, 2):
                weight = sum(line[a] * line[b] for line in lines if b < len(line)) * (-0.5 if a == b else -1.0)
                product = Product(left, right, needs)
                weights[product] = weights.get(product, 0.0) + weight
            weights[Product(None, None, needs)] += log_norm
        return weights

    def _whitened(self, implied: Implied, members: Sequence[str]) -> tuple[list[list[Any]], Any]:
        """Return the rows of L, each as far as its own variable, and the log of the density's constant."""
        covariates = self.layouts[0].covariates
        covariate_centres = [self._centres[name] for name in covariates]
        residuals = [  # each one's weights on the constant and the centred covariates
            [self._centres[name] - intercept - _dot(slopes, covariate_centres), *(-slope for slope in slopes)]
            for name, (intercept, *slopes) in zip(members, implied.mean_rows(members, covariates), strict=True)
        ]
        inverse = inverse_cholesky(implied.cov_rows(members))
        lines = [[*(_dot(line, column) for column in zip(*residuals, strict=True)), *line] for line in inverse]
        return lines, sum(log_abs(line[-1]) for line in inverse) - len(inverse) * math.log(2 * math.pi) / 2


def _dot(left: Sequence[Any], right: Sequence[Any]) -> Any:
    """A row of a triangle is shorter than a column, and stands for one that ends in zeros."""
    return sum(a * b for a, b in zip(left, right, strict=False))
