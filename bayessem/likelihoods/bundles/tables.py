"""The compiled work on a table of probabilities, for eight nodes of a grid or eight classes at a time.

Given the node or the class, answers are independent, so a case has the probability

    product over the items j of P(answer j) = product over the bundles b of T(answers to bundle b).

A table has a line of eight numbers for each answer to each item, then a line of ones for no answer, and then the lines
T, each of which is the product of two earlier ones. A second table of the same shape holds each line's expected count,
which is the derivative of the log-likelihood by the line's logarithm. A place is where a line starts in its table.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, load8, store

LANES = 8


@kernel
def in_cache_lines(length: int) -> Floats:
    """Return room in which no line of a table straddles two lines of the processor's cache."""
    room = np.empty(length + LANES)
    return room[-np.int64(room.ctypes.data >> 3) & (LANES - 1) :][:length]


@leaf
def fill_products(table: Floats, first_product: int, pairs: Ints) -> None:
    """Fill the lines from the place `first_product` on. `pairs` holds the places of each one's two factors."""
    for product in range(len(pairs) >> 1):
        left, right = load8(table, pairs[2 * product]), load8(table, pairs[2 * product + 1])
        store(table, first_product + LANES * product, left * right)


@inlined
def product_of(table: Floats, start: int, places: Ints, factor: Lanes) -> Lanes:
    """Return `factor` times a case's probability, from the table that begins at `start`."""
    for place in places:
        factor *= load8(table, start + place)
    return factor


@inlined
def add_to_counts(counts: Floats, start: int, places: Ints, posterior: Lanes) -> None:
    for place in places:
        store(counts, start + place, load8(counts, start + place) + posterior)


@leaf
def pass_counts_to_answers(counts: Floats, first_product: int, pairs: Ints) -> None:
    """Add each product's count to those of its two factors, so that the answers' lines hold their totals."""
    for product in range((len(pairs) >> 1) - 1, -1, -1):
        count = load8(counts, first_product + LANES * product)
        add_to_counts(counts, 0, pairs[2 * product : 2 * product + 2], count)
