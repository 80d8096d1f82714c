"""The normal log-likelihood of rows with a linear mean, from their sufficient statistics.

With K the inverse of the covariance and W the scatter of the residuals, the log-likelihood is
(n log|K| - tr(K W)) / 2, and its gradient in the covariance is (K W K - n K) / 2. Gaps replace W by its expectation
given what is observed. That needs only the block of K for the few variables that a pattern lacks.
"""

import numpy as np

from bayessem.inference.kernels.common import (
    Floats,
    Ints,
    add_packed,
    add_product,
    add_scaled,
    clear,
    dot,
    invert,
    kernel,
    leaf,
    unpack,
)


@kernel
def normal(moments: Floats, gradient: Floats, sizes: Ints, data: Floats) -> float:
    """The arguments are laid out as `likelihoods.normal` describes."""
    p, q, rows, n = sizes[0], sizes[1], sizes[2], sizes[3]
    square, triangle = p * p, p * (p + 1) // 2
    work = np.empty(4 * square + (2 * q + 2) * p)
    clear(work)
    precision, scatter = work[:square], work[square : 2 * square]
    product, spare = work[2 * square : 3 * square], work[3 * square : 4 * square]
    cross, errors = work[4 * square : 4 * square + q * p], work[4 * square + q * p :]
    slopes = moments[triangle:]

    unpack(precision, moments, p)
    deviance = n * invert(precision, p)
    design, outcomes = data[square:], data[square + rows * q :]
    add_scaled(errors[: rows * p], -1.0, outcomes)
    add_product(errors, design, slopes, rows, q, p, False)
    add_scaled(scatter, 1.0, data)
    add_product(scatter, errors, errors, p, rows, p, True)
    add_product(cross, design, errors, q, rows, p, True)
    if sizes[4]:
        deviance += _fill_gaps(precision, slopes, scatter, cross, sizes, outcomes[rows * p :], product, spare, errors)
        clear(product)

    add_product(product, precision, scatter, p, p, p, False)
    for i in range(p):
        deviance += product[i * p + i]
        product[i * p + i] -= n
    clear(spare)
    add_product(spare, product, precision, p, p, p, False)
    add_packed(gradient, 0.5, spare, p)
    clear(errors)
    add_product(errors, cross, precision, q, p, p, False)
    add_scaled(gradient[triangle : triangle + q * p], -1.0, errors)
    return -0.5 * deviance


@leaf
def _fill_gaps(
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
    """Correct the scatter and the cross-products for each pattern of gaps. Return what the deviance gains."""
    p, q, at, deviance = sizes[0], sizes[1], 5, 0.0
    error, pull, shift = work[:p], work[p : 2 * p], work[2 * p : 3 * p]
    for _ in range(sizes[4]):
        n, rows, m = sizes[at], sizes[at + 1], sizes[at + 2]
        gaps = sizes[at + 3 : at + 3 + m]
        at += 3 + m
        for a in range(m):
            for b in range(m):
                block[a * m + b] = precision[gaps[a] * p + gaps[b]]
        deviance += n * (invert(block, m) - m)
        for a in range(m):
            for b in range(m):
                scatter[gaps[a] * p + gaps[b]] += n * block[a * m + b]
        for _ in range(rows):
            clear(error)
            add_scaled(error, -1.0, data[q:])
            add_product(error, data, slopes, 1, q, p, False)
            for a in range(m):
                pull[a] = dot(error, precision[gaps[a] * p :])
            for a in range(m):
                shift[a] = dot(pull[:m], block[a * m :])
                error[gaps[a]] -= 0.5 * shift[a]
            for a in range(m):
                add_scaled(change[gaps[a] * p : (gaps[a] + 1) * p], shift[a], error)
                for k in range(q):
                    cross[k * p + gaps[a]] -= data[k] * shift[a]
            data = data[q + p :]
    for i in range(p):
        for j in range(p):
            scatter[i * p + j] -= change[i * p + j] + change[j * p + i]
    return deviance
