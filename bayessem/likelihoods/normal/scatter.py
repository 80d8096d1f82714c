"""Normal cases as their sufficient statistics, and replicates in the same form.

The cases with one pattern of missing values are reduced to the triangular root R of the cross-products of their design
X and outcomes Y. The rows of R then stand for the cases. A replicate's rows are R[X] B + TL, where B holds the weights,
L'L is the covariance, and T comes from Bartlett's (1933) decomposition of a Wishart matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Root, SampleMoments
from bayessem.likelihoods.layout import Layout, Normal, roots_of
from bayessem.likelihoods.normal.missing import Completed, MissingPatterns
from bayessem.likelihoods.normal.saturated import Iteration, floored


@dataclass(frozen=True, slots=True)
class Bartlett:
    """Bartlett's decomposition, which draws the triangular factor of a standard Wishart matrix directly."""

    degrees: NDArray[np.intp]  # the degrees of freedom of each row of a factor
    diagonal: NDArray[np.intp]  # the variable at which each row of a root starts; negative where it meets the design

    def noise(self, draws: int, width: int, rng: np.random.Generator) -> Floats:
        """Return (draw, row, variable) values: chi on the diagonal, standard normal to its right, and else 0."""
        past_diagonal, shape = np.arange(width) - self.diagonal[:, None], (draws, len(self.degrees))
        lengths = np.sqrt(rng.gamma(np.maximum(self.degrees, 0) / 2, 2.0, shape))[..., None]
        noise = np.where(past_diagonal == 0, lengths, rng.normal(size=(*shape, width)) * (past_diagonal > 0))
        noise[:, self.degrees <= 0] = 0.0
        return noise


@dataclass(frozen=True, slots=True)
class Scatter:
    """Independent cases. `values` is (data set, row, variable)."""

    design: Floats
    values: Floats
    missing: MissingPatterns
    bartlett: Bartlett

    def replicated(self, normal: Normal, rng: np.random.Generator) -> "Scatter":
        noise = self.bartlett.noise(len(normal), self.values.shape[-1], rng)
        return replace(self, values=self._means(normal) + noise @ roots_of(normal.within))

    def _means(self, normal: Normal) -> Floats:
        return self.design @ normal.weights[..., : self.values.shape[-1]]

    @property
    def size(self) -> int:
        return self.missing.cells

    def completed(self, normal: Normal) -> Completed:
        return self.missing.completed(self.values - self._means(normal), normal.within)

    def deviances(self, normal: Normal) -> Floats:
        return self.completed(normal).deviances.sum(axis=1)

    def optimizer_step(self, start: Normal, free: NDArray[np.bool_]) -> Iteration:
        """Return the EM step, which for complete data reaches the maximum at once.

        With products the sets of predictors are nested. The likelihood factors into one regression for each set, of
        its variables on its predictors and on the variables with fewer.
        """
        design, n = self.design, self.missing.counts.sum()
        is_predictor = free[:-1]
        predictor_counts = is_predictor.sum(axis=0)
        lengths = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
        least_squares = {
            count: np.linalg.pinv(design / lengths * is_predictor[:, variable], 1e-10) / lengths[:, None]
            for count, variable in zip(*np.unique(predictor_counts, return_index=True), strict=True)
        }

        def step(current: Normal) -> tuple[Floats, Normal]:
            completed = self.completed(current)
            change, within = current.weights, current.within  # those of the regression with fewer predictors
            for count, solver in least_squares.items():
                coefficients = solver @ completed.residuals
                residuals = completed.residuals - design @ coefficients
                cov = floored((residuals.mT @ residuals + completed.conditional_cov) / n, current.within)
                earlier = np.flatnonzero(predictor_counts < count)
                if len(earlier):
                    block = slice(None), earlier[:, None], earlier
                    slopes = np.linalg.solve(cov[block], cov[:, earlier])
                    coefficients += (change - coefficients)[..., earlier] @ slopes
                    cov += slopes.mT @ (within - cov)[block] @ slopes
                change, within = coefficients, cov
            return completed.deviances.sum(axis=1), replace(current, weights=current.weights + change, within=within)

        return step


def scatter_of(roots: Sequence[Root], design_columns: int) -> Scatter:
    heights = [len(root) for _, _, root in roots]
    rows = np.vstack([root for _, _, root in roots])
    places = np.concatenate([np.arange(height) for height in heights])  # of each row in its root
    counts = np.repeat([count for _, count, _ in roots], heights)
    patterns = np.repeat([pattern for pattern, _, _ in roots], heights, axis=0)
    missing = MissingPatterns(patterns, counts / np.repeat(heights, heights))
    bartlett = Bartlett(counts - places, places - design_columns)
    return Scatter(rows[:, :design_columns], rows[None, :, design_columns:], missing, bartlett)


def replicated_moments(
    layout: Layout, moments: SampleMoments, values: Floats, rng: np.random.Generator
) -> dict[str, dict[str, Floats]]:
    """Return each outcome's mean and SD, in the data and then in a replicate for each draw.

    The first row of a root holds the means, if there are any, and the others the deviations from them.
    """
    scatter = scatter_of(moments.roots(layout.covariates, layout.names), 1 + len(layout.covariates))
    replicates = [scatter.replicated(normal, rng).values for normal in layout.batches(values)]
    roots = np.vstack([scatter.values, *replicates])
    statistics = {}
    if layout.table.has_means:
        statistics["mean"], roots = roots[:, 0] / np.sqrt(moments.n), roots[:, 1:]
    statistics["sd"] = np.sqrt(np.square(roots).sum(axis=1) / moments.n)
    return {
        name: {statistic: by_outcome[:, place] for statistic, by_outcome in statistics.items()}
        for place, name in enumerate(layout.names)
    }
