"""The rows of a hidden Markov chain, with one for each absent occasion too."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import OCCASION, SERIES, Cases
from bayessem.data.timeline import Timeline


def with_absent_steps(rows: Cases, timeline: Timeline, covariates: Sequence[str]) -> Cases:
    """Return a row for each slot, in their order. An absent occasion has covariates, and nothing else."""
    values = np.full((len(timeline.rows), len(rows.columns)), np.nan)
    values[timeline.slots] = rows.values
    for name in (*covariates, SERIES, OCCASION):
        values[:, rows.columns.index(name)] = in_all_slots(rows.take([name])[:, 0], timeline)
    values[:, rows.columns.index(OCCASION)] = values[:, rows.columns.index(OCCASION)].round()
    return Cases(rows.columns, values, pd.RangeIndex(len(values)))


def in_all_slots(by_row: Floats, timeline: Timeline) -> Floats:
    """Fill each gap along the line between its ends, which is exact for the time and for what does not change.

    The rows are on the last axis.
    """
    is_recorded, slots = timeline.rows >= 0, np.arange(len(timeline.rows))
    before = np.maximum.accumulate(np.where(is_recorded, slots, 0))
    after = np.minimum.accumulate(np.where(is_recorded, slots, slots[-1])[::-1])[::-1]
    low, high = by_row[..., timeline.rows[before]], by_row[..., timeline.rows[after]]
    return np.asarray(low + (high - low) * (slots - before) / np.maximum(after - before, 1))
