"""Global fit under a survey's design: the likelihood ratio, scaled as by Satorra and Bentler."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import block_diag
from scipy.sparse import csr_array
from scipy.stats import chi2

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, patterns_of
from bayessem.data.surveys import effective_units
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.discrepancy import INDICES, Discrepancy, Excess, GlobalFit
from bayessem.likelihoods.layout import Normal, central_draw, in_chunks
from bayessem.likelihoods.normal.likelihood_ratio import LikelihoodRatio
from bayessem.likelihoods.normal.saturated import free_weights

MOST_UNITS = 3000  # more are pooled into so many, which leaves the expected sum of squares as it is


@dataclass(frozen=True)
class NoDiscrepancy(Discrepancy):
    no_reference = (
        "With outcomes that are not normal, or a moderated model, no measure of misfit allows for a survey's design."
    )

    @property
    def unrestricted(self) -> None:
        return None

    @classmethod
    def global_fit(cls, groups: Sequence[Self], null_space: NullSpace, rng: np.random.Generator) -> GlobalFit:
        return GlobalFit(null_space.degrees_of_freedom, reasons=dict.fromkeys(["ppp", *INDICES], cls.no_reference))

    def excesses(self, normal: Normal, unrestricted: Normal) -> list[Excess]:
        raise NotImplementedError


@dataclass(frozen=True)
class ScaledLikelihoodRatio(LikelihoodRatio):
    """The draws are those from before the sandwich. `units` numbers each case's cluster over all groups."""

    group: Cases
    units: NDArray[np.intp]

    @classmethod
    def global_fit(cls, groups: Sequence[Self], null_space: NullSpace, rng: np.random.Generator) -> GlobalFit:
        """The design inflates the misfit at the centre. What a draw adds to that is already a chi-square."""
        observed = np.sum([group.chi_squares() for group in groups], axis=0)
        central, scale = sum(group.central_chi_square() for group in groups), _scaling_factor(groups, null_space)
        scaled = observed - central + central / scale
        ppp = float(chi2.sf(scaled, len(null_space.moments)).mean())
        return cls.with_indices(groups, null_space, scaled, central / scale, ppp, scale=scale)

    def whitened(self) -> tuple[Floats, Floats]:
        """Return the saturated model's scores by unit, and its derivatives by the parameters, at unit information."""
        assert self.best
        layout, cases, best = self.layout, self.group, self.best.normal
        design, (a, b) = layout.design(cases), np.triu_indices(len(layout.names))
        free = free_weights(layout, layout.names, layout.covariates)[:-1]
        residuals = cases.take(layout.names) - design @ best.weights[0]
        halves, weights = np.where(a == b, 0.5, 1.0), cases.counts * np.sqrt(1 + 1 / max(effective_units(cases) - 1, 1))
        scores = np.zeros((MOST_UNITS, free.sum() + len(a)))
        by_means, by_cov = np.zeros((free.size, free.size)), np.zeros((len(a), len(a)))
        for missing, at in patterns_of(np.isnan(residuals)):
            precision, seen = np.zeros_like(best.within[0]), np.ix_(~missing, ~missing)
            precision[seen] = np.linalg.inv(best.within[0][seen])
            by_means += np.kron(design[at].T * cases.counts[at] @ design[at], precision)
            first, second = precision[a] * cases.counts[at].sum(), precision[b]
            by_cov += first[:, a] * second[:, b] + first[:, b] * second[:, a]
            for rows in in_chunks(at, scores.shape[1]):
                z = np.nan_to_num(residuals[rows]) @ precision
                own = (design[rows, :, None] * z[:, None])[:, free], (z[:, a] * z[:, b] - precision[a, b]) * halves
                units, codes = np.unique(self.units[rows] % MOST_UNITS, return_inverse=True)
                scores[units] += csr_array((weights[rows], (codes, np.arange(len(rows))))) @ np.hstack(own)
        kept = np.ix_(free.ravel(), free.ravel())
        information = block_diag(by_means[kept], by_cov * np.outer(halves, halves))
        sizes = np.sqrt(np.diag(information).clip(1e-300))
        strengths, axes = np.linalg.eigh(information / np.outer(sizes, sizes))
        strengths, axes = np.sqrt(strengths[strengths > 1e-10]), axes[:, strengths > 1e-10]
        sds = self.values[list(layout.table.independent)].std(axis=1)
        point = central_draw(self.values)
        steps = 1e-4 * sds * layout.table.jacobian_at(point[:, 0])
        above, below = layout.normal(point + steps), layout.normal(point - steps)
        slopes = np.hstack([(above.weights - below.weights)[:, free], (above.within - below.within)[:, a, b]])
        return scores / sizes @ axes / strengths, (slopes * sizes @ axes * strengths).T


def _scaling_factor(groups: Sequence[ScaledLikelihoodRatio], null_space: NullSpace) -> float:
    """Return the mean design effect of the directions in which the model restricts the moments, or else of all."""
    total, slopes, projected, degrees = 0.0, [], np.zeros(()), null_space.degrees_of_freedom
    for scores, own in (group.whitened() for group in groups):
        total, projected = total + np.square(scores).sum(), projected + scores @ own
        slopes.append(own)
    if degrees <= 0:
        return float(total / len(null_space.moments))
    lengths = np.linalg.norm(stacked := np.vstack(slopes), axis=0) + 1e-300
    _, strengths, axes = np.linalg.svd(stacked / lengths, full_matrices=False)
    rank = len(null_space.moments) - degrees
    return float((total - np.square(projected / lengths @ axes[:rank].T / strengths[:rank]).sum()) / degrees)
