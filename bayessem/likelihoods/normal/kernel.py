"""The normal log-likelihood of cases with a linear mean, from their sufficient statistics.

With K the inverse of the covariance and W the scatter of the residuals, the log-likelihood is
(n log|K| - tr(K W)) / 2, and its gradient in the covariance is (K W K - n K) / 2. With missing values, W is replaced by
its expectation given the observed ones. That needs only the block of K for a pattern's missing variables.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, kernel, leaf
from bayessem.kernels.lanes import load1, load4, store
from bayessem.kernels.matrices import (
    add_half_packed,
    add_product,
    add_row,
    add_unpadded,
    dot,
    invert,
    pad,
    padded,
    unpack,
)


@kernel
def normal(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    """The arguments are laid out as `statistics.py` describes."""
    p, q, rows, n = sizes[0], sizes[1], sizes[2], sizes[3]
    width = padded(p)
    square, triangle = p * width, p * (p + 1) // 2
    work = np.empty((4 * p + 3 * q + 2) * width)
    clear(work)
    precision, scatter, product, spare = work, work[square:], work[2 * square :], work[3 * square : 4 * square]
    slopes, cross, errors = work[4 * square :], work[4 * square + q * width :], work[4 * square + 2 * q * width :]
    design, outcomes = data[square:], data[square + rows * q :]

    unpack(precision, moments, p, width)
    deviance = n * invert(precision, p, width)
    pad(slopes, moments[triangle:], q, p, width)
    add_row(errors, 0, -1.0, outcomes, 0, rows * width)
    add_product(errors, design, slopes, (rows, q, width), (q, 1), lower=False)
    add_row(scatter, 0, 1.0, data, 0, square)
    add_product(scatter, errors, errors, (p, rows, width), (1, width), lower=False)
    add_product(cross, design, errors, (q, rows, width), (1, q), lower=False)
    if sizes[4]:
        incomplete = outcomes[rows * width :]
        deviance += _add_missing(precision, slopes, scatter, cross, sizes, incomplete, product, spare, errors)
        clear(work[2 * square : 4 * square])

    add_product(product, precision, scatter, (p, p, width), (width, 1), lower=False)
    for i in range(p):
        deviance += product[i * width + i]
        product[i * width + i] -= n
    add_product(spare, product, precision, (p, p, width), (width, 1), lower=True)
    add_half_packed(gradient, spare, p, width)
    clear(errors)
    add_product(errors, cross, precision, (q, p, width), (width, 1), lower=False)
    add_unpadded(gradient[triangle:], -1.0, errors, q, p, width)
    return -0.5 * deviance


@leaf
def _add_missing(
    precision: Floats,
    slopes: Floats,
    scatter: Floats,
    cross: Floats,
    sizes: Ints,
    data: Floats,
    change: Floats,
    block: Floats,
    work: Floats,
) -> float:
    """Correct the scatter and the cross-products for each missing-data pattern. Return the change in deviance."""
    p, q, at, row, deviance = sizes[0], sizes[1], 5, 0, 0.0
    width = padded(p)
    error, shift = work, work[width:]
    for _ in range(sizes[4]):
        n, rows, m, row = load1(data, row), sizes[at], sizes[at + 1], row + 1
        missing, narrow, at = sizes[at + 2 :], padded(m), at + 2 + m
        for a in range(m):
            for b in range(narrow):
                store(block, a * narrow + b, load1(precision, missing[a] * width + missing[b]) if b < m else 0.0)
        deviance += n * (invert(block, m, narrow) - m)
        for a in range(m):
            for b in range(m):
                scatter[missing[a] * width + missing[b]] += n * load1(block, a * narrow + b)
        for _ in range(rows):
            for j in range(width >> 2):
                store(error, 4 * j, 0.0 - load4(data, row + q + 4 * j))
                store(shift, 4 * j, 0.0 * load4(error, 4 * j))
            for k in range(q):
                add_row(error, 0, load1(data, row + k), slopes, k * width, width)
            for a in range(m):
                add_row(shift, 0, dot(error, precision, missing[a] * width, width), block, a * narrow, narrow)
            for a in range(m):
                error[missing[a]] -= 0.5 * load1(shift, a)
            for a in range(m):
                add_row(change, missing[a] * width, load1(shift, a), error, 0, width)
                for k in range(q):
                    cross[k * width + missing[a]] -= load1(data, row + k) * load1(shift, a)
            row += q + width
    for i in range(p):
        for j in range(p):
            scatter[i * width + j] -= load1(change, i * width + j) + load1(change, j * width + i)
    return deviance
