"""A rough split of the rows into classes, for the size of their default priors.

It is the best of several runs of EM for a mixture of normal regressions, y | x ~ sum_k share_k(z) N(x B_k, S_k).
A tied value counts as spread over the gap to its neighbours, so that no class shrinks onto ties.
"""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import with_constant

MAX_STEPS, SETTLED = 25, 0.1  # the latter is a gain in log-likelihood


def rounding_variances(column: Floats) -> Floats:
    """Return gap² / 12 for each value that occurs m > 1 times. The gap reaches the m-th row beside its ties."""
    ordered = np.sort(column)
    values, first, counts = np.unique(ordered, return_index=True, return_counts=True)
    beside = ordered[np.clip([first - counts, first + 2 * counts - 1], 0, len(column) - 1)]
    gaps = np.where(beside == values, np.inf, np.abs(beside - values)).min(axis=0)
    variances = np.where((counts > 1) & np.isfinite(gaps), gaps**2 / 12, 0.0)
    return variances[np.searchsorted(values, column)]


def class_probabilities(y: Floats, x: Floats, z: Floats, classes: int, covary: bool) -> Floats | None:
    """Return the (row, class) probabilities, if any run keeps all its classes. The columns are complete, and vary."""
    y, x, z = ((columns - columns.mean(axis=0)) / columns.std(axis=0) for columns in (y, x, z))
    x, z = with_constant(x), with_constant(z)
    rounding = np.column_stack([rounding_variances(column) for column in y.T]) + 1e-16
    best, highest = None, -np.inf
    for labels in _starts(y, x, classes):
        with suppress(np.linalg.LinAlgError):
            probabilities, height = _em(y, x, z, rounding, np.eye(classes)[labels], covary)
            if height > highest:
                best, highest = probabilities, height
    return best


def _starts(y: Floats, x: Floats, classes: int) -> Iterator[np.typing.NDArray[np.intp]]:
    """Yield splits by level, by spread, and around rows that lie far apart."""
    residuals = y - x @ np.linalg.lstsq(x, y)[0]
    component = residuals @ np.linalg.svd(residuals, full_matrices=False)[2][0]
    for score in (component, np.square(residuals - np.median(residuals, axis=0)).sum(axis=1)):
        yield np.searchsorted(np.quantile(score, np.arange(1, classes) / classes), score)
    rng = np.random.default_rng(0)
    for points in [residuals, y] * classes:
        distances = [np.square(points - rng.choice(points)).sum(axis=1)]
        while len(distances) < classes:
            chances = np.min(distances, axis=0) + 1e-300
            distances.append(np.square(points - rng.choice(points, p=chances / chances.sum())).sum(axis=1))
        yield np.argmin(distances, axis=0)


def _log_sums(terms: Floats) -> Floats:
    return np.logaddexp.reduce(terms, axis=1, keepdims=True)


def _log_densities(residuals: Floats, weights: Floats, least_variances: Floats, covary: bool) -> Floats:
    """Return the (class, row) normal ones of (class, row, column) residuals, up to a constant."""
    if not covary:  # which keeps the time linear in the columns
        squares = np.square(residuals)
        variances = np.vecmat(weights, squares) + least_variances
        return -(np.log(variances).sum(axis=1, keepdims=True) + np.matvec(squares, 1 / variances)) / 2
    cov = residuals.mT * weights[:, None] @ residuals
    roots = np.linalg.cholesky(cov + least_variances[:, None] * np.eye(cov.shape[1]))
    distances = np.square(residuals @ np.linalg.inv(roots).mT).sum(axis=2)
    return np.asarray(-np.log(np.diagonal(roots, axis1=1, axis2=2)).sum(axis=1, keepdims=True) - distances / 2)


def _em(y: Floats, x: Floats, z: Floats, rounding: Floats, probabilities: Floats, covary: bool) -> tuple[Floats, float]:
    fewest = x.shape[1] + 3 + (y.shape[1] if covary else 0)  # fewer rows can lie close together by chance
    height, projection = -np.inf, np.linalg.pinv(z)
    log_shares = np.log(probabilities.mean(axis=0) + 1e-300)
    for _ in range(MAX_STEPS):
        sizes = probabilities.sum(axis=0)
        if sizes.min() < fewest:
            return probabilities, -np.inf
        weights = (probabilities / sizes).T  # (class, row)
        weighted = x.T * weights[:, None]
        residuals = y - x @ np.linalg.solve(weighted @ x + 1e-12 * np.eye(x.shape[1]), weighted @ y)
        # The shares move by Böhning's bound on a multinomial logit's curvature, and then to their right means.
        logits = log_shares + 2 * z @ (projection @ (probabilities - np.exp(log_shares)))
        logits += np.log(sizes / np.exp(logits - _log_sums(logits)).sum(axis=0))
        log_shares = logits - _log_sums(logits)
        terms = log_shares + _log_densities(residuals, weights, weights @ rounding, covary).T
        log_densities = _log_sums(terms)
        probabilities = np.exp(terms - log_densities)
        before, height = height, float(log_densities.sum())
        if height - before < SETTLED:
            break
    return probabilities, height
