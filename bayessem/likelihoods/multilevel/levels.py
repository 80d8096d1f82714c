"""The kernel's passes over one level's clusters. `effects.py` has the algebra, and describes the batches.

A cluster's effects and sampled slopes have the means W'(x, z). x is its row of the level's design, and z holds the
standard normal variables behind its sampled slopes. With s the score of the effects' means and P their precision, the
gradient is (x, z) s' in W, and (s s' - P) / 2 in the effects' covariance.
"""

import math
from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.lanes import load1, store
from bayessem.kernels.layouts import split
from bayessem.likelihoods.multilevel.effects import (
    LANES,
    batch_length,
    condition,
    entry,
    integrate,
    matrix_length,
    means_at,
    seen_at,
)

LOG_TAU = math.log(2 * math.pi)


class Level(NamedTuple):
    """Its moments are the effects' covariance, and then W, whose columns are the effects and the sampled slopes."""

    effects: int
    sampled: int  # slopes
    design: int  # the number of its columns
    cov_at: int  # in the moments
    gradient_stride: int  # from one outermost cluster's gradient to the next; 0 if they are summed
    outermost: Ints  # the cluster of the top level to which each belongs
    data: Floats  # for each cluster: its design, which effects are observed, their values, and the slopes' stand-ins
    batches: Floats


@inlined
def weight_at(level: Level, source: int, target: int) -> int:
    """Return where an entry of W is in the moments."""
    return level.cov_at + level.effects * level.effects + source * (level.effects + level.sampled) + target


@inlined
def record_at(level: Level, cluster: int) -> int:
    """Return where a cluster's data start."""
    return cluster * (level.design + 2 * (level.effects + level.sampled))


@inlined
def below_at(level: Level, cluster: int) -> int:
    """Return where a cluster's lane starts in the batches."""
    return cluster // LANES * batch_length(level.effects + 1) + cluster % LANES


@inlined
def above_at(level: Level, cluster: int) -> int:
    return below_at(level, cluster) + matrix_length(level.effects + 1)


@inlined
def corner(level: Level) -> int:
    """Return where a matrix has the deviance's constant term."""
    return entry(level.effects + 1, level.effects, level.effects)


@inlined
def gradient_at(level: Level, cluster: int) -> int:
    """Return where the gradient starts to which a cluster adds."""
    return int(level.gradient_stride * level.outermost[cluster])


@inlined
def increase(vector: Floats, at: int, amount: float) -> None:
    store(vector, at, load1(vector, at) + amount)


@inlined
def mean_of(level: Level, moments: Floats, cluster: int, z: Floats, known: int, target: int) -> float:
    """Return the mean of an effect or of a sampled slope, given the design and the first `known` of z."""
    mean = 0.0
    for column in range(level.design):
        mean += load1(level.data, record_at(level, cluster) + column) * load1(moments, weight_at(level, column, target))
    for k in range(known):
        mean += load1(z, cluster * level.sampled + k) * load1(moments, weight_at(level, level.design + k, target))
    return mean


@inlined
def differentiate_mean(
    level: Level, gradient: Floats, cluster: int, z: Floats, known: int, target: int, by_mean: float
) -> None:
    """Pass the gradient in `mean_of` back to W."""
    record = record_at(level, cluster)
    for column in range(level.design):
        increase(gradient, weight_at(level, column, target), by_mean * load1(level.data, record + column))
    for k in range(known):
        increase(gradient, weight_at(level, level.design + k, target), by_mean * load1(z, cluster * level.sampled + k))


@leaf
def _copy_cov_to_lanes(level: Level, moments: Floats, cov: Floats) -> None:
    for i in range(level.effects):
        for j in range(level.effects):
            for lane in range(LANES):
                cov[entry(level.effects + 1, i, j) + lane] = moments[level.cov_at + i * level.effects + j]


@leaf
def pass_up(level: Level, moments: Floats, z: Floats, parent: Level, work: Floats) -> float:
    """Add each cluster's deviance to its parent's, if it has one. Return their sum where the parents' effects are 0."""
    effects, order, clusters, batches = level.effects, level.effects + 1, len(level.outermost), level.batches
    for cluster in range(clusters):
        below, is_seen_at = below_at(level, cluster), record_at(level, cluster) + level.design
        for effect in range(effects):
            mean = mean_of(level, moments, cluster, z, level.sampled, effect)
            store(batches, below + means_at(order) + effect * LANES, mean)
            if load1(level.data, is_seen_at + effect):
                value = load1(level.data, is_seen_at + effects + effect)
                batches[below + seen_at(order) + effect * LANES] = 1.0
                batches[below + entry(order, effect, effect)] = 1.0
                batches[below + entry(order, effects, effect)] = value
                batches[below + corner(level)] += value * value + LOG_TAU

    cov, spare = split(work, matrix_length(order))
    _copy_cov_to_lanes(level, moments, cov)
    for first in range(0, clusters, LANES):
        integrate(batches[below_at(level, first) :], cov, order, spare)

    deviance = 0.0
    for cluster in range(clusters):
        above = above_at(level, cluster)
        deviance += load1(batches, above + corner(level))
        if len(parent.outermost):
            parent_below = below_at(parent, level.outermost[cluster])
            for i in range(order):
                for j in range(i + 1):
                    at = entry(order, i, j)
                    increase(parent.batches, parent_below + at, load1(batches, above + at))
    return deviance


@leaf
def pass_down(level: Level, moments: Floats, gradient: Floats, z: Floats, parent: Level, work: Floats) -> None:
    """Find the effects' posterior, and the gradient in this level's moments."""
    effects, order, clusters, batches = level.effects, level.effects + 1, len(level.outermost), level.batches
    has_parents = len(parent.outermost) > 0
    cov, spare = split(work, matrix_length(order))
    parents, spare = split(spare, matrix_length(order))
    _copy_cov_to_lanes(level, moments, cov)
    for first in range(0, clusters, LANES):
        for lane in range(LANES if has_parents else 0):
            parent_below = below_at(parent, level.outermost[min(first + lane, clusters - 1)])
            for at in range(0, matrix_length(order), LANES):
                store(parents, at + lane, load1(parent.batches, parent_below + at))
        condition(batches[below_at(level, first) :], cov, order, parents, has_parents, spare)

    for cluster in range(clusters):
        above, cluster_gradient = above_at(level, cluster), gradient[gradient_at(level, cluster) :]
        for a in range(effects):
            score = load1(batches, above + entry(order, effects, a))
            differentiate_mean(level, cluster_gradient, cluster, z, level.sampled, a, score)
            for b in range(effects):
                square = score * load1(batches, above + entry(order, effects, b))
                precision = load1(batches, above + entry(order, a, b))
                increase(cluster_gradient, level.cov_at + a * effects + b, 0.5 * (square - precision))
