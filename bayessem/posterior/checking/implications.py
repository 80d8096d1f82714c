"""The size of each of a model's claims in draws of the saturated model. The model says that it is zero."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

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
class Moments:
    """Draws of each block's moments given its covariates, and the covariates' own covariances."""

    table: Table
    implied: Sequence[Implied]
    covariances: Sequence[Floats]
    count: int

    @cached_property
    def _correlations(self) -> list[Floats]:
        found = []
        for block, own, spread in zip(self.table.blocks, self.implied, self.covariances, strict=True):
            size, shape = len(block.observed), (self.count,)
            slopes = as_array(own.mean_rows(block.observed, block.covariates), shape)[..., 1:]
            weights = np.concatenate([slopes, np.broadcast_to(np.eye(len(spread)), (*shape, *spread.shape))], axis=1)
            joint = weights @ spread @ weights.mT
            joint[:, :size, :size] += as_array(own.cov_rows(block.observed), shape)
            found.append(correlations_of(joint))
        return found

    def _part(self, number: int, rows: Sequence[str], columns: Sequence[str]) -> Floats:
        names = [*self.table.blocks[number].observed, *self.table.blocks[number].covariates]
        down, across = (np.array([names.index(name) for name in own], dtype=int) for own in (rows, columns))
        return self._correlations[number][:, down[:, None], across]

    def _weights(self, number: int, residual: Residual) -> Floats:
        known = self._part(number, residual.instruments, residual.names)
        return np.hstack([np.ones((self.count, 1, 1)), -np.linalg.solve(known[..., 1:], known[..., :1])])

    def size_of(self, claim: Implication) -> Floats:
        if isinstance(claim, Equality):
            terms = (float(w) * raw_moment(self.table, moment, [], self.implied, float) for w, moment in claim.terms)
            return sum(terms, np.full(self.count, -float(claim.constant)))
        if isinstance(claim, Tetrad):
            return np.linalg.det(self._part(claim.block, claim.rows, claim.columns))
        sides = [(own.names, self._weights(claim.block, own)) for own in (claim.left, claim.right)]
        (first, both), (_, second) = (
            [(v.mT @ self._part(claim.block, a, b) @ w).ravel() for b, w in sides] for a, v in sides
        )
        return both / np.sqrt(first * second)


def moments_of(table: Table, sample: Sample, implied: Sequence[Implied], count: int) -> Moments:
    spreads = [covariate_moments(table, sample, number)[1] for number in range(len(table.blocks))]
    return Moments(table, implied, spreads, count)


def conjugate_draws(table: Table, sample: Sample, rng: np.random.Generator) -> list[Implied] | None:
    """Complete normal rows have a closed posterior under Jeffreys's prior. Other data return None."""
    if table.outcomes or table.has_levels or sample.is_survey:
        return None
    found = []
    for block, group in zip(table.blocks, sample.groups, strict=True):
        (missing, n, root), *others = group.roots(block.covariates, block.observed)
        if missing.any() or others:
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
        rest = root[len(keys) :, len(keys) :]
        cov = invwishart(n - len(design), rest.T @ rest).rvs(DRAWS, rng).reshape(DRAWS, len(names), len(names))
        noise = rng.standard_normal((DRAWS, *across.shape)) @ np.linalg.cholesky(cov).mT
        weights = np.linalg.pinv(design) @ (across + noise)
        found.append(_implied(names, keys[first:], cov, weights))
    return found


def polychoric_draws(discrepancies: Sequence[Discrepancy], rng: np.random.Generator) -> list[Implied]:
    """Approximate the posterior around the polychoric estimates. Coarse and missing answers count as added noise.

    A saturated probit model would take minutes for a questionnaire.
    """
    found = []
    for own in discrepancies:
        assert own.unrestricted is not None
        (piece,), layout = own.excesses(own.centre, own.unrestricted), own.layout
        noisy = wishart(piece.n, piece.cov / piece.n).rvs(DRAWS, rng).reshape(DRAWS, *piece.cov.shape)
        errors = rng.standard_normal((DRAWS, *piece.shift.shape)) @ np.linalg.cholesky(piece.cov).T
        weights = own.centre.weights + piece.shift + roots_of(scaled_inverse(piece.design)[None]).mT @ errors
        cov = own.centre.within + piece.excess + noisy - piece.cov
        found.append(_implied(layout.names, (None, *layout.covariates), cov, weights))
    return found


def _implied(names: Sequence[str], keys: Sequence[str | None], cov: Floats, weights: Floats) -> Implied:
    return Implied(
        {a: dict(zip(names, cov[:, place].T, strict=True)) for place, a in enumerate(names)},
        {a: dict(zip(keys, weights[..., place].T, strict=True)) for place, a in enumerate(names)},
    )
