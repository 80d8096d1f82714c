"""One factor's grid, on which probit or logit items are integrated by the trapezoid rule.

With the weights w of the nodes x, a pattern of answers has the probability

    sum over the nodes of w(x) a(x),    where a is the product of the answers' probabilities.

The products come from tables for bundles of items (`likelihoods/bundles`). The gradient follows from the posterior
counts of each category at each node, as in the EM algorithm of Bock and Aitkin (1981).

The rule errs by about 2 exp(-2 pi² s² / h²) on a peak with SD s, so the spacing h follows a lower bound on s. The
terms w a are log-concave in x, so those beyond a negligible one on either side of the peak are negligible too. Each
pattern visits only that window of nodes. It starts from the window of the pattern before, so similar ones come in turn.
"""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1, load8, store, summed
from bayessem.kernels.special import log, logistic_masses, normal_masses
from bayessem.likelihoods.bundles.tables import LANES, fill_products, in_cache_lines, pass_counts_to_answers, product_of

REACH, REACH_STEP = 6.0, 0.5
SPACING = 1.15  # h / s, for an error under 1e-6
MOST_NODES = 256
NEGLIGIBLE = 1e-8  # the share of a pattern's probability at a window's last node; a finer grid lowers it
_LEAST_PROBABILITY = 1e-200  # of an answer. A pattern near this floor, which is not concave, visits every node.

type Window = tuple[int, int]  # its first block of eight nodes, and the one after its last


class Task(IntEnum):
    GRADIENT = 0
    TERMS = 1  # `by_u` gets each pattern's log-likelihood, and there is no gradient
    SCORES = 2  # for one factor: `u` holds the (pattern, item) answers, and `gradient` has a row for each pattern


class Header(NamedTuple):
    """The start of a grid's sizes. Its data start with the patterns' counts, which zeros pad to a multiple of eight."""

    task: int
    fineness: int  # two steps halve the spacing, and each step adds to the reach
    is_logit: int
    patterns: int
    covariates: int  # of a single factor


class AxisSizes(NamedTuple):
    """Each item's number of thresholds follows it, then the products' pairs of places, and then each row's places.

    The axis's moments are the factor's SD, and then each item's slope and thresholds.
    """

    items: int
    answers: int  # the categories of all items
    products: int
    bundles: int
    rows: int  # of answers


class Axis(NamedTuple):
    """The nodes are in the factor's SDs. Each block of eight has a table of `table_length` in the last three arrays."""

    cuts: Ints
    pairs: Ints
    places: Ints  # (row, bundle)
    first_product: int
    table_length: int
    negligible: float
    nodes: Floats
    probabilities: Floats
    expected: Floats  # the posterior counts
    densities: Floats  # at each category's upper end; its tables end before the products


@inlined
def sizes_length(sizes: AxisSizes) -> int:
    return len(sizes) + sizes.items + 2 * sizes.products + sizes.rows * sizes.bundles


@inlined
def density_of(header: Header) -> float:
    """Return the nodes in a unit of length, as a multiple of the coarsest grid's."""
    return math.exp(0.5 * math.log(2) * header.fineness)


@inlined
def reach_of(header: Header) -> float:
    return REACH + REACH_STEP * header.fineness


@leaf
def node_count(header: Header, items: Any, cuts: Any, sd: float, prior_precision: float, length: float) -> int:
    """Return a multiple of eight, from an upper bound on the factor's posterior precision.

    For a slope of 1, a log probability curves by at most 1 under a probit, and under a logit by 1/4 for each of its
    finite ends. A logit's poles ask for more nodes than that where few items are steep.
    """
    curvature = steepest = 0.0
    line = 0
    for count in cuts:
        square = (items[line] * sd) ** 2
        curvature += square * (0.25 * min(count, 2) if header.is_logit else 1.0)
        if header.is_logit and count == 1:
            steepest = max(steepest, square)
        line += count + 1
    needed = length / SPACING * math.sqrt(prior_precision + curvature + min(0.75 * steepest, curvature))
    return LANES * int(density_of(header) * (needed if needed < MOST_NODES else MOST_NODES - 1) / LANES + 1)


@kernel
def axis_for(
    header: Header, sizes: AxisSizes, tables: Ints, items: Floats, sd: float, precision: float, low: float, high: float
) -> Axis:
    """Return the tabulated axis from `low` to `high`. `tables` follow the sizes, and `precision` is the prior's."""
    cuts, pairs = tables[: sizes.items], tables[sizes.items :][: 2 * sizes.products]
    count = node_count(header, items, cuts, sd, precision, high - low)
    first_product, blocks = LANES * (sizes.answers + 1), count // LANES
    table_length = first_product + LANES * sizes.products
    axis = Axis(
        cuts=cuts,
        pairs=pairs,
        places=tables[sizes.items + len(pairs) :][: sizes.rows * sizes.bundles].reshape(sizes.rows, sizes.bundles),
        first_product=first_product,
        table_length=table_length,
        negligible=NEGLIGIBLE * math.exp(-2.0 * header.fineness),
        nodes=np.empty(count),
        probabilities=in_cache_lines(blocks * table_length),
        expected=in_cache_lines(blocks * table_length),
        densities=np.empty(blocks * first_product),
    )
    for node in range(count):
        axis.nodes[node] = low + (high - low) * node / (count - 1)
    clear(axis.expected)
    for block in range(blocks):
        _tabulate(axis, block, items, sd, header.is_logit > 0)
    return axis


