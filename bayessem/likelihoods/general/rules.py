"""Quadrature rules for an integral over coordinates in which the integrand is roughly a standard normal's density."""

from dataclasses import dataclass, replace
from functools import cache
from itertools import product

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from bayessem.common.arrays import Floats

SOBOL_POINTS, WIDENING = 128, 1.1  # the true tails are longer than the approximation's


@dataclass(frozen=True, eq=False)
class Rule:
    """An adaptive rule is centred on the mode that all of a case's data give.

    The others are centred as if nothing depended on the products. They are wider, and so find every mode.
    """

    nodes: Floats  # (node, its log weight and its coordinates), from the centre outwards
    is_adaptive: bool = True
    spacing: float = 0.0  # of an even grid, which may be shifted by any part of it

    @property
    def shifted(self) -> "Rule":
        return replace(self, nodes=self.nodes + self.spacing / 2 * (np.arange(self.nodes.shape[1]) > 0))


def _rule(points: Floats, log_weights: Floats, is_adaptive: bool = True, spacing: float = 0.0) -> Rule:
    order = np.argsort(np.square(points).sum(axis=1), kind="stable")
    return Rule(np.column_stack([log_weights, points])[order], is_adaptive, spacing)


@cache
def single_node(dimensions: int) -> Rule:
    return Rule(np.zeros((1, 1 + dimensions)))


@cache
def gauss_hermite(dimensions: int, count: int) -> Rule:
    axis, weights = roots_hermitenorm(count)
    places = np.array(list(product(range(count), repeat=dimensions)), dtype=int)
    least = 10.0 ** -max(10, 0.7 * count)  # a finer rule also reaches further into the tails
    kept = places[np.prod((weights / weights.sum())[places], axis=1) > least]
    return _rule(axis[kept], (np.log(weights) + axis**2 / 2)[kept].sum(axis=1))


@cache
def grid(dimensions: int, spacing: float, radius: float, is_adaptive: bool = True) -> Rule:
    axis = spacing * np.arange(-(radius // spacing), radius // spacing + 1)
    points = np.array(list(product(axis, repeat=dimensions)))
    points = points[np.linalg.norm(points, axis=1) <= radius]
    return _rule(points, np.full(len(points), dimensions * np.log(spacing)), is_adaptive, spacing)


@cache
def sobol(dimensions: int, count: int = SOBOL_POINTS) -> Rule:
    from scipy.stats import qmc

    return antithetic(ndtri(qmc.Sobol(dimensions, rng=0).random(count // 2)))


def antithetic(half: Floats) -> Rule:
    """Return the importance sampling rule of these standard normal points and their negatives, widened."""
    normal = np.vstack([half, -half])
    log_weights = (np.log(WIDENING) + (normal**2 + np.log(2 * np.pi)) / 2).sum(axis=1) - np.log(len(normal))
    return _rule(WIDENING * normal, log_weights)


def ladder(dimensions: int) -> list[Rule]:
    """Return the rules for one or two dimensions, from the cheapest to the finest grid."""
    if dimensions == 1:
        counts, wide = [5, 7, 11, 21], grid(1, 0.25, 12.0)
        grids = [(0.55, 5.6), (0.35, 6.0), (0.2, 7.0), (0.1, 8.0), (0.05, 8.0)]
    else:
        counts, wide, grids = [5, 7, 11], grid(2, 0.55, 8.0), [(0.5, 5.1), (0.3, 6.0), (0.2, 6.0)]
    found = [*(gauss_hermite(dimensions, count) for count in counts), wide]
    return sorted([*found, *(grid(dimensions, *own, False) for own in grids)], key=lambda rule: len(rule.nodes))
