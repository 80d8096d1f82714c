"""Draws of the factors given each case, by importance resampling from their normal approximation."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, softmax
from scipy.stats import qmc

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.generalized.batches import Batches
from bayessem.likelihoods.generalized.structure import Structure
from bayessem.likelihoods.layout import central_draw, in_chunks, roots_of
from bayessem.likelihoods.quadrature.rules import widened
from bayessem.spec.traversal.moments import as_array, implied_moments

RESAMPLED = 16  # points from which one draw of a case's factors is chosen
KEPT_FOR_SCORES = 4  # of those points, as one would leave an interval's ends noisy


def _sobol_normal(sets: int, each: int, dimensions: int, seed: int = 0) -> Floats:
    """Return (set, point, dimension) standard normal values. Each set is evenly spread, and so are all together."""
    shares = qmc.Sobol(dimensions, rng=seed).random_base2((sets * each - 1).bit_length())[: sets * each]
    return np.asarray(ndtri(shares)).reshape(sets, each, dimensions)


def central(values: Floats) -> Floats:
    return central_draw(values)[:, 0]


def _chunks(
    structure: Structure, cases: Cases, near: Floats, numbers: int, offsets: Floats | None = None
) -> Iterator[tuple[NDArray[np.intp], Batches]]:
    for rows in in_chunks(np.arange(cases.n), numbers):
        yield rows, Batches(structure, cases.subset(rows)).tune(near, None if offsets is None else offsets[:, rows])


def factor_draws(
    structure: Structure,
    cases: Cases,
    values: Floats,
    rng: np.random.Generator,
    common: bool,
    offsets: Callable[[int | None], Floats] | None = None,
) -> Iterator[tuple[NDArray[np.intp], Floats, Floats, Floats]]:
    """Yield some rows, and for each draw their factors' means given one resampled value of the latent values, the
    exact mean and variance of that over the resampling, and the covariance that the latent values leave.

    If `common`, all cases share their random numbers, so that none's result depends on the others, and the draws
    are repeated with further values. `offsets` gives the (predictor, case) ones of a draw, or for None their mean.
    """
    layout, size, draws = structure.layout, len(structure.dimensions), values.shape[1]
    implied = implied_moments(layout.table, list(values))[layout.numbers[0]]
    joint = as_array(implied.cov_rows([*structure.dimensions, *layout.blocks[0].latents]), (draws,))
    slopes = np.linalg.solve(joint[:, :size, :size], joint[:, :size, size:])
    left, weights = joint[:, size:, size:] - joint[:, size:, :size] @ slopes, layout.factors(0, values)[0]
    seed, kept = int(rng.integers(2**63)), KEPT_FOR_SCORES if common else 1
    shared = _sobol_normal(draws, RESAMPLED // 2, size, seed)[:, :, None]
    for rows, batches in _chunks(
        structure,
        cases,
        central(values),
        kept * draws * slopes.shape[2] // 4 + RESAMPLED * size + 1,
        offsets(None) if offsets else None,
    ):
        own, width = np.random.default_rng(seed) if common else rng, 1 if common else len(rows)
        found = np.empty((2 + kept, draws, len(rows), slopes.shape[2]))
        for draw, moments in enumerate(batches.at(values)):
            normal = shared[draw] if common else own.normal(size=(RESAMPLED // 2, width, size))
            moments = batches.with_offsets(moments, offsets(draw)[:, rows] if offsets else None)
            record = batches.each_point(moments, widened(normal))
            shares = softmax(record.log_weights, axis=0)
            factors = np.tensordot(slopes[draw], record.latent, (0, 0))
            levels = (np.arange(kept)[:, None, None] + own.random(width)) / kept
            picks = (shares.cumsum(axis=0)[:-1] < levels).sum(axis=1)
            means = np.einsum("fqc,qc->cf", factors, shares)
            squares = np.einsum("fqc,fqc,qc->cf", factors, factors, shares)
            found[:kept, draw] = np.moveaxis(factors[:, picks, np.arange(len(rows))], 0, -1)
            found[kept:, draw] = means, squares - means**2
        found[:-1] += layout.design(cases)[rows] @ weights
        yield rows, np.concatenate(found[:kept]), found[kept:], np.tile(left, (kept, 1, 1))


def with_exact_moments(picked: Floats, means: Floats, variances: Floats) -> Floats:
    """Shift and stretch the resampled values to the mean and variance that all the points give, which vary less."""
    sds, goal = picked.std(axis=0), np.sqrt((means.var(axis=0) + variances.mean(axis=0)).clip(0))
    return means.mean(axis=0) + (picked - picked.mean(axis=0)) * goal / np.where(sds > 0, sds, 1.0)


def with_residuals(means: Floats, cov: Floats, rng: np.random.Generator) -> Floats:
    return means + rng.normal(size=means.shape) @ roots_of(np.where(np.eye(cov.shape[1]), cov.clip(0), cov))
