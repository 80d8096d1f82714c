"""Compiler settings, and the little linear algebra that the kernels need.

The matrices are small, so plain loops beat calls into BLAS. There is no fast-math: reordered sums would let a
fresh and a cached compile give different draws for one seed.
"""

import math
from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numpy.typing import NDArray

type Floats = NDArray[np.float64]
type Ints = NDArray[np.int32]


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other compiled code calls."""
    return cast(F, numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)(function))


def leaf[F: Callable[..., Any]](function: F) -> F:
    """Likewise, for one that allocates nothing and so needs no reference counting."""
    return cast(
        F, numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)
    )


@leaf
def clear(vector: Floats) -> None:
    for j in range(len(vector)):
        vector[j] = 0.0


@leaf
def add_scaled(total: Floats, weight: float, vector: Floats) -> None:
    """Add to `total`. `vector` may be longer."""
    for j in range(len(total)):
        total[j] += weight * vector[j]


@leaf
def dot(left: Floats, right: Floats) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


@leaf
def add_product(
    total: Floats, left: Floats, right: Floats, rows: int, inner: int, columns: int, transposed: bool
) -> None:
    """Add left times right to `total`. Each is flat, row by row, and `left` may be stored transposed."""
    along, across = (rows, 1) if transposed else (1, inner)
    for i in range(rows):
        line = total[i * columns : (i + 1) * columns]
        for k in range(0, inner - 3, 4):
            at = i * across + k * along
            a, b, c, d = left[at], left[at + along], left[at + 2 * along], left[at + 3 * along]
            first, second = right[k * columns :], right[(k + 1) * columns :]
            third, fourth = right[(k + 2) * columns :], right[(k + 3) * columns :]
            for j in range(columns):
                line[j] += (a * first[j] + b * second[j]) + (c * third[j] + d * fourth[j])
        for k in range(inner - inner % 4, inner):
            weight, last = left[i * across + k * along], right[k * columns :]
            for j in range(columns):
                line[j] += weight * last[j]


@leaf
def invert(matrix: Floats, size: int) -> float:
    """Invert a positive definite matrix in place. Return its log determinant, or NaN if it is not definite."""
    log_determinant, product = 0.0, 1.0
    for k in range(size):
        pivot_line = matrix[k * size : (k + 1) * size]
        pivot = pivot_line[k]
        if not pivot > 0:
            return math.nan
        product *= pivot
        if not 1e-100 < product < 1e100:
            log_determinant, product = log_determinant + math.log(product), 1.0
        pivot_line[k] = 1.0
        reciprocal = 1 / pivot
        for j in range(size):
            pivot_line[j] *= reciprocal
        for i in range(size):
            line = matrix[i * size : (i + 1) * size]
            weight = line[k]
            if i != k:
                for j in range(size):
                    line[j] -= weight * pivot_line[j]
                line[k] = -weight * reciprocal
    return log_determinant + math.log(product)


@leaf
def unpack(matrix: Floats, triangle: Floats, size: int) -> None:
    """Fill a symmetric matrix from its lower triangle, stored row by row."""
    at = 0
    for i in range(size):
        for j in range(i + 1):
            matrix[i * size + j] = matrix[j * size + i] = triangle[at]
            at += 1


@leaf
def add_packed(triangle: Floats, weight: float, matrix: Floats, size: int) -> None:
    """Add a symmetric matrix's gradient to that of its lower triangle, whose off-diagonal entries count twice."""
    at = 0
    for i in range(size):
        for j in range(i):
            triangle[at + j] += weight * (matrix[i * size + j] + matrix[j * size + i])
        triangle[at + i] += weight * matrix[i * size + i]
        at += i + 1
