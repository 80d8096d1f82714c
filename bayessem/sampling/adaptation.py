"""Adaptation before NUTS: the whitened target, the chains' starting points, and how hard the posterior is."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bayessem.common.arrays import Floats
from bayessem.sampling.independent_modes import combined_draws
from bayessem.sampling.modes import ModeSearch
from bayessem.sampling.parameterization import coordinates_of
from bayessem.sampling.ridge_coordinates import fit_curve
from bayessem.sampling.shear import sheared, shears_for
from bayessem.sampling.target import Density, Target, Whitening
from bayessem.sampling.whitening import axis_aligned, by_group, owners_of, probe, whitening_from

# Each difficulty's largest non-normality, as `probe` measures it. Beyond the last it is "curved".
NORMAL, SMOOTH, PLAIN, ROUGH = 0.03, 0.3, 1.0, 30.0
NEAR_ZERO = 0.1  # a variance is near zero below this share of its mean
WORTHWHILE = 0.7  # ridge coordinates are kept if they shrink the largest SD to this share
NOTABLE = 0.01  # the share of the draws at which a mode is worth a mention

type Difficulty = Literal["normal", "smooth", "plain", "rough", "curved"]


@dataclass(frozen=True, slots=True)
class Adaptation:
    """`starts` are (point, coordinate), whitened. `groups` gives each coordinate's group, as `by_group` needs it."""

    target: Target[Density]
    starts: Floats
    groups: NDArray[np.int64]
    non_normality: float = math.nan  # as `probe` measured it at the modes

    @property
    def largest_sd(self) -> float:
        """The starting points' SD in the direction where it is largest."""
        points = self.starts[:, : self.target.density.size]
        return float(np.linalg.norm(points - points.mean(axis=0), 2) / np.sqrt(len(points)))

    def refined(self, draws: Floats) -> "Adaptation":
        """Estimate the whitening again from (chain, draw, coordinate) draws, if they hold all the coordinates."""
        target, size = self.target, self.target.density.size
        if draws.shape[-1] < target.dimension:
            return self
        points = draws.reshape(-1, target.dimension)
        points = points[:: max(len(points) // max(1000, 6 * size), 1)].copy()
        inner = by_group(whitening_from(points[:, :size], target.evaluate(points)[1][:, :size]), self.groups)
        points[:, :size] = np.linalg.solve(inner.scaling.T, (points[:, :size] - inner.centre).T).T
        return Adaptation(
            Target(target.density, [whitening.refined(inner) for whitening in target.whitenings], target.independent),
            points,
            self.groups,
        )

    def straightened(self) -> "Adaptation | None":
        """Return coordinates along and across the ridge on which the starts lie, or None if they gain little."""
        density, (whitening, *others) = self.target.density, self.target.whitenings
        if others or len(density.penalty_sds):
            return None
        spec, z = density.spec, self.starts[:, : density.size]
        values = density.values.run(whitening.at(z).T)
        # With signed SDs a ridge turns back on itself where a variance reaches zero.
        ends = {row for row in density.parameterization.signed if values[row].min() < NEAR_ZERO * values[row].mean()}
        parameterization = replace(
            density.parameterization,
            signed=density.parameterization.signed - ends.difference(density.parameterization.scale_rows.values()),
        )
        points = coordinates_of(spec, parameterization, values)
        identity, auxiliary = (
            [Whitening(np.zeros(density.size), np.eye(density.size))],
            self.starts[:, density.size :],
        )
        _, gradients = Target(Density(spec, density.parts, parameterization), identity).evaluate(
            np.column_stack([*points, auxiliary])
        )
        if (curve := fit_curve(points, gradients.T[: density.size])) is None:
            return None
        starts = np.column_stack([*curve.applied(points, -1), auxiliary])
        target = Target(Density(spec, density.parts, parameterization, straighten=curve.applied), identity)
        straight = Adaptation(target, starts, self.groups).refined(starts)
        return straight if straight.largest_sd < WORTHWHILE * self.largest_sd else None

    def unwhitened(self, draws: Floats, rng: np.random.Generator) -> tuple[Floats, int]:
        """Assign each draw to a mode. Return the (coordinate, chain, draw) points, and how many modes matter."""
        density, whitenings = self.target.density, self.target.whitenings
        z = draws.reshape(-1, draws.shape[-1])
        points, modes = whitenings[0].at(z[:, : density.size]), 1
        if len(whitenings) > 1:
            log_densities = np.array(
                [Target(density, [whitening]).evaluate(z)[0] + whitening.log_volume for whitening in whitenings]
            )
            if self.target.independent:
                points, weights, notable = combined_draws(self.target, z, log_densities, rng)
                points, modes = _resampled(points, weights.reshape(draws.shape[:2]), rng), 2**notable
            else:
                chosen = np.argmax(log_densities + rng.gumbel(size=log_densities.shape), axis=0)
                points = np.array([whitening.at(z[:, : density.size]) for whitening in whitenings])[
                    chosen, np.arange(len(z))
                ]
                modes = int((np.bincount(chosen) > NOTABLE * len(z)).sum())
        return np.ascontiguousarray(points.reshape(*draws.shape[:2], -1).transpose(2, 0, 1)), modes

    def is_feasible(self, points: Floats) -> NDArray[np.bool_]:
        """Return which unwhitened points satisfy the inequalities."""
        return np.asarray((self.target.density.margins.run(points) >= 0).all(axis=0))


def _resampled(points: Floats, log_weights: Floats, rng: np.random.Generator) -> Floats:
    """Resample each chain systematically. Copies stay adjacent, so that they lower the effective sample size."""
    count = log_weights.shape[1]
    edges = softmax(log_weights, axis=1).cumsum(axis=1) * count
    picks = [np.searchsorted(own[:-1], np.arange(count) + rng.random()) + k * count for k, own in enumerate(edges)]
    return points[np.concatenate(picks)]


def adaptation_at_modes(search: ModeSearch, start: Sequence[float], has_ridge: bool) -> tuple[Adaptation, Difficulty]:
    """Find the modes, whiten at each by its Hessian, and judge how far the result is from a standard normal."""
    whitenings = [mode.whitening for mode in search.modes(start, has_ridge)]
    density, parameterization = search.density, search.density.parameterization
    table = search.spec.table
    groups = owners_of(whitenings, [table.group_of(table.parameters[row].block) for row in table.independent])
    whitenings = [by_group(whitening, groups) for whitening in whitenings]

    def probed(target: Target[Density]) -> tuple[Adaptation, float]:
        if search.switches:
            first = target.whitenings[0]
            target = Target(target.density, [first, *(own.applied(first) for own in search.switches)], independent=True)
        starts, non_normality = probe(target, search.auxiliary, search.rng)
        return Adaptation(target, starts, groups, non_normality), non_normality

    adaptation, non_normality = probed(Target(density, whitenings))
    unscaled = parameterization.signed.difference(parameterization.scale_rows.values(), parameterization.compressed)
    signed = [place for place, row in enumerate(table.independent) if row in unscaled]
    if len(adaptation.target.whitenings) == 1 and (
        shears := shears_for(whitenings[0].centre, whitenings[0].scaling, signed)
    ):
        straight, left = probed(
            Target(
                Density(
                    search.spec,
                    density.parts,
                    parameterization,
                    density.penalty_sds.tolist(),
                    partial(sheared, shears=shears),
                ),
                whitenings,
            )
        )
        if left < 2 * non_normality:  # a shear can also break a tight linear relation
            adaptation, non_normality = straight, left
    logging.getLogger(__name__).debug("%d mode(s), non-normality %.2f", len(whitenings), non_normality)
    if non_normality > (PLAIN / 2 if has_ridge else ROUGH):
        if not len(density.penalty_sds):  # an inequality's penalty is steep in a direction that needs a dense matrix
            adaptation, _ = probed(Target(density, [axis_aligned(whitening) for whitening in whitenings]))
        return adaptation, "curved"
    is_feasible = adaptation.is_feasible(whitenings[0].at(adaptation.starts[:, : density.size]).T).all()
    if non_normality > PLAIN or not is_feasible:
        return adaptation, "rough"
    return (
        adaptation,
        "plain" if has_ridge or non_normality > SMOOTH else "smooth" if non_normality > NORMAL else "normal",
    )
