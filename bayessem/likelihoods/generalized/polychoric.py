"""Unrestricted thresholds, slopes and polychoric correlations, estimated by matching the observed margins.

Each item's probit is fitted to its own answers. Each correlation r then solves c(r) = the observed covariance of the
two items' scores, where c is Mehler's series (`answers.py`). It rises with r, so bisection finds the root.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import ndtr, ndtri

from bayessem.common.arrays import Floats
from bayessem.likelihoods.generalized.answers import series_at
from bayessem.likelihoods.generalized.margins import Margins
from bayessem.likelihoods.layout import Normal, correlations_of
from bayessem.likelihoods.normal.missing import MissingPatterns

LARGEST = 0.99  # of a correlation, beyond which the series is too short
MAX_ITERATIONS, TOLERANCE = 60, 2e-4
_BISECTIONS = 24


def unrestricted(start: Normal, design: Floats, data: Floats, is_item: NDArray[np.bool_]) -> Normal:
    """Alternate imputation and moment matching. Items get unit variance, and a constant item NaN correlations."""
    normal, missing = start, MissingPatterns(np.isnan(data), np.ones(len(data)))
    for iteration in range(MAX_ITERATIONS):
        try:
            before, normal = normal, _matched(normal, design, data, missing, is_item)
        except np.linalg.LinAlgError:  # with very few cases, no joint distribution may have these correlations
            break
        if iteration and np.abs(correlations_of(normal.within) - correlations_of(before.within)).max() < TOLERANCE:
            break
    varies = np.fmax.reduce(data) > np.fmin.reduce(data)
    return replace(normal, within=np.where(np.outer(varies, varies), normal.within, np.nan))


def _matched(
    normal: Normal, design: Floats, data: Floats, missing: MissingPatterns, is_item: NDArray[np.bool_]
) -> Normal:
    """Return the moments that match the data, with the missing values imputed under `normal`."""
    margins = Margins(normal, design, is_item)
    filled, scores = margins.completed(data, missing), margins.scores
    residuals, responses = filled.residuals[0], margins.responses(filled)[0]
    target = (residuals.T @ residuals + filled.conditional_cov[0]) / len(data)
    weights, cuts, sds = normal.weights[0].copy(), normal.cuts[0].copy(), np.sqrt(np.diag(normal.within[0]))
    weights += np.linalg.lstsq(design, residuals)[0] * sds
    for item in np.flatnonzero(is_item):
        likely = 1 - scores.above[0, :, item] - scores.densities[0, :, item] * responses[:, [item]]
        below = np.where(missing.missing[:, [item]], likely, data[:, [item]] <= np.arange(cuts.shape[1]))
        weights[0, item] = 0.0
        weights[1:, item], cuts[item] = _probit(design[:, 1:], below)
    spreads = np.where(is_item, 1.0, np.sqrt(np.diag(target)))
    coefficients = scores.coefficients[:, 0] * spreads
    products, correlations = coefficients.mT @ coefficients / coefficients.shape[1], np.zeros_like(target)
    for halving in range(1, _BISECTIONS):
        correlations += LARGEST * 0.5**halving * np.sign(target - series_at(products, correlations))
    correlations[products[0] < 1e-9] = 0.0
    np.fill_diagonal(correlations, 1.0)
    sds = np.where(is_item, 1.0, sds * spreads)
    return replace(normal, weights=weights[None], within=(correlations * np.outer(sds, sds))[None], cuts=cuts[None])


def _probit(covariates: Floats, below: Floats) -> tuple[Floats, Floats]:
    """Return slopes and thresholds that match the shares `below` each threshold. The loss is convex."""
    centre, spread, shares = covariates.mean(axis=0), covariates.std(axis=0), below.mean(axis=0)
    spread = np.where(spread > 0, spread, np.inf)
    inner = np.abs(shares - 0.5) < 0.5 - 0.1 / len(below)
    scaled, below, count = (covariates - centre) / spread, below[:, inner], len(centre)

    def loss(point: Floats) -> tuple[float, Floats]:
        z = point[count:] - scaled @ point[:count, None]
        errors = (ndtr(z) - below) / len(z)
        value = (z * errors).sum() + np.exp(-(z**2) / 2).sum() / np.sqrt(2 * np.pi) / len(z)
        return value, np.append(-errors.sum(axis=1) @ scaled, errors.sum(axis=0))

    point = np.append(np.zeros(count), ndtri(shares[inner]))
    if count and inner.any():
        point = minimize(loss, point, jac=True, method="BFGS", options={"gtol": 1e-7}).x
    slopes, cuts = point[:count] / spread, np.copysign(np.inf, shares - 0.5)
    cuts[inner] = point[count:] + centre @ slopes
    return slopes, np.maximum.accumulate(cuts)
