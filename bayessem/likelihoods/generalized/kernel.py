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
from bayessem.kernels.lanes import Lanes, if_less, load8, store, summed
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
    cell,
    line,
    set_line,
)
from bayessem.likelihoods.generalized.latent_values import TRUNCATION_LINES, differentiate_point, draw, observe

IMPOSSIBLE = -1e300  # stands for the log of a weight that is zero or undefined
_WORK_ROWS = len(Work._fields) - 1


@kernel
def conditional(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    """The arguments are laid out as `kernel_layout.py` describes. EACH_POINT takes its rule as `u`."""
    header = read_record(Header, sizes)
    rows = np.empty((_WORK_ROWS, CASES * max(header.predictors, header.dimensions * header.dimensions)))
    point_lines = 1 + (1 + TRUNCATION_LINES) * header.dimensions + 4 * header.predictors
    by_moments, points = np.empty(CASES * header.moments), np.empty((header.nodes, CASES * point_lines))
    clear(by_moments)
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
    work, task = _work(rows, by_moments), header.task
    is_sampled = task == Task.SAMPLE.value
    batch_size = CASES * (header.columns + (SITE_LINES + OBSERVATION_LINES) * header.predictors)
    rule = u if is_sampled or task == Task.EACH_POINT.value else data[header.batches * batch_size :]
    total, written = 0.0, 0
    for number in range(header.batches):
        design, rest = split(data[number * batch_size :], CASES * header.columns)
        sites, observations = split(rest, CASES * SITE_LINES * header.predictors)
        batch = Batch(design, sites, observations, places[2 * CASES * number * header.predictors :])
        first_node, offsets_at = number * header.batch_step, header.moments + CASES * number

        approximate(shape, work, batch, moments, moments[offsets_at:])
        for node in range(header.nodes):
            point, predictors = _views(shape, work, batch, points[node])
            at_node = rule[first_node + node * header.node_step :]
            log_weight = draw(shape, work, point, predictors, moments, at_node)
            log_weight += observe(shape, work, point, predictors, moments)
            if is_sampled:
                for at in range(0, header.node_step, CASES):
                    log_weight -= 0.5 * load8(at_node, at) * load8(at_node, at)
            else:
                log_weight = if_less(IMPOSSIBLE, log_weight, log_weight, IMPOSSIBLE)
                log_weight += load8(at_node, header.node_step - CASES)
            set_line(point.log_weight, 0, log_weight)
            if task == Task.EACH_POINT.value:
                length = CASES * (1 + header.dimensions + 2 * header.predictors)
                written = _write(gradient, written, points[node], length)
        if task == Task.EACH_POINT.value:
            continue

        log_likelihood, counts = _log_sum(points), line(design, 0)
        total += summed(counts * log_likelihood)
        if task in (Task.EACH_CASE.value, Task.EACH_GRADIENT.value):
            store(gradient, written, log_likelihood)
            written += CASES
        if task == Task.EACH_CASE.value:
            continue

        for derivatives in (work.by_factor, work.by_centre, work.by_means, work.by_first, work.by_second):
            clear(derivatives)
        for node in range(header.nodes):
            point, predictors = _views(shape, work, batch, points[node])
            share = counts * share_from_log(line(point.log_weight, 0) - log_likelihood) if header.nodes > 1 else counts
            at_node = rule[first_node + node * header.node_step :]
            differentiate_point(shape, work, point, predictors, moments, share, at_node, by_u[first_node:], is_sampled)
        differentiate_approximation(shape, work, batch, moments, gradient[offsets_at:])
        if task == Task.EACH_GRADIENT.value:
            written = _write(gradient, written, by_moments, len(by_moments))
            clear(by_moments)
    if task in (Task.SAMPLE.value, Task.INTEGRATE.value):
        for j in range(header.moments):
            gradient[j] += summed(line(by_moments, j))
    return total


@inlined
def _shape(header: Header, tables: Ints) -> tuple[Shape, Ints]:
    """Return the shape, and the places of all batches' parameters."""
    sources, rest = split(tables, header.dimensions)
    ends, rest = split(rest, header.predictors + 1)
    loaded, rest = split(rest, ends[header.predictors])
    outcomes, places = split(rest, OUTCOME_LENGTH * header.outcomes)
    weights_at = 1 + cell(header.dimensions, 0)
    shape = Shape(
        columns=header.columns,
        dimensions=header.dimensions,
        unbounded=header.unbounded,
        predictors=header.predictors,
        offsets_step=header.offsets_step,
        weights_at=weights_at,
        loadings_at=weights_at + header.predictors * header.columns,
        sources=sources,
        ends=ends,
        loaded=loaded,
        outcomes=outcomes,
    )
    return shape, places


@inlined
def _work(rows: Floats, by_moments: Floats) -> Work:
    return Work(
        means=rows[0],
        first=rows[1],
        second=rows[2],
        predictor_values=rows[3],
        linear=rows[4],
        factor=rows[5],
        centre=rows[6],
        by_latent=rows[7],
        by_factor=rows[8],
        by_centre=rows[9],
        by_means=rows[10],
        by_first=rows[11],
        by_second=rows[12],
        by_moments=by_moments,
    )


@inlined
def _views(shape: Shape, work: Work, batch: Batch, kept: Floats) -> tuple[Point, Predictors]:
    """Name the lines that are kept for one node. Those that EACH_POINT writes come first."""
    shifts, size = kept[CASES * (1 + shape.dimensions) :], CASES * shape.predictors
    predictors = Predictors(
        value=work.predictor_values,
        first=work.first,
        second=work.second,
        data=batch.observations,
        by_value=shifts[size:],
        by_first=shifts[2 * size :],
        by_second=shifts[3 * size :],
    )
    return Point(log_weight=kept, latent=kept[CASES:], shifts=shifts, truncation=shifts[4 * size :]), predictors


@inlined
def _write(target: Floats, at: int, source: Floats, length: int) -> int:
    for j in range(0, length, CASES):
        store(target, at + j, load8(source, j))
    return at + length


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
