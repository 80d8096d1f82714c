"""The general evaluator, which computes the likelihood of any model. Start at `evaluator.py`."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.sample import Cases, Sample
from bayessem.identification.determined import determined_moments
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.generalized import GeneralizedLikelihood
from bayessem.likelihoods.interface import Conditional, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.quadrature.parts import MAX_SAMPLED
from bayessem.likelihoods.simulation import coefficient_columns, simulated
from bayessem.spec.building.moderation import MODERATED
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.recursion import Recursion

if TYPE_CHECKING:
    from bayessem.likelihoods.general.evaluator import Evaluator
    from bayessem.likelihoods.general.latent_values import LatentValues


class ModeratedLikelihood(Likelihood):
    """PyMC and numba are imported late, as a model is built and identified without them."""

    is_exact = False
    title = MODERATED
    moments = staticmethod(determined_moments)

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return table.is_moderated or (table.depth == 3 and bool(table.outcomes))

    def describe(self) -> list[str]:
        blocks, table, columns = self.table.blocks, self.table, coefficient_columns(self.table)
        sentences = ["The residuals were normal."]
        if table.outcomes:
            sentences = GeneralizedLikelihood(table, self.sample).describe()
        if products := [name for name, parts in table.products.items() if parts[1] not in columns]:
            sentences.append(f"The predictors included products of uncentred variables: {listing(products)}.")
        if columns:
            sentences.append(f"Each case had its own coefficients, from {listing(columns.values())}.")
        if spreads := list(dict.fromkeys(name for block in blocks for name in block.spreads)):
            sentences.append(f"The log residual SD was linear in its predictors for {listing(spreads)}.")
        if self.has_marginal_kernel and not all(evaluator.is_exact for evaluator in self._evaluators):
            sentences.append("Latent values with no closed form were integrated out by adaptive quadrature.")
        return sentences

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.general.nodes import add_variables
        from bayessem.likelihoods.general.structure import Structure

        add_variables(parameters, Structure(layout), cases)

    @cached_property
    def _evaluators(self) -> list["Evaluator"]:
        return list(map(_evaluator, self.layouts, self.data.cases))

    @property
    def has_marginal_kernel(self) -> bool:
        return all(evaluator.is_marginal for evaluator in self._evaluators)

    def kernel_parts(self, near: Floats) -> list[Part]:
        parts = [part for evaluator in self._evaluators for part in evaluator.parts(near)]
        if (count := sum(part.auxiliary for part in parts)) > MAX_SAMPLED:
            raise BayesSEMError(
                f"This model samples {count:,} latent values, and the limit is {MAX_SAMPLED:,}. Fit fewer rows."
            )
        return parts

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        return _evaluator(layout, cases).log_likelihoods(values)

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        """The outer product of the units' scores. Too few units would understate it, so more are simulated then."""
        from bayessem.likelihoods.multilevel.information import copied

        cases, fewest = self.data.cases[layout.position], GeneralizedLikelihood.cases_for_information[0] * len(rows)
        if (copies := -(-fewest // len(cases.first_rows))) == 1:
            scores = self._evaluators[layout.position].scores(values, rows)
            return scores.mT * cases.counts[cases.first_rows] @ scores
        many = copied(cases, copies)
        made = _filled(many, simulated(layout, many, values, np.random.default_rng(0)), ~np.isnan(many.values))
        scores = np.vstack([_evaluator(layout, made[k]).scores(draw[:, None], rows) for k, draw in enumerate(values.T)])
        return scores.mT @ scores / copies

    def simulate(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return simulated(layout, cases, values, rng)

    def _completed(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> list[Cases]:
        """Return the cases with their missing values drawn from the posterior, once for each draw."""
        linked = Recursion(self.table, layout.numbers[0]).linked - {*self.table.outcome_of}
        names = [*layout.blocks[0].latents, *(name for name in layout.names if name in linked)]
        (drawn,) = _latent_values(layout, cases, [names], values, rng)
        given = dict(zip(names, np.moveaxis(drawn.draws, 2, 0), strict=True))
        return _filled(cases, simulated(layout, cases, values, rng, given), np.isnan(cases.values))

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        from bayessem.likelihoods.general.discrepancy import ModeratedDiscrepancy
        from bayessem.likelihoods.multilevel.discrepancy import LevelDiscrepancy

        cases = sample.cases[layout.position]
        if self.table.has_levels:
            return LevelDiscrepancy(layout, cases.n, values, cases, self.replicates)
        return ModeratedDiscrepancy(layout, cases.n, values, cases, self.replicates, self._completed)

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        by_level = _latent_values(layout, cases, [block.latents for block in layout.blocks], values, rng)
        for block, (means, variances, _) in zip(layout.blocks, by_level, strict=True):
            if block.latents:
                yield Conditional(block, np.arange(means.shape[1]), means, variances)

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        by_level = _latent_values(layout, cases, [block.latents for block in layout.blocks], values, rng)
        codes = (cases.at_level(block.level).codes for block in layout.blocks)
        return np.concatenate([level.draws[:, units] for level, units in zip(by_level, codes, strict=True)], axis=2)


def _evaluator(layout: Layout, cases: Cases) -> "Evaluator":
    from bayessem.likelihoods.general.evaluator import Evaluator

    return Evaluator(layout, cases)


def _latent_values(
    layout: Layout, cases: Cases, names: Sequence[Sequence[str]], values: Floats, rng: np.random.Generator
) -> list["LatentValues"]:
    from bayessem.likelihoods.general.integrand import Wanted

    return _evaluator(layout, cases).latent_values(values, list(map(Wanted, names)), rng)


def _filled(cases: Cases, columns: Mapping[str, Floats], cells: Floats) -> list[Cases]:
    """Return, for each draw, the cases with the simulated values in these cells."""
    pairs = zip(cases.columns, cases.values.T, strict=True)
    made = np.stack(np.broadcast_arrays(*(columns.get(name, recorded) for name, recorded in pairs)), axis=-1)
    return [replace(cases, values=values) for values in np.where(cells, made, cases.values)]
