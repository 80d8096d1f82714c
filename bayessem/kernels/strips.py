"""A vector times a block-sparse matrix, such as the whitening matrix of a model with many groups."""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import leaf
from bayessem.kernels.lanes import load1, load16, store

WIDTH = 16


def in_strips(offset: Floats, matrix: Floats) -> Floats:
    """Cut `offset + vector @ matrix` into strips of columns.

    A strip holds its part of the offset, the number of its nonzero rows, and each such row after its index.
    """
    padded = np.pad(np.vstack([offset, matrix]), [(0, 0), (0, -len(offset) % WIDTH)])
    pieces = []
    for strip in np.hsplit(padded, padded.shape[1] // WIDTH):
        strip_offset, rows = strip[0], strip[1:]
        nonzero = np.flatnonzero(rows.any(axis=1))
        pieces += [strip_offset, [len(nonzero)], np.column_stack([nonzero, rows[nonzero]]).ravel()]
    return np.concatenate(pieces)


@leaf
def transform(result: Floats, vector: Floats, strips: Floats, size: int) -> int:
    """Map the first `size` entries, copy the rest, and return where the strips end. `result` is `WIDTH` longer."""
    at = 0
    for column in range(0, size, WIDTH):
        total, rows = load16(strips, at), int(load1(strips, at + WIDTH))
        at += WIDTH + 1
        for _ in range(rows):
            total += load1(vector, int(load1(strips, at))) * load16(strips, at + 1)
            at += WIDTH + 1
        store(result, column, total)
    for j in range(size, len(vector)):
        store(result, j, load1(vector, j))
    return at
