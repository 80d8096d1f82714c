"""The one place where a model's likelihood is chosen."""

from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Sample
from bayessem.likelihoods.general import ModeratedLikelihood
from bayessem.likelihoods.generalized import GeneralizedLikelihood
from bayessem.likelihoods.generalized_levels import GeneralizedLevelsLikelihood
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.mixture import MixtureLikelihood
from bayessem.likelihoods.moments import MomentsLikelihood
from bayessem.likelihoods.multilevel import LatentSlopeLikelihood, MultilevelLikelihood
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.survey import FOR_SURVEYS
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
