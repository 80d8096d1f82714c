"""The log-density of all a person's segments of one shape, from their moments.

Put the data of n such segments in the rows of X, and let R be triangular with R'R = X'X. The residuals are linear in
a row, so their sum of squares is the same over the few rows of R as over the many of X:

    log L = -(n Σ (log 2π + log v) + Σ r(R)² / v) / 2.

The filter runs through the shape once, on a tape, with a column for each row of R.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.timeline import Indices
from bayessem.likelihoods.general.program import Program
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.series.linear_filter import Column, LinearFilter, log_determinant, sum_of_squares
from bayessem.likelihoods.series.segments import Segments, Shape
from bayessem.spec.traversal.polynomials import Monomial

type Entry = tuple[int, Monomial]  # of a row of X: an offset, and an entry of the filter's column there


def entries_of(shape: Shape, linear: LinearFilter) -> list[Entry]:
    """The number 1 comes first, and serves all occasions. The other rows of R then have no means to take off."""
    entries = ((offset, monomial) for offset, name in shape.cells for monomial in linear.deviations[name].terms)
    return [(0, ()), *dict.fromkeys(entry for entry in entries if entry[1])]


def pooled_program(variables: Variables, segments: Segments, shapes: Sequence[Shape], parents: Indices) -> Program:
    """A unit is one of these parents, which are in order, with all its segments of these shapes."""
    recorder = Recorder(variables.table, len(parents))
    linear, deviance = LinearFilter(variables, recorder), 0.0
    for shape in shapes:
        entries, starts = entries_of(shape, linear), segments.starts[shape.segments]
        data = [segments.slots.values[monomial][starts + offset] for offset, monomial in entries[1:]]
        units = np.searchsorted(parents, segments.parents[shape.segments])
        counts = np.bincount(units, minlength=len(parents))
        roots = roots_by_unit(np.column_stack([np.ones(len(units)), *data])[np.argsort(units, kind="stable")], counts)
        rows = [dict(zip(entries, map(recorder.column, row), strict=True)) for row in roots.transpose(1, 2, 0)]
        deviance += _deviance(linear, shape, rows, recorder.column(counts))
    return recorder.compiled(deviance * -0.5, [], [])


def roots_by_unit(rows: Floats, counts: Indices) -> Floats:
    """Return each unit's R, for rows in the units' order. Units with like numbers of rows are factored together."""
    roots = np.zeros((len(counts), min(counts.max(), rows.shape[1]), rows.shape[1]))
    firsts, magnitudes = np.cumsum(counts) - counts, np.frexp(counts)[1]
    with_zeros = np.vstack([rows, np.zeros(rows.shape[1])])
    for magnitude in np.unique(magnitudes[counts > 0]):
        units = np.flatnonzero(magnitudes == magnitude)
        places = np.arange(counts[units].max())
        stacked = with_zeros[np.where(places < counts[units, None], firsts[units, None] + places, -1)]
        roots[units, : len(places)] = np.linalg.qr(stacked, mode="r")
    return roots


def _deviance(linear: LinearFilter, shape: Shape, rows: Sequence[dict[Entry, Any]], count: Any) -> Any:
    """The rows before an anchor replace whatever state they start from, and their own density does not count."""
    state = linear.stationary_state(len(rows)) if shape.is_first else linear.known_state(len(rows))
    innovations = []
    for offset in range(min([0, *(cell.offset for cell in shape.cells)]), shape.length):
        is_seen = {cell.name: 1.0 for cell in shape.cells if cell.offset == offset}
        monomials = [monomial for name in is_seen for monomial in linear.deviations[name].terms if monomial]
        columns: list[Column] = [{(): row[0, ()]} | {m: row[offset, m] for m in monomials} for row in rows]
        of_occasion, state = linear.occasion(state, columns, is_seen)
        if offset >= 0:
            innovations += of_occasion
    return log_determinant(innovations) * count + sum_of_squares(innovations)
