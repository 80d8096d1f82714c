"""A panel's arrows and labels, once its variables have their places.

Graphviz's own curves and labels would cross the loadings. So each arrow, error and label here tries several places, and
takes the one that covers least.
"""

from collections.abc import Sequence
from itertools import combinations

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
            if ((self._boxes[link.source].centre - self._boxes[link.target].centre) / side).real > 0
        }
        self._canvas = Canvas(self._boxes.values())
        self._errors: dict[str, complex] = {}  # where the covariances of an indicator's error start
        for name, own in self._variables.items():
            outline, colour = _OUTLINES.get(own.form, "plain"), _colour(own.intercept)
            self._add(Shape(self._boxes[name], _lines(own), _size(own), outline, colour, (panel.title, name)))
        curves = [self._path(link) for link in panel.paths]
        for variable in sorted(panel.variables, key=lambda own: own.name not in self._sides):
            self._add_variance(variable)
        for link in sorted(
            panel.covariances, key=lambda own: abs(self._boxes[own.source].centre - self._boxes[own.target].centre)
        ):
            self._label(link.mark, self._covariance(link), [True, False], 0.5)
        for link, curve in sorted(zip(panel.paths, curves, strict=True), key=lambda pair: abs(pair[1].chord)):
            side = self._sides.get(link.source if link.kind == "weight" else link.target)
            near = 0.5 if side is None else 0.35 if link.kind == "weight" else 0.65
            self._label(link.mark, curve, [False, True] if side and side.real else [True, False], near)
        if panel.title:
            self.drawing.caption([panel.title], 13, side=1)

    def _placed(self, options: DiagramOptions) -> tuple[dict[str, Box], dict[str, complex]]:
        """Positions count from the lower left of the automatic layout. A factor takes its indicators along."""
        halves, indicators = {name: _half(own) for name, own in self._variables.items()}, self._panel.indicators
        widest = max((halves[name].real for name in indicators), default=0)
        halves |= {name: complex(widest, halves[name].imag) for name in indicators}
        found = placement_of(self._panel, halves, options.direction)
        low = complex(min(z.real for z in found.centres.values()), min(z.imag for z in found.centres.values()))
        centres = {name: z - low for name, z in found.centres.items()}
        moves = {n: complex(*at) * POINTS_PER_INCH - centres[n] for n, at in options.positions.items() if n in centres}
        centres = {name: z + moves.get(name, moves.get(found.owners.get(name, ""), 0)) for name, z in centres.items()}
        for a, b in combinations(dict.fromkeys([*moves, *centres]), 2) if moves else ():
            apart, reach = centres[a] - centres[b], halves[a] + halves[b]
            if abs(apart.real) < reach.real and abs(apart.imag) < reach.imag:
                raise BayesSEMError(f"These positions put '{a}' on top of '{b}'. Move one, or give both a position.")
        self.drawing.positions = {n: (z.real / POINTS_PER_INCH, z.imag / POINTS_PER_INCH) for n, z in centres.items()}
        sides = dict(found.sides)
        for name in (name for name in sides if name in moves and name in found.owners):
            sides[name] = 1j ** round(2 * np.angle(centres[name] - centres[found.owners[name]]) / np.pi)
        is_round = {name: own.form in ("latent", "product", "composite") for name, own in self._variables.items()}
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

    def _clearest(self, link: Link, curves: Sequence[tuple[Curve, float]], crossing: float) -> Curve:
        """Return the curve that passes through least. Each comes with a cost of its own, and the cheap ones first."""
        ends, best, lowest = (self._boxes[link.source], self._boxes[link.target]), curves[0][0], np.inf
        for curve, cost in curves:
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
        curve = self._clearest(link, [(Curve.bent(start, end, bend), abs(bend) / 2) for bend in bends], 0.02)
        return self._arrow(curve, link.mark, int(link.kind != "part"), (link.source, link.target))

    def _add_variance(self, variable: Variable) -> None:
        """An error is a short arrow from outside, and an exogenous variable's variance a two-headed loop."""
        name, mark = variable.name, variable.variance
        box, side = self._boxes[name], self._sides.get(name)
        if not mark:
            return

        def tried(way: complex, stacked: bool) -> tuple[float, complex, bool, Box]:
            half = text_size(mark.lines(stacked), LABEL_SIZE)
            text = Box(_edge(Box(_edge(box, way) + way * (STUB + 1), half + 0.1 + 0.1j), way), half)
            width = 3 if variable.is_endogenous else 9
            arrow = Box(_edge(box, way) + way * (STUB + width + 4) / 2, width * (1 + 1j))
            (solid, lines), (_, beside) = self._canvas.under_box(text), self._canvas.under_box(arrow)
            is_flat = bool(side and side.real)
            return 40 * solid + 6 * (lines + beside) + 2 * (stacked == is_flat), way, stacked, text

        is_low = box.centre.imag < np.mean([own.centre.imag for own in self._boxes.values()]) - 10
        ways = [way.conjugate() for way in _COMPASS] if is_low and not side else _COMPASS
        if side:  # between two factors, all errors keep to the top, so that it is clear whose each is
            ways = [side, *ways] if side not in self._faced else [1j] if side.real else ways
        choices = [tried(way, stacked) for way in ways for stacked in (True, False)]
        _, way, stacked, text = choices[int(np.argmin([own[0] + place for place, own in enumerate(choices)]))]
        edge = _edge(box, way)
        loop = Curve((edge + 7j * way, edge + (22 + 18j) * way, edge + (22 - 18j) * way, edge - 7j * way))
        curve = Curve.bent(edge + way * STUB, edge + way, 0) if variable.is_endogenous else loop
        self._arrow(curve, mark, 1 if variable.is_endogenous else 2, (name, name))
        self._text(mark, mark.lines(stacked), text.centre)
        if way == side:
            self._errors[name] = _edge(text, way) + 3 * way if mark.lines(stacked) else edge + way * (STUB + 2)

    def _covariance(self, link: Link) -> Curve:
        """Try arches on either side, and flat arcs. Errors that face one way are joined beyond their labels."""
        names = link.source, link.target
        boxes, sides = [self._boxes[name] for name in names], [self._sides.get(name) for name in names]
        start, end = (self._errors.get(name, box.centre) for name, box in zip(names, boxes, strict=True))
        half = text_size(link.mark.lines(True), LABEL_SIZE)
        normal = 1j * (boxes[1].centre - boxes[0].centre) / abs(boxes[1].centre - boxes[0].centre)
        ways = [sides[0]] if sides[0] and sides[0] == sides[1] else [normal, -normal]
        curves = []
        for way in ways:
            a, b = (self._errors.get(name, _edge(box, way) + way) for name, box in zip(names, boxes, strict=True))
            room = abs(way.real) * half.real + abs(way.imag) * half.imag
            for reach in (14 + room + 0.04 * abs(a - b) + lane * (8 + 0.6 * room) for lane in range(14)):
                level = max((a / way).real, (b / way).real) + 4 / 3 * reach
                curves.append(
                    (Curve((a, a + way * (level - (a / way).real), b + way * (level - (b / way).real), b)), reach / 4)
                )
        if len(ways) > 1:
            curves += [(Curve.bent(start, end, bend), 12 + abs(bend) / 4) for bend in _BENDS]

        def cost(curve: Curve) -> float:
            solid, lines = self._canvas.under_box(Box(complex(curve.at(np.array([0.5]))[0]), half + 2 + 2j))
            return min(3 * solid + 2 * lines, 60) * bool(half.imag)

        choices = sorted(((curve, own + cost(curve)) for curve, own in curves), key=lambda pair: pair[1])
        return self._arrow(self._clearest(link, choices, 1.5), link.mark, 2, names)

    def _label(self, mark: Mark, curve: Curve, stackings: list[bool], near: float) -> None:
        """Put a label on its curve, where it covers no text, no arrowhead and fewest other curves."""
        if not mark.lines(True):
            return
        self._canvas.trace(curve, -1)
        shares, heads = np.linspace(0.12, 0.88, 39), np.array(curve.controls[::3])
        choices: list[tuple[float, int, tuple[str, ...], complex]] = []
        for place, lines in enumerate(dict.fromkeys(map(mark.lines, stackings))):
            for share, spot in zip(shares, curve.at(shares), strict=True):
                box = Box(spot, text_size(lines, LABEL_SIZE))
                solid, others = self._canvas.under_box(box)
                nearby = self._canvas.under_box(Box(spot, box.half + 6 + 6j))[1]
                covered = solid + 5 * int(box.holds(heads, 8).sum())
                cost = (
                    10 * covered
                    + 60 * (covered > 0)
                    + 2 * others
                    + 15 * (others > 0)
                    + nearby / 2
                    + 25 * abs(share - near)
                )
                choices.append((cost + 6 * place, len(choices), lines, spot))
        self._canvas.trace(curve)
        self._text(mark, *min(choices)[2:])
