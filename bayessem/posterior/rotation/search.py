"""Minimizes a rotation's criterion for many matrices of loadings at once, by BFGS in coordinates around each.

The loadings L become L T. For an oblique rotation T = (I + X) D, where X has a zero diagonal and the diagonal D keeps
the factors' variances at 1. For an orthogonal one T = (I - A / 2)^-1 (I + A / 2), Cayley's transform of A = X - X'.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.posterior.rotation.criteria import Criterion

MOST_STEPS, LONGEST_STEP = 150, 0.3
TOLERANCE = 3e-4  # of a step, in about standardized loadings
_NUMBERS_AT_ONCE = 200_000  # keeps the arrays in the processor's cache


@dataclass(frozen=True)
class Search:
    criterion: Criterion
    size: int
    is_oblique: bool

    @property
    def dimensions(self) -> int:
        return len(self._cells[0])

    @property
    def _cells(self) -> Any:
        return np.nonzero(1 - np.eye(self.size)) if self.is_oblique else np.triu_indices(self.size, 1)

    def _evaluate(self, loadings: Floats, correlations: Floats, x: Floats) -> tuple[Floats, Floats, Floats]:
        """Return the criterion, its gradient and the turns: I + X with its columns rescaled, or Cayley's of X - X'."""
        identity, steps = np.eye(self.size), np.zeros((len(x), self.size, self.size))
        steps[:, *self._cells] = x
        if self.is_oblique:
            inverse = np.linalg.inv(identity + steps)
            cov = inverse @ correlations @ inverse.mT
            sds = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))[:, None]
            turns = (identity + steps) * sds
        else:
            inverse = np.linalg.inv(identity - (steps - steps.mT) / 2)
            turns = 2 * inverse - identity
        value, by_loadings = self.criterion(loadings @ turns)
        by_turns = loadings.mT @ by_loadings
        if self.is_oblique:
            gradient = by_turns * sds - inverse.mT * (np.einsum("dij,dij->dj", turns, by_turns)[:, None] / sds**2) @ cov
        else:
            gradient = inverse.mT @ by_turns @ inverse.mT
            gradient = gradient - gradient.mT
        return value, gradient[:, *self._cells], turns

    def inverse_curvature(self, loadings: Floats, correlations: Floats) -> Floats:
        """Return the inverse Hessian of the mean criterion of some draws, made positive definite."""
        count = self.dimensions
        nudges = np.repeat(np.vstack([np.eye(count), -np.eye(count)]) * 0.01, len(loadings), axis=0)
        copies = (2 * count, 1, 1)
        _, gradients, _ = self._evaluate(np.tile(loadings, copies), np.tile(correlations, copies), nudges)
        up, down = gradients.reshape(2, count, -1, count).mean(axis=2)
        strengths, axes = np.linalg.eigh((up - down + (up - down).T) / 0.04)
        return np.asarray(axes / np.maximum(np.abs(strengths), 1e-3 * np.abs(strengths).max() + 1e-9) @ axes.T)

    def improved(self, loadings: Floats, turns: Floats, guess: Floats) -> tuple[Floats, Floats]:
        """Return the turns of uncorrelated factors that descent from `turns` reaches, and their criteria."""
        inverse = np.linalg.inv(turns)
        further, values = self._minimize(loadings @ turns, inverse @ inverse.mT, guess)
        return turns @ further, values

    def _minimize(self, loadings: Floats, correlations: Floats, guess: Floats) -> tuple[Floats, Floats]:
        """Return each draw's turn and criterion. `guess` is the inverse Hessian with which all start."""
        step = max(_NUMBERS_AT_ONCE // (loadings[0].size + guess.size), 1)
        runs = [slice(start, start + step) for start in range(0, len(loadings), step)]
        turns, values = zip(*(self._descend(loadings[run], correlations[run], guess) for run in runs), strict=True)
        return np.concatenate(turns), np.concatenate(values)

    def _descend(self, loadings: Floats, correlations: Floats, guess: Floats) -> tuple[Floats, Floats]:
        """BFGS for each draw. A step that does not lower the criterion is tried again at a quarter of its length."""
        x, going = np.zeros((len(loadings), len(guess))), np.arange(len(loadings))
        value, gradient, turns = self._evaluate(loadings, correlations, x)
        inverse, lengths = np.tile(guess, (len(x), 1, 1)), np.ones(len(x))
        for _ in range(MOST_STEPS):
            steps = -np.matvec(inverse, gradient)
            sizes = np.abs(steps).max(axis=1)
            kept = sizes * np.sqrt(lengths) > TOLERANCE
            if not kept.all():
                going, x, gradient, inverse = going[kept], x[kept], gradient[kept], inverse[kept]
                steps, sizes, lengths = steps[kept], sizes[kept], lengths[kept]
            if not len(going):
                break
            steps *= (lengths * np.minimum(LONGEST_STEP / sizes, 1))[:, None]
            reached, there, turned = self._evaluate(loadings[going], correlations[going], x + steps)
            better, changes = reached < value[going], there - gradient
            curvature = np.vecdot(steps, changes)
            weights = np.where(better & (curvature > 0), 1 / (np.abs(curvature) + 1e-300), 0.0)[:, None]
            moved = np.matvec(inverse, changes) * weights
            half = (0.5 * (1 + np.vecdot(changes, moved))[:, None] * weights) * steps - moved
            inverse += np.stack([half, steps], axis=2) @ np.stack([steps, half], axis=1)
            x[better], gradient[better] = x[better] + steps[better], there[better]
            value[going[better]], turns[going[better]] = reached[better], turned[better]
            lengths = np.where(better, np.where(curvature > 0, 1.0, 2 * lengths), lengths / 4)
        return turns, value
