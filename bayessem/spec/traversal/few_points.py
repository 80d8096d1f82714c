"""A few weighted rows that stand for many, in the mean of any logistic curve of their columns.

For random curves f_j(x) = expit(b_j'(x - x_j)), non-negative least squares finds weights w with

    sum over the rows i of w_i f_j(x_i) = mean of f_j over all rows,

and leaves no more of them above 0 than there are curves (Tchakaloff 1957; Huybrechs 2009). Other curves then measure
the error.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from bayessem.common.arrays import Floats

FEWEST_TO_REDUCE = 400  # rows
FITTED_CURVES, TESTED_CURVES, CANDIDATES = 300, 100, 1200
SLOPES = 0.25, 4.0  # the least and the greatest length of b, with each column in SDs
TOLERANCE = 0.1  # over the root of the number of rows, for the root mean square of the tested curves' errors
MOST_STEPS = 20_000
_ROWS_AT_ONCE = 5000


def few_points(rows: Floats, weights: Floats) -> tuple[NDArray[np.intp], Floats]:
    """Return which rows to keep, and their weights, which sum to 1. All are kept if no few are accurate enough."""
    from scipy.optimize import nnls

    everything, rng = np.arange(len(rows)), np.random.default_rng(0)
    if len(rows) <= FEWEST_TO_REDUCE:
        return everything, weights
    centred = rows - weights @ rows
    standardized = centred / np.sqrt(weights @ centred**2 + 1e-300)

    count = FITTED_CURVES + TESTED_CURVES
    slopes = rng.normal(size=(count, rows.shape[1]))
    slopes *= (np.geomspace(*SLOPES, count)[rng.permutation(count)] / np.linalg.norm(slopes, axis=1))[:, None]
    intercepts = -(slopes * standardized[rng.choice(everything, count, p=weights)]).sum(axis=1, keepdims=True)

    def curves(places: NDArray[np.intp]) -> Floats:
        return np.asarray(expit(intercepts + slopes @ standardized[places].T))

    chunks = np.split(everything, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE))
    means = np.sum([curves(chunk) @ weights[chunk] for chunk in chunks], axis=0)
    reach = weights * (1 + np.linalg.norm(standardized, axis=1))  # no other row can stand for a far one
    candidates = rng.choice(everything, min(CANDIDATES, len(rows)), replace=False, p=reach / reach.sum())
    fitted, tested = np.split(curves(candidates), [FITTED_CURVES])
    system, goal = np.vstack([fitted, np.ones(len(candidates))]), np.append(means[:FITTED_CURVES], 1.0)
    try:
        found, _ = nnls(system, goal, maxiter=MOST_STEPS)
    except RuntimeError:  # it ran out of steps
        return everything, weights
    found /= found.sum()
    if np.sqrt(np.mean(np.square(tested @ found - means[FITTED_CURVES:]))) > TOLERANCE / np.sqrt(len(rows)):
        return everything, weights
    return candidates[found > 0], found[found > 0]
