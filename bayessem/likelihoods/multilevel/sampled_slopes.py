"""The kernel's change of variables for the slopes that are sampled, and its gradient.

Given the earlier ones, a cluster's slope is mean + sd * z, with z standard normal. What the cluster's data say of that
slope is approximated by a normal stand-in, with the precision p and the mean q / p. Under it, z has the posterior
precision t = 1 + sd² p. So the sampler's coordinate u, in

    z = sd * (q - p * mean) / t + u / sqrt(t),

is nearly standard normal, however much or little the data say. This is a partially non-centred parameterization
(Papaspiliopoulos, Roberts and Sköld 2007). It is exact however rough the stand-in.
"""

from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined, leaf
from bayessem.kernels.lanes import Lanes, load16, root, store
from bayessem.kernels.special import log
from bayessem.likelihoods.multilevel.kinds import LOG_TAU
from bayessem.likelihoods.multilevel.lane_matrices import LANES, entry, increase
from bayessem.likelihoods.multilevel.levels import (
    Level,
    above_at,
    batches_of,
    below_at,
    corner,
    differentiate_mean,
    field_at,
    hand_to_clusters,
    mean_of,
    moments_end,
    slopes_at,
    weight_at,
)


class SampledSlopes(NamedTuple):
    """Each array is (batch, slope, lane)."""

    u: Floats
    z: Floats
    values: Floats
    by_u: Floats
    by_values: Floats


@inlined
def _sd_at(level: Level, k: int) -> int:
    return weight_at(level, level.design + k, level.effects + k)


@inlined
def _stand_in(level: Level, batch: int, k: int) -> tuple[Lanes, Lanes]:
    """Return p and q."""
    at = field_at(level, batch, level.design + 2 * level.effects + k)
    return load16(level.data, at), load16(level.data, at + level.sampled * LANES)


@inlined
def _lane_at(level: Level, cluster: int, k: int) -> int:
    return slopes_at(level, cluster // LANES) + k * LANES + cluster % LANES


@leaf
def slopes_from_u(level: Level, moments: Floats, u: Floats, slopes: SampledSlopes) -> None:
    """Fill in z and the slopes' values from (cluster, slope) coordinates. Add the deviance of z, with the Jacobian."""
    for k in range(level.sampled):
        for cluster in range(len(level.outermost)):
            slopes.u[_lane_at(level, cluster, k)] = u[cluster * level.sampled + k]
        for batch in range(batches_of(level)):
            at, sd = slopes_at(level, batch) + k * LANES, moments[_sd_at(level, k)]
            mean = mean_of(level, moments, batch, slopes.z, k, level.effects + k)
            p, q = _stand_in(level, batch, k)
            t = 1.0 + sd * sd * p
            z = sd * (q - p * mean) / t + load16(slopes.u, at) / root(t)
            store(slopes.z, at, z)
            store(slopes.values, at, mean + sd * z)
            is_cluster = load16(level.data, field_at(level, batch, 0))  # the design's constant
            deviance = z * z + log(t) + LOG_TAU * is_cluster
            increase(level.batches, below_at(level, batch * LANES) + corner(level), deviance)


@leaf
def differentiate_slopes(level: Level, moments: Floats, by_u: Floats, slopes: SampledSlopes, by_z: Floats) -> None:
    """Pass the gradients in the slopes' values and in the effects' means back to u and to the moments."""
    effects, sampled = level.effects, level.sampled
    for batch in range(batches_of(level) if sampled else 0):
        scores = level.batches[above_at(level, batch * LANES) + entry(effects + 1, effects, 0) :]
        for k in range(sampled):
            total = 0.0 - load16(slopes.z, slopes_at(level, batch) + k * LANES)
            for effect in range(effects):
                total += moments[weight_at(level, level.design + k, effect)] * load16(scores, effect * LANES)
            store(by_z, k * LANES, total)
        for k in range(sampled - 1, -1, -1):
            _differentiate_one(level, moments, batch, k, slopes, by_z)
        hand_to_clusters(level, batch, level.cov_at, moments_end(level))
    for k in range(sampled):
        for cluster in range(len(level.outermost)):
            by_u[cluster * sampled + k] = slopes.by_u[_lane_at(level, cluster, k)]


@inlined
def _differentiate_one(level: Level, moments: Floats, batch: int, k: int, slopes: SampledSlopes, by_z: Floats) -> None:
    """`by_z` holds what the effects and the later slopes pass back to the batch's z."""
    at, sd = slopes_at(level, batch) + k * LANES, moments[_sd_at(level, k)]
    z, by_value = load16(slopes.z, at), load16(slopes.by_values, at)
    p, q = _stand_in(level, batch, k)
    reciprocal = 1.0 / (1.0 + sd * sd * p)  # of t
    pull = (q - p * (load16(slopes.values, at) - sd * z)) * reciprocal  # (q - p * mean) / t
    by_this_z = load16(by_z, k * LANES) + by_value * sd
    by_u = by_this_z * root(reciprocal)
    store(slopes.by_u, at, by_u)
    by_t = (-0.5 - by_this_z * sd * pull - 0.5 * by_u * load16(slopes.u, at)) * reciprocal
    increase(level.by_moments, LANES * _sd_at(level, k), by_value * z + by_this_z * pull + 2.0 * by_t * sd * p)
    by_mean = by_value - by_this_z * sd * p * reciprocal
    differentiate_mean(level, batch, slopes.z, k, level.effects + k, by_mean)
    for earlier in range(k):
        increase(by_z, earlier * LANES, by_mean * moments[weight_at(level, level.design + earlier, level.effects + k)])
