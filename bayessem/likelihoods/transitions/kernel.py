"""The log-likelihood of chains of classes, each of which is a sum over components that last through the chain:

    log-likelihood = sum over the chains of count * log(sum over the components of its forward probabilities).

A component is a node of a trait's quadrature, or the class of a lasting variable such as `mover`. Each has moments
of its own, which include its log weight.

A few long series would leave most lanes empty, so they are cut into pieces. Running each piece from every earlier class
gives a matrix that stands for it. The products of these matrices give the forward probabilities that enter each piece,
and the backward numbers at its end. With those, a piece is a chain like any other.
"""

import math
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.special import log, share_from_log
from bayessem.likelihoods.general.kernel import new_registers
from bayessem.likelihoods.transitions.steps import (
    LANES,
    Run,
    Step,
    at,
    backward,
    fill_steps,
    forward,
    in_lanes,
    put,
    step_of,
    turn_into_chances,
    work_of_step,
)


class Task(IntEnum):
    GRADIENT = 0
    VALUE = 1
    TERMS = 2  # each lane's unweighted log-likelihood goes to `by_u`


class Header(NamedTuple):
    """The kinds of step follow it, and then the runs. A run's data start with its lanes' counts."""

    task: int
    classes: int  # the most of any step
    components: int
    moments: int  # of each component
    kinds: int
    runs: int
    longest: int
    runs_at: int
    cut_series: int  # none if every lane has a whole chain
    pieces_at: int  # for each series, the number of its pieces, and then their lanes among those of all runs


_GRADIENT, _VALUE, _TERMS = map(int, Task)
_STEP_LENGTH, _RUN_LENGTH = len(Step._fields), len(Run._fields)


@kernel
def chains_of_classes(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, by_u: Floats) -> float:
    header = read_record(Header, sizes)
    classes, components, kinds = header.classes, header.components, sizes[len(header) :]
    count, length = components * header.moments, LANES * (header.longest + 1) * work_of_step(classes)
    chances = moments[:count].copy()
    for component in range(components):
        for kind in range(header.kinds):
            turn_into_chances(chances[component * header.moments :], read_record(Step, kinds[_STEP_LENGTH * kind :]))
    work, later = new_registers(components * length, 0), new_registers(3 * LANES * classes, 0)
    logs, by = new_registers(2 * LANES * components, 0), new_registers(LANES * count, LANES * count)

    ends = np.ones(2 * LANES * classes * (header.runs if header.cut_series else 1))
    total = _joined_pieces(sizes, chances, data, work, ends) if header.cut_series else 0.0
    for number in range(header.runs):
        its_ends = ends[2 * LANES * classes * number :] if header.cut_series else ends
        run = _run_of(sizes, number)
        terms = _forward_in_all(sizes, run, chances, data, its_ends, work, logs)
        if not header.cut_series:
            total += summed(terms * at(data[run.data_at :], 0))
        if header.task == _TERMS:
            put(by_u, number, terms)
        elif header.task == _GRADIENT:
            _backward_in_all(sizes, run, data, its_ends, work, logs, terms, later, by)
    for place in range(count if header.task == _GRADIENT else 0):
        gradient[place] += summed(at(by, place))
    return total


@inlined
def _run_of(sizes: Ints, number: int) -> Run:
    return read_record(Run, sizes[read_record(Header, sizes).runs_at + _RUN_LENGTH * number :])


@leaf
def _forward_in_all(
    sizes: Ints, run: Run, moments: Floats, data: Floats, ends: Floats, work: Floats, logs: Floats
) -> Lanes:
    """Return the log of the sum over the components. Each leaves its log scale and its scaled mass in `logs`.

    `ends` has the forward probabilities that enter the run, and then the backward numbers at its end.
    """
    header = read_record(Header, sizes)
    kinds, classes, stride = sizes[len(header) :], header.classes, work_of_step(header.classes)
    highest = in_lanes(-math.inf, data)
    for component in range(header.components):
        its_work = work[component * LANES * (header.longest + 1) * stride :]
        log_scale = fill_steps(its_work, kinds, run, moments[component * header.moments :], data[run.data_at + LANES :])
        for j in range(classes):
            put(its_work, j, at(ends, j))
        log_scale += forward(its_work, kinds, run)
        mass = in_lanes(0.0, data)
        for k in range(step_of(kinds, run, run.length - 1).classes):
            mass += at(its_work, run.length * stride + k) * at(ends, classes + k)
        put(logs, 2 * component, log_scale)
        put(logs, 2 * component + 1, mass)
        highest = if_less(highest, log_scale, log_scale, highest)
    total = in_lanes(0.0, data)
    for component in range(header.components):
        total += share_from_log(at(logs, 2 * component) - highest) * at(logs, 2 * component + 1)
    return log(total) + highest


