"""Integrates the sampled slopes out of each cluster's density, by adaptive quadrature (Liu and Pierce 1994).

With m the mode of a cluster's coordinates u, and RR' the inverse of the curvature there,

    p(data) = sum over the nodes x of w(x) * |R| * p(data, u = m + Rx) / phi(x).
"""

from dataclasses import replace
from itertools import product

import numpy as np
from scipy.special import ndtri, roots_hermitenorm
from scipy.stats import qmc

from bayessem.common.arrays import Floats
from bayessem.likelihoods.multilevel.statistics import Statistics
from bayessem.likelihoods.normal.missing import LOG_TAU
from bayessem.spec.traversal.moments import as_array, implied_moments

POINTS = {1: 9, 2: 5, 3: 4}  # of Gauss-Hermite quadrature on each axis, by the number of slopes
QUASI_RANDOM = 128  # points, for more slopes
_STEP = 1e-4


def with_stand_ins(statistics: Statistics, values: Floats) -> Statistics:
    """Set each cluster's stand-ins from the gradient and the curvature of its own likelihood, near these values."""
    structure, count = statistics.structure, len(statistics.structure.sampled)
    if not count:
        return statistics
    layout = structure.layout
    between = implied_moments(layout.table, list(values))[layout.numbers[1]]
    means = statistics.design(2) @ as_array(between.mean_rows(structure.sampled, layout.blocks[1].covariates)).T
    variances = np.diag(as_array(between.cov_rows(structure.sampled)))
    moments = np.tile(structure.at(values, slopes_as_z=True), (count + 1, 1))
    steps = _STEP * (np.sqrt(variances) + np.abs(means).max(axis=0) + 1e-12)
    slopes, sizes = means, np.bincount(statistics.clusters.codes)[:, None]
    for _ in range(3):
        u = slopes + np.eye(count + 1, count, -1)[:, None] * steps  # the slopes, and then a step in each
        gradients = np.nan_to_num(statistics.gradients_in_u(moments, u) + u)  # without the standard normal's
        curvatures = np.einsum("kck->ck", gradients[0] - gradients[1:]) / steps
        typical = sizes * curvatures.clip(0).sum(axis=0) / sizes.sum()
        precisions = curvatures.clip(typical / 3, typical * 3)
        weighted_means = precisions * slopes + gradients[0]
        slopes = (means + variances * weighted_means) / (1 + variances * precisions)
    return replace(statistics, stand_ins=np.hstack([precisions, weighted_means]))


def _normal_approximation(statistics: Statistics, moments: Floats) -> tuple[Floats, Floats]:
    """Return the (draw, cluster) modes of u, by Newton's method, and roots of the inverse curvatures there."""
    mode = np.zeros((len(moments), *statistics.u_shape))
    count = mode.shape[-1]
    for _ in range(2):
        steps = _STEP * np.eye(count + 1, count, -1)
        gradient, *moved = (np.nan_to_num(statistics.gradients_in_u(moments, mode + step)) for step in steps)
        curvature = np.stack([(gradient - nearby) / _STEP for nearby in moved], axis=-1)
        strengths, axes = np.linalg.eigh(curvature) if count > 1 else (curvature[..., 0], np.ones_like(curvature))
        root = axes / np.sqrt(strengths.clip(0.5))[..., None, :]
        mode = mode + np.matvec(root, np.vecmat(gradient, root)).clip(-3, 3)
    return mode, root


def _rule(dimensions: int, most_points: int) -> tuple[Floats, Floats]:
    """Return (node, dimension) standard normal nodes, and their weights."""
    if dimensions in POINTS:
        axis, axis_weights = roots_hermitenorm(min(POINTS[dimensions], most_points))
        weights = np.prod(list(product(axis_weights, repeat=dimensions)), axis=1)
        return np.array(list(product(axis, repeat=dimensions))), weights / weights.sum()
    half = ndtri(qmc.Sobol(dimensions, seed=0).random(QUASI_RANDOM // 2))
    return np.vstack([half, -half]), np.full(QUASI_RANDOM, 1 / QUASI_RANDOM)


def quadrature(statistics: Statistics, moments: Floats, most_points: int = POINTS[1]) -> tuple[list[Floats], Floats]:
    """Return u at each node, and the (node, draw, cluster) logs of the sum's terms. `most_points` is for each axis."""
    mode, root = _normal_approximation(statistics, moments)
    nodes, weights = _rule(mode.shape[-1], most_points)
    log_volume = np.linalg.slogdet(root)[1] + 0.5 * mode.shape[-1] * LOG_TAU
    points = [mode + np.matvec(root, node) for node in nodes]
    densities = np.array([statistics.log_densities(moments, u) for u in points])
    return points, densities + log_volume + (np.log(weights) + 0.5 * np.square(nodes).sum(axis=1))[:, None, None]
