"""A criterion's optima for one matrix of loadings: from random rotations, and then by hops from the best so far."""

import numpy as np
from scipy.stats import ortho_group

from bayessem.arrays import Floats
from bayessem.posterior.rotation.search import Search
from bayessem.spec.class_order import cheapest_orders

STARTS, HOPS_PER_FACTOR, MOST_ROUNDS = 60, 8, 12
LEADERS = 3  # the best distinct optima, from which the hops start
SAME_VALUE = 1e-4
MOST_DESCENTS = 8


def optima_of(search: Search, loadings: Floats, target: Floats | None) -> tuple[Floats, Floats]:
    """Return the (start, old, new) turns of uncorrelated factors and their criteria, the best first."""
    if search.size == 1:
        return np.ones((1, 1, 1)), np.zeros(1)
    rng = np.random.default_rng(0)
    turns, values = _descended(search, loadings, ortho_group.rvs(search.size, STARTS, random_state=rng), target)
    for _ in range(MOST_ROUNDS):
        is_distinct = np.diff(values, prepend=-np.inf) > SAME_VALUE
        if is_distinct.sum() == 1:
            break
        hops = _hops(turns[is_distinct][:LEADERS], rng)
        reached, lower = _descended(search, loadings, hops, target)
        has_improved = lower[0] < values[0] - SAME_VALUE
        turns, values = _best_first(np.concatenate([turns, reached]), np.concatenate([values, lower]))
        if not has_improved:
            break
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
