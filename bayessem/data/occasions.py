"""The column of times, to each row's series and its occasion in that series."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted
from bayessem.data.sample import OCCASION, SERIES, TIME, Cases
from bayessem.data.timeline import Timeline
from bayessem.spec.description.durations import Duration, step_in_units
from bayessem.spec.description.options import Options

DAY = "day()"  # with `restart`, the column of codes for its values
MAX_OCCASIONS = 5_000_000  # of all series, the absent ones included
ROUNDING, JITTER = 1e-6, 0.1  # in steps; how far a time may be from a step that was not given
FEWEST_NEIGHBOURS = 0.02  # as a share of the intervals; with fewer of one step, that step is not the design's
LONG_GAP = 50  # occasions
_COUNTS_PROMPTS = re.compile(r"beep|prompt|signal|notif|^ping", re.IGNORECASE)


def with_days(cases: Cases, days: Floats | None) -> Cases:
    """`days` has all the frame's rows."""
    if days is None:
        return cases
    return replace(cases, columns=(*cases.columns, DAY), values=np.column_stack([cases.values, days[cases.positions]]))


def with_occasions(groups: Sequence[Cases], times: Floats, options: Options) -> tuple[list[Cases], float, list[str]]:
    """Add three columns to each group. Return the groups, the step and the notes. `times` has all the frame's rows."""
    series = [series_of(cases) for cases in groups]
    elapsed = [_since_first(times[cases.positions], codes) for cases, codes in zip(groups, series, strict=True)]
    intervals = np.concatenate([*map(_intervals, elapsed, series)])
    step = step_in_units(options.time_step, options.time_unit) or _step_of(intervals, np.concatenate(elapsed), options)
    occasions = [np.rint(time / step) for time in elapsed]
    length = sum(pd.Series(o).groupby(codes).max().add(1).sum() for o, codes in zip(occasions, series, strict=True))
    if length > MAX_OCCASIONS:
        raise BayesSEMError(
            f"In steps of {_in_words(step, options)}, '{options.time}' spans {length:,.0f} occasions, and the limit is "
            f"{MAX_OCCASIONS:,}. Give a longer time_step=, or check the column for a stray value."
        )
    timed = []
    for cases, codes, occasion in zip(groups, series, occasions, strict=True):
        _refuse_repeats(cases, codes, occasion, step, options)
        values = np.column_stack([cases.values, times[cases.positions], codes, occasion])
        timed.append(replace(cases, columns=(*cases.columns, TIME, SERIES, OCCASION), values=values))
    moves = np.abs(np.concatenate(occasions) * step - np.concatenate(elapsed))
    return timed, step, [*_notes_on_step(step, moves, options), *_notes_on_gaps(timed, options)]


def persons_of(cases: Cases) -> Floats:
    """Return each row's cluster of level 2. With no clusters, the group is one person."""
    return np.zeros(cases.n) if cases.clusters is None else cases.at_level(2).codes.astype(float)


def series_of(cases: Cases) -> Floats:
    """Each person has a series, or with `restart` one for each day."""
    persons = persons_of(cases)
    if DAY not in cases.columns:
        return persons
    days = cases.take([DAY])[:, 0]
    return np.unique(persons * (days.max(initial=0) + 1) + days, return_inverse=True)[1].astype(float)


def _since_first(times: Floats, series: Floats) -> Floats:
    return times - pd.Series(times).groupby(series).transform("min").to_numpy()


def _intervals(times: Floats, series: Floats) -> Floats:
    """Return the times between neighbouring rows of a series."""
    order = np.lexsort([times, series])
    return np.diff(times[order])[np.diff(series[order]) == 0]


def _in_words(length: float, options: Options) -> str:
    rounded = float(f"{length:.6g}")
    return str(Duration(rounded, options.time_unit)) if options.time_unit else f"{rounded:g}"