@leaf
def _backward_in_all(
    sizes: Ints,
    run: Run,
    data: Floats,
    ends: Floats,
    work: Floats,
    logs: Floats,
    terms: Lanes,
    later: Floats,
    by: Floats,
) -> None:
    header = read_record(Header, sizes)
    length = LANES * (header.longest + 1) * work_of_step(header.classes)
    for component in range(header.components):
        weight = at(data[run.data_at :], 0) * share_from_log(at(logs, 2 * component) - terms)
        for k in range(header.classes):
            put(later, k, weight * at(ends, header.classes + k))
        its_work, its_by = work[component * length :], by[component * LANES * header.moments :]
        backward(its_work, later, sizes[len(header) :], run, data[run.data_at + LANES :], its_by)


@kernel
def _joined_pieces(sizes: Ints, moments: Floats, data: Floats, work: Floats, ends: Floats) -> float:
    """Fill in each run's `ends`, and return the log-likelihood."""
    header = read_record(Header, sizes)
    classes = header.classes
    matrices, log_scales = np.zeros(LANES * header.runs * classes * classes), np.zeros(LANES * header.runs)
    for number in range(header.runs):
        its_matrices = matrices[LANES * number * classes * classes :]
        put(log_scales, number, _fill_matrices(sizes, _run_of(sizes, number), moments, data, work, its_matrices))
    total, start, vectors = log_scales.sum(), header.pieces_at, np.zeros(2 * classes)
    for _ in range(header.cut_series):
        pieces = sizes[start + 1 : start + 1 + sizes[start]]
        total += _pass_along(pieces, False, matrices, ends, vectors)
        _pass_along(pieces, True, matrices, ends, vectors)
        start += 1 + len(pieces)
    return float(total)


@leaf
def _fill_matrices(sizes: Ints, run: Run, moments: Floats, data: Floats, work: Floats, matrices: Floats) -> Lanes:
    """Fill in the (earlier class, last class) matrices of a run's pieces, and return their log scales.

    A lane with no piece has the log scale 0.
    """
    header = read_record(Header, sizes)
    kinds, classes, last = sizes[len(header) :], header.classes, run.length * work_of_step(header.classes)
    of_densities = fill_steps(work, kinds, run, moments, data[run.data_at + LANES :])
    highest = in_lanes(-math.inf, data)
    for j in range(step_of(kinds, run, 0).earlier):
        for other in range(classes):
            put(work, other, in_lanes(1.0 if other == j else 0.0, data))
        log_scale = forward(work, kinds, run)
        so_far, highest = highest, if_less(highest, log_scale, log_scale, highest)
        for cell in range(j * classes):
            put(matrices, cell, at(matrices, cell) * share_from_log(so_far - highest))
        for k in range(classes):
            put(matrices, j * classes + k, at(work, last + k) * share_from_log(log_scale - highest))
    return (of_densities + highest) * at(data[run.data_at :], 0)


@leaf
def _pass_along(pieces: Ints, is_backward: bool, matrices: Floats, ends: Floats, vectors: Floats) -> float:
    """Multiply a vector of ones by a series' matrices in turn, and keep it before each. Return the product's log."""
    classes, log_product = len(vectors) // 2, 0.0
    vector, product = vectors[:classes], vectors[classes:]
    for k in range(classes):
        vector[k] = 1.0
    for place in range(len(pieces)):
        run, lane = divmod(pieces[len(pieces) - 1 - place if is_backward else place], LANES)
        matrix, total = matrices[LANES * run * classes * classes + lane :], 0.0
        for k in range(classes):
            ends[LANES * ((2 * run + is_backward) * classes + k) + lane] = vector[k]
            product[k] = 0.0
            for j in range(classes):
                product[k] += vector[j] * matrix[LANES * (k * classes + j if is_backward else j * classes + k)]
            total += product[k]
        for k in range(classes):
            vector[k] = product[k] / total
        log_product += math.log(total)
    return log_product
