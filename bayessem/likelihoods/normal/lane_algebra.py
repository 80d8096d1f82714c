"""Linear algebra for eight cases at once. Each entry of a vector or a matrix has a lane for each case.

A symmetric matrix is its lower triangle, row by row.
"""

from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, inlined, leaf
from bayessem.kernels.lanes import Lanes, load1, summed
from bayessem.kernels.special import log
from bayessem.likelihoods.lines import add_to_line, line, set_line

PIVOTS_AT_ONCE = 4  # whose product has one logarithm, and cannot overflow


class Sparse(NamedTuple):
    """A matrix S that all the cases share, column by column."""

    starts: Ints  # of each column among the entries, and then their number
    rows: Ints  # of each entry


@inlined
def total(lanes: Floats, entry: int) -> float:
    return summed(line(lanes, entry))


@inlined
def in_triangle(i: int, j: int) -> int:
    return (max(i, j) * (max(i, j) + 1) >> 1) + min(i, j)


@leaf
def transposed_product(result: Floats, sparse: Sparse, entries: Floats, vector: Floats) -> None:
    """Fill in S' vector."""
    zero = 0.0 * line(vector, 0)
    for column in range(len(sparse.starts) - 1):
        product = zero
        for at in range(sparse.starts[column], sparse.starts[column + 1]):
            product += load1(entries, at) * line(vector, sparse.rows[at])
        set_line(result, column, product)


@leaf
def subtract_product(result: Floats, sparse: Sparse, entries: Floats, vector: Floats) -> None:
    """Subtract S vector."""
    for column in range(len(sparse.starts) - 1):
        factor = 0.0 - line(vector, column)
        for at in range(sparse.starts[column], sparse.starts[column + 1]):
            add_to_line(result, sparse.rows[at], load1(entries, at) * factor)


@leaf
def add_outer_product(sums: Floats, sparse: Sparse, left: Floats, right: Floats) -> None:
    """Add left right', at the entries that S has."""
    for column in range(len(sparse.starts) - 1):
        factor = line(right, column)
        for at in range(sparse.starts[column], sparse.starts[column + 1]):
            add_to_line(sums, at, line(left, sparse.rows[at]) * factor)


@leaf
def invert_symmetric(matrix: Floats, column: Floats, size: int) -> Lanes:
    """Invert positive definite matrices in place, and return their log determinants. `column` is room to work in.

    Sweeping on every pivot leaves the inverse's negative.
    """
    log_determinant = 0.0 * line(matrix, 0)
    pivots = log_determinant + 1.0
    for k in range(size):
        for i in range(size):
            set_line(column, i, line(matrix, in_triangle(i, k)))
        reciprocal, pivots, cell = 1.0 / line(column, k), pivots * line(column, k), 0
        if (k + 1) % PIVOTS_AT_ONCE == 0 or k + 1 == size:
            log_determinant, pivots = log_determinant + log(pivots), 0.0 * pivots + 1.0
        for i in range(size):
            weight = reciprocal * line(column, i)
            for j in range(i + 1):
                set_line(matrix, cell + j, line(matrix, cell + j) - weight * line(column, j))
            set_line(matrix, in_triangle(i, k), weight)
            cell += i + 1
        for i in range(k):  # the update of row k overwrote these
            set_line(matrix, in_triangle(i, k), reciprocal * line(column, i))
        set_line(matrix, in_triangle(k, k), 0.0 - reciprocal)
    for cell in range(in_triangle(size, 0)):
        set_line(matrix, cell, 0.0 - line(matrix, cell))
    return log_determinant
