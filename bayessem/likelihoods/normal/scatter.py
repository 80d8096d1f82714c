"""Normal cases as their sufficient statistics, and replicates in the same form.

The cases with one pattern of missing values are reduced to the triangular factor of their cross-product matrix.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Root
from bayessem.likelihoods.layout import Normal, roots_of
from bayessem.likelihoods.normal.missing import Completed, MissingPatterns
from bayessem.likelihoods.normal.saturated import Step, floored


@dataclass(frozen=True, slots=True)
class Bartlett:
    """Bartlett's decomposition, which draws the triangular factor of a standard Wishart matrix directly."""

    degrees: NDArray[np.intp]  # the degrees of freedom of each row of a factor
    diagonal: NDArray[np.intp]  # the variable at which each row of a root starts; negative where it meets the design

    def noise(self, draws: int, width: int, rng: np.random.Generator) -> Floats:
        columns, shape = np.arange(width) - self.diagonal[:, None], (draws, len(self.degrees))
        lengths = np.sqrt(rng.gamma(np.maximum(self.degrees, 0) / 2, 2.0, shape))[..., None]
        noise = np.where(columns == 0, lengths, rng.normal(size=(*shape, width)) * (columns > 0))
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
        lower = self.values.shape[-1]
        noise = self.bartlett.noise(len(normal), lower, rng)
        return replace(self, values=self.design @ normal.weights[..., :lower] + noise @ roots_of(normal.within))

    @property
    def size(self) -> int:
        return self.missing.cells

    def completed(self, normal: Normal) -> Completed:
        return self.missing.completed(
            self.values - self.design @ normal.weights[..., : self.values.shape[-1]], normal.within
        )

    def deviances(self, normal: Normal) -> Floats:
        return self.completed(normal).deviances.sum(axis=1)

    def optimizer_step(self, start: Normal, free: NDArray[np.bool_]) -> Step:
        """Return the EM step, which for complete data reaches the maximum at once.

        With products the sets of predictors are nested. The likelihood factors into one regression for each set, of
        its variables on its predictors and on the variables with fewer.
        """
        design, n, counts = self.design, self.missing.counts.sum(), free[:-1].sum(axis=0)
        lengths = np.maximum(np.linalg.norm(design, axis=0), np.finfo(float).tiny)
        regressions = {
            count: np.linalg.pinv(design / lengths * free[:-1, place], 1e-10) / lengths[:, None]
            for count, place in zip(*np.unique(counts, return_index=True), strict=True)
        }

        def step(current: Normal) -> tuple[Floats, Normal]:
            filled = self.completed(current)
            change, within = current.weights, current.within
            for count, regression in regressions.items():
                own = regression @ filled.residuals
                rest = filled.residuals - design @ own
                cov = floored((rest.mT @ rest + filled.conditional_cov) / n, current.within)
                if len(earlier := np.flatnonzero(counts < count)):
                    block = slice(None), earlier[:, None], earlier
                    slopes = np.linalg.solve(cov[block], cov[:, earlier])
                    own += (change - own)[..., earlier] @ slopes
                    cov += slopes.mT @ (within - cov)[block] @ slopes
                change, within = own, cov
            return filled.deviances.sum(axis=1), replace(current, weights=current.weights + change, within=within)

        return step


def scatter_of(roots: Sequence[Root], columns: int) -> Scatter:
    heights = [len(root) for *_, root in roots]
    rows, places = np.vstack([root for *_, root in roots]), np.concatenate([np.arange(h) for h in heights])
    counts = np.repeat([count for _, count, _ in roots], heights)
    missing = MissingPatterns(
        np.repeat([pattern for pattern, *_ in roots], heights, axis=0), counts / np.repeat(heights, heights)
    )
    return Scatter(rows[:, :columns], rows[None, :, columns:], missing, Bartlett(counts - places, places - columns))
