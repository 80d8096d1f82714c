"""The log-likelihood of outcomes that are independent given a normal vector of latent values, eight cases at a time.

Each outcome's log-density is approximated by a normal one in its linear predictor. Together these give each case's
latent values a precision H = C C' and a mean. The sampler moves u, and the latent values are that mean plus
inverse(C') u. This is an exact change of variables however rough the approximations, and it leaves u nearly standard
normal and nearly independent of the parameters. The mean of a case's weight over standard normal u is its marginal
likelihood, so the same function serves importance sampling.

An outcome whose latent response is itself among the latent values bounds that value. Such values come last, and are
drawn first, from truncated normals (the GHK construction).

The moments may be followed by an offset for each predictor and case, which the cluster's effects make.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1, load8, root, store, summed
from bayessem.kernels.special import exp, log, normal_masses, upper_quantile
from bayessem.likelihoods.families.dispatch import log_density
from bayessem.likelihoods.families.predictors import Predictors

CASES = 8
HEADER = 12  # the entries of `sizes` before its tables
# What a call does. The first two give the log-density and its gradient. The others write to `gradient`, batch by batch:
# each case's log-likelihood, that and its own gradient, or at each point the log weight, the latent values, the shifts
# and the derivatives by the predictors.
SAMPLE, INTEGRATE, EACH_CASE, EACH_GRADIENT, EACH_POINT = range(5)
_wide: Any = np.int64  # numba's int() leaves a 32-bit integer as it is
_HALF_LOG_TAU = 0.5 * math.log(2 * math.pi)
_LEAST_TAIL = 1e-280


class _Shape(NamedTuple):
    """The moments are a constant, the prior precision's lower triangle, the weights, the loadings and the rest."""

    columns: int  # of the design
    dimensions: int
    unbounded: int  # of the dimensions
    predictors: int  # those of the outcomes, and then one for each bounded dimension
    weights_at: int
    loadings_at: int
    offsets_step: int  # from one predictor's offsets to the next one's, or 0 if there are none
    sources: Ints  # each dimension's line of u, or -1 where the weight does not depend on it
    ends: Ints  # where each predictor's loadings start, and the last one's end
    loaded: Ints  # each loading's dimension
    outcomes: Ints  # each one's family, first predictor and number of predictors


class _Work(NamedTuple):
    """Each entry is a line of eight cases. `by_x` is the derivative of the log-likelihood by x."""

    by_moments: Floats
    means: Floats  # of the predictors
    linear: Floats  # each approximation's linear term
    factor: Floats  # H, and then C, with the reciprocals on its diagonal
    centre: Floats  # inverse(C) times the linear terms
    by_latent: Floats
    by_factor: Floats
    by_centre: Floats
    by_means: Floats
    by_first: Floats
    by_second: Floats


class _Point(NamedTuple):
    """What belongs to one value of u."""

    log_weight: Floats
    latent: Floats
    shifts: Floats  # what the latent values add to each predictor
    truncation: Floats  # for each bounded dimension: its step, and five derivatives


@kernel
def conditional(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, u: Floats, by_u: Floats) -> float:
    """The arguments are laid out as `batches.py` describes."""
    dimensions, predictors = sizes[1], sizes[3]
    lines = np.empty((13, CASES * max(predictors, dimensions * dimensions)))
    by_moments, points = np.empty(CASES * sizes[5]), np.empty((sizes[8], CASES * (1 + 7 * dimensions + 4 * predictors)))
    clear(by_moments)
    return _batches(moments, gradient, sizes, data, u, by_u, lines, by_moments, points)


