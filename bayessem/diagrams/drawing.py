"""A diagram once everything in it has its place."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from bayessem.diagrams.geometry import Box, Curve, text_size

type Outline = Literal["none", "plain", "rounded", "hexagon", "dot"]
type Key = tuple[str, str]  # a panel's title, and a variable

INK = "#222222"
_GAP = 30.0  # between panels


@dataclass(frozen=True, slots=True)
class Shape:
    box: Box
    lines: tuple[str, ...]
    size: float
    outline: Outline = "none"
    colour: str = INK
    key: Key | None = None


@dataclass(frozen=True, slots=True)
class Arrow:
    curve: Curve
    heads: int
    colour: str
    is_dashed: bool
    is_heavy: bool
    source: Key
    target: Key
    label: str


@dataclass
class Drawing:
    shapes: list[Shape] = field(default_factory=list)
    arrows: list[Arrow] = field(default_factory=list)
    positions: dict[str, tuple[float, float]] = field(default_factory=dict)  # in inches, within their panels

    @property
    def extent(self) -> Box:
        corners = [shape.box.centre + side * shape.box.half for shape in self.shapes for side in (-1, 1)]
        points = np.concatenate([corners, *(arrow.curve.at(np.linspace(0, 1, 9)) for arrow in self.arrows)])
        low, high = complex(points.real.min(), points.imag.min()), complex(points.real.max(), points.imag.max())
        return Box((low + high) / 2, (high - low) / 2)

    def add(self, other: "Drawing", offset: complex) -> None:
        self.shapes += [replace(s, box=replace(s.box, centre=s.box.centre + offset)) for s in other.shapes]
        self.positions = other.positions | self.positions
        for arrow in other.arrows:
            a, b, c, d = (point + offset for point in arrow.curve.controls)
            self.arrows.append(replace(arrow, curve=Curve((a, b, c, d))))

    def caption(self, lines: Sequence[str], size: float, side: int) -> None:
        """Add centred text above, for `side` 1, or below."""
        extent, half = self.extent, text_size(lines, size)
        centre = extent.centre + side * 1j * (extent.half.imag + half.imag + 10)
        self.shapes.append(Shape(Box(centre, half), tuple(lines), size))


def tiled(rows: Sequence[Sequence[Drawing]]) -> Drawing:
    """Return one drawing of these, in columns of equal width, and level at their tops."""
    whole, top = Drawing(), 0.0
    width = 2 * max(drawing.extent.half.real for row in rows for drawing in row) + _GAP
    for row in rows:
        extents = [drawing.extent for drawing in row]
        for column, (drawing, extent) in enumerate(zip(row, extents, strict=True)):
            whole.add(drawing, complex(column * width, top - extent.half.imag) - extent.centre)
        top -= 2 * max(extent.half.imag for extent in extents) + _GAP
    return whole
