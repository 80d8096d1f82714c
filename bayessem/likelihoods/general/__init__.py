"""Models with a product that has a latent part, a moderated residual SD, or a column of coefficients.

Each case has a distribution of its own. `integrand.py` records its log-density, with all that is normal integrated out,
and `kernel.py` runs that record. One or two dimensions that are left take quadrature, and more are sampled.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.sample import Cases, Sample
from bayessem.identification.determined import determined_moments
from bayessem.identification.features import Features
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.general.structure import Structure
from bayessem.likelihoods.generalized import MAX_SAMPLED, GeneralizedLikelihood
from bayessem.likelihoods.interface import Conditional, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout, in_chunks
from bayessem.spec.building.moderation import MODERATED, is_moderating
from bayessem.spec.description.table import Table
from bayessem.syntax.moderation import coefficient_column

if TYPE_CHECKING:
    from bayessem.likelihoods.general.integration import Pattern


class ModeratedLikelihood(Likelihood):
    """PyMC and numba are imported late, as a model is built and identified without them."""

    is_exact = False
    title = MODERATED
    moments = staticmethod(determined_moments)

    def __init__(self, table: Table, sample: Sample | None) -> None:
        super().__init__(table, sample)
        for number in range(len(table.blocks)):
            Features(table, number)  # which refuses a log SD whose moments are unknown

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
        from bayessem.likelihoods.general.nodes import add_variables

        add_variables(parameters, Structure(layout), cases)

    @cached_property
    def _patterns(self) -> list[list["Pattern"]]:
        return [_patterns_of(layout, cases) for layout, cases in zip(self.layouts, self.data.cases, strict=True)]

    @property
    def has_marginal_kernel(self) -> bool:
        return not any(pattern.is_sampled for own in self._patterns for pattern in own)

    def kernel_parts(self, near: Floats) -> list[Part]:
        table, paths = self.table, [(row, path) for row, path in self.table.paths if path.fixed is None]
        moderating = [row for row, path in paths if is_moderating(table, path)]
        steepening = [row for row, path in paths if path.target.name in table.outcome_of and row not in moderating]
        steepening += [row for node in table.latents if (row := table.variance_rows[node]) in table.free]
        parts = [pattern.part(near, moderating, steepening) for own in self._patterns for pattern in own]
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
        cases, fewest = self.data.cases[layout.position], GeneralizedLikelihood.cases_for_information[0] * len(rows)
        if cases.n >= fewest:
            return np.sum([p.outer_products(values, rows) for p in self._patterns[layout.position]], axis=0)
        copies = -(-fewest // cases.n)
        many = Cases(cases.columns, np.tile(cases.values, (copies, 1)), pd.RangeIndex(copies * cases.n))
        made = _filled(many, self.simulate(layout, many, values, np.random.default_rng(0)), ~np.isnan(many.values))
        pairs = zip(values.T, (_patterns_of(layout, own) for own in made), strict=True)
        return np.array([sum(p.outer_products(draw[:, None], rows)[0] for p in own) / copies for draw, own in pairs])

    def simulate(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Each pass uses the same random numbers, and settles one more mediator that acts by its observed value."""
        from bayessem.likelihoods.general.simulation import simulated

        given, seed = {name: cases.take([name])[:, 0] for name in layout.covariates}, int(rng.integers(2**63))
        if self.sample is None:
            given |= {key: given[name] for key, name in self._columns.items() if name in given}
        copies = {name: source for name, source in self.table.observed_values.items() if name in given}
        for _ in range(len(copies) + 1):
            columns = simulated(Structure(layout), values, given, cases.n, seed)
            given |= {name: columns[source] for name, source in copies.items()}
        return columns

    def _completed(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> list[Cases]:
        """Return the cases with their missing values drawn from the posterior, once for each draw."""
        from bayessem.likelihoods.general.simulation import simulated

        structure, given = Structure(layout), {name: cases.take([name])[:, 0] for name in layout.covariates}
        if names := [*layout.blocks[0].latents, *structure.needed]:
            given |= dict(zip(names, np.moveaxis(_drawn(layout, cases, names, values, rng), 2, 0), strict=True))
        return _filled(
            cases, simulated(structure, values, given, cases.n, int(rng.integers(2**63))), np.isnan(cases.values)
        )

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        from bayessem.likelihoods.general.discrepancy import ModeratedDiscrepancy

        cases = sample.cases[layout.position]
        return ModeratedDiscrepancy(layout, cases.n, values, cases, self.replicates, self._completed)

    def as_data(self, columns: dict[str, Floats]) -> dict[str, Any]:
        found = self._families.as_data({name: own for name, own in columns.items() if name not in self._columns})
        return {name: columns[key] for key, name in self._columns.items() if key in columns} | found

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        """The components are at drawn nodes, and are moved so that their mixture has the exact mean and variance."""
        for rows, found in _outputs(layout, cases, layout.blocks[0].latents, values, rng):
            (mean, square, variance, _), (means, _, variances, _) = np.moveaxis(found, (2, 4), (0, 1))
            mean, variance = mean.mean(axis=0), variance.mean(axis=0)
            stretch = np.sqrt((square.mean(axis=0) - mean**2).clip(0) / means.var(axis=0).clip(1e-300))
            means = mean + (means - means.mean(axis=0)) * stretch.clip(max=2)
            yield Conditional(
                layout.blocks[0], rows, means, variances * (variance / variances.mean(axis=0).clip(1e-300))
            )

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        return _drawn(layout, cases, layout.blocks[0].latents, values, rng)


def _patterns_of(layout: Layout, cases: Cases, outputs: Sequence[str] = ()) -> list["Pattern"]:
    from bayessem.likelihoods.general.integration import patterns

    return list(patterns(Structure(layout), cases, outputs))


def _outputs(
    layout: Layout, cases: Cases, names: Sequence[str], values: Floats, rng: np.random.Generator
) -> Iterator[tuple[Any, Floats]]:
    for rows in in_chunks(np.arange(cases.n), 2 * values.shape[1] * len(names)):
        for pattern in _patterns_of(layout, cases.subset(rows), names):
            yield rows[pattern.rows], pattern.outputs(values, rng)


def _drawn(layout: Layout, cases: Cases, names: Sequence[str], values: Floats, rng: np.random.Generator) -> Floats:
    """Return (draw, case, variable) values from the variables' joint posterior."""
    drawn = np.empty((values.shape[1], cases.n, len(names)))
    for rows, found in _outputs(layout, cases, names, values, rng):
        drawn[:, rows] = found[:, :, 1, :, 3]
    return drawn


def _filled(cases: Cases, columns: Mapping[str, Floats], cells: Floats) -> list[Cases]:
    """Return, for each draw, the cases with the simulated values in these cells."""
    made = np.broadcast_arrays(
        *(columns.get(name, own) for name, own in zip(cases.columns, cases.values.T, strict=True))
    )
    return [replace(cases, values=own) for own in np.where(cells, np.stack(made, axis=-1), cases.values)]
