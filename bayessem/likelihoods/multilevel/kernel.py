"""The normal log-likelihood of clusters with random intercepts and slopes, at two or three levels.

    p(data) = integral over the effects u of p(level 1 | u) p(u)

Both factors are normal in u, so the integral is a closed form (Laird and Ware 1982). `cells.py` reduces level 1 to a
quadratic in each cluster's effects, and `levels.py` integrates these out, one level after another. The gradient is the
expected one given the effects' posterior, which a second pass finds from the top down.

A slope whose predictor is not known makes the first factor not normal. It is sampled (`sampled_slopes.py`).

With two levels, both passes are made for one chunk of clusters after another, which stays in the processor's cache.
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
from bayessem.likelihoods.multilevel.kinds import Kinds, differentiate_kinds, prepare_kinds, stack_length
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
    """The sizes go on with the integer arrays of `Kinds`, the cells' `multipliers`, where each chunk's layers start and
    the last one's end, the layers' `batches` and `kinds`, and each level's `outermost`.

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
    shared_batches: int  # of kinds; with none, each layer has its own
    layers: int
    most_layers: int  # of a chunk
    clusters: int
    chunk_clusters: int  # a multiple of the lanes
    design: int  # columns at level 2
    outer_clusters: int = 0  # at level 3
    outer_design: int = 0


@kernel
def multilevel(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    header = read_record(Header, sizes)
    v_length = header.columns + header.random
    stack, form = stack_length(header.outcomes, v_length), lower_entry(v_length, 0)
    work = max(WORK_MATRICES * matrix_length(header.effects + 1), form + 2 * stack, header.sampled * LANES)
    stacks = (header.shared_batches or header.most_layers) * stack
    memory = np.empty(stacks + 2 * header.shared_batches * form + LANES * len(moments) + _chunk_length(header) + work)
    clear(memory)
    return _log_density(header, moments, gradient, sizes[len(header) :], data, u, by_u, memory)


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
    outcomes, effects, sampled, shared = header.outcomes, header.effects, header.sampled, header.shared_batches
    v_length, chunks = header.columns + header.random, -(-header.clusters // header.chunk_clusters)
    powers, sizes = split(sizes, header.monomials * sampled)
    ends, sizes = split(sizes, header.monomials)
    entries, sizes = split(sizes, header.coefficients)
    multipliers, sizes = split(sizes, header.random)
    chunk_starts, sizes = split(sizes, chunks + 1)
    layer_batches, sizes = split(sizes, header.layers)
    cell_kinds, sizes = split(sizes, header.layers * LANES if shared else 0)
    outermost, top_clusters = split(sizes, header.clusters)
    seen, data = split(data, entry(outcomes, shared or header.layers, 0))
    products, data = split(data, header.layers * lower_entry(header.columns, 0))

    form_length = lower_entry(v_length, 0)
    stacks, memory = split(memory, (shared or header.most_layers) * stack_length(outcomes, v_length))
    forms, memory = split(memory, shared * form_length)
    expected, memory = split(memory, shared * form_length)
    by_moments, memory = split(memory, LANES * len(moments))
    of_chunk, work = split(memory, _chunk_length(header))
    inner_batches, memory = split(of_chunk, _batches_length(header, header.chunk_clusters))
    outer_batches, memory = split(memory, _batches_length(header, header.outer_clusters))
    each = _slopes_length(header)
    slopes = SampledSlopes(memory, memory[each:], memory[2 * each :], memory[3 * each :], memory[4 * each :])
    by_unit = gradient if header.task == Task.GRADIENT_BY_UNIT.value else gradient[:0]

    kinds = Kinds(outcomes, v_length, sampled, powers, ends, entries, seen, stacks)
    for batch in range(shared):
        prepare_kinds(kinds, batch, moments, slopes.values, forms[batch * form_length :])
    deviance = 0.0
    for chunk in range(chunks):
        first, start, end = chunk * header.chunk_clusters, chunk_starts[chunk], chunk_starts[chunk + 1]
        if not shared:
            kinds = Kinds(outcomes, v_length, sampled, powers, ends, entries, seen[entry(outcomes, start, 0) :], stacks)
        its_kinds, its_products = cell_kinds[start * LANES :], products[start * lower_entry(header.columns, 0) :]
        cells = Cells(header.columns, multipliers, layer_batches[start:end], its_kinds, its_products, forms, expected)
        cov_at, units = header.coefficients, outermost[first:][: header.chunk_clusters]
        inner = Level(effects, sampled, header.design, cov_at, units, data, inner_batches, by_moments, by_unit)
        cov_at, data = moments_end(inner), data[field_at(inner, batches_of(inner), 0) :]
        outer = Level(effects, 0, header.outer_design, cov_at, top_clusters, data, outer_batches, by_moments, by_unit)
        no_level = Level(effects, 0, 0, 0, sizes[:0], data, outer_batches, by_moments, by_unit)

        clear(of_chunk)
        slopes_from_u(inner, moments, u[first * sampled :], slopes)
        add_cells_to_clusters(cells, kinds, moments, slopes, inner, work)
        of_inner = pass_up(inner, moments, slopes.z, outer, work)
        deviance += pass_up(outer, moments, slopes.z, no_level, work) if header.outer_clusters else of_inner
        if header.task == Task.DENSITY_BY_UNIT.value:
            top = outer if header.outer_clusters else inner
            for cluster, unit in enumerate(top.outermost):
                by_u[unit] = -0.5 * top.batches[above_at(top, cluster) + corner(top)]
            continue
        if header.outer_clusters:
            pass_down(outer, moments, slopes.z, no_level, work)
        pass_down(inner, moments, slopes.z, outer, work)
        differentiate_cells(cells, kinds, moments, slopes, inner, work)
        differentiate_slopes(inner, moments, by_u[first * sampled :], slopes, work)

    if header.task == Task.GRADIENT.value:
        for batch in range(shared):
            its_products = expected[batch * form_length :]
            differentiate_kinds(kinds, batch, moments, by_moments, slopes.values, slopes.by_values, its_products, work)
        for moment in range(len(moments)):
            gradient[moment] += summed(load16(by_moments, LANES * moment))
    return -0.5 * deviance


@inlined
def _chunk_length(header: Header) -> int:
    """Return the room that each chunk uses afresh."""
    batches = _batches_length(header, header.chunk_clusters) + _batches_length(header, header.outer_clusters)
    return batches + _SLOPE_ARRAYS * _slopes_length(header)


@inlined
def _batches_length(header: Header, clusters: int) -> int:
    return batch_count(clusters) * batch_length(header.effects + 1)


@inlined
def _slopes_length(header: Header) -> int:
    return entry(header.sampled, batch_count(header.chunk_clusters), 0)
