"""The column of times, to each row's series and its occasion in that series."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted
from bayessem.data.sample import OCCASION, SERIES, TIME, Cases
from bayessem.spec.description.options import Options

MAX_OCCASIONS = 5_000_000  # of all series, the absent ones included
ROUNDING = 1e-6  # in steps
FEWEST_NEIGHBOURS = 0.02  # as a share of the intervals; with fewer of one step, that step is not the design's


def with_occasions(groups: Sequence[Cases], times: Floats, options: Options) -> tuple[list[Cases], float, list[str]]:
    """Add three columns to each group. Return the groups, the step and the notes. `times` has all the frame's rows."""
    series = [series_of(cases) for cases in groups]
    elapsed = [_since_first(times[cases.positions], codes) for cases, codes in zip(groups, series, strict=True)]
    step = options.time_step or _step_of(np.concatenate([*map(_intervals, elapsed, series)]), options)
    occasions = [np.rint(time / step) for time in elapsed]
    timed = []
    for cases, codes, occasion in zip(groups, series, occasions, strict=True):
        _refuse_repeats(cases, codes, occasion, step, options)
        values = np.column_stack([cases.values, times[cases.positions], codes, occasion])
        timed.append(replace(cases, columns=(*cases.columns, TIME, SERIES, OCCASION), values=values))

    length = sum(pd.Series(o).groupby(codes).max().add(1).sum() for o, codes in zip(occasions, series, strict=True))
    if length > MAX_OCCASIONS:
        raise BayesSEMError(
            f"In steps of {step:g}, '{options.time}' spans {length:,.0f} occasions, and the limit is "
            f"{MAX_OCCASIONS:,}. Give a longer time_step=, or check the column for a stray value."
        )
    moves = np.abs(np.concatenate(occasions) * step - np.concatenate(elapsed))
    return timed, step, [*_notes(step, int(length) - len(moves), moves, options)]


def series_of(cases: Cases) -> Floats:
    """Each cluster of level 2 has a series. With no clusters, the group has one."""
    return np.zeros(cases.n) if cases.clusters is None else cases.at_level(2).codes.astype(float)


def _since_first(times: Floats, series: Floats) -> Floats:
    return times - pd.Series(times).groupby(series).transform("min").to_numpy()


def _intervals(times: Floats, series: Floats) -> Floats:
    """Return the times between neighbouring rows of a series."""
    order = np.lexsort([times, series])
    return np.diff(times[order])[np.diff(series[order]) == 0]


def _step_of(intervals: Floats, options: Options) -> float:
    """Return the shortest interval, if it is common and all others are multiples of it."""
    intervals = intervals[intervals > 0]
    if not len(intervals):
        raise BayesSEMError(
            f"No series has two different values of '{options.time}', so nothing shows what carries over. "
            "Check time= and cluster=."
        )
    step = float(f"{intervals.min():.10g}")
    in_steps = intervals / step
    is_grid = np.abs(in_steps - np.rint(in_steps)).max() < ROUNDING * in_steps.max()
    if not is_grid or np.mean(np.rint(in_steps) == 1) < FEWEST_NEIGHBOURS:
        low, median, high = np.quantile(intervals, [0, 0.5, 1])
        raise BayesSEMError(
            f"The intervals in '{options.time}' are unequal, from {low:g} to {high:g} with a median of {median:g}. "
            "Say how long one lag is with time_step=, which moves each time to the nearest step. "
            "Or use continuous time, as in 'change(y) ~ y'."
        )
    return step


def _refuse_repeats(cases: Cases, series: Floats, occasions: Floats, step: float, options: Options) -> None:
    repeats = np.flatnonzero(pd.DataFrame({"series": series, "occasion": occasions}).duplicated())
    if not len(repeats):
        return
    row = repeats[0]
    first = np.flatnonzero((series == series[row]) & (occasions == occasions[row]))[0]
    if options.time_step:
        advice = "Give a shorter time_step=, or use continuous time, as in 'change(y) ~ y'."
    elif options.cluster:
        advice = "Remove one, or give a time that runs on over the days."
    else:
        advice = "If they are of different persons, name their column with cluster=."
    raise BayesSEMError(
        f"Rows {cases.index[first]} and {cases.index[row]} are of one series, and fall in the same step of {step:g} "
        f"in '{options.time}', as {counted(len(repeats), 'row')} in all. {advice}"
    )


def _notes(step: float, absent: int, moves: Floats, options: Options) -> Iterator[str]:
    yield f"One lag is a step of {step:g} in '{options.time}'."
    if moves.max() > ROUNDING * step:
        yield f"Times moved to the nearest step, by {moves.mean():.2g} on average and {moves.max():.2g} at most."
    if absent:
        yield f"Took {counted(absent, 'absent occasion')} as missing at random."
