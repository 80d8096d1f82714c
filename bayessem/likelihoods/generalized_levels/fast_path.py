"""Outcomes of any family in clusters, whose linear predictors have normal random intercepts and slopes."""

from dataclasses import replace

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.generalized.structure import has_structure
from bayessem.likelihoods.generalized_levels.effects import ClusterEffects
from bayessem.likelihoods.quadrature.parts import described, latent_name
from bayessem.spec.description.blocks import ROW
from bayessem.spec.description.table import Node, Table


class GeneralizedLevelsPath(FastPath):
    """The clusters' effects are sampled. Given these, the cases are treated as at one level."""

    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        if not table.outcomes or table.depth != 2 or table.is_moderated:
            return False
        if any(
            name not in table.blocks[number].observed for number in table.lowest_blocks for name in table.outcome_of
        ):
            return False
        if any(path.source.name not in table.blocks[path.block].covariates for _, path in table.slopes):
            return False
        return has_structure(replace(table, blocks=tuple(replace(b, unit=ROW) for b in table.blocks)), sample.cases)

    @property
    def is_marginal(self) -> bool:
        return False

    def parts(self, near: Floats) -> list[Part]:
        groups = [ClusterEffects(layout, cases) for layout, cases in zip(self.layouts, self.sample.cases, strict=True)]
        parts = []
        for effects in groups:
            batches, between = effects.tune(near).batches, effects.layout.numbers[1]
            sampled = [latent_name(self.table, Node(between, name)) for name in effects.names]
            sampled += batches.structure.names_of(batches.active)
            parts.append(described(effects.part(batches.sampled()), sampled=sampled))
        return parts
