"""The times of simulated rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, whole_number
from bayessem.data.intervals import intervals_after
from bayessem.data.new_clusters import CLUSTER_SIZES
from bayessem.data.occasions import DAY, persons_of, series_of
from bayessem.data.sample import OCCASION, SERIES, TIME, Cases
from bayessem.data.times import as_recorded
from bayessem.spec.description.durations import Duration
from bayessem.spec.description.options import Design, Options
from bayessem.syntax.moderation import coefficient_column

OCCASIONS_IN_A_DAY = 5


def days_and_clusters(cluster_size: Any, options: Options) -> tuple[int | None, Any]:
    """With `restart`, return the first size, which is a day's occasions, and the rest. The second counts days."""
    if not options.restart or cluster_size is None:
        return None, cluster_size
    in_a_day, *others = cluster_size if isinstance(cluster_size, list | tuple) and cluster_size else [cluster_size]
    in_a_day = whole_number("cluster_size", in_a_day, 1)
    if not (others or options.cluster or options.sampling_cluster):
        return in_a_day, None
    days, *outer = others or CLUSTER_SIZES[:1]
    return in_a_day, [in_a_day * whole_number("cluster_size", days, 1), *outer]


def new_intervals(data: Cases | None, design: Design, n: int, rng: np.random.Generator) -> Floats:
    """Return the time that passes before each of n rows. In continuous time it is drawn from the data's intervals."""
    intervals = intervals_after(data) if data and design.short_interval else np.empty(0)
    known = intervals[~np.isnan(intervals)]
    return rng.choice(known, n) if len(known) else np.full(n, design.time_step)


def with_kept_times(cases: Cases) -> Cases:
    """Rows that are borrowed as whole series keep their times, and so their gaps. Each copy is a series of its own."""
    return _with_columns(cases, {SERIES: series_of(cases)})


def with_new_times(cases: Cases, options: Options, design: Design, intervals: Floats, in_a_day: int | None) -> Cases:
    """Let each series' rows follow each other, from the data's first time or else from one step after 0."""
    columns = {}
    if options.restart:
        usual = int(cases.take([OCCASION]).max()) + 1 if OCCASION in cases.columns else OCCASIONS_IN_A_DAY
        columns[DAY] = _places_in(persons_of(cases)) // (in_a_day or usual)
    series = series_of(_with_columns(cases, columns))
    places = _places_in(series)
    elapsed = pd.Series(np.where(places > 0, intervals, 0.0)).groupby(series).cumsum().to_numpy()
    if options.restart == options.time:
        times = _on_their_days(elapsed, columns[DAY], design)
    elif TIME in cases.columns:
        times = cases.take([TIME]).min() + elapsed
    else:
        times = elapsed if design.time_origin else design.time_step + elapsed
    trends = {options.restart: columns[DAY] + 1} if options.restart else {}
    for name, trend in (trends | {str(options.time): times}).items():
        columns |= {column: trend for column in (name, coefficient_column(name)) if column in cases.columns}
    follows_time = {options.restart: columns.get(DAY), options.time: times}
    crossed = tuple(
        pd.Categorical(follows_time[name]) if name in follows_time else labels
        for name, labels in zip(options.crossed, cases.crossed, strict=True)
    )
    return _with_columns(replace(cases, crossed=crossed), columns | {TIME: times, SERIES: series, OCCASION: places})


def time_columns(cases: Cases, options: Options, design: Design) -> dict[str, Any]:
    """Return the times, and any days, as a user would have them."""
    columns = {}
    if options.restart and options.restart not in cases.columns:
        columns[options.restart] = cases.take([DAY])[:, 0].astype(int) + 1
    return columns | {str(options.time): as_recorded(cases.take([TIME])[:, 0], design)}


def _with_columns(cases: Cases, changed: dict[str, Floats]) -> Cases:
    if not changed:
        return cases
    columns = dict(zip(cases.columns, cases.values.T, strict=True)) | changed
    return replace(cases, columns=tuple(columns), values=np.column_stack([*columns.values()]))


def _places_in(series: Floats) -> Floats:
    return pd.Series(series).groupby(series).cumcount().to_numpy(float)


def _on_their_days(since_midnight: Floats, days: Floats, design: Design) -> Floats:
    """Where calendar days divide the series, each begins at midnight."""
    assert design.time_unit and design.time_origin
    day, origin = Duration(1, "day").in_units_of(design.time_unit), pd.Timestamp(design.time_origin)
    if since_midnight.max() >= day:
        raise BayesSEMError("So many occasions do not fit in a day. Give a smaller cluster_size or time_step.")
    return day * (days - (origin - origin.normalize()) / pd.Timedelta(days=1)) + since_midnight
