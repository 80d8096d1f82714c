"""A series against its replicates: by its moments at each level, and by its correlations between occasions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.autocorrelations import CHECKED_LAGS, lagged_correlations
from bayessem.likelihoods.multilevel.discrepancy import LevelDiscrepancy

FARTHEST = 5.0  # robust SDs from the median, beyond which a replicate's statistic counts as no larger


@dataclass(frozen=True)
class SeriesDiscrepancy(LevelDiscrepancy):
    no_reference = "The rows of a series depend on each other, so no unrestricted model of one row can judge the fit."

    def statistics(self, rng: np.random.Generator) -> Floats:
        """With random dynamics a rare replicate has a person who explodes. It must not set the statistics' scale."""
        statistics = super().statistics(rng)
        low, median, high = np.nanquantile(statistics[1:], [0.16, 0.5, 0.84], axis=0)
        reach = FARTHEST * (high - low) / 2
        return np.vstack(
            [statistics[0], np.nan_to_num(statistics[1:], nan=np.inf).clip(median - reach, median + reach)]
        )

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
