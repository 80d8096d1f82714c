"""The two ways in which the rows of a mixture's unit depend on each other: as a cluster's do, or as a series' do."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.data.sample import Cases
from bayessem.data.timeline import Timeline
from bayessem.spec.description.table import Table

ROWS_FOR_EFFECTS = 6  # for each level of clusters, which show as many moments of its effects
NEAR = 3  # the rows up to a chosen one that stay when a long unit is shortened

type Indices = NDArray[np.intp]


@dataclass(frozen=True)
class InClusters:
    """A unit's rows are exchangeable. With one level, it is a single row."""

    table: Table
    rows_in_words = "rows in a cluster"

    @property
    def enough_rows(self) -> int:
        """2K - 1 exchangeable rows determine a mixture of K classes (Vandermeulen and Scott 2019)."""
        classes = self.table.class_networks[0].size([variable.name for variable in self.table.classes_of_clusters])
        return max(2 * classes - 1, ROWS_FOR_EFFECTS * len(self.table.blocks_above(0)))

    def units_of_rows(self, cases: Cases) -> Indices:
        return cases.at_level(self.table.depth).codes

    def units_around(self, cases: Cases, chosen: Iterable[int], size: int) -> Iterator[Indices]:
        """Yield at most so many rows of each chosen row's unit, in the order of their subclusters."""
        units, subclusters = self.units_of_rows(cases), cases.at_level(2).codes
        for row in chosen:
            rows = _shortened(_in_pairs(np.flatnonzero(units == units[row]), subclusters), row, size)
            yield rows[np.argsort(subclusters[rows], kind="stable")]

    def summed_together[T](self, rows: Sequence[T]) -> list[Sequence[T]]:
        """Divide a unit's rows into those that one sum over the classes covers, given the unit's effects."""
        return [[row] for row in rows]


@dataclass(frozen=True)
class InSeries:
    """A unit's rows are the occasions of a hidden Markov chain."""

    table: Table
    rows_in_words = "occasions in a row"

    @property
    def enough_rows(self) -> int:
        """2K neighbouring occasions determine a chain of K states (Paz 1971). Two more allow for the first one."""
        network = self.table.class_networks[0]
        return 2 * network.size(network.at_first_occasion.by_name) + 2

    def units_of_rows(self, cases: Cases) -> Indices:
        return Timeline.of(cases).series

    def units_around(self, cases: Cases, chosen: Iterable[int], size: int) -> Iterator[Indices]:
        """Yield at most so many occasions of each chosen row's series. An absent one is -1."""
        timeline = Timeline.of(cases)
        for row in chosen:
            yield _shortened(timeline.rows[timeline.series_of_slots == timeline.series[row]], row, size)

    def summed_together[T](self, rows: Sequence[T]) -> list[Sequence[T]]:
        return [rows]


def dependence_in(table: Table) -> InClusters | InSeries:
    return InSeries(table) if table.has_chains else InClusters(table)


def _shortened(rows: Indices, chosen: int, size: int) -> Indices:
    """A long unit keeps its first rows, and those up to the one for which it was chosen."""
    end = max(int(np.argmax(rows == chosen)) + 1, size)
    return rows if len(rows) <= size else np.concatenate([rows[: size - NEAR], rows[end - NEAR : end]])


def _in_pairs(rows: Indices, subclusters: Indices) -> Indices:
    """Return a cluster's rows with two of each subcluster first, so that a few of them show both levels."""
    labels = pd.Series(subclusters[rows])
    return rows[np.lexsort([labels, labels.groupby(labels).cumcount() // 2])]
