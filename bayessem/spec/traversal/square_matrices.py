"""Small matrices as lists of rows, in any arithmetic. An entry that is the plain number 0 costs nothing."""

from collections.abc import Sequence
from typing import Any

type Matrix = list[list[Any]]


def product(left: Matrix, right: Matrix) -> Matrix:
    return [[_dot(row, column) for column in zip(*right, strict=True)] for row in left]


def symmetric_product(left: Matrix, right: Matrix) -> Matrix:
    """Return left right', which is known to be symmetric."""
    return mirrored([[_dot(row, other) for other in right[: i + 1]] for i, row in enumerate(left)])


def mirrored(lower: Matrix) -> Matrix:
    """Return the symmetric matrix with this lower triangle."""
    return [[lower[max(i, j)][min(i, j)] for j in range(len(lower))] for i in range(len(lower))]


def matrix_sum(left: Matrix, right: Matrix) -> Matrix:
    return [[a + b for a, b in zip(*rows, strict=True)] for rows in zip(left, right, strict=True)]


def scaled(matrix: Matrix, factor: Any) -> Matrix:
    return [[0.0 if is_zero(entry) else entry * factor for entry in row] for row in matrix]


def transposed(matrix: Matrix) -> Matrix:
    return [list(column) for column in zip(*matrix, strict=True)]


def part_of(matrix: Matrix, places: Sequence[int]) -> Matrix:
    return [[matrix[i][j] for j in places] for i in places]


def diagonal_matrix(entries: Sequence[Any]) -> Matrix:
    return [[entry if i == j else 0.0 for j in range(len(entries))] for i, entry in enumerate(entries)]


def _dot(row: Sequence[Any], column: Sequence[Any]) -> Any:
    return sum((a * b for a, b in zip(row, column, strict=True) if not (is_zero(a) or is_zero(b))), 0.0)


def is_zero(value: Any) -> bool:
    return isinstance(value, int | float) and value == 0
