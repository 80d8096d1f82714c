"""The normal log-likelihood of a factor model, which needs no inverse of the outcomes' covariance matrix.

A case's errors are e = y - B'x = L f + u, where the factors f have the covariance Psi, and u the variances theta. Let
w hold 1 / theta where an outcome is observed, and 0 elsewhere. Given the case, its factors have the

    covariance M = inverse(inverse(Psi) + L' diag(w) L),    and the mean s = M L' (w e).

With the residuals r = e - L s, sum over the cases as in the E step of EM (Rubin and Thayer 1982):

    C = sum of s s' + M,    Q[j] = sum of r[j]² + (L M L')[j, j],    over the n[j] cases that have outcome j.

For n cases and m factors, the deviance is then, but for a constant,

    n log|Psi| + tr(inverse(Psi) C) + sum over j of (n[j] log theta[j] + Q[j] / theta[j]) - sum of log|M| - n m.

Its gradient is that of the complete data, averaged over the factors. The rows of the patterns' roots stand for the
cases, eight at a time. Where a variance is too near zero for these formulas to keep digits, `kernel.py` takes over.
"""

import math
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import call_at
from bayessem.kernels.jit import Ints, clear, kernel, leaf
from bayessem.kernels.lanes import Lanes, if_less, load1, summed
from bayessem.kernels.layouts import read_record, split
from bayessem.kernels.matrices import invert, padded, unpack
from bayessem.likelihoods.lines import CASES, add_to_line, line, set_line
from bayessem.likelihoods.normal.kernel import weighted_scatter
from bayessem.likelihoods.normal.lane_algebra import (
    Sparse,
    add_outer_product,
    in_triangle,
    invert_symmetric,
    subtract_product,
    total,
    transposed_product,
)

MISSING = math.inf
LARGEST_RATIO = 1e5  # of a variable's variance, to what the factors leave of it


class Header(NamedTuple):
    """The moments are B, theta, the entries of L, and Psi's lower triangle.

    A pair is two loadings of one outcome, or one with itself. Their products form a sparse matrix with a column for
    each cell of Psi. The sizes go on with L and that matrix as `Sparse`, each loading's factor, each pair's loadings,
    and whether each batch has patterns of its own. If not, it goes on with the last batch's, which counted the cases.

    The data are the address of the kernel `normal`, n and n[j], and the batches: for each row, the number of cases that
    it counts, its x and its y. That kernel's own sizes and data come last.
    """

    outcomes: int
    design: int
    factors: int
    loadings: int
    pairs: int
    batches: int


class _Structure(NamedTuple):
    loadings: Sparse
    pairs: Sparse
    factor_of: Ints
    one_of_pair: Ints
    other_of_pair: Ints
    has_own_patterns: Ints
    dense_sizes: Ints


class _Moments(NamedTuple):
    """Or their gradients."""

    weights: Floats
    variances: Floats
    loadings: Floats
    factor_cov: Floats


class _Sums(NamedTuple):
    """Over the cases, lane by lane. Outcome j counts only where it is observed."""

    with_design: Floats  # r[j] x
    squares: Floats  # r[j]²
    with_scores: Floats  # r[j] s[k], for each loading
    score_covs: Floats  # M[k, l], for each pair
    score_products: Floats  # C


@kernel
def normal_factors(moments: Floats, gradient: Floats, sizes: Ints, data: Floats, _u: Floats, _by_u: Floats) -> float:
    header = read_record(Header, sizes)
    p, q, m = header.outcomes, header.design, header.factors
    for_lanes = (3 + q) * p + header.loadings + header.pairs + m * (m + 4)
    memory = np.empty(CASES * for_lanes + 4 * m * padded(m) + header.loadings + header.pairs)
    clear(memory)
    deviance = _deviance(header, sizes, moments, gradient, data, memory)
    if not math.isnan(deviance):
        return -0.5 * deviance
    dense = np.empty(2 * (in_triangle(p, 0) + q * p))
    clear(dense)
    return _by_covariance_matrix(header, sizes, moments, gradient, data, dense)


@leaf
def _structure(header: Header, sizes: Ints) -> _Structure:
    loading_starts, sizes = split(sizes[len(header) :], header.factors + 1)
    loading_rows, sizes = split(sizes, header.loadings)
    pair_starts, sizes = split(sizes, in_triangle(header.factors, 0) + 1)
    pair_rows, sizes = split(sizes, header.pairs)
    factor_of, sizes = split(sizes, header.loadings)
    one, sizes = split(sizes, header.pairs)
    other, sizes = split(sizes, header.pairs)
    has_own_patterns, dense_sizes = split(sizes, header.batches)
    loadings, pairs = Sparse(loading_starts, loading_rows), Sparse(pair_starts, pair_rows)
    return _Structure(loadings, pairs, factor_of, one, other, has_own_patterns, dense_sizes)


@leaf
def _moments(header: Header, flat: Floats) -> _Moments:
    weights, flat = split(flat, header.design * header.outcomes)
    variances, flat = split(flat, header.outcomes)
    loadings, factor_cov = split(flat, header.loadings)
    return _Moments(weights, variances, loadings, factor_cov)


