"""A mixture against its data, by replicates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.discrepancy import INDICES, GlobalFit
from bayessem.likelihoods.generalized.discrepancy import ReplicatedDiscrepancy


@dataclass(frozen=True)
class MixtureDiscrepancy(ReplicatedDiscrepancy):
    no_reference = "With latent classes, no one covariance matrix describes the data."

    @classmethod
    def global_fit(cls, groups: Sequence[Self], null_space: NullSpace, rng: np.random.Generator) -> GlobalFit:
        overall = super().global_fit(groups, null_space, rng)
        return replace(overall, degrees=None, reasons=dict.fromkeys(INDICES, cls.no_reference))
