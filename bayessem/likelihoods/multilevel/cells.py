"""The kernel's work at level 1. A cell is the cases that share a cluster and a pattern of missing values.

A case's residual is E'v, with v = (d, -x * u). d holds a constant and its data, u its cluster's random intercepts and
slopes, and x the column of d that each of these multiplies. With K the inverse covariance of its observed outcomes,

    deviance = v'Fv + log|2 pi inverse(K)|,  where F = EKE'.

So a cell enters only by its sums of products of d. With G the posterior expectation of the sum of vv', the gradient of
the log-likelihood is -KE'G in E', and (KE'GEK - nK) / 2 in the covariance. That is Fisher's identity.

E and the covariance are polynomials in the sampled slopes. The moments hold their coefficients, monomial by monomial.
Cells of one kind share K and E. With sampled slopes, each cell is a kind of its own.
"""

from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import Ints, clear, inlined, leaf
from bayessem.kernels.lanes import load1
from bayessem.kernels.layouts import split
from bayessem.kernels.matrices import add_product, add_row, dot, invert, padded
from bayessem.likelihoods.multilevel.effects import entry
from bayessem.likelihoods.multilevel.levels import LOG_TAU, Level, below_at, corner, increase


class Cells(NamedTuple):
    outcomes: int
    columns: int  # of d
    monomials: int
    multipliers: Ints  # the column of d that each random intercept or slope multiplies
    powers: Ints  # (monomial, sampled slope)
    kinds: Ints  # of each cell
    clusters: Ints  # of each cell
    seen: Floats  # (kind, outcome)
    products: Floats  # (cell, column, column), padded


@inlined
def _v_length(cells: Cells) -> int:
    return cells.columns + len(cells.multipliers)


@inlined
def monomial_length(cells: Cells) -> int:
    """Each monomial has a covariance matrix and then E' in the moments, both padded."""
    return cells.outcomes * (padded(cells.outcomes) + padded(_v_length(cells)))


@inlined
def _form_length(cells: Cells) -> int:
    return _v_length(cells) * padded(_v_length(cells))


@inlined
def kind_length(outcomes: int, v_length: int) -> int:
    """Each kind keeps K, KE', F and G."""
    return outcomes * (padded(outcomes) + padded(v_length)) + 2 * v_length * padded(v_length)


@inlined
def _form_at(cells: Cells, cell: int) -> int:
    """Return where the F of a cell's kind is, among the matrices of all kinds."""
    return cells.kinds[cell] * kind_length(cells.outcomes, _v_length(cells)) + monomial_length(cells)


@inlined
def _monomial(cells: Cells, monomial: int, slopes: Floats, by_slope: int) -> float:
    """Return a monomial's derivative by one of the slopes or, for -1, its value."""
    value = 1.0
    for k in range(len(slopes)):
        power = cells.powers[monomial * len(slopes) + k]
        value *= power if k == by_slope else 1
        for _ in range(power - (k == by_slope)):
            value *= slopes[k]
    return value


@leaf
def _invert_seen(matrix: Floats, seen: Floats, size: int, width: int) -> float:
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


@leaf
def prepare_kind(cells: Cells, kind: int, moments: Floats, slopes: Floats, matrices: Floats, work: Floats) -> None:
    """Fill in a kind's K, KE' and F."""
    outcomes, v_length = cells.outcomes, _v_length(cells)
    width, v_width = padded(outcomes), padded(v_length)
    precision, weighted, form = matrices, matrices[outcomes * width :], matrices[monomial_length(cells) :]
    weights = work[: outcomes * v_width]
    clear(weights)
    for monomial in range(cells.monomials):
        value, cov_at = _monomial(cells, monomial, slopes, -1), monomial * monomial_length(cells)
        add_row(precision, 0, value, moments, cov_at, outcomes * width)
        add_row(weights, 0, value, moments, cov_at + outcomes * width, outcomes * v_width)
    seen = cells.seen[kind * outcomes :]
    constant = _invert_seen(precision, seen, outcomes, width)
    add_product(weighted, precision, weights, (outcomes, outcomes, v_width), (width, 1), lower=False)
    add_product(form, weights, weighted, (v_length, outcomes, v_width), (1, v_width), lower=False)
    for outcome in range(outcomes):
        constant += LOG_TAU * seen[outcome]
    form[0] += constant  # the first of a cell's products counts its cases


