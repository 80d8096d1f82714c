"""The column of times, to each row's place in a series in continuous time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted
from bayessem.data.occasions import series_of
from bayessem.data.sample import OCCASION, SERIES, TIME, Cases
from bayessem.spec.description.options import Design, Options

INTERVAL = "interval()"


def with_exact_times(
    groups: Sequence[Cases], design: Design, times: Floats, options: Options
) -> tuple[list[Cases], Design, list[str]]:
    """Add the three columns of a series. No time moves, and no occasion is absent. `times` has all the frame's rows."""
    timed = [in_order(cases, times[cases.positions]) for cases in groups]
    intervals = np.concatenate([intervals_after(cases) for cases in timed])
    ties, intervals = int((intervals == 0).sum()), intervals[intervals > 0]
    if not len(intervals):
        raise BayesSEMError(
            f"No series has two different values of '{options.time}', so nothing shows a change. "
            "Check time= and cluster=."
        )
    low, short, median, high = np.quantile(intervals, [0, 0.25, 0.5, 1]).tolist()
    notes = [
        f"The drift and the diffusion are for one {options.time_unit or 'unit'} of '{options.time}'. "
        f"Intervals run from {low:.3g} to {high:.3g}, with a median of {median:.3g}."
    ]
    if ties:
        notes.append(f"Took {counted(ties, 'row')} with the time of another as a second measurement of the same state.")
    return timed, replace(design, time_step=median, short_interval=short), notes


def intervals_after(cases: Cases) -> Floats:
    """Return the time from each row to the next of its series, or NaN after the last."""
    times, series, occasions = cases.take([TIME, SERIES, OCCASION]).T
    order = np.lexsort([occasions, series])
    intervals = np.full(cases.n, np.nan)
    intervals[order[:-1]] = np.where(np.diff(series[order]) == 0, np.diff(times[order]), np.nan)
    return intervals


def with_intervals(cases: Cases) -> Cases:
    values = np.column_stack([cases.values, intervals_after(cases)])
    return replace(cases, columns=(*cases.columns, INTERVAL), values=values)


def in_order(cases: Cases, times: Floats) -> Cases:
    series = series_of(cases)
    places = pd.Series(times).groupby(series).rank(method="first").to_numpy() - 1
    values = np.column_stack([cases.values, times, series, places])
    return replace(cases, columns=(*cases.columns, TIME, SERIES, OCCASION), values=values)
