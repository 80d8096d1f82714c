"""The log-likelihood of probit or logit items that each load on one of at most two factors, by the trapezoid rule.

With standard normal factors x and y that correlate at rho, a pattern of answers has the probability

    integral of a(x) b(y) p(x, y) dx dy  ≈  b' W a,

where a and b hold the probabilities of each factor's answers along its grid, and W holds the grids' weights. Patterns
that share b share b' W. The gradient follows from the posterior counts of each category at each node, as in the EM
algorithm of Bock and Aitkin (1981).

The rule errs by about 2 exp(-2 pi² s² / h²) on a peak with SD s, so the spacing h follows a lower bound on s.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, load8, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.matrices import add_product
from bayessem.kernels.special import exp, logistic_masses, normal_masses

REACH, REACH_STEP = 6.0, 0.5
SPACING = 1.15  # h / s, for an error under 1e-6
MOST_NODES = 256
BATCH = 16  # values of b at a time, so that the work stays in the processor's nearest cache


class Header(NamedTuple):
    """The sizes go on with these tables: each item's number of thresholds; for each of the second factor's distinct
    answers, where the patterns end that have them; those answers; and each pattern's answers to the first factor.
    An answer is a line of its side's tables. The data are the patterns' counts.
    """

    is_logit: int
    first_items: int
    second_items: int
    second_answers: int
    fineness: int  # two steps halve the spacing, and each step adds to the reach


class _Side(NamedTuple):
    """One factor. Its tables have a line along the nodes for each category of each item, and one for no answer."""

    cuts: Ints
    nodes: Floats
    probabilities: Floats
    densities: Floats  # at each category's upper end
    expected: Floats  # the posterior counts


@kernel
def grid(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    """The moments are rho, and then each item's slope and thresholds."""
    header, rho = read_record(Header, sizes), moments[0]
    cuts, items = sizes[len(header) :], header.first_items + header.second_items
    cuts_a, cuts_b, answers = cuts[: header.first_items], cuts[header.first_items : items], cuts[items:]
    start_b = 1 + len(cuts_a)
    for count in cuts_a:
        start_b += count
    a, b = _side(header, moments[1:], cuts_a, rho), _side(header, moments[start_b:], cuts_b, rho)
    squares = np.empty((3, len(a.nodes) * len(b.nodes)))
    weights, transposed, by_weight = squares[0], squares[1], squares[2]
    _weigh(weights, transposed, rho, a.nodes, b.nodes)
    work = np.empty((5, BATCH * max(len(a.nodes), len(b.nodes))))
    total = _patterns(a, b, weights, transposed, by_weight, header.second_answers, answers, data, work)
    gradient[0] += _by_rho(weights, by_weight, rho, a.nodes, b.nodes)
    _add_gradient(gradient[1:], a)
    _add_gradient(gradient[start_b:], b)
    return total


@leaf
def node_count(header: Header, items: Any, cuts: Any, rho: float) -> int:
    """Return a factor's number of nodes, from an upper bound on its posterior precision. It is a multiple of eight."""
    precision, line = 1 / (1 - rho * rho), 0
    for count in cuts:
        precision, line = precision + items[line] ** 2 * (0.5 if header.is_logit else 1.0), line + count + 1
    density = math.exp(0.5 * math.log(2) * header.fineness)
    needed = 2 * _reach(header) / SPACING * math.sqrt(precision) if len(cuts) else 0.0
    return 8 * int(density * (needed if needed < MOST_NODES else MOST_NODES - 1) / 8 + 1)


@inlined
def _reach(header: Header) -> float:
    return REACH + REACH_STEP * header.fineness


@kernel
def _side(header: Header, items: Floats, cuts: Ints, rho: float) -> _Side:
    """`items` holds each one's slope and thresholds."""
    count, lines = node_count(header, items, cuts, rho), len(cuts)
    for thresholds in cuts:
        lines += thresholds
    nodes, tables = np.empty(count), np.empty((3, (lines + 1) * count))
    side = _Side(cuts, nodes, tables[0], tables[1], tables[2])
    for g in range(count):
        nodes[g], side.probabilities[lines * count + g] = _reach(header) * (2 * g / (count - 1) - 1), 1.0
    clear(side.expected)
    _tabulate(side, items, header.is_logit > 0)
    return side


