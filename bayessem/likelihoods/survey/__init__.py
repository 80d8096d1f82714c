"""The likelihoods that take a survey's weights and clusters. `sampling/sandwich.py` corrects their draws' spread."""

from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.general import ModeratedLikelihood
from bayessem.likelihoods.generalized import GeneralizedLikelihood
from bayessem.likelihoods.interface import Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.survey.design import Survey
from bayessem.likelihoods.survey.discrepancy import ScaledLikelihoodRatio


class NormalSurvey(Survey, NormalLikelihood):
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
        return ScaledLikelihoodRatio(layout, cases.n, values, cases, self.units[0][layout.position])


class GeneralizedSurvey(Survey, GeneralizedLikelihood):
    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.survey.nodes import add_integrated

        def add_unweighted() -> None:
            GeneralizedLikelihood.add_nodes(self, parameters, layout, cases, latent_scores)

        if self.is_weighted:
            add_integrated(add_unweighted, layout, cases, latent_scores)
        else:
            add_unweighted()

    def marginal_parts(self, near: Floats) -> list[Part]:
        """Weighted cases always have their latent values integrated out."""
        groups = tuple(replace(cases, weights=np.asarray(cases.counts)) for cases in self.data.cases)
        return (self if self.is_weighted else replace(self, sample=replace(self.data, groups=groups))).kernel_parts(
            near
        )


class ModeratedSurvey(Survey, ModeratedLikelihood):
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
