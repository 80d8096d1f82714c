"""The normal log-likelihood of clusters with random intercepts and slopes, at two or three levels.

    p(data) = integral over the effects u of p(level 1 | u) p(u)

Both factors are normal in u, so the integral is a closed form (Laird and Ware 1982). `cells.py` reduces level 1 to a
quadratic in each cluster's effects, and `levels.py` integrates these out, one level after another. The gradient is the
expected one given the effects' posterior, which a second pass finds from the top down.

A slope whose predictor is not known makes the first factor not normal. It is sampled (`sampled_slopes.py`).
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.layouts import read_record, split
from bayessem.kernels.matrices import padded
from bayessem.likelihoods.multilevel.cells import (
    Cells,
    add_expected_products,
    add_to_clusters,
    differentiate_kind,
    kind_length,
    monomial_length,
    prepare_kind,
)
from bayessem.likelihoods.multilevel.effects import LANES, WORK_MATRICES, batch_length, matrix_length
from bayessem.likelihoods.multilevel.levels import (
    Level,
    above_at,
    corner,
    gradient_at,
    pass_down,
    pass_up,
    record_at,
    weight_at,
)
from bayessem.likelihoods.multilevel.sampled_slopes import SampledSlopes, differentiate_slopes, slopes_from_u


class Task(IntEnum):
    GRADIENT = 0
    GRADIENT_BY_UNIT = 1  # `gradient` has a row for each outermost cluster
    DENSITY_BY_UNIT = 2  # `by_u` gets the log-density of each outermost cluster, and there is no gradient


class Header(NamedTuple):
    """The sizes go on with the integer arrays of `Cells`, a cluster of each kind, and each level's `outermost`.

    The data are the float arrays of `Cells`, and each level's.
    """

    task: int
    outcomes: int  # at level 1
    columns: int  # of a case's data, with the constant
    random: int  # intercepts, and slopes of known predictors
    effects: int  # these, and the observed variables of the higher levels
    sampled: int  # slopes
    monomials: int
    kinds: int
    cells: int
    clusters: int
    design: int  # columns at level 2
    outer_clusters: int = 0  # at level 3
    outer_design: int = 0


@kernel
def multilevel(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    header = read_record(Header, sizes)
    batches = _batches_length(header, header.clusters) + _batches_length(header, header.outer_clusters)
    kinds = (header.kinds + 1) * kind_length(header.outcomes, header.columns + header.random)  # one is to work in
    work = WORK_MATRICES * matrix_length(header.effects + 1)
    memory = np.empty(batches + 3 * header.clusters * header.sampled + kinds + work)
    clear(memory)
    return _log_density(header, moments, gradient, sizes, data, u, by_u, memory)


@leaf
def _log_density(
    header: Header,
    moments: Floats,
    gradient: Floats,
    sizes: Ints,
    data: Floats,
    u: Floats,
    by_u: Floats,
    memory: Floats,
) -> float:
    effects, sampled = header.effects, header.sampled
    multipliers, sizes = split(sizes[len(header) :], header.random)
    powers, sizes = split(sizes, header.monomials * sampled)
    cell_kinds, sizes = split(sizes, header.cells)
    cell_clusters, sizes = split(sizes, header.cells)
    kind_clusters, sizes = split(sizes, header.kinds)
    outermost, sizes = split(sizes, header.clusters)
    seen, data = split(data, header.kinds * header.outcomes)
    products, data = split(data, header.cells * header.columns * padded(header.columns))
    cells = Cells(
        header.outcomes,
        header.columns,
        header.monomials,
        multipliers,
        powers,
        cell_kinds,
        cell_clusters,
        seen,
        products,
    )

    slope_count, per_kind = header.clusters * sampled, kind_length(header.outcomes, header.columns + header.random)
    inner_batches, memory = split(memory, _batches_length(header, header.clusters))
    outer_batches, memory = split(memory, _batches_length(header, header.outer_clusters))
    z, memory = split(memory, slope_count)
    slope_values, memory = split(memory, slope_count)
    by_slopes, memory = split(memory, slope_count)
    matrices, work = split(memory, header.kinds * per_kind)
    slopes = SampledSlopes(u, z, slope_values, by_u, by_slopes)

    stride = len(moments) if header.task == Task.GRADIENT_BY_UNIT.value else 0
    cov_at = header.monomials * monomial_length(cells)
    inner = Level(effects, sampled, header.design, cov_at, stride, outermost, data, inner_batches)
    cov_at, data = weight_at(inner, header.design + sampled, 0), data[record_at(inner, header.clusters) :]
    outer = Level(effects, 0, header.outer_design, cov_at, stride, sizes[: header.outer_clusters], data, outer_batches)
    no_level = Level(effects, 0, 0, 0, 0, sizes[:0], data, outer_batches)

    slopes_from_u(inner, moments, slopes)
    for kind in range(header.kinds):
        cluster_slopes = slope_values[kind_clusters[kind] * sampled :][:sampled]
        prepare_kind(cells, kind, moments, cluster_slopes, matrices[kind * per_kind :], work)
    add_to_clusters(cells, matrices, inner)
    deviance = pass_up(inner, moments, z, outer, work)
    if header.outer_clusters:
        deviance = pass_up(outer, moments, z, no_level, work)
    if header.task == Task.DENSITY_BY_UNIT.value:
        top = outer if header.outer_clusters else inner
        for cluster in range(len(top.outermost)):
            by_u[cluster] = -0.5 * top.batches[above_at(top, cluster) + corner(top)]
        return -0.5 * deviance

    if header.outer_clusters:
        pass_down(outer, moments, gradient, z, no_level, work)
    pass_down(inner, moments, gradient, z, outer, work)
    add_expected_products(cells, matrices, inner)
    for kind in range(header.kinds):
        cluster = kind_clusters[kind]
        cluster_slopes, by_cluster_slopes = slope_values[cluster * sampled :][:sampled], by_slopes[cluster * sampled :]
        cluster_gradient, kind_matrices = gradient[gradient_at(inner, cluster) :], matrices[kind * per_kind :]
        differentiate_kind(cells, moments, cluster_gradient, cluster_slopes, by_cluster_slopes, kind_matrices, work)
    differentiate_slopes(inner, moments, gradient, slopes, work)
    return -0.5 * deviance


@inlined
def _batches_length(header: Header, clusters: int) -> int:
    return (clusters + LANES - 1) // LANES * batch_length(header.effects + 1)
