"""Models with a product that has a latent part, a moderated residual SD, or a column of coefficients.

Each case has a distribution of its own. `integrand.py` records its log-density, with all that is normal integrated out,
and `kernel.py` runs that record. One or two dimensions that are left take quadrature, and more are sampled.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.errors import BayesSEMError, listing
from bayessem.identification.moderated import generic_population, moderated_moments
from bayessem.kernels.parts import Part
from bayessem.likelihoods.generalized import CASES_FOR_INFORMATION, MAX_SAMPLED, GeneralizedLikelihood
from bayessem.likelihoods.interface import Conditional, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout, in_chunks
from bayessem.likelihoods.moderated.structure import Structure
from bayessem.spec.moderation import is_moderating
from bayessem.spec.recursion import Step
from bayessem.spec.table import Table
from bayessem.syntax.moderation import coefficient_column, log_sd

if TYPE_CHECKING:
    from bayessem.likelihoods.moderated.integration import Pattern


class ModeratedLikelihood(Likelihood):
    """PyMC and numba are imported late, as a model is built and identified without them."""

    is_exact = False
    title = "a model with a latent product, sd() or column()"
    moments = staticmethod(moderated_moments)

    def __init__(self, table: Table, sample: Sample | None) -> None:
        super().__init__(table, sample)
        for layout in self.layouts:
            Structure(layout).refuse_unsupported()
            generic_population(table, layout.numbers[0])  # which refuses a log SD whose moments are unknown

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return table.is_moderated

    @cached_property
    def _families(self) -> GeneralizedLikelihood:
        return GeneralizedLikelihood(self.table, self.sample)

    @cached_property
    def _columns(self) -> dict[str, str]:
        return {coefficient_column(p.column): p.column for p in self.table.parameters if p.column}

    def describe(self) -> list[str]:
        blocks, table = self.table.blocks, self.table
        sentences = self._families.describe() if table.outcomes else ["The residuals were normal."]
        if products := [name for name, parts in table.products.items() if parts[1] not in self._columns]:
            sentences.append(f"The predictors included products of uncentred variables: {listing(products)}.")
        if self._columns:
            sentences.append(f"Each case had its own coefficients, from {listing(self._columns.values())}.")
        if spreads := list(dict.fromkeys(name for block in blocks for name in block.spreads)):
            sentences.append(f"The log residual SD was linear in its predictors for {listing(spreads)}.")
        if any(pattern.program.dimensions and not pattern.is_sampled for own in self._patterns for pattern in own):
            sentences.append("Latent values with no closed form were integrated out by adaptive quadrature.")
        return sentences

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.moderated.nodes import add_variables

        add_variables(parameters, Structure(layout), cases)

    @cached_property
    def _patterns(self) -> list[list["Pattern"]]:
        return [_patterns_of(layout, cases) for layout, cases in zip(self.layouts, self.data.cases, strict=True)]

    @property
    def has_marginal_kernel(self) -> bool:
        return not any(pattern.is_sampled for own in self._patterns for pattern in own)

    def kernel_parts(self, near: Floats) -> list[Part]:
        rows = [row for row, path in self.table.paths if is_moderating(self.table, path) and path.fixed is None]
        parts = [pattern.part(near, rows) for own in self._patterns for pattern in own]
        if (count := sum(part.auxiliary for part in parts)) > MAX_SAMPLED:
            raise BayesSEMError(
                f"This model samples {count:,} latent values, and the limit is {MAX_SAMPLED:,}. Fit fewer rows."
            )
        return parts

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        terms = np.empty((values.shape[1], cases.n))
        for pattern in _patterns_of(layout, cases):
            terms[:, pattern.rows] = pattern.terms(values)
        return terms

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        """The outer product of the cases' gradients. Too few cases would understate it, so more are simulated then."""
        cases, fewest = self.data.cases[layout.position], CASES_FOR_INFORMATION[0] * len(rows)
        if cases.n >= fewest:
            return np.sum([p.outer_products(values, rows) for p in self._patterns[layout.position]], axis=0)
        copies, found = -(-fewest // cases.n), []
        many = Cases(cases.columns, np.tile(cases.values, (copies, 1)), pd.RangeIndex(copies * cases.n))
        made = self.simulate(layout, many, values, np.random.default_rng(0))
        for draw in range(values.shape[1]):
            columns = [made[name][draw] if name in made else many.take([name])[:, 0] for name in many.columns]
            own = replace(many, values=np.where(np.isnan(many.values), np.nan, np.column_stack(columns)))
            found.append(sum(p.outer_products(values[:, [draw]], rows)[0] for p in _patterns_of(layout, own)) / copies)
        return np.array(found)

    def simulate(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Each pass uses the same random numbers, and settles one more mediator that acts by its observed value."""
        from bayessem.likelihoods.families.dispatch import FAMILIES

        table, structure, seed = self.table, Structure(layout), int(rng.integers(2**63))
        own, one = values[..., None], np.ones((values.shape[1], cases.n))
        covariates = {name: one * cases.take([name])[:, 0] for name in layout.covariates}
        if self.sample is None:
            covariates |= {key: covariates[name] for key, name in self._columns.items() if name in covariates}
        copies = {name: source for name, source in table.observed_values.items() if name in covariates}

        def settle(step: Step) -> tuple[Floats, Any]:
            outcome = table.outcome_of.get(step.name)
            if step.variance is None or (outcome and not outcome.traits.is_latent_normal):
                return step.mean, None
            innovation = rng.normal(size=one.shape) * np.sqrt(np.maximum(step.variance, 0))
            return step.mean + (1 if step.log_sd is None else np.exp(step.log_sd)) * (
                step.shared + innovation
            ), innovation

        for _ in range(len(copies) + 1):
            rng = np.random.default_rng(seed)
            known = structure.recursion.run(own, covariates, one, settle)
            for number, outcome in enumerate(structure.outcomes):
                given = structure.given(outcome, own, [known[name] for name in outcome.predictors])
                growth = np.exp(2 * known.get(log_sd(outcome.predictors[0]), 0.0))
                drawn = FAMILIES[outcome.family].draw(
                    given._replace(variance=given.variance * growth), np.random.default_rng([seed, number])
                )
                known |= dict(zip(outcome.predictors, drawn, strict=True))
            covariates |= {name: known[source] for name, source in copies.items()}
        return {name: known[name] for name in layout.names} | covariates

    def as_data(self, columns: dict[str, Floats]) -> dict[str, Any]:
        found = self._families.as_data({name: own for name, own in columns.items() if name not in self._columns})
        return {name: columns[key] for key, name in self._columns.items() if key in columns} | found

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        """The components are at drawn nodes, and are moved so that their mixture has the exact mean and variance."""
        for rows, found in _factors(layout, cases, values, rng):
            (mean, square, variance, _), (means, _, variances, _) = np.moveaxis(found, (2, 4), (0, 1))
            mean, variance = mean.mean(axis=0), variance.mean(axis=0)
            stretch = np.sqrt((square.mean(axis=0) - mean**2).clip(0) / means.var(axis=0).clip(1e-300))
            means = mean + (means - means.mean(axis=0)) * stretch.clip(max=2)
            yield Conditional(
                layout.blocks[0], rows, means, variances * (variance / variances.mean(axis=0).clip(1e-300))
            )

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        drawn = np.empty((values.shape[1], cases.n, len(layout.blocks[0].latents)))
        for rows, found in _factors(layout, cases, values, rng):
            drawn[:, rows] = found[:, :, 1, :, 3]
        return drawn


def _patterns_of(layout: Layout, cases: Cases, with_factors: bool = False) -> list["Pattern"]:
    from bayessem.likelihoods.moderated.integration import patterns

    return list(patterns(Structure(layout), cases, with_factors))


def _factors(layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Iterator[tuple[Any, Floats]]:
    for rows in in_chunks(np.arange(cases.n), 2 * values.shape[1] * len(layout.blocks[0].latents)):
        for pattern in _patterns_of(layout, cases.subset(rows), with_factors=True):
            yield rows[pattern.rows], pattern.factors(values, rng)
