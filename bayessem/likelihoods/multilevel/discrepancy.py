"""A posterior predictive check of the moments at each level, for models that have no saturated one to compare with."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, filled
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.discrepancy import INDICES, Discrepancy, Excess, GlobalFit
from bayessem.likelihoods.layout import Layout, correlations_of, draw_batches, spread_evenly

REPLICATES = 100


@dataclass(frozen=True)
class LevelDiscrepancy(Discrepancy):
    """The data's statistics are set against a replicate's, and so are those of a second one from the same draw."""

    cases: Cases
    replicates: Callable[[Layout, Cases, Floats, np.random.Generator], Floats]

    no_reference = "A multilevel model of this kind has no unrestricted one to set the fit against."

    @property
    def unrestricted(self) -> None:
        return None

    def excesses(self, normal: object, unrestricted: object) -> list[Excess]:
        return []

    @classmethod
    def global_fit(cls, groups: Sequence[Self], null_space: NullSpace, rng: np.random.Generator) -> GlobalFit:
        statistics = np.hstack([group.statistics(rng) for group in groups])
        data, first, second = statistics[0], statistics[1::2], statistics[2::2]
        spreads = (first - second).std(axis=0)
        spreads = np.where(spreads > 1e-6, spreads, np.inf)
        observed, made = (np.square((own - first) / spreads).sum(axis=1) for own in (data, second))
        reasons = dict.fromkeys(INDICES, cls.no_reference)
        degrees = (
            None if null_space.table.slopes else null_space.degrees_of_freedom
        )  # slopes have no fixed count of moments
        return GlobalFit(degrees, float(np.mean(made >= observed)), len(made), reasons=reasons)

    def statistics(self, rng: np.random.Generator) -> Floats:
        """Return a row for the data, and two for each draw's replicates."""
        layout, cases = self.layout, self.cases
        data, covariates = cases.take(layout.names), cases.take(layout.covariates)
        draws = draw_batches(np.repeat(spread_evenly(self.values, REPLICATES), 2, axis=1), 4 * data.size)
        sets = chain([data], (own for values in draws for own in self.replicates(layout, cases, values, rng)))
        whole = filled(np.hstack([data, covariates]))
        centre, spread = whole.mean(axis=0), whole.std(axis=0) + 1e-300
        codes = [cases.at_level(block.level).codes for block in layout.blocks[1:]]
        parents = [codes[0], *(own[cases.at_level(2).first_rows] for own in codes[1:])]
        sums = [csr_array((np.ones(len(own)), (own, np.arange(len(own))))) for own in parents]
        rows = ((np.hstack([own, covariates]) - centre) / spread for own in sets)
        return np.array([np.hstack([*self._moments(own, parents, sums)]) for own in rows])

    def _moments(self, values: Floats, parents: Sequence[NDArray[np.intp]], sums: Sequence[Any]) -> Iterator[Floats]:
        """Yield each level's SDs and correlations. The clusters' own slopes count among the variables above level 1."""
        block, outcomes = self.layout.blocks[0], len(self.layout.names)
        for level, (codes, summed) in enumerate(zip(parents, sums, strict=True)):
            seen = ~np.isnan(values)
            with np.errstate(invalid="ignore"):
                means = summed @ np.where(seen, values, 0.0) / (summed @ seen)
            deviations = np.where(seen, values - means[codes], 0.0)
            yield _spreads(deviations)
            if not level:
                x, y = deviations[:, outcomes : outcomes + len(block.covariates)], deviations[:, : len(block.observed)]
                slopes = [summed @ (own[:, None] * y) / (1 + summed @ own**2)[:, None] for own in x.T]
                means = np.hstack([means, *slopes])
            values = means
        values = filled(values)
        yield from (values.mean(axis=0), _spreads(values - values.mean(axis=0)))


def _spreads(deviations: Floats) -> Floats:
    cov = deviations.T @ deviations / len(deviations) + 1e-12 * np.eye(deviations.shape[1])
    return np.append(np.sqrt(np.diag(cov)), correlations_of(cov)[np.triu_indices(len(cov), 1)])
