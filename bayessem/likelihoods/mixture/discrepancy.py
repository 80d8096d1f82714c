"""A mixture against its data, by replicates."""

from dataclasses import dataclass

from bayessem.likelihoods.generalized.discrepancy import NoCovarianceDiscrepancy


@dataclass(frozen=True)
class MixtureDiscrepancy(NoCovarianceDiscrepancy):
    no_reference = "With latent classes, no one covariance matrix describes the data."
