"""Linear algebra for eight cases at once. Each entry of a vector or a matrix has a lane for each case.

A symmetric matrix is its lower triangle, row by row.
"""

from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.lanes import Lanes, load1, load8, store, summed
from bayessem.kernels.special import log

LANES = 8
PIVOTS_AT_ONCE = 4  # whose product has one logarithm, and cannot overflow


class Sparse(NamedTuple):
    """A matrix S that all the cases share, column by column."""

    starts: Ints  # of each column among the entries, and then their number
    rows: Ints  # of each entry


@inlined
def get(lanes: Floats, entry: int) -> Lanes:
    return load8(lanes, LANES * entry)


@inlined
def put(lanes: Floats, entry: int, value: Lanes) -> None:
    store(lanes, LANES * entry, value)


@inlined
def add(lanes: Floats, entry: int, term: Lanes) -> None:
    put(lanes, entry, get(lanes, entry) + term)


@inlined
def total(lanes: Floats, entry: int) -> float:
    return summed(get(lanes, entry))


@inlined
def in_triangle(i: int, j: int) -> int:
    return (max(i, j) * (max(i, j) + 1) >> 1) + min(i, j)


@leaf
def transposed_product(result: Floats, sparse: Sparse, entries: Floats, vector: Floats) -> None:
    """Fill in S' vector."""
    zero = 0.0 * get(vector, 0)
    for column in range(len(sparse.starts) - 1):
        product = zero
        for at in range(sparse.starts[column], sparse.starts[column + 1]):
            product += load1(entries, at) * get(vector, sparse.rows[at])
        put(result, column, product)


@leaf
def subtract_product(result: Floats, sparse: Sparse, entries: Floats, vector: Floats) -> None:
    """Subtract S vector."""
    for column in range(len(sparse.starts) - 1):
        factor = 0.0 - get(vector, column)
        for at in range(sparse.starts[column], sparse.starts[column + 1]):
            add(result, sparse.rows[at], load1(entries, at) * factor)


@leaf
def add_outer_product(sums: Floats, sparse: Sparse, left: Floats, right: Floats) -> None:
    """Add left right', at the entries that S has."""
    for column in range(len(sparse.starts) - 1):
        factor = get(right, column)
        for at in range(sparse.starts[column], sparse.starts[column + 1]):
            add(sums, at, get(left, sparse.rows[at]) * factor)


@leaf
def invert_symmetric(matrix: Floats, column: Floats, size: int) -> Lanes:
    """Invert positive definite matrices in place, and return their log determinants. `column` is room to work in.

    Sweeping on every pivot leaves the inverse's negative.
    """
    log_determinant = 0.0 * get(matrix, 0)
    pivots = log_determinant + 1.0
    for k in range(size):
        for i in range(size):
            put(column, i, get(matrix, in_triangle(i, k)))
        reciprocal, pivots, cell = 1.0 / get(column, k), pivots * get(column, k), 0
        if (k + 1) % PIVOTS_AT_ONCE == 0 or k + 1 == size:
            log_determinant, pivots = log_determinant + log(pivots), 0.0 * pivots + 1.0
        for i in range(size):
            weight = reciprocal * get(column, i)
            for j in range(i + 1):
                put(matrix, cell + j, get(matrix, cell + j) - weight * get(column, j))
            put(matrix, in_triangle(i, k), weight)
            cell += i + 1
        for i in range(k):  # the update of row k overwrote these
            put(matrix, in_triangle(i, k), reciprocal * get(column, i))
        put(matrix, in_triangle(k, k), 0.0 - reciprocal)
    for cell in range(in_triangle(size, 0)):
        put(matrix, cell, 0.0 - get(matrix, cell))
    return log_determinant
