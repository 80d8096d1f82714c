"""Outcomes of any family in clusters. Their linear predictors have normal random intercepts and slopes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.data.sample import Cases, Sample
from bayessem.identification.determined import determined_moments
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.generalized import (
    GeneralizedLikelihood,
    structure_of,
    with_simulated,
)
from bayessem.likelihoods.interface import Conditional, ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.quadrature.parts import refuse_too_many_sampled
from bayessem.spec.description.table import Table

CLUSTERS_FOR_PARAMETER, SIMULATED_ROWS = 5, 50_000  # for the information: the fewest, and the most in all


class GeneralizedLevelsLikelihood(GeneralizedLikelihood):
    """The clusters' effects are sampled. Given these, the cases are treated as at one level."""

    title = "a two-level model of outcomes that are not normal"
    moments = staticmethod(determined_moments)

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return bool(table.outcomes) and table.depth == 2

    def describe(self) -> list[str]:
        slopes = dict.fromkeys(f"{p.slope} for {p.stem}" for _, p in self.table.slopes)
        also = f", and normal random slopes: {listing(slopes)}" * bool(slopes)
        return [*super().describe(), f"Each cluster has normal random intercepts, on the scale of the link{also}."]

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.generalized.nodes import add_outcomes
        from bayessem.likelihoods.two_level.nodes import add_cluster_effects, with_effects

        effects = add_cluster_effects(parameters, layout, cases, latent_scores)
        add_outcomes(
            parameters,
            structure_of(layout),
            cases,
            lambda own: with_effects(own, parameters, layout, cases, effects)[0],
        )

    @property
    def has_marginal_kernel(self) -> bool:
        return False

    def kernel_parts(self, near: Floats) -> list[Part]:
        from bayessem.likelihoods.generalized_levels.effects import ClusterEffects

        groups = [ClusterEffects(layout, cases) for layout, cases in zip(self.layouts, self.data.cases, strict=True)]
        refuse_too_many_sampled(
            sum(len(own.batches.active) * own.cases.n + own.size * len(own.design) for own in groups)
        )
        return [own.tune(near).part(own.batches.sampled()) for own in groups]

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        from bayessem.likelihoods.generalized.integration import central
        from bayessem.likelihoods.generalized_levels.effects import ClusterEffects
        from bayessem.likelihoods.generalized_levels.integration import ACCURATE, FOR_MANY_DRAWS, casewise

        effects = ClusterEffects(layout, cases).tune(central(values))
        return casewise(effects, values, ACCURATE if values.shape[1] == 1 else FOR_MANY_DRAWS)

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        from bayessem.likelihoods.generalized_levels.integration import DrawnEffects

        drawn = DrawnEffects(layout, cases, values, rng)
        for block, level in zip(layout.blocks, (drawn.within, drawn.between), strict=True):
            for rows, means, cov in level() if block.latents else ():
                yield Conditional(block, rows, means, cov.diagonal(0, 1, 2)[:, None].clip(0))

    def cluster_effects(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        from bayessem.likelihoods.generalized_levels.integration import DrawnEffects

        drawn, names = DrawnEffects(layout, cases, values, rng), self.table.random_effects(layout.numbers[1])
        if names:
            means = drawn.drawn[..., [*map(drawn.effects.names.index, names)]]
            yield Conditional(
                replace(layout.blocks[1], latents=names), np.arange(means.shape[1]), means, 0 * means[:, :1]
            )

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        from bayessem.likelihoods.generalized.integration import with_residuals
        from bayessem.likelihoods.generalized_levels.integration import DrawnEffects

        drawn, found = DrawnEffects(layout, cases, values, rng), []
        for block, level in zip(layout.blocks, (drawn.within, drawn.between), strict=True):
            codes = cases.at_level(block.level).codes
            own = np.empty((values.shape[1], codes.max() + 1, len(block.latents)))
            for rows, means, cov in level() if block.latents else ():
                own[:, rows] = with_residuals(means, cov, rng)
            found.append(own[:, codes])
        return np.concatenate(found, axis=2)

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        """The outer product of the clusters' gradients. Too few would understate it, so more are simulated then."""
        from bayessem.likelihoods.generalized.integration import central
        from bayessem.likelihoods.generalized_levels.integration import outer_products
        from bayessem.likelihoods.multilevel.information import copied

        cases = self.data.cases[layout.position]
        fewest, most = (-(-count * len(rows) // len(cases.first_rows)) for count in (2, CLUSTERS_FOR_PARAMETER))
        if (copies := int(np.clip(SIMULATED_ROWS // cases.n, fewest, most))) > 1:
            cases = copied(cases, copies)
            cases = with_simulated(
                cases, self.simulate(layout, cases, central(values)[:, None], np.random.default_rng(0)), 0
            )
        return outer_products(layout, cases, rows, values) / copies

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        from bayessem.likelihoods.multilevel.discrepancy import LevelDiscrepancy

        cases = sample.cases[layout.position]
        return LevelDiscrepancy(layout, cases.n, values, cases, self.replicates)
