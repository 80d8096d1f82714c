"""The classifications of crossed rows. Each row takes the sum of what its clusters hand down:

    a[row] = Σ e[its cluster in each classification].

Arrays are (draw, row or cluster, value).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.general.level import Inputs, Level, Runner, levels_of
from bayessem.likelihoods.general.program import Indices, Input
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.quadrature.rules import single_node


@dataclass(frozen=True)
class Classification:
    level: Level
    codes: Indices  # each row's cluster
    columns: list[int]  # where the values that it hands down stand among those that a row takes
    first_coordinate: int  # among those of all classifications

    @property
    def count(self) -> int:
        return self.level.units.n

    @cached_property
    def runner(self) -> Runner:
        return self.level.with_rule(single_node)

    @cached_property
    def places(self) -> Indices:
        """The (cluster, coordinate) places among the coordinates, with -1 where a cluster has fewer than others."""
        is_used = np.arange(self.level.most(Input.SHIFT)) < self.level.coordinate_counts[:, None]
        return np.where(is_used, self.first_coordinate + is_used.cumsum().reshape(is_used.shape) - 1, -1)

    @property
    def end(self) -> int:
        """The place after its last coordinate."""
        return self.first_coordinate + int(self.level.coordinate_counts.sum())

    @cached_property
    def _summing(self) -> csr_array:
        return csr_array((np.ones(len(self.codes)), (self.codes, np.arange(len(self.codes)))))

    def summed(self, by_row: Floats) -> Floats:
        draws, rows, width = by_row.shape
        sums = self._summing @ by_row.swapaxes(0, 1).reshape(rows, draws * width)
        return np.asarray(sums.reshape(self.count, draws, width).swapaxes(0, 1))

    def places_in_rows(self, width: int) -> Indices:
        """Return where each value that it hands each row stands, among those that all rows take."""
        return width * np.arange(len(self.codes))[:, None] + np.array(self.columns, dtype=np.intp)

    def add_to(self, in_rows: Floats, handed: Floats) -> None:
        for place, column in enumerate(self.columns):
            in_rows[..., column] += handed[..., place].take(self.codes, axis=1)


def crossed_levels(layout: Layout, cases: Cases) -> list[Level]:
    """Return the rows and each classification. No unit has a parent, so each stands for its own."""
    return [replace(level, parents=np.arange(level.units.n)) for level in levels_of(layout, cases)]


def classifications_of(levels: Sequence[Level], cases: Cases) -> list[Classification]:
    rows, *upper = levels
    taken = rows.variables.recursion.from_above
    classifications: list[Classification] = []
    for level, labels in zip(upper, cases.crossed, strict=True):
        columns = [taken.index(name) for name in level.variables.recursion.to_below]
        first = classifications[-1].end if classifications else 0
        classifications.append(Classification(level, labels.codes.astype(np.intp), columns, first))
    return classifications


class GivenOthers(Runner):
    """The rows as the children of one classification, with what the `others` hand down held fixed."""

    def __init__(self, rows: Runner, classification: Classification, others: Floats) -> None:
        super().__init__(rows.level, rows.plans)
        self._rows, self._classification, self._others = rows, classification, others

    def _in_rows(self, inputs: Inputs) -> Inputs:
        in_rows = self._others.copy()
        self._classification.add_to(in_rows, inputs[Input.ABOVE])
        return {Input.ABOVE: in_rows}

    def log_likelihoods(self, parameters: Sequence[Floats], inputs: Inputs, by_parent: bool) -> Floats:
        by_row = self._rows.log_likelihoods(parameters, self._in_rows(inputs), by_parent)
        return self._classification.summed(by_row[..., None])[..., 0]

    def gradients(
        self, parameters: Sequence[Floats], inputs: Inputs, by_parent: bool, jacobians: Sequence[Floats] = ()
    ) -> Floats:
        """Return the log-likelihood of each cluster's rows, and its derivatives by what the cluster hands down."""
        by_row = self._rows.gradients(parameters, self._in_rows(inputs), by_parent)
        sums = self._classification.summed(by_row)
        return sums[..., [0, *(1 + column for column in self._classification.columns)]]
