"""The step of the kernel that integrates out one level's random effects, for eight clusters at a time.

What lies below a cluster has the deviance u'Au - 2b'u + c in its effects u. With A = CC' and b = Ch, that is the
deviance of observing h = C'u plus standard normal noise. A variable of the cluster itself is observed with no noise.
So h is normal, whether or not A and the effects' covariance are singular, and its deviance has the same form in the
effects of the next level.

A matrix has n = size + 1 columns, and each entry is a vector over the clusters. A batch holds two such matrices and
two rows: `below`, which is [[A, .], [b, c]]; `above`, the same for the next level; the effects' means; and which of
them are observed. The pass back replaces `below` by the effects' posterior covariance and mean, and `above` by the
precision and the score of the effects' means, with the deviance still in its corner.
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, inlined, leaf
from bayessem.kernels.lanes import if_less, load8, root, store
from bayessem.kernels.special import log

LANES = 8
_SINGULAR = 1e-13  # a pivot below this share of its diagonal is rounding error


@inlined
def batch_length(n: int) -> int:
    return 2 * n * (n + 1) * LANES


@leaf
def integrate(batch: Floats, cov: Floats, n: int, work: Floats) -> None:
    size, line = n - 1, n * LANES
    above, means, seen, stack = batch[n * line :], batch[2 * n * line :], batch[(2 * n + 1) * line :], work[n * line :]
    clear(work[: 3 * n * line])
    _factor(batch, n, n, _SINGULAR)
    _multiply(work, 1.0, cov, batch, (size, size, size), (line, LANES, line, LANES), line)
    _multiply(stack, 1.0, batch, work, (size, size, size), (LANES, line, line, LANES), line)
    _add(stack[size * line :], batch, n, size, line)
    _multiply(stack[2 * size * line :], -1.0, means, batch, (1, size, size), (line, LANES, line, LANES), line)
    for k in range(size):
        at = k * (line + LANES)
        store(stack, at, load8(stack, at) + (1.0 - load8(seen, k * LANES)))
    _factor(stack, size + n, n, 0.0)
    whitened, corner = stack[size * line :], size * (line + LANES)
    rest = load8(batch, corner)
    for k in range(size):
        h = load8(batch, size * line + k * LANES)
        rest += 2.0 * log(load8(stack, k * (line + LANES))) - h * h
    store(above, corner, rest)
    _multiply(above, 1.0, whitened, whitened, (n, size, n), (line, LANES, LANES, line), line)


@leaf
def condition(batch: Floats, cov: Floats, n: int, parents: Floats, has_parents: bool, work: Floats) -> None:
    """`parents` holds the posterior covariance and mean of the next level's effects."""
    size, line = n - 1, n * LANES
    above, means, second = batch[n * line :], batch[2 * n * line :], work[n * line :]
    score, mean, square, plain = (
        above[size * line :],
        batch[size * line :],
        (size, size, size),
        (line, LANES, line, LANES),
    )
    clear(work[: 2 * n * line])
    clear(batch[: n * line])
    if has_parents:
        _add(batch, parents, n, size, line)
        _multiply(score, -1.0, mean, above, (1, size, size), plain, line)
        _multiply(work, 2.0, above, parents, square, plain, line)
        _multiply(second, -0.5, work, above, square, plain, line)
        _add(above, second, size, size, line)
    _add(mean, means, 1, size, line)
    _multiply(mean, 1.0, score, cov, (1, size, size), plain, line)
    _add(batch, cov, size, size, line)
    _multiply(work, 1.0, above, cov, square, plain, line)
    _multiply(batch, -1.0, cov, work, square, plain, line)
    for i in range(size):
        for j in range(i):
            both = 0.5 * (load8(batch, i * line + j * LANES) + load8(batch, j * line + i * LANES))
            store(batch, i * line + j * LANES, both)
            store(batch, j * line + i * LANES, both)


@leaf
def _factor(matrix: Floats, rows: int, n: int, least: float) -> None:
    """Replace the leading square by its Cholesky factor L, and each later row x by the solution of Ly = x."""
    line = n * LANES
    for k in range(n - 1):
        own = k * line
        pivot = diagonal = load8(matrix, own + k * LANES)
        for j in range(k):
            pivot -= load8(matrix, own + j * LANES) * load8(matrix, own + j * LANES)
        if least:
            floor = least * diagonal + 1e-100
            pivot = if_less(pivot, floor, floor, pivot)
        store(matrix, own + k * LANES, root(pivot))
        reciprocal = 1.0 / root(pivot)
        for i in range(k + 1, rows):
            entry = load8(matrix, i * line + k * LANES)
            for j in range(k):
                entry -= load8(matrix, i * line + j * LANES) * load8(matrix, own + j * LANES)
            store(matrix, i * line + k * LANES, entry * reciprocal)


@leaf
def _multiply(
    total: Floats,
    weight: float,
    left: Floats,
    right: Floats,
    shape: tuple[int, int, int],
    strides: tuple[int, int, int, int],
    line: int,
) -> None:
    """Add a multiple of a product. The strides lead to the next row and column of each factor."""
    for i in range(shape[0]):
        for j in range(shape[2]):
            entry = load8(left, i * strides[0]) * load8(right, j * strides[3])
            for k in range(1, shape[1]):
                entry += load8(left, i * strides[0] + k * strides[1]) * load8(right, k * strides[2] + j * strides[3])
            store(total, i * line + j * LANES, load8(total, i * line + j * LANES) + weight * entry)


@inlined
def _add(total: Floats, other: Floats, rows: int, columns: int, line: int) -> None:
    for i in range(rows):
        for at in range(i * line, i * line + columns * LANES, LANES):
            store(total, at, load8(total, at) + load8(other, at))
