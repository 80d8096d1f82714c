"""Which variables the data show how far apart within a series, and a few pairs of rows that show all of that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import OCCASION, SERIES, TIME, Cases
from bayessem.identification.features import PairFeature
from bayessem.identification.witness_rows import Mask, Places, Rows
from bayessem.spec.description.table import Block, Table

FIRST_ROWS = 1000  # which are tried before all the rest
ROUNDING = 1e-6  # of a distance, relative to the shortest
FINEST_STEP = 0.01  # likewise; a finer grid counts as none


class Schedule(NamedTuple):
    """The occasions of made-up series. The covariates in `trends` are the time and its functions."""

    occasions: int
    trends: tuple[str, ...] = ()


class PairApart(NamedTuple):
    later: int
    earlier: int
    distance: float


def grid_step(distances: Floats) -> float:
    """Return the longest step of which all the distances are multiples, or 0. This is Euclid's algorithm."""
    distances = distances[distances > 0]
    step = float(distances.min()) if len(distances) else 0.0
    tolerance, finest = ROUNDING * step, FINEST_STEP * step
    while step > finest:
        remainders = np.abs(distances - step * np.rint(distances / step))
        if remainders.max() <= tolerance:
            return step
        step = float(remainders[remainders > tolerance].min())
    return 0.0


@dataclass(frozen=True)
class SeriesRows:
    rows: Rows
    codes: Places  # of each row's series
    times: Floats
    _spans: dict[object, list[PairApart]] = field(default_factory=dict)

    @classmethod
    def of(cls, block: Block, rows: Rows, cases: Cases) -> "SeriesRows":
        codes, times = cases.take([SERIES, TIME if block.processes else OCCASION]).T
        return cls(rows, codes.astype(np.intp), times)

    @classmethod
    def made_up(cls, table: Table, rows: Rows, schedule: Schedule) -> "SeriesRows":
        """Stretch each unit of level 2 of some made-up rows to a complete series. With one level, each row."""
        _, *higher = rows.units
        units = rows.units[higher[0] if higher else min(rows.units)]
        members = (np.flatnonzero(units == unit) for unit in np.unique(units))
        source = np.concatenate([np.resize(places, schedule.occasions) for places in members])
        codes, times = np.divmod(np.arange(len(source)), schedule.occasions)
        of_persons, rng = {name for k in higher for name in table.blocks[k].covariates}, np.random.default_rng(0)
        covariates = {
            name: column[source] if name in of_persons else rng.normal(size=len(source)).round(2)
            for name, column in rows.covariates.items()
        }
        covariates |= {name: times ** (k + 1.0) for k, name in enumerate(schedule.trends) if name in covariates}
        stretched = {
            block: rows.units[block][source] if block in higher else np.arange(len(source)) for block in rows.units
        }
        seen = {name: mask[source] for name, mask in rows.seen.items()}
        return cls(Rows(covariates, seen, stretched, rows.are_crossed), codes, times.astype(float))

    @cached_property
    def _order(self) -> Places:
        return np.lexsort([self.times, self.codes])

    @cached_property
    def _places(self) -> Places:
        """Each row's place in that order."""
        return np.argsort(self._order)

    @cached_property
    def step(self) -> float:
        """That of the grid on which each series lies, or 0."""
        return grid_step(np.diff(self.times[self._order])[np.diff(self.codes[self._order]) == 0])

    def around(self, rows: Sequence[int], count: int) -> list[int]:
        """Return these rows of one series, and `count` rows in all from the first of them on, in their order."""
        places = self._places[list(rows)]
        following = self._order[places.min() : places.min() + count]
        following = following[self.codes[following] == self.codes[rows[0]]]
        return sorted({*rows, *following.tolist()}, key=self._places.__getitem__)

    def among_complete(self, features: frozenset[PairFeature], needed: int) -> list[PairApart] | None:
        """Return pairs of complete rows, if those show as much as all rows would with no missing value."""
        complete, everywhere = self.rows.complete, np.ones(len(self.codes), dtype=bool)
        pairs, most = (self._span(mask, mask, features, needed) for mask in (complete, everywhere))
        distances, all_distances = (np.array([pair.distance for pair in found]) for found in (pairs, most))
        is_as_fine = np.isclose(grid_step(distances), grid_step(all_distances))
        return pairs if len(pairs) >= len(most) and is_as_fine else None

    def spanning(self, name: str, other: str, features: frozenset[PairFeature], needed: int) -> list[PairApart]:
        """Return pairs with a variable in the later row, and another in the earlier one."""
        return self._span(*self.rows.usable(name, other, features), features, needed)

    def _span(self, later: Mask, earlier: Mask, features: frozenset[PairFeature], needed: int) -> list[PairApart]:
        key = features, needed, later.tobytes(), earlier.tobytes()
        if key not in self._spans:
            pairs = self._chosen(later, earlier & (self._places < FIRST_ROWS), features, needed)
            distances = np.array([pair.distance for pair in pairs])
            is_enough = len(features) == 1 and len(pairs) >= needed and np.isclose(grid_step(distances), self.step)
            is_all = len(self.codes) <= FIRST_ROWS
            self._spans[key] = pairs if is_enough or is_all else self._chosen(later, earlier, features, needed)
        return self._spans[key]

    def _chosen(self, later: Mask, earlier: Mask, features: frozenset[PairFeature], needed: int) -> list[PairApart]:
        """Take the commonest distances, each with the pairs that span the features there."""
        first, second = self._candidates(later, earlier, needed)
        if not len(first):
            return []
        distances = np.round(self.times[first] - self.times[second], 9)
        distinct, appearances, counts = np.unique(distances, return_index=True, return_counts=True)
        distinct = distinct[np.lexsort([appearances, -counts])]

        def spanning(places: Places) -> list[int]:
            return places[self.rows.pivots(features, first[places], second[places])].tolist()

        overall = spanning(np.arange(len(first))) if len(features) > 1 else []
        chosen: list[int] = []
        for distance in distinct:
            if len(chosen) >= needed * max(len(overall), 1):
                break
            chosen += spanning(np.flatnonzero(distances == distance))
        # Distances on a coarser grid than the data's would have false second solutions.
        while (step := grid_step(distances[chosen])) > 0:
            off_grid = np.flatnonzero(np.abs(distances / step - np.rint(distances / step)) > FINEST_STEP)
            if not len(off_grid) or off_grid[0] in chosen:
                break
            chosen.append(int(off_grid[0]))
        places = dict.fromkeys([*chosen, *overall])
        return [PairApart(int(first[k]), int(second[k]), float(distances[k])) for k in places]

    def _candidates(self, later: Mask, earlier: Mask, count: int) -> tuple[Places, Places]:
        """Pair each row in `earlier` with the next `count` rows in `later` of its series."""
        order = self._order
        partners, rows = order[later[order]], order[earlier[order]]
        places = np.cumsum(later[order])[earlier[order], None] + np.arange(count)
        exists = places < len(partners)
        first, second = partners[places[exists]], np.broadcast_to(rows[:, None], places.shape)[exists]
        is_one_series = self.codes[first] == self.codes[second]
        return first[is_one_series], second[is_one_series]
