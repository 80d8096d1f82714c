"""The cases laid out for the kernel of a mixture."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, with_constant
from bayessem.kernels.calls import address_of
from bayessem.kernels.parts import Part, part_of
from bayessem.likelihoods.generalized.batches import Batches, by_batch
from bayessem.likelihoods.generalized.integration import affordable_rule
from bayessem.likelihoods.generalized.structure import Structure
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture.kernel import CASES, ENTRIES, HEADER, mixture
from bayessem.likelihoods.mixture.statistics import statistics_of
from bayessem.spec.description.table import Table
from bayessem.spec.priors.class_labels import membership_of
from bayessem.spec.traversal.moments import Implied

type Weights = Callable[[int, Sequence[Any], Sequence[Implied]], list[Any]]  # of one class


def mixture_parts(table: Table, layouts: Sequence[Layout], cases: Cases, near: Floats) -> list[Part]:
    """The first part sums each class's odds times its density. The second takes off the log of the odds' sum."""
    (rows, predictors), (distinct, kinds) = membership_of(table), cases.distinct()
    design, counts = with_constant(distinct.take(predictors)), np.bincount(kinds).astype(float)

    def log_odds(number: int, values: Sequence[Any], _: Sequence[Implied]) -> list[Any]:
        return [values[row] for row in rows[number]]

    def with_densities(number: int, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        assert statistics
        intercept, *slopes = log_odds(number, values, implied)
        constant, *rest = statistics.coefficients(layouts[number], values, implied)
        return [intercept + constant, *rest, *slopes]

    if statistics := statistics_of(layouts, distinct):
        joint = _part(table.classes, np.hstack([statistics.by_case, design[:, 1:]]), counts, with_densities)
    else:
        integrated = [_integrated(Structure(layout), replace(distinct, weights=counts), near) for layout in layouts]
        joint = _part(table.classes, design, counts, log_odds, integrated)
    settings, which = np.unique(design, axis=0, return_inverse=True)
    return [joint, _part(table.classes, settings, -np.bincount(which, counts), log_odds)]


def _integrated(structure: Structure, cases: Cases, near: Floats) -> tuple[Batches, Part]:
    rule, batches = affordable_rule(structure, cases), Batches(structure, cases).tune(near)
    assert rule  # as the cases have weights
    return batches, batches.integrated(rule)


def _part(
    classes: int, statistics: Floats, counts: Floats, weights: Weights, inner: Sequence[tuple[Batches, Part]] = ()
) -> Part:
    def moments(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        own = (weight for number in range(classes) for weight in weights(number, values, implied))
        return [*own, *(moment for _, part in inner for moment in part.moments(values, implied))]

    lines = np.pad(np.vstack([counts, statistics.T]), [(0, 0), (0, -len(counts) % CASES)])
    sizes: list[Any] = [[statistics.shape[1], classes, lines.shape[1] // CASES, len(inner)]]
    data: list[Any] = [[address_of(inner[0][1].kernel) if inner else 0], by_batch(lines)]
    moments_at, sizes_at, data_at = classes * statistics.shape[1], HEADER + ENTRIES * len(inner), 1 + lines.size
    for batches, part in inner:
        sizes[0] += [moments_at, sizes_at, sizes_at + len(part.sizes), data_at, len(part.data), batches.batch_size]
        sizes += [batches.for_each_case(part), part.sizes]
        data.append(part.data)
        moments_at, sizes_at = moments_at + batches.moment_count, sizes_at + 2 * len(part.sizes)
        data_at += len(part.data)
    cost = lines.size * classes + 2 * sum(part.cost for _, part in inner)
    return replace(part_of(mixture, moments, sizes, data), cost=cost, is_tuned=any(part.is_tuned for _, part in inner))
