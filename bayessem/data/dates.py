"""A column of dates and times, however it is stored, to what a clock showed and its offset from UTC."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api import types

from bayessem.common.errors import BayesSEMError
from bayessem.data.columns import place_of, refuse_first

_YEAR_LAST = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4}),?"
_SHORT_YEAR = r"\d{1,2}[./-]\d{1,2}[./-]\d{1,2}\b"
_OFFSET = r"(?<=\d) ?(Z|UTC|GMT|[-+]\d\d(?::?\d\d)?)$"
_QUARTER = r"^(\d{4})[- ]?[Qq]([1-4])$"
_CLOCK = r"\d{1,4}:\d\d(?::\d\d(?:\.\d+)?)?"
_COMPACT = r"(?:19|20)\d\d(?:0[1-9]|1[0-2])(?:[0-3]\d)?"  # 20240131, or 202401


class Dates(NamedTuple):
    local: pd.Series  # with no time zone
    offsets: pd.Series | None  # from UTC, where the column says


def dates_in(column: pd.Series) -> Dates | None:
    """Return None if the column holds numbers."""
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if types.is_datetime64_any_dtype(column.dtype):
        if column.dt.tz is None:
            return Dates(column, None)
        local = column.dt.tz_localize(None)
        return Dates(local, local - column.dt.tz_convert(None))
    numbers = column if types.is_numeric_dtype(column.dtype) else pd.to_numeric(column.astype(str), errors="coerce")
    if 2 * numbers.count() >= column.count():
        return _from_compact_numbers(numbers) if numbers.count() == column.count() else None
    return _from_text(column)


def durations_in(column: pd.Series) -> pd.Series | None:
    """Return elapsed times, or times of day such as 09:30 as the time since midnight."""
    if types.is_timedelta64_dtype(column.dtype) or types.infer_dtype(column) == "timedelta":
        return pd.to_timedelta(column)
    if types.is_numeric_dtype(column.dtype) or not column.count():
        return None
    if not re.fullmatch(_CLOCK, str(column.dropna().iloc[0])):
        return None
    durations = pd.to_timedelta(column.astype(str).str.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True), errors="coerce")
    _refuse_unread(column, durations, "time such as 14:30")
    return durations


def _from_compact_numbers(numbers: pd.Series) -> Dates | None:
    """As a plain number, 20240201 would lie 70 steps after the day before it."""
    known = numbers.dropna()
    if known.empty or not known.between(190_001, 20_991_231).all() or (known % 1).any():
        return None
    text = numbers.astype("Int64").astype(str)
    if not text.dropna().str.fullmatch(_COMPACT).all():
        return None
    local = pd.to_datetime(text, format="%Y%m%d" if known.max() > 1e7 else "%Y%m", errors="coerce")
    return Dates(local, None) if local.count() == len(known) else None


def _from_text(column: pd.Series) -> Dates:
    text = _with_year_first(column, column.astype(str))
    text = text.str.replace(_QUARTER, lambda match: f"{match[1]}-{3 * int(match[2]) - 2:02}", regex=True)
    offsets = text.where(text.str.contains(":")).str.extract(_OFFSET)[0]
    text = text.mask(offsets.notna(), text.str.replace(_OFFSET, "", regex=True))
    text = text.where(text.str.contains(r"\d{4}\D|\D\d{4}"))  # pandas would fill in today's year, and reads "now"
    local = pd.to_datetime(text, format="ISO8601", errors="coerce")
    in_words = local.isna() & text.str.contains("[A-Za-z]{2}")  # with a month's name, or with AM and PM
    if in_words.any():
        local = local.fillna(pd.to_datetime(text[in_words], format="mixed", errors="coerce").reindex(text.index))
    _refuse_unread(column, local, "number, and no date such as 2024-01-31 or 2024-01-31 14:30")
    if offsets.isna().all():
        return Dates(local, None)
    lacks_offset = (offsets.isna() & local.notna()).to_numpy()
    refuse_first(column, lacks_offset, "with no time zone, while other rows have one", "Give all rows one, or none.")
    return Dates(local, pd.to_timedelta(offsets.map(_offset_of, na_action="ignore")))


def _offset_of(text: str) -> pd.Timedelta:
    digits = text[1:].replace(":", "").ljust(4, "0") if text[0] in "+-" else "0000"
    return pd.Timedelta(hours=int(digits[:2]), minutes=int(digits[2:])) * (-1 if text[0] == "-" else 1)


def _with_year_first(column: pd.Series, text: pd.Series) -> pd.Series:
    """Rewrite 31/01/2024 and 01/31/2024 in ISO's order, if a day past the 12th shows which is the month."""
    problem, advice = "where any part could be the year", "Write dates as 2024-01-31."
    refuse_first(column, text.str.match(_SHORT_YEAR).to_numpy(bool), problem, advice)
    parts = text.str.extract(_YEAR_LAST).astype(float)
    if not parts[0].count():
        return text
    is_day_first, is_month_first = (parts[0] > 12).any(), (parts[1] > 12).any()
    if is_day_first == is_month_first:
        place = int(np.argmax(parts[0].notna() & (parts[0] != parts[1])))
        raise BayesSEMError(
            f"Column '{column.name}' has '{column.iloc[place]}' in {place_of(column, column.index[place])}, and its "
            "dates do not show whether the day or the month comes first. Write them as 2024-01-31, or convert them "
            "with pd.to_datetime(..., dayfirst=True) or dayfirst=False."
        )
    return text.str.replace(_YEAR_LAST, r"\3-\2-\1" if is_day_first else r"\3-\1-\2", regex=True)


def _refuse_unread(column: pd.Series, read: pd.Series, expected: str) -> None:
    unread = (read.isna() & column.notna()).to_numpy()
    refuse_first(column, unread, f"which is no {expected}", "Correct it, or list it in na_values.")
