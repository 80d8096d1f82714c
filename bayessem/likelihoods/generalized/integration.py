"""The latent values integrated out of each case, by importance sampling from their normal approximation.

With one or two dimensions the points are those of a Gauss-Hermite rule, which makes this adaptive quadrature. With more
they are scrambled Sobol points, each case with its own, so that the cases' errors do not add up.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, roots_hermitenorm, softmax
from scipy.stats import qmc

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.generalized.batches import Batches, Rule
from bayessem.likelihoods.generalized.structure import Structure
from bayessem.likelihoods.layout import central_draw, in_chunks, roots_of
from bayessem.spec.traversal.moments import as_array, implied_moments

# The points on each axis with one dimension and with two, and in all with more.
type Effort = tuple[int, int, int]
ACCURATE, FOR_FEW_CASES, FOR_MANY_CASES, FOR_GRADIENTS = (61, 41, 2048), (21, 13, 128), (11, 6, 32), (11, 5, 8)
FOR_SAMPLER = {0: (1,), 1: (41, 25, 15), 2: (35, 25, 19)}
FOR_WEIGHTS = (15, 9, 16)
MOST_WORK = 120_000  # points times cases times variables, above which the latent values are sampled
FEW_DRAWS = 20  # up to which each gets its own approximations and the accurate rule
RESAMPLED = 16  # points from which one draw of a case's factors is chosen
KEPT_FOR_SCORES = 4  # of those points, as one would leave an interval's ends noisy
WIDENING = 1.1  # of sampled points, as the true tails are longer than the approximation's


def _gauss_hermite(active: Sequence[int], count: int) -> Rule:
    """Return the product rule without its corners, which have next to no weight."""
    axis, weights = roots_hermitenorm(count)
    places = np.array(list(product(range(count), repeat=len(active))), dtype=int)
    log_weights = np.log(weights / weights.sum())[places].sum(axis=1)
    kept = log_weights >= log_weights.max() + np.log(weights.min() / weights.max()) - 1e-9
    return Rule(active, axis[places[kept]][:, None], log_weights[kept, None])


def rule_of(active: Sequence[int], n: int, effort: Effort) -> Rule:
    if len(active) <= 2:
        return _gauss_hermite(active, (1, *effort)[len(active)])
    return widened(active, _sobol_normal(n, effort[2] // 2, len(active)).swapaxes(0, 1))


def _sobol_normal(sets: int, each: int, dimensions: int, seed: int = 0) -> Floats:
    """Return (set, point, dimension) standard normal values. Each set is evenly spread, and so are all together."""
    shares = qmc.Sobol(dimensions, rng=seed).random_base2((sets * each - 1).bit_length())[: sets * each]
    return np.asarray(ndtri(shares)).reshape(sets, each, dimensions)


def widened(active: Sequence[int], normal: Floats) -> Rule:
    """Return wider, antithetic points, with the weights that make them standard normal again."""
    both = np.concatenate([normal, -normal])
    log_weights = (np.log(WIDENING) - (WIDENING**2 - 1) / 2 * both**2).sum(axis=-1)
    return Rule(active, WIDENING * both, log_weights - np.log(len(both)))


def affordable_rule(structure: Structure, cases: Cases) -> Rule | None:
    """Return the finest quadrature rule that a sampler can afford at each gradient, if any is fine enough.

    Weighted cases always get a rule, as a power of a case's joint density does not integrate to that of its likelihood.
    """
    active, size = structure.active(cases), len(structure.layout.names) + len(structure.dimensions)
    rules = [_gauss_hermite(active, count) for count in FOR_SAMPLER.get(len(active), ())]
    work = cases.distinct()[0].n * size if rules else 0
    affordable = [rule for rule in rules if work * len(rule.points) <= MOST_WORK or not active]
    if not affordable and cases.weights is not None:
        return rule_of(active, cases.distinct()[0].n, FOR_WEIGHTS)
    return next(
        (rule for rule in affordable if work * len(rule.points) <= MOST_WORK / 5),
        affordable[-1] if affordable else None,
    )


def central(values: Floats) -> Floats:
    return central_draw(values)[:, 0]


def _chunks(
    structure: Structure, cases: Cases, near: Floats, numbers: int, offsets: Floats | None = None
) -> Iterator[tuple[NDArray[np.intp], Batches]]:
    for rows in in_chunks(np.arange(cases.n), numbers):
        yield rows, Batches(structure, cases.subset(rows)).tune(near, None if offsets is None else offsets[:, rows])


def casewise(structure: Structure, cases: Cases, values: Floats) -> Floats:
    """Return the (draw, case) log-likelihoods."""
    if (active := structure.active(cases)) and 1 < values.shape[1] <= FEW_DRAWS:
        return np.vstack([casewise(structure, cases, draw[:, None]) for draw in values.T])
    distinct, kinds = cases.distinct()
    work = distinct.n * len(structure.layout.names) * len(rule_of(active, 1, FOR_FEW_CASES).points)
    effort = ACCURATE if values.shape[1] == 1 else FOR_FEW_CASES if work <= MOST_WORK else FOR_MANY_CASES
    terms = np.empty((values.shape[1], distinct.n))
    numbers = rule_of(active, 1, effort).points.size + len(structure.layout.names)
    for rows, batches in _chunks(structure, distinct, central(values), numbers):
        terms[:, rows] = batches.each_case(batches.at(values), rule_of(batches.active, len(rows), effort))
    return terms[:, kinds]


def outer_products(structure: Structure, cases: Cases, rows: list[int], values: Floats, steps: Floats) -> Floats:
    """Return, for each draw, the sum over the cases of the outer product of their gradients by these parameters."""
    total, (distinct, kinds) = np.zeros((values.shape[1], len(rows), len(rows))), cases.distinct()
    moves = np.zeros((len(values), len(rows)))
    moves[rows, range(len(rows))] = steps
    for own, batches in _chunks(structure, distinct, central(values), len(rows)):
        rule, counts = rule_of(batches.active, len(own), FOR_GRADIENTS), np.bincount(kinds, cases.weights)[own]
        nearby = values[:, :, None] + np.hstack([np.zeros((len(values), 1)), moves])[:, None]
        all_moments = batches.at(nearby.reshape(len(values), -1)).reshape(*nearby.shape[1:], -1)
        for draw, moments in enumerate(all_moments):
            gradients = (moments[1:] - moments[0]) / steps[:, None] @ batches.each_gradient(moments[0], rule)
            total[draw] += gradients * counts @ gradients.T
    return total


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
            record = batches.each_point(moments, widened(range(size), normal))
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
