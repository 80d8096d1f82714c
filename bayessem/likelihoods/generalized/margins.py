"""Limited-information fit of ordinal items: their one-way and two-way margins, as the full table is too sparse.

A missing value is predicted from the case's other values, so that missingness at random does not count as misfit.
"""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.likelihoods.generalized.answers import scores_at, series_at
from bayessem.likelihoods.layout import Normal, correlations_of
from bayessem.likelihoods.normal.missing import Completed, MissingPatterns

_LEAST_SLOPE = 1e-6  # of a score on its response


class Margins:
    """The expected margins of cases with this design, at each of some draws."""

    def __init__(self, normal: Normal, design: Floats, is_item: NDArray[np.bool_]) -> None:
        self._is_item, self._sds = is_item, np.sqrt(np.diagonal(normal.within, axis1=1, axis2=2))[:, None]
        self._means = design[: 1 if design.shape[1] == 1 else None] @ normal.weights  # one row may stand for all
        self.scores = scores_at((normal.cuts[:, None] - self._means[..., None]) / self._sds[..., None], is_item)
        self._correlations = correlations_of(normal.within)

    def completed(self, data: Floats, missing: MissingPatterns) -> Completed:
        """Return each score minus its expectation, with missing values predicted linearly from the observed ones."""
        residuals = data - np.where(self._is_item, self.scores.means, self._means)
        if not self._is_item.all():
            residuals /= np.where(self._is_item, 1.0, self._sds)
        return missing.completed(residuals, self._cov)

    def responses(self, filled: Completed) -> Floats:
        """Return the standardized latent responses that go with these residuals."""
        return filled.residuals / np.maximum(self.scores.coefficients[0], _LEAST_SLOPE)

    @cached_property
    def _cov(self) -> Floats:
        """The covariance of the residuals, averaged over the cases."""
        scores, diagonal = self.scores, np.arange(len(self._is_item))
        cov = series_at(scores.coefficients.mT @ scores.coefficients, self._correlations) / scores.means.shape[1]
        cov[:, diagonal, diagonal] = scores.variances.mean(axis=1) + _LEAST_SLOPE**2
        return cov

    def discrepancies(self, data: Floats, missing: MissingPatterns, basis: Floats) -> Floats:
        """Return, for one data set or one for each draw, a sum of three statistics that each resemble a chi-square.

        They test the scores' covariances, their regressions on the orthonormal `basis`, and the category counts.
        """
        cov, n, scores = self._cov, data.shape[1], self.scores
        filled = self.completed(data, missing)
        residuals, precision = filled.residuals, filled.precision
        excess = (residuals.mT @ residuals + filled.conditional_cov - n * cov) @ precision / np.sqrt(n)
        slopes = basis.T @ residuals
        expected = _summed(~missing.missing[None], -np.diff(scores.above, prepend=1.0, append=0.0))
        excesses = np.stack([np.ones(n) @ (data == answer) for answer in range(expected.shape[-1])], axis=-1) - expected
        if missing.sets:
            responses = self.responses(filled) * missing.missing
            excesses -= _summed(responses, np.diff(scores.densities, prepend=0.0, append=0.0))
        # Adding 1 to the expected counts keeps a rare category from dominating the sum.
        categories = (excesses**2 / (expected + 1))[:, self._is_item]
        parts = excess * excess.mT / 2, slopes @ precision * slopes, categories
        return np.sum([part.sum(axis=(1, 2)) for part in parts], axis=0)


def _summed(weights: NDArray[Any], by_category: Floats) -> Floats:
    """Return (draw, variable, category) sums over the cases. `by_category` may have one row for all cases."""
    weights = weights if by_category.shape[1] > 1 else weights.sum(axis=1, keepdims=True)
    return np.einsum("drv,drvc->dvc", weights, by_category)
