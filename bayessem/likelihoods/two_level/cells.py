"""Clustered cases as their sufficient statistics, and replicates in the same form.

The cases that share a cluster and a pattern of missing values are reduced to their mean, and contrasts that are free of
the cluster effect. Many clusters of one size and pattern are reduced to the triangular factor of their means.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import root_of, roots_by_pattern
from bayessem.likelihoods.layout import Normal, roots_of, scaled_inverse
from bayessem.likelihoods.normal.missing import kinds_of
from bayessem.likelihoods.normal.saturated import FLOOR, Step, floored
from bayessem.likelihoods.normal.scatter import Bartlett, Scatter, scatter_of
from bayessem.likelihoods.two_level.clusters import Clusters, Pooled


@dataclass(frozen=True, slots=True)
class Cells:
    """The means of the cases that share a cluster and a pattern. `values` is (data set, cell, variable)."""

    design: Floats
    values: Floats
    clusters: Clusters
    bartlett: Bartlett

    def replicated(self, normal: Normal, rng: np.random.Generator) -> "Cells":
        clusters, whole = self.clusters, self.values.shape[-1]
        both = self.bartlett.noise(len(normal), whole + clusters.lower, rng)
        effects = both[:, clusters.starts, :whole] @ roots_of(normal.between)
        noise = both[..., whole:] @ roots_of(normal.within)
        values = self.design @ normal.weights + effects[:, clusters.codes]
        values[..., : clusters.lower] += noise / np.sqrt(clusters.counts)[:, None]
        return replace(self, values=values)

    def pooled(self, normal: Normal) -> Pooled:
        return self.clusters.pooled(self.values - self.design @ normal.weights, normal.within, normal.between)


@dataclass(frozen=True, slots=True)
class Clustered:
    scatter: Scatter  # of the contrasts
    cells: Cells

    @property
    def size(self) -> int:
        return self.scatter.size + self.cells.clusters.cells

    def replicated(self, normal: Normal, rng: np.random.Generator) -> "Clustered":
        return Clustered(self.scatter.replicated(normal, rng), self.cells.replicated(normal, rng))

    def deviances(self, normal: Normal) -> Floats:
        return self.scatter.deviances(normal) + self.cells.pooled(normal).deviances.sum(axis=1)

    def optimizer_step(self, start: Normal, free: NDArray[np.bool_]) -> Step:
        """Return an EM step for the within covariance, and Fisher scoring for the rest, where EM is slow."""
        scatter, cells = self.scatter, self.cells
        clusters, lower, upper = cells.clusters, cells.clusters.lower, np.flatnonzero(free[-1])
        contrasts, count = scatter.missing.counts.sum(), clusters.multiplicity[clusters.starts].sum()
        block = slice(None), upper[:, None], upper
        metric = _weights_metric(scatter, cells, start, free[:-1])

        def step(current: Normal) -> tuple[Floats, Normal]:
            filled = scatter.completed(current)
            pooled = cells.pooled(current)
            gradients = clusters.gradients(pooled)
            gradient = cells.design[clusters.starts].T @ gradients.clusters
            gradient[..., :lower] = (
                cells.design.T @ gradients.rows + scatter.design.T @ filled.residuals @ filled.precision
            )
            weights = current.weights + (metric @ (gradient * free[:-1]).reshape(len(current), -1, 1)).reshape(
                gradient.shape
            )
            excess = filled.residuals.mT @ filled.residuals + filled.conditional_cov - contrasts * current.within
            change = (excess + current.within @ gradients.within @ current.within) / (
                contrasts + clusters.multiplicity.sum()
            )
            # Whiten by the covariance of a typical cluster mean, take the step, and clip negative eigenvalues.
            whitener = np.linalg.cholesky(gradients.precision[block])
            back = np.linalg.inv(whitener)
            moved = whitener.mT @ current.between[block] @ whitener + back @ gradients.between[block] @ back.mT / count
            eigenvalues, eigenvectors = np.linalg.eigh(moved)
            between = np.zeros_like(current.between)
            between[block] = back.mT @ (eigenvectors * eigenvalues.clip(FLOOR)[:, None]) @ eigenvectors.mT @ back
            proposed = replace(
                current, weights=weights, within=floored(current.within + change, current.within), between=between
            )
            return filled.deviances.sum(axis=1) + pooled.deviances.sum(axis=1), proposed

        return step


def _weights_metric(scatter: Scatter, cells: Cells, at: Normal, free: NDArray[np.bool_]) -> Floats:
    """Return the weights' inverse information, as if every cluster were the average one."""
    clusters, rest = cells.clusters, free.shape[1] - cells.clusters.lower
    counts = clusters.counts[:, None]
    means = np.add.reduceat(cells.design * counts, clusters.starts) / np.add.reduceat(counts, clusters.starts)
    deviations = np.vstack([scatter.design, (cells.design - means[clusters.codes]) * np.sqrt(counts)])
    between = clusters.gradients(cells.pooled(at))
    precision = np.pad(np.linalg.inv(at.within), [(0, 0), (0, rest), (0, rest)])
    information = np.kron(deviations.T @ deviations, precision) + np.kron(means.T @ means, between.precision)
    return scaled_inverse(information * np.outer(free, free))