@leaf
def _tabulate(side: _Side, items: Floats, is_logit: bool) -> None:
    """Each probability is a difference of the smaller tails, which have the digits."""
    count, line = len(side.nodes), 0
    for cuts in side.cuts:
        for g in range(0, count, 8):
            mean = items[line] * load8(side.nodes, g)
            low, low_rest = 0.0 * mean, 0.0 * mean + 1.0
            for k in range(cuts + 1):
                end = (items[line + 1 + k] if k < cuts else math.inf) - mean
                high, high_rest, density = logistic_masses(end) if is_logit else normal_masses(end)
                mass = if_less(high, 0.5, high - low, low_rest - high_rest)
                store(side.probabilities, (line + k) * count + g, if_less(mass, 1e-200, 1e-200, mass))
                store(side.densities, (line + k) * count + g, density)
                low, low_rest = high, high_rest
        line += cuts + 1


@leaf
def _add_gradient(gradient: Floats, side: _Side) -> None:
    """A threshold moves mass between the two categories beside it, and the slope moves all thresholds."""
    count, line = len(side.nodes), 0
    for cuts in side.cuts:
        for k in range(cuts):
            for g in range(0, count, 8):
                below, above = (line + k) * count + g, (line + k + 1) * count + g
                gain = load8(side.expected, below) / load8(side.probabilities, below)
                loss = load8(side.expected, above) / load8(side.probabilities, above)
                slope = (gain - loss) * load8(side.densities, below)
                gradient[line + 1 + k] += summed(slope)
                gradient[line] -= summed(slope * load8(side.nodes, g))
        line += cuts + 1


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
def _multiply(result: Floats, at: int, side: _Side, lines: Ints) -> None:
    """Store the probability of these answers at each node."""
    count = len(side.nodes)
    for eight in range(count >> 3):
        product = load8(side.probabilities, len(side.probabilities) - 8)
        for line in lines:
            product *= load8(side.probabilities, line * count + 8 * eight)
        store(result, at + 8 * eight, product)


@inlined
def _count(side: _Side, lines: Ints, g: int, posterior: Lanes) -> None:
    for line in lines:
        at = line * len(side.nodes) + g
        store(side.expected, at, load8(side.expected, at) + posterior)


@leaf
def _patterns(
    a: _Side,
    b: _Side,
    weights: Floats,
    transposed: Floats,
    by_weight: Floats,
    distinct: int,
    answers: Ints,
    counts: Floats,
    work: Floats,
) -> float:
    """Return the log-likelihood. Fill in its gradient in W, and both sides' posterior counts."""
    wide, high, items_a, items_b = len(a.nodes), len(b.nodes), len(a.cuts), len(b.cuts)
    first, second, mixed, by_mixed, by_second = work[0], work[1], work[2], work[3], work[4]
    ends, lines_b, lines_a = answers, answers[distinct:], answers[distinct * (1 + items_b) :]
    total, pattern = 0.0, 0
    clear(by_weight)
    for start in range(0, distinct, BATCH):
        rows = min(BATCH, distinct - start)
        for zeroed in (mixed, by_mixed, by_second):
            clear(zeroed)
        for r in range(rows):
            _multiply(second, r * high, b, lines_b[(start + r) * items_b :][:items_b])
        add_product(mixed, second, weights, (rows, high, wide), (high, 1), lower=False)
        for r in range(rows):
            while pattern < ends[start + r]:
                lines = lines_a[pattern * items_a :][:items_a]
                _multiply(first, 0, a, lines)
                terms = load8(first, 0) * load8(mixed, r * wide)
                for eight in range(1, wide >> 3):
                    terms += load8(first, 8 * eight) * load8(mixed, r * wide + 8 * eight)
                probability = summed(terms)
                for eight in range(wide >> 3):
                    at, pull = r * wide + 8 * eight, counts[pattern] / probability * load8(first, 8 * eight)
                    store(by_mixed, at, load8(by_mixed, at) + pull)
                    _count(a, lines, 8 * eight, pull * load8(mixed, at))
                total, pattern = total + counts[pattern] * math.log(probability), pattern + 1
        add_product(by_weight, second, by_mixed, (high, rows, wide), (1, high), lower=False)
        add_product(by_second, by_mixed, transposed, (rows, wide, high), (wide, 1), lower=False)
        for r in range(rows):
            lines = lines_b[(start + r) * items_b :][:items_b]
            for g in range(0, high, 8):
                _count(b, lines, g, load8(second, r * high + g) * load8(by_second, r * high + g))
    return total
