"""What a survey's weights and clusters add to any likelihood of single cases."""

from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayessem.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.data.surveys import effective_units
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout, in_chunks
from bayessem.likelihoods.survey.discrepancy import NoDiscrepancy


class Survey(Likelihood):
    """A unit is what was sampled independently: a cluster, which may span groups, or else a case."""

    @property
    def unit(self) -> str:  # type: ignore[override]
        return "case" if self.data.cases[0].psus is None else "cluster"

    @property
    def is_weighted(self) -> bool:
        return self.data.cases[0].weights is not None

    def describe(self) -> list[str]:
        design = " and ".join(["the weights"] * self.is_weighted + ["the clusters"] * (self.unit == "cluster"))
        return [
            *super().describe(),  # type: ignore[safe-super]
            *["Each case's log-likelihood was multiplied by its sampling weight, scaled to a mean of 1."]
            * self.is_weighted,
            f"To allow for {design}, the draws were rescaled by the sandwich matrix (Williams and Savitsky 2021), "
            "which makes this a pseudo-posterior.",
        ]

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        """A likelihood's own measure of misfit takes the cases for independent and equal."""
        return NoDiscrepancy(layout, sample.sizes[layout.position], values)

    def marginal_parts(self, near: Floats) -> list[Part]:
        """Return the compiled likelihood with no latent value sampled beside the parameters."""
        return self.kernel_parts(near)

    @cached_property
    def units(self) -> tuple[list[NDArray[np.intp]], pd.Index | None]:
        """Each group's cases' units, numbered from 0 over all groups, and the labels of any clusters."""
        groups = self.data.cases
        codes, labels = np.arange(sum(self.data.sizes)), None
        if groups[0].psus is not None:
            codes, labels = pd.factorize(pd.Index(np.concatenate([np.asarray(cases.psus) for cases in groups])))
        return np.split(codes, np.cumsum(self.data.sizes)[:-1]), labels

    @cached_property
    def summing(self) -> csr_array:
        """The (case, unit) matrix of the weights, which turns the terms of all groups' cases into those of units."""
        codes, weights = np.concatenate(self.units[0]), np.concatenate([cases.counts for cases in self.data.cases])
        return csr_array((weights, (np.arange(len(codes)), codes)))

    @cached_property
    def degrees(self) -> float:
        """The degrees of freedom of a variance between units, in the group that has the fewest."""
        return max(min(map(effective_units, self.data.cases)) - 1, 1.0)

    def unit_scores(self, above: Floats, below: Floats) -> Floats:
        """Return each unit's rise in log-likelihood from each column of (parameter, step) values `below` to `above`.

        They are centred in each group, and enlarged so that their cross-product estimates the variance of their sum.
        """
        values, steps = np.hstack([above, below]), above.shape[1]
        rises = []
        for layout, cases in zip(self.layouts, self.data.cases, strict=True):
            pieces = (
                self.casewise(layout, cases.subset(rows), values) for rows in in_chunks(np.arange(cases.n), steps)
            )
            own, units = np.hstack([terms[:steps] - terms[steps:] for terms in pieces]).T, effective_units(cases)
            rises.append((own - cases.counts @ own / cases.n) * np.sqrt(units / max(units - 1, 1)))
        return np.asarray(self.summing.T @ np.vstack(rises))