def clustered_of(design: Floats, data: Floats, codes: NDArray[np.intp], lower: int) -> Clustered:
    missing, columns = np.isnan(data), design.shape[1]
    patterns = kinds_of(missing)[1]
    order = np.lexsort([patterns, codes])
    rows, missing, codes = np.hstack([design, np.nan_to_num(data)])[order], missing[order], codes[order]
    starts = np.flatnonzero(np.diff(codes, prepend=-1) | np.diff(patterns[order], prepend=-1))
    counts = np.diff(starts, append=len(rows))
    means = np.add.reduceat(rows, starts) / counts[:, None]
    # Helmert's contrasts compare each case with the earlier ones of its cell.
    deviations = (rows - np.repeat(means, counts, axis=0))[:, : columns + lower]
    earlier = (np.arange(len(rows)) - np.repeat(starts, counts))[:, None]
    later = earlier[:, 0] > 0
    sums = np.cumsum(deviations, axis=0) - (earlier + 1) * deviations
    contrasts = sums[later] / np.sqrt(earlier**2 + earlier)[later]
    return Clustered(
        scatter_of(
            roots_by_pattern(contrasts[:, :columns], np.where(missing[later, :lower], np.nan, contrasts[:, columns:])),
            columns,
        ),
        _cells(means, missing[starts], codes[starts], counts, lower),
    )


def _cells(
    means: Floats, missing: NDArray[np.bool_], codes: NDArray[np.intp], counts: NDArray[np.intp], lower: int
) -> Cells:
    """`means` starts with the design. A root has rows enough for a replicate's noise at both levels."""
    columns, height = means.shape[1] - missing.shape[1], means.shape[1] + lower
    kinds = np.where(np.bincount(codes)[codes] == 1, kinds_of(missing)[1] * (counts.max() + 1) + counts, -1)
    common = [kind for kind, many in zip(*np.unique_counts(kinds), strict=True) if kind >= 0 and many > height]
    kept = np.flatnonzero(~np.isin(kinds, common))
    rows, sources, sizes = [means[kept]], [kept], [np.ones(len(kept), dtype=np.intp)]
    for alike in (np.flatnonzero(kinds == kind) for kind in common):
        rows.append(np.pad(root_of(means[alike]), [(0, lower), (0, 0)]))
        sources.append(alike[:height])
        sizes.append(np.full(height, len(alike)))
    stacked, at, pooled = np.vstack(rows), np.concatenate(sources), np.concatenate(sizes)
    places = np.append(np.zeros(len(kept), dtype=np.intp), np.tile(np.arange(height), len(common)))
    numbers = np.cumsum(np.diff(codes[at], prepend=-1) != 0) - 1
    clusters = Clusters(missing[at], lower, numbers, counts[at].astype(float), np.maximum(pooled / height, 1.0))
    return Cells(
        stacked[:, :columns], stacked[None, :, columns:], clusters, Bartlett(pooled - places, places - columns)
    )
