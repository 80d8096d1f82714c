"""Classes whose log-density is linear in statistics of each case, so that one product of matrices gives them all.

An ordinal item with no paths adds the log probability of its answer, which is linear in the categories' indicators.
Complete normal variables add -|L v|² / 2 and a constant. Here v holds 1, the covariates and the variables, and L v are
the standardized residuals. That is linear in the products of the entries of v.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, with_constant
from bayessem.kernels.program import Op, apply, exp, log_abs, softplus
from bayessem.likelihoods.generalized.structure import has_structure, inverse_cholesky
from bayessem.likelihoods.layout import Layout
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.table import Node
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments

MOST_NUMBERS = 50_000_000  # of the statistics of all cases
_LEAST = 1e-300  # of a probability


@dataclass(frozen=True)
class Statistics:
    """The first statistic is the constant."""

    layouts: Sequence[Layout]
    cases: Cases
    items: Sequence[str]
    normal: Sequence[str]

    @cached_property
    def _continuous(self) -> Floats:
        return self.cases.take([*self.layouts[0].covariates, *self.normal] if self.normal else [])

    @cached_property
    def _centre(self) -> list[float]:
        return list(self._continuous.mean(axis=0).tolist())

    @cached_property
    def _lowest(self) -> list[int]:
        """Each item's first category with an indicator. If none is missing, the constant stands for category 0."""
        return [int(not is_missing) for is_missing in np.isnan(self.cases.take(self.items)).any(axis=0)]

    @cached_property
    def pairs(self) -> list[tuple[int, int]]:
        """The products that some class needs, among the constant, the covariates and the normal outcomes."""
        table = self.layouts[0].table
        implied = implied_moments(table, generic_values(table))
        lines = [line for layout in self.layouts for line in self._whitened(implied[layout.position])[0]]
        pairs = combinations_with_replacement(range(1 + len(self._centre)), 2)
        return [(a, b) for a, b in pairs if not a or any(line[a] and line[b] for line in lines)]

    @cached_property
    def by_case(self) -> Floats:
        """Return the (case, statistic) array."""
        v, categories = with_constant(self._continuous - self._centre), self.layouts[0].table.categories
        columns = [v[:, a] * v[:, b] for a, b in self.pairs]
        for name, answers, lowest in zip(self.items, self.cases.take(self.items).T, self._lowest, strict=True):
            columns += [answers == category for category in range(lowest, len(categories[name]))]
        return np.column_stack(columns)

    def _whitened(self, implied: Implied) -> tuple[list[list[Any]], Any]:
        """Return each standardized residual's weights on the constant and the centred variables, and the log norm."""
        covariates, residuals = self.layouts[0].covariates, []
        for place, (intercept, *slopes) in enumerate(implied.mean_rows(self.normal, covariates)):
            weights = [*(-slope for slope in slopes), *np.eye(len(self.normal))[place].tolist()]
            residuals.append([_dot(weights, self._centre) - intercept, *weights])
        inverse = inverse_cholesky(implied.cov_rows(self.normal))
        columns = list(zip(*residuals, strict=True))
        lines = [[_dot(line, column) for column in columns] for line in inverse]
        return lines, sum(log_abs(line[-1]) for line in inverse) - len(inverse) * math.log(2 * math.pi) / 2

    def coefficients(self, layout: Layout, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """Return one class's weight on each statistic, in any arithmetic."""
        lines, constant = self._whitened(implied[layout.position])
        of_constant, *of_others = (
            sum(line[a] * line[b] for line in lines) * (-0.5 if a == b else -1.0) for a, b in self.pairs
        )
        for name, lowest in zip(self.items, self._lowest, strict=True):
            logs = _log_probabilities(layout, name, values)
            base = logs[0] if lowest else 0.0
            constant = constant + base
            of_others += [log_probability - base for log_probability in logs[lowest:]]
        return [of_constant + constant, *of_others]

    def log_densities(self, values: Floats) -> Floats:
        """Return the (draw, case, class) array."""
        with np.errstate(all="ignore"):
            implied = implied_moments(self.layouts[0].table, list(values))
            weights = [self.coefficients(layout, list(values), implied) for layout in self.layouts]
        return self.by_case @ as_array(weights, values.shape[1:]).mT

    def scores(self, layout: Layout, values: Floats, rows: Sequence[int]) -> Floats:
        """Return the (draw, case, row) gradients of one class's log-density. Its weights' are difference quotients."""
        steps = 1e-6 * np.maximum(np.abs(values[list(rows)]).mean(axis=1), 1e-6)
        moves = np.zeros((len(values), 1, 1 + len(rows)))
        moves[rows, 0, 1 + np.arange(len(rows))] = steps
        nearby = values[..., None] + moves
        with np.errstate(all="ignore"):
            coefficients = self.coefficients(layout, list(nearby), implied_moments(layout.table, list(nearby)))
        weights = as_array([coefficients], nearby.shape[1:])[..., 0, :]
        return self.by_case @ ((weights[:, 1:] - weights[:, :1]) / steps[:, None]).mT


def _dot(left: Sequence[Any], right: Sequence[Any]) -> Any:
    """A row of a triangle is shorter than a column, and stands for one that ends in zeros."""
    return sum(a * b for a, b in zip(left, right, strict=False))


def _log_probabilities(layout: Layout, name: str, values: Sequence[Any]) -> list[Any]:
    """Of each category. For a logit, F(b) - F(a) = F(b) (1 - F(a)) (1 - exp(a - b))."""
    table, node = layout.table, Node(layout.position, name)
    cuts = [values[row] - values[table.intercept_rows[node]] for row in table.threshold_rows[node]]
    if table.outcomes[name].family == "logit":
        above = [-softplus(cut) for cut in cuts]
        below = [cut + log_above for cut, log_above in zip(cuts, above, strict=True)]
        gaps = (log_abs(1 - exp(low - high) + _LEAST) for low, high in pairwise(cuts))
        return [below[0], *(a + b + gap for a, b, gap in zip(above, below[1:], gaps, strict=False)), above[-1]]
    cuts = [cut * values[table.variance_rows[node]] ** -0.5 for cut in cuts]
    below = [apply(Op.NORMAL_CDF, cut) for cut in cuts]
    masses = [below[0], *(high - low for low, high in pairwise(below)), apply(Op.NORMAL_CDF, -cuts[-1])]
    return [log_abs(mass + _LEAST) for mass in masses]


def statistics_of(layouts: Sequence[Layout], cases: Cases) -> Statistics | None:
    """Return None where the classes have no such statistics, or too many."""
    table = layouts[0].table
    if not has_structure(table, [cases]):
        return None
    linked = {node.name for members in covariance_sets(table) for node in members.nodes}
    linked |= {end.name for _, path in table.paths for end in (path.source, path.target)}
    if table.outcomes.keys() - table.categories.keys() or linked & table.outcomes.keys():
        return None
    normal = [name for name in layouts[0].names if name not in table.outcomes]
    statistics = Statistics(layouts, cases, list(table.categories), normal)
    return None if np.isnan(cases.take(normal)).any() or len(statistics.pairs) * cases.n > MOST_NUMBERS else statistics
