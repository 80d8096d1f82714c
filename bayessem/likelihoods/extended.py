"""What stands for the likelihood of a PyMC model that a user has added to."""

from bayessem.data.sample import Cases, Sample
from bayessem.likelihoods.interface import Feature, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.spec.description.table import Table


class ExtendedLikelihood(Likelihood):
    """The additions may change the priors or the likelihood in any way, so nothing that rests on either is given."""

    title = "a model that was extended in PyMC"

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return False

    def describe(self) -> list[str]:
        return [
            "The model was extended in PyMC. The text and the priors stated here leave out those additions, and so do "
            "any standardized values, effects and R²."
        ]

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        raise NotImplementedError("The user holds the PyMC model.")

    def gives(self, *features: Feature) -> bool:
        return False
