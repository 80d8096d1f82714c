"""The log of a sum over classes in which items are independent, eight classes at a time.

For case i with the count n_i and the statistics s_i, and for class k with the weights b_k,

    log-likelihood = sum over i of n_i log(sum over k of exp(b_k' s_i) * product over the items of P_k(answer)).

The products come from tables (`bundles/tables.py`), so with no statistics a case needs no exponential. The gradient by
log P_k(answer) is the sum of n_i r_ik over the cases who gave that answer, where r_ik is the posterior probability of
the class. There is a table for each eight classes.
"""

import math
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import if_less, load1, load8, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.special import log, share_from_log
from bayessem.likelihoods.bundles.tables import LANES, fill_products, in_cache_lines, pass_counts_to_answers

BLOCK = 64  # cases, whose terms stay in the processor's cache between the passes
_HEADROOM = 2.0**900  # a product starts from this, so that a thousand items do not make it underflow


class Header(NamedTuple):
    """The places of the products' factors follow it in the sizes, and then the (bundle, case) places.

    The moments are the (statistic, class) weights and the (answer, class) log probabilities.
    The data are the counts and the (case, statistic) values. The cases are padded to a multiple of eight.
    """

    classes: int
    cases: int
    statistics: int
    answers: int
    products: int
    bundles: int


@inlined
def _tables(header: Header) -> int:
    return (header.classes + LANES - 1) // LANES


@inlined
def _table_length(header: Header) -> int:
    return LANES * (header.answers + 1 + header.products)


