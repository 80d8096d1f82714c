"""The record of a pilot estimate."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bayessem.spec.description.table import Node
from bayessem.spec.description.units import Moments


@dataclass(frozen=True, slots=True)
class Pilot:
    values: Sequence[float]  # of every row
    means: Mapping[Node, float]
    sds: Mapping[Node, float]  # as estimated
    units: Mapping[Node, float]  # on the large side of each SD
    correlations: Sequence[Moments]  # each block's, with its latent variables
    observed: Sequence[Moments]  # each block's in the data
    is_fitted: bool = True  # False without data, or for a model too large to fit quickly

    def observed_mean(self, parts: Iterable[Node]) -> float:
        """Return the data's mean of the sum of these parts. A latent variable counts as 0."""
        moments = (self.observed[part.block].of([part.name]) for part in parts)
        return sum(float(np.nan_to_num(of_part.mean[0])) for of_part in moments)
