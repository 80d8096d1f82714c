"""The sufficient statistics of normal cases, laid out for the kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Root, root_of
from bayessem.kernels.parts import Moments, Part, by_column, lower_triangle, part_of
from bayessem.likelihoods.normal.kernel import Header, Pattern, normal
from bayessem.spec.traversal.moments import Implied


def normal_moments(number: int, names: Sequence[str], covariates: Sequence[str]) -> Moments:
    """Pick the covariance's lower triangle, then the means' weights on the constant and on each covariate."""

    def moments(_: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        return lower_triangle(implied[number].cov_rows(names)) + by_column(implied[number].mean_rows(names, covariates))

    return moments


def normal_part(roots: Sequence[Root], design_columns: int, moments: Moments) -> Part:
    """The design's columns come first in each triangular root, so only its first rows involve the means."""
    pattern_roots = [root for _, _, root in roots]
    pooled = pattern_roots[0] if len(roots) == 1 else root_of(np.vstack(pattern_roots))
    outcomes = pooled.shape[1] - design_columns
    cases = round(sum(count for _, count, _ in roots))  # with sampling weights, only the sum of the counts is whole
    incomplete = [(missing, count, root) for missing, count, root in roots if missing.any()]

    def padded(rows: Floats) -> Floats:
        return np.hstack([rows, np.zeros((len(rows), -outcomes % 4))])

    top, rest = pooled[:design_columns], pooled[design_columns:, design_columns:]
    sizes: list[ArrayLike] = [Header(outcomes, design_columns, len(top), cases, len(incomplete))]
    data: list[ArrayLike] = [padded(rest.T @ rest), top[:, :design_columns], padded(top[:, design_columns:])]
    for missing, count, root in incomplete:
        sizes += [Pattern(len(root), int(missing.sum())), np.flatnonzero(missing)]
        data += [count, padded(root)]
    return replace(part_of(normal, moments, sizes, data), cost=_cost(outcomes, design_columns, incomplete))


def _cost(outcomes: int, design_columns: int, incomplete: Sequence[tuple[NDArray[np.bool_], float, Floats]]) -> int:
    cost = 1000 + outcomes**2 * (30 + design_columns) + 3 * outcomes**3 // 4
    for missing, _, root in incomplete:
        gaps = int(missing.sum())
        cost += 150 * gaps + gaps**3 + len(root) * (outcomes + 20) * (2 * gaps + design_columns)
    return 3 * cost // 4