def _step_of(intervals: Floats, elapsed: Floats, options: Options) -> float:
    """Return about the shortest interval, if it is common and all times lie near its multiples.

    Times may be a little off, as time stamps are, or months written as fractions of a year. The step is then the
    roundest number that will do.
    """
    intervals = intervals[intervals > 0]
    if not len(intervals):
        options_to_check = "time=, cluster= and restart=" if options.restart else "time= and cluster="
        raise BayesSEMError(
            f"No series has two different values of '{options.time}', so nothing shows what carries over. "
            f"Check {options_to_check}."
        )
    shortest = intervals[intervals < 1.5 * intervals.min()]
    if len(shortest) >= FEWEST_NEIGHBOURS * len(intervals):
        step = intervals.sum() / np.rint(intervals / shortest.mean()).sum()
        for tolerance in (ROUNDING, JITTER):
            for rounded in (float(f"{step:.{digits}g}") for digits in (1, 2, 3, 4, 6, 8, 15)):
                if np.abs(elapsed / rounded - np.rint(elapsed / rounded)).max() < tolerance:
                    return rounded
    low, median, high = np.quantile(intervals, [0, 0.5, 1])
    example = float(f"{median:.2g}")
    raise BayesSEMError(
        f"The intervals in '{options.time}' are unequal, from {low:.3g} to {_in_words(high, options)} with a median of "
        f"{median:.3g}. Say how long one lag is, as in "
        f"time_step={repr(_in_words(example, options)) if options.time_unit else f'{example:g}'}, which moves each "
        "time to the nearest step. Or use continuous time, as in 'change(y) ~ y'."
    )


def _refuse_repeats(cases: Cases, series: Floats, occasions: Floats, step: float, options: Options) -> None:
    repeats = np.flatnonzero(pd.DataFrame({"series": series, "occasion": occasions}).duplicated())
    if not len(repeats):
        return
    row = repeats[0]
    first = np.flatnonzero((series == series[row]) & (occasions == occasions[row]))[0]
    advice = ["Remove one if it is a duplicate."]
    if not (options.cluster or options.sampling_cluster):
        advice.append("If they are of different persons, name their column with cluster=.")
    if options.time_step:
        advice.append("Otherwise give a shorter time_step=, or use continuous time, as in 'change(y) ~ y'.")
    elif not options.restart:
        advice.append("If the time begins again each day, name the column of days with restart=.")
    raise BayesSEMError(
        f"Rows {cases.index[first]} and {cases.index[row]} are of one series, and fall in the same step of "
        f"{_in_words(step, options)} in '{options.time}', as {counted(len(repeats), 'row')} in all. {' '.join(advice)}"
    )


def _notes_on_step(step: float, moves: Floats, options: Options) -> Iterator[str]:
    yield f"One lag is a step of {_in_words(step, options)} in '{options.time}'."
    if moves.max(initial=0) > ROUNDING * step:
        most = _in_words(float(f"{moves.max():.2g}"), options)
        yield f"Times moved to the nearest step, by {moves.mean():.2g} on average and {most} at most."


def _notes_on_gaps(groups: Sequence[Cases], options: Options) -> Iterator[str]:
    absent, longest, last_row = 0, 0, None
    for cases in (cases for cases in groups if cases.n):
        slots = Timeline.of(cases).slots
        order = np.argsort(slots)
        gaps = np.diff(slots[order], append=slots.max() + 1) - 1
        absent += int(gaps.sum())
        if gaps.max() > longest:
            longest, last_row = int(gaps.max()), cases.index[order[gaps.argmax()]]
    if absent:
        yield f"Took {counted(absent, 'absent occasion')} as missing at random."
    if longest >= LONG_GAP and longest > absent / 2:
        yield f"Of these, {longest:,} follow row {last_row}. Check '{options.time}' there for a stray value."
    if _COUNTS_PROMPTS.search(options.time or "") and not (options.restart or options.time_unit):
        yield (
            f"If '{options.time}' counts on through the nights, each morning follows the evening by one step, which "
            "biases the lagged effects. Name the column of days with restart=, or give the clock's time."
        )
