"""Continuous variables at one level. Given the covariates they are jointly normal, so every result is a closed form."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.data.sample import Cases, Root, Sample
from bayessem.identification.moments import Moment, observable_moments
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.interface import Conditional, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout, in_chunks, roots_of
from bayessem.likelihoods.normal.information import normal_information, pieces_of
from bayessem.likelihoods.normal.likelihood_ratio import LikelihoodRatio
from bayessem.likelihoods.normal.missing import MissingPatterns, complete_deviances
from bayessem.likelihoods.simulation import simulated
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import as_array, implied_moments


class NormalLikelihood(Likelihood):
    """PyMC and numba are imported late, as a model is built and identified without them."""

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return not (table.outcomes or table.has_levels) and (sample is None or isinstance(sample.groups[0], Cases))

    def describe(self) -> list[str]:
        table = self.table
        covariates = list(dict.fromkeys(name for block in table.blocks for name in block.covariates))
        modelled = list(dict.fromkeys(name for block in table.blocks for name in block.modelled_covariates))
        form = (
            f"linear in their predictors, among them {listing(table.products)}, with normal residuals"
            if table.products
            else "multivariate normal" + f" given {listing(covariates)}" * bool(covariates)
        )
        also = [f"The distribution of {listing(modelled)} was modelled too, as normal."] * bool(modelled)
        return [f"The outcomes were modelled as {form}.", *also]

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.normal.joint import joint_of
        from bayessem.likelihoods.normal.nodes import add_chain

        (block,), joint = layout.blocks, joint_of(parameters, layout.numbers[0], cases)
        add_chain(joint, block.latents if latent_scores else (), block.observed, [], cases, "", layout.node_suffix)

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        design, data = layout.design(cases), cases.take(layout.names)
        missing = MissingPatterns(np.isnan(data), np.ones(cases.n))
        batches = layout.batches(values, missing.cells)
        if not missing.sets:
            return -0.5 * np.vstack(list(complete_deviances(design, data, batches)))
        return -0.5 * np.vstack([missing.completed(data - design @ b.weights, b.within).deviances for b in batches])

    def simulate(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return simulated(layout, cases, values, rng)

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        design, data, normal = layout.design(cases), cases.take(layout.names), layout.normal(values)
        weights, across, cov = layout.factors(0, values)
        for rows in in_chunks(np.arange(cases.n), across[..., 0].size):
            missing = MissingPatterns(np.isnan(data[rows]), np.ones(len(rows)))
            completed = missing.completed(data[rows] - design[rows] @ normal.weights, normal.within)
            shifts, explained = missing.regression(completed, across)
            variances = np.diagonal(cov, axis1=1, axis2=2)[:, None] - explained
            yield Conditional(layout.blocks[0], rows, design[rows] @ weights + shifts, variances)

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        """Simulated factors, plus their regression on the data less the outcomes that were simulated with them."""
        found = []
        for draw in values.T:
            implied, data, factors = implied_moments(self.table, list(draw)), cases.values.copy(), {}
            for number, block in zip(layout.numbers, layout.blocks, strict=True):
                root = roots_of(as_array(implied[number].cov_rows([*block.latents, *block.observed]))[None])[0]
                units = cases.codes if block.level == 2 else np.arange(cases.n)
                made = rng.normal(size=(units.max() + 1, len(root))) @ root
                factors[block] = made[:, : len(block.latents)], units
                data[:, [*map(cases.columns.index, block.observed)]] -= made[units, len(block.latents) :]
            for block, rows, means, _ in self.conditionals(layout, replace(cases, values=data), draw[:, None], rng):
                factors[block][0][rows] += means[0]
            found.append(np.hstack([own[units] for own, units in factors.values()]))
        return np.array(found)

    def kernel_parts(self, near: Floats) -> list[Part]:
        from bayessem.likelihoods.normal.statistics import normal_moments, normal_part

        return [
            normal_part(
                roots, 1 + len(layout.covariates), normal_moments(layout.position, layout.names, layout.covariates)
            )
            for layout, roots in zip(self.layouts, self._roots, strict=True)
        ]

    @staticmethod
    def moments(table: Table, sample: Sample | None) -> list[Moment]:
        return observable_moments(table, sample)

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        return normal_information(layout, rows, values, pieces_of(layout, self.data.groups[layout.position]))

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        group = sample.groups[layout.position]
        return LikelihoodRatio(layout, group.n, values, group)

    @cached_property
    def _roots(self) -> list[list[Root]]:
        groups = zip(self.layouts, self.data.groups, strict=True)
        return [group.roots(layout.covariates, layout.names) for layout, group in groups]
