"""Continuous variables known by their means and covariances: published ones, or those of large complete data."""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample, SampleMoments
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.normal.scatter import scatter_of
from bayessem.spec.description.table import Table


class MomentsLikelihood(NormalLikelihood):
    """The moments are sufficient, so this is the normal likelihood of any cases that have them."""

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return sample is not None and isinstance(sample.groups[0], SampleMoments)

    def describe(self) -> list[str]:
        return super().describe() + ["The likelihood is that of the published moments."] * (not self.data.has_rows)

    def replicated_statistics(
        self, layout: Layout, values: Floats, rng: np.random.Generator
    ) -> dict[str, dict[str, Floats]]:
        """The first row of a root holds the means, and the others the deviations from them."""
        group, has_means = self.data.groups[layout.position], self.table.has_means
        scatter = scatter_of(group.roots(layout.covariates, layout.names), 1 + len(layout.covariates))
        roots = np.vstack(
            [scatter.values, *(scatter.replicated(batch, rng).values for batch in layout.batches(values))]
        )
        means, sds = roots[:, 0] / np.sqrt(group.n), np.sqrt((roots[:, int(has_means) :] ** 2).sum(axis=1) / group.n)
        figures = zip(layout.names, means.T, sds.T, strict=True)
        return {name: {"mean": mean, "sd": sd} if has_means else {"sd": sd} for name, mean, sd in figures}
