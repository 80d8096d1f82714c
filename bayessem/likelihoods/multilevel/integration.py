"""Integrates the sampled slopes out of each cluster's density, by adaptive quadrature (Liu and Pierce 1994).

With m the mode of a cluster's coordinates u, and RR' the inverse of the curvature there,

    p(data) = sum over the nodes x of w(x) * |R| * p(data, u = m + Rx) / phi(x).
"""

from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.multilevel.statistics import Statistics
from bayessem.likelihoods.quadrature.rules import gauss_hermite, sobol
from bayessem.spec.traversal.moments import as_array, implied_moments

type Effort = tuple[int, int, int, int]  # the nodes on each axis for one, two and three slopes, and in all for more

# `loo()` measures the error of the second against the first.
FOR_FEW_DRAWS, FOR_MANY_DRAWS, FOR_SCORES = (41, 15, 9, 2048), (9, 5, 4, 128), (3, 3, 3, 128)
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


def quadrature(statistics: Statistics, moments: Floats, effort: Effort) -> tuple[list[Floats], Floats]:
    """Return u at each node, and the (node, draw, cluster) logs of the sum's terms."""
    mode, root = _normal_approximation(statistics, moments)
    count = mode.shape[-1]
    *on_each_axis, in_all = effort
    rule = gauss_hermite(count, on_each_axis[count - 1]) if count <= len(on_each_axis) else sobol(count, in_all)
    points = [mode + np.matvec(root, node) for node in rule.nodes[:, 1:]]
    densities = np.array([statistics.log_densities(moments, u) for u in points])
    return points, densities + np.linalg.slogdet(root)[1] + rule.nodes[:, 0, None, None]
