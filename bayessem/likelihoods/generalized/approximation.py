"""The normal approximation of each case's latent values, and the derivatives through it.

Predictor j is m_j + l_j' x, for its mean m_j, its loadings l_j and the latent values x, whose prior precision is K.
Its observation's log-density is approximated by a site b_j t - p_j t² / 2 in the shift t = l_j' x. Then x is about
normal, with

    the precision    H = K + sum of p_j l_j l_j' = C C',
    the mean         inverse(C') c,    where the centre is c = inverse(C) sum of b_j l_j.

The linear term b_j follows the parameters: it is a constant, plus weights on the observation's two parameters, less
p_j m_j. `batches.py` fits these sites.
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import load1, load8, root, store
from bayessem.likelihoods.generalized.kernel_layout import (
    CASES,
    CONSTANT,
    ON_FIRST,
    ON_SECOND,
    PRECISION,
    SITE_LINES,
    Batch,
    Shape,
    Work,
    add_to_line,
    cell,
    entry,
    line,
    loadings_of,
    set_line,
)


@inlined
def approximate(shape: Shape, work: Work, batch: Batch, moments: Floats, offsets: Floats) -> None:
    """Find the predictors' means, C and the centre."""
    design, sites, places, first, second = batch.design, batch.sites, batch.places, work.first, work.second
    zero, factor, centre = 0.0 * line(design, 0), work.factor, work.centre
    for place in range(shape.weights_at - 1):
        set_line(factor, place, zero + load1(moments, 1 + place))
    for k in range(shape.dimensions):
        set_line(centre, k, zero)
    for j in range(shape.predictors):
        for lane in range(CASES):
            store(first, CASES * j + lane, load1(moments, entry(places, 2 * CASES * j + lane)))
            store(second, CASES * j + lane, load1(moments, entry(places, 2 * CASES * j + CASES + lane)))
    for j in range(shape.predictors):
        mean = zero + load1(moments, shape.weights_at + j * shape.columns)
        for column in range(1, shape.columns):
            mean += load1(moments, shape.weights_at + j * shape.columns + column) * line(design, column)
        if shape.offsets_step:
            mean += load8(offsets, j * shape.offsets_step)
        precision = line(sites, SITE_LINES * j + PRECISION)
        linear = line(sites, SITE_LINES * j + CONSTANT) - precision * mean
        linear += line(sites, SITE_LINES * j + ON_FIRST) * line(first, j) + line(
            sites, SITE_LINES * j + ON_SECOND
        ) * line(second, j)
        set_line(work.means, j, mean)
        set_line(work.linear, j, linear)
        for a in loadings_of(shape, j):
            k, loading = entry(shape.loaded, a), load1(moments, shape.loadings_at + a)
            add_to_line(centre, k, loading * linear)
            add_to_line(factor, cell(k, k), loading * loading * precision)
            for b in range(entry(shape.ends, j), a):
                product = loading * load1(moments, shape.loadings_at + b)
                add_to_line(factor, cell(k, entry(shape.loaded, b)), product * precision)
    for i in range(shape.dimensions):  # Cholesky's factorization, and forward substitution
        for j in range(i + 1):
            rest = line(factor, cell(i, j))
            for k in range(j):
                rest -= line(factor, cell(i, k)) * line(factor, cell(j, k))
            set_line(factor, cell(i, j), 1.0 / root(rest) if i == j else rest * line(factor, cell(j, j)))
        rest = line(centre, i)
        for k in range(i):
            rest -= line(factor, cell(i, k)) * line(centre, k)
        set_line(centre, i, rest * line(factor, cell(i, i)))


@inlined
def differentiate_approximation(shape: Shape, work: Work, batch: Batch, moments: Floats, by_offsets: Floats) -> None:
    """Carry the derivatives back through C and the centre, to the moments."""
    design, sites, places = batch.design, batch.sites, batch.places
    zero, factor, by_factor, by_centre = 0.0 * line(design, 0), work.factor, work.by_factor, work.by_centre
    for i in range(shape.dimensions - 1, -1, -1):  # those two steps in reverse
        by_linear = line(by_centre, i) * line(factor, cell(i, i))
        set_line(by_centre, i, by_linear)
        for k in range(i + 1):
            add_to_line(by_factor, cell(i, k), zero - by_linear * line(work.centre, k))
        for k in range(i):
            add_to_line(by_centre, k, zero - by_linear * line(factor, cell(i, k)))
        for j in range(i, -1, -1):
            by_cell = line(by_factor, cell(i, j)) * line(factor, cell(j, j)) * (0.5 if i == j else 1.0)
            if j < i:
                add_to_line(by_factor, cell(j, j), zero - by_cell * line(factor, cell(i, j)))
            for k in range(j):
                add_to_line(by_factor, cell(i, k), zero - by_cell * line(factor, cell(j, k)))
                add_to_line(by_factor, cell(j, k), zero - by_cell * line(factor, cell(i, k)))
            set_line(by_factor, cell(i, j), by_cell)
            add_to_line(work.by_moments, 1 + cell(i, j), by_cell)
    for j in range(shape.predictors):
        precision, by_linear = line(sites, SITE_LINES * j + PRECISION), zero
        for a in loadings_of(shape, j):
            k, loading = entry(shape.loaded, a), load1(moments, shape.loadings_at + a)
            by_linear += loading * line(by_centre, k)
            by_loading = line(by_centre, k) * line(work.linear, j)
            by_loading += 2.0 * loading * precision * line(by_factor, cell(k, k))
            for b in range(entry(shape.ends, j), a):
                by_product = precision * line(by_factor, cell(k, entry(shape.loaded, b)))
                by_loading += by_product * load1(moments, shape.loadings_at + b)
                add_to_line(work.by_moments, shape.loadings_at + b, by_product * loading)
            add_to_line(work.by_moments, shape.loadings_at + a, by_loading)
        by_mean = line(work.by_means, j) - by_linear * precision
        if shape.offsets_step:
            store(by_offsets, j * shape.offsets_step, by_mean)
        add_to_line(work.by_moments, shape.weights_at + j * shape.columns, by_mean)
        for column in range(1, shape.columns):
            add_to_line(work.by_moments, shape.weights_at + j * shape.columns + column, by_mean * line(design, column))
        add_to_line(work.by_first, j, by_linear * line(sites, SITE_LINES * j + ON_FIRST))
        add_to_line(work.by_second, j, by_linear * line(sites, SITE_LINES * j + ON_SECOND))
    for j in range(shape.predictors):
        for lane in range(CASES):
            first = CASES * entry(places, 2 * CASES * j + lane) + lane
            store(work.by_moments, first, load1(work.by_moments, first) + load1(work.by_first, CASES * j + lane))
            second = CASES * entry(places, 2 * CASES * j + CASES + lane) + lane
            store(work.by_moments, second, load1(work.by_moments, second) + load1(work.by_second, CASES * j + lane))
