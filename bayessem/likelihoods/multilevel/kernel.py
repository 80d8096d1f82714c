"""The normal log-likelihood of clusters with random intercepts and slopes, at two or three levels.

A case's residual is E'(d, -z u), where d holds its data, u its cluster's random effects, and z the columns that these
multiply. With K the inverse covariance of its observed values, its deviance is a quadratic form with the matrix EKE'.
So the cases that share a cluster and a missing-data pattern, a cell, enter by their sums of products. `effects.py`
then integrates the random effects out, and the gradient is the expected one given their posterior.

E and the covariance are polynomials in the slopes of latent predictors. Those slopes are sampled, as standard normal
variables z behind them. Each z is centred and scaled by a normal stand-in for what its cluster's data say of the slope.
"""

import math
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import load1, store
from bayessem.kernels.matrices import add_product, add_row, dot, padded
from bayessem.likelihoods.multilevel.effects import LANES, batch_length, condition, integrate
from bayessem.likelihoods.two_level.kernel import invert_seen

GRADIENT, DEVIANCES, BY_CLUSTER = range(3)  # the tasks; the last two leave the levels' batches after u's gradient
_LOG_TAU = math.log(2 * math.pi)


class _Cells(NamedTuple):
    """Cells of one kind share K. Each monomial has a covariance matrix and then E', both padded, in the moments."""

    outcomes: int
    columns: int  # of d
    effects: Ints  # the column that each multiplies
    powers: Ints  # of the sampled slopes, in each monomial
    monomials: int
    kinds: Ints
    clusters: Ints
    owners: Ints  # a cluster of each kind
    seen: Floats  # the outcomes of each kind
    products: Floats


class _Level(NamedTuple):
    """The moments are the effects' covariance, and the weights of the design and of z on the effects and the slopes."""

    size: int
    sampled: int
    columns: int
    first: int  # where its moments start
    tops: Ints  # each cluster's outermost one
    data: Floats  # for each cluster: the design, which effects are observed, their values, and the stand-ins
    batches: Floats


