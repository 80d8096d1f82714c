"""The step of the kernel that integrates out one level's random effects, for eight clusters at a time.

What lies below a cluster has the deviance u'Au - 2b'u + c in its effects u. With A = CC' and b = Ch, that is the
deviance of observing h = C'u plus standard normal noise. A variable of the cluster itself is observed with no noise.
If u has the mean m + v and the covariance S, where v holds the effects of the next level, then

    h ~ Normal(C'(m + v), C'SC + noise),

whether or not A and S are singular. The deviance of h is again quadratic, now in v. This is the upward pass of Gaussian
belief propagation on a tree (Pearl 1988), and `condition` is the downward pass.

Each entry of a matrix is a vector over eight clusters, its lanes. A matrix has `order` columns, one more than there
are effects. A batch holds, in this order:

    rows     after `integrate`                     after `condition`
    below    [[C, .], [h, c]]                      [[Cov(u | data), .], [E(u | data), .]]
    above    [[A, .], [b, c]] for the next level   [[the precision of m, .], [the score of m, c]]
    means    m
    seen     1 for each effect that is observed
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, inlined, leaf
from bayessem.kernels.lanes import if_less, load8, root, store
from bayessem.kernels.layouts import split
from bayessem.kernels.special import log

LANES = 8
WORK_MATRICES = 5  # the room that one level's passes need
_SINGULAR = 1e-13  # a pivot below this share of its diagonal is rounding error

type _Strides = tuple[int, int]  # to a matrix's next row, and to its next column


@inlined
def entry(order: int, row: int, column: int) -> int:
    """Return where an entry's first lane is in its matrix."""
    return (row * order + column) * LANES


@inlined
def matrix_length(order: int) -> int:
    return order * order * LANES


@inlined
def means_at(order: int) -> int:
    return 2 * matrix_length(order)


@inlined
def seen_at(order: int) -> int:
    return means_at(order) + order * LANES


@inlined
def batch_length(order: int) -> int:
    return seen_at(order) + order * LANES


@leaf
def integrate(batch: Floats, cov: Floats, order: int, work: Floats) -> None:
    """Fill `above`, given the lower triangle of [[A, .], [b, c]] in `below`."""
    effects, row = order - 1, order * LANES
    below, above = split(batch, matrix_length(order))
    means, seen = batch[means_at(order) :], batch[seen_at(order) :]
    plain, transposed, square = (row, LANES), (LANES, row), (effects, effects, effects)
    clear(work[: 3 * matrix_length(order)])
    cov_times_root, stack = split(work, matrix_length(order))
    _factor(below, order, order, _SINGULAR)

    # The stack is Cov(h), then the rows of C, and then the residual h - C'm.
    _add_product(cov_times_root, 1.0, cov, plain, below, plain, square, row)
    _add_product(stack, 1.0, below, transposed, cov_times_root, plain, square, row)
    _add(stack[effects * row :], below, order, effects, row)
    _add_product(stack[2 * effects * row :], -1.0, means, plain, below, plain, (1, effects, effects), row)
    for k in range(effects):
        noise = 1.0 - load8(seen, k * LANES)
        store(stack, entry(order, k, k), load8(stack, entry(order, k, k)) + noise)
    _factor(stack, effects + order, order, 0.0)

    constant = load8(below, entry(order, effects, effects))
    for k in range(effects):
        h = load8(below, entry(order, effects, k))
        constant += 2.0 * log(load8(stack, entry(order, k, k))) - h * h
    store(above, entry(order, effects, effects), constant)
    whitened = stack[effects * row :]
    _add_product(above, 1.0, whitened, plain, whitened, transposed, (order, effects, order), row)


@leaf
def condition(batch: Floats, cov: Floats, order: int, parents: Floats, has_parents: bool, work: Floats) -> None:
    """Find the effects' posterior. `parents` holds that of the next level's effects, as its `below` does."""
    effects, row = order - 1, order * LANES
    posterior, precision = split(batch, matrix_length(order))
    posterior_mean, score = posterior[effects * row :], precision[effects * row :]
    plain, square, vector = (row, LANES), (effects, effects, effects), (1, effects, effects)
    clear(work[: 2 * matrix_length(order)])
    product, lost_precision = split(work, matrix_length(order))
    clear(posterior)
    if has_parents:
        _add(posterior, parents, order, effects, row)
        _add_product(score, -1.0, posterior_mean, plain, precision, plain, vector, row)
        # Twice this product: it also yields the two cross terms of the posterior covariance, once that is symmetric.
        _add_product(product, 2.0, precision, plain, parents, plain, square, row)
        _add_product(lost_precision, -0.5, product, plain, precision, plain, square, row)
        _add(precision, lost_precision, effects, effects, row)
    _add(posterior_mean, batch[means_at(order) :], 1, effects, row)
    _add_product(posterior_mean, 1.0, score, plain, cov, plain, vector, row)
    _add(posterior, cov, effects, effects, row)
    _add_product(product, 1.0, precision, plain, cov, plain, square, row)
    _add_product(posterior, -1.0, cov, plain, product, plain, square, row)
    for i in range(effects):
        for j in range(i):
            symmetric = 0.5 * (load8(posterior, entry(order, i, j)) + load8(posterior, entry(order, j, i)))
            store(posterior, entry(order, i, j), symmetric)
            store(posterior, entry(order, j, i), symmetric)


@leaf
def _factor(matrix: Floats, rows: int, order: int, least: float) -> None:
    """Replace the leading square by its Cholesky factor L, and each later row x by the solution of Ly = x.

    No pivot falls below the share `least` of its diagonal entry.
    """
    for k in range(order - 1):
        pivot = diagonal = load8(matrix, entry(order, k, k))
        for j in range(k):
            pivot -= load8(matrix, entry(order, k, j)) * load8(matrix, entry(order, k, j))
        if least:
            floor = least * diagonal + 1e-100
            pivot = if_less(pivot, floor, floor, pivot)
        store(matrix, entry(order, k, k), root(pivot))
        reciprocal = 1.0 / root(pivot)
        for i in range(k + 1, rows):
            value = load8(matrix, entry(order, i, k))
            for j in range(k):
                value -= load8(matrix, entry(order, i, j)) * load8(matrix, entry(order, k, j))
            store(matrix, entry(order, i, k), value * reciprocal)


@leaf
def _add_product(
    total: Floats,
    weight: float,
    left: Floats,
    left_strides: _Strides,
    right: Floats,
    right_strides: _Strides,
    shape: tuple[int, int, int],
    row: int,
) -> None:
    """Add a multiple of left times right. `shape` holds the product's rows, each entry's terms, and its columns."""
    rows, terms, columns = shape
    (left_down, left_along), (right_down, right_along) = left_strides, right_strides
    for i in range(rows):
        for j in range(columns):
            value = load8(left, i * left_down) * load8(right, j * right_along)
            for k in range(1, terms):
                value += load8(left, i * left_down + k * left_along) * load8(right, k * right_down + j * right_along)
            store(total, i * row + j * LANES, load8(total, i * row + j * LANES) + weight * value)


@inlined
def _add(total: Floats, other: Floats, rows: int, columns: int, row: int) -> None:
    for i in range(rows):
        for at in range(i * row, i * row + columns * LANES, LANES):
            store(total, at, load8(total, at) + load8(other, at))
