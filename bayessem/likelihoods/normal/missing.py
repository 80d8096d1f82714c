"""The normal density of cases with missing values, at many draws at once.

One inverse K of the whole covariance serves every pattern (Little and Rubin 2002). Let a case's residual r have its
missing values m at their conditional mean, which makes (Kr)[m] zero. Then

    deviance of the observed values = r'Kr - log|K| + log|K[m, m]| + (number observed) * log(2 pi),

and the missing values have the conditional covariance inverse(K[m, m]).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import patterns_of
from bayessem.likelihoods.layout import Normal

LOG_TAU = float(np.log(2 * np.pi))


def inverse(cov: Floats) -> tuple[Floats, Floats]:
    """Return the inverses and the log determinants. A matrix that is not positive definite raises LinAlgError."""
    roots = np.diagonal(np.linalg.cholesky(cov), axis1=-2, axis2=-1)
    return 1 / cov if cov.shape[-1] == 1 else np.linalg.inv(cov), 2 * np.log(roots).sum(axis=-1)


def complete_deviances(design: Floats, data: Floats, batches: Iterable[Normal]) -> Iterator[Floats]:
    """Yield the (draw, case) deviances where nothing is missing, and so one product gives the whitened residuals."""
    columns = np.hstack([design, data]).T
    centre = np.append(0.0, columns[1:].mean(axis=1))  # so that large means cost no digits
    columns = columns - centre[:, None]
    for normal in batches:
        root = np.linalg.cholesky(normal.within)
        identity = np.broadcast_to(np.eye(data.shape[1]), root.shape)
        to_residuals = np.concatenate([-normal.weights.mT, identity], axis=2)
        to_residuals[..., 0] += to_residuals @ centre
        whitened = np.linalg.solve(root, to_residuals) @ columns
        constants = (LOG_TAU + 2 * np.log(np.diagonal(root, axis1=1, axis2=2))).sum(axis=1, keepdims=True)
        yield np.einsum("dvc,dvc->dc", whitened, whitened) + constants


def kinds_of(missing: NDArray[np.bool_]) -> tuple[NDArray[np.bool_], NDArray[np.intp]]:
    """Return the distinct missing-data patterns, and each case's index among them."""
    patterns, kinds = patterns_of(missing), np.empty(len(missing), dtype=np.intp)
    for kind, (_, rows) in enumerate(patterns):
        kinds[rows] = kind
    return np.array([pattern for pattern, _ in patterns]), kinds


@dataclass(frozen=True, slots=True)
class Completed:
    """`residuals` is (draw, row, variable), with each missing value at its conditional mean."""

    residuals: Floats
    constants: Floats  # each row's deviance, but for its quadratic form
    precision: Floats
    conditional_cov: Floats  # of the missing values, summed over the cases

    @property
    def deviances(self) -> Floats:
        """By draw and row."""
        return np.einsum("drv,drv->dr", self.residuals @ self.precision, self.residuals) + self.constants


class _Batch(NamedTuple):
    """The rows that have one number of missing values."""

    rows: NDArray[np.intp]
    patterns: NDArray[np.intp]  # of each row
    columns: NDArray[np.intp]  # that each pattern lacks


class MissingPatterns:
    """Rows that each stand for `counts` cases."""

    def __init__(self, missing: NDArray[np.bool_], counts: Floats) -> None:
        self.missing, self.counts = missing, counts
        self._n_missing = missing.sum(axis=1)
        self.cells = missing.size + int((self._n_missing**2).sum())
        self.sets: list[_Batch] = []
        for n_missing in np.unique(self._n_missing[self._n_missing > 0]):
            rows = np.flatnonzero(self._n_missing == n_missing)
            patterns, kinds = kinds_of(missing[rows])
            self.sets.append(_Batch(rows, kinds, np.nonzero(patterns)[1].reshape(-1, n_missing)))

    def completed(self, residuals: Floats, cov: Floats) -> Completed:
        """`residuals` is overwritten. It may hold anything where values are missing."""
        precision, log_determinant = inverse(cov)
        constants = log_determinant[:, None] + LOG_TAU * (cov.shape[-1] - self._n_missing)
        conditional_cov = np.zeros_like(cov)
        np.copyto(residuals, 0.0, where=self.missing)
        for rows, patterns, columns in self.sets:
            block: Any = slice(None), columns[:, :, None], columns[:, None, :]
            covs, log_determinants = inverse(precision[block])
            pulls = (residuals[:, rows] @ precision)[:, np.arange(len(rows))[:, None], columns[patterns]]
            residuals[:, rows[:, None], columns[patterns]] = -np.einsum("drab,drb->dra", covs[:, patterns], pulls)
            constants[:, rows] += log_determinants[:, patterns]
            np.add.at(conditional_cov, block, covs * np.bincount(patterns, self.counts[rows])[:, None, None])
        return Completed(residuals, self.counts * constants, precision, conditional_cov)
