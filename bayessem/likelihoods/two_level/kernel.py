"""The two-level normal log-likelihood of clusters with missing values at level 1.

With K the inverse within-cluster covariance of a case's observed values and r its residual, a cluster reduces to
A = sum(K) and its GLS mean t = inverse(A) sum(K r). That mean is normal with covariance inverse(A) plus the
between-cluster covariance, which may be singular. The gradient within is the expected one given the cluster's effect.
"""

from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import load1, load4, store
from bayessem.kernels.matrices import (
    add_half_packed,
    add_row,
    add_unpadded,
    dot,
    invert,
    pad,
    padded,
    unpack,
)


class _Level(NamedTuple):
    """The means' weights and the gradient in them. Each matrix of either level is padded to the same `width`."""

    variables: int
    columns: int  # of the design
    width: int
    slopes: Floats
    by_slopes: Floats


@kernel
def clusters(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    """The arguments are laid out as `statistics.py` describes."""
    p, q, whole, upper_q = sizes[0], sizes[1], sizes[2], sizes[3]
    patterns, width, slopes_at = sizes[4], padded(whole), p * (p + 1) // 2
    between_at = slopes_at + q * p
    upper_at = between_at + whole * (whole + 1) // 2
    by_pattern, work = _zeros(2, patterns * p * width), _zeros(14, max(whole, q, upper_q) * width)
    precisions, scatters, between, by_between, spare = by_pattern[0], by_pattern[1], work[4], work[5], work[6:]
    lower, upper = _Level(p, q, width, work[0], work[1]), _Level(whole, upper_q, width, work[2], work[3])
    pad(lower.slopes, moments[slopes_at:], q, p, width)
    pad(upper.slopes, moments[upper_at:], upper_q, whole, width)
    unpack(between, moments[between_at:], whole, width)

    deviance, first, second = 0.0, spare[0], spare[1]
    for k in range(patterns):
        unpack(precisions[k * p * width :], moments, p, width)
        deviance += data[k * (p + 1)] * invert_seen(precisions[k * p * width :], data[k * (p + 1) + 1 :], p, width)
    own = data[patterns * (p + 1) :]
    deviance += _each_cluster(lower, upper, precisions, scatters, between, by_between, sizes[5:], own, spare)
    for k in range(patterns):
        precision = precisions[k * p * width :]
        _times(first, precision, scatters[k * p * width :], p, p, width)
        _times(second, first, precision, p, p, width)
        add_row(second, 0, -data[k * (p + 1)], precision, 0, p * width)
        add_half_packed(gradient, second, p, width)
    add_half_packed(gradient[between_at:], by_between, whole, width)
    add_unpadded(gradient[slopes_at:], 1.0, lower.by_slopes, q, p, width)
    add_unpadded(gradient[upper_at:], 1.0, upper.by_slopes, upper_q, whole, width)
    return -0.5 * deviance


@kernel
def _zeros(rows: int, columns: int) -> Floats:
    zeros = np.empty((rows, columns))
    for row in range(rows):
        clear(zeros[row])
    return zeros


@leaf
def _each_cluster(
    lower: _Level,
    upper: _Level,
    precisions: Floats,
    scatters: Floats,
    between: Floats,
    by_between: Floats,
    sizes: Ints,
    data: Floats,
    work: Floats,
) -> float:
    """Return the deviance, but for the rows' log determinants. Add to each pattern's expected scatter."""
    p, whole, width, deviance, at = lower.variables, upper.variables, lower.width, 0.0, 1
    pooled, total, spare, conditional_cov = work[0], work[1], work[2], work[3]
    centre, mean, pull, row_work = work[4], work[5], work[6], work[7]
    for _ in range(sizes[0]):
        kinds, values = sizes[at + 1 : at + 1 + sizes[at]], data[upper.columns :]
        seen, rows = values[whole:], values[2 * whole :]
        _times(centre, data, upper.slopes, 1, upper.columns, width)
        deviance += _pool(lower, precisions, kinds, rows, centre, pooled, pull, row_work, spare)
        deviance += invert_seen(pooled, seen, p, width)
        _times(mean, pull, pooled, 1, p, width)
        deviance -= dot(mean, pull, 0, width)
        for j in range(p, whole):
            mean[j] = values[j] - centre[j]

        for j in range(0, whole * width, 4):
            store(total, j, load4(between, j))
        add_row(total, 0, 1.0, pooled, 0, p * width)
        deviance += invert_seen(total, seen, whole, width)
        _times(pull, mean, total, 1, whole, width)
        deviance += dot(mean, pull, 0, width)
        _add_outer(by_between, 0, pull, pull, whole, width)
        add_row(by_between, 0, -1.0, total, 0, whole * width)
        _add_outer(upper.by_slopes, 0, data, pull, upper.columns, width)

        # Given the cluster's data, its effect has this mean, and the covariance `pooled` - `conditional_cov`.
        _times(spare, pull, pooled, 1, p, width)
        add_row(centre, 0, 1.0, mean, 0, width)
        add_row(centre, 0, -1.0, spare, 0, width)
        _times(spare, pooled, total, p, p, width)
        _times(conditional_cov, spare, pooled, p, p, width)
        add_row(pooled, 0, -1.0, conditional_cov, 0, p * width)
        _scatter(lower, precisions, kinds, rows, centre, pooled, scatters, row_work, spare)
        data, at = rows[len(kinds) * (lower.columns + width) :], at + 1 + len(kinds)
    return deviance


@leaf
def _pool(
    level: _Level,
    precisions: Floats,
    kinds: Ints,
    rows: Floats,
    centre: Floats,
    pooled: Floats,
    pull: Floats,
    residual: Floats,
    weighted: Floats,
) -> float:
    """Sum K and K r over a cluster's rows, and return the sum of r' K r."""
    square, total = level.variables * level.width, 0.0
    clear(pooled[:square])
    clear(pull[: level.width])
    for i, kind in enumerate(kinds):
        _weigh(
            level, precisions[kind * square :], rows[i * (level.columns + level.width) :], centre, residual, weighted
        )
        total += dot(residual, weighted, 0, level.width)
        add_row(pull, 0, 1.0, weighted, 0, level.width)
        add_row(pooled, 0, 1.0, precisions, kind * square, square)
    return total


@leaf
def _scatter(
    level: _Level,
    precisions: Floats,
    kinds: Ints,
    rows: Floats,
    centre: Floats,
    spread: Floats,
    scatters: Floats,
    residual: Floats,
    weighted: Floats,
) -> None:
    """Add a cluster's rows to the scatters and to the slopes' gradient. Its effect has these moments."""
    square = level.variables * level.width
    for i, kind in enumerate(kinds):
        row = rows[i * (level.columns + level.width) :]
        _weigh(level, precisions[kind * square :], row, centre, residual, weighted)
        add_row(scatters, kind * square, 1.0, spread, 0, square)
        _add_outer(scatters, kind * square, residual, residual, level.variables, level.width)
        _add_outer(level.by_slopes, 0, row, weighted, level.columns, level.width)


@inlined
def _weigh(level: _Level, precision: Floats, row: Floats, centre: Floats, residual: Floats, weighted: Floats) -> None:
    """Store a row's r and K r."""
    for j in range(level.width >> 2):
        line = load4(row, level.columns + 4 * j) - load4(centre, 4 * j)
        for k in range(level.columns):
            line -= load1(row, k) * load4(level.slopes, k * level.width + 4 * j)
        store(residual, 4 * j, line)
    _times(weighted, residual, precision, 1, level.variables, level.width)


@inlined
def _times(result: Floats, left: Floats, right: Floats, rows: int, inner: int, width: int) -> None:
    """These products are too small to repay the set-up of `add_product`."""
    for i in range(rows):
        for j in range(width >> 2):
            line = load1(left, i * width) * load4(right, 4 * j)
            for k in range(1, inner):
                line += load1(left, i * width + k) * load4(right, k * width + 4 * j)
            store(result, i * width + 4 * j, line)


@inlined
def _add_outer(total: Floats, at: int, left: Floats, right: Floats, rows: int, width: int) -> None:
    for i in range(rows):
        add_row(total, at + i * width, load1(left, i), right, 0, width)


@leaf
def invert_seen(matrix: Floats, seen: Floats, size: int, width: int) -> float:
    """Invert the rows and columns that are seen, clear the others, and return the log determinant."""
    for i in range(size):
        if not seen[i] > 0:
            for j in range(size):
                matrix[i * width + j] = matrix[j * width + i] = 0.0
            matrix[i * width + i] = 1.0
    log_determinant = invert(matrix, size, width)
    for i in range(size):
        if not seen[i] > 0:
            matrix[i * width + i] = 0.0
    return log_determinant
