"""Modes that combine independently, such as a factor's sign in each of 20 groups.

k such choices make 2^k modes, but need only k + 1 whitenings. With t_0 the density of z at the best mode and t_m that
with choice m switched, each draw takes switch m with the odds t_m / t_0. Importance weights correct for any dependence:

    weight = t(all its switches together) / (t_0 * product over its switches of t_m / t_0).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.sampling.target import Density, Target, Whitening, as_it_is

MOVED, RESCALED = 0.5, 0.25  # a coordinate takes part if it moves by so many SDs, or its log SD changes by so much


@dataclass(frozen=True, slots=True)
class Switch:
    """An affine map from one mode to another. It changes only the `changed` coordinates, so others combine with it."""

    changed: NDArray[np.bool_]
    matrix: Floats
    shift: Floats

    @classmethod
    def between(cls, one: Whitening, other: Whitening) -> Self:
        """A coordinate whose centre changes sign is mirrored, and with it its skew."""
        before, after = (np.linalg.norm(whitening.scaling, axis=0) for whitening in (one, other))
        moved = np.abs(other.centre - one.centre) > MOVED * before
        changed = moved | (np.abs(np.log(after / before)) > RESCALED)
        signs = np.where(moved & (one.centre * other.centre < 0), -1.0, 1.0)[changed]
        scalings = one.scaling[:, changed] * signs, other.scaling[:, changed]
        roots = [np.linalg.cholesky(scaling.T @ scaling).T for scaling in scalings]
        matrix = signs[:, None] * np.linalg.solve(*roots)
        return cls(changed, matrix, other.centre[changed] - one.centre[changed] @ matrix)

    def applied(self, whitening: Whitening) -> Whitening:
        centre, scaling = whitening.centre.copy(), whitening.scaling.copy()
        centre[self.changed] = centre[self.changed] @ self.matrix + self.shift
        scaling[:, self.changed] = scaling[:, self.changed] @ self.matrix
        return Whitening(centre, scaling)


def combined_draws(
    target: Target[Density], z: Floats, log_densities: Floats, rng: np.random.Generator
) -> tuple[Floats, Floats, int]:
    """Apply each switch to each draw with its own odds, given the (whitening, draw) log-densities.

    Return the (draw, coordinate) points, their log importance weights, and how many switches went both ways.
    The sampler took the switches to be independent, and the weights are equal where they are.
    """
    (first, *others), size = target.whitenings, target.density.size
    log_odds = log_densities[1:] - log_densities[0]
    applied = log_odds > rng.logistic(size=log_odds.shape)
    base = first.at(z[:, :size])
    points = base + sum(
        is_applied[:, None] * (whitening.at(z[:, :size]) - base)
        for is_applied, whitening in zip(applied, others, strict=True)
    )
    exact, _ = as_it_is(target.density).evaluate(np.hstack([points, z[:, size:]]))
    exact += np.array([whitening.log_volume - first.log_volume for whitening in others]) @ applied
    goes_both_ways = np.abs(applied.mean(axis=1) - 0.5) < 0.49
    return points, exact - log_densities[0] - np.where(applied, log_odds, 0).sum(axis=0), int(goes_both_ways.sum())
