"""A coarse map of what has been drawn, so that each new arrow and label can go where it is clearest."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from bayessem.diagrams.geometry import Box, Curve, Points

CELL = 3.0  # points
_MARGIN = 600.0


class Canvas:
    def __init__(self, boxes: Iterable[Box]) -> None:
        centres = np.array([box.centre for box in boxes])
        self._low = complex(centres.real.min(), centres.imag.min()) - _MARGIN * (1 + 1j)
        shape = [int((np.ptp(coordinates) + 2 * _MARGIN) / CELL) for coordinates in (centres.real, centres.imag)]
        self._lines, self._solid = np.zeros(shape, dtype=np.int16), np.zeros(shape, dtype=bool)

    def _cells(self, points: Points) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        at, (wide, high) = (points - self._low) / CELL, self._solid.shape
        return at.real.astype(np.intp).clip(0, wide - 1), at.imag.astype(np.intp).clip(0, high - 1)

    def _area(self, box: Box) -> tuple[slice, slice]:
        (left, right), (bottom, top) = self._cells(np.array([box.centre - box.half, box.centre + box.half]))
        return slice(left, right + 1), slice(bottom, top + 1)

    def fill(self, box: Box) -> None:
        self._solid[self._area(box)] = True

    def trace(self, curve: Curve, weight: int = 1) -> None:
        self._lines[self._cells(points_along(curve))] += weight

    def under_box(self, box: Box) -> tuple[int, int]:
        """Return how many cells of shapes, and of lines, a box would cover."""
        return int(self._solid[self._area(box)].sum()), int(self._lines[self._area(box)].sum())

    def under_curve(self, curve: Curve, ends: Iterable[Box]) -> tuple[int, int]:
        """The same for a curve with a little room beside it, apart from the shapes at its ends."""
        points = points_along(curve)
        for box in ends:
            points = points[~Box(box.centre, box.half).holds(points, 3 * CELL)]
        cells = self._cells((points[:, None] + CELL * np.array([1, -1, 1j, -1j])).ravel())
        return int(self._solid[cells].sum()), int(self._lines[cells].sum())


def points_along(curve: Curve) -> Points:
    length = np.abs(np.diff(curve.controls)).sum()
    return curve.at(np.linspace(0, 1, int(length / (0.7 * CELL)) + 2))