@leaf
def _deviance(header: Header, sizes: Ints, flat: Floats, by_flat: Floats, data: Floats, memory: Floats) -> float:
    """Add the log-likelihood's gradient. Or return NaN and add nothing, if digits would be lost."""
    p, m, n, width = header.outcomes, header.factors, data[1], padded(header.factors)
    structure, moments, gradient = _structure(header, sizes), _moments(header, flat), _moments(header, by_flat)
    with_design, memory = split(memory, CASES * header.design * p)
    squares, memory = split(memory, CASES * p)
    with_scores, memory = split(memory, CASES * header.loadings)
    score_covs, memory = split(memory, CASES * header.pairs)
    score_products, memory = split(memory, CASES * in_triangle(m, 0))
    precision, memory = split(memory, m * width)
    for_factors, memory = split(memory, 3 * m * width)
    sums = _Sums(with_design, squares, with_scores, score_covs, score_products)

    unpack(precision, moments.factor_cov, m, width)
    deviance = n * (invert(precision, m, width) - m)
    if math.isnan(deviance) or not _keeps_digits(header, structure, moments, precision):
        return math.nan
    deviance += _sum_cases(header, structure, moments, precision, data[2 + p :], sums, memory)
    deviance += _outcomes_part(header, structure, moments, data[2:], sums, gradient)
    return deviance + _factors_part(m, n, precision, score_products, gradient.factor_cov, for_factors)


@leaf
def _keeps_digits(header: Header, structure: _Structure, moments: _Moments, precision: Floats) -> bool:
    keeps = True
    for k in range(header.factors):
        keeps &= moments.factor_cov[in_triangle(k, k)] * precision[k * padded(header.factors) + k] < LARGEST_RATIO
    for a in range(header.loadings):
        k, j = structure.factor_of[a], structure.loadings.rows[a]
        keeps &= moments.loadings[a] ** 2 * moments.factor_cov[in_triangle(k, k)] < LARGEST_RATIO * moments.variances[j]
    return keeps


@leaf
def _sum_cases(
    header: Header,
    structure: _Structure,
    moments: _Moments,
    precision: Floats,
    batches: Floats,
    sums: _Sums,
    memory: Floats,
) -> float:
    """Fill in the sums, and return that of -log|M|."""
    p, m, loadings, pairs = header.outcomes, header.factors, structure.loadings, structure.pairs
    errors, memory = split(memory, CASES * p)
    is_observed, memory = split(memory, CASES * p)
    pulls, memory = split(memory, CASES * m)
    scores, memory = split(memory, CASES * m)
    score_cov, memory = split(memory, CASES * in_triangle(m, 0))
    column, memory = split(memory, CASES * m)
    loadings_by_variance, pairs_by_variance = split(memory, header.loadings)
    for a in range(header.loadings):
        loadings_by_variance[a] = moments.loadings[a] / moments.variances[loadings.rows[a]]
    for pair in range(header.pairs):
        one, other = structure.one_of_pair[pair], structure.other_of_pair[pair]
        pairs_by_variance[pair] = loadings_by_variance[one] * moments.loadings[other]

    log_determinants = 0.0 * line(batches, 0)
    for number in range(header.batches):
        cases, batch = split(batches[number * CASES * (1 + header.design + p) :], CASES)
        _read_errors(header, moments.weights, batch, errors, is_observed)
        transposed_product(pulls, loadings, loadings_by_variance, errors)
        if structure.has_own_patterns[number]:
            transposed_product(score_cov, pairs, pairs_by_variance, is_observed)
            for i in range(m):
                for j in range(i + 1):
                    add_to_line(score_cov, in_triangle(i, j), load1(precision, i * padded(m) + j))
            log_determinants += line(cases, 0) * invert_symmetric(score_cov, column, m)
        _add_scores(m, score_cov, pulls, line(cases, 0), scores, sums.score_products)
        subtract_product(errors, loadings, moments.loadings, scores)
        _add_residuals(header, batch, line(cases, 0), errors, is_observed, sums)
        add_outer_product(sums.with_scores, loadings, errors, scores)
        if structure.has_own_patterns[number]:
            add_outer_product(sums.score_covs, pairs, is_observed, score_cov)
    return summed(log_determinants)


@leaf
def _read_errors(header: Header, weights: Floats, batch: Floats, errors: Floats, is_observed: Floats) -> None:
    """Fill in e, which is 0 where it is missing."""
    p, q = header.outcomes, header.design
    for j in range(p):
        outcome = line(batch, q + j)
        error = outcome - load1(weights, j) * line(batch, 0)
        for k in range(1, q):
            error -= load1(weights, k * p + j) * line(batch, k)
        set_line(errors, j, if_less(outcome, MISSING, error, 0.0))
        set_line(is_observed, j, if_less(outcome, MISSING, 1.0, 0.0))


