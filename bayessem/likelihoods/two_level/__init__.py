"""Continuous variables in clusters, with normal random intercepts."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.interface import Conditional, ParameterNodes
from bayessem.likelihoods.layout import Layout, in_chunks
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.two_level.clusters import Clusters
from bayessem.likelihoods.two_level.likelihood_ratio import TwoLevelRatio
from bayessem.spec.description.table import Block, Table


class TwoLevelLikelihood(NormalLikelihood):
    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return table.depth == 2 and not (table.outcomes or table.slopes)

    def describe(self) -> list[str]:
        return [*super().describe(), "Each cluster has normal random intercepts."]

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.two_level.nodes import add_levels

        add_levels(parameters, layout, cases, latent_scores)

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        design, data, clusters = _in_clusters(layout, cases, np.argsort(cases.codes, kind="stable"))
        batches = layout.batches(values, clusters.cells)
        return -0.5 * np.vstack(
            [clusters.pooled(data - design @ b.weights, b.within, b.between).deviances for b in batches]
        )

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        factors = {block: layout.factors(level, values) for level, block in enumerate(layout.blocks) if block.latents}
        return self._regressions(layout, cases, values, factors)

    def cluster_effects(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        between, names = layout.blocks[1], layout.table.random_effects(layout.numbers[1])
        return self._regressions(
            layout, cases, values, {replace(between, latents=names): layout.factors(1, values, names)}
        )

    def _regressions(
        self, layout: Layout, cases: Cases, values: Floats, factors: Mapping[Block, tuple[Floats, Floats, Floats]]
    ) -> Iterator[Conditional]:
        normal, order, sizes = layout.normal(values), np.argsort(cases.codes, kind="stable"), np.bincount(cases.codes)
        starts = np.append(0, np.cumsum(sizes))
        for chunk in in_chunks(
            np.arange(len(sizes)), normal.between[..., 0].size * int(sizes.mean() + len(layout.names))
        ):
            rows = order[starts[chunk[0]] : starts[chunk[-1] + 1]]
            design, data, clusters = _in_clusters(layout, cases, rows)
            pooled = clusters.pooled(data - design @ normal.weights, normal.within, normal.between)
            for block, (weights, across, cov) in factors.items():
                level = block.level == 2
                shifts, explained = clusters.regression(pooled, level, across)
                means, variances = design @ weights + shifts, np.diagonal(cov, axis1=1, axis2=2)[:, None] - explained
                kept = clusters.starts if level else slice(None)
                yield Conditional(block, chunk if level else rows, means[:, kept], variances[:, kept])

    def kernel_parts(self, near: Floats) -> list[Part]:
        from bayessem.likelihoods.two_level.statistics import two_level_parts

        groups = zip(self.layouts, self.data.cases, strict=True)
        return [part for layout, cases in groups for part in two_level_parts(layout, cases)]

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        cases = sample.cases[layout.position]
        return TwoLevelRatio(layout, cases.n, values, cases)


def _in_clusters(layout: Layout, cases: Cases, rows: NDArray[np.intp]) -> tuple[Floats, Floats, Clusters]:
    """Return the design, the outcomes and the clusters of `rows`, which hold whole clusters in their order."""
    own = Cases(cases.columns, cases.values[rows], cases.index[rows])
    data, codes = own.take(layout.names), cases.codes[rows]
    clusters = Clusters(np.isnan(data), len(layout.blocks[0].observed), codes - codes[0], np.ones(len(rows)))
    return layout.design(own), data, clusters
