"""The one place where a model's likelihood is chosen."""

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.general import ModeratedLikelihood
from bayessem.likelihoods.generalized import GeneralizedLikelihood
from bayessem.likelihoods.generalized_levels import GeneralizedLevelsLikelihood
from bayessem.likelihoods.interface import Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture import MixtureLikelihood
from bayessem.likelihoods.moments import MomentsLikelihood
from bayessem.likelihoods.multilevel import LatentSlopeLikelihood, MultilevelLikelihood
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.survey.discrepancy import NoDiscrepancy, ScaledLikelihoodRatio
from bayessem.likelihoods.two_level import TwoLevelLikelihood
from bayessem.spec.description.table import Table

LIKELIHOODS: list[type[Likelihood]] = [
    MixtureLikelihood,
    ModeratedLikelihood,
    NormalLikelihood,
    MomentsLikelihood,
    TwoLevelLikelihood,
    MultilevelLikelihood,
    LatentSlopeLikelihood,
    GeneralizedLikelihood,
    GeneralizedLevelsLikelihood,
]


class _WithSurvey(Likelihood):
    @property
    def is_weighted(self) -> bool:
        return self.data.cases[0].weights is not None

    def describe(self) -> list[str]:
        assert self.survey
        return [*super().describe(), *self.survey.describe()]  # type: ignore[safe-super]

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        return NoDiscrepancy(layout, sample.sizes[layout.position], values)


class NormalSurvey(_WithSurvey, NormalLikelihood):
    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.survey.nodes import add_weights

        if latent_scores and self.is_weighted:
            raise BayesSEMError(
                "latent_scores=True is not supported with sampling_weights, as a weight applies to a case's "
                "likelihood with the factors integrated out. Leave it out, and use fit.scores()."
            )
        super().add_nodes(parameters, layout, cases, latent_scores)
        if self.is_weighted:
            add_weights(cases, layout.node_suffix)

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        cases = sample.cases[layout.position]
        return ScaledLikelihoodRatio(layout, cases.n, values, cases, self.units.codes[layout.position])


class GeneralizedSurvey(_WithSurvey, GeneralizedLikelihood):
    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.survey.nodes import add_integrated

        def add_unweighted() -> None:
            GeneralizedLikelihood.add_nodes(self, parameters, layout, cases, latent_scores)

        if self.is_weighted:
            add_integrated(add_unweighted, layout, cases, latent_scores)
        else:
            add_unweighted()


class ModeratedSurvey(_WithSurvey, ModeratedLikelihood):
    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        if self.is_weighted:
            raise BayesSEMError(f"to_pymc() is not supported with sampling_weights for {self.title}. Use fit().")
        super().add_nodes(parameters, layout, cases, latent_scores)

    def kernel_parts(self, near: Floats) -> list[Part]:
        if not self.has_marginal_kernel:
            raise BayesSEMError(
                f"A survey's sampling_weights and cluster are not supported for {self.title} that has too many "
                "latent dimensions for quadrature. Use fewer factors in products, or treat the items as normal."
            )
        return super().kernel_parts(near)


FOR_SURVEYS: dict[type[Likelihood], type[Likelihood]] = {
    NormalLikelihood: NormalSurvey,
    GeneralizedLikelihood: GeneralizedSurvey,
    ModeratedLikelihood: ModeratedSurvey,
}


def likelihood_for(table: Table, sample: Sample | None) -> Likelihood:
    for kind in LIKELIHOODS:
        if kind.applies(table, sample):
            if not (sample and sample.is_survey):
                return kind(table, sample)
            if kind not in FOR_SURVEYS:
                raise BayesSEMError(
                    f"sampling_weights, and cluster= with no 'level:' blocks, are not supported for {kind.title}. "
                    "Leave them out, or see the refused pairs in docs/designs.md."
                )
            return FOR_SURVEYS[kind](table, sample)
    raise BayesSEMError("No likelihood covers this combination of outcomes, levels and data. See docs/designs.md.")
