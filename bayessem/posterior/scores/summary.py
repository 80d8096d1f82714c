"""The mean, SD and quantiles of equal mixtures of normal distributions, many at once.

A score's posterior is such a mixture, with a component for each draw of the parameters. If it is near a normal, with
the skewness g and the excess kurtosis k, its quantile at the normal deviate z is (Cornish and Fisher 1938)

    mean + sd * (z + (z² - 1) g / 6 + (z³ - 3z) k / 24 - (2z³ - 5z) g² / 36).

Otherwise its distribution function is inverted numerically.
"""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from bayessem.common.arrays import Floats

NEAR_NORMAL = 0.1  # skewness and excess kurtosis below which Cornish and Fisher's series errs by under 0.01 SD


def mixture_summary(means: Floats, variances: Floats, ci_prob: float) -> Floats:
    """Return (..., 4): the mean, the SD and an equal-tailed interval. The components lie along the first axis."""
    mean = means.mean(axis=0)
    offsets, variances = means - mean, variances.clip(0)
    squares = offsets * offsets
    sd = np.sqrt(squares.mean(axis=0) + variances.mean(axis=0))
    unit = np.where(sd > 1e-7 * np.abs(mean), sd, np.inf)  # an exactly measured factor has no shape
    skewness = (offsets * (squares + 3 * variances)).mean(axis=0) / unit**3
    kurtosis = ((squares * (squares + 6 * variances)).mean(axis=0) + 3 * (variances**2).mean(axis=0)) / unit**4
    excess = np.where(np.isinf(unit), 0.0, kurtosis - 3)
    is_far = np.maximum(np.abs(skewness), np.abs(excess)) > NEAR_NORMAL * min(1.0, 20 * (1 - ci_prob))
    are_points = variances.max(axis=0) < 1e-9 * sd**2  # sampled values, with no spread of their own
    by_sorting, by_search = is_far & are_points, is_far & ~are_points
    ends = []
    for z in ndtri([(1 - ci_prob) / 2, (1 + ci_prob) / 2]):
        in_sds = z + (z**2 - 1) * skewness / 6 + (z**3 - 3 * z) * excess / 24 - (2 * z**3 - 5 * z) * skewness**2 / 36
        if by_sorting.any():
            in_sds[by_sorting] = np.quantile(offsets[:, by_sorting], ndtr(z), axis=0) / sd[by_sorting]
        if by_search.any():
            sds = np.sqrt(np.broadcast_to(variances, means.shape)[:, by_search]) / sd[by_search]
            in_sds[by_search] = _quantiles((offsets[:, by_search] / sd[by_search]).T.copy(), sds.T.clip(1e-6), z)
        ends.append(mean + sd * in_sds)
    return np.stack([mean, sd, *ends], axis=-1)


def _quantiles(means: Floats, sds: Floats, z: float) -> Floats:
    """Solve for each row's mixture on the probit scale, where its distribution function is nearly a line."""
    from scipy.optimize.elementwise import find_root

    def excess(x: Floats, rows: Any) -> Floats:
        return ndtri(ndtr((x[:, None] - means[rows]) / sds[rows]).mean(axis=1).clip(1e-15, 1 - 1e-15)) - z

    of_components = means + z * sds  # the mixture's quantile lies among these
    bracket = of_components.min(axis=1) - 1e-3, of_components.max(axis=1) + 1e-3
    return find_root(excess, bracket, args=(np.arange(len(means)),), tolerances={"xatol": 1e-4, "fatol": 1e-3}).x