@leaf
def _batches(
    moments: Floats,
    gradient: Floats,
    sizes: Ints,
    data: Floats,
    u: Floats,
    by_u: Floats,
    lines: Floats,
    by_moments: Floats,
    points: Floats,
) -> float:
    columns, dimensions, predictors = _wide(sizes[0]), _wide(sizes[1]), _wide(sizes[3])
    batches, task, nodes, node_step, batch_step = sizes[6], sizes[7], sizes[8], sizes[9], sizes[10]
    ends = sizes[HEADER + dimensions :]
    loaded = ends[predictors + 1 :]
    outcomes = loaded[ends[predictors] :][: 3 * sizes[4]]
    weights_at, batch_size = 1 + _cell(dimensions, 0), CASES * (columns + 6 * predictors)
    tables = sizes[HEADER:], ends, loaded, outcomes
    places_at = weights_at, weights_at + predictors * columns, _wide(sizes[11])
    shape = _Shape(columns, dimensions, _wide(sizes[2]), predictors, *places_at, *tables)
    derivatives = lines[4], lines[5], lines[6], lines[7], lines[8], lines[9]
    work = _Work(by_moments, lines[0], lines[1], lines[2], lines[3], *derivatives)
    rule, total, written = data[batches * batch_size :] if task == INTEGRATE else u, 0.0, 0
    for batch in range(batches):
        design, places = (
            data[batch * batch_size :],
            loaded[ends[predictors] + len(outcomes) + 2 * CASES * batch * predictors :],
        )
        sites = design[CASES * columns :]
        observed, first = sites[4 * CASES * predictors :], np.int64(batch) * batch_step
        offsets_at = sizes[5] + CASES * batch
        _approximate(shape, work, lines[10], lines[11], moments, moments[offsets_at:], design, sites, places)
        for node in range(nodes):
            point, own = _views(shape, points[node], lines, observed)
            steps = rule[first + node * node_step :]
            log_weight = _draw(shape, work, point, own, moments, steps) + _observe(shape, work, point, own, moments)
            if task == SAMPLE:
                for at in range(0, node_step, CASES):
                    log_weight -= 0.5 * load8(steps, at) * load8(steps, at)
            else:
                log_weight = if_less(-1e300, log_weight, log_weight, -1e300) + load8(steps, node_step - CASES)
            _set(point.log_weight, 0, log_weight)
            if task == EACH_POINT:
                written = _write(gradient, written, points[node], CASES * (1 + dimensions + 2 * predictors))
        if task == EACH_POINT:
            continue
        log_likelihood, counts = _log_sum(points), _get(design, 0)
        total += summed(counts * log_likelihood)
        if task >= EACH_CASE:
            _set(gradient[written:], 0, log_likelihood)
            written += CASES
        if task == EACH_CASE:
            continue
        for line in range(5, 10):
            clear(lines[line])
        for node in range(nodes):
            point, own = _views(shape, points[node], lines, observed)
            share = counts * _exp(_get(point.log_weight, 0) - log_likelihood) if nodes > 1 else counts
            steps = rule[first + node * node_step :]
            _undraw(shape, work, point, own, moments, share, steps, by_u[first:], task == SAMPLE)
        _unapproximate(shape, work, moments, gradient[offsets_at:], design, sites, places)
        if task == EACH_GRADIENT:
            written = _write(gradient, written, by_moments, len(by_moments))
            clear(by_moments)
    for j in range(sizes[5] if task <= INTEGRATE else 0):
        gradient[j] += summed(_get(by_moments, j))
    return total


@inlined
def _views(shape: _Shape, kept: Floats, lines: Floats, observed: Floats) -> tuple[_Point, Predictors]:
    shifts, size = kept[CASES * (1 + shape.dimensions) :], CASES * shape.predictors
    own = Predictors(lines[12], lines[10], lines[11], observed, shifts[size:], shifts[2 * size :], shifts[3 * size :])
    return _Point(kept, kept[CASES:], shifts, shifts[4 * size :]), own


@inlined
def _write(target: Floats, at: int, source: Floats, length: int) -> int:
    for j in range(0, length, CASES):
        store(target, at + j, load8(source, j))
    return at + length


@inlined
def _exp(negative: Lanes) -> Lanes:
    return if_less(negative, -700.0, 0.0, exp(if_less(negative, -700.0, -700.0, negative)))


@inlined
def _log_sum(points: Floats) -> Lanes:
    highest = _get(points[0], 0)
    if len(points) == 1:
        return highest
    for node in range(len(points)):
        highest = if_less(highest, _get(points[node], 0), _get(points[node], 0), highest)
    total = 0.0 * highest
    for node in range(len(points)):
        total += _exp(_get(points[node], 0) - highest)
    return highest + log(total)


@inlined
def _entry(table: Ints, at: int) -> int:
    """An unsigned index needs no test for counting from the end."""
    return int(_wide(table[np.uint64(at)]))


@inlined
def _loadings(shape: _Shape, predictor: int) -> range:
    return range(_entry(shape.ends, predictor), _entry(shape.ends, predictor + 1))


@inlined
def _get(lines: Floats, line: int) -> Lanes:
    return load8(lines, CASES * line)


@inlined
def _set(lines: Floats, line: int, value: Lanes) -> None:
    store(lines, CASES * line, value)


@inlined
def _add(lines: Floats, line: int, value: Lanes) -> None:
    store(lines, CASES * line, load8(lines, CASES * line) + value)


@inlined
def _cell(i: int, j: int) -> int:
    """Return the place of row i and column j <= i in a lower triangle."""
    return (i * (i + 1) >> 1) + j


