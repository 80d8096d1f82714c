"""The log-likelihood of each case or cluster, with the latent variables integrated out. It shares no kernel's code."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import solve_triangular

from bayessem.data.sample import Cases, Sample, patterns_of, with_constant
from bayessem.posterior.mixing import Floats
from bayessem.posterior.rectangles import log_rectangle
from bayessem.spec.moments import Implied, as_array, implied_moments
from bayessem.spec.table import Block, Node, Table


def casewise(table: Table, sample: Sample, values: Floats) -> Iterator[list[Floats]]:
    """For each column of (row, draw) values, yield each group's terms."""
    groups = sample.cases
    for draw in values.T.tolist():
        implied = implied_moments(table, draw)
        if table.has_levels:
            yield [
                _clusters(table.blocks[2 * g : 2 * g + 2], implied[2 * g : 2 * g + 2], c) for g, c in enumerate(groups)
            ]
        else:
            yield [_rows(table, number, draw, implied[number], cases) for number, cases in enumerate(groups)]


def total_log_likelihood(table: Table, sample: Sample, values: Floats) -> float:
    """Return minus infinity where the values imply no distribution."""
    try:
        with np.errstate(invalid="ignore", divide="ignore"):
            total = float(sum(terms.sum() for terms in next(casewise(table, sample, values[:, None]))))
    except (np.linalg.LinAlgError, ZeroDivisionError):
        return -np.inf
    return -np.inf if np.isnan(total) else total


def _means(block: Block, implied: Implied, cases: Cases, names: Sequence[str]) -> Floats:
    weights = as_array(implied.mean_rows(names, block.covariates)).reshape(len(names), len(block.covariates) + 1)
    return with_constant(cases.take(block.covariates)) @ weights.T


def _log_density(residuals: Floats, cov: Floats) -> Floats:
    factor = np.linalg.cholesky(cov)
    white = solve_triangular(factor, residuals.T, lower=True, check_finite=False)
    return -0.5 * (white**2).sum(axis=0) - np.log(np.sqrt(2 * np.pi) * np.diag(factor)).sum()


def _rows(table: Table, number: int, values: Sequence[float], implied: Implied, cases: Cases) -> Floats:
    """The density of a row's continuous values, times the probability of its ordinal answers given them."""
    block = table.blocks[number]
    names = (*block.observed, *block.latents)
    data, means = cases.take(block.observed), _means(block, implied, cases, block.observed)
    cov, is_item = as_array(implied.cov_rows(names)), np.array([name in table.categories for name in block.observed])
    items = np.flatnonzero(is_item)
    low, high = np.full((2, cases.n, len(items)), [[[-np.inf]], [[np.inf]]])
    for place, item in enumerate(items):
        cuts = np.array([-np.inf, *(values[row] for row in table.threshold_rows[Node(number, names[item])]), np.inf])
        seen = ~np.isnan(data[:, item])
        low[seen, place], high[seen, place] = (cuts[data[seen, item].astype(int) + side] for side in (0, 1))
    terms = np.zeros(cases.n)
    for gaps, rows in patterns_of(np.isnan(data) | is_item):
        known = np.flatnonzero(~gaps)
        residuals = (data - means)[np.ix_(rows, known)]
        terms[rows] = _log_density(residuals, cov[np.ix_(known, known)]) if len(known) else 0.0
        if len(items):
            slopes, given_known = _regression(cov, items, known)
            _, given_all = _regression(cov, items, np.append(known, np.arange(len(is_item), len(names))))
            centre = means[np.ix_(rows, items)] + residuals @ slopes
            terms[rows] += log_rectangle(low[rows] - centre, high[rows] - centre, given_known, given_all)
    return terms


def _regression(cov: Floats, outcomes: NDArray[np.intp], predictors: NDArray[np.intp]) -> tuple[Floats, Floats]:
    sds = np.sqrt(np.maximum(np.diag(cov)[predictors], np.finfo(float).tiny))[:, None]
    across = cov[np.ix_(predictors, outcomes)]
    slopes = (
        np.linalg.pinv(cov[np.ix_(predictors, predictors)] / sds / sds.T, 1e-12, hermitian=True) @ (across / sds) / sds
    )
    return slopes, cov[np.ix_(outcomes, outcomes)] - across.T @ slopes


def _clusters(blocks: Sequence[Block], implied: Sequence[Implied], cases: Cases) -> Floats:
    """Split a cluster's density into its rows' given their generalized mean, and that mean's with the upper values."""
    lower = blocks[0].observed
    names = list(dict.fromkeys([*lower, *blocks[1].observed]))
    residuals = cases.take(names) - sum(
        _means(block, own, cases, names) for block, own in zip(blocks, implied, strict=True)
    )
    within, between = as_array(implied[0].cov_rows(lower)), as_array(implied[1].cov_rows(names))
    codes, count, p = cases.codes, cases.codes.max() + 1, len(lower)
    terms, pulls, precisions = np.zeros(count), np.zeros((count, p)), np.zeros((count, p, p))
    for gaps, rows in patterns_of(np.isnan(residuals[:, :p])):
        if not gaps.all():
            block, precision = np.ix_(~gaps, ~gaps), np.zeros((p, p))
            precision[block] = np.linalg.inv(within[block])
            terms += np.bincount(codes[rows], _log_density(residuals[rows, :p][:, ~gaps], within[block]), count)
            np.add.at(pulls, codes[rows], np.nan_to_num(residuals[rows, :p]) @ precision)
            precisions += np.bincount(codes[rows], minlength=count)[:, None, None] * precision
    means = residuals[cases.first_rows]
    for cluster in range(count):
        seen = np.flatnonzero(np.diag(precisions[cluster]))
        sampling = np.linalg.inv(precisions[cluster][np.ix_(seen, seen)])
        means[cluster, seen] = sampling @ pulls[cluster, seen]
        known = np.append(seen, p + np.flatnonzero(~np.isnan(means[cluster, p:])))
        total = between[np.ix_(known, known)] + np.pad(sampling, (0, len(known) - len(seen)))
        terms[cluster] += _log_density(means[[cluster]][:, known], total)[0]
        terms[cluster] -= _log_density(means[[cluster]][:, seen], sampling)[0] if len(seen) else 0.0
    return terms
