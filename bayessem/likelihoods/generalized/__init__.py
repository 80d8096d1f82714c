"""Outcomes of any family, which are independent given the latent variables.

Items that each load on one of at most two factors are integrated by quadrature (`grid.py`). For every other model
a change of variables makes each case's latent values nearly standard normal (`kernel.py`). They are then integrated
by quadrature where that is cheap, and sampled otherwise.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.interface import Conditional, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.simulation import simulated
from bayessem.spec.description.table import Table

if TYPE_CHECKING:
    from bayessem.likelihoods.generalized.structure import Structure


class GeneralizedLikelihood(Likelihood):
    """PyMC and numba are imported late, as a model is built and identified without them."""

    is_exact = False
    cases_for_information = 10, 20_000  # the fewest for each parameter, and the most in all
    moments = staticmethod(NormalLikelihood.moments)

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return bool(table.outcomes) and not table.has_levels

    def describe(self) -> list[str]:
        from bayessem.likelihoods.generalized.structure import family_of

        names, special = dict[str, list[str]](), self.table.outcomes
        for name, outcome in special.items():
            names.setdefault(family_of(outcome).description, []).append(name)
        known = {name for outcome in special.values() for name in outcome.predictors}
        if rest := list(dict.fromkeys(name for own in self.layouts for name in own.names if name not in known)):
            names["normal"] = rest
        sentences = [f"We modelled {listing(own)} as {words}." for words, own in names.items()]
        return sentences + ["The latent variables were normal."] * bool(self.table.latents)

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.generalized.nodes import add_outcomes

        add_outcomes(parameters, structure_of(layout), cases)

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        return self._path.log_likelihoods(layout, cases, values)

    def simulate(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        return simulated(layout, cases, values, rng)

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        from bayessem.likelihoods.generalized.integration import factor_draws, with_exact_moments

        for rows, picked, moments, cov in factor_draws(structure_of(layout), cases, values, rng, common=True):
            variances = np.diagonal(cov, axis1=1, axis2=2)[:, None]
            yield Conditional(layout.blocks[0], rows, with_exact_moments(picked, *moments), variances)

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        from bayessem.likelihoods.generalized.integration import factor_draws, with_residuals

        drawn = factor_draws(structure_of(layout), cases, values, rng, common=False)
        return np.concatenate([with_residuals(picked, cov, rng) for _, picked, _, cov in drawn], axis=1)

    @cached_property
    def _path(self) -> Any:
        from bayessem.likelihoods.generalized.fast_path import GeneralizedPath

        return GeneralizedPath(self.table, self.data)

    @property
    def has_marginal_kernel(self) -> bool:
        return bool(self._path.is_marginal)

    def kernel_parts(self, near: Floats) -> list[Part]:
        return self._path.parts(near)

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        """The outer product of the cases' gradients. Too few cases would understate it, so more are simulated then."""
        cases, rng = self.data.cases[layout.position], np.random.default_rng(0)
        steps = 1e-6 * np.maximum(np.abs(values[rows]).mean(axis=1), 1e-6)
        fewest, most = self.cases_for_information[0] * len(rows), self.cases_for_information[1]
        if cases.n >= fewest:
            some = _with_empty_categories(cases.subset(rng.permutation(cases.n)[:most]), self.table)
            return self._outer_products(layout, some, rows, values, steps) * cases.n / some.counts.sum()
        copies = -(-fewest // cases.n)
        many = Cases(cases.columns, np.tile(cases.values, (copies, 1)), pd.RangeIndex(copies * cases.n))
        many = replace(many, weights=np.tile(cases.counts, copies))
        made, found = self.simulate(layout, many, values, rng), []
        for draw in range(values.shape[1]):
            own = with_simulated(many, made, draw)
            found.append(self._outer_products(layout, own, rows, values[:, [draw]], steps)[0] / copies)
        return np.array(found)

    def _outer_products(self, layout: Layout, cases: Cases, rows: list[int], values: Floats, steps: Floats) -> Floats:
        scores = self._path.scores(layout, cases, values, rows)
        return scores.mT * cases.counts @ scores

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        from bayessem.likelihoods.generalized.discrepancy import MarginalDiscrepancy, ReplicatedDiscrepancy

        cases, is_ordinal = sample.cases[layout.position], self.table.outcomes.keys() == self.table.categories.keys()
        kind = MarginalDiscrepancy if is_ordinal and not self.table.observed_values else ReplicatedDiscrepancy
        return kind(layout, cases.n, values, cases, self.replicates)


def with_simulated(cases: Cases, made: dict[str, Floats], draw: int) -> Cases:
    """Return the cases with one draw of simulated columns, and the same missing values."""
    columns = [
        made[name][draw] if name in made else own for name, own in zip(cases.columns, cases.values.T, strict=True)
    ]
    return replace(cases, values=np.where(np.isnan(cases.values), np.nan, np.column_stack(columns)))


def _with_empty_categories(cases: Cases, table: Table) -> Cases:
    """Add a case for each empty category between two others. Its absence says much, and shows in no case's gradient."""
    rows = [cases.values]
    for place, name in enumerate(cases.columns):
        if name not in table.categories:
            continue
        seen, first = np.unique(cases.values[:, place], return_index=True)
        for answer in range(len(table.categories[name])):
            if answer not in seen and seen[0] < answer and (seen > answer).any():
                rows.append(cases.values[[first[np.searchsorted(seen, answer)]]])
                rows[-1][0, place] = answer
    weights = np.append(cases.counts, np.ones(len(rows) - 1))
    return Cases(cases.columns, np.vstack(rows), pd.RangeIndex(len(weights)), weights=weights)


def structure_of(layout: Layout) -> "Structure":
    from bayessem.likelihoods.generalized.structure import Structure

    return Structure(layout.within)