@kernel
def item_mixture(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    header = read_record(Header, sizes)
    tables, length, first_product = _tables(header), _table_length(header), LANES * (header.answers + 1)
    pairs, places = sizes[len(header) : len(header) + 2 * header.products], sizes[len(header) + 2 * header.products :]
    first_answer, weights_length = header.statistics * header.classes, LANES * header.statistics

    weights, by_weights = np.empty(tables * weights_length), np.empty(tables * weights_length)
    probabilities, counts = in_cache_lines(tables * length), in_cache_lines(tables * length)
    highest = np.empty(header.answers)
    clear(weights)
    clear(by_weights)
    clear(counts)
    _to_lines(moments, header.statistics, header.classes, weights, weights_length)
    _fill_answers(header, moments[first_answer:], probabilities, highest)
    for table in range(tables):
        fill_products(probabilities[table * length :], first_product, pairs)

    joint, masses = in_cache_lines(tables * LANES * BLOCK), np.empty(BLOCK)
    total = _add_cases(header, places, data, weights, probabilities, joint, masses, by_weights, counts)

    for table in range(tables):
        pass_counts_to_answers(counts[table * length :], first_product, pairs)
        for answer in range(header.answers):
            total += highest[answer] * summed(load8(counts, table * length + LANES * answer))
    _add_from_lines(gradient, header.statistics, header.classes, by_weights, weights_length)
    _add_from_lines(gradient[first_answer:], header.answers, header.classes, counts, length)
    return total


@leaf
def _to_lines(matrix: Floats, rows: int, classes: int, lines: Floats, table_length: int) -> None:
    """Copy a (row, class) matrix into a table of lines for each eight classes."""
    for k in range(classes):
        start = k // LANES * table_length + k % LANES
        for row in range(rows):
            lines[start + LANES * row] = matrix[row * classes + k]


@leaf
def _add_from_lines(matrix: Floats, rows: int, classes: int, lines: Floats, table_length: int) -> None:
    for k in range(classes):
        start = k // LANES * table_length + k % LANES
        for row in range(rows):
            matrix[row * classes + k] += lines[start + LANES * row]


@leaf
def _fill_answers(header: Header, logs: Floats, probabilities: Floats, highest: Floats) -> None:
    """Fill each answer's line with its probabilities over that of its likeliest class, whose log is `highest`."""
    length, ones = _table_length(header), LANES * header.answers
    for answer in range(header.answers):
        highest[answer] = -math.inf
        for k in range(header.classes):
            highest[answer] = max(highest[answer], logs[answer * header.classes + k])
    for start in range(0, _tables(header) * length, length):
        probabilities[start : start + ones] = -math.inf  # which stays in the lanes that hold no class
        probabilities[start + ones : start + ones + LANES] = 1.0
    _to_lines(logs, header.answers, header.classes, probabilities, length)
    for start in range(0, _tables(header) * length, length):
        for answer in range(header.answers):
            place = start + LANES * answer
            store(probabilities, place, share_from_log(load8(probabilities, place) - highest[answer]))


@leaf
def _add_cases(
    header: Header,
    places: Ints,
    data: Floats,
    weights: Floats,
    probabilities: Floats,
    joint: Floats,
    masses: Floats,
    by_weights: Floats,
    counts: Floats,
) -> float:
    """Return the cases' sum, and add their shares n r to the lines' counts and to the gradient by the weights."""
    total = 0.0
    for first in range(0, header.cases, BLOCK):
        cases = min(BLOCK, header.cases - first)
        case_counts, statistics = data[first:], data[header.cases + first * header.statistics :]
        if header.statistics:
            total += _fill_odds(header, cases, case_counts, statistics, weights, joint, masses)
        else:
            _fill_even_odds(joint)
        _multiply_by_answers(header, cases, places[first:], probabilities, joint)
        _sum_classes(header, cases, joint, masses)
        logs = 0.0 * load8(masses, 0)
        for at in range(0, cases, LANES):
            count, mass = load8(case_counts, at), load8(masses, at)
            logs += count * (log(mass) - math.log(_HEADROOM))
            store(masses, at, count / mass)
        total += summed(logs)
        _scale_cases(header, cases, joint, masses)
        _add_to_answers(header, cases, places[first:], joint, counts)
        _add_to_weights(header, cases, statistics, joint, by_weights)
    return total


@leaf
def _fill_even_odds(odds: Floats) -> None:
    for place in range(len(odds)):
        store(odds, place, _HEADROOM)


@leaf
def _fill_odds(
    header: Header, cases: int, counts: Floats, statistics: Floats, weights: Floats, odds: Floats, highest: Floats
) -> float:
    """Fill in exp(b_k' s_i) over its highest value among the classes, and return the sum of those values' logs."""
    size, total = header.statistics, 0.0
    for table in range(_tables(header)):
        lines = weights[LANES * table * size :]
        for case in range(cases):
            term = load1(statistics, case * size) * load8(lines, 0)
            for j in range(1, size):
                term += load1(statistics, case * size + j) * load8(lines, LANES * j)
            store(odds, LANES * (table * BLOCK + case), term)
    highest[:] = -math.inf
    for k in range(header.classes):
        start = k // LANES * LANES * BLOCK + k % LANES
        for case in range(cases):
            store(highest, case, max(load1(highest, case), load1(odds, start + LANES * case)))
    for table in range(_tables(header)):
        for case in range(cases):
            place = LANES * (table * BLOCK + case)
            below = load8(odds, place) - load1(highest, case)
            store(odds, place, _HEADROOM * share_from_log(if_less(0.0, below, 0.0, below)))
    for at in range(0, cases, LANES):
        total += summed(load8(counts, at) * load8(highest, at))
    return total


@leaf
def _multiply_by_answers(header: Header, cases: int, places: Ints, probabilities: Floats, joint: Floats) -> None:
    """The inner loop is over the cases, as one over a few bundles would cost more than its arithmetic."""
    for table in range(_tables(header)):
        lines, terms = probabilities[table * _table_length(header) :], joint[table * LANES * BLOCK :]
        for first in range(0, header.bundles * header.cases, header.cases):
            for case, place in enumerate(places[first : first + cases]):
                store(terms, LANES * case, load8(terms, LANES * case) * load8(lines, place))


@leaf
def _sum_classes(header: Header, cases: int, joint: Floats, masses: Floats) -> None:
    for case in range(cases):
        store(masses, case, summed(load8(joint, LANES * case)))
    for table in range(1, _tables(header)):
        for case in range(cases):
            store(masses, case, load1(masses, case) + summed(load8(joint, LANES * (table * BLOCK + case))))


@leaf
def _scale_cases(header: Header, cases: int, joint: Floats, factors: Floats) -> None:
    for table in range(_tables(header)):
        for case in range(cases):
            place = LANES * (table * BLOCK + case)
            store(joint, place, load8(joint, place) * load1(factors, case))


@leaf
def _add_to_answers(header: Header, cases: int, places: Ints, shares: Floats, counts: Floats) -> None:
    for table in range(_tables(header)):
        lines, its_shares = counts[table * _table_length(header) :], shares[table * LANES * BLOCK :]
        for first in range(0, header.bundles * header.cases, header.cases):
            for case, place in enumerate(places[first : first + cases]):
                store(lines, place, load8(lines, place) + load8(its_shares, LANES * case))


@leaf
def _add_to_weights(header: Header, cases: int, statistics: Floats, shares: Floats, by_weights: Floats) -> None:
    size = header.statistics
    for table in range(_tables(header)):
        for j in range(size):
            place = LANES * (table * size + j)
            total = load8(by_weights, place)
            for case in range(cases):
                total += load1(statistics, case * size + j) * load8(shares, LANES * (table * BLOCK + case))
            store(by_weights, place, total)