@leaf
def _tabulate(axis: Axis, block: int, items: Floats, sd: float, is_logit: bool) -> None:
    """Each probability is a difference of the smaller tails, which have the digits."""
    table, densities = axis.probabilities[block * axis.table_length :], axis.densities[block * axis.first_product :]
    factor, line = sd * load8(axis.nodes, LANES * block), 0
    for cuts in axis.cuts:
        low, low_rest = 0.0 * factor, 0.0 * factor + 1.0
        for k in range(cuts):
            end = items[line + 1 + k] - items[line] * factor
            high, high_rest, density = logistic_masses(end) if is_logit else normal_masses(end)
            store(table, LANES * (line + k), _positive(if_less(high, 0.5, high - low, low_rest - high_rest)))
            store(densities, LANES * (line + k), density)
            low, low_rest = high, high_rest
        store(table, LANES * (line + cuts), _positive(low_rest))
        store(densities, LANES * (line + cuts), 0.0 * factor)
        line += cuts + 1
    store(table, LANES * line, 0.0 * factor + 1.0)
    fill_products(table, axis.first_product, axis.pairs)


@inlined
def _positive(probability: Lanes) -> Lanes:
    return if_less(probability, _LEAST_PROBABILITY, _LEAST_PROBABILITY, probability)


@inlined
def probability_of(axis: Axis, places: Ints, block: int, factor: Lanes) -> Lanes:
    """Return `factor` times the probability of some answers, at a block's nodes."""
    return product_of(axis.probabilities, block * axis.table_length, places, factor)


def window_search(terms_at: Any) -> Any:
    """Return the function that finds a pattern's window and probability, and leaves its terms w a in `terms`.

    `terms_at(axis, places, weights, block)` returns a block's terms, given whatever `weights` are.
    """

    @inlined
    def search(axis: Axis, places: Ints, weights: Any, terms: Floats, window: Window) -> tuple[Window, float]:
        (first, end), blocks = window, len(axis.nodes) >> 3
        while True:
            total = 0.0 * load8(axis.nodes, 0)
            for block in range(first, end):
                block_terms = terms_at(axis, places, weights, block)
                store(terms, LANES * block, block_terms)
                total += block_terms
            probability = summed(total)
            least = axis.negligible * probability - 1e10 * _LEAST_PROBABILITY
            needs_lower = first > 0 and load1(terms, LANES * first) > least
            needs_higher = end < blocks and load1(terms, LANES * end - 1) > least
            if not (needs_lower or needs_higher):
                break
            first, end = (first - needs_lower, end + needs_higher) if least > 0 else (0, blocks)
        # A block at either end is dropped for the next pattern if this one could have done without it.
        if end - first > 1 and load1(terms, LANES * first + LANES) < 0.01 * least:
            first += 1
        if end - first > 1 and load1(terms, LANES * end - LANES - 1) < 0.01 * least:
            end -= 1
        return (first, end), probability

    return search


@leaf
def log_likelihood(header: Header, probabilities: Floats, counts: Floats, terms: Floats) -> float:
    """Return the sum of the patterns' weighted logarithms, and write these to `terms` if that is the task."""
    for spare in range(header.patterns, len(probabilities)):
        probabilities[spare] = 1.0
    total = 0.0 * load8(counts, 0)
    for at in range(0, len(probabilities), LANES):
        logs = log(load8(probabilities, at))
        total += load8(counts, at) * logs
        if header.task == Task.TERMS.value:
            store(terms, at, logs)
    return summed(total)


@leaf
def differentiate_items(axis: Axis, items: Floats, by_items: Floats, sd: float) -> float:
    """Add to the gradient by the items' slopes and thresholds, and return the derivative by the SD.

    A threshold moves mass between the two categories beside it, and the slope moves all thresholds.
    """
    by_sd = 0.0
    for block in range(len(axis.nodes) >> 3):
        table, expected = axis.probabilities[block * axis.table_length :], axis.expected[block * axis.table_length :]
        pass_counts_to_answers(expected, axis.first_product, axis.pairs)
        line = 0
        for cuts in axis.cuts:
            below = load8(expected, LANES * line) / load8(table, LANES * line)
            by_mean = 0.0 * below
            for k in range(line + 1, line + 1 + cuts):
                above = load8(expected, LANES * k) / load8(table, LANES * k)
                by_threshold = (below - above) * load8(axis.densities, block * axis.first_product + LANES * (k - 1))
                by_items[k] += summed(by_threshold)
                below, by_mean = above, by_mean - by_threshold
            by_standard_slope = summed(by_mean * load8(axis.nodes, LANES * block))
            by_items[line] += by_standard_slope * sd
            by_sd += by_standard_slope * items[line]
            line += cuts + 1
    return by_sd


@leaf
def differentiate_answers(
    axis: Axis, answers: Floats, posterior: Floats, window: Window, items: Floats, by_items: Floats, sd: float
) -> float:
    """Do the same for one pattern, from its answers and the nodes' posterior probabilities."""
    by_sd, line = 0.0, 0
    for item, cuts in enumerate(axis.cuts):
        if answers[item] >= 0:
            answer = int(answers[item])
            # An infinite end has the density 0, which the last category's line holds.
            upper, lower = LANES * (line + answer), LANES * (line + (answer - 1 if answer else cuts))
            by_upper = by_lower = by_slope = 0.0 * load8(axis.nodes, 0)
            for block in range(window[0], window[1]):
                ratio = load8(posterior, LANES * block) / load8(axis.probabilities, block * axis.table_length + upper)
                gain = ratio * load8(axis.densities, block * axis.first_product + upper)
                loss = ratio * load8(axis.densities, block * axis.first_product + lower)
                by_upper, by_lower = by_upper + gain, by_lower - loss
                by_slope += (loss - gain) * load8(axis.nodes, LANES * block)
            by_items[line + min(answer + 1, cuts)] += summed(by_upper)
            by_items[line + answer] += summed(by_lower)
            by_items[line] += summed(by_slope) * sd
            by_sd += summed(by_slope) * items[line]
        line += cuts + 1
    return by_sd
