"""Where each variable stands, as the textbooks arrange the standard models.

All is worked out with causes on the left, and turned to the chosen direction at the end. A side is 1 for the right, -1
for the left, 1j for above and -1j for below.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean
from typing import NamedTuple

import numpy as np
from scipy.optimize import isotonic_regression

from bayessem.diagrams.content import Mark, Panel
from bayessem.diagrams.geometry import LABEL_SIZE, STUB, text_size
from bayessem.diagrams.graphviz import positions
from bayessem.diagrams.options import Direction
from bayessem.spec.description.paths import loops_in_order, reached

MOST_IN_A_ROW = 9  # indicators, beyond which a chain of factors takes both sides
_TURNS = {"right": (1, 1j), "left": (-1, 1j), "down": (-1j, -1), "up": (1j, -1)}


@dataclass(frozen=True, slots=True)
class Placement:
    """`sides` says which way each indicator faces, away from its `owner`."""

    centres: dict[str, complex]
    sides: dict[str, complex]
    owners: dict[str, str]


class _GrowthCurve(NamedTuple):
    factors: list[str]
    waves: list[str]


def placement_of(panel: Panel, halves: Mapping[str, complex], direction: Direction) -> Placement:
    placer = _Placer(panel, halves, is_turned=direction in ("up", "down"))
    across, up = _TURNS[direction]

    def turned(points: Mapping[str, complex]) -> dict[str, complex]:
        return {name: point.real * across + point.imag * up for name, point in points.items()}

    centres, sides = placer.placed()
    owners = {name: factor for factor, indicators in placer.owned.items() for name in indicators}
    return Placement(turned(centres), turned(sides), owners)


def _stem(name: str) -> str:
    """The name without its wave."""
    return re.sub(r"\d+(?!.*\d)|(?i:pre|post)", "", name)


def _spread(wanted: Sequence[float], gap: float) -> list[float]:
    """Return the nearest places that are `gap` apart. Of equal wishes, the first is highest."""
    order, steps = np.argsort(-np.array(wanted), kind="stable"), gap * np.arange(len(wanted))
    places = np.empty(len(wanted))
    places[order] = isotonic_regression(np.array(wanted)[order] + steps, increasing=False).x - steps
    return places.tolist()


def _largest_label(marks: Sequence[Mark], stacked: bool) -> complex:
    """Return the greatest width and the greatest height."""
    sizes = [2 * text_size(mark.lines(stacked), LABEL_SIZE) for mark in marks] or [0j]
    return complex(max(size.real for size in sizes), max(size.imag for size in sizes))


class _Placer:
    """`owned` has the indicators that stand beside each factor. The `core` is all but the indicators."""

    def __init__(self, panel: Panel, halves: Mapping[str, complex], is_turned: bool) -> None:
        self._panel, self._halves, self._is_turned, self._measures = panel, halves, is_turned, panel.measures
        self._indicators = set(panel.indicators)
        self._centres: dict[str, complex] = {}
        self._sides: dict[str, complex] = {}
        self._children: dict[str, list[str]] = {name: [] for name in halves}
        self._parents: dict[str, list[str]] = {name: [] for name in halves}
        for link in (link for link in panel.paths if link.kind != "weight" or link.source not in self._indicators):
            self._children[link.source].append(link.target)
            self._parents[link.target].append(link.source)
        marks = [*(link.mark for link in panel.paths), *(v.variance for v in panel.variables if v.variance)]
        self._flat, self._stacked = _largest_label(marks, stacked=False), _largest_label(marks, stacked=True)
        self._has_variance = {variable.name for variable in panel.variables if variable.variance}
        self._curves = self._growth_curves()
        self.owned, self._outer = self._owners()

    def _growth_curves(self) -> list[_GrowthCurve]:
        """A curve has three waves or more, a factor with fixed loadings on all, and another that spans most."""
        fixed = Counter(link.source for link in self._panel.paths if link.kind == "loading" and link.mark.is_fixed)
        curves: list[_GrowthCurve] = []
        for factor, waves in self._measures.items():
            family = [
                other
                for other, indicators in self._measures.items()
                if set(indicators) <= set(waves) and len(indicators) > 1 and fixed[other]
            ]
            is_new = all(factor not in curve.factors for curve in curves)
            spanning = sum(len(self._measures[other]) >= len(waves) - 2 for other in family)
            if is_new and fixed[factor] == len(waves) > 2 and spanning > 1:
                curves.append(_GrowthCurve(family, waves))
        return curves

    def _owners(self) -> tuple[dict[str, list[str]], list[str]]:
        """A factor whose indicators all belong to others, such as a method's, goes on their far side."""
        sets = {factor: self._indicators.intersection(names) for factor, names in self._measures.items()}
        is_cause = {factor: not self._indicators.issuperset(self._children[factor]) for factor in sets}
        is_linked = {f: is_cause[f] or any(p in sets for p in self._parents[f]) for f in sets}
        owned: dict[str, list[str]] = {}
        outer, taken = [], set[str]()
        is_general = {f: any(other < sets[f] for other in sets.values() if other) for f in sets}
        for factor in sorted(sets, key=lambda f: (not is_linked[f], not is_general[f])):
            if fresh := [name for name in self._measures[factor] if name in sets[factor] - taken]:
                owned[factor] = fresh
                taken.update(fresh)
            elif sets[factor] and not is_cause[factor] and all(sets[factor] != sets[other] for other in owned):
                outer.append(factor)
        for names in owned.values():
            names.sort(key=lambda name: min((k for k, f in enumerate(outer) if name in sets[f]), default=-1))
        growing = {factor for factors, _ in self._curves for factor in factors}
        return {f: owned[f] for f in sets if f in owned and f not in growing}, [f for f in outer if f not in growing]

    def _is_row(self, side: complex) -> bool:
        """Whether variables that face this side stand next to each other on the page, and not above each other."""
        return bool(side.imag) != self._is_turned

    def _span(self, name: str, side: complex) -> float:
        """Return the room that a variable and its own indicators take along their line."""
        half, crowd = self._halves[name], min(len(self._parents[name]), 3)
        if self._is_row(side):
            room = max(2 * half.real, self._stacked.real) + (8 if name in self._indicators else 36)
        elif name in self._indicators:
            is_between = name in self._has_variance and bool(self._outer)
            room = 2 * half.imag + (STUB + self._flat.imag + 12 if is_between else 7 * max(crowd, 1))
        else:
            for_error = 18 + STUB + self._stacked.imag if name in self._has_variance else 0
            room = 2 * half.imag + max(18 + 2 * self._stacked.imag, for_error)
        return max(
            room, sum(self._span(indicator, side) for indicator in self.owned.get(name, ())) + 10 * (name in self.owned)
        )

    def _reach(self, ends: Sequence[str], side: complex, width: float) -> float:
        """Return the distance between two lines of variables, with room for the labels of arrows that fan out."""
        crowd = min(max((len(self._parents[name]) for name in ends), default=1), 3)
        if self._is_row(side):
            return 62 + self._stacked.imag * (0.4 + crowd) + 0.1 * width
        return 85 + self._flat.real * (0.6 + 0.45 * crowd) + 0.08 * width + max(self._halves[n].real for n in ends) / 2

    def _line(self, names: Sequence[str], middle: complex, side: complex) -> None:
        """Set these side by side, from the left or from the top, each with its own indicators beyond it."""
        along, spans = 1 if side.imag else -1j, np.array([self._span(name, side) for name in names])
        for name, offset in zip(names, spans.cumsum() - spans / 2 - spans.sum() / 2, strict=True):
            self._put(name, middle + along * offset, side)

    def _put(self, name: str, centre: complex, side: complex) -> None:
        self._centres[name] = centre
        if name in self._indicators:
            self._sides[name] = side
        if indicators := self.owned.get(name):
            self._line(indicators, centre + side * self._reach(indicators, side, self._span(name, side)), side)

    def placed(self) -> tuple[dict[str, complex], dict[str, complex]]:
        core = [name for name in self._halves if name not in self._indicators and name not in self._outer]
        stems = {_stem(b) for a in core for b in self._children[a] if b in core and _stem(a) == _stem(b)}
        if self._curves:
            self._as_growth_curves(core)
        elif any(child in core for f in self.owned for child in self._children[f]) or self._is_panel(core, stems):
            self._in_lanes(core, stems)
        elif self._indicators:
            self._as_factor_model(core)
        else:
            self._as_path_model(core)
        self._add_outer()
        return self._centres, self._sides

    def _is_panel(self, core: Sequence[str], stems: set[str]) -> bool:
        """Series such as x1, x2 and y1, y2, in which no path stays within a wave."""
        ranks = self._ranks(core)
        is_lagged = all(len({_stem(name) for name in rank}) == len(rank) for rank in ranks)
        return len(stems) > 1 and is_lagged and all(stems <= set(map(_stem, rank)) for rank in ranks[-2:])

    def _ranks(self, core: Sequence[str]) -> list[list[str]]:
        parents, depths = {name: [p for p in self._parents[name] if p in core] for name in core}, dict[str, int]()
        for loop in loops_in_order(parents):
            depths |= dict.fromkeys(
                loop, 1 + max((depths.get(p, -1) for name in loop for p in parents[name]), default=-1)
            )
        return [
            [name for name in core if depths[name] == depth] for depth in range(max(depths.values(), default=-1) + 1)
        ]

    def _as_path_model(self, core: Sequence[str]) -> None:
        room = {name: complex(self._span(name, 1j) - 36, self._span(name, 1)) / 2 for name in core}
        covarying = {name for link in self._panel.covariances for name in (link.source, link.target)}
        first = [name for name in core if not self._parents[name] and (name in covarying or len(core) < 8)]
        loops = [loop for loop in loops_in_order(self._parents) if len(loop) == 2]
        edges = [(link.source, link.target) for link in self._panel.paths]
        crowd = min(max(map(len, self._parents.values())), 4)
        self._centres = positions(room, edges, first, loops, 45 + self._stacked.real * (0.5 + 0.3 * crowd))

    def _as_factor_model(self, core: Sequence[str]) -> None:
        """The indicators in one column, their factors beside it, and the causes of these further back."""
        column = [name for names in self.owned.values() for name in names]
        owned, self.owned = self.owned, {}  # so that no factor places its indicators again
        self._line(column, 0j, 1)
        height, x, last = sum(self._span(name, 1) for name in column), 0.0, column
        factors = [name for name in core if self._indicators.intersection(self._measures.get(name, ()))]
        ranks = self._ranks([name for name in core if name not in factors])
        for rank in filter(None, [factors, *ranks[::-1]]):
            ends = [[c for c in self._measures.get(name, self._children[name]) if c in self._centres] for name in rank]
            wanted = [mean(self._centres[c].imag for c in names) if names else -height / 2 for names in ends]
            gap = max(*(self._span(name, 1) for name in rank), 0.6 * height / len(rank))
            x, last = x - self._reach(last, 1, height / len(rank)), rank
            self._centres |= {name: complex(x, y) for name, y in zip(rank, _spread(wanted, gap), strict=True)}
        self.owned = owned

    def _as_growth_curves(self, core: Sequence[str]) -> None:
        """Time runs along the top, and a second process mirrors the first, wave under wave."""
        waves = [name for curve in self._curves for name in curve.waves]
        pitch, between = max(self._span(name, 1j) for name in waves) + 10, 50 + 1.5 * self._stacked.imag
        ends = [0.0, 0.0]
        for place, (factors, its_waves) in enumerate(self._curves):
            side, step = 1j * (-1) ** place, max(self._span(name, 1j) for name in factors) + 40
            width = max(pitch * len(its_waves), step * len(factors))
            middle, ends[place % 2] = ends[place % 2] + width / 2, ends[place % 2] + width + 30
            for names, level in ((factors, between), (its_waves, between + 15 + self._reach(its_waves, side, width))):
                for k, name in enumerate(names):
                    self._put(name, middle + width * ((k + 0.5) / len(names) - 0.5) + side * level, side)
        rest = [name for name in core if name not in self._centres]
        self._outer += [name for name in rest if len(set(self._children[name]) & set(waves) & self._indicators) == 1]
        later = {name for factors, _ in self._curves for f in factors for name in reached(f, self._children)}
        causes = [name for name in rest if name not in self._outer and name not in later]
        effects = [name for name in rest if name not in self._outer and name in later]
        is_single, step = len(self._curves) == 1, 80 + self._stacked.real
        for place, rank in enumerate(self._ranks(effects)):
            self._line(rank, max(ends) + step * (place + 0.6) - 0.5j * between * is_single, 1)
        for place, rank in enumerate(reversed(self._ranks(causes))):
            centre = ends[0] / 2 - 1j * between * (1 + 1.7 * place) if is_single else -step * (place + 0.6)
            self._line(rank, centre, -1j if is_single else -1)

    def _in_lanes(self, core: Sequence[str], stems: set[str]) -> None:
        """Causal order runs across. Factors keep to the top and the bottom, with their indicators outside."""
        ranks = self._ranks(core)
        series = [stem for stem in dict.fromkeys(map(_stem, core)) if stem in stems]
        lane_count = max([2, *(len(rank) for rank in ranks if sum(name in self.owned for name in rank) < 3)])
        widest = 0 if self._is_turned else max(self._halves[name].real for name in core)
        step = 75 + 1.3 * self._stacked.real + widest
        gap = max(2 * self._halves[name].imag + 45 + self._stacked.imag for name in core)
        height = max(
            (lane_count - 1) * (max(gap, self._stacked.real + 40) if self._is_turned else gap),
            90 + 2 * self._stacked.imag,
        )
        is_chain = all(len(rank) == 1 and sum(p in core for p in self._parents[rank[0]]) < 2 for rank in ranks)
        is_chain = is_chain and sum(len(self.owned.get(name, ())) for name in core) <= MOST_IN_A_ROW
        x, ends = -step, {0: -np.inf, lane_count - 1: -np.inf}
        lanes: dict[str, float] = {}
        for place, rank in enumerate(ranks):
            is_joint_outcome = len(rank) == 1 and not series and sum(name in self.owned for name in ranks[0]) > 1
            if (sum(name in self.owned for name in rank) > 2 or is_joint_outcome) and place in (0, len(ranks) - 1):
                x = x + step + 20 if place else 0.0
                self._line(rank, complex(x, -height / 2), 1 if place else -1)
                ends, x = dict.fromkeys(ends, x + 50), x + 50
                continue
            factors = [name for name in rank if name in self.owned]
            others = [name for name in rank if name not in self.owned]
            for start in range(0, max(len(factors), 1), 2):
                pair, beside = factors[start : start + 2], [] if start else others
                column = self._lanes(pair, beside, lane_count, series, lanes, ends, is_chain)
                halves = {column[name]: self._span(name, 1j) / 2 for name in column if name in self.owned}
                x = max([x + step, *(ends[int(lane)] + half for lane, half in halves.items())])
                ends |= {int(lane): x + half for lane, half in halves.items()}
                lanes |= column
                for name, lane in column.items():
                    self._put(name, complex(x, -height * lane / (lane_count - 1)), -1j if lane else 1j)

    def _lanes(
        self,
        factors: Sequence[str],
        others: Sequence[str],
        lane_count: int,
        series: Sequence[str],
        earlier: Mapping[str, float],
        ends: Mapping[int, float],
        is_chain: bool,
    ) -> dict[str, float]:
        """Return each variable's lane, from 0 at the top. A series keeps its lane, and others take the emptier one."""
        lanes: dict[str, float] = {}
        for name in factors:
            same = [lane for other, lane in earlier.items() if _stem(other) == _stem(name) in series and lane in ends]
            first = [0] if is_chain or len(factors) > 1 or _stem(name) in series[:1] else []
            wishes = [*same[-1:], *first, *sorted(ends, key=lambda lane: (ends[lane], -lane))]
            lanes[name] = next(lane for lane in wishes if lane not in lanes.values())
        free = [lane for lane in range(lane_count) if lane not in lanes.values()]
        names = sorted(others, key=lambda name: series.index(_stem(name)) if _stem(name) in series else len(series))
        if not factors and len(names) < lane_count:
            shift = 0 if is_chain else (lane_count - len(names)) / 2
            return {name: place + shift for place, name in enumerate(names)}
        return lanes | dict(zip(names, [*free, *range(lane_count, lane_count + len(names))], strict=False))

    def _add_outer(self) -> None:
        by_side: dict[complex, dict[str, list[str]]] = {}
        for name in self._outer:
            ends = [c for c in self._measures.get(name, self._children[name]) if c in self._centres]
            side = self._sides.get(ends[0], 1j)
            by_side.setdefault(side, {})[name] = [end for end in ends if self._sides.get(end, 1j) == side]
        for side, targets in by_side.items():
            ends = list(dict.fromkeys(end for names in targets.values() for end in names))
            along = 1 if side.imag else 1j
            places = {end: (self._centres[end] / along).real for end in ends}
            width = max(places.values()) - min(places.values())
            level = max((self._centres[end] / side).real for end in ends)
            reach = self._reach(list(targets), side, width / len(targets) * (1 + (not self._is_row(side))))
            gap = max(*(self._span(name, side) for name in targets), 0.9 * width / len(targets))
            wanted = _spread([mean(places[end] for end in names) for names in targets.values()], gap)
            self._centres |= {
                name: side * (level + reach) + along * at for name, at in zip(targets, wanted, strict=True)
            }
