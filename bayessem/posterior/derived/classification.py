"""How well the cases' data tell their classes apart.

With p_ik the probability that case i is in class k, and w_i its weight, all follows from the table

    n_jk = sum of w_i p_ik over the cases whose likeliest class is j.

Its rows, scaled to sum to 1, are the mean probabilities by likeliest class. Its columns, so scaled, are the chances
that a member of a class is assigned to each.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import entr

from bayessem.common.arrays import Floats
from bayessem.spec.description.classes.variables import CLASS

LIKELIEST = "likeliest"


@dataclass(frozen=True)
class Assignment:
    """`probabilities` has a row for each case, and a column for each class of one class variable."""

    probabilities: pd.DataFrame
    weights: Floats

    @cached_property
    def _is_assigned(self) -> pd.DataFrame:
        classes = self.probabilities.columns
        return pd.DataFrame(np.eye(len(classes))[self.probabilities.to_numpy().argmax(axis=1)], columns=classes)

    @cached_property
    def _joint(self) -> pd.DataFrame:
        joint = self._is_assigned.T * self.weights @ self.probabilities.to_numpy()
        return joint.set_axis(self.probabilities.columns, axis=1).rename_axis(index=LIKELIEST, columns=CLASS)

    @property
    def given_likeliest(self) -> pd.DataFrame:
        """The row of a class that is nobody's likeliest is NaN."""
        return self._joint.div(self._joint.sum(axis=1), axis=0)

    @property
    def given_class(self) -> pd.DataFrame:
        return (self._joint / self._joint.sum()).T

    @property
    def counts(self) -> pd.DataFrame:
        """The `cases` for which each class is the likeliest count 1 each, and all else is weighted."""
        expected, assigned = self._joint.sum(), self._joint.sum(axis=1)
        columns = {
            "share": expected / expected.sum(),
            "expected": expected,
            "cases": self._is_assigned.sum().astype(int),
            "assigned_share": assigned / assigned.sum(),
        }
        return pd.DataFrame(columns).rename_axis(CLASS)

    @property
    def entropy(self) -> float:
        """The relative entropy, which one class does not have."""
        count = self.probabilities.shape[1]
        doubt = np.average(entr(self.probabilities.to_numpy()).sum(axis=1), weights=self.weights)
        return float(1 - doubt / np.log(count)) if count > 1 else np.nan


def mean_entropy(assignments: Iterable[Assignment]) -> float:
    return float(pd.Series([assignment.entropy for assignment in assignments]).mean())
