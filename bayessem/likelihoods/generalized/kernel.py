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
    CASES,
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
    line,
    set_line,
)
from bayessem.likelihoods.generalized.latent_values import add_share_of_outcomes, differentiate_point, draw, observe
from bayessem.likelihoods.generalized.pairs import prefetch
from bayessem.likelihoods.generalized.sites import refit
from bayessem.likelihoods.generalized.truncation import TRUNCATION_LINES

IMPOSSIBLE = -1e300  # stands for the log of a weight that is zero or undefined


@kernel
def conditional(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    """The arguments are laid out as `kernel_layout.py` describes. REFIT takes its design of values as `u`."""
    header = read_record(Header, sizes)
    work_lines = 8 * header.predictors + 6 * header.dimensions + 2 * header.cells + header.moments
    point_lines = _values_at(header) + 4 * header.predictors + TRUNCATION_LINES * (header.predictors - header.free)
    space, points = np.empty(CASES * work_lines), np.empty((header.nodes, CASES * point_lines))
    return _batches(header, moments, gradient, sizes[len(header) :], data, u, by_u, space, points)


@leaf
def _batches(
    header: Header,
    moments: Floats,
    gradient: Floats,
    tables: Ints,
    data: Floats,
    u: Floats,
    by_u: Floats,
    space: Floats,
    points: Floats,
) -> float:
    shape, places = _shape(header, tables)
    work, task = _work(shape, space), header.task
    is_sampled = task == Task.SAMPLE.value
    sites, observations = split(data, header.batches * CASES * (header.columns + SITE_LINES * header.predictors))
    rule = observations[header.batches * CASES * OBSERVATION_LINES * header.predictors :]
    if is_sampled or task == Task.REFIT.value:
        rule = u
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
        if task == Task.EACH_GRADIENT.value:
            _collect(shape, work.by_moments, gradient[CASES * number * header.moments :], header.moments)
            clear(work.by_moments)
    if task in (Task.SAMPLE.value, Task.INTEGRATE.value):
        _collect(shape, work.by_moments, gradient, 0)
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
def _work(shape: Shape, space: Floats) -> Work:
    predictors, dimensions, cells = CASES * shape.predictors, CASES * shape.dimensions, CASES * shape.cell_count
    means, by_means, rest = _two_runs(space, predictors)
    first, by_first, rest = _two_runs(rest, predictors)
    second, by_second, rest = _two_runs(rest, predictors)
    linear, by_linear, rest = _two_runs(rest, predictors)
    pulls, by_pulls, rest = _two_runs(rest, dimensions)
    sds, variances, rest = _two_runs(rest, dimensions)
    origins, by_latent, rest = _two_runs(rest, dimensions)
    precision, by_precision, rest = _two_runs(rest, cells)
    return Work(
        means=means,
        first=first,
        second=second,
        linear=linear,
        precision=precision,
        pulls=pulls,
        sds=sds,
        variances=variances,
        origins=origins,
        by_latent=by_latent,
        by_precision=by_precision,
        by_pulls=by_pulls,
        by_linear=by_linear,
        by_means=by_means,
        by_first=by_first,
        by_second=by_second,
        by_moments=rest,
    )


@inlined
def _two_runs(array: Floats, length: int) -> tuple[Floats, Floats, Floats]:
    """Return an array's first two runs of this length, and the rest."""
    return array[:length], array[length : 2 * length], array[2 * length :]


@inlined
def _batch(shape: Shape, sites: Floats, observations: Floats, places: Ints, number: int) -> Batch:
    length = CASES * shape.predictors
    design, rest = split(sites[number * (CASES * shape.columns + SITE_LINES * length) :], CASES * shape.columns)
    precisions, constants, rest = _two_runs(rest, length)
    on_first, on_second, later = _two_runs(rest, length)
    return Batch(
        design=design,
        precisions=precisions,
        constants=constants,
        on_first=on_first,
        on_second=on_second,
        later=later,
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
    for lane in range(CASES):
        for j in range(shape.constant_at + 1):
            _add(gradient, lane * lane_step + j, load1(by_moments, CASES * j + lane))
        for j in range(shape.constant_at + 1, len(by_moments) // CASES, 2):
            _add(gradient, lane * lane_step + j, load1(by_moments, CASES * j + 2 * lane))
            _add(gradient, lane * lane_step + j + 1, load1(by_moments, CASES * j + 2 * lane + 1))


@inlined
def _add(array: Floats, at: int, value: float) -> None:
    store(array, at, load1(array, at) + value)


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
