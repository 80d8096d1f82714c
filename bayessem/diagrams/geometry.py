"""Boxes and curves in the plane, in points. A point is a complex number, with y upwards."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from bayessem.syntax.scanner import display_width

type Points = NDArray[np.complex128]

POINTS_PER_INCH = 72
NAME_SIZE, LABEL_SIZE = 11.0, 9.0
STUB = 17.0  # the length of an error's arrow


@dataclass(frozen=True, slots=True)
class Box:
    """`half` is half the width and half the height."""

    centre: complex
    half: complex
    is_round: bool = False

    def holds(self, points: Points, margin: float = 0.0) -> NDArray[np.bool_]:
        offsets = points - self.centre
        x, y = np.abs(offsets.real) / (self.half.real + margin), np.abs(offsets.imag) / (self.half.imag + margin)
        return np.hypot(x, y) < 1 if self.is_round else np.maximum(x, y) < 1


def text_size(lines: Sequence[str], size: float) -> complex:
    """Return half the room that text needs. Digits and narrow signs are most of what labels hold."""
    widths = (sum(0.3 if c in " .,[]()il" else 0.6 * display_width(c) for c in line) for line in lines)
    return complex(max(widths, default=0) * size + 3, 1.15 * size * len(lines)) / 2


@dataclass(frozen=True, slots=True)
class Curve:
    """A cubic Bézier curve."""

    controls: tuple[complex, complex, complex, complex]

    @staticmethod
    def bent(start: complex, end: complex, bend: float) -> "Curve":
        """Return the arc whose middle lies `bend` to the left of the straight way."""
        aside = 4 / 3 * bend * 1j * (end - start) / abs(end - start)
        return Curve((start, start + (end - start) / 4 + aside, end - (end - start) / 4 + aside, end))

    @property
    def chord(self) -> complex:
        return self.controls[3] - self.controls[0]

    def at(self, t: NDArray[np.float64]) -> Points:
        a, b, c, d = self.controls
        return (1 - t) ** 3 * a + 3 * (1 - t) ** 2 * t * b + 3 * (1 - t) * t**2 * c + t**3 * d

    def part(self, first: float, last: float) -> "Curve":
        def blossom(*shares: float) -> complex:
            points = list(self.controls)
            for t in shares:
                points = [(1 - t) * p + t * q for p, q in pairwise(points)]
            return points[0]

        return Curve(
            (
                blossom(first, first, first),
                blossom(first, first, last),
                blossom(first, last, last),
                blossom(last, last, last),
            )
        )

    def between(self, start: Box | None, end: Box | None) -> "Curve":
        """Return the part that lies outside the boxes at its ends."""
        t = np.linspace(0, 1, 800)
        points = self.at(t)
        outside = np.ones(len(t), dtype=bool)
        for box in filter(None, (start, end)):
            outside &= ~box.holds(points, 1.0)
        return self.part(t[outside][0], t[outside][-1]) if outside.sum() > 1 else self
