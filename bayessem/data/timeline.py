"""The rows of a group as series of occasions, among which some are absent."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayessem.data.sample import OCCASION, SERIES, Cases

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class Timeline:
    """A slot is an occasion of a series, absent or not. The slots run through one series after another."""

    series: Indices  # of each row, from 0
    occasions: Indices  # of each row, from 0 in its series

    @classmethod
    def of(cls, cases: Cases) -> "Timeline":
        labels, occasions = cases.take([SERIES, OCCASION]).astype(np.intp).T
        series = np.unique(labels, return_inverse=True)[1]
        firsts = np.full(series.max() + 1, occasions.max())
        np.minimum.at(firsts, series, occasions)
        return cls(series, occasions - firsts[series])

    @cached_property
    def first_rows(self) -> Indices:
        """One row of each series."""
        return np.unique(self.series, return_index=True)[1]

    @cached_property
    def lengths(self) -> Indices:
        lengths = np.zeros(len(self.first_rows), dtype=np.intp)
        np.maximum.at(lengths, self.series, self.occasions + 1)
        return lengths

    @cached_property
    def starts(self) -> Indices:
        """The first slot of each series."""
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def slots(self) -> Indices:
        """The slot of each row."""
        return self.starts[self.series] + self.occasions

    @cached_property
    def rows(self) -> Indices:
        """The row in each slot, or -1 if the occasion is absent."""
        rows = np.full(self.lengths.sum(), -1)
        rows[self.slots] = np.arange(len(self.slots))
        return rows

    @cached_property
    def series_of_slots(self) -> Indices:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    def rows_after(self, steps: int) -> Indices:
        """Return, for each row, the one of its series that is so many occasions later, or else -1."""
        occasions = self.occasions + steps
        is_inside = (occasions >= 0) & (occasions < self.lengths[self.series])
        return np.where(is_inside, self.rows[np.where(is_inside, self.slots + steps, 0)], -1)

    def side_by_side(self, series: Indices) -> Indices:
        """Return the (occasion, series) slots of some series, with -1 after the end of the shorter ones."""
        occasions = np.arange(self.lengths[series].max())[:, None]
        return np.where(occasions < self.lengths[series], self.starts[series] + occasions, -1)
