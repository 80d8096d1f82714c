"""The size of each of a model's claims in draws of the saturated model. The model says that it is zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from scipy.stats import invwishart, wishart

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Sample
from bayessem.identification.implications import Equality, Implication, Residual, Tetrad
from bayessem.identification.moments import raw_moment
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.layout import correlations_of, covariate_moments, roots_of, scaled_inverse
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import Implied, as_array

DRAWS = 2000


@dataclass(frozen=True)
class SaturatedDraws:
    """Draws of each block's moments given its covariates, and the covariates' own covariances."""

    table: Table
    implied: Sequence[Implied]
    covariances: Sequence[Floats]
    count: int

    @cached_property
    def _correlations(self) -> list[Floats]:
        """Each block's (draw, variable, variable) correlations, with the covariates last."""
        correlations = []
        for block, implied, covariates_cov in zip(self.table.blocks, self.implied, self.covariances, strict=True):
            size, shape = len(block.observed), (self.count,)
            slopes = as_array(implied.mean_rows(block.observed, block.covariates), shape)[..., 1:]
            identity = np.broadcast_to(np.eye(len(covariates_cov)), (*shape, *covariates_cov.shape))
            weights = np.concatenate([slopes, identity], axis=1)
            joint = weights @ covariates_cov @ weights.mT
            joint[:, :size, :size] += as_array(implied.cov_rows(block.observed), shape)
            correlations.append(correlations_of(joint))
        return correlations

    def _part(self, number: int, rows: Sequence[str], columns: Sequence[str]) -> Floats:
        names = [*self.table.blocks[number].observed, *self.table.blocks[number].covariates]
        down = np.array([names.index(name) for name in rows], dtype=int)
        across = np.array([names.index(name) for name in columns], dtype=int)
        return self._correlations[number][:, down[:, None], across]

    def _weights(self, number: int, residual: Residual) -> Floats:
        """Return the weights of a residual: 1 for its outcome, and minus its instrumental-variable coefficients."""
        with_instruments = self._part(number, residual.instruments, residual.names)
        coefficients = np.linalg.solve(with_instruments[..., 1:], with_instruments[..., :1])
        return np.hstack([np.ones((self.count, 1, 1)), -coefficients])

    def _covariance(self, number: int, first: Residual, second: Residual) -> Floats:
        between = self._part(number, first.names, second.names)
        return (self._weights(number, first).mT @ between @ self._weights(number, second)).ravel()

    def size_of(self, claim: Implication) -> Floats:
        """Return the draws of a linear combination of moments, of a tetrad, or of two residuals' correlation."""
        if isinstance(claim, Equality):
            terms = (float(w) * raw_moment(self.table, moment, [], self.implied, float) for w, moment in claim.terms)
            return sum(terms, np.full(self.count, -float(claim.constant)))
        if isinstance(claim, Tetrad):
            return np.linalg.det(self._part(claim.block, claim.rows, claim.columns))
        covariance, left, right = partial(self._covariance, claim.block), claim.left, claim.right
        return covariance(left, right) / np.sqrt(covariance(left, left) * covariance(right, right))


def moments_of(table: Table, sample: Sample, implied: Sequence[Implied], count: int) -> SaturatedDraws:
    covariances = [covariate_moments(table, sample, number)[1] for number in range(len(table.blocks))]
    return SaturatedDraws(table, implied, covariances, count)


def conjugate_draws(table: Table, sample: Sample, rng: np.random.Generator) -> list[Implied] | None:
    """Complete normal rows have a closed posterior under Jeffreys's prior. Other data return None.

    With X the design, B the least-squares coefficients and E the residuals, the covariance is inverse Wishart with
    scale E'E, and given it the coefficients are normal around B, with the covariance (X'X)^-1 times it.
    """
    if table.outcomes or table.has_levels or sample.is_survey:
        return None
    by_group = []
    for block, group in zip(table.blocks, sample.groups, strict=True):
        (missing, n, root), *other_patterns = group.roots(block.covariates, block.observed)
        if missing.any() or other_patterns:
            return None
        keys, names = (None, *block.covariates), block.observed
        if n <= len(keys) + len(names):
            raise BayesSEMError(
                f"{n:g} rows are too few to estimate the unrestricted covariances of {len(names)} variables. "
                "Use predictive_check(), which needs none."
            )
        root = np.linalg.qr(root, mode="r")
        first = int(not table.has_means)  # published moments with no means have an empty first row and column
        design, across = root[first : len(keys), first : len(keys)], root[first : len(keys), len(keys) :]
        residuals = root[len(keys) :, len(keys) :]
        cov = invwishart(n - len(design), residuals.T @ residuals).rvs(DRAWS, rng)
        cov = cov.reshape(DRAWS, len(names), len(names))
        noise = rng.standard_normal((DRAWS, *across.shape)) @ np.linalg.cholesky(cov).mT
        by_group.append(_implied(names, keys[first:], cov, np.linalg.pinv(design) @ (across + noise)))
    return by_group


def polychoric_draws(discrepancies: Sequence[Discrepancy], rng: np.random.Generator) -> list[Implied]:
    """Approximate the posterior around the polychoric estimates. Coarse and missing answers count as added noise.

    A saturated probit model would take minutes for a questionnaire.
    """
    by_group = []
    for discrepancy in discrepancies:
        assert discrepancy.unrestricted is not None
        centre, layout = discrepancy.centre, discrepancy.layout
        (data,) = discrepancy.excesses(centre, discrepancy.unrestricted)
        noisy = wishart(data.n, data.cov / data.n).rvs(DRAWS, rng).reshape(DRAWS, *data.cov.shape)
        errors = rng.standard_normal((DRAWS, *data.shift.shape)) @ np.linalg.cholesky(data.cov).T
        weights = centre.weights + data.shift + roots_of(scaled_inverse(data.design)[None]).mT @ errors
        cov = centre.within + data.excess + noisy - data.cov
        by_group.append(_implied(layout.names, (None, *layout.covariates), cov, weights))
    return by_group


def _implied(names: Sequence[str], keys: Sequence[str | None], cov: Floats, weights: Floats) -> Implied:
    return Implied(
        {name: dict(zip(names, cov[:, place].T, strict=True)) for place, name in enumerate(names)},
        {name: dict(zip(keys, weights[..., place].T, strict=True)) for place, name in enumerate(names)},
    )
