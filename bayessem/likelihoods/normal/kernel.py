"""The normal log-likelihood of cases with a linear mean, from their sufficient statistics.

With K the inverse of the covariance, X the design, E = XB - Y the errors and W = E'E their scatter,

    log-likelihood = (n log|K| - tr(KW)) / 2 + a constant,

and its gradient is (KWK - nK) / 2 in the covariance, and -X'EK in the weights B.

With missing values, W and X'E are replaced by their expectations given the observed ones, as in the E step of EM
(Little and Rubin 2002). A case's missing errors m have the conditional covariance C = inverse(K[m, m]), and the
conditional mean e[m] - C (Ke)[m]. So each pattern needs only the inverse of a small block of K.

A matrix's rows are padded with zeros to a multiple of four.
"""

from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, kernel, leaf
from bayessem.kernels.lanes import load1, load4, store
from bayessem.kernels.layouts import read_record, split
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


class Header(NamedTuple):
    """The moments are the covariance's lower triangle, and then B.

    The data are a triangular root of all cases' (X, Y): the scatter of its rows that are zero in X, and then X and Y of
    its other rows. Each incomplete pattern follows, in the sizes and in the data.
    """

    outcomes: int
    design: int  # the number of its columns
    rows: int  # of the root, in which X is not zero
    cases: int
    patterns: int


class Pattern(NamedTuple):
    """The sizes go on with its missing outcomes. Its data are its number of cases, and the rows of its own root."""

    rows: int
    missing: int


@kernel
def normal(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    header = read_record(Header, sizes)
    memory = np.empty((4 * header.outcomes + 3 * header.design + 2) * padded(header.outcomes))
    clear(memory)
    return _log_likelihood(header, moments, gradient, sizes, data, memory)


@leaf
def _log_likelihood(
    header: Header, moments: Floats, gradient: Floats, sizes: Ints, data: Floats, memory: Floats
) -> float:
    p, q, rows, n = header.outcomes, header.design, header.rows, header.cases
    width = padded(p)
    square, triangle = p * width, p * (p + 1) // 2
    precision, memory = split(memory, square)
    scatter, memory = split(memory, square)
    product, memory = split(memory, square)
    by_cov, memory = split(memory, square)
    weights, memory = split(memory, q * width)
    design_errors, errors = split(memory, q * width)
    fixed_scatter, data = split(data, square)
    design, data = split(data, rows * q)
    outcomes, incomplete = split(data, rows * width)

    unpack(precision, moments, p, width)
    deviance = n * invert(precision, p, width)
    pad(weights, moments[triangle:], q, p, width)
    add_row(errors, 0, -1.0, outcomes, 0, rows * width)
    add_product(errors, design, weights, (rows, q, width), (q, 1), lower=False)
    add_row(scatter, 0, 1.0, fixed_scatter, 0, square)
    add_product(scatter, errors, errors, (p, rows, width), (1, width), lower=False)
    add_product(design_errors, design, errors, (q, rows, width), (1, q), lower=False)
    if header.patterns:
        spare = product, by_cov, errors
        deviance += _expect_missing(header, sizes, incomplete, precision, weights, scatter, design_errors, spare)
        clear(product)
        clear(by_cov)

    deviance += weighted_scatter(gradient, precision, scatter, n, p, (product, by_cov))
    by_weights = errors
    clear(by_weights)
    add_product(by_weights, design_errors, precision, (q, p, width), (width, 1), lower=False)
    add_unpadded(gradient[triangle:], -1.0, by_weights, q, p, width)
    return -0.5 * deviance


@leaf
def weighted_scatter(
    by_triangle: Floats, precision: Floats, scatter: Floats, n: float, size: int, zeros: tuple[Floats, Floats]
) -> float:
    """Return tr(KW), and add the gradient (KWK - nK) / 2. `zeros` are two matrices to work in."""
    (product, twice_gradient), width, trace = zeros, padded(size), 0.0
    add_product(product, precision, scatter, (size, size, width), (width, 1), lower=False)
    for i in range(size):
        trace += product[i * width + i]
        product[i * width + i] -= n
    add_product(twice_gradient, product, precision, (size, size, width), (width, 1), lower=True)
    add_half_packed(by_triangle, twice_gradient, size, width)
    return trace


@leaf
def _expect_missing(
    header: Header,
    sizes: Ints,
    data: Floats,
    precision: Floats,
    weights: Floats,
    scatter: Floats,
    design_errors: Floats,
    spare: tuple[Floats, Floats, Floats],
) -> float:
    """Replace W and X'E by their expectations. Return what the deviance then needs besides tr(KW)."""
    p, q, width = header.outcomes, header.design, padded(header.outcomes)
    half_change, conditional_cov, vectors = spare  # W loses this change and its transpose
    error, shift = split(vectors, width)
    deviance, sizes_at, data_at = 0.0, len(header), 0
    for _ in range(header.patterns):
        pattern = read_record(Pattern, sizes[sizes_at:])
        m, missing, n = pattern.missing, sizes[sizes_at + len(pattern) :], load1(data, data_at)
        narrow = padded(m)
        sizes_at, data_at = sizes_at + len(pattern) + m, data_at + 1
        for a in range(m):
            for b in range(narrow):
                entry = load1(precision, missing[a] * width + missing[b]) if b < m else 0.0
                store(conditional_cov, a * narrow + b, entry)
        deviance += n * (invert(conditional_cov, m, narrow) - m)
        for a in range(m):
            for b in range(m):
                scatter[missing[a] * width + missing[b]] += n * load1(conditional_cov, a * narrow + b)
        for _ in range(pattern.rows):
            for j in range(width >> 2):
                store(error, 4 * j, 0.0 - load4(data, data_at + q + 4 * j))
                store(shift, 4 * j, 0.0 * load4(error, 4 * j))
            for k in range(q):
                add_row(error, 0, load1(data, data_at + k), weights, k * width, width)
            for a in range(m):
                add_row(shift, 0, dot(error, precision, missing[a] * width, width), conditional_cov, a * narrow, narrow)
            for a in range(m):  # (e - s)(e - s)' = ee' - s(e - s/2)' - (e - s/2)s'
                error[missing[a]] -= 0.5 * load1(shift, a)
            for a in range(m):
                add_row(half_change, missing[a] * width, load1(shift, a), error, 0, width)
                for k in range(q):
                    design_errors[k * width + missing[a]] -= load1(data, data_at + k) * load1(shift, a)
            data_at += q + width
    for i in range(p):
        for j in range(p):
            scatter[i * width + j] -= load1(half_change, i * width + j) + load1(half_change, j * width + i)
    return deviance
