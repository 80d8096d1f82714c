"""ArviZ's Pareto-smoothed importance sampling (Vehtari et al. 2024)."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import log_softmax

from bayessem.common.arrays import Floats

RELIABLE = 0.7  # the Pareto k up to which reweighted draws can be trusted
FEWEST_DRAWS = 100


def smoothed(log_ratios: Floats, r_eff: float = 1.0) -> tuple[Floats, Floats]:
    """Return each row's normalized log weights, and its Pareto k.

    ArviZ refuses a row whose largest ratios are all equal. That row has no tail, so it stays as it is, with k = 0.
    """
    log_weights, k = log_softmax(log_ratios, axis=1), np.zeros(len(log_ratios))
    tail = np.partition(log_ratios, -5, axis=1)[:, -5:]
    varies = np.ptp(tail, axis=1) > 1e-12
    if varies.any():
        with np.errstate(all="ignore"):
            log_weights[varies], k[varies] = array_stats.psislw(-log_ratios[varies], r_eff)  # it negates its argument
    return log_weights, np.where(np.isnan(k), np.inf, k)
