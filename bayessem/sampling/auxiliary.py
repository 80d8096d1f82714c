"""How the auxiliary coordinates u, the sampled latent values, depart from a standard normal at a target's centre.

A standard normal's log-density has the derivative -u. So a coordinate's departure is d log p / du + u.
"""

from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Part
from bayessem.kernels.skews import LARGEST_SKEW
from bayessem.sampling.target import Density, Target

PROBES = 24
NEARLY_NORMAL = 0.2  # the largest mean square of a coordinate's departures at which they tell its skew


def _departures(target: Target[Density], rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Return (probe, coordinate) values, and the gradient there less a standard normal's."""
    size, quantiles = target.density.size, ndtri((np.arange(PROBES) + 0.5) / PROBES)
    u = rng.permuted(np.tile(quantiles[:, None], target.density.auxiliary), axis=0)
    _, gradients = target.evaluate(np.hstack([np.zeros((PROBES, size)), u]))
    return u, gradients[:, size:] + u


def departure(target: Target[Density], rng: np.random.Generator) -> float:
    """Return the squared departures summed over the coordinates, with which a trajectory's energy error grows."""
    _, departures = _departures(target, rng)
    return float(np.square(departures).mean(axis=0).sum())


def skewed_parts(target: Target[Density], rng: np.random.Generator) -> list[Part]:
    """A term a (u³ - 3u) in the log-density adds 3a (u² - 1) to its derivative, so a regression on u² gives a."""
    u, departures = _departures(target, rng)
    squares = u**2 - np.mean(u[:, 0] ** 2)
    skews = ((squares * departures).sum(axis=0) / (3 * np.sum(squares[:, 0] ** 2))).clip(-LARGEST_SKEW, LARGEST_SKEW)
    skews[np.square(departures).mean(axis=0) > NEARLY_NORMAL] = 0.0
    parts, ends = target.density.parts, np.cumsum([part.auxiliary for part in target.density.parts])
    return [replace(part, skews=of_part) for part, of_part in zip(parts, np.split(skews, ends[:-1]), strict=True)]
