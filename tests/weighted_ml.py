"""An independent answer for surveys."""

import numpy as np
import pandas as pd
from scipy import optimize


def sandwich(terms, start, weights, clusters):
    """Return the weighted maximum-likelihood estimates and their errors, from numerical derivatives."""
    best = optimize.minimize(lambda x: -weights @ terms(x), start, method="BFGS").x
    axes = 1e-4 * np.eye(len(best))

    def scores(x):
        return np.array([weights * (terms(x + step) - terms(x - step)) / 2e-4 for step in axes]).T

    bread = np.linalg.inv([(scores(best + step) - scores(best - step)).sum(axis=0) / 2e-4 for step in axes])
    totals = pd.DataFrame(scores(best)).groupby(np.asarray(clusters)).sum().to_numpy()
    return best, np.sqrt(np.diag(bread @ totals.T @ totals @ bread))