@leaf
def add_to_clusters(cells: Cells, matrices: Floats, level: Level) -> None:
    """Add each cell's deviance, as a quadratic in the effects, to that of its cluster."""
    columns, order = cells.columns, level.effects + 1
    width, v_width = padded(columns), padded(_v_length(cells))
    for cell in range(len(cells.kinds)):
        form = _form_at(cells, cell)
        below, products = below_at(level, cells.clusters[cell]), cells.products[cell * columns * width :]
        constant = 0.0
        for column in range(columns):
            constant += dot(products[column * width :], matrices, form + column * v_width, width)
        increase(level.batches, below + corner(level), constant)
        for a in range(len(cells.multipliers)):
            by_multiplier, form_row = products[cells.multipliers[a] * width :], form + (columns + a) * v_width
            linear = dot(by_multiplier, matrices, form_row, width)
            increase(level.batches, below + entry(order, level.effects, a), linear)
            for b in range(a + 1):
                quadratic = load1(by_multiplier, cells.multipliers[b]) * load1(matrices, form_row + columns + b)
                increase(level.batches, below + entry(order, a, b), quadratic)


@leaf
def add_expected_products(cells: Cells, matrices: Floats, level: Level) -> None:
    """Add each cell to its kind's G. The block below the diagonal gets its own entries and those of the one above."""
    columns, order, random = cells.columns, level.effects + 1, len(cells.multipliers)
    width, v_width = padded(columns), padded(_v_length(cells))
    for cell in range(len(cells.kinds)):
        expected = _form_at(cells, cell) + _form_length(cells)
        posterior, products = below_at(level, cells.clusters[cell]), cell * columns * width
        for column in range(columns):
            add_row(matrices, expected + column * v_width, 1.0, cells.products, products + column * width, width)
        for a in range(random):
            mean = load1(level.batches, posterior + entry(order, level.effects, a))
            by_multiplier = products + cells.multipliers[a] * width
            add_row(matrices, expected + (columns + a) * v_width, -2.0 * mean, cells.products, by_multiplier, width)
            for b in range(random):
                square = mean * load1(level.batches, posterior + entry(order, level.effects, b))
                square += load1(level.batches, posterior + entry(order, a, b))
                product = load1(cells.products, by_multiplier + cells.multipliers[b])
                increase(matrices, expected + (columns + a) * v_width + columns + b, square * product)


@leaf
def differentiate_kind(
    cells: Cells, moments: Floats, gradient: Floats, slopes: Floats, by_slopes: Floats, matrices: Floats, work: Floats
) -> None:
    """Pass one kind's G back to the moments and to the sampled slopes."""
    outcomes, v_length, length = cells.outcomes, _v_length(cells), monomial_length(cells)
    width, v_width = padded(outcomes), padded(v_length)
    precision, weighted, expected = matrices, matrices[outcomes * width :], matrices[length + _form_length(cells) :]
    for i in range(cells.columns, v_length):
        for j in range(cells.columns):
            expected[i * v_width + j] = expected[j * v_width + i] = 0.5 * expected[i * v_width + j]

    # These are the gradients of minus the log-likelihood, laid out as a monomial's moments are.
    by_moments, cases = work[:length], expected[0]
    clear(by_moments)
    by_cov, by_weights = split(by_moments, outcomes * width)
    add_product(by_weights, weighted, expected, (outcomes, v_length, v_width), (v_width, 1), lower=False)
    for i in range(outcomes):
        for j in range(outcomes):
            scatter = dot(by_weights[i * v_width :], weighted, j * v_width, v_width)
            by_cov[i * width + j] = 0.5 * (cases * precision[i * width + j] - scatter)
    for monomial in range(cells.monomials):
        add_row(gradient, monomial * length, -_monomial(cells, monomial, slopes, -1), by_moments, 0, length)
        for k in range(len(slopes)):
            by_slopes[k] -= _monomial(cells, monomial, slopes, k) * dot(by_moments, moments, monomial * length, length)
