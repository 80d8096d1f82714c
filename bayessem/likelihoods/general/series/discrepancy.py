"""A series against its replicates: by its moments at each level, and by its correlations between occasions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.autocorrelations import CHECKED_LAGS, lagged_correlations
from bayessem.likelihoods.multilevel.discrepancy import LevelDiscrepancy


@dataclass(frozen=True)
class SeriesDiscrepancy(LevelDiscrepancy):
    no_reference = "The rows of a series depend on each other, so no unrestricted model of one row can judge the fit."

    def _moments(self, values: Floats) -> Iterator[Floats]:
        """A correlation that a replicate lacks, as it happens not to vary, counts as 0."""
        yield from super()._moments(values)
        names = self.layout.blocks[0].observed
        correlations = np.zeros((len(CHECKED_LAGS), len(names), len(names)))
        for outcome, earlier, (value,) in lagged_correlations(
            self.cases, names, values[None, :, : len(names)], CHECKED_LAGS
        ):
            correlations[CHECKED_LAGS.index(earlier.steps), names.index(outcome), names.index(earlier.variable)] = value
        yield correlations.ravel()
