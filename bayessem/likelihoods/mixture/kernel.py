"""The log of a sum over classes, eight cases at a time.

A class's term is linear in the case's statistics, plus what another kernel may add. That one is called twice for each
class: for its terms, and then for its gradient, with each case weighted by its probability of being in the class.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import call_at
from bayessem.kernels.jit import Ints, clear, kernel, leaf
from bayessem.kernels.lanes import if_less, load1, load8, store, summed
from bayessem.kernels.special import exp, log

CASES = 8
HEADER = 4  # the numbers of statistics, classes, batches and inner kernels
# For each inner kernel: where its moments, its two arrays of sizes and its data start, and the lengths of those data
# and of each batch in them. Its rule follows its batches.
ENTRIES = 6


@kernel
def mixture(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    """The data start with the inner kernel's address. Each batch then has its counts and its statistics."""
    weights, length = np.int64(sizes[0]) * sizes[1], CASES * np.int64(sizes[2])
    terms, by_weights, address = np.empty(sizes[1] * length), np.empty(CASES * weights), np.uint64(data[0])
    clear(terms)
    clear(by_weights)
    for k in range(sizes[3]):
        own = sizes[HEADER + ENTRIES * k :]
        rule = data[own[3] + np.int64(own[5]) * sizes[2] :]
        found, given = terms[k * length :], data[own[3] :]
        call_at(address, moments[own[0] :], found, sizes[own[1] :], given, rule, rule)
    total = _sum_over_classes(moments, by_weights, sizes, data[1:], terms)
    for j in range(weights):
        gradient[j] += summed(load8(by_weights, CASES * j))
    for k in range(sizes[3]):
        own = sizes[HEADER + ENTRIES * k :]
        weighted = data[own[3] : own[3] + own[4]].copy()  # as chains share the data
        for batch in range(sizes[2]):
            store(weighted, batch * own[5], load8(terms, k * length + CASES * batch))
        found, given = gradient[own[0] :], weighted
        call_at(address, moments[own[0] :], found, sizes[own[2] :], given, given, given)
    return total


@leaf
def _sum_over_classes(weights: Floats, by_weights: Floats, sizes: Ints, data: Floats, terms: Floats) -> float:
    """Replace the terms by each case's count times its probability of being in the class."""
    size, classes, length = np.int64(sizes[0]), np.int64(sizes[1]), CASES * np.int64(sizes[2])
    total = 0.0 * load8(data, 0)
    for at in range(0, length, CASES):
        counts, statistics = load8(data, at * (size + 1)), data[at * (size + 1) + CASES :]
        highest = 0.0 * counts - 1e300
        for k in range(classes):
            term = load8(terms, k * length + at)
            for j in range(size):
                term += load1(weights, k * size + j) * load8(statistics, CASES * j)
            store(terms, k * length + at, term)
            highest = if_less(highest, term, term, highest)
        mass = 0.0 * counts
        for k in range(classes):
            gap = load8(terms, k * length + at) - highest
            store(terms, k * length + at, if_less(gap, -700.0, 0.0, exp(if_less(gap, -700.0, -700.0, gap))))
            mass += load8(terms, k * length + at)
        total += counts * (highest + log(mass))
        mass = counts / mass
        for k in range(classes):
            share = load8(terms, k * length + at) * mass
            store(terms, k * length + at, share)
            for j in range(size):
                place = CASES * (k * size + j)
                store(by_weights, place, load8(by_weights, place) + share * load8(statistics, CASES * j))
    return summed(total)
