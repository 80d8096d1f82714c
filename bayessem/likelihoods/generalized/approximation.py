"""The normal approximation of each case's latent values, and the derivatives through it.

Predictor j is m_j + l_j' x, for its mean m_j, its loadings l_j and the latent values x, whose prior precision is K.
Its observation's log-density is approximated by a site b_j t - p_j t² / 2 in the shift t = l_j' x. Then x is about
normal, with

    the precision    H = K + sum of p_j l_j l_j',
    the mean         inverse(H) r,    where r = sum of b_j l_j.

Gaussian elimination integrates out one dimension after another. That leaves each with its distribution given the later
ones: the precision H_ii and the mean (r_i - sum over k > i of H_ik x_k) / H_ii.

A dimension that an observation bounds has a site too, which stands for the bounds. It is added only as that dimension
is integrated out. So the later ones allow for the bounds, and the dimension itself can be drawn within the true ones.

The linear term b_j follows the parameters: it is a constant, plus p_j times a weighted sum of the observation's two
parameters less m_j. `sites.py` fits the constant and p_j.
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, load1, load8, root, store
from bayessem.likelihoods.generalized.kernel_layout import (
    NONE,
    Batch,
    Shape,
    Work,
    differentiate_row,
    entry,
    plus_row_times,
)
from bayessem.likelihoods.generalized.pairs import add_to_pairs, load_pairs
from bayessem.likelihoods.lines import CASES, add_to_line, line, set_line


@inlined
def approximate(shape: Shape, work: Work, batch: Batch, moments: Floats, offsets: Floats) -> None:
    """Find the predictors' means, H and r, and eliminate."""
    zero = 0.0 * line(batch.design, 0)
    for j in range(shape.predictors):
        first, second = load_pairs(moments, batch.places, CASES * j, zero)
        set_line(work.first, j, first)
        set_line(work.second, j, second)
        set_line(work.means, j, zero + load1(moments, shape.weights_at + j))
    for column in range(1, shape.columns):
        covariate, weights_at = line(batch.design, column), shape.weights_at + column * shape.predictors
        for j in range(shape.predictors):
            add_to_line(work.means, j, load1(moments, weights_at + j) * covariate)
    if shape.offsets_step:
        for j in range(shape.predictors):
            add_to_line(work.means, j, load8(offsets, j * shape.offsets_step))
    for j in range(shape.predictors):
        set_line(work.linear, j, line(batch.constants, j) + line(batch.precisions, j) * site_centre(work, batch, j))
    for i in range(shape.dimensions):
        set_line(work.pulls, i, plus_row_times(zero, shape, moments, shape.by_dimension, i, work.linear))
    for cell in range(shape.cell_count):
        prior = zero + load1(moments, cell)
        set_line(work.precision, cell, plus_row_times(prior, shape, moments, shape.products, cell, batch.precisions))
    _eliminate(shape, work, batch)


@inlined
def site_centre(work: Work, batch: Batch, j: int) -> Lanes:
    """Return the shift at which a site with no constant would peak."""
    weighted = line(batch.on_first, j) * line(work.first, j) + line(batch.on_second, j) * line(work.second, j)
    return weighted - line(work.means, j)


@inlined
def _eliminate(shape: Shape, work: Work, batch: Batch) -> None:
    update = 0
    for i in range(shape.dimensions):
        diagonal, end, j = entry(shape.cells, i), entry(shape.cells, i + 1), entry(shape.bounds, i)
        pivot, pull = line(work.precision, diagonal), line(work.pulls, i)
        set_line(work.sds, i, root(1.0 / pivot))
        if j != NONE:
            pivot, pull = pivot + line(batch.precisions, j), pull + line(work.linear, j)
        variance = 1.0 / pivot
        set_line(work.variances, i, variance)
        set_line(work.origins, i, pull * variance)
        for a in range(diagonal + 1, end):
            slope = 0.0 - line(work.precision, a) * variance
            add_to_line(work.pulls, entry(shape.entry_columns, a), slope * pull)
            for b in range(a, end):
                add_to_line(work.precision, entry(shape.updates, update), slope * line(work.precision, b))
                update += 1


@inlined
def _differentiate_elimination(shape: Shape, work: Work) -> None:
    update = len(shape.updates)
    for i in range(shape.dimensions - 1, -1, -1):
        diagonal, end, j = entry(shape.cells, i), entry(shape.cells, i + 1), entry(shape.bounds, i)
        variance, origin = line(work.variances, i), line(work.origins, i)
        by_pull = by_pivot = 0.0 * variance
        for a in range(end - 1, diagonal, -1):
            slope = 0.0 - line(work.precision, a) * variance
            by_later_pull, by_slope = line(work.by_pulls, entry(shape.entry_columns, a)), 0.0 * variance
            for b in range(end - 1, a - 1, -1):
                update -= 1
                by_cell = line(work.by_precision, entry(shape.updates, update))
                by_slope += by_cell * line(work.precision, b)
                add_to_line(work.by_precision, b, by_cell * slope)
            by_entry = 0.0 - by_slope * variance - by_later_pull * origin
            add_to_line(work.by_precision, a, by_entry)
            by_pull += by_later_pull * slope
            by_pivot += by_entry * slope
        add_to_line(work.by_precision, diagonal, by_pivot)
        add_to_line(work.by_pulls, i, by_pull)
        if j != NONE:
            set_line(work.by_linear, j, by_pull)


@inlined
def differentiate_approximation(shape: Shape, work: Work, batch: Batch, moments: Floats, by_offsets: Floats) -> None:
    """Carry the derivatives back through H and r, to the moments."""
    zero = 0.0 * line(batch.design, 0)
    _differentiate_elimination(shape, work)
    for cell in range(shape.cell_count):
        by_cell = line(work.by_precision, cell)
        add_to_line(work.by_moments, cell, by_cell)
        differentiate_row(by_cell, shape, work.by_moments, shape.products, cell, batch.precisions)
    for i in range(shape.dimensions):
        differentiate_row(line(work.by_pulls, i), shape, work.by_moments, shape.by_dimension, i, work.linear)
    for j in range(shape.free):
        set_line(work.by_linear, j, plus_row_times(zero, shape, moments, shape.by_predictor, j, work.by_pulls))
    for j in range(shape.predictors):
        by_centre = line(work.by_linear, j) * line(batch.precisions, j)
        by_first = line(work.by_first, j) + by_centre * line(batch.on_first, j)
        by_second = line(work.by_second, j) + by_centre * line(batch.on_second, j)
        by_mean = line(work.by_means, j) - by_centre
        set_line(work.by_means, j, by_mean)
        add_to_line(work.by_moments, shape.weights_at + j, by_mean)
        add_to_pairs(work.by_moments, batch.places, CASES * j, by_first, by_second)
    for column in range(1, shape.columns):
        covariate, weights_at = line(batch.design, column), shape.weights_at + column * shape.predictors
        for j in range(shape.predictors):
            add_to_line(work.by_moments, weights_at + j, line(work.by_means, j) * covariate)
    if shape.offsets_step:
        for j in range(shape.predictors):
            store(by_offsets, j * shape.offsets_step, line(work.by_means, j))
