"""The times of simulated rows."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, whole_number
from bayessem.data.new_clusters import CLUSTER_SIZES
from bayessem.data.occasions import DAY, series_of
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
    if not (others or options.cluster):
        return in_a_day, None
    days, *outer = others or CLUSTER_SIZES[:1]
    return in_a_day, [in_a_day * whole_number("cluster_size", days, 1), *outer]


def with_new_times(cases: Cases, options: Options, design: Design, keeps_times: bool, in_a_day: int | None) -> Cases:
    """Number the new rows' series. Rows that are borrowed as whole series keep their times, and so their gaps.

    Other rows follow each other step by step, from the data's first time or else from one step after 0.
    """
    columns = dict(zip(cases.columns, cases.values.T, strict=True))
    if not (keeps_times and TIME in columns):
        places = _places_in(series_of(replace(cases, columns=())))
        if options.restart:
            usual = int(columns[OCCASION].max()) + 1 if OCCASION in columns else OCCASIONS_IN_A_DAY
            columns[DAY], places = np.divmod(places, in_a_day or usual)
        first = columns[TIME].min() if TIME in columns else 0 if design.time_origin else design.time_step
        columns[OCCASION], columns[TIME] = places, first + design.time_step * places
        if options.restart == options.time:
            columns[TIME] = _on_their_days(design.time_step * places, columns[DAY], design)
        trends = {options.restart: columns.get(DAY, places) + 1, options.time: columns[TIME]}
        for name, trend in trends.items():
            columns |= {column: trend for column in (name, coefficient_column(name or "")) if column in columns}
    columns[SERIES] = series_of(_with_columns(cases, columns))
    return _with_columns(cases, columns)


def time_columns(cases: Cases, options: Options, design: Design) -> dict[str, Any]:
    """Return the times, and any days, as a user would have them."""
    columns = {}
    if options.restart and options.restart not in cases.columns:
        columns[options.restart] = cases.take([DAY])[:, 0].astype(int) + 1
    return columns | {str(options.time): as_recorded(cases.take([TIME])[:, 0], design)}


def _with_columns(cases: Cases, columns: dict[str, Floats]) -> Cases:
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
