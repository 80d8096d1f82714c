"""The column of times to numbers in one unit, and back.

Dates are counted from the earliest. Days and longer units follow the local clock, so that an evening diary stays daily
when daylight saving begins. Shorter units count the time that really passed.
"""

from collections.abc import Iterator
from datetime import datetime, timezone
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.columns import labels_in, numbers_in
from bayessem.data.dates import Dates, dates_in, durations_in
from bayessem.spec.description.durations import MONTHS, SECONDS, unit_of_step
from bayessem.spec.description.options import Design, Options


class Times(NamedTuple):
    """Each array has all the frame's rows."""

    values: Floats  # NaN also where the column of `restart` has no value
    days: Floats | None  # with `restart`, a code for each of its values
    unit: str | None
    origin: str | None  # of dates, in ISO's notation

    @property
    def notes(self) -> Iterator[str]:
        if self.origin:
            yield f"Time is counted in {self.unit}s from {self.origin.removesuffix(' 00:00:00')}."


def read_times(column: pd.Series, restarts: pd.Series | None, options: Options, origin: str | None = None) -> Times:
    """New rows are counted from the `origin` of the fitted ones."""
    unit, dates = options.time_unit or unit_of_step(options.time_step), None
    durations = durations_in(column)
    if durations is not None:
        unit = _checked_unit(unit, "hour", options)
        values = (durations / _length_of(unit, options)).to_numpy(float, na_value=np.nan)
    elif (dates := dates_in(column)) is not None:
        unit = _checked_unit(unit, _natural_unit(dates.local.dropna()), options)
        values, origin = _since_origin(dates, unit, origin, options)
    else:
        if unit and not options.time_unit:
            raise BayesSEMError(
                f"time_step is {options.time_step}, but '{options.time}' holds plain numbers. Say what they count, as "
                f"in time_unit='{unit}', or give time_step= as a number."
            )
        values = numbers_in(column, "Correct it, or list it in na_values.")
    origin = None if dates is None else origin
    if restarts is None:
        return Times(values, None, unit, origin)
    codes = _days_in_order(restarts) if options.restart != options.time else _calendar_days(dates, options)
    return Times(np.where(codes < 0, np.nan, values), codes.astype(float), unit, origin)


def _checked_unit(given: str | None, natural: str, options: Options) -> str:
    if given is None and options.time_step:
        raise BayesSEMError(
            f"'{options.time}' holds dates or times, so time_step={options.time_step:g} needs a unit. "
            f"Write it as in time_step='{options.time_step:g} {natural}s'."
        )
    return given or natural


def _natural_unit(local: pd.Series) -> str:
    if (local - local.dt.normalize()).nunique() > 1:
        return "hour"
    if not _are_monthly(local):
        return "day"
    return "month" if local.dt.month.nunique() > 1 else "year"


def _are_monthly(local: pd.Series) -> bool:
    """Whether all dates are the same day of their months, which may be the last."""
    return bool(local.dt.day.nunique() == 1 or local.dt.is_month_end.all())


def _length_of(unit: str, options: Options) -> pd.Timedelta:
    if unit in MONTHS:
        raise BayesSEMError(f"'{options.time}' holds durations, and a {unit} has no fixed length. Count them in days.")
    return pd.Timedelta(seconds=SECONDS[unit])


def _since_origin(dates: Dates, unit: str, origin: str | None, options: Options) -> tuple[Floats, str | None]:
    local = moments = dates.local
    if not local.count():
        return np.full(len(local), np.nan), origin
    has_zone = dates.offsets is not None and SECONDS.get(unit, np.inf) < SECONDS["day"]
    if has_zone:
        moments = (local - dates.offsets).dt.tz_localize("UTC")
    if origin is None:
        first = int(moments.argmin())
        zone = timezone(dates.offsets.iloc[first]) if has_zone and dates.offsets is not None else None
        origin = str(local.iloc[first].tz_localize(zone))
    start = pd.Timestamp(origin)
    if has_zone != (start.tz is not None):
        raise BayesSEMError(
            f"'{options.time}' has a time zone in the new rows or the fitted ones alone. Make them alike."
        )
    if unit in MONTHS:
        months = _in_months(pd.concat([pd.Series([start]), local]))
        return (months[1:] - months[0]) / MONTHS[unit], origin
    return ((moments - start) / _length_of(unit, options)).to_numpy(float, na_value=np.nan), origin


def _in_months(local: pd.Series) -> Floats:
    parts = 0 if _are_monthly(local.dropna()) else (local.dt.day - 1) / local.dt.days_in_month
    return np.asarray(12 * local.dt.year + local.dt.month + parts, dtype=float)


def _days_in_order(column: pd.Series) -> Any:
    """A forecast continues the last day. Words have the order in which they first appear."""
    codes = labels_in(column).codes
    is_text = pd.api.types.is_string_dtype(column) or pd.api.types.is_object_dtype(column)
    return codes if is_text else np.where(codes < 0, -1, pd.factorize(column, sort=True)[0])


def _calendar_days(dates: Dates | None, options: Options) -> Any:
    if dates is None:
        raise BayesSEMError(
            f"restart=True starts each calendar day anew, but '{options.time}' holds no dates. Name the column of "
            "days, as in restart='day'."
        )
    return pd.factorize(dates.local.dt.normalize(), sort=True)[0]


def as_recorded(times: Floats, design: Design) -> Any:
    """Return dates if the model's data had them, and otherwise numbers."""
    if design.time_origin is None or design.time_unit is None:
        return times.astype(int) if (times == np.rint(times)).all() else times
    start = pd.Timestamp(design.time_origin)
    if design.time_unit in SECONDS:
        return start + pd.to_timedelta(np.rint(times * SECONDS[design.time_unit] * 1e6), unit="us")
    months, places = np.unique(np.rint(times * MONTHS[design.time_unit]), return_inverse=True)
    if months[-1] / 12 + start.year > datetime.max.year:
        raise BayesSEMError(f"So many occasions would run past the year {datetime.max.year}. Count the time by number.")
    day = {"day": 31} if start.is_month_end else {}  # which pandas cuts to each month's last
    return pd.DatetimeIndex([start + pd.DateOffset(months=int(count), **day) for count in months])[places]
