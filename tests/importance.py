"""An integral in a few dimensions, as an independent answer."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import logsumexp, softmax
from scipy.stats import norm, qmc


def integrated(log_density, size, count=2**10):
    """Importance sampling from the Laplace approximation, which is exact for a normal. `log_density` takes rows.

    Return the log integral, the points and their weights.
    """
    steps = 1e-3 * np.eye(size)

    def gradients(points):
        ends = log_density((points[:, None] + np.vstack([steps, -steps])).reshape(-1, size)).reshape(-1, 2, size)
        return (ends[:, 0] - ends[:, 1]) / 2e-3

    if not size:
        return log_density(np.zeros((1, 0)))[0], np.zeros((1, 0)), np.ones(1)
    mode = minimize(
        lambda u: -log_density(u[None])[0], np.zeros(size), jac=lambda u: -gradients(u[None])[0], tol=1e-3
    ).x
    root = np.linalg.cholesky(np.linalg.inv((gradients(mode[None]) - gradients(mode + steps)) / 1e-3))
    z = norm.ppf(qmc.Sobol(size, seed=0).random(count))
    z = np.vstack([z, -z])

    def weighted(centre, root):
        points = centre + z @ root.T
        return points, log_density(points) - norm.logpdf(z).sum(axis=1) + np.log(np.diag(root)).sum()

    points, terms = weighted(mode, root)
    for _ in range(3 * (np.ptp(softmax(terms)) * len(z) > 0.3)):  # a skewed density has other moments than its mode's
        cov = np.atleast_2d(np.cov(points.T, aweights=softmax(terms)))
        points, terms = weighted(softmax(terms) @ points, 1.1 * np.linalg.cholesky(cov))
    return logsumexp(terms) - np.log(len(z)), points, softmax(terms)
