"""Where each variable stands, as the textbooks arrange the standard models.

All is worked out with causes on the left, and turned to the chosen direction at the end. A side is 1 for the right, -1
for the left, 1j for above and -1j for below.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import mean

import numpy as np
from scipy.optimize import isotonic_regression

from bayessem.diagrams.content import Panel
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


def placement_of(panel: Panel, halves: Mapping[str, complex], direction: Direction) -> Placement:
    placer = _Placer(panel, halves, is_turned=direction in ("up", "down"))
    across, up = _TURNS[direction]
    centres, sides = ({name: z.real * across + z.imag * up for name, z in own.items()} for own in placer.placed())
    return Placement(centres, sides, {name: factor for factor, own in placer.own.items() for name in own})


def _stem(name: str) -> str:
    """The name without its wave."""
    return re.sub(r"\d+(?!.*\d)|(?i:pre|post)", "", name)


def _spread(wanted: Sequence[float], gap: float) -> list[float]:
    """Return the nearest places that are `gap` apart. Of equal wishes, the first is highest."""
    order, steps = np.argsort(-np.array(wanted), kind="stable"), gap * np.arange(len(wanted))
    found = np.empty(len(wanted))
    found[order] = isotonic_regression(np.array(wanted)[order] + steps, increasing=False).x - steps
    return found.tolist()


class _Placer:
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
        marks = [*(link.mark for link in panel.paths), *(own.variance for own in panel.variables if own.variance)]
        sizes = [
            [2 * text_size(mark.lines(stacked), LABEL_SIZE) for mark in marks] or [0j] for stacked in (False, True)
        ]
        self._flat, self._stacked = (complex(max(z.real for z in own), max(z.imag for z in own)) for own in sizes)
        self._has_variance = {own.name for own in panel.variables if own.variance}
        self._curves = self._growth_curves()
        self.own, self._outer = self._owners()

    def _growth_curves(self) -> list[tuple[list[str], list[str]]]:
        """Return each curve's factors and its waves."""
        fixed = {
            factor: sum(
                link.mark.is_fixed for link in self._panel.paths if link.source == factor and link.kind == "loading"
            )
            for factor in self._measures
        }
        curves: list[tuple[list[str], list[str]]] = []
        for factor, waves in self._measures.items():
            family = [f for f, own in self._measures.items() if set(own) <= set(waves) and len(own) > 1 and fixed[f]]
            is_new = all(factor not in factors for factors, _ in curves)
            if (
                is_new
                and fixed[factor] == len(waves) > 2
                and sum(len(self._measures[f]) >= len(waves) - 2 for f in family) > 1
            ):
                curves.append((family, waves))
        return curves

    def _owners(self) -> tuple[dict[str, list[str]], list[str]]:
        """A factor whose indicators all belong to others, such as a method's, goes on their far side."""
        sets = {factor: self._indicators.intersection(own) for factor, own in self._measures.items()}
        is_cause = {factor: not self._indicators.issuperset(self._children[factor]) for factor in sets}
        is_linked = {f: is_cause[f] or any(p in sets for p in self._parents[f]) for f in sets}
        own: dict[str, list[str]] = {}
        outer, taken = [], set[str]()
        for factor in sorted(sets, key=lambda f: (not is_linked[f], not any(o < sets[f] for o in sets.values() if o))):
            if fresh := [name for name in self._measures[factor] if name in sets[factor] - taken]:
                own[factor] = fresh
                taken.update(fresh)
            elif sets[factor] and not is_cause[factor] and all(sets[factor] != sets[other] for other in own):
                outer.append(factor)
        for names in own.values():
            names.sort(key=lambda name: min((k for k, f in enumerate(outer) if name in sets[f]), default=-1))
        growing = {factor for factors, _ in self._curves for factor in factors}
        return {f: own[f] for f in sets if f in own and f not in growing}, [f for f in outer if f not in growing]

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
            room = 2 * half.imag + max(
                18 + 2 * self._stacked.imag, (18 + STUB + self._stacked.imag) * (name in self._has_variance)
            )
        return max(room, sum(self._span(own, side) for own in self.own.get(name, ())) + 10 * (name in self.own))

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
        if own := self.own.get(name):
            self._line(own, centre + side * self._reach(own, side, self._span(name, side)), side)

    def placed(self) -> tuple[dict[str, complex], dict[str, complex]]:
        core = [name for name in self._halves if name not in self._indicators and name not in self._outer]
        stems = {_stem(b) for a in core for b in self._children[a] if b in core and _stem(a) == _stem(b)}
        if self._curves:
            self._as_growth_curves(core)
        elif any(child in core for f in self.own for child in self._children[f]) or self._is_panel(core, stems):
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
        column, own, self.own = [name for names in self.own.values() for name in names], self.own, {}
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
        self.own = own

    def _as_growth_curves(self, core: Sequence[str]) -> None:
        """Time runs along the top, and a second process mirrors the first, wave under wave."""
        waves = [name for _, own in self._curves for name in own]
        pitch, between = max(self._span(name, 1j) for name in waves) + 10, 50 + 1.5 * self._stacked.imag
        ends = [0.0, 0.0]
        for place, (factors, own) in enumerate(self._curves):
            side, step = 1j * (-1) ** place, max(self._span(name, 1j) for name in factors) + 40
            width = max(pitch * len(own), step * len(factors))
            middle, ends[place % 2] = ends[place % 2] + width / 2, ends[place % 2] + width + 30
            for names, level in ((factors, between), (own, between + 15 + self._reach(own, side, width))):
                for k, name in enumerate(names):
                    self._put(name, middle + width * ((k + 0.5) / len(names) - 0.5) + side * level, side)
        rest = [name for name in core if name not in self._centres]
        self._outer += [name for name in rest if len(set(self._children[name]) & set(waves) & self._indicators) == 1]
        later = {name for factors, _ in self._curves for f in factors for name in reached(f, self._children)}
        causes, effects = (
            [n for n in rest if n not in self._outer and (n in later) == is_late] for is_late in (False, True)
        )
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
        count = max([2, *(len(rank) for rank in ranks if sum(name in self.own for name in rank) < 3)])
        step = (
            75
            + 1.3 * self._stacked.real
            + 2 * max(self._halves[name].real for name in core) * (not self._is_turned) / 2
        )
        gap = max(2 * self._halves[name].imag + 45 + self._stacked.imag for name in core)
        height = max(
            (count - 1) * (max(gap, self._stacked.real + 40) if self._is_turned else gap), 90 + 2 * self._stacked.imag
        )
        is_chain = all(len(rank) == 1 and sum(p in core for p in self._parents[rank[0]]) < 2 for rank in ranks)
        is_chain = is_chain and sum(len(self.own.get(name, ())) for name in core) <= MOST_IN_A_ROW
        x, ends = -step, {0: -np.inf, count - 1: -np.inf}
        slots: dict[str, float] = {}
        for place, rank in enumerate(ranks):
            is_joint_outcome = len(rank) == 1 and not series and sum(name in self.own for name in ranks[0]) > 1
            if (sum(name in self.own for name in rank) > 2 or is_joint_outcome) and place in (0, len(ranks) - 1):
                x = x + step + 20 if place else 0.0
                self._line(rank, complex(x, -height / 2), 1 if place else -1)
                ends, x = dict.fromkeys(ends, x + 50), x + 50
                continue
            factors, others = (
                [name for name in rank if (name in self.own) == is_factor] for is_factor in (True, False)
            )
            for start in range(0, max(len(factors), 1), 2):
                own = self._slots(
                    factors[start : start + 2], others * (not start), count, series, slots, ends, is_chain
                )
                halves = {own[name]: self._span(name, 1j) / 2 for name in own if name in self.own}
                x = max([x + step, *(ends[int(slot)] + half for slot, half in halves.items())])
                ends |= {int(slot): x + half for slot, half in halves.items()}
                slots |= own
                for name, slot in own.items():
                    self._put(name, complex(x, -height * slot / (count - 1)), -1j if slot else 1j)

    def _slots(
        self,
        factors: Sequence[str],
        others: Sequence[str],
        count: int,
        series: Sequence[str],
        earlier: Mapping[str, float],
        ends: Mapping[int, float],
        is_chain: bool,
    ) -> dict[str, float]:
        """Return each variable's lane, from 0 at the top. A series keeps its lane, and others take the emptier one."""
        found: dict[str, float] = {}
        for name in factors:
            same = [slot for other, slot in earlier.items() if _stem(other) == _stem(name) in series and slot in ends]
            first = [0] if is_chain or len(factors) > 1 or _stem(name) in series[:1] else []
            wishes = [*same[-1:], *first, *sorted(ends, key=lambda slot: (ends[slot], -slot))]
            found[name] = next(slot for slot in wishes if slot not in found.values())
        free = [slot for slot in range(count) if slot not in found.values()]
        names = sorted(others, key=lambda name: series.index(_stem(name)) if _stem(name) in series else len(series))
        if not factors and len(names) < count:
            shift = 0 if is_chain else (count - len(names)) / 2
            return {name: place + shift for place, name in enumerate(names)}
        return found | dict(zip(names, [*free, *range(count, count + len(names))], strict=False))

    def _add_outer(self) -> None:
        by_side: dict[complex, dict[str, list[str]]] = {}
        for name in self._outer:
            ends = [c for c in self._measures.get(name, self._children[name]) if c in self._centres]
            side = self._sides.get(ends[0], 1j)
            by_side.setdefault(side, {})[name] = [end for end in ends if self._sides.get(end, 1j) == side]
        for side, own in by_side.items():
            ends = list(dict.fromkeys(end for names in own.values() for end in names))
            along = 1 if side.imag else 1j
            places = {end: (self._centres[end] / along).real for end in ends}
            width = max(places.values()) - min(places.values())
            level = max((self._centres[end] / side).real for end in ends)
            reach = self._reach(list(own), side, width / len(own) * (1 + (not self._is_row(side))))
            gap = max(*(self._span(name, side) for name in own), 0.9 * width / len(own))
            wanted = _spread([mean(places[end] for end in names) for names in own.values()], gap)
            self._centres |= {name: side * (level + reach) + along * at for name, at in zip(own, wanted, strict=True)}
