"""The bends that bring the auxiliary coordinates, the sampled latent values, nearer to a standard normal.

A standard normal's log-density has the derivative -z. So a coordinate's departure is d log p / dz + z. To first order,
the bend u = z + h(z) takes h + z h' - h'' from it. A regression on that gives the weight of each of the bend's terms.
A second regression, on the departures that are left, adds the higher orders.
"""

from copy import copy
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from bayessem.common.arrays import Floats
from bayessem.kernels.bends import AT_ONE, KNEE, TERMS
from bayessem.kernels.parts import Part
from bayessem.sampling.target import Density, Target

# Each coordinate takes these values, in an order of its own. They reach a little further than a normal's quantiles.
PROBES = 1.1 * ndtri((np.arange(24) + 0.5) / 24)
NEARLY_NORMAL = 0.2  # the largest mean square of a coordinate's departures at which the first order tells its bend
LEAST_SLOPE = 0.2  # of a bend
REGRESSIONS = 2
SPREAD_PROBES = 12


def departures(target: Target[Density], rng: np.random.Generator) -> Floats:
    """Return each coordinate's departure at each of the probes, with the parameters at the target's centre."""
    size, count = target.density.size, target.density.auxiliary
    orders = rng.permuted(np.tile(np.arange(len(PROBES), dtype=np.uint8), (count, 1)), axis=1)
    found = np.empty((count, len(PROBES)))
    for places in orders.T:
        z = PROBES[places]
        _, (gradient,) = target.evaluate(np.append(np.zeros(size), z)[None])
        found[np.arange(count), places] = gradient[size:] + z
    return found


def hidden_share(target: Target[Density]) -> float:
    """Return the share of the parameters' curvature that is lost once the auxiliary coordinates may move.

    That is the variance of the whitened parameters' gradient over these coordinates (Louis 1982).
    """
    size, rng, gradients = target.density.size, np.random.default_rng(0), []
    for _ in range(SPREAD_PROBES):  # one at a time, as the auxiliary coordinates may be millions
        _, (gradient,) = target.evaluate(np.append(np.zeros(size), rng.normal(size=target.density.auxiliary))[None])
        gradients.append(gradient[:size].copy())
    return float(np.var(gradients, axis=0, ddof=1).mean())


def bent_parts(target: Target[Density], rng: np.random.Generator) -> list[Part]:
    """Return the target's parts, each with the bends of its coordinates."""
    density, regression = copy(target.density), np.linalg.pinv(_effects(PROBES).T)
    bends = density.bends.reshape(TERMS, -1)
    for _ in range(REGRESSIONS):
        found = departures(Target(density, target.whitenings), rng)
        bends = _rising(bends + regression @ found.T * (np.square(found).mean(axis=1) < NEARLY_NORMAL))
        density.bends = bends.ravel()
    ends = np.cumsum([part.auxiliary for part in density.parts])
    return [replace(part, bends=of_part) for part, of_part in zip(density.parts, np.hsplit(bends, ends), strict=False)]


def _rising(bends: Floats) -> Floats:
    """Shrink any bend whose slope could fall too far."""
    stretches, skews, tails = bends
    largest_fall = np.abs(skews) - stretches - np.minimum(tails, 0)
    return np.asarray(bends / np.maximum(largest_fall / (1 - LEAST_SLOPE), 1))


def _effects(z: Floats) -> Floats:
    """Return h + z h' - h'' for each of the bend's terms."""
    r = np.hypot(z, KNEE)
    terms = np.array([z, r - AT_ONE, z * (1 - KNEE / r)])
    slopes = np.array([np.ones_like(z), z / r, 1 - (KNEE / r) ** 3])
    curvatures = np.array([np.zeros_like(z), KNEE**2 / r**3, 3 * KNEE**3 * z / r**5])
    return terms + z * slopes - curvatures
