"""A moderated model against its data, by replicates. It has no saturated model, and so no fit indices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.discrepancy import INDICES, GlobalFit
from bayessem.likelihoods.generalized.discrepancy import REPLICATES, ReplicatedDiscrepancy
from bayessem.likelihoods.layout import Layout, spread_evenly


@dataclass(frozen=True)
class ModeratedDiscrepancy(ReplicatedDiscrepancy):
    completed: Callable[[Layout, Cases, Floats, np.random.Generator], list[Cases]]

    no_reference = "With a latent product, sd(), column() or a product's missing part, no one covariance matrix holds."

    @classmethod
    def global_fit(cls, groups: Sequence[Self], null_space: NullSpace, rng: np.random.Generator) -> GlobalFit:
        found = super().global_fit(groups, null_space, rng)
        return replace(found, degrees=None, reasons=dict.fromkeys(INDICES, cls.no_reference))

    def statistics(self, rng: np.random.Generator) -> Floats:
        """Missing values are drawn too, as those that are left may be a selection.

        Each draw then has data of its own, from which its replicates' statistics are measured.
        """
        if not np.isnan(self.cases.values).any():
            return super().statistics(rng)
        values, found = spread_evenly(self.values, REPLICATES[0]), []
        for draw, cases in zip(values.T, self.completed(self.layout, self.cases, values, rng), strict=True):
            own = ReplicatedDiscrepancy(self.layout, self.n, draw[:, None], cases, self.replicates).statistics(rng)
            found.append(own[1:] - own[0])
        return np.vstack([0 * found[0][0], *found])
