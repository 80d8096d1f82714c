"""A posterior that a bound cuts off, under a wider likelihood.

Where the data's own estimate lies past the bound, the posterior's width follows the likelihood's variance and not its
SD. So stretching the draws is too little, and their distances from the bound are set from the truncated normal.
A distance d > 0, in standard errors, has the density

    d^(power - 1) exp(-(d - centre)^2 / 2),

where the centre is the one that gives the draws' mean distance.
"""

import numpy as np

from bayessem.common.arrays import Floats

NEAR = 0.25  # a bound is active if 1% of the draws lie within so many SDs of it
_DISTANCES = np.geomspace(1e-7, 300, 1500)  # in the likelihood's standard errors, as are the centres
_CENTRES = np.append(-np.geomspace(300, 0.05, 80), np.linspace(0, 5, 40))


def is_active(distances: Floats, widening: float) -> bool:
    """Whether the draws reach the bound, once their spread is multiplied by `widening`."""
    widened = distances.mean() + widening * (distances - distances.mean())
    return bool(np.quantile(widened, 0.01) < NEAR * widened.std())


def widened_quantiles(mean: float, error: float, widening: float, power: float, shares: Floats) -> Floats:
    """Return quantiles of the distance once the likelihood's standard `error` is multiplied by `widening`.

    `mean` is the mean distance before that. Near the bound, the prior is flat in this `power` of the distance.
    """

    def masses(centres: Floats) -> Floats:
        logs = power * np.log(_DISTANCES) - 0.5 * (_DISTANCES - centres[:, None]) ** 2
        relative = np.exp(logs - logs.max(axis=1, keepdims=True))
        return relative / relative.sum(axis=1, keepdims=True)

    centre = np.interp([mean / error], masses(_CENTRES) @ _DISTANCES, _CENTRES, right=mean / error)
    return error * widening * np.interp(shares, masses(centre / widening)[0].cumsum(), _DISTANCES)
