"""Rules for the mean of a function over standard normal coordinates u:

    E f(u) ≈ sum over the nodes k of a_k f(u_k).

The coordinates are those in which a unit's latent values are about standard normal given its data. So f is nearly
constant, and Gauss-Hermite nodes make this adaptive quadrature (Naylor and Smith 1982). Where f has a step, as with a
steep item, the trapezoid rule does better. With three dimensions or more, quasi-random nodes do better than either.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit, logsumexp, roots_hermitenorm

from bayessem.common.arrays import Floats
from bayessem.likelihoods.quadrature.record import Method

type Units = NDArray[np.intp]

MOST_FOR_PRODUCTS = 2  # dimensions
_STRETCH = 3.0  # beyond this distance from the centre, a stretched grid's spacing grows exponentially
_BITS = 30  # of a Sobol point's coordinate


@dataclass(frozen=True, eq=False)
class Rule:
    """(node, unit, dimension) points and (node, unit) log weights. One unit may stand for all.

    An adaptive rule is centred on the mode that all of a unit's data give. The others are centred as if nothing
    depended on the products. They are wider, and so find every mode.
    """

    points: Floats
    log_weights: Floats
    is_adaptive: bool = True
    spacing: float = 0.0  # of an even grid, which may be shifted by any part of it

    def __len__(self) -> int:
        return len(self.points)

    @property
    def dimensions(self) -> int:
        return int(self.points.shape[2])

    @cached_property
    def nodes(self) -> Floats:
        """The first unit's rule for a plain integral, with no normal density in it.

        Each row has a node's log weight and then its coordinates, from the centre outwards.
        """
        points = self.points[:, 0]
        log_weights = self.log_weights[:, 0] - _log_density(points)
        return np.column_stack([log_weights, points])[np.argsort(np.square(points).sum(axis=1), kind="stable")]

    @property
    def shifted(self) -> "Rule":
        """An even grid, moved by half its spacing on each axis."""
        points = self.points + self.spacing / 2
        log_weights = self.log_weights + _log_density(points) - _log_density(self.points)
        return replace(self, points=points, log_weights=log_weights)


def _log_density(points: Floats) -> Floats:
    return np.asarray(-0.5 * (points**2 + np.log(2 * np.pi)).sum(axis=-1))


def _normalized(points: Floats, log_weights: Floats) -> Rule:
    """Weights that sum to 1 make a rule exact where the normal approximation is."""
    return Rule(points, log_weights - logsumexp(log_weights, axis=0))


def _product_places(count: int, dimensions: int) -> NDArray[np.intp]:
    return np.array(list(product(range(count), repeat=dimensions)), dtype=np.intp)


@cache
def single_node(dimensions: int) -> Rule:
    """Its plain weight is 1, so it gives the integrand at the centre."""
    centre = np.zeros((1, 1, dimensions))
    return Rule(centre, _log_density(centre))


@cache
def gauss_hermite(dimensions: int, count: int) -> Rule:
    """The product rule, without the corners that have next to no weight. A finer rule reaches further into them."""
    axis, weights = roots_hermitenorm(count)
    places = _product_places(count, dimensions)
    log_weights = np.log(weights / weights.sum())[places].sum(axis=1)
    kept = log_weights > -np.log(10) * max(10, 0.7 * count)
    return Rule(axis[places[kept]][:, None], log_weights[kept, None])


@cache
def cubature(dimensions: int) -> Rule:
    """Two nodes on each axis, at the root of the dimensions. It is exact for polynomials of up to the third degree."""
    points = np.sqrt(dimensions) * np.vstack([np.eye(dimensions), -np.eye(dimensions)])[:, None]
    return _normalized(points, np.zeros(points.shape[:2]))


def _ball(dimensions: int, spacing: float, radius: float) -> Floats:
    """Return the (node, 1, dimension) points of a lattice that lie within the radius."""
    axis = spacing * np.arange(-(radius // spacing), radius // spacing + 1)
    points = axis[_product_places(len(axis), dimensions)]
    return points[np.linalg.norm(points, axis=1) <= radius, None]


@cache
def grid(dimensions: int, spacing: float, radius: float, is_adaptive: bool = True) -> Rule:
    """The trapezoid rule."""
    points = _ball(dimensions, spacing, radius)
    return Rule(points, dimensions * np.log(spacing) + _log_density(points), is_adaptive, spacing)


@cache
def stretched_grid(dimensions: int, spacing: float, radius: float) -> Rule:
    """The trapezoid rule in t, where u = s sinh(t / s). It is fine near the centre, and reaches far into the tails."""
    t = _ball(dimensions, spacing, radius)
    points = _STRETCH * np.sinh(t / _STRETCH)
    return _normalized(points, (np.log(np.cosh(t / _STRETCH)) - points**2 / 2).sum(axis=2))


def quasi_random(dimensions: int, count: int, units: Units) -> Rule:
    """Scrambled Sobol points, as draws of a logistic distribution. `count` is a power of two.

    Each unit gets its own digital shift, which depends on its number alone, so that the units' errors do not add up.
    """
    from scipy.stats import qmc

    digits = (qmc.Sobol(dimensions, bits=_BITS, rng=count).random(count) * 2**_BITS).astype(np.int64)
    shifts = np.random.default_rng(count).integers(2**_BITS, size=(units.max(initial=0) + 1, dimensions))[units]
    return logistic(((digits[:, None] ^ shifts) + 0.5) / 2**_BITS)


def logistic(shares: Floats) -> Rule:
    """Turn (node, unit, dimension) uniform points into draws of a logistic distribution, with importance weights.

    The long tails bound the weights. With normal draws, the error of binary items is up to three times as large. The
    scale falls towards a standard normal's as the dimensions multiply the waste.
    """
    points = (0.55 + 0.6 / shares.shape[2]) * logit(shares)
    return _normalized(points, -(points**2 / 2 + np.log(shares * (1 - shares))).sum(axis=2))


@cache
def sobol(dimensions: int, count: int, number: int = 0) -> Rule:
    """One quasi-random rule for many units. Each `number` gives another."""
    return quasi_random(dimensions, count, np.array([number]))


type Effort = tuple[int, int, int]  # the nodes on each axis with one dimension and with two, and in all with more


def rule_of(dimensions: int, units: int, effort: Effort) -> Rule:
    """Return a rule of a set size, for a use in which only a few digits matter."""
    for_one, for_two, for_more = effort
    if dimensions > MOST_FOR_PRODUCTS:
        return quasi_random(dimensions, for_more, np.arange(units))
    return gauss_hermite(dimensions, (1, for_one, for_two)[dimensions])


@dataclass(frozen=True)
class Ladder:
    """The rules for one number of dimensions, from the cheapest to the finest. A rung is a place among them."""

    method: Method
    nodes: tuple[int, ...]
    rules: tuple[Callable[[Units], Rule], ...]

    def rung_with(self, nodes: int) -> int:
        """Return the first rung that has so many nodes."""
        return min(int(np.searchsorted(self.nodes, nodes)), len(self.nodes) - 1)


@cache
def ladder_for(dimensions: int) -> Ladder:
    if dimensions > MOST_FOR_PRODUCTS:
        counts = tuple(2**power for power in range(3, 17))
        return Ladder("quasi-Monte Carlo", counts, tuple(partial(quasi_random, dimensions, count) for count in counts))
    if dimensions == 0:
        rules = [gauss_hermite(0, 1)]
    elif dimensions == 1:
        rules = [gauss_hermite(1, count) for count in (5, 7, 11)]
        rules += [stretched_grid(1, spacing, radius) for spacing, radius in ((0.65, 4.6), (0.42, 5.1), (0.29, 5.6))]
        rules += [stretched_grid(1, spacing, 7.5) for spacing in (0.2, 0.1, 0.05, 0.025, 0.0125, 0.00625)]
    else:
        rules = [gauss_hermite(2, count) for count in (4, 5, 7, 9, 13, 19, 25, 35)]
        rules += [stretched_grid(2, spacing, 6.6) for spacing in (0.3, 0.2, 0.14, 0.1, 0.07)]
    shared = tuple(partial(_same_for_all, rule) for rule in rules)
    return Ladder("quadrature" if dimensions else "closed form", tuple(map(len, rules)), shared)


def _same_for_all(rule: Rule, _: Units) -> Rule:
    return rule
