"""Small matrices for sixteen clusters at a time. Each entry is a vector over the clusters, its lanes."""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined, leaf
from bayessem.kernels.lanes import Lanes, if_less, load16, root, store

LANES = 16

type Strides = tuple[int, int]  # to a matrix's next row, and to its next column


@inlined
def batch_count(clusters: int) -> int:
    return (clusters + LANES - 1) // LANES


@inlined
def entry(columns: int, row: int, column: int) -> int:
    """Return where an entry's first lane is in its matrix."""
    return (row * columns + column) * LANES


@inlined
def lower_entry(row: int, column: int) -> int:
    """The same for a lower triangle, stored row by row. That of `size` rows ends at `lower_entry(size, 0)`."""
    return ((row * (row + 1) >> 1) + column) * LANES


@inlined
def symmetric_entry(row: int, column: int) -> int:
    return lower_entry(max(row, column), min(row, column))


@inlined
def in_each_lane(value: float, any_matrix: Floats) -> Lanes:
    """The matrix only lends its type of vector."""
    lanes = load16(any_matrix, 0)
    return if_less(lanes, lanes, value, value)


@inlined
def increase(matrix: Floats, at: int, amount: Lanes) -> None:
    store(matrix, at, load16(matrix, at) + amount)


@inlined
def inner(left: Floats, left_at: int, left_step: int, right: Floats, at: int, step: int, terms: int) -> Lanes:
    """Return the sum of so many products of entries, each factor from its start onwards."""
    total = in_each_lane(0.0, left)
    for k in range(terms):
        total += load16(left, left_at + k * left_step) * load16(right, at + k * step)
    return total


@leaf
def factor(matrix: Floats, size: int, rows: int, columns: int, least: float) -> None:
    """Replace the leading square of this size by its Cholesky factor L, and each later row x by the y in Ly = x.

    No pivot falls below the share `least` of its diagonal entry.
    """
    for k in range(size):
        row_k, diagonal = entry(columns, k, 0), load16(matrix, entry(columns, k, k))
        pivot = diagonal - inner(matrix, row_k, LANES, matrix, row_k, LANES, k)
        if least:
            floor = least * diagonal + 1e-100
            pivot = if_less(pivot, floor, floor, pivot)
        store(matrix, entry(columns, k, k), root(pivot))
        reciprocal = 1.0 / root(pivot)
        for i in range(k + 1, rows):
            earlier = inner(matrix, entry(columns, i, 0), LANES, matrix, row_k, LANES, k)
            store(matrix, entry(columns, i, k), (load16(matrix, entry(columns, i, k)) - earlier) * reciprocal)


@leaf
def add_product(
    total: Floats,
    weight: float,
    left: Floats,
    left_strides: Strides,
    right: Floats,
    right_strides: Strides,
    shape: tuple[int, int, int],
    row: int,
) -> None:
    """Add a multiple of left times right. `shape` holds the product's rows, each entry's terms, and its columns."""
    rows, terms, columns = shape
    (left_down, left_along), (right_down, right_along) = left_strides, right_strides
    for i in range(rows):
        for j in range(columns):
            value = inner(left, i * left_down, left_along, right, j * right_along, right_down, terms)
            increase(total, i * row + j * LANES, weight * value)


@inlined
def add(total: Floats, other: Floats, rows: int, columns: int, row: int) -> None:
    for i in range(rows):
        for at in range(i * row, i * row + columns * LANES, LANES):
            increase(total, at, load16(other, at))
