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
from bayessem.kernels.lanes import load16, summed
from bayessem.kernels.layouts import read_record, split
from bayessem.likelihoods.multilevel.cells import Cells, add_cells_to_clusters, differentiate_cells
from bayessem.likelihoods.multilevel.effects import WORK_MATRICES, batch_length, matrix_length
from bayessem.likelihoods.multilevel.kinds import Kinds, stack_length
from bayessem.likelihoods.multilevel.lane_matrices import LANES, batch_count, entry, lower_entry
from bayessem.likelihoods.multilevel.levels import (
    Level,
    above_at,
    batches_of,
    corner,
    field_at,
    moments_end,
    pass_down,
    pass_up,
)
from bayessem.likelihoods.multilevel.sampled_slopes import SampledSlopes, differentiate_slopes, slopes_from_u

_SLOPE_ARRAYS = len(SampledSlopes._fields)


class Task(IntEnum):
    GRADIENT = 0
    GRADIENT_BY_UNIT = 1  # `gradient` has a row for each outermost cluster
    DENSITY_BY_UNIT = 2  # `by_u` gets the log-density of each outermost cluster, and there is no gradient


class Header(NamedTuple):
    """The sizes go on with the integer arrays of `Kinds` and of `Cells`, and each level's `outermost`.

    The data are the kinds' `seen`, the cells' `products`, and each level's.
    """

    task: int
    outcomes: int  # at level 1
    columns: int  # of a case's data, with the constant
    random: int  # intercepts, and slopes of known predictors
    effects: int  # these, and the observed variables of the higher levels
    sampled: int  # slopes
    monomials: int
    coefficients: int  # of the monomials
    shares_kinds: int
    kind_batches: int
    layers: int
    clusters: int
    design: int  # columns at level 2
    outer_clusters: int = 0  # at level 3
    outer_design: int = 0


@kernel
def multilevel(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    header = read_record(Header, sizes)
    v_length = header.columns + header.random
    stack, form = stack_length(header.outcomes, v_length), lower_entry(v_length, 0)
    batches = _batches_length(header, header.clusters) + _batches_length(header, header.outer_clusters)
    work = max(WORK_MATRICES * matrix_length(header.effects + 1), form + 2 * stack, header.sampled * LANES)
    memory = np.empty(batches + _SLOPE_ARRAYS * _slopes_length(header) + LANES * len(moments) + work)
    clear(memory)
    stacks, shared = np.empty(header.kind_batches * stack), np.empty(header.shares_kinds * header.kind_batches * form)

    powers, sizes = sizes[len(header) :], sizes[len(header) + header.monomials * header.sampled :]
    ends, entries = sizes[: header.monomials], sizes[header.monomials :][: header.coefficients]
    kinds = Kinds(header.outcomes, v_length, header.sampled, powers, ends, entries, data, stacks)
    sizes, data = sizes[len(ends) + len(entries) :], data[entry(header.outcomes, header.kind_batches, 0) :]
    return _log_density(header, kinds, shared, moments, gradient, sizes, data, u, by_u, memory)


@leaf
def _log_density(
    header: Header,
    kinds: Kinds,
    shared: Floats,
    moments: Floats,
    gradient: Floats,
    sizes: Ints,
    data: Floats,
    u: Floats,
    by_u: Floats,
    memory: Floats,
) -> float:
    multipliers, sizes = split(sizes, header.random)
    layer_batches, sizes = split(sizes, header.layers)
    cell_kinds, sizes = split(sizes, header.shares_kinds * (1 + header.layers) * LANES)
    outermost, top_clusters = split(sizes, header.clusters)
    products, data = split(data, header.layers * lower_entry(header.columns, 0))
    cells = Cells(header.columns, multipliers, layer_batches, cell_kinds, products, shared)

    inner_batches, memory = split(memory, _batches_length(header, header.clusters))
    outer_batches, memory = split(memory, _batches_length(header, header.outer_clusters))
    by_moments, memory = split(memory, LANES * len(moments))
    u_by_lane, memory = split(memory, _slopes_length(header))
    z, memory = split(memory, _slopes_length(header))
    slope_values, memory = split(memory, _slopes_length(header))
    by_u_by_lane, memory = split(memory, _slopes_length(header))
    by_slopes, work = split(memory, _slopes_length(header))
    slopes = SampledSlopes(u_by_lane, z, slope_values, by_u_by_lane, by_slopes)

    effects, by_unit = header.effects, gradient if header.task == Task.GRADIENT_BY_UNIT.value else gradient[:0]
    cov_at = header.coefficients
    inner = Level(effects, header.sampled, header.design, cov_at, outermost, data, inner_batches, by_moments, by_unit)
    cov_at, data = moments_end(inner), data[field_at(inner, batches_of(inner), 0) :]
    outer = Level(effects, 0, header.outer_design, cov_at, top_clusters, data, outer_batches, by_moments, by_unit)
    no_level = Level(effects, 0, 0, 0, sizes[:0], data, outer_batches, by_moments, by_unit)

    slopes_from_u(inner, moments, u, slopes)
    add_cells_to_clusters(cells, kinds, moments, slopes, inner, work)
    deviance = pass_up(inner, moments, z, outer, work)
    if header.outer_clusters:
        deviance = pass_up(outer, moments, z, no_level, work)
    if header.task == Task.DENSITY_BY_UNIT.value:
        top = outer if header.outer_clusters else inner
        for cluster in range(len(top.outermost)):
            by_u[cluster] = -0.5 * top.batches[above_at(top, cluster) + corner(top)]
        return -0.5 * deviance

    if header.outer_clusters:
        pass_down(outer, moments, z, no_level, work)
    pass_down(inner, moments, z, outer, work)
    differentiate_cells(cells, kinds, moments, slopes, inner, work)
    differentiate_slopes(inner, moments, by_u, slopes, work)
    for moment in range(0 if len(by_unit) else len(moments)):
        gradient[moment] += summed(load16(by_moments, LANES * moment))
    return -0.5 * deviance


@inlined
def _batches_length(header: Header, clusters: int) -> int:
    return batch_count(clusters) * batch_length(header.effects + 1)


@inlined
def _slopes_length(header: Header) -> int:
    return entry(header.sampled, batch_count(header.clusters), 0)
