"""The step of the kernel that integrates out one level's random effects, for sixteen clusters at a time.

What lies below a cluster has the deviance u'Au - 2b'u + c in its effects u. With A = CC' and b = Ch, that is the
deviance of observing h = C'u plus standard normal noise. A variable of the cluster itself is observed with no noise.
If u has the mean m + v and the covariance S, where v holds the effects of the next level, then

    h ~ Normal(C'(m + v), C'SC + noise),

whether or not A and S are singular. The deviance of h is again quadratic, now in v. This is the upward pass of Gaussian
belief propagation on a tree (Pearl 1988), and `condition` is the downward pass.

A matrix has `order` columns, one more than there are effects. A batch of clusters holds, in this order:

    rows     after `integrate`                     after `condition`
    below    [[C, .], [h, c]]                      [[Cov(u | data), .], [E(u | data), .]]
    above    [[A, .], [b, c]] for the next level   [[the precision of m, .], [the score of m, c]]
    means    m
    seen     1 for each effect that is observed
"""

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import clear, inlined, leaf
from bayessem.kernels.lanes import load16, store
from bayessem.kernels.layouts import split
from bayessem.kernels.special import log
from bayessem.likelihoods.multilevel.lane_matrices import LANES, add, add_product, entry, factor, increase, inner

WORK_MATRICES = 5  # the room that one level's passes need
_SINGULAR = 1e-13  # a pivot below this share of its diagonal is rounding error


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
    cov_times_root, stack = split(work, matrix_length(order))
    factor(below, effects, order, order, _SINGULAR)

    # The stack is Cov(h), then the rows of C, and then the residual h - C'm. Lower triangles suffice.
    whitened = stack[effects * row :]
    for j in range(effects):
        diagonal = entry(order, j, j)
        for i in range(effects - 1, j - 1, -1):
            at = entry(order, i, j)
            store(cov_times_root, at, inner(cov, at, LANES, below, diagonal, row, effects - j))
            store(stack, at, inner(below, entry(order, i, i), row, cov_times_root, at, row, effects - i))
        increase(stack, diagonal, 1.0 - load16(seen, j * LANES))
        for i in range(effects):
            store(whitened, entry(order, i, j), load16(below, entry(order, i, j)))
        predicted = inner(means, j * LANES, LANES, below, diagonal, row, effects - j)
        store(whitened, entry(order, effects, j), load16(below, entry(order, effects, j)) - predicted)
    factor(stack, effects, effects + order, order, 0.0)

    for i in range(order):
        for j in range(i + 1):
            product = inner(whitened, i * row, LANES, whitened, j * row, LANES, effects)
            store(above, entry(order, i, j), product)
            store(above, entry(order, j, i), product)
    constant = load16(below, entry(order, effects, effects))
    for k in range(effects):
        h = load16(below, entry(order, effects, k))
        constant += 2.0 * log(load16(stack, entry(order, k, k))) - h * h
    increase(above, entry(order, effects, effects), constant)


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
        add(posterior, parents, order, effects, row)
        add_product(score, -1.0, posterior_mean, plain, precision, plain, vector, row)
        # Twice this product: it also yields the two cross terms of the posterior covariance, once that is symmetric.
        add_product(product, 2.0, precision, plain, parents, plain, square, row)
        add_product(lost_precision, -0.5, product, plain, precision, plain, square, row)
        add(precision, lost_precision, effects, effects, row)
    add(posterior_mean, batch[means_at(order) :], 1, effects, row)
    add_product(posterior_mean, 1.0, score, plain, cov, plain, vector, row)
    add(posterior, cov, effects, effects, row)
    add_product(product, 1.0, precision, plain, cov, plain, square, row)
    add_product(posterior, -1.0, cov, plain, product, plain, square, row)
    for i in range(effects):
        for j in range(i):
            symmetric = 0.5 * (load16(posterior, entry(order, i, j)) + load16(posterior, entry(order, j, i)))
            store(posterior, entry(order, i, j), symmetric)
            store(posterior, entry(order, j, i), symmetric)
