"""The log of a sum over classes, eight cases at a time.

For case i with the count n_i and the statistics s_i, and for class k with the weights b_k,

    log-likelihood = sum over i of n_i log(sum over k of exp(t_ik)),    where t_ik = b_k' s_i + l_ik.

Its gradient is the sum of n_i r_ik times the gradient of t_ik, where r_ik is the case's posterior probability of the
class (Fisher's identity). Other kernels may supply the terms l. Each of these summands is called twice: for its terms,
and then for its gradient, with n_i r_ik as the cases' weights.
"""

from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import call_at
from bayessem.kernels.jit import Ints, clear, kernel, leaf
from bayessem.kernels.lanes import if_less, load1, load8, store, summed
from bayessem.kernels.layouts import read_record
from bayessem.kernels.special import log, share_from_log

CASES = 8
_PADDING = 64  # a summand may write terms for so many cases beyond its last


class Header(NamedTuple):
    """An `Entry` for each summand follows it in the sizes.

    The moments start with each class's weights, and the data with each batch's counts and statistics.
    """

    statistics: int
    classes: int
    batches: int
    summands: int


class Entry(NamedTuple):
    """Where a summand's arguments are among the moments, the sizes and the data."""

    latent_class: int
    moments_start: int
    moments_end: int
    sizes_start: int  # of its sizes for the terms, its sizes for the gradient, its cases, and their weights' places
    sizes_length: int  # of each of the first two
    cases: int
    data_start: int  # its kernel's address stands just before
    data_end: int


ENTRY_LENGTH = len(Entry._fields)


@kernel
def mixture(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    header = read_record(Header, sizes)
    weights, length = header.statistics * header.classes, CASES * header.batches
    terms, by_weights = np.empty(header.classes * length), np.empty(CASES * weights)
    clear(terms)
    clear(by_weights)
    for number in range(header.summands):
        entry = read_record(Entry, sizes[len(header) + ENTRY_LENGTH * number :])
        _fill_terms(entry, moments, sizes, data, terms[entry.latent_class * length :])
    total = _sum_over_classes(header, moments, by_weights, data, terms)
    for j in range(weights):
        gradient[j] += summed(load8(by_weights, CASES * j))
    for number in range(header.summands):
        entry = read_record(Entry, sizes[len(header) + ENTRY_LENGTH * number :])
        _add_gradient(entry, moments, gradient, sizes, data, terms[entry.latent_class * length :])
    return total


@kernel
def _fill_terms(entry: Entry, moments: Floats, sizes: Ints, data: Floats, terms: Floats) -> None:
    address, written = np.uint64(data[entry.data_start - 1]), np.empty(entry.cases + _PADDING)
    clear(written)
    inputs, tables = moments[entry.moments_start : entry.moments_end], sizes[entry.sizes_start :]
    its_data = data[entry.data_start : entry.data_end]
    call_at(address, inputs, written, tables[: entry.sizes_length], its_data, written[:0], written)
    cases = tables[2 * entry.sizes_length :]
    for j in range(entry.cases):
        terms[cases[j]] = written[j]


@kernel
def _add_gradient(entry: Entry, moments: Floats, gradient: Floats, sizes: Ints, data: Floats, shares: Floats) -> None:
    address, tables = np.uint64(data[entry.data_start - 1]), sizes[entry.sizes_start + entry.sizes_length :]
    weighted = data[entry.data_start : entry.data_end].copy()  # as the chains share the data
    cases, weight_places = tables[entry.sizes_length :], tables[entry.sizes_length + entry.cases :]
    for j in range(entry.cases):
        weighted[weight_places[j]] = shares[cases[j]]
    inputs, by_inputs = moments[entry.moments_start : entry.moments_end], gradient[entry.moments_start :]
    call_at(address, inputs, by_inputs, tables[: entry.sizes_length], weighted, weighted[:0], weighted[:0])


@leaf
def _sum_over_classes(header: Header, weights: Floats, by_weights: Floats, data: Floats, terms: Floats) -> float:
    """Replace the terms l by the shares n r, and add to the gradient by the weights."""
    size, classes, length = header.statistics, header.classes, CASES * header.batches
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
            store(terms, k * length + at, share_from_log(load8(terms, k * length + at) - highest))
            mass += load8(terms, k * length + at)
        total += counts * (highest + log(mass))
        per_mass = counts / mass
        for k in range(classes):
            share = load8(terms, k * length + at) * per_mass
            store(terms, k * length + at, share)
            for j in range(size):
                place = CASES * (k * size + j)
                store(by_weights, place, load8(by_weights, place) + share * load8(statistics, CASES * j))
    return summed(total)
