"""The sufficient statistics of a random-intercept model, laid out for the kernels.

Complete clusters need no kernel of their own. The deviations from their means are normal with the within covariance.
Their means, for each distinct size, are normal with the between covariance plus the within one over that size.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayessem.data.sample import Cases, patterns_of, root_of, roots_by_pattern, with_constant
from bayessem.kernels.parts import Part, by_column, lower_triangle, part_of
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal.statistics import normal_moments, normal_part
from bayessem.likelihoods.two_level.kernel import clusters
from bayessem.spec.traversal.moments import Implied


def two_level_parts(layout: Layout, cases: Cases) -> list[Part]:
    number, (within, between), codes = layout.numbers[0], layout.blocks, cases.codes
    upper = [name for name in between.observed if name not in within.observed]
    names = [*within.observed, *upper]
    q = len(within.covariates) + 1
    rows = np.column_stack([with_constant(cases.take(within.covariates)), cases.take(within.observed)])
    sizes = np.bincount(codes)
    means, first = cases.cluster_means(rows), cases.first_rows
    upper_design, upper_values = with_constant(cases.take(between.covariates)[first]), cases.take(upper)[first]
    complete = ~np.isnan(means).any(axis=1)

    def cluster_means(size: int, _: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        low, high = implied[number], implied[number + 1]
        cov = zip(lower_triangle(low.cov_rows(names)), lower_triangle(high.cov_rows(names)), strict=True)
        weights = zip(low.mean_rows(names, within.covariates), high.mean_rows(names, between.covariates), strict=True)
        return [a * (1 / size) + b for a, b in cov] + by_column([[a[0] + b[0], *a[1:], *b[1:]] for a, b in weights])

    def both_levels(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        upper_level = normal_moments(number + 1, names, between.covariates)
        return normal_moments(number, within.observed, within.covariates)(values, implied) + upper_level(
            values, implied
        )

    parts = []
    if degrees := int((sizes[complete] - 1).sum()):
        deviations = (
            np.zeros(len(within.observed), dtype=bool),
            degrees,
            root_of((rows - means[codes])[complete[codes]]),
        )
        parts.append(normal_part([deviations], q, normal_moments(number, within.observed, within.covariates)))
    for size in np.unique(sizes[complete]).tolist():
        chosen = complete & (sizes == size)
        design = np.column_stack([means[chosen, :q], upper_design[chosen, 1:]])
        outcomes = np.column_stack([means[chosen, q:], upper_values[chosen]])
        parts.append(normal_part(roots_by_pattern(design, outcomes), design.shape[1], partial(cluster_means, size)))
    if complete.all():
        return parts

    # For each pattern: its count, and which variables are observed. For each cluster: its size, its cases' patterns,
    # its level-2 design, its values and which of them are observed, and its cases, padded like the kernel's matrices.
    incomplete = np.flatnonzero(~complete[codes])
    incomplete = incomplete[np.argsort(codes[incomplete], kind="stable")]
    kinds, patterns = np.empty(len(incomplete), dtype=int), patterns_of(np.isnan(rows[incomplete, q:]))
    counts: list[ArrayLike] = [
        len(within.observed),
        q,
        len(names),
        upper_design.shape[1],
        len(patterns),
        (~complete).sum(),
    ]
    data: list[ArrayLike] = []
    padding = (0, 0), (0, len(upper) + -len(names) % 4)
    for kind, (missing, places) in enumerate(patterns):
        kinds[places] = kind
        data += [len(places), ~missing]
    for places in np.split(np.arange(len(incomplete)), np.cumsum(sizes[~complete])[:-1]):
        own, cluster = rows[incomplete[places]], codes[incomplete[places[0]]]
        values = np.append(np.fmax.reduce(own[:, q:]), upper_values[cluster])
        counts += [len(places), kinds[places]]
        data += [upper_design[cluster], np.nan_to_num(values), ~np.isnan(values), np.pad(np.nan_to_num(own), padding)]
    return [*parts, part_of(clusters, both_levels, counts, data)]
