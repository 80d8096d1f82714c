"""Outcomes of any family in clusters, whose linear predictors have normal random intercepts and slopes."""

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.generalized_levels.effects import ClusterEffects
from bayessem.spec.description.table import Table


class GeneralizedLevelsPath(FastPath):
    """The clusters' effects are sampled. Given these, the cases are treated as at one level."""

    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        return bool(table.outcomes) and table.depth == 2 and not table.is_moderated

    @property
    def is_marginal(self) -> bool:
        return False

    def parts(self, near: Floats) -> list[Part]:
        groups = [ClusterEffects(layout, cases) for layout, cases in zip(self.layouts, self.sample.cases, strict=True)]
        return [effects.tune(near).part(effects.batches.sampled()) for effects in groups]
