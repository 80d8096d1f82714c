"""Two stages of a sum over the clusters' classes: sparse sums, and a level's kernel with weights from the state.

The gradient of a sum over classes is that of each class's terms, times the class's posterior probability (Fisher's
identity). That probability differs between the clusters, and follows the parameters.
"""

from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import address_of, call_at
from bayessem.kernels.jit import Ints, kernel
from bayessem.kernels.lanes import load1
from bayessem.kernels.layouts import read_record
from bayessem.likelihoods.general.instructions import add_one, entry
from bayessem.likelihoods.general.program import Call, Indices


class _Header(NamedTuple):
    """It is followed by the weights' places in the inner call's data, their addresses, and the inner call's sizes."""

    units: int
    data_length: int


_HEADER_LENGTH = len(_Header._fields)
_FIRST_DATUM = 2  # after the inner kernel's address, and what is added to each weight


def with_weights_from_state(call: Call, places: Indices, addresses: Indices, added: float = 0.0) -> Call:
    """Return the call in which the weights at these `places` of its data are the state's at these `addresses`."""
    sizes = np.concatenate([_Header(len(places), len(call.data)), places, addresses, call.sizes]).astype(np.int32)
    return Call(sizes, np.concatenate([[address_of(call.kernel), added], call.data]), call.cost, weighted_units)


@kernel
def weighted_units(
    moments: Floats, gradient: Floats, sizes: Ints, data: Floats, state: Floats, written: Floats
) -> float:
    header = read_record(_Header, sizes)
    places, addresses = sizes[_HEADER_LENGTH:], sizes[_HEADER_LENGTH + header.units :]
    weighted = data[_FIRST_DATUM : _FIRST_DATUM + header.data_length].copy()  # as the chains share the data
    for unit in range(header.units):
        weighted[places[unit]] = state[addresses[unit]] + data[1]
    return call_at(np.uint64(data[0]), moments, gradient, addresses[header.units :], weighted, state, written)


def sparse_sum(targets: Indices, sources: Indices) -> Call:
    """Return the call that adds the state's number at each source to what is written at its target.

    A pair that recurs is taken once, with its count. In the sources' order, few additions wait for the one before.
    """
    pairs, counts = np.unique(sources * (targets.max() + 1) + targets, return_counts=True)
    sources, targets = np.divmod(pairs, targets.max() + 1)
    sizes = np.concatenate([[len(counts)], targets, sources]).astype(np.int32)
    return Call(sizes, np.asarray(counts, dtype=float), 2 * len(counts), sparse_sums)


@kernel
def sparse_sums(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, state: Floats, written: Floats) -> float:
    length = sizes[0]
    targets, sources = sizes[1:], sizes[1 + length :]
    for k in range(length):
        add_one(written, entry(targets, k), data[k] * load1(state, entry(sources, k)))
    return 0.0
