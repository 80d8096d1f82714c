"""Integrates out the slopes of latent predictors, in each cluster and at each draw, around the mode of u."""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.special import logsumexp, ndtri, roots_hermitenorm
from scipy.stats import qmc

from bayessem.common.arrays import Floats
from bayessem.likelihoods.multilevel.statistics import Statistics
from bayessem.spec.traversal.moments import as_array, implied_moments

POINTS = {1: 9, 2: 5, 3: 4}  # of Gauss-Hermite quadrature on each axis, by the number of slopes
QUASI_RANDOM = 128  # points, for more slopes
PROPOSALS = 12  # among which one draw is resampled
_STEP = 1e-4


def tune(statistics: Statistics, values: Floats) -> None:
    """Set each cluster's stand-ins from the gradient and the curvature of its own likelihood, near these values."""
    structure, d = statistics.structure, len(statistics.structure.sampled)
    layout, size, design = structure.layout, len(structure.effects), statistics.designs[0]
    implied = implied_moments(layout.table, list(values))[layout.numbers[1]]
    means = design @ as_array(implied.mean_rows(structure.sampled, layout.blocks[1].covariates)).T
    variances = np.diag(as_array(implied.cov_rows(structure.sampled)))
    # These moments make u the slopes themselves, and leave the other effects independent of them.
    moments = structure.at(values)
    weights = moments[-(design.shape[1] + d) * (size + d) :].reshape(-1, size + d)
    moments[len(moments) - weights.size - size**2 : -weights.size] += (
        weights[-d:, :size].T @ weights[-d:, :size]
    ).ravel()
    weights[:, size:], weights[-d:], statistics.stand_ins[:] = 0.0, np.eye(d, size + d, size), 0.0
    steps = _STEP * (np.sqrt(variances) + np.abs(means).max(axis=0) + 1e-12)
    slopes, rows = means, np.bincount(statistics.codes)[:, None]
    for _ in range(3):
        u = slopes + np.eye(d + 1, d, -1)[:, None] * steps
        gradients = np.nan_to_num(statistics.run(np.tile(moments, (d + 1, 1)), u, statistics.by_u)[0] + u)
        curvatures = np.einsum("kck->ck", gradients[0] - gradients[1:]) / steps
        typical = rows * curvatures.clip(0).sum(axis=0) / rows.sum()
        precisions = curvatures.clip(typical / 3, typical * 3)
        weighted = precisions * slopes + gradients[0]
        slopes = (means + variances * weighted) / (1 + variances * precisions)
    statistics.stand_ins[:] = np.hstack([precisions, weighted])


def _normal_approximation(statistics: Statistics, moments: Floats) -> tuple[Floats, Floats]:
    """Return the (draw, cluster) modes of u, by Newton's method, and roots of the inverse curvatures there."""
    d = statistics.by_u.shape[1]
    mode = np.zeros((len(moments), *statistics.by_u.shape))
    for _ in range(2):
        gradient, *moved = (
            np.nan_to_num(statistics.run(moments, mode + step, statistics.by_u)[0])
            for step in _STEP * np.eye(d + 1, d, -1)
        )
        curvature = np.stack([(gradient - own) / _STEP for own in moved], axis=-1)
        sizes, directions = np.linalg.eigh(curvature) if d > 1 else (curvature[..., 0], np.ones_like(curvature))
        root = directions / np.sqrt(sizes.clip(0.5))[..., None, :]
        mode = mode + np.matvec(root, np.vecmat(gradient, root)).clip(-3, 3)
    return mode, root


def _weighted(statistics: Statistics, moments: Floats, points: Floats) -> Iterator[tuple[Floats, Floats]]:
    """Yield u for each standard normal point, with its log importance weight."""
    mode, root = _normal_approximation(statistics, moments)
    volume = np.linalg.slogdet(root)[1] + 0.5 * mode.shape[-1] * np.log(2 * np.pi)
    for point in points:
        u = mode + np.matvec(root, point)
        yield u, statistics.log_densities(moments, u) + volume + 0.5 * (point**2).sum(axis=-1)


def nodes_of(statistics: Statistics, moments: Floats, most: int = 99) -> tuple[list[Floats], Floats]:
    """Return u at each node of the quadrature, and the (node, draw, cluster) logs of its terms."""
    if (d := statistics.by_u.shape[1]) in POINTS:
        line, weights = roots_hermitenorm(min(POINTS[d], most))
        points, shares = np.array(list(product(line, repeat=d))), np.prod(list(product(weights, repeat=d)), axis=1)
    else:
        points = ndtri(qmc.Sobol(d, seed=0).random(QUASI_RANDOM // 2))
        points, shares = np.vstack([points, -points]), np.ones(QUASI_RANDOM)
    u, terms = zip(*_weighted(statistics, moments, points), strict=True)
    return list(u), np.array(terms) + np.log(shares / shares.sum())[:, None, None]


def integrated(statistics: Statistics, moments: Floats) -> Floats:
    return logsumexp(nodes_of(statistics, moments)[1], axis=0)


def drawn(statistics: Statistics, moments: Floats, rng: np.random.Generator) -> Floats:
    """Return a draw of u from its posterior, by importance resampling."""
    points = rng.normal(size=(PROPOSALS, len(moments), *statistics.by_u.shape))
    u, terms = map(np.array, zip(*_weighted(statistics, moments, points), strict=True))
    chosen = np.argmax(terms + rng.gumbel(size=terms.shape), axis=0)
    return np.take_along_axis(u, chosen[None, ..., None], axis=0)[0]