@leaf
def _add_scores(m: int, score_cov: Floats, pulls: Floats, cases: Lanes, scores: Floats, products: Floats) -> None:
    """Fill in s, and add to C."""
    for i in range(m):
        score = line(score_cov, in_triangle(i, 0)) * line(pulls, 0)
        for j in range(1, m):
            score += line(score_cov, in_triangle(i, j)) * line(pulls, j)
        set_line(scores, i, score)
        row = in_triangle(i, 0)
        for j in range(i + 1):
            add_to_line(products, row + j, score * line(scores, j) + cases * line(score_cov, row + j))


@leaf
def _add_residuals(
    header: Header, batch: Floats, cases: Lanes, residuals: Floats, is_observed: Floats, sums: _Sums
) -> None:
    """Set r to 0 where it is missing, and add its products. `is_observed` becomes the number of cases."""
    p = header.outcomes
    for j in range(p):
        residual = line(residuals, j) * line(is_observed, j)
        set_line(residuals, j, residual)
        set_line(is_observed, j, cases * line(is_observed, j))
        add_to_line(sums.squares, j, residual * residual)
    for k in range(header.design):
        covariate = line(batch, k)
        for j in range(p):
            add_to_line(sums.with_design, k * p + j, covariate * line(residuals, j))


@leaf
def _outcomes_part(
    header: Header, structure: _Structure, moments: _Moments, counts: Floats, sums: _Sums, gradient: _Moments
) -> float:
    """Return the sum over j in the deviance, and add the gradient in B, theta and L."""
    p, deviance = header.outcomes, 0.0
    for j in range(p):
        reciprocal = 1 / moments.variances[j]
        standardized = total(sums.squares, j) * reciprocal
        deviance += counts[j] * math.log(moments.variances[j]) + standardized
        gradient.variances[j] += 0.5 * (standardized - counts[j]) * reciprocal
        for k in range(header.design):
            gradient.weights[k * p + j] += total(sums.with_design, k * p + j) * reciprocal
    for a in range(header.loadings):
        gradient.loadings[a] += total(sums.with_scores, a) / moments.variances[structure.loadings.rows[a]]
    for pair in range(header.pairs):  # the terms in L M L'
        a, b, j = structure.one_of_pair[pair], structure.other_of_pair[pair], structure.pairs.rows[pair]
        weight = (0.5 if a == b else 1.0) * total(sums.score_covs, pair) / moments.variances[j]
        half_term = weight * moments.loadings[a] * moments.loadings[b]
        deviance += 2 * half_term
        gradient.variances[j] += half_term / moments.variances[j]
        gradient.loadings[a] -= weight * moments.loadings[b]
        gradient.loadings[b] -= weight * moments.loadings[a]
    return deviance


@leaf
def _factors_part(m: int, n: float, precision: Floats, score_products: Floats, by_cov: Floats, memory: Floats) -> float:
    """Return tr(inverse(Psi) C), and add the gradient in Psi."""
    width = padded(m)
    scatter, spare = split(memory, m * width)
    for i in range(m):
        for j in range(i + 1):
            scatter[i * width + j] = scatter[j * width + i] = total(score_products, in_triangle(i, j))
    return weighted_scatter(by_cov, precision, scatter, n, m, split(spare, m * width))


@leaf
def _by_covariance_matrix(
    header: Header, sizes: Ints, flat: Floats, by_flat: Floats, data: Floats, memory: Floats
) -> float:
    """Return the log-likelihood from the kernel `normal`, given L Psi L' + diag(theta), and add its gradient."""
    p, q, triangle = header.outcomes, header.design, in_triangle(header.outcomes, 0)
    structure, moments, gradient = _structure(header, sizes), _moments(header, flat), _moments(header, by_flat)
    outcome_of, factor_of, loadings = structure.loadings.rows, structure.factor_of, moments.loadings
    dense, by_dense = split(memory, triangle + q * p)

    for j in range(p):
        dense[in_triangle(j, j)] = moments.variances[j]
    for a in range(header.loadings):
        for b in range(header.loadings):
            if outcome_of[a] >= outcome_of[b]:
                covariance = moments.factor_cov[in_triangle(factor_of[a], factor_of[b])]
                dense[in_triangle(outcome_of[a], outcome_of[b])] += loadings[a] * loadings[b] * covariance
    for entry in range(q * p):
        dense[triangle + entry] = moments.weights[entry]

    its_data, unused = data[2 + p + header.batches * CASES * (1 + q + p) :], dense[:0]
    log_likelihood = call_at(np.uint64(data[0]), dense, by_dense, structure.dense_sizes, its_data, unused, unused)

    for j in range(p):
        gradient.variances[j] += by_dense[in_triangle(j, j)]
    for a in range(header.loadings):
        for b in range(header.loadings):
            if outcome_of[a] >= outcome_of[b]:
                slope, cell = (
                    by_dense[in_triangle(outcome_of[a], outcome_of[b])],
                    in_triangle(factor_of[a], factor_of[b]),
                )
                gradient.loadings[a] += slope * loadings[b] * moments.factor_cov[cell]
                gradient.loadings[b] += slope * loadings[a] * moments.factor_cov[cell]
                gradient.factor_cov[cell] += slope * loadings[a] * loadings[b]
    for entry in range(q * p):
        gradient.weights[entry] += by_dense[triangle + entry]
    return log_likelihood