@inlined
def _approximate(
    shape: _Shape,
    work: _Work,
    first: Floats,
    second: Floats,
    moments: Floats,
    offsets: Floats,
    design: Floats,
    sites: Floats,
    places: Ints,
) -> None:
    """Find C and the centre. A site holds an approximation's precision, constant, and weights on the two parameters."""
    zero, factor, centre = 0.0 * _get(design, 0), work.factor, work.centre
    for cell in range(shape.weights_at - 1):
        _set(factor, cell, zero + load1(moments, 1 + cell))
    for k in range(shape.dimensions):
        _set(centre, k, zero)
    for j in range(shape.predictors):
        for lane in range(CASES):
            store(first, CASES * j + lane, load1(moments, _entry(places, 2 * CASES * j + lane)))
            store(second, CASES * j + lane, load1(moments, _entry(places, 2 * CASES * j + CASES + lane)))
    for j in range(shape.predictors):
        mean = zero + load1(moments, shape.weights_at + j * shape.columns)
        for column in range(1, shape.columns):
            mean += load1(moments, shape.weights_at + j * shape.columns + column) * _get(design, column)
        if shape.offsets_step:
            mean += load8(offsets, j * shape.offsets_step)
        precision = _get(sites, 4 * j)
        linear = _get(sites, 4 * j + 1) - precision * mean
        linear += _get(sites, 4 * j + 2) * _get(first, j) + _get(sites, 4 * j + 3) * _get(second, j)
        _set(work.means, j, mean)
        _set(work.linear, j, linear)
        for a in _loadings(shape, j):
            k, loading = _entry(shape.loaded, a), load1(moments, shape.loadings_at + a)
            _add(centre, k, loading * linear)
            _add(factor, _cell(k, k), loading * loading * precision)
            for b in range(_entry(shape.ends, j), a):
                product = loading * load1(moments, shape.loadings_at + b)
                _add(factor, _cell(k, _entry(shape.loaded, b)), product * precision)
    for i in range(shape.dimensions):
        for j in range(i + 1):
            rest = _get(factor, _cell(i, j))
            for k in range(j):
                rest -= _get(factor, _cell(i, k)) * _get(factor, _cell(j, k))
            _set(factor, _cell(i, j), 1.0 / root(rest) if i == j else rest * _get(factor, _cell(j, j)))
        rest = _get(centre, i)
        for k in range(i):
            rest -= _get(factor, _cell(i, k)) * _get(centre, k)
        _set(centre, i, rest * _get(factor, _cell(i, i)))


@inlined
def _bounds(work: _Work, own: Predictors, j: int) -> tuple[Lanes, Lanes]:
    """Return the ends of a bounded value, less its mean. Equal ones mean that it was observed."""
    mean = _get(work.means, j)
    return (
        _get(own.data, 2 * j) + _get(own.first, j) - mean,
        _get(own.data, 2 * j + 1) + _get(own.second, j) - mean,
    )


@inlined
def _draw(shape: _Shape, work: _Work, point: _Point, own: Predictors, moments: Floats, u: Floats) -> Lanes:
    """Turn u into the latent values. Return the log of their prior density over that which u gives them."""
    zero = 0.0 * _get(work.means, 0)
    total, volume = zero + load1(moments, 0), zero + 1.0
    for i in range(shape.dimensions - 1, -1, -1):
        centre, sd, step = _get(work.centre, i), _get(work.factor, _cell(i, i)), zero
        if _entry(shape.sources, i) >= 0:
            step = _get(u, _entry(shape.sources, i))
        for k in range(i + 1, shape.dimensions):
            centre -= _get(work.factor, _cell(k, i)) * _get(point.latent, k)
        if i < shape.unbounded:
            total, volume = total + 0.5 * step * step, volume * sd
        else:
            low, high = _bounds(work, own, shape.predictors - shape.dimensions + i)
            drawn, mass = _truncated(point.truncation[6 * CASES * i :], low / sd - centre, high / sd - centre, step)
            step = if_less(low, high, drawn, low / sd - centre)
            total += if_less(low, high, 0.5 * step * step + log(mass * sd), -_HALF_LOG_TAU)
        _set(point.latent, i, (centre + step) * sd)
        if i % 8 == 0:
            total, volume = total + log(volume), zero + 1.0
    for i in range(shape.dimensions):
        inner = 0.5 * load1(moments, 1 + _cell(i, i)) * _get(point.latent, i)
        for k in range(i):
            inner += load1(moments, 1 + _cell(i, k)) * _get(point.latent, k)
        total -= inner * _get(point.latent, i)
    return total


