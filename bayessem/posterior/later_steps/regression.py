"""What both later steps need of a logistic regression, and of its predictors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.further_columns import Column
from bayessem.data.sample import with_constant
from bayessem.likelihoods.layout import independent_among


@dataclass(frozen=True)
class Predictors:
    """The design has a constant, and each term less its mean, in typical steps: an SD, or 1 for a dummy."""

    names: list[str]
    design: Floats
    means: Floats
    steps: Floats

    @classmethod
    def of(cls, columns: Sequence[Column], weights: Floats) -> Self:
        values = np.hstack([np.empty((len(weights), 0)), *(column.coded for column in columns)])
        means = weights @ values / weights.sum()
        sds = np.sqrt(weights @ np.square(values - means) / weights.sum())
        is_dummy = np.array([column.is_categorical for column in columns for _ in column.terms], dtype=bool)
        steps = np.where(is_dummy | (sds == 0), 1.0, sds)
        names = [term for column in columns for term in column.terms]
        return cls(names, with_constant((values - means) / steps), means, steps)

    def refuse_collinear(self, rows: NDArray[np.bool_] | slice, where: str) -> None:
        design = self.design[rows]
        kept = independent_among(design.T @ design)
        if redundant := [f"'{name}'" for place, name in enumerate(self.names, 1) if place not in kept]:
            raise BayesSEMError(
                f"The effect of {listing(redundant)} cannot be told{where}, as it is constant or follows from the "
                "other predictors. Leave it out, or merge levels."
            )


def products(design: Floats, columns: Floats) -> Floats:
    """Return each case's Kronecker product of its two rows, which is in the order of flattened coefficients."""
    return (design[:, :, None] * columns[:, None, :]).reshape(len(design), -1)


def separate_information(design: Floats, variances: Floats) -> Floats:
    """Return the sum over the cases of x x' ⊗ diag(variances), for outcomes that have separate regressions."""
    terms, count = design.shape[1], variances.shape[1]
    information = np.zeros((terms, count, terms, count))
    for place, variance in enumerate(variances.T):
        information[:, place, :, place] = design.T * variance @ design
    return information.reshape(terms * count, terms * count)


def multinomial_information(design: Floats, weights: Floats, probabilities: Floats) -> Floats:
    """Return the weighted sum over the cases of x x' ⊗ (diag(p) - p p'), where p lacks the reference category."""
    spread = products(design, probabilities)
    return np.asarray(separate_information(design, weights[:, None] * probabilities) - spread.T * weights @ spread)
