"""The moments of a model with lags: those of `witnesses.py`, and the covariances at the distances that the data offer.

The covariances at distances 1, 2, ... follow a linear recurrence. If k occasions in a row show all of the state, the
first 2k distances determine all the later ones (Kalman's realization theory). A person's part adds the same to each,
which takes a few more. So each pair of variables gets that many distances, or all that the data have.
"""

import random
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import cycle, product

import numpy as np

from bayessem.data.sample import Sample
from bayessem.identification.features import PairFeature
from bayessem.identification.moments import Cell, DesignRow, Moment, Witness, pairs_without_moments
from bayessem.identification.processes import is_bent
from bayessem.identification.series_rows import PairApart, Schedule, SeriesRows
from bayessem.identification.witness_rows import RowPair
from bayessem.identification.witnesses import ORDERS, WitnessGroup
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.recursion import Recursion

LONGEST_SUM = 3  # occasions in a row, of a sum whose cumulants are taken


def distances_needed(table: Table, block: int) -> int:
    """An observed variable shows its own lags one by one. Any other entry of the state may take one more occasion."""
    variables = table.blocks[block]
    shown = Counter(lag.variable for lag in variables.lags if lag.variable in variables.observed)
    occasions = max(shown.values(), default=0) + len(variables.lags) - shown.total()
    return 2 * (occasions + bool(table.blocks_above(block)) + bool(table.slopes))


class SeriesGroup(WitnessGroup):
    """With no sample, the series follow the `schedule`, or else have plenty of occasions."""

    def __init__(
        self, table: Table, block: int, sample: Sample | None, linear: Sequence[Moment], schedule: Schedule | None
    ) -> None:
        super().__init__(table, block, sample, linear)
        variables = table.blocks[block]
        # With no distance to spare, unevenly spaced ones would have false second solutions.
        has_no_spare = any(lag.variable in variables.latents for lag in variables.lags)
        self._needed = distances_needed(table, block) + has_no_spare
        if sample:
            self._series = SeriesRows.of(table.blocks[block], self._rows, sample.cases[table.group_of(block)])
        else:
            self._series = SeriesRows.made_up(table, self._rows, schedule or Schedule(self._needed + 1))
        self._rows = self._series.rows
        self._of_series = self.blocks[:2][-1]  # the block of which a series is a unit, or the only one
        self._is_bent = is_bent(Recursion(table, block))
        self._occasional = table.blocks[block].observed
        self._moderators: set[str] = set()  # the covariates on which any covariance depends

    def covariances(self) -> Iterator[Moment]:
        """Two rows of a person are two occasions of one series, unless the series restarts between them."""
        has_restarts = self._series.codes.max() > self._rows.units[self._of_series].max()
        replaced = set() if has_restarts else {self._of_series} - {self.blocks[0]}
        for moment in super().covariances():
            assert moment.witness
            is_occasional = moment.node.name in self._occasional and moment.other in self._occasional
            if not (is_occasional and moment.witness.shared in replaced):
                yield moment._replace(
                    witness=moment.witness._replace(unseen=self._unseen(moment.node.name, moment.other))
                )
        unrelated = pairs_without_moments(self.table)
        for name, other in product(self._occasional, repeat=2):
            if {name, other} not in unrelated:
                yield from self._over_time(name, other)

    def _over_time(self, name: str, other: str) -> Iterator[Moment]:
        """Yield the covariances of a variable with another one's earlier values."""
        features = self.features.of_occasions(name, other) | {PairFeature(self.blocks[0])}
        features = {feature._replace(block=self.blocks[-1]) for feature in features}  # a series shares every level
        moderators = {key for f in features for side in (f.first, f.second) for key in (*side.covariates, *side.curve)}
        self._moderators |= moderators
        unseen = self._unseen(name, other)
        for pair in self._spanning(name, other, frozenset(features)):
            self._pairs[RowPair(pair.later, pair.earlier, self._of_series)] = None
            first, second = self._row(pair.later, moderators), self._row(pair.earlier, moderators)
            witness = Witness(first, second, self._of_series, pair.distance, unseen)
            yield Moment("covariance", self._nodes[name], other, witness=witness)

    def _spanning(self, name: str, other: str, features: frozenset[PairFeature]) -> list[PairApart]:
        """Where the variables lack some distances, each entry of the state may take an occasion to show."""
        if (pairs := self._series.among_complete(features, self._needed)) is not None:
            return pairs
        needed = self._needed + 2 * len(self.table.blocks[self.blocks[0]].lags)
        return self._series.spanning(name, other, features, needed)

    def _unseen(self, name: str, other: str) -> int | None:
        """Return the lowest higher block that has both variables, and too few units to show their covariance."""
        lacking = self._blocks_with_both(name, other) - self._shown(name, other)
        lowest = max(self._nodes[name].block, self._nodes[other].block)
        return min((block for block in lacking if block > lowest), default=None)

    def _row(self, row: int, moderators: set[str]) -> DesignRow:
        """The covariates that do not matter take the first row's values, so that few rows differ."""
        pairs = zip(self._rows.design_row(row), self._rows.design_row(0), strict=True)
        return tuple(here if here[0] in moderators else first for here, first in pairs)

    def pairs_sharing(self, block: int) -> list[RowPair]:
        """The sums of a series include those of one row, unless it has no other."""
        is_covered = block != self._of_series and block == self.blocks[0] and super().pairs_sharing(self._of_series)
        return [] if is_covered and not self._is_bent else super().pairs_sharing(block)

    def cumulants(self, pairs: Sequence[RowPair], rng: random.Random) -> Iterator[Moment]:
        """Yield cumulants without end, of random sums over the occasions around each of these pairs in turn."""
        node = Node(self.blocks[0], "")
        if self._is_bent and all(pair.shared == self.blocks[0] for pair in pairs):
            yield from super().cumulants([pair._replace(second=pair.first) for pair in pairs], rng)
        for pair in cycle(rng.sample(pairs, len(pairs))):
            is_one_series = self._series.codes[pair.first] == self._series.codes[pair.second]
            starts = [[pair.first, pair.second]] if is_one_series else [[pair.first], [pair.second]]
            sums = tuple(self._sum_over(self._series.around(rows, LONGEST_SUM), rng) for rows in starts)
            witness = Witness((), (), pair.shared)
            yield from (Moment(kind, node, witness=witness, sums=sums) for kind in ORDERS)

    def _sum_over(self, rows: Sequence[int], rng: random.Random) -> tuple[Cell, ...]:
        times = np.round(self._series.times[rows] - self._series.times[rows[0]], 9).tolist()
        return tuple(
            Cell(str(name), self._row(row, self._moderators), place, times[place], weight / len(rows))
            for place, row in enumerate(rows)
            for name, weight in self._random_sum(row, rng)
        )
