"""Modes that combine independently, such as a factor's sign in each of 20 groups.

k such choices make 2^k modes, but need only k + 1 whitenings. Importance weights correct for any dependence.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.sampling.target import Density, Target, Whitening

MOVED, RESCALED = 0.5, 0.25  # a coordinate takes part if it moves by so many SDs, or its log SD changes by so much


@dataclass(frozen=True, slots=True)
class Switch:
    """An affine map from one mode to another. It changes only the `own` coordinates, so others combine with it."""

    own: NDArray[np.bool_]
    matrix: Floats
    shift: Floats

    @classmethod
    def between(cls, one: Whitening, other: Whitening) -> Self:
        """A coordinate whose centre changes sign is mirrored, and with it its skew."""
        before, after = (np.linalg.norm(whitening.scaling, axis=0) for whitening in (one, other))
        moved = np.abs(other.centre - one.centre) > MOVED * before
        own = moved | (np.abs(np.log(after / before)) > RESCALED)
        signs = np.where(moved & (one.centre * other.centre < 0), -1.0, 1.0)[own]
        roots = [np.linalg.cholesky(s.T @ s).T for s in (one.scaling[:, own] * signs, other.scaling[:, own])]
        matrix = signs[:, None] * np.linalg.solve(*roots)
        return cls(own, matrix, other.centre[own] - one.centre[own] @ matrix)

    def applied(self, whitening: Whitening) -> Whitening:
        centre, scaling = whitening.centre.copy(), whitening.scaling.copy()
        centre[self.own] = centre[self.own] @ self.matrix + self.shift
        scaling[:, self.own] = scaling[:, self.own] @ self.matrix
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
        on[:, None] * (whitening.at(z[:, :size]) - base) for on, whitening in zip(applied, others, strict=True)
    )
    exact = Target(target.density, [Whitening(np.zeros(size), np.eye(size))]).evaluate(
        np.hstack([points, z[:, size:]])
    )[0]
    exact += np.array([whitening.log_volume - first.log_volume for whitening in others]) @ applied
    notable = np.abs(applied.mean(axis=1) - 0.5) < 0.49
    return points, exact - log_densities[0] - np.where(applied, log_odds, 0).sum(axis=0), int(notable.sum())
