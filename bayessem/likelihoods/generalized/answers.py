"""The moments of ordinal items, scored 0, 1, 2 and so on, when their latent responses are normal.

By Mehler's formula, two scores whose latent responses correlate at r have covariance sum(a[k] b[k] r^k) over k from 1,
where a and b are the coefficients of each score in the orthonormal Hermite polynomials of its response.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from bayessem.common.arrays import Floats

TERMS = 30  # leaves an error in the scores' correlation of about 1e-4 at r = 0.9
_FAR = 30.0


@dataclass(frozen=True, slots=True)
class Scores:
    """Each array ends in an axis of variables. A continuous variable's score is its standardized value."""

    above: Floats  # the probability of passing each threshold, on one more axis
    densities: Floats  # at each threshold, likewise
    means: Floats
    variances: Floats
    coefficients: Floats  # with a first axis of terms


def scores_at(cuts: Floats, is_item: NDArray[np.bool_]) -> Scores:
    """`cuts` is (..., variable, threshold), in SDs from each response's mean, and padded with infinity."""
    z = np.clip(cuts, -_FAR, _FAR)
    above = ndtr(-z)
    means = above.sum(axis=-1)
    variances = np.where(is_item, above @ (2.0 * np.arange(z.shape[-1]) + 1) - means**2, 1.0)
    coefficients = np.empty((TERMS, *means.shape))
    densities = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    before, term = np.zeros_like(z), densities
    for k in range(TERMS):
        coefficients[k] = term @ np.full(z.shape[-1], 1 / np.sqrt(k + 1))
        before, term = term, (z * term - np.sqrt(k) * before) / np.sqrt(k + 1)
    coefficients[0][..., ~is_item] = 1.0
    return Scores(above, densities, means, variances, coefficients)


def series_at(products: Floats, correlations: Floats) -> Floats:
    """Return the scores' covariances, given the `products` of their coefficients and the responses' correlations."""
    total = np.zeros(())
    for product in products[::-1]:
        total = (total + product) * correlations
    return total
