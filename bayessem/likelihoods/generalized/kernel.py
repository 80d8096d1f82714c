"""The log-likelihood of outcomes that are independent given a normal vector of latent values, eight cases at a time.

Each outcome's log-density is approximated by a normal one in its linear predictor (`approximation.py`). That gives a
change of variables from each case's latent values to coordinates u, with an importance weight w(u)
(`latent_values.py`). It is exact however rough the approximations, and it leaves u nearly standard normal and nearly
independent of the parameters. A case's term is then

    log w(u) - u'u / 2,                    if u is sampled beside the parameters, or
    log of the sum of a_k w(u_k),          for a rule with the nodes u_k and the weights a_k.

The gradient of the second is the mean of the gradients of log w(u_k), with shares in proportion to a_k w(u_k).
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1, load8, store, summed
from bayessem.kernels.layouts import read_record, split
from bayessem.kernels.special import log, share_from_log
from bayessem.likelihoods.families.predictors import Predictors
from bayessem.likelihoods.generalized.approximation import approximate, differentiate_approximation
from bayessem.likelihoods.generalized.kernel_layout import (
    OBSERVATION_LINES,
    OUTCOME_LENGTH,
    SITE_LINES,
    Batch,
    Header,
    Point,
    Shape,
    Task,
    Work,
    entry,
)
from bayessem.likelihoods.generalized.latent_values import add_share_of_outcomes, differentiate_point, draw, observe
from bayessem.likelihoods.generalized.pairs import prefetch
from bayessem.likelihoods.generalized.sites import refit
from bayessem.likelihoods.generalized.truncation import TRUNCATION_LINES
from bayessem.likelihoods.lines import CASES, line, set_line

IMPOSSIBLE = -1e300  # stands for the log of a weight that is zero or undefined
_WORK_ROWS = len(Work._fields) - 1


@kernel
def conditional(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    """The arguments are laid out as `kernel_layout.py` describes. REFIT takes its design of values as `u`."""
    header = read_record(Header, sizes)
    rows = np.empty((_WORK_ROWS, CASES * max(header.predictors, header.cells)))
    point_lines = _values_at(header) + 4 * header.predictors + TRUNCATION_LINES * (header.predictors - header.free)
    by_moments, points = np.empty(CASES * header.moments), np.empty((header.nodes, CASES * point_lines))
    return _batches(header, moments, gradient, sizes[len(header) :], data, u, by_u, rows, by_moments, points)


@leaf
def _batches(
    header: Header,
    moments: Floats,
    gradient: Floats,
    tables: Ints,
    data: Floats,
    u: Floats,
    by_u: Floats,
    rows: Floats,
    by_moments: Floats,
    points: Floats,
) -> float:
    shape, places = _shape(header, tables)
    work, task = _work(shape, rows, by_moments), header.task
    is_sampled = task == Task.SAMPLE.value
    sites, observations = split(data, header.batches * CASES * (header.columns + SITE_LINES * header.predictors))
    rule = observations[header.batches * CASES * OBSERVATION_LINES * header.predictors :]
    if is_sampled or task == Task.REFIT.value:
        rule = u
    lane_step = header.moments if task == Task.EACH_GRADIENT.value else 0  # between the cases' gradients
    total = 0.0
    clear(work.by_moments)
    for number in range(header.batches):
        batch = _batch(shape, sites, observations, places, number)
        first_node, offsets_at = number * header.batch_step, header.moments + CASES * number

        approximate(shape, work, batch, moments, moments[offsets_at:])
        for node in range(header.nodes):
            point, predictors = _views(header, work, batch, points[node])
            at_node = rule[first_node + node * header.node_step :]
            for at in range(0, header.node_step if is_sampled else 0, CASES):
                prefetch(at_node, header.batch_step + at)
                prefetch(by_u, first_node + at)
            weight = draw(shape, work, point, predictors, moments, at_node)
            term, product = observe(shape, work, batch, point, predictors, moments, weight)
            log_weight = term + log(product)
            if is_sampled:
                for at in range(0, header.node_step, CASES):
                    log_weight -= 0.5 * load8(at_node, at) * load8(at_node, at)
            else:
                log_weight = if_less(IMPOSSIBLE, log_weight, log_weight, IMPOSSIBLE)
                log_weight += load8(at_node, header.node_step - CASES)
            set_line(point.log_weight, 0, log_weight)
        if task == Task.REFIT.value:
            refit(shape, work, batch, points, _values_at(header))
            continue

        log_likelihood, counts = _log_sum(points), line(batch.design, 0)
        total += summed(counts * log_likelihood)
        if task == Task.EACH_CASE.value:
            set_line(gradient, number, log_likelihood)
        if task == Task.EACH_CASE.value or not header.has_gradient:
            continue

        _clear_derivatives(shape, work, shape.free if is_sampled else 0)
        for node in range(header.nodes):
            point, predictors = _views(header, work, batch, points[node])
            share = counts * share_from_log(line(point.log_weight, 0) - log_likelihood) if header.nodes > 1 else counts
            if not is_sampled:
                add_share_of_outcomes(shape, work, predictors, share)
            at_node = rule[first_node + node * header.node_step :]
            differentiate_point(shape, work, point, predictors, moments, share, at_node, by_u[first_node:], is_sampled)
        differentiate_approximation(shape, work, batch, moments, gradient[offsets_at:])
        if lane_step or number == header.batches - 1:
            _collect(shape, work.by_moments, gradient[CASES * number * lane_step :], lane_step)
            clear(work.by_moments)
    return total


@inlined
def _shape(header: Header, tables: Ints) -> tuple[Shape, Ints]:
    """Return the shape, and the places of all batches' pairs."""
    cells, rest = split(tables, header.dimensions + 1)
    products, rest = split(rest, header.cells + 1)
    by_dimension, rest = split(rest, header.dimensions + 1)
    by_predictor, rest = split(rest, header.free + 1)
    weights_at = entry(by_predictor, header.free)
    entry_columns, rest = split(rest, weights_at)
    bounds, rest = split(rest, header.dimensions)
    outcomes, rest = split(rest, OUTCOME_LENGTH * header.outcomes)
    updates, rest = split(rest, header.updates)
    sources, places = split(rest, header.dimensions)
    shape = Shape(
        columns=header.columns,
        dimensions=header.dimensions,
        free=header.free,
        predictors=header.predictors,
        offsets_step=header.offsets_step,
        cell_count=header.cells,
        weights_at=weights_at,
        constant_at=weights_at + header.predictors * header.columns,
        cells=cells,
        products=products,
        by_dimension=by_dimension,
        by_predictor=by_predictor,
        entry_columns=entry_columns,
        bounds=bounds,
        outcomes=outcomes,
        updates=updates,
        sources=sources,
    )
    return shape, places


