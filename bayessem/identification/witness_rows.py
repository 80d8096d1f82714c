"""A few rows of the data, or pairs of rows, at which some features span all that they span in the whole sample.

They are the pivots of a QR decomposition with column pivoting. With no data, a small balanced design stands in.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.new_clusters import made_up_clusters
from bayessem.data.sample import Cases, filled
from bayessem.identification.features import Feature, PairFeature
from bayessem.identification.moments import DesignRow, Witness
from bayessem.spec.description.table import Table

type Mask = NDArray[np.bool_]
type Places = NDArray[np.intp]

TOLERANCE = 1e-9  # of a pivot, among rows of length 1
FIRST_ROWS = 200  # which are tried before all the rest
PAIRS_AT_ONCE = 10_000
UNITS_IN_A_UNIT = 3  # in the made-up design


class RowPair(NamedTuple):
    """Two rows, and the lowest block of which they share a unit."""

    first: int
    second: int
    shared: int


class Span(NamedTuple):
    """Pairs at which two variables are `observed`, and the pairs `standing_for` these.

    Where the gaps hide nothing, the latter are the same for all variables, which saves evaluating many rows.
    """

    observed: list[RowPair]
    standing_for: list[RowPair]


@dataclass(frozen=True)
class Rows:
    """One group's rows. `units` holds each row's unit in each block, from the lowest up."""

    covariates: dict[str, Floats]
    seen: dict[str, Mask]  # by observed variable
    units: dict[int, Places]
    are_crossed: bool = False  # if so, two rows stand for a pair that shares one classification's cluster alone
    _spans: dict[object, list[RowPair]] = field(default_factory=dict)
    _columns: dict[Feature, Floats] = field(default_factory=dict)

    @classmethod
    def of(cls, table: Table, blocks: Sequence[int], cases: Cases) -> "Rows":
        variables = [table.blocks[number] for number in blocks]
        covariates = {name: cases.take([name])[:, 0] for block in variables for name in block.covariates}
        seen = {name: ~np.isnan(cases.take([name])[:, 0]) for block in variables for name in block.observed}
        units = {number: cases.at_level(table.blocks[number].level).codes for number in blocks}
        return cls(covariates, seen, units, table.is_crossed)

    @classmethod
    def made_up(cls, table: Table, blocks: Sequence[int]) -> "Rows":
        """Complete rows of continuous covariates, each of which varies at the highest level that has it."""
        homes = {name: number for number in blocks for name in table.blocks[number].covariates}
        count = (4 * len(homes) + 40) * UNITS_IN_A_UNIT ** (len(blocks) - 1)
        sizes = [UNITS_IN_A_UNIT] * (len(blocks) - 1)
        clusters = made_up_clusters(table, count, sizes, np.random.default_rng(0))
        units = dict(zip(blocks, [np.arange(count), *clusters], strict=False))
        draws = np.random.default_rng(0).normal(size=(len(homes), count)).round(2)
        covariates = {name: column[units[home]] for (name, home), column in zip(homes.items(), draws, strict=True)}
        seen = {name: np.ones(count, bool) for number in blocks for name in table.blocks[number].observed}
        return cls(covariates, seen, units, table.is_crossed)

    @cached_property
    def _everywhere(self) -> Mask:
        return np.ones(len(next(iter(self.units.values()))), dtype=bool)

    @cached_property
    def complete(self) -> Mask:
        return self._known(self.covariates) & np.all(list(self.seen.values()), axis=0)

    def _known(self, covariates: Collection[str]) -> Mask:
        return np.all([self._everywhere, *(~np.isnan(self.covariates[name]) for name in covariates)], axis=0)

    @cached_property
    def _filled(self) -> dict[str, Floats]:
        return {name: filled(column[:, None])[:, 0] for name, column in self.covariates.items()}

    def design_row(self, row: int) -> DesignRow:
        """A covariate that is missing here bears on none of the moments at this row, so any value will do."""
        return tuple((name, float(column[row])) for name, column in self._filled.items())

    def witness(self, pair: RowPair) -> Witness:
        return Witness(self.design_row(pair.first), self.design_row(pair.second), pair.shared)

    def for_mean(self, name: str, features: Collection[Feature]) -> list[int]:
        """Return rows that show all that the data show of a variable's mean."""
        lowest, *higher = self.units
        products = frozenset(PairFeature(lowest, feature) for feature in features)
        return [pair.first for pair in self.for_covariance(name, name, products, frozenset(higher)).standing_for]

    def for_covariance(self, first: str, second: str, features: frozenset[PairFeature], hidden: frozenset[int]) -> Span:
        """Return pairs that show all that the data show of a covariance. The blocks in `hidden` show none of it."""

        def span(left: Mask, right: Mask) -> list[RowPair]:
            key = features, hidden, first == second, left.tobytes(), right.tobytes()
            if key not in self._spans:
                self._spans[key] = self._spanning_pairs(features, hidden, first == second, left, right)
            return self._spans[key]

        left, right = self.usable(first, second, features)
        without_gaps = span(self._everywhere, self._everywhere)
        for among in (self.complete, self._first_rows, self._everywhere):  # the cheapest first
            observed = span(left & among, right & among)
            if len(observed) == len(without_gaps):
                return Span(observed, without_gaps)
        return Span(observed, observed)

    def usable(self, first: str, second: str, features: Collection[PairFeature]) -> tuple[Mask, Mask]:
        """Return the rows that have each variable, and the covariates on its side of the features."""
        on_left = {name for feature in features for name in (*feature.first.covariates, *feature.first.curve)}
        on_right = {name for feature in features for name in (*feature.second.covariates, *feature.second.curve)}
        return self.seen[first] & self._known(on_left), self.seen[second] & self._known(on_right)

    def pivots(self, features: Collection[PairFeature], first: Places, second: Places) -> Places:
        """Return the places of some pairs of rows that span these pairs' features, all of which count."""
        shared = np.full(len(first), min(self.units))
        return _pivots(lambda k: self._vectors(sorted(features), False, first[k], second[k], shared[k]), len(first))

    @cached_property
    def _order(self) -> Places:
        """The rows by their outermost unit, and within it by the smaller ones."""
        return np.lexsort(list(self.units.values()))

    @cached_property
    def _first_rows(self) -> Mask:
        return np.isin(np.arange(len(self._order)), self._order[:FIRST_ROWS])

    def _spanning_pairs(
        self, features: Collection[PairFeature], hidden: Collection[int], is_symmetric: bool, left: Mask, right: Mask
    ) -> list[RowPair]:
        reach = max(feature.block for feature in features)
        blocks = [block for block in self.units if block <= reach and block not in hidden]
        if not blocks:
            return []
        candidates = [self._candidates(block, left, right) for block in blocks]
        first, second = np.hstack(candidates)
        shared = np.repeat(blocks, [pairs.shape[1] for pairs in candidates])
        for block in [min(self.units)] if self.are_crossed else reversed(self.units):
            shared[self.units[block][first] == self.units[block][second]] = block
        allowed = np.isin(shared, blocks)
        first, second, shared = first[allowed], second[allowed], shared[allowed]
        if not len(first):
            return []
        is_summed = is_symmetric and reach != min(self.units)  # over both orders of the two rows
        if is_summed:
            features = {PairFeature(f.block, *sorted((f.first, f.second))) for f in features}

        def vectors_of(pairs: Places) -> Floats:
            return self._vectors(sorted(features), is_summed, first[pairs], second[pairs], shared[pairs])

        return [RowPair(int(first[k]), int(second[k]), int(shared[k])) for k in _pivots(vectors_of, len(first))]

    def _vectors(
        self, features: Sequence[PairFeature], is_summed: bool, first: Places, second: Places, shared: Places
    ) -> Floats:
        """Return the (feature, pair) values. A pair's length is near 1, and grows with the variables that it has."""
        at_first = {side: self._column(side)[first] for f in features for side in (f.first, f.second)}
        at_second = {side: self._column(side)[second] for side in at_first}
        vectors = np.empty((len(features), len(first)))
        for place, feature in enumerate(features):
            products = at_first[feature.first] * at_second[feature.second]
            if is_summed:
                products += at_second[feature.first] * at_first[feature.second]
            is_apart = self.are_crossed & (min(self.units) < shared) & (shared < feature.block)
            vectors[place] = products * ((shared <= feature.block) & ~is_apart)
        lengths = np.maximum(np.linalg.norm(vectors, axis=0), np.finfo(float).tiny)
        fullness = (2 + self._shares_seen[first] + self._shares_seen[second]) / 4
        return vectors * (fullness / lengths)

    @cached_property
    def _shares_seen(self) -> Floats:
        return np.asarray(np.mean(list(self.seen.values()), axis=0))

    def _candidates(self, block: int, left: Mask, right: Mask) -> Places:
        """Pair each row in `left` with a few rows in `right` from its unit: its neighbours, and two at random."""
        if block == min(self.units):
            return np.tile(np.flatnonzero(left & right), (2, 1))
        units = self.units[block]
        order = np.argsort(units, kind="stable") if self.are_crossed else self._order
        partners = order[right[order]]
        sizes = np.bincount(units[partners], minlength=units.max() + 1)
        starts = np.zeros_like(sizes)  # of each unit among the partners
        present, firsts = np.unique(units[partners], return_index=True)
        starts[present] = firsts
        has_partner = left[order] & (sizes[units[order]] > 0)
        rows, nearest = order[has_partner], (np.cumsum(right[order]) - right[order])[has_partner]
        start, size = starts[units[rows]], sizes[units[rows]]
        steps: list[Any] = [-1, 0, 1, 2, *np.random.default_rng(0).integers(size, size=(2, len(rows)))]
        return np.hstack([[rows, partners[start + (nearest - start + step) % size]] for step in steps])

    def _column(self, feature: Feature) -> Floats:
        """Return a feature at every row, with the covariates standardized."""
        if feature not in self._columns:
            column = np.ones(len(self._everywhere))
            for name in feature.covariates:
                column *= self._standardized(name)
            slopes = np.random.default_rng(0).uniform(0.5, 1, len(feature.curve)) / max(len(feature.curve), 1) ** 0.5
            for name, slope in zip(feature.curve, slopes, strict=True):
                column *= np.exp(slope * np.arctan(self._standardized(name)))
            self._columns[feature] = column
        return self._columns[feature]

    def _standardized(self, name: str) -> Floats:
        column = self._filled[name]
        return (column - column.mean()) / column.std() if np.ptp(column) else 0 * column


def _pivots(vectors_of: Callable[[Places], Floats], count: int) -> Places:
    """Return some of `count` vectors that span them all. Among equals, they are the longest.

    The vectors are taken in interleaved batches. A later one is decomposed only if it leaves the span of the pivots.
    """
    from scipy.linalg import qr

    batches, pivots, beyond = ceil(count / PAIRS_AT_ONCE), np.zeros(0, dtype=np.intp), None
    for start in range(batches):
        places = np.arange(start, count, batches)
        if beyond is not None:
            places = places[np.linalg.norm(beyond.T @ vectors_of(places), axis=0) > TOLERANCE]
        if len(places):
            places = np.concatenate([pivots, places])
            axes, triangle, order = qr(vectors_of(places), pivoting=True)
            rank = int((np.abs(np.diag(triangle)) > TOLERANCE).sum())
            pivots, beyond = places[order[:rank]], axes[:, rank:]
            if rank == len(axes):
                break
    return pivots
