"""Continuous variables in clusters, with random slopes or three levels."""

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.data.sample import Cases, Sample
from bayessem.identification.determined import determined_moments
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.interface import Conditional
from bayessem.likelihoods.layout import Layout, draw_batches, in_chunks
from bayessem.likelihoods.multilevel.structure import Structure
from bayessem.likelihoods.two_level import TwoLevelLikelihood
from bayessem.spec.description.table import Table

if TYPE_CHECKING:
    from bayessem.likelihoods.multilevel.scores import Scores
    from bayessem.likelihoods.multilevel.statistics import Statistics


class MultilevelLikelihood(TwoLevelLikelihood):
    """The random effects are all integrated out. One kernel serves sampling, the casewise terms and the scores."""

    title = "a model with random slopes or three levels"
    moments = staticmethod(determined_moments)

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return table.has_levels and not (table.outcomes or any(p.source in table.latents for _, p in table.slopes))

    def describe(self) -> list[str]:
        table, (first, *rest) = self.table, super().describe()
        slopes = dict.fromkeys(f"{p.slope} for {p.stem}" for _, p in table.slopes)
        return [
            first.removesuffix(".") + ", and given the random effects." if slopes else first,
            *rest,
            *[f"It also has normal random slopes: {listing(slopes)}."] * bool(slopes),
            *["The clusters are nested in outer ones, which have their own random effects."] * (table.depth == 3),
        ]

    def _statistics(self, structure: Structure, cases: Cases, near: Floats) -> "Statistics":
        from bayessem.likelihoods.multilevel.statistics import Statistics

        return Statistics(structure, cases)

    def _log_likelihoods(self, statistics: "Statistics", moments: Floats) -> Floats:
        return statistics.log_densities(moments)

    def _sampled(self, statistics: "Statistics", moments: Floats, rng: np.random.Generator) -> Floats | None:
        """Return a posterior draw of what is not integrated out."""
        return None

    def kernel_parts(self, near: Floats) -> list[Part]:
        groups = zip(self.layouts, self.data.cases, strict=True)
        return [self._statistics(Structure.of(layout, cases), cases, near).part for layout, cases in groups]

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        structure = Structure.of(layout, cases)
        statistics = self._statistics(structure, cases, values[:, 0])
        batches = draw_batches(values, 4 * len(layout.names) ** 2 + 50 * statistics.by_u.size)
        return np.vstack([self._log_likelihoods(statistics, structure.at(batch)) for batch in batches])

    def _scores(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[tuple["Scores", list[NDArray[np.intp]]]]:
        """Yield the scores of one run of clusters after another, with the numbers of their units at each level."""
        from bayessem.likelihoods.multilevel.scores import Scores

        structure, count, block = Structure.of(layout, cases), len(cases.first_rows), layout.blocks[0]
        moments, codes = structure.at(values), [cases.at_level(own.level).codes for own in layout.blocks]
        size = (len(structure.effects) + 2) * (len(block.latents) * cases.n + len(layout.names) * (codes[1].max() + 1))
        for chunk in in_chunks(np.arange(count), values.shape[1] * size // count + 1):
            statistics = self._statistics(structure, cases.subset(chunk), values[:, 0])
            scores = Scores(statistics, values, moments, self._sampled(statistics, moments, rng))
            yield scores, [np.unique(own[np.isin(codes[-1], chunk)]) for own in codes]

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        for scores, units in self._scores(layout, cases, values, rng):
            for level, block in enumerate(layout.blocks):
                if block.latents:
                    yield Conditional(block, units[level], *scores.factors(level))

    def cluster_effects(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        for scores, units in self._scores(layout, cases, values, rng):
            for level, number in enumerate(layout.numbers[1:], 1):
                if names := layout.table.random_effects(number):
                    yield Conditional(
                        replace(layout.blocks[level], latents=names), units[level], *scores.effects(level, names)
                    )

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        from bayessem.likelihoods.multilevel.scores import Scores

        structure, found = Structure.of(layout, cases), []
        statistics = self._statistics(structure, cases, values[:, 0])
        for draw, moments in zip(values.T[..., None], structure.at(values)[:, None], strict=True):
            scores = Scores(statistics, draw, moments, self._sampled(statistics, moments, rng))
            found.append(scores.joint_draw(cases, moments, rng))
        return np.array(found)

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        from bayessem.likelihoods.multilevel.information import information_of

        cases, rng = self.data.cases[layout.position], np.random.default_rng(0)

        def replicate(copies: Cases, draw: Floats) -> Floats:
            return self.replicates(layout, copies, draw[:, None], rng)[0]

        return information_of(Structure.of(layout, cases), cases, rows, values, replicate)

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        from bayessem.likelihoods.multilevel.discrepancy import LevelDiscrepancy

        cases = sample.cases[layout.position]
        return LevelDiscrepancy(layout, cases.n, values, cases, self.replicates)


class LatentSlopeLikelihood(MultilevelLikelihood):
    """The slopes of latent predictors are sampled. Given these, the rest is integrated out."""

    is_exact = False
    auxiliary = "cluster_scores"

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return bool(table.slopes) and not table.outcomes

    @property
    def has_marginal_kernel(self) -> bool:
        return False

    def _statistics(self, structure: Structure, cases: Cases, near: Floats) -> "Statistics":
        from bayessem.likelihoods.multilevel.integration import tune

        statistics = super()._statistics(structure, cases, near)
        if structure.sampled:  # which need not hold in every group
            tune(statistics, near)
        return statistics

    def _log_likelihoods(self, statistics: "Statistics", moments: Floats) -> Floats:
        from bayessem.likelihoods.multilevel.integration import integrated

        return integrated(statistics, moments) if statistics.by_u.size else statistics.log_densities(moments)

    def _sampled(self, statistics: "Statistics", moments: Floats, rng: np.random.Generator) -> Floats | None:
        from bayessem.likelihoods.multilevel.integration import drawn

        return drawn(statistics, moments, rng) if statistics.by_u.size else None
