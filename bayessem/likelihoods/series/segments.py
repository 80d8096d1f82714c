"""Cuts series where the data give the state exactly.

If all that is lagged is measured without error, the last few rows give the state, unless they have gaps. Such an
occasion is an anchor. Given the person's effects, the segments from one anchor to the next are independent. Segments
have the same shape if they lack the same values. In whole rows with one lag, a segment is a pair of neighbouring
rows, and its shape is their distance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.data.timeline import Indices, Timeline
from bayessem.likelihoods.series.linear_filter import LinearFilter
from bayessem.spec.traversal.polynomials import Monomial

LONGEST_SHAPE = 512  # occasions


class Cell(NamedTuple):
    """A variable at so many occasions after a segment's start. Those that give its state lie before it."""

    offset: int
    name: str


@dataclass(frozen=True)
class Slots:
    """The data by slot, with 0 for what is missing. `parents` has the person of each series, or 0 if there are none."""

    timeline: Timeline
    parents: Indices
    values: dict[Monomial, Floats]  # the entries of the filter's column
    is_seen: dict[str, NDArray[np.bool_]]

    @classmethod
    def of(cls, rows: Cases, timeline: Timeline, parents: Indices, linear: LinearFilter) -> "Slots":
        def by_slot(monomial: Monomial) -> Floats:
            return np.append(rows.take(monomial).prod(axis=1), np.nan)[timeline.rows]

        monomials = dict.fromkeys(monomial for form in linear.deviations.values() for monomial in form.terms)
        values = {monomial: np.nan_to_num(by_slot(monomial)) for monomial in monomials}
        return cls(timeline, parents, values, {name: ~np.isnan(by_slot((name,))) for name in linear.deviations})

    @cached_property
    def series(self) -> Indices:
        return np.repeat(np.arange(len(self.parents)), self.timeline.lengths)

    @property
    def occasions(self) -> Indices:
        return np.arange(len(self.series)) - self.timeline.starts[self.series]


@dataclass(frozen=True)
class Shape:
    segments: Indices
    is_first: bool  # whether its segments start their series, and so have the stationary state
    length: int
    cells: list[Cell]  # those that are seen, in order


@dataclass(frozen=True)
class Segments:
    slots: Slots
    linear: LinearFilter  # only its structure matters

    @cached_property
    def state_cells(self) -> list[Cell]:
        """Follow each lag back to the variables that it is made of. If one of these is latent, there are none."""
        form_of = dict(zip(self.linear.lags, self.linear.next_state, strict=True))
        lags, cells = self.linear.lags, []
        for steps in range(1, len(form_of) + 1):
            symbols = dict.fromkeys(symbol for lag in lags for symbol in form_of[lag].symbols)
            cells += [Cell(-steps, name) for name in symbols if name not in form_of]
            lags = [name for name in symbols if name in form_of]
        return sorted(cells) if not lags and all(cell.name in self.slots.is_seen for cell in cells) else []

    @property
    def reach(self) -> int:
        """The number of rows that give a state."""
        return max((-cell.offset for cell in self.state_cells), default=0)

    @cached_property
    def starts(self) -> Indices:
        """The first slot of each segment."""
        occasions = self.slots.occasions
        is_anchor = (occasions >= self.reach) & bool(self.state_cells)
        for offset, name in self.state_cells:
            is_anchor &= np.roll(self.slots.is_seen[name], -offset)
        return np.flatnonzero(is_anchor | (occasions == 0))

    @cached_property
    def lengths(self) -> Indices:
        return np.diff(self.starts, append=len(self.slots.series))

    @cached_property
    def is_first(self) -> NDArray[np.bool_]:
        return np.isin(self.starts, self.slots.timeline.starts)

    @cached_property
    def parents(self) -> Indices:
        return self.slots.parents[self.slots.series[self.starts]]

    def shapes(self) -> list[Shape]:
        """Return those of all but the very long segments."""
        names, shapes = [*self.slots.is_seen], []
        is_seen = np.column_stack([*self.slots.is_seen.values()])
        for length in np.unique(self.lengths[self.lengths <= LONGEST_SHAPE]).tolist():
            members = np.flatnonzero(self.lengths == length)
            windows = is_seen[self.starts[members, None] + np.arange(length)]
            bits = np.packbits(np.column_stack([self.is_first[members], windows.reshape(len(members), -1)]), axis=1)
            keys = np.ascontiguousarray(bits).view(f"V{bits.shape[1]}")[:, 0]
            order, counts = np.argsort(keys, kind="stable"), np.unique(keys, return_counts=True)[1]
            for alike in np.split(order, np.cumsum(counts)[:-1]):
                cells = [Cell(offset, names[place]) for offset, place in np.argwhere(windows[alike[0]]).tolist()]
                is_first = bool(self.is_first[members[alike[0]]])
                shapes.append(Shape(members[alike], is_first, length, cells if is_first else self.state_cells + cells))
        return shapes
