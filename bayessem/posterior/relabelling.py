"""Turns every draw to one orientation, where the posterior cannot tell a factor from its negative."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.spec.reflections import flipped_rows
from bayessem.spec.specification import Specification

FAINT = 0.1  # a first loading under this share of the largest does not set the sign


class Relabelled(NamedTuple):
    values: NDArray[np.float64]
    turned: NDArray[np.bool_]
    orientations: list[dict[int, float]]  # weights on rows, whose sum is now positive in every draw


def relabelled(spec: Specification, values: NDArray[np.float64], like: NDArray[np.float64] | None = None) -> Relabelled:
    """Return (row, ...) values in which each factor's first loading is positive on the whole.

    A draw is judged by all of the factor's loadings together, so that a weak first indicator splits no mode in two.
    Draws of the prior have no direction of their own, and take it from the posterior's values in `like`.
    """
    table = spec.table
    pending = [flipped_rows(table, reflection) for reflection in spec.symmetries]
    pending = [rows for rows in pending if set(rows) - table.constants.keys()]
    values = values.copy() if pending else values
    turned = np.zeros(values.shape[1:], dtype=bool)
    orientations = []

    def own_loadings(rows: list[int]) -> list[int]:
        shared = {row for other in pending if other is not rows for row in other}
        return [row for row in rows if row not in shared and table.parameters[row].op == "=~"]

    while pending:
        rows = max(pending, key=lambda rows: bool(own_loadings(rows)))
        anchors = [row for row in own_loadings(rows) or rows if row not in table.constants]
        pending = [other for other in pending if other is not rows]
        units = np.array([spec.unit(row) for row in anchors])
        scaled = values[anchors].reshape(len(anchors), -1) / units[:, None]
        guide = scaled if like is None else like[anchors].reshape(len(anchors), -1) / units[:, None]
        direction = np.linalg.eigh(guide @ guide.T)[1][:, -1]
        direction *= np.sign(direction[np.abs(direction) >= FAINT * np.abs(direction).max()][0])
        wrong = (direction @ scaled < 0).reshape(turned.shape)
        values[rows] *= np.where(wrong, -1.0, 1.0)
        turned |= wrong
        orientations.append(dict(zip(anchors, (direction / units).tolist(), strict=True)))
    return Relabelled(values, turned, orientations)
