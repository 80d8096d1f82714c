"""A panel's arrows and labels, once its variables have their places.

Graphviz's own curves and labels would cross the loadings. So each arrow, error and label here tries several places, and
takes the one that covers least.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from bayessem.common.errors import BayesSEMError
from bayessem.diagrams.canvas import Canvas
from bayessem.diagrams.content import Link, Mark, Panel, Variable
from bayessem.diagrams.drawing import INK, Arrow, Drawing, Outline, Shape
from bayessem.diagrams.geometry import LABEL_SIZE, NAME_SIZE, POINTS_PER_INCH, STUB, Box, Curve, text_size
from bayessem.diagrams.options import DiagramOptions
from bayessem.diagrams.placement import placement_of
from bayessem.show.colours import STATUS_COLOURS

FAINT = "#B8B8B8"
_OUTLINES: dict[str, Outline] = {"ordinal": "rounded", "composite": "hexagon", "product": "dot"}
_COMPASS = [1j**turn for turn in (1, 3, 0, 2, 0.5, 1.5, 3.5, 2.5)]
_BENDS = [side * bend for bend in (14, 28, 45, 65, 90, 120, 160, 210, 270) for side in (-1, 1)]


class _Route(NamedTuple):
    """A curve that an arrow could take, with its cost before what it crosses is counted."""

    curve: Curve
    cost: float


class _Spot(NamedTuple):
    """A place that a label could take. `way` leads there from a variable."""

    cost: float
    box: Box
    lines: tuple[str, ...]
    way: complex = 0j


def drawing_of(panel: Panel, options: DiagramOptions) -> Drawing:
    return _Layout(panel, options).drawing


def _colour(mark: Mark | None) -> str:
    if mark and mark.status != "identified":
        return STATUS_COLOURS[mark.status]
    return FAINT if mark and mark.is_faint else INK


def _lines(variable: Variable) -> tuple[str, ...]:
    if variable.intercept is None:
        return () if variable.form == "product" else variable.title
    word = "intercept" if variable.is_endogenous else "mean"
    first, *rest = variable.intercept.lines(stacked=True) or [""]
    return (*variable.title, f"{word} {first or 'free'}", *rest)


def _size(variable: Variable) -> float:
    return NAME_SIZE if variable.intercept is None else LABEL_SIZE


def _half(variable: Variable) -> complex:
    text = text_size(_lines(variable), _size(variable))
    if variable.form in ("latent", "composite"):
        return complex(max(1.2 * text.real + 6, 26), 1.3 * text.imag + 9)
    return 4 + 4j if variable.form == "product" else complex(max(text.real + 4, 16), text.imag + 5)


def _edge(box: Box, way: complex) -> complex:
    """Return where a ray from the centre leaves a box."""
    x, y = abs(way.real) / box.half.real, abs(way.imag) / box.half.imag
    return box.centre + way / (np.hypot(x, y) if box.is_round else max(x, y))


class _Layout:
    def __init__(self, panel: Panel, options: DiagramOptions) -> None:
        self._panel, self._variables = panel, {variable.name: variable for variable in panel.variables}
        self.drawing = Drawing()
        self._boxes, self._sides = self._placed(options)
        self._faced = {  # the sides of indicators on which a factor stands too
            side
            for link in panel.paths
            if link.kind == "loading" and (side := self._sides.get(link.target))
            if (-self._chord(link) / side).real > 0
        }
        self._canvas = Canvas(self._boxes.values())
        self._errors: dict[str, complex] = {}  # where the covariances of an indicator's error start
        self._draw()

    def _draw(self) -> None:
        """Draw first what has least choice of place: variables, paths, errors, covariances, and the paths' labels."""
        panel = self._panel
        for name, variable in self._variables.items():
            outline, colour = _OUTLINES.get(variable.form, "plain"), _colour(variable.intercept)
            self._add(Shape(self._boxes[name], _lines(variable), _size(variable), outline, colour, (panel.title, name)))
        paths = [(link, self._path(link)) for link in panel.paths]
        for variable in sorted(panel.variables, key=lambda variable: variable.name not in self._sides):
            self._add_variance(variable)
        for link in sorted(panel.covariances, key=lambda link: abs(self._chord(link))):
            self._label(link.mark, self._covariance(link), [True, False], 0.5)
        for link, curve in sorted(paths, key=lambda path: abs(path[1].chord)):
            side = self._sides.get(link.source if link.kind == "weight" else link.target)
            towards_indicator = 0.35 if link.kind == "weight" else 0.65
            stackings = [False, True] if side and side.real else [True, False]
            self._label(link.mark, curve, stackings, 0.5 if side is None else towards_indicator)
        if panel.title:
            self.drawing.caption([panel.title], 13, side=1)

    def _chord(self, link: Link) -> complex:
        return self._boxes[link.target].centre - self._boxes[link.source].centre

    def _placed(self, options: DiagramOptions) -> tuple[dict[str, Box], dict[str, complex]]:
        """Positions count from the lower left of the automatic layout. A factor takes its indicators along."""
        halves, indicators = (
            {name: _half(variable) for name, variable in self._variables.items()},
            self._panel.indicators,
        )
        widest = max((halves[name].real for name in indicators), default=0)
        halves |= {name: complex(widest, halves[name].imag) for name in indicators}
        placement = placement_of(self._panel, halves, options.direction)
        low = complex(min(z.real for z in placement.centres.values()), min(z.imag for z in placement.centres.values()))
        centres = {name: z - low for name, z in placement.centres.items()}
        moves = {n: complex(*at) * POINTS_PER_INCH - centres[n] for n, at in options.positions.items() if n in centres}
        centres = {
            name: z + moves.get(name, moves.get(placement.owners.get(name, ""), 0)) for name, z in centres.items()
        }
        for a, b in combinations(dict.fromkeys([*moves, *centres]), 2) if moves else ():
            apart, reach = centres[a] - centres[b], halves[a] + halves[b]
            if abs(apart.real) < reach.real and abs(apart.imag) < reach.imag:
                raise BayesSEMError(f"These positions put '{a}' on top of '{b}'. Move one, or give both a position.")
        self.drawing.positions = {n: (z.real / POINTS_PER_INCH, z.imag / POINTS_PER_INCH) for n, z in centres.items()}
        sides = dict(placement.sides)
        for name in (name for name in sides if name in moves and name in placement.owners):
            sides[name] = 1j ** round(2 * np.angle(centres[name] - centres[placement.owners[name]]) / np.pi)
        is_round = {
            name: variable.form in ("latent", "product", "composite") for name, variable in self._variables.items()
        }
        return {name: Box(centres[name], half, is_round[name]) for name, half in halves.items()}, sides

    def _add(self, shape: Shape) -> None:
        self.drawing.shapes.append(shape)
        self._canvas.fill(shape.box)

    def _arrow(self, curve: Curve, mark: Mark, heads: int, ends: tuple[str, str]) -> Curve:
        source, target = ((self._panel.title, name) for name in ends)
        is_heavy, label = mark.status != "identified", "".join(mark.lines(stacked=False))
        self.drawing.arrows.append(Arrow(curve, heads, _colour(mark), mark.is_fixed, is_heavy, source, target, label))
        self._canvas.trace(curve, int(not mark.is_faint))
        return curve

    def _text(self, mark: Mark, lines: tuple[str, ...], centre: complex) -> None:
        if lines:
            self._add(Shape(Box(centre, text_size(lines, LABEL_SIZE)), lines, LABEL_SIZE, "none", _colour(mark)))

    def _clearest(self, link: Link, routes: Sequence[_Route], crossing: float) -> Curve:
        """Return the curve that passes through least. The routes that are cheap in themselves come first."""
        ends, best, lowest = (self._boxes[link.source], self._boxes[link.target]), routes[0].curve, np.inf
        for curve, cost in routes:
            if cost >= lowest:
                break
            solid, lines = self._canvas.under_curve(curve, ends)
            if (total := cost + 300 * (solid > 0) + 3 * solid + crossing * lines) < lowest:
                best, lowest = curve, total
        return best.between(*ends)

    def _end(self, name: str, other: str) -> complex:
        """The arrows of an indicator meet at the middle of the side that faces their other end."""
        box, side = self._boxes[name], self._sides.get(name)
        along = ((self._boxes[other].centre - box.centre) / side).real if side else 0
        return _edge(box, side * np.sign(along)) if side and abs(along) > 2 * abs(box.half) else box.centre

    def _path(self, link: Link) -> Curve:
        start, end = self._end(link.source, link.target), self._end(link.target, link.source)
        is_mutual = any((other.target, other.source) == (link.source, link.target) for other in self._panel.paths)
        room = 12 + text_size(link.mark.lines(True), LABEL_SIZE).real
        bends = [room + more for more in (0, 20, 40)] if is_mutual else [0, *_BENDS]
        curve = self._clearest(link, [_Route(Curve.bent(start, end, bend), abs(bend) / 2) for bend in bends], 0.02)
        return self._arrow(curve, link.mark, int(link.kind != "part"), (link.source, link.target))

    def _add_variance(self, variable: Variable) -> None:
        """An error is a short arrow from outside, and an exogenous variable's variance a two-headed loop."""
        name, mark = variable.name, variable.variance
        box, side = self._boxes[name], self._sides.get(name)
        if not mark:
            return

        def tried(way: complex, stacked: bool) -> _Spot:
            half = text_size(mark.lines(stacked), LABEL_SIZE)
            text = Box(_edge(Box(_edge(box, way) + way * (STUB + 1), half + 0.1 + 0.1j), way), half)
            width = 3 if variable.is_endogenous else 9
            arrow = Box(_edge(box, way) + way * (STUB + width + 4) / 2, width * (1 + 1j))
            (solid, lines), (_, beside) = self._canvas.under_box(text), self._canvas.under_box(arrow)
            is_flat = bool(side and side.real)
            return _Spot(40 * solid + 6 * (lines + beside) + 2 * (stacked == is_flat), text, mark.lines(stacked), way)

        spots = [tried(way, stacked) for way in self._ways_out(name) for stacked in (True, False)]
        best = spots[int(np.argmin([spot.cost + rank for rank, spot in enumerate(spots)]))]
        way, edge = best.way, _edge(box, best.way)
        if variable.is_endogenous:
            self._arrow(Curve.bent(edge + way * STUB, edge + way, 0), mark, 1, (name, name))
        else:
            loop = Curve((edge + 7j * way, edge + (22 + 18j) * way, edge + (22 - 18j) * way, edge - 7j * way))
            self._arrow(loop, mark, 2, (name, name))
        self._text(mark, best.lines, best.box.centre)
        if way == side:
            self._errors[name] = _edge(best.box, way) + 3 * way if best.lines else edge + way * (STUB + 2)

    def _ways_out(self, name: str) -> list[complex]:
        """Return the directions in which a variable's error could stand, the best first."""
        side = self._sides.get(name)
        if not side:
            is_low = self._boxes[name].centre.imag < np.mean([box.centre.imag for box in self._boxes.values()]) - 10
            return [way.conjugate() for way in _COMPASS] if is_low else _COMPASS
        if side not in self._faced:
            return [side, *_COMPASS]
        # Between two factors, all errors keep to the top, so that it is clear whose each is.
        return [1j] if side.real else _COMPASS

    def _covariance(self, link: Link) -> Curve:
        """Try arches on either side, and flat arcs. Errors that face one way are joined beyond their labels."""
        names = link.source, link.target
        boxes, sides = [self._boxes[name] for name in names], [self._sides.get(name) for name in names]
        start, end = (self._errors.get(name, box.centre) for name, box in zip(names, boxes, strict=True))
        half = text_size(link.mark.lines(True), LABEL_SIZE)
        normal = 1j * (boxes[1].centre - boxes[0].centre) / abs(boxes[1].centre - boxes[0].centre)
        ways = [sides[0]] if sides[0] and sides[0] == sides[1] else [normal, -normal]
        routes = []
        for way in ways:
            a, b = (self._errors.get(name, _edge(box, way) + way) for name, box in zip(names, boxes, strict=True))
            room = abs(way.real) * half.real + abs(way.imag) * half.imag
            for reach in (14 + room + 0.04 * abs(a - b) + lane * (8 + 0.6 * room) for lane in range(14)):
                level = max((a / way).real, (b / way).real) + 4 / 3 * reach
                arch = Curve((a, a + way * (level - (a / way).real), b + way * (level - (b / way).real), b))
                routes.append(_Route(arch, reach / 4))
        if len(ways) > 1:
            routes += [_Route(Curve.bent(start, end, bend), 12 + abs(bend) / 4) for bend in _BENDS]

        def cost_of_label(curve: Curve) -> float:
            solid, lines = self._canvas.under_box(Box(complex(curve.at(np.array([0.5]))[0]), half + 2 + 2j))
            return min(3 * solid + 2 * lines, 60) if half.imag else 0

        routes = [_Route(curve, cost + cost_of_label(curve)) for curve, cost in routes]
        routes.sort(key=lambda route: route.cost)
        return self._arrow(self._clearest(link, routes, 1.5), link.mark, 2, names)

    def _label(self, mark: Mark, curve: Curve, stackings: list[bool], near: float) -> None:
        """Put a label on its curve, where it covers no text, no arrowhead and fewest other curves."""
        if not mark.lines(True):
            return
        self._canvas.trace(curve, -1)
        shares, heads = np.linspace(0.12, 0.88, 39), np.array(curve.controls[::3])
        spots = []
        for rank, lines in enumerate(dict.fromkeys(map(mark.lines, stackings))):
            for share, centre in zip(shares, curve.at(shares), strict=True):
                box = Box(centre, text_size(lines, LABEL_SIZE))
                solid, crossed = self._canvas.under_box(box)
                _, nearby = self._canvas.under_box(Box(centre, box.half + 6 + 6j))
                covered = solid + 5 * int(box.holds(heads, 8).sum())
                overlap = 10 * covered + 60 * (covered > 0) + 2 * crossed + 15 * (crossed > 0)
                spots.append(_Spot(overlap + nearby / 2 + 25 * abs(share - near) + 6 * rank, box, lines))
        self._canvas.trace(curve)
        best = min(spots, key=lambda spot: spot.cost)
        self._text(mark, best.lines, best.box.centre)
