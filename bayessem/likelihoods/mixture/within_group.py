"""One group's classes, where there is one class variable and only covariates predict it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, with_constant
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture.closed_form import ClosedForms
from bayessem.spec.description.table import Table


@dataclass(frozen=True)
class GroupClasses:
    """Those of the group at this position."""

    table: Table
    position: int

    @cached_property
    def layouts(self) -> list[Layout]:
        """That of each class, as a group of `table.as_groups`."""
        return [Layout(self.table.as_groups, number) for number in self.table.blocks_of_group(self.position)]

    @cached_property
    def closed_forms(self) -> ClosedForms:
        return ClosedForms(self.layouts)

    @cached_property
    def log_odds_rows(self) -> NDArray[np.intp]:
        """The (class, column of the design) rows of the table. One class alone needs none of its predictors."""
        blocks = self.table.blocks_of_group(self.position)
        rows = [row for row, parameter in self.table.of_kind("memberships") if parameter.block in blocks]
        return np.reshape(rows if len(blocks) > 1 else rows[:1], (len(blocks), -1))

    @cached_property
    def predictors(self) -> list[str]:
        return [self.table.parameters[row].predictor for row in self.log_odds_rows[0, 1:]]

    def design(self, cases: Cases) -> Floats:
        return with_constant(cases.take(self.predictors))

    def log_shares(self, cases: Cases, values: Floats) -> Floats:
        """Return (draw, case, class) log probabilities given the predictors. With none, one case stands for all."""
        design = self.design(cases)
        return np.asarray(log_softmax((design if self.predictors else design[:1]) @ values[self.log_odds_rows].T, 2))
