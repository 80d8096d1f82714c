"""The log-likelihood of probit or logit items that each load on one of two factors. `grid_axis.py` has the rule.

With standard normal factors x and y that correlate at rho, a pattern of answers has the probability

    integral of a(x) b(y) p(x, y) dx dy  ≈  b' W a,

where a and b hold the probabilities of each factor's answers along its grid, and W holds the grids' weights. Patterns
that share b share b' W, which serves as the weights of the first factor's nodes.
"""

import math

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1, load8, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.matrices import add_product
from bayessem.kernels.special import exp
from bayessem.likelihoods.bundles.tables import LANES, add_to_counts
from bayessem.likelihoods.generalized.grid_axis import (
    Axis,
    AxisSizes,
    Header,
    Task,
    axis_for,
    differentiate_items,
    log_likelihood,
    probability_of,
    reach_of,
    sizes_length,
    window_search,
)

BATCH = 16  # values of b at a time, so that the work stays in the processor's nearest cache


@kernel
def two_factors(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, terms: Floats) -> float:
    """The moments are rho and each axis's. The first axis has a row for each pattern, and the second for each b.

    After the axes' sizes comes, for each b, where the patterns end that have it.
    """
    header, rho = read_record(Header, sizes), moments[0]
    tables_a = sizes[len(header) :]
    sizes_a = read_record(AxisSizes, tables_a)
    tables_b = tables_a[sizes_length(sizes_a) :]
    sizes_b = read_record(AxisSizes, tables_b)
    ends, start_b = tables_b[sizes_length(sizes_b) :], 2 + sizes_a.answers
    sd_a, items_a, sd_b, items_b = moments[1], moments[2:], moments[start_b], moments[start_b + 1 :]
    precision, reach = 1 / (1 - rho * rho), reach_of(header)
    a = axis_for(header, sizes_a, tables_a[len(sizes_a) :], items_a, sd_a, precision, -reach, reach)
    b = axis_for(header, sizes_b, tables_b[len(sizes_b) :], items_b, sd_b, precision, -reach, reach)

    squares, probabilities = np.empty((3, len(a.nodes) * len(b.nodes))), np.empty(len(data))
    weights, transposed, by_weight = squares[0], squares[1], squares[2]
    _weigh(weights, transposed, rho, a.nodes, b.nodes)
    work = np.empty((6, BATCH * max(len(a.nodes), len(b.nodes))))
    _patterns(header, a, b, squares, ends, data, probabilities, work)
    if header.task == Task.GRADIENT.value:
        gradient[0] += _by_rho(weights, by_weight, rho, a.nodes, b.nodes)
        gradient[1] += differentiate_items(a, items_a, gradient[2:], sd_a)
        gradient[start_b] += differentiate_items(b, items_b, gradient[start_b + 1 :], sd_b)
    return log_likelihood(header, probabilities, data, terms)


@leaf
def _weigh(weights: Floats, transposed: Floats, rho: float, first: Floats, second: Floats) -> None:
    """Fill W. The second factor's weights given the first sum to 1, which holds up as rho nears 1."""
    count, scale = len(first), (first[1] - first[0]) / math.sqrt(2 * math.pi)
    for i in range(0, count, 8):
        x = load8(first, i)
        nearest, total = 0.0 * x + math.inf, 0.0 * x
        for y in second:
            square = (y - rho * x) * (y - rho * x)
            nearest = if_less(square, nearest, square, nearest)
        for j in range(len(second)):
            power = (nearest - (second[j] - rho * x) * (second[j] - rho * x)) * (0.5 / (1 - rho * rho))
            weight = exp(if_less(power, -100.0, -100.0, power))
            store(weights, j * count + i, weight)
            total += weight
        factor = scale * exp(-0.5 * x * x) / total
        for j in range(len(second)):
            store(weights, j * count + i, factor * load8(weights, j * count + i))
    for i in range(count):
        for j in range(len(second)):
            transposed[i * len(second) + j] = weights[j * count + i]


@leaf
def _by_rho(weights: Floats, by_weight: Floats, rho: float, first: Floats, second: Floats) -> float:
    """The derivative by rho. That of a log weight is its `slope`, less the mean slope of the weights that sum to 1."""
    count, precision, result = len(first), 1 / (1 - rho * rho), 0.0
    for i in range(0, count, 8):
        x = load8(first, i)
        total = mean = pull = both = 0.0 * x
        for j in range(len(second)):
            weight, scaled = load8(weights, j * count + i), (second[j] - rho * x) * precision
            slope, share = scaled * (x - rho * scaled), weight * load8(by_weight, j * count + i)
            total, mean, pull, both = total + weight, mean + weight * slope, pull + share, both + share * slope
        result += summed(both - pull * mean / total)
    return result


@inlined
def _ones(axis: Axis) -> Lanes:
    return load8(axis.probabilities, axis.first_product - LANES)


@inlined
def _terms_at(axis: Axis, places: Ints, rows: tuple[Floats, Floats], block: int) -> Lanes:
    """`rows` are b' W, and room to keep a."""
    mixed, first = rows
    answers = probability_of(axis, places, block, _ones(axis))
    store(first, LANES * block, answers)
    return answers * load8(mixed, LANES * block)


_search = window_search(_terms_at)


@leaf
def _patterns(
    header: Header, a: Axis, b: Axis, squares: Floats, ends: Ints, counts: Floats, probabilities: Floats, work: Floats
) -> None:
    """Fill in the patterns' probabilities, the gradient in W, and both axes' posterior counts."""
    wide, high = len(a.nodes), len(b.nodes)
    weights, transposed, by_weight = squares[0], squares[1], squares[2]
    first, terms, second, mixed, by_mixed, by_second = work[0], work[1], work[2], work[3], work[4], work[5]
    pattern, window = 0, (0, wide >> 3)
    clear(by_weight)
    for start in range(0, len(ends), BATCH):
        rows = min(BATCH, len(ends) - start)
        for zeroed in (mixed, by_mixed, by_second):
            clear(zeroed)
        for r in range(rows):
            for block in range(high >> 3):
                store(second, r * high + LANES * block, probability_of(b, b.places[start + r], block, _ones(b)))
        add_product(mixed, second, weights, (rows, high, wide), (high, 1), lower=False)
        for r in range(rows):
            while pattern < ends[start + r]:
                places = a.places[pattern]
                window, probability = _search(a, places, (mixed[r * wide :], first), terms, window)
                store(probabilities, pattern, probability)
                share = load1(counts, pattern) / probability
                for block in range(window[0], window[1]):
                    at = LANES * block
                    store(by_mixed, r * wide + at, load8(by_mixed, r * wide + at) + share * load8(first, at))
                    add_to_counts(a.expected, block * a.table_length, places, share * load8(terms, at))
                pattern += 1
        if header.task == Task.TERMS.value:
            continue
        add_product(by_weight, second, by_mixed, (high, rows, wide), (1, high), lower=False)
        add_product(by_second, by_mixed, transposed, (rows, wide, high), (wide, 1), lower=False)
        for r in range(rows):
            for block in range(high >> 3):
                at = r * high + LANES * block
                posterior = load8(second, at) * load8(by_second, at)
                add_to_counts(b.expected, block * b.table_length, b.places[start + r], posterior)
