"""The two-level normal density with missing values at either level, at many draws at once.

With K the inverse within-cluster covariance of a case's observed values, and r its residual, a cluster reduces to its
GLS mean M sum(K r), where M is the inverse of sum(K). That mean and the level-2 variables are jointly normal, with
covariance V = M + the between-cluster covariance. Clusters with the same missing-data patterns share M and V.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.likelihoods.normal.missing import LOG_TAU, inverse, kinds_of


def _inverse_of_seen(cov: Floats, seen: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """Invert the rows and columns that each row of `seen` marks, and clear the others."""
    both = seen[:, :, None] & seen[:, None, :]
    precision, log_determinant = inverse(np.where(both, cov, np.eye(seen.shape[1])))
    return precision * both, log_determinant


def _times(matrices: Floats, kinds: NDArray[np.intp], vectors: Floats) -> Floats:
    """Multiply each of (draw, row) vectors by the symmetric matrix of its kind."""
    if matrices.shape[1] == 1:
        return vectors @ matrices[:, 0]
    return np.einsum("drab,drb->dra", matrices[:, kinds], vectors)


@dataclass(frozen=True, slots=True)
class Pooled:
    """`deviances` is (draw, cluster). The rest is what `Clusters.gradients` needs."""

    deviances: Floats
    precisions: Floats  # K, by missing-data pattern
    sampling: Floats  # M, by kind of cluster
    precision: Floats  # the inverse of V, by kind of cluster
    errors: Floats  # each row's residual
    means: Floats  # each cluster's GLS mean
    scores: Floats  # that mean times the inverse of V


@dataclass(frozen=True, slots=True)
class Gradients:
    """The log-likelihood's gradients in the rows' and the clusters' means, and twice those in the covariances."""

    rows: Floats
    clusters: Floats
    within: Floats
    between: Floats
    precision: Floats  # the inverse of V, averaged over the clusters


class Clusters:
    """Rows in the order of their `codes`, each the mean of `counts` cases. The `lower` first variables vary by row.

    Where the rows factor many clusters' cross-products, `multiplicity` is the number of clusters for each row.
    """

    def __init__(
        self,
        missing: NDArray[np.bool_],
        lower: int,
        codes: NDArray[np.intp],
        counts: Floats,
        multiplicity: Floats | None = None,
    ) -> None:
        self.missing, self.lower, self.codes, self.counts = missing, lower, codes, counts
        self.multiplicity = np.ones(len(codes)) if multiplicity is None else multiplicity
        self.starts = np.flatnonzero(np.diff(codes, prepend=-1))
        patterns, self._patterns = kinds_of(missing[:, :lower])
        self._seen = ~patterns
        tallies = np.zeros((len(self.starts), len(patterns)), dtype=np.float32)
        np.add.at(tallies, (codes, self._patterns), counts)
        upper_seen = ~missing[self.starts, lower:]
        _, firsts, self._kinds = np.unique(
            np.hstack([tallies, upper_seen]), axis=0, return_index=True, return_inverse=True
        )
        self._tallies = tallies[firsts].astype(float)
        self._known = np.hstack([self._tallies @ self._seen > 0, upper_seen[firsts]])
        self.cells = missing.size * (1 if len(patterns) == 1 else lower) + len(self.starts) * missing.shape[1] ** 2

    def _summed(self, by_row: Floats) -> Floats:
        return by_row if len(self.starts) == len(self.codes) else np.add.reduceat(by_row, self.starts, axis=1)

    def pooled(self, residuals: Floats, within: Floats, between: Floats) -> Pooled:
        """`residuals` is (draw, row, variable), and is overwritten. It may hold anything where values are missing."""
        lower, kinds, known = self.lower, self._kinds, self._known
        residuals[:, self.missing] = 0.0
        errors, means = residuals[..., :lower], residuals[:, self.starts]
        precisions, by_pattern = _inverse_of_seen(within[:, None], self._seen)
        weighted = _times(precisions, self._patterns, errors) * self.counts[:, None]
        by_pattern += LOG_TAU * self._seen.sum(axis=1)
        by_row = np.einsum("drv,drv->dr", weighted, errors) + self.multiplicity * by_pattern[:, self._patterns]

        summed = (self._tallies @ precisions.reshape(*by_pattern.shape, -1)).reshape(len(within), -1, lower, lower)
        sampling, of_sum = _inverse_of_seen(summed, known[:, :lower])
        totals = self._summed(weighted)
        means[..., :lower] = _times(sampling, kinds, totals)
        cov = np.repeat(between[:, None], len(known), axis=1)
        cov[..., :lower, :lower] += sampling
        precision, of_cov = _inverse_of_seen(cov, known)
        scores = _times(precision, kinds, means)
        by_kind = of_sum + of_cov + LOG_TAU * known[:, lower:].sum(axis=1)
        squares = np.einsum("dcv,dcv->dc", scores, means) - np.einsum("dcv,dcv->dc", totals, means[..., :lower])
        deviances = self._summed(by_row) + self.multiplicity[self.starts] * by_kind[:, kinds] + squares
        return Pooled(deviances, precisions, sampling, precision, errors, means, scores)

    def _given_effects(self, pooled: Pooled) -> tuple[Floats, Floats]:
        """Return each row's K times its residual less the expected cluster effect, and that effect's covariances."""
        lower, sampling = self.lower, pooled.sampling
        effects = pooled.means[..., :lower] - _times(sampling, self._kinds, pooled.scores[..., :lower])
        scores = _times(pooled.precisions, self._patterns, pooled.errors - effects[:, self.codes])
        return scores, sampling - sampling @ pooled.precision[..., :lower, :lower] @ sampling

    def regression(self, pooled: Pooled, level: int, across: Floats) -> tuple[Floats, Floats]:
        """Regress a level's other variables on the data. Return the fitted values and the explained variances.

        `across` is the (draw, variable, other) covariance at that level, and the results are (draw, row, other).
        """
        across = across[:, None]
        if level:
            explained = (pooled.precision @ across * across).sum(axis=2)
            return (pooled.scores @ across[:, 0])[:, self.codes], explained[:, self._kinds[self.codes]]
        (scores, conditional_cov), slopes = self._given_effects(pooled), pooled.precisions @ across
        (patterns, kinds), pairs = np.unique([self._patterns, self._kinds[self.codes]], axis=1, return_inverse=True)
        explained = ((across - conditional_cov[:, kinds] @ slopes[:, patterns]) * slopes[:, patterns]).sum(axis=2)
        return scores @ across[:, 0], explained[:, pairs]

    def gradients(self, pooled: Pooled) -> Gradients:
        """The gradients within clusters are the expected ones, given each cluster's effect."""
        (scores, conditional_cov), precisions = self._given_effects(pooled), pooled.precisions
        of_kind, of_pattern = (
            np.bincount(self._kinds, self.multiplicity[self.starts]),
            np.bincount(self._patterns, self.multiplicity),
        )
        weighted = scores * self.counts[:, None]
        by_pattern = (self._tallies.T * of_kind) @ conditional_cov.reshape(*conditional_cov.shape[:2], -1)
        expected = precisions @ by_pattern.reshape(precisions.shape) @ precisions
        within = weighted.mT @ scores + (expected - of_pattern[:, None, None] * precisions).sum(axis=1)
        precision = np.tensordot(of_kind, pooled.precision, (0, 1))
        between = pooled.scores.mT @ pooled.scores - precision
        return Gradients(weighted, pooled.scores, within, between, precision / of_kind.sum())
