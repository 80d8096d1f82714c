"""Replicates of a survey. Their cases are independent, so a statistic varies otherwise than the design makes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout

LEAST_EFFECT = 0.1  # with less, the replicates would spread no farther than the Monte Carlo error of their mean


class Sampled(NamedTuple):
    """The weights of some cases, and the independent unit that each belongs to."""

    weights: Floats
    units: NDArray[np.intp]
    is_prior: bool  # the replicates of a prior differ by their parameters, far more than by sampling

    @staticmethod
    def joined(parts: Sequence["Sampled"]) -> "Sampled":
        weights, units = np.hstack([part.weights for part in parts]), np.hstack([part.units for part in parts])
        return Sampled(weights, units, parts[0].is_prior)

    def among(self, kept: NDArray[np.bool_]) -> "Sampled":
        return self._replace(weights=self.weights[kept], units=self.units[kept])

    def design_effect(self, influence: NDArray[Any]) -> float:
        """Return a statistic's variance under the design, over that in replicates, which have the same weights.

        `influence` is each case's on the statistic, in the data.
        """
        centred, count = influence - np.average(influence, weights=self.weights), len(np.unique(self.units))
        independent = np.average(centred**2, weights=self.weights) * np.square(self.weights).sum()
        if self.is_prior or count < 2 or not independent > 1e-12:
            return 1.0
        effect = np.square(np.bincount(self.units, self.weights * centred)).sum() * count / (count - 1) / independent
        return max(float(effect), LEAST_EFFECT)

    def widened(self, statistics: Floats, influence: NDArray[Any]) -> Floats:
        return widened(statistics, self.design_effect(influence))


def widened(statistics: Floats, design_effect: float) -> Floats:
    """Stretch a statistic's replicates, which follow its value in the data, by the root of its design effect."""
    if design_effect == 1:
        return statistics
    mean = statistics[1:].mean()
    return np.append(statistics[0], mean + np.sqrt(design_effect) * (statistics[1:] - mean))


def sampled_of(likelihood: Likelihood, layout: Layout, cases: Cases, is_prior: bool = False) -> Sampled | None:
    """Return that of some of a group's cases, which are indexed by position, if they are a survey's."""
    if not likelihood.survey:
        return None
    return Sampled(cases.counts, likelihood.units.codes[layout.position][cases.index], is_prior)