@inlined
def _work(shape: Shape, rows: Floats, by_moments: Floats) -> Work:
    """Cutting one array piece by piece would give addresses that take the compiler three times as long."""
    return Work(
        means=rows[0],
        first=rows[1],
        second=rows[2],
        linear=rows[3],
        precision=rows[4],
        pulls=rows[5],
        sds=rows[6],
        variances=rows[7],
        origins=rows[8],
        by_latent=rows[9],
        by_precision=rows[10][: CASES * shape.cell_count],
        by_pulls=rows[11][: CASES * shape.dimensions],
        by_linear=rows[12],
        by_means=rows[13],
        by_first=rows[14],
        by_second=rows[15],
        by_moments=by_moments,
    )


@inlined
def _batch(shape: Shape, sites: Floats, observations: Floats, places: Ints, number: int) -> Batch:
    length = CASES * shape.predictors
    design_at = number * (CASES * shape.columns + SITE_LINES * length)
    sites_at = design_at + CASES * shape.columns
    return Batch(
        design=sites[design_at:],
        precisions=sites[sites_at:],
        constants=sites[sites_at + length :],
        on_first=sites[sites_at + 2 * length :],
        on_second=sites[sites_at + 3 * length :],
        later=sites[sites_at + SITE_LINES * length :],
        observations=observations[number * OBSERVATION_LINES * length :],
        places=places[number * length :],
    )


@inlined
def _values_at(header: Header) -> int:
    """Return the first of the predictors' lines, among those that are kept for a node."""
    return 1 + 2 * header.dimensions


@inlined
def _views(header: Header, work: Work, batch: Batch, kept: Floats) -> tuple[Point, Predictors]:
    """Name the lines that are kept for one node. A sampled point's derivatives are the batch's, so they go there."""
    rest, length = kept[CASES * _values_at(header) :], CASES * header.predictors
    is_sampled = header.task == Task.SAMPLE.value
    predictors = Predictors(
        value=rest,
        first=work.first,
        second=work.second,
        data=batch.observations,
        by_value=work.by_means if is_sampled else rest[length:],
        by_first=work.by_first if is_sampled else rest[2 * length :],
        by_second=work.by_second if is_sampled else rest[3 * length :],
    )
    centres = kept[CASES * (1 + header.dimensions) :]
    return Point(log_weight=kept, latent=kept[CASES:], centres=centres, truncation=rest[4 * length :]), predictors


@inlined
def _clear_derivatives(shape: Shape, work: Work, first_predictor: int) -> None:
    zero = 0.0 * line(work.means, 0)
    for j in range(first_predictor, shape.predictors):
        set_line(work.by_means, j, zero)
        set_line(work.by_first, j, zero)
        set_line(work.by_second, j, zero)
    clear(work.by_precision)
    clear(work.by_pulls)


@inlined
def _collect(shape: Shape, by_moments: Floats, gradient: Floats, lane_step: int) -> None:
    """Add each lane's derivatives to a gradient, which starts `lane_step` entries after that of the lane before."""
    for j in range(len(by_moments) // CASES):
        among_pairs = j - shape.constant_at - 1
        at, step = (CASES * j, 1) if among_pairs < 0 else (CASES * j - (CASES - 1) * (among_pairs & 1), 2)
        for lane in range(CASES):
            place = lane * lane_step + j
            store(gradient, place, load1(gradient, place) + load1(by_moments, at + step * lane))


@inlined
def _log_sum(points: Floats) -> Lanes:
    """Return the log of the sum of the nodes' weights."""
    highest = line(points[0], 0)
    if len(points) == 1:
        return highest
    for node in range(len(points)):
        highest = if_less(highest, line(points[node], 0), line(points[node], 0), highest)
    total = 0.0 * highest
    for node in range(len(points)):
        total += share_from_log(line(points[node], 0) - highest)
    return highest + log(total)