@kernel
def multilevel(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    """The arguments are laid out as `statistics.py` describes."""
    task, stride, p, m, r, size, d, monomials, kinds, count, inner, q, outer, outer_q = sizes[:14].astype(np.int64)
    at = 14 + r + monomials * d
    lists, products = sizes[at:], data[kinds * p :]
    effects, powers, owners = sizes[14 : 14 + r], sizes[14 + r : at], lists[2 * count : 2 * count + kinds]
    cells = _Cells(p, m, effects, powers, monomials, lists[:count], lists[count : 2 * count], owners, data, products)
    n, wide, tops, own = size + 1, padded(m + r), lists[2 * count + kinds :], products[count * m * padded(m) :]
    first, square, kind_length = monomials * p * (padded(p) + wide), n * n * LANES, _kind_length(cells)
    lengths = ((inner + LANES - 1) // LANES * batch_length(n), (outer + LANES - 1) // LANES * batch_length(n))
    memory = np.empty(lengths[0] + lengths[1] + 3 * inner * d + (kinds + 1) * kind_length + 5 * square)
    clear(memory)
    slopes, by_kind = memory[lengths[0] + lengths[1] :], memory[lengths[0] + lengths[1] + 3 * inner * d :]
    z, by_slopes, work = slopes[inner * d :], slopes[2 * inner * d :], by_kind[kinds * kind_length :]
    lower = _Level(size, d, q, first, tops[:inner], own, memory)
    upper_first, upper_data = first + size * size + (q + d) * (size + d), own[inner * (q + 2 * size + 2 * d) :]
    upper = _Level(size, 0, outer_q, upper_first, tops[inner : inner + outer], upper_data, memory[lengths[0] :])
    none = _Level(size, 0, 0, 0, tops[:0], own, memory)

    _sample(lower, moments, u, z, slopes)
    for kind in range(kinds):
        _prepare(cells, kind, moments, slopes[cells.owners[kind] * d :][:d], by_kind[kind * kind_length :], work)
    _add_cells(cells, by_kind, lower)
    deviance = _integrate(lower, moments, z, upper, work)
    if outer:
        deviance = _integrate(upper, moments, z, none, work)
    if task != DEVIANCES:
        _condition(upper, moments, gradient, stride, z, none, work)
        _condition(lower, moments, gradient, stride, z, upper, work)
        _weigh_cells(cells, by_kind, lower)
        for kind in range(kinds):
            cluster = cells.owners[kind]
            given = slopes[cluster * d :][:d], by_slopes[cluster * d :]
            own_gradient = gradient[stride * lower.tops[cluster] :]
            _differentiate(cells, moments, own_gradient, given, by_kind[kind * kind_length :], work)
        _unsample(lower, moments, gradient, stride, (u, z, slopes), (by_u, by_slopes), work)
    if task != GRADIENT:
        for j in range(lengths[0] + lengths[1] + 2 * inner * d):
            by_u[inner * d + j] = memory[j]
    return -0.5 * deviance


@inlined
def _place(cluster: int, n: int) -> int:
    return cluster // LANES * batch_length(n) + cluster % LANES


@inlined
def _increase(vector: Floats, at: int, amount: float) -> None:
    store(vector, at, load1(vector, at) + amount)


@inlined
def _kind_length(cells: _Cells) -> int:
    """Each kind keeps K, KE', EKE' and the deviance's gradient in that."""
    rows = cells.columns + len(cells.effects)
    return cells.outcomes * (padded(cells.outcomes) + padded(rows)) + 2 * rows * padded(rows)


@inlined
def _monomial(cells: _Cells, term: int, slopes: Floats, by: int) -> float:
    """Return a monomial's value or, if `by` is a slope, its derivative."""
    value = 1.0
    for k in range(len(slopes)):
        power = cells.powers[term * len(slopes) + k]
        value *= power if k == by else 1
        for _ in range(power - (k == by)):
            value *= slopes[k]
    return value


@leaf
def _prepare(cells: _Cells, kind: int, moments: Floats, slopes: Floats, own: Floats, work: Floats) -> None:
    p, rows = cells.outcomes, cells.columns + len(cells.effects)
    width, wide = padded(p), padded(rows)
    weighted, form, length = own[p * width :], own[p * (width + wide) :], p * (width + wide)
    clear(work[: p * wide])
    for term in range(cells.monomials):
        weight = _monomial(cells, term, slopes, -1)
        add_row(own, 0, weight, moments, term * length, p * width)
        add_row(work, 0, weight, moments, term * length + p * width, p * wide)
    constant = invert_seen(own, cells.seen[kind * p :], p, width)
    add_product(weighted, own, work, (p, p, wide), (width, 1), lower=False)
    add_product(form, work, weighted, (rows, p, wide), (1, wide), lower=False)
    for j in range(p):
        constant += _LOG_TAU * cells.seen[kind * p + j]
    form[0] += constant  # the first of a cell's products counts its cases


@leaf
def _add_cells(cells: _Cells, by_kind: Floats, level: _Level) -> None:
    m, r, size, p = cells.columns, len(cells.effects), level.size, cells.outcomes
    width, wide, line, length = padded(m), padded(m + r), (size + 1) * LANES, _kind_length(cells)
    for cell in range(len(cells.kinds)):
        form, at = cells.kinds[cell] * length + p * (padded(p) + wide), _place(cells.clusters[cell], size + 1)
        products, total = cells.products[cell * m * width :], 0.0
        for i in range(m):
            total += dot(products[i * width :], by_kind, form + i * wide, width)
        _increase(level.batches, at + size * (line + LANES), total)
        for a in range(r):
            own, row = products[cells.effects[a] * width :], form + (m + a) * wide
            _increase(level.batches, at + size * line + a * LANES, dot(own, by_kind, row, width))
            for b in range(a + 1):
                product = load1(own, cells.effects[b]) * load1(by_kind, row + m + b)
                _increase(level.batches, at + a * line + b * LANES, product)


@leaf
def _weigh_cells(cells: _Cells, by_kind: Floats, level: _Level) -> None:
    """Add up the expected products of (d, -z u) for each kind, with twice the entries below the diagonal blocks."""
    m, r, size, p = cells.columns, len(cells.effects), level.size, cells.outcomes
    width, wide, line, length = padded(m), padded(m + r), (size + 1) * LANES, _kind_length(cells)
    for cell in range(len(cells.kinds)):
        form = cells.kinds[cell] * length + p * (padded(p) + wide) + (m + r) * wide
        at, first = _place(cells.clusters[cell], size + 1), cell * m * width
        for i in range(m):
            add_row(by_kind, form + i * wide, 1.0, cells.products, first + i * width, width)
        for a in range(r):
            mean, own = load1(level.batches, at + size * line + a * LANES), first + cells.effects[a] * width
            add_row(by_kind, form + (m + a) * wide, -2.0 * mean, cells.products, own, width)
        for a in range(r):
            mean, own = load1(level.batches, at + size * line + a * LANES), first + cells.effects[a] * width
            for b in range(r):
                square = mean * load1(level.batches, at + size * line + b * LANES)
                square += load1(level.batches, at + a * line + b * LANES)
                _increase(
                    by_kind, form + (m + a) * wide + m + b, square * load1(cells.products, own + cells.effects[b])
                )


@leaf
def _differentiate(
    cells: _Cells, moments: Floats, gradient: Floats, given: tuple[Floats, Floats], own: Floats, work: Floats
) -> None:
    """Pass one kind's expected products back to the moments and to the sampled slopes."""
    p, m, rows, (slopes, by_slopes) = cells.outcomes, cells.columns, cells.columns + len(cells.effects), given
    width, wide = padded(p), padded(rows)
    length, weighted, by_weights = p * (width + wide), own[p * width :], work[p * width :]
    expected = own[length + rows * wide :]
    for a in range(m, rows):
        for j in range(m):
            expected[a * wide + j] = expected[j * wide + a] = 0.5 * expected[a * wide + j]
    clear(work[:length])
    add_product(by_weights, weighted, expected, (p, rows, wide), (wide, 1), lower=False)
    for i in range(p):
        for j in range(p):
            scatter = dot(by_weights[i * wide :], weighted, j * wide, wide)
            work[i * width + j] = 0.5 * (expected[0] * own[i * width + j] - scatter)
    for term in range(cells.monomials):
        add_row(gradient, term * length, -_monomial(cells, term, slopes, -1), work, 0, length)
        for k in range(len(slopes)):
            by_slopes[k] -= _monomial(cells, term, slopes, k) * dot(work, moments, term * length, length)


@leaf
def _spread(level: _Level, moments: Floats, cov: Floats) -> None:
    """Put the effects' covariance into every lane."""
    for i in range(level.size):
        for j in range(level.size):
            for lane in range(LANES):
                cov[(i * (level.size + 1) + j) * LANES + lane] = moments[level.first + i * level.size + j]


@inlined
def _mean(level: _Level, moments: Floats, cluster: int, z: Floats, known: int, effect: int) -> float:
    """Return the mean of an effect or of a slope, given the design and the first `known` of z."""
    q, width, total = level.columns, level.size + level.sampled, 0.0
    at, own = level.first + level.size * level.size + effect, cluster * (q + 2 * width)
    for c in range(q):
        total += load1(level.data, own + c) * load1(moments, at + c * width)
    for k in range(known):
        total += load1(z, cluster * level.sampled + k) * load1(moments, at + (q + k) * width)
    return total


@inlined
def _add_to_mean(level: _Level, gradient: Floats, cluster: int, z: Floats, known: int, effect: int, by: float) -> None:
    """Pass the gradient in `_mean` back to the weights."""
    q, width = level.columns, level.size + level.sampled
    at, own = level.first + level.size * level.size + effect, cluster * (q + 2 * width)
    for c in range(q):
        _increase(gradient, at + c * width, by * load1(level.data, own + c))
    for k in range(known):
        _increase(gradient, at + (q + k) * width, by * load1(z, cluster * level.sampled + k))


@leaf
def _integrate(level: _Level, moments: Floats, z: Floats, parent: _Level, work: Floats) -> float:
    """Pass each cluster's deviance to its parent, if it has one. Return their sum where the parents' effects are 0."""
    size, n, count, batches = level.size, level.size + 1, len(level.tops), level.batches
    line, corner, total = n * LANES, size * (n + 1) * LANES, 0.0
    for cluster in range(count):
        at, own = _place(cluster, n), cluster * (level.columns + 2 * size + 2 * level.sampled) + level.columns
        for a in range(size):
            store(batches, at + 2 * n * line + a * LANES, _mean(level, moments, cluster, z, level.sampled, a))
            if load1(level.data, own + a):
                value = load1(level.data, own + size + a)
                batches[at + (2 * n + 1) * line + a * LANES] = batches[at + a * (line + LANES)] = 1.0
                batches[at + size * line + a * LANES] = value
                batches[at + corner] += value * value + _LOG_TAU
    _spread(level, moments, work)
    for first in range(0, count, LANES):
        integrate(batches[_place(first, n) :], work, n, work[n * line :])
    for cluster in range(count):
        at = _place(cluster, n) + n * line
        total += load1(batches, at + corner)
        for i in range(n if len(parent.tops) else 0):
            own = _place(level.tops[cluster], n)
            for j in range(i * line, i * line + (i + 1) * LANES, LANES):
                _increase(parent.batches, own + j, load1(batches, at + j))
    return total


@leaf
def _condition(
    level: _Level, moments: Floats, gradient: Floats, stride: int, z: Floats, parent: _Level, work: Floats
) -> None:
    """Find the effects' posterior, and the gradient in this level's moments."""
    size, n, count, batches = level.size, level.size + 1, len(level.tops), level.batches
    line, parents = n * LANES, work[n * n * LANES :]
    _spread(level, moments, work)
    for first in range(0, count, LANES):
        for lane in range(LANES if len(parent.tops) else 0):
            at = _place(level.tops[min(first + lane, count - 1)], n)
            for j in range(0, n * line, LANES):
                store(parents, j + lane, load1(parent.batches, at + j))
        condition(batches[_place(first, n) :], work, n, parents, len(parent.tops) > 0, work[2 * n * line :])
    for cluster in range(count):
        at, own = _place(cluster, n) + n * line, gradient[stride * level.tops[cluster] :]
        for a in range(size):
            score = load1(batches, at + size * line + a * LANES)
            _add_to_mean(level, own, cluster, z, level.sampled, a, score)
            for b in range(size):
                excess = score * load1(batches, at + size * line + b * LANES) - load1(
                    batches, at + a * line + b * LANES
                )
                _increase(own, level.first + a * size + b, 0.5 * excess)


@inlined
def _stand_in(level: _Level, moments: Floats, cluster: int, k: int) -> tuple[float, float, float]:
    """Return a slope's SD given the earlier ones, and its stand-in's precision and precision times mean."""
    q, width = level.columns, level.size + level.sampled
    at = cluster * (q + 2 * width) + q + 2 * level.size + k
    sd = moments[level.first + level.size * level.size + (q + k) * width + level.size + k]
    return sd, level.data[at], level.data[at + level.sampled]


@leaf
def _sample(level: _Level, moments: Floats, u: Floats, z: Floats, slopes: Floats) -> None:
    size, d = level.size, level.sampled
    for at in range(len(level.tops) * d):
        cluster, k = divmod(at, d)
        mean, (sd, precision, weighted) = (
            _mean(level, moments, cluster, z, k, size + k),
            _stand_in(level, moments, cluster, k),
        )
        total = 1 + sd * sd * precision
        z[at] = sd * (weighted - precision * mean) / total + u[at] / math.sqrt(total)
        slopes[at] = mean + sd * z[at]
        level.batches[_place(cluster, size + 1) + size * (size + 2) * LANES] += z[at] ** 2 + math.log(total) + _LOG_TAU


@leaf
def _unsample(
    level: _Level,
    moments: Floats,
    gradient: Floats,
    stride: int,
    given: tuple[Floats, Floats, Floats],
    gradients: tuple[Floats, Floats],
    by_z: Floats,
) -> None:
    """Pass the gradients in the slopes and in the effects' means back through `_sample`."""
    size, d, (u, z, slopes), (by_u, by_slopes) = level.size, level.sampled, given, gradients
    weights = level.first + size * size + level.columns * (size + d)
    for cluster in range(len(level.tops) if d else 0):
        own, scores = gradient[stride * level.tops[cluster] :], _place(cluster, size + 1)
        scores += (2 * size + 1) * (size + 1) * LANES
        for k in range(d):
            by_z[k] = -z[cluster * d + k]
            for a in range(size):
                by_z[k] += moments[weights + k * (size + d) + a] * level.batches[scores + a * LANES]
        for k in range(d - 1, -1, -1):
            at, (sd, precision, weighted) = cluster * d + k, _stand_in(level, moments, cluster, k)
            total, pull = 1 + sd * sd * precision, weighted - precision * (slopes[at] - sd * z[at])
            by = by_z[k] + by_slopes[at] * sd
            by_u[at] = by / math.sqrt(total)
            by_total = -(by * sd * pull / total + 0.5 * by_u[at] * u[at] + 0.5) / total
            by_sd = by_slopes[at] * z[at] + by * pull / total + 2 * by_total * sd * precision
            own[weights + k * (size + d) + size + k] += by_sd
            by_mean = by_slopes[at] - by * sd * precision / total
            _add_to_mean(level, own, cluster, z, k, size + k, by_mean)
            for j in range(k):
                by_z[j] += by_mean * moments[weights + j * (size + d) + size + k]
