"""Classes whose log-density is linear in a case's statistics and in the indicators of its answers,

    log f_k = b_k' (statistics, indicators),

so that one product of matrices gives them all. Related normal variables need other weights b for each pattern of gaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.generalized.structure import has_structure
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture.answers import Answers
from bayessem.likelihoods.mixture.statistics import Statistics
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments

type Indices = NDArray[np.intp]

MOST_NUMBERS = 50_000_000  # of the statistics of all cases
SLIGHT_WORK = 3000  # operations on the weights of all rare patterns, which cost less than another kernel's call


@dataclass(frozen=True)
class ClosedForm:
    """`members` are the numbers of its cases among all."""

    members: Indices
    statistics: Statistics
    answers: Answers

    @cached_property
    def by_case(self) -> Floats:
        return np.hstack([self.statistics.by_case, self.answers.indicators])

    def _weights(self, layouts: Sequence[Layout], values: Floats) -> Floats:
        """Return b at (row, ...) values, as (..., class, column)."""
        rows: list[Any] = list(values)
        with np.errstate(all="ignore"):
            implied = implied_moments(layouts[0].table, rows)
            weights = [
                self.statistics.coefficients(layout, implied) + self.answers.log_probabilities(layout, rows)
                for layout in layouts
            ]
        return as_array(weights, values.shape[1:])

    def log_densities(self, values: Floats) -> Floats:
        """Return the (draw, class, case) array."""
        weights = self._weights(self.statistics.layouts, values)
        return (weights.reshape(-1, weights.shape[2]) @ self.by_case.T).reshape(*weights.shape[:2], -1)

    def scores(self, layout: Layout, values: Floats, rows: Sequence[int]) -> Floats:
        """Return the (draw, row, case) gradients of one class's log-density. Its weights' are difference quotients."""
        steps = 1e-6 * np.maximum(np.abs(values[list(rows)]).mean(axis=1), 1e-6)
        moves = np.zeros((len(values), 1, 1 + len(rows)))
        moves[rows, 0, 1 + np.arange(len(rows))] = steps
        weights = self._weights([layout], values[..., None] + moves)[..., 0, :]
        return np.nan_to_num((weights[:, 1:] - weights[:, :1]) / steps[:, None]) @ self.by_case.T


class ClosedForms(NamedTuple):
    forms: list[ClosedForm]
    others: Indices  # the cases that are in none of them


def closed_forms(layouts: Sequence[Layout], cases: Cases) -> ClosedForms:
    """Return one for each pattern of gaps with enough cases to repay its weights. Each class has a layout."""
    table = layouts[0].table
    if not (has_structure(table, [cases]) and _has_only_lone_items(table)):
        return ClosedForms([], np.arange(cases.n))
    generic = implied_moments(table, generic_values(table))
    sets = _related_sets(layouts, generic)
    related = [name for members in sets if len(members) > 1 for name in members]
    patterns, which = _patterns(cases, related)
    is_common = np.bincount(which) >= len(related)
    if (~is_common).sum() * len(related) ** 3 <= SLIGHT_WORK:
        is_common[:] = True
    forms = []
    for number in np.flatnonzero(is_common):
        missing = {name for name, is_missing in zip(related, patterns[number], strict=True) if is_missing}
        seen_sets = [seen for members in sets if (seen := [name for name in members if name not in missing])]
        members = np.flatnonzero(which == number)
        its_cases = cases.subset(members)
        statistics = Statistics(layouts, generic, its_cases, seen_sets)
        if len(statistics.products) * cases.n > MOST_NUMBERS:
            return ClosedForms([], np.arange(cases.n))
        forms.append(ClosedForm(members, statistics, Answers(layouts, its_cases)))
    return ClosedForms(forms, np.flatnonzero(~is_common[which]))


def _has_only_lone_items(table: Table) -> bool:
    """Whether each outcome that is not normal is an ordinal or a nominal item, with no path and no covariance."""
    linked = {node.name for members in covariance_sets(table) for node in members.nodes}
    linked |= {end.name for _, path in table.paths for end in (path.source, path.target)}
    return all(
        outcome.traits.values in ("ordinal", "nominal") and linked.isdisjoint(outcome.predictors)
        for outcome in table.outcomes.values()
    )


def _related_sets(layouts: Sequence[Layout], generic: Sequence[Implied]) -> list[list[str]]:
    """Return the normal variables, in sets that are independent of one another in every class."""
    names = [name for name in layouts[0].names if name not in layouts[0].table.outcome_of]
    if not names:
        return []
    covariances = [as_array(generic[layout.position].cov_rows(names)) for layout in layouts]
    count, labels = connected_components(np.any(covariances, axis=0), directed=False)
    return [[names[place] for place in np.flatnonzero(labels == label)] for label in range(count)]


def _patterns(cases: Cases, names: Sequence[str]) -> tuple[NDArray[np.bool_], Indices]:
    """Return which of these variables each pattern lacks, and each case's pattern."""
    gaps = np.isnan(cases.take(names))
    if not gaps.any():
        return gaps[:1], np.zeros(cases.n, dtype=np.intp)
    return np.unique(gaps, axis=0, return_inverse=True)
