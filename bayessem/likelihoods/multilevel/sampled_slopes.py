"""The kernel's change of variables for the slopes that are sampled, and its gradient.

Given the earlier ones, a cluster's slope is mean + sd * z, with z standard normal. What the cluster's data say of that
slope is approximated by a normal stand-in, with the precision p and the mean q / p. Under it, z has the posterior
precision t = 1 + sd² p. So the sampler's coordinate u, in

    z = sd * (q - p * mean) / t + u / sqrt(t),

is nearly standard normal, however much or little the data say. This is a partially non-centred parameterization
(Papaspiliopoulos, Roberts and Sköld 2007). It is exact however rough the stand-in.
"""

import math
from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined, leaf
from bayessem.likelihoods.multilevel.effects import entry
from bayessem.likelihoods.multilevel.levels import (
    LOG_TAU,
    Level,
    above_at,
    below_at,
    corner,
    differentiate_mean,
    gradient_at,
    mean_of,
    record_at,
    weight_at,
)


class SampledSlopes(NamedTuple):
    """Each array is (cluster, slope)."""

    u: Floats
    z: Floats
    values: Floats
    by_u: Floats
    by_values: Floats


@inlined
def _sd_at(level: Level, k: int) -> int:
    return weight_at(level, level.design + k, level.effects + k)


@inlined
def _stand_in(level: Level, cluster: int, k: int) -> tuple[float, float]:
    """Return p and q."""
    at = record_at(level, cluster) + level.design + 2 * level.effects + k
    return level.data[at], level.data[at + level.sampled]


@leaf
def slopes_from_u(level: Level, moments: Floats, slopes: SampledSlopes) -> None:
    """Fill in z and the slopes' values. Add the deviance of z, with the Jacobian, to each cluster's."""
    for at in range(len(slopes.z)):
        cluster, k = divmod(at, level.sampled)
        mean, sd = mean_of(level, moments, cluster, slopes.z, k, level.effects + k), moments[_sd_at(level, k)]
        p, q = _stand_in(level, cluster, k)
        t = 1 + sd * sd * p
        slopes.z[at] = z = sd * (q - p * mean) / t + slopes.u[at] / math.sqrt(t)
        slopes.values[at] = mean + sd * z
        level.batches[below_at(level, cluster) + corner(level)] += z**2 + math.log(t) + LOG_TAU


@leaf
def differentiate_slopes(level: Level, moments: Floats, gradient: Floats, slopes: SampledSlopes, by_z: Floats) -> None:
    """Pass the gradients in the slopes' values and in the effects' means back to u and to the moments."""
    effects, sampled, z = level.effects, level.sampled, slopes.z
    for cluster in range(len(level.outermost) if sampled else 0):
        cluster_gradient = gradient[gradient_at(level, cluster) :]
        for k in range(sampled):
            by_z[k] = -z[cluster * sampled + k]
            for effect in range(effects):
                score = level.batches[above_at(level, cluster) + entry(effects + 1, effects, effect)]
                by_z[k] += moments[weight_at(level, level.design + k, effect)] * score
        for k in range(sampled - 1, -1, -1):
            at, sd = cluster * sampled + k, moments[_sd_at(level, k)]
            p, q = _stand_in(level, cluster, k)
            t = 1 + sd * sd * p
            pull = q - p * (slopes.values[at] - sd * z[at])  # q - p * mean
            by_this_z = by_z[k] + slopes.by_values[at] * sd
            slopes.by_u[at] = by_this_z / math.sqrt(t)
            by_t = -(by_this_z * sd * pull / t + 0.5 * slopes.by_u[at] * slopes.u[at] + 0.5) / t
            cluster_gradient[_sd_at(level, k)] += (
                slopes.by_values[at] * z[at] + by_this_z * pull / t + 2 * by_t * sd * p
            )
            by_mean = slopes.by_values[at] - by_this_z * sd * p / t
            differentiate_mean(level, cluster_gradient, cluster, z, k, effects + k, by_mean)
            for earlier in range(k):
                by_z[earlier] += by_mean * moments[weight_at(level, level.design + earlier, effects + k)]