@leaf
def _truncated(kept: Floats, low: Lanes, high: Lanes, u: Lanes) -> tuple[Lanes, Lanes]:
    """Return the quantile within the ends that u is of a whole normal, and the mass there. Keep the derivatives."""
    share, rest, at_u = normal_masses(u)
    below_low, above_low, at_low = normal_masses(low)
    below_high, above_high, at_high = normal_masses(high)
    mass = if_less(low, 0.0, below_high - below_low, above_low - above_high)
    below, above = rest * below_low + share * below_high, rest * above_low + share * above_high
    tail = if_less(below, above, below, above)
    size, density = upper_quantile(tail)
    # Where the tail underflows the point has no weight, and must not spoil the other points' derivatives.
    step = if_less(_LEAST_TAIL, tail, if_less(below, above, 0.0 - size, size), 0.0)
    _set(kept, 0, step)
    _set(kept, 1, if_less(_LEAST_TAIL, tail, rest * at_low / density, 0.0))
    _set(kept, 2, if_less(_LEAST_TAIL, tail, share * at_high / density, 0.0))
    _set(kept, 3, if_less(_LEAST_TAIL, tail, mass * at_u / density, 0.0))
    _set(kept, 4, if_less(_LEAST_TAIL, mass, at_low / mass, 0.0))
    _set(kept, 5, if_less(_LEAST_TAIL, mass, at_high / mass, 0.0))
    return step, mass


@inlined
def _observe(shape: _Shape, work: _Work, point: _Point, own: Predictors, moments: Floats) -> Lanes:
    """Return the outcomes' log-density given the latent values. Four probabilities share each logarithm."""
    zero = 0.0 * _get(work.means, 0)
    for j in range(shape.predictors):
        shift = zero
        for a in _loadings(shape, j):
            shift += load1(moments, shape.loadings_at + a) * _get(point.latent, _entry(shape.loaded, a))
        _set(point.shifts, j, shift)
        _set(own.value, j, _get(work.means, j) + shift)
    total, product = zero, zero + 1.0
    for at in range(0, len(shape.outcomes), 3):
        probability, term = log_density(
            _entry(shape.outcomes, at), own, CASES * _entry(shape.outcomes, at + 1), _entry(shape.outcomes, at + 2)
        )
        total, product = total + term, product * probability
        if at % 12 == 9:
            total, product = total + log(product), zero + 1.0
    return total + log(product)


@inlined
def _undraw(
    shape: _Shape,
    work: _Work,
    point: _Point,
    own: Predictors,
    moments: Floats,
    share: Lanes,
    u: Floats,
    by_u: Floats,
    is_sampled: bool,
) -> None:
    """Add this share of a point's derivatives, carried back through the latent values to C and the centre."""
    zero, latent, by_latent = 0.0 * share, point.latent, work.by_latent
    _add(work.by_moments, 0, share)
    for i in range(shape.dimensions):
        weighted = zero - share * _get(latent, i)
        _set(by_latent, i, load1(moments, 1 + _cell(i, i)) * weighted)
        _add(work.by_moments, 1 + _cell(i, i), 0.5 * weighted * _get(latent, i))
        for k in range(i):
            _add(by_latent, i, zero - load1(moments, 1 + _cell(i, k)) * share * _get(latent, k))
            _add(by_latent, k, load1(moments, 1 + _cell(i, k)) * weighted)
            _add(work.by_moments, 1 + _cell(i, k), weighted * _get(latent, k))
    for j in range(shape.predictors - shape.dimensions + shape.unbounded):
        by_value = _part(share, _get(own.by_value, j))
        _add(work.by_means, j, by_value)
        _add(work.by_first, j, _part(share, _get(own.by_first, j)))
        _add(work.by_second, j, _part(share, _get(own.by_second, j)))
        for a in _loadings(shape, j):
            _add(by_latent, _entry(shape.loaded, a), load1(moments, shape.loadings_at + a) * by_value)
            _add(work.by_moments, shape.loadings_at + a, by_value * _get(latent, _entry(shape.loaded, a)))
    for i in range(shape.dimensions):
        sd, source = _get(work.factor, _cell(i, i)), _entry(shape.sources, i)
        by_centre = by_step = _get(by_latent, i) * sd
        by_diagonal = zero - by_centre * _get(latent, i) - share * sd
        if i >= shape.unbounded:
            j, kept = shape.predictors - shape.dimensions + i, point.truncation[6 * CASES * i :]
            low, high = _bounds(work, own, j)
            by_drawn = by_centre + share * _get(kept, 0)
            by_low = if_less(low, high, by_drawn * _get(kept, 1) - share * _get(kept, 4), by_centre)
            by_high = if_less(low, high, by_drawn * _get(kept, 2) + share * _get(kept, 5), 0.0)
            by_step = if_less(low, high, by_drawn * _get(kept, 3), 0.0) - _get(u, max(source, 0))
            by_centre -= by_low + by_high
            by_diagonal += by_low * low + by_high * high + if_less(low, high, 0.0, share * sd)
            _add(work.by_first, j, by_low / sd)
            _add(work.by_second, j, by_high / sd)
            _add(work.by_means, j, zero - (by_low + by_high) / sd)
        if is_sampled and source >= 0:
            _set(by_u, source, by_step)
        _add(work.by_centre, i, by_centre)
        _add(work.by_factor, _cell(i, i), by_diagonal)
        for k in range(i + 1, shape.dimensions):
            _add(work.by_factor, _cell(k, i), zero - by_centre * _get(latent, k))
            _add(by_latent, k, zero - by_centre * _get(work.factor, _cell(k, i)))


