"""A moderated model against its data, by replicates. It has no saturated model, and so no fit indices."""

from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.integrand import Wanted
from bayessem.likelihoods.generalized.discrepancy import (
    FEWEST_REPLICATES,
    NoCovarianceDiscrepancy,
    ReplicatedDiscrepancy,
)
from bayessem.likelihoods.layout import spread_evenly
from bayessem.likelihoods.simulation import simulated, with_simulated
from bayessem.spec.traversal.recursion import Recursion


@dataclass(frozen=True)
class ModeratedDiscrepancy(NoCovarianceDiscrepancy):
    no_reference = "With a latent product, sd(), column() or a product's missing part, no one covariance matrix holds."

    def statistics(self, rng: np.random.Generator) -> Floats:
        """Missing values are drawn too, as those that are left may be a selection.

        Each draw then has data of its own, from which its replicates' statistics are measured.
        """
        if not np.isnan(self.cases.values).any():
            return super().statistics(rng)
        values, differences = spread_evenly(self.values, FEWEST_REPLICATES), []
        for draw, cases in zip(values.T, self._completed(values, rng), strict=True):
            of_draw = ReplicatedDiscrepancy(self.layout, self.n, draw[:, None], cases, self.replicates)
            of_data, *of_replicates = of_draw.statistics(rng)
            differences += [statistics - of_data for statistics in of_replicates]
        return np.vstack([np.zeros_like(differences[0]), *differences])

    def _completed(self, values: Floats, rng: np.random.Generator) -> list[Cases]:
        """Return the cases with their missing values drawn from the posterior, once for each draw."""
        layout, cases = self.layout, self.cases
        linked = Recursion(layout.table, layout.numbers[0]).linked - {*layout.table.outcome_of}
        names = [*layout.blocks[0].latents, *(name for name in layout.names if name in linked)]
        (posterior,) = Evaluator(layout, cases).latent_values(values, [Wanted(names)], rng)
        given = dict(zip(names, np.moveaxis(posterior.draws, 2, 0), strict=True))
        return with_simulated(cases, simulated(layout, cases, values, rng, given), where=np.isnan(cases.values))
