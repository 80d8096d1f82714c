"""The linear algebra that the kernels need. The matrices are too small to repay a call into BLAS.

A matrix is flat, row by row, and zeros pad each row to a `width` that is a multiple of four.
"""

import math
from collections.abc import Callable
from typing import Any

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined, leaf
from bayessem.kernels.lanes import load1, load4, load8, store, summed

type Shape = tuple[int, int, int]  # of a product: its rows, the terms in each entry, and its width


@inlined
def padded(size: int) -> int:
    """Round up to a multiple of four."""
    return (size + 3) & -4


@inlined
def add_row(total: Floats, at: int, weight: float, matrix: Floats, start: int, width: int) -> None:
    """Add a multiple of the row at `start` to the row at `at`."""
    for j in range(width >> 2):
        store(total, at + 4 * j, load4(total, at + 4 * j) + weight * load4(matrix, start + 4 * j))


@inlined
def dot(vector: Floats, matrix: Floats, start: int, width: int) -> float:
    """Return the vector times the row at `start`."""
    total = load4(vector, 0) * load4(matrix, start)
    for j in range(1, width >> 2):
        total += load4(vector, 4 * j) * load4(matrix, start + 4 * j)
    return summed(total)


def _strip_product(load: Any) -> Callable[..., None]:
    """Return the product for a strip of as many columns as `load` reads. Four rows at a time stay in registers."""

    @inlined
    def add_strip(
        total: Floats, left: Floats, right: Floats, shape: Shape, strides: tuple[int, int], first: int, column: int
    ) -> None:
        (rows, inner, width), (down, along) = shape, strides
        for i in range(first, rows, 4):
            j, k, m = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)  # the last row may repeat
            a, b = load(total, i * width + column), load(total, j * width + column)
            c, d = load(total, k * width + column), load(total, m * width + column)
            for step in range(inner):
                line, at = load(right, step * width + column), step * along
                a, b = a + load1(left, i * down + at) * line, b + load1(left, j * down + at) * line
                c, d = c + load1(left, k * down + at) * line, d + load1(left, m * down + at) * line
            store(total, i * width + column, a)
            store(total, j * width + column, b)
            store(total, k * width + column, c)
            store(total, m * width + column, d)

    return add_strip


_add_wide_strip, _add_narrow_strip = _strip_product(load8), _strip_product(load4)


@leaf
def add_product(
    total: Floats, left: Floats, right: Floats, shape: Shape, strides: tuple[int, int], lower: bool
) -> None:
    """Add left times right to `total`, or at least its `lower` triangle.

    The strides lead to the next row and column of `left`, so it can be transposed.
    """
    _, _, width = shape
    for column in range(0, width, 8):
        first_row = column if lower else 0
        if column + 8 <= width:
            _add_wide_strip(total, left, right, shape, strides, first_row, column)
        else:
            _add_narrow_strip(total, left, right, shape, strides, first_row, column)


@leaf
def invert(matrix: Floats, size: int, width: int) -> float:
    """Invert a positive definite matrix in place. Return its log determinant, or NaN if it is not definite.

    This is Gauss-Jordan elimination, in which the other rows take four pivots in one pass.
    """
    log_determinant, product = 0.0, 1.0
    for first in range(0, size, 4):
        end = min(first + 4, size)
        for k in range(first, end):
            pivot = load1(matrix, k * width + k)
            if not pivot > 0:
                return math.nan
            product *= pivot
            if not 1e-100 < product < 1e100:
                log_determinant, product = log_determinant + math.log(product), 1.0
            _eliminate(matrix, k, 1 / pivot, first, end, width)
        row_a, row_b = first * width, min(first + 1, end - 1) * width  # the pivots' rows, of which the last may repeat
        row_c, row_d = min(first + 2, end - 1) * width, (end - 1) * width
        for i in range(size):
            if not first <= i < end:
                at = i * width + first
                a, b, c, d = load1(matrix, at), load1(matrix, at + 1), load1(matrix, at + 2), load1(matrix, at + 3)
                store(matrix, at, 0.0 * load4(matrix, at))
                for four in range(width >> 2):
                    j = 4 * four
                    line = load4(matrix, i * width + j) - a * load4(matrix, row_a + j)
                    line = line - b * load4(matrix, row_b + j) - c * load4(matrix, row_c + j)
                    store(matrix, i * width + j, line - d * load4(matrix, row_d + j))
    return log_determinant + math.log(product)


@inlined
def _eliminate(matrix: Floats, k: int, reciprocal: float, first: int, end: int, width: int) -> None:
    """Apply pivot k to the rows from `first` to `end`."""
    for i in range(first, end):
        if i != k:
            weight = -reciprocal * load1(matrix, i * width + k)
            add_row(matrix, i * width, weight, matrix, k * width, width)
            store(matrix, i * width + k, weight)
    for j in range(width >> 2):
        store(matrix, k * width + 4 * j, reciprocal * load4(matrix, k * width + 4 * j))
    store(matrix, k * width + k, reciprocal)


@leaf
def pad(matrix: Floats, plain: Floats, rows: int, columns: int, width: int) -> None:
    """Fill a matrix from one that has no padding."""
    for i in range(rows):
        for j in range(columns):
            store(matrix, i * width + j, load1(plain, i * columns + j))


@leaf
def add_unpadded(plain: Floats, weight: float, matrix: Floats, rows: int, columns: int, width: int) -> None:
    """Add a multiple of a matrix to one that has no padding."""
    for i in range(rows):
        for j in range(columns):
            plain[i * columns + j] += weight * load1(matrix, i * width + j)


@leaf
def unpack(matrix: Floats, triangle: Floats, size: int, width: int) -> None:
    """Fill a symmetric matrix from its lower triangle, stored row by row."""
    at = 0
    for i in range(size):
        for j in range(i + 1):
            store(matrix, i * width + j, load1(triangle, at + j))
            store(matrix, j * width + i, load1(triangle, at + j))
        at += i + 1


@leaf
def add_half_packed(triangle: Floats, matrix: Floats, size: int, width: int) -> None:
    """Add half a symmetric matrix's gradient to that of its lower triangle, whose off-diagonal entries count twice."""
    at = 0
    for i in range(size):
        for j in range(i + 1):
            store(triangle, at + j, load1(triangle, at + j) + (1.0 if j < i else 0.5) * load1(matrix, i * width + j))
        at += i + 1
