"""A criterion's optima for one matrix of loadings: from random rotations, and then by hops from the best so far."""

import numpy as np
from scipy.stats import ortho_group

from bayessem.common.arrays import Floats
from bayessem.posterior.rotation.search import Search
from bayessem.spec.class_order import cheapest_orders

STARTS, HOPS_PER_FACTOR, MOST_ROUNDS = 60, 8, 25
# The rounds that may gain nothing, by the least share of the first starts that reached the best optimum.
PATIENCE = (0.9, 0), (0.2, 1), (0.0, 8)
LEADERS = 8  # the best distinct optima, from which the hops start
MOST_WORK = 100_000  # rounds times the entries of the Hessian, which bounds the time for ten factors or more
SAME_VALUE = 1e-4
MOST_DESCENTS = 8


def optima_of(search: Search, loadings: Floats, target: Floats | None) -> tuple[Floats, Floats]:
    """Return the (start, old, new) turns of uncorrelated factors and their criteria, the best first."""
    if search.size == 1:
        return np.ones((1, 1, 1)), np.zeros(1)
    rng = np.random.default_rng(0)
    turns, values = _descended(search, loadings, ortho_group.rvs(search.size, STARTS, random_state=rng), target)
    first_values, idle_rounds = values, 0
    for _ in range(min(MOST_ROUNDS, MOST_WORK // search.dimensions**2)):
        share_at_best = np.mean(first_values < values[0] + SAME_VALUE)
        if idle_rounds >= next(rounds for share, rounds in PATIENCE if share_at_best >= share):
            break
        starts = _hops(turns[np.diff(values, prepend=-np.inf) > SAME_VALUE][:LEADERS], rng)
        if idle_rounds:  # the leaders may all lie in one poor region
            starts = np.concatenate([starts, ortho_group.rvs(search.size, STARTS, random_state=rng)])
        reached, lower = _descended(search, loadings, starts, target)
        idle_rounds = 0 if lower[0] < values[0] - SAME_VALUE else idle_rounds + 1
        turns, values = _best_first(np.concatenate([turns, reached]), np.concatenate([values, lower]))
    return turns, values


def _descended(search: Search, loadings: Floats, turns: Floats, target: Floats | None) -> tuple[Floats, Floats]:
    """Descend again and again until nothing is gained, as the coordinates serve only near their origin."""
    guess = np.eye(search.dimensions) / len(loadings) ** 0.5
    turns, values, going = turns.copy(), np.full(len(turns), np.inf), np.arange(len(turns))
    for _ in range(MOST_DESCENTS):
        starts = turns[going] if target is None else _facing_target(loadings, turns[going], target)
        before = values[going]
        turns[going], values[going] = search.improved(loadings, starts, guess)
        going = going[values[going] < before - SAME_VALUE]
        if not len(going):
            break
    return _best_first(turns, values)


def _facing_target(loadings: Floats, turns: Floats, target: Floats) -> Floats:
    """Return the turns with their factors in the order and signs that fit the target best.

    No descent can reflect a factor, and it seldom swaps two.
    """
    rotated = loadings @ turns
    products = np.nan_to_num(target).T @ rotated  # (start, target's column, factor)
    squares = ~np.isnan(target).T @ rotated**2
    chosen = np.eye(turns.shape[-1])[cheapest_orders(squares - 2 * np.abs(products))]
    return np.asarray(turns @ (chosen * np.copysign(1.0, products)).mT)


def _hops(leaders: Floats, rng: np.random.Generator) -> Floats:
    """Return the leaders' turns with two to four factors mixed at random. Rival optima mostly differ in so few."""
    size = leaders.shape[-1]
    hops = leaders[np.arange(HOPS_PER_FACTOR * size) % len(leaders)]
    for turn in hops:
        mixed = rng.permutation(size)[: rng.integers(2, 5)]
        turn[:, mixed] = turn[:, mixed] @ ortho_group.rvs(len(mixed), random_state=rng)
    return hops


def _best_first(turns: Floats, values: Floats) -> tuple[Floats, Floats]:
    order = np.argsort(values)
    return turns[order], values[order]
