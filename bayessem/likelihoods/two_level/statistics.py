"""Complete clusters with random intercepts, as parts of the normal kernel (Muthén 1990).

With W the covariance within clusters and B that between them, the deviations from the clusters' means are normal with
the covariance W. The means of the clusters of size n are independent of them, and normal with the covariance B + W / n.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from bayessem.data.sample import Cases, Root, root_of, roots_by_pattern, with_constant
from bayessem.kernels.parts import Part, by_column, lower_triangle
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal.statistics import normal_moments, normal_part
from bayessem.spec.traversal.moments import Implied


def complete_cluster_parts(layout: Layout, cases: Cases) -> list[Part]:
    """No value of level 1 may be missing."""
    within, between = layout.blocks
    design_columns, sizes = 1 + len(within.covariates), np.bincount(cases.codes)
    rows = with_constant(cases.take([*within.covariates, *within.observed]))
    means, parts = cases.cluster_means(rows), []
    if len(sizes) < cases.n:
        none_missing = np.zeros(len(within.observed), dtype=bool)
        deviations = Root(none_missing, cases.n - len(sizes), root_of(rows - means[cases.codes]))
        moments = normal_moments(layout.numbers[0], within.observed, within.covariates)
        parts.append(normal_part([deviations], design_columns, moments))
    first_rows, only_between = cases.first_rows, layout.names[len(within.observed) :]
    design = np.column_stack([means[:, :design_columns], cases.take(between.covariates)[first_rows]])
    outcomes = np.column_stack([means[:, design_columns:], cases.take(only_between)[first_rows]])
    for size in np.unique(sizes).tolist():
        roots = roots_by_pattern(design[sizes == size], outcomes[sizes == size])
        parts.append(normal_part(roots, design.shape[1], partial(_moments_of_means, layout, size)))
    return parts


def _moments_of_means(layout: Layout, size: int, _: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
    """Return B + W / n, and the weights on the constant and on both levels' covariates."""
    names, (within, between) = layout.names, (implied[number] for number in layout.numbers)
    covariances = zip(lower_triangle(within.cov_rows(names)), lower_triangle(between.cov_rows(names)), strict=True)
    within_means = within.mean_rows(names, layout.blocks[0].covariates)
    between_means = between.mean_rows(names, layout.blocks[1].covariates)
    weights = [
        [within_intercept + between_intercept, *within_slopes, *between_slopes]
        for (within_intercept, *within_slopes), (between_intercept, *between_slopes) in zip(
            within_means, between_means, strict=True
        )
    ]
    return [w * (1 / size) + b for w, b in covariances] + by_column(weights)