@inlined
def _part(share: Lanes, derivative: Lanes) -> Lanes:
    """A far point, whose probability underflows, has no share and no derivative."""
    return if_less(0.0, share, share * derivative, 0.0)


@inlined
def _unapproximate(
    shape: _Shape, work: _Work, moments: Floats, by_offsets: Floats, design: Floats, sites: Floats, places: Ints
) -> None:
    """Carry the derivatives back through C and the centre, to the moments."""
    zero, factor, by_factor, by_centre = 0.0 * _get(design, 0), work.factor, work.by_factor, work.by_centre
    for i in range(shape.dimensions - 1, -1, -1):
        by_linear = _get(by_centre, i) * _get(factor, _cell(i, i))
        _set(by_centre, i, by_linear)
        for k in range(i + 1):
            _add(by_factor, _cell(i, k), zero - by_linear * _get(work.centre, k))
        for k in range(i):
            _add(by_centre, k, zero - by_linear * _get(factor, _cell(i, k)))
        for j in range(i, -1, -1):
            by_cell = _get(by_factor, _cell(i, j)) * _get(factor, _cell(j, j)) * (0.5 if i == j else 1.0)
            if j < i:
                _add(by_factor, _cell(j, j), zero - by_cell * _get(factor, _cell(i, j)))
            for k in range(j):
                _add(by_factor, _cell(i, k), zero - by_cell * _get(factor, _cell(j, k)))
                _add(by_factor, _cell(j, k), zero - by_cell * _get(factor, _cell(i, k)))
            _set(by_factor, _cell(i, j), by_cell)
            _add(work.by_moments, 1 + _cell(i, j), by_cell)
    for j in range(shape.predictors):
        precision, by_linear = _get(sites, 4 * j), zero
        for a in _loadings(shape, j):
            k, loading = _entry(shape.loaded, a), load1(moments, shape.loadings_at + a)
            by_linear += loading * _get(by_centre, k)
            by_loading = _get(by_centre, k) * _get(work.linear, j)
            by_loading += 2.0 * loading * precision * _get(by_factor, _cell(k, k))
            for b in range(_entry(shape.ends, j), a):
                by_product = precision * _get(by_factor, _cell(k, _entry(shape.loaded, b)))
                by_loading += by_product * load1(moments, shape.loadings_at + b)
                _add(work.by_moments, shape.loadings_at + b, by_product * loading)
            _add(work.by_moments, shape.loadings_at + a, by_loading)
        by_mean = _get(work.by_means, j) - by_linear * precision
        if shape.offsets_step:
            store(by_offsets, j * shape.offsets_step, by_mean)
        _add(work.by_moments, shape.weights_at + j * shape.columns, by_mean)
        for column in range(1, shape.columns):
            _add(work.by_moments, shape.weights_at + j * shape.columns + column, by_mean * _get(design, column))
        _add(work.by_first, j, by_linear * _get(sites, 4 * j + 2))
        _add(work.by_second, j, by_linear * _get(sites, 4 * j + 3))
    for j in range(shape.predictors):
        for lane in range(CASES):
            first = CASES * _entry(places, 2 * CASES * j + lane) + lane
            store(work.by_moments, first, load1(work.by_moments, first) + load1(work.by_first, CASES * j + lane))
            second = CASES * _entry(places, 2 * CASES * j + CASES + lane) + lane
            store(work.by_moments, second, load1(work.by_moments, second) + load1(work.by_second, CASES * j + lane))
