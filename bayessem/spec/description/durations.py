"""The units of time, and the options that are given in them."""

import re
from datetime import timedelta
from numbers import Real
from typing import NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, listing

SECONDS = {"millisecond": 0.001, "second": 1, "minute": 60, "hour": 3_600, "day": 86_400, "week": 604_800}
MONTHS = {"month": 1, "quarter": 3, "year": 12}
UNITS = (*SECONDS, *MONTHS)
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
# A bare "m" is left out, as it is a minute in some programs and a month in others.
_SHORT = {"ms": "millisecond", "s": "second", "sec": "second", "min": "minute", "h": "hour", "hr": "hour"}
_SHORT |= {"d": "day", "w": "week", "wk": "week", "mo": "month", "q": "quarter", "y": "year", "yr": "year"}


class Duration(NamedTuple):
    number: float
    unit: str

    def __str__(self) -> str:
        return f"{self.number:.10g} {self.unit}" + ("" if self.number == 1 else "s")

    def in_units_of(self, unit: str) -> float:
        for lengths in (SECONDS, MONTHS):
            if {unit, self.unit} <= lengths.keys():
                return self.number * lengths[self.unit] / lengths[unit]
        raise BayesSEMError(
            f"A step of {self} is no fixed number of {unit}s. Leave out time_unit=, or give time_step= in {unit}s."
        )


def duration_of(text: str) -> Duration | None:
    """Read "3h", "1.5 days" or "month"."""
    match = re.fullmatch(f"({_NUMBER})? ?([a-z]+)", text.strip().lower())
    unit = match and _unit_of(match[2])
    return Duration(float(match[1] or 1), unit) if match and unit else None


def _unit_of(word: str) -> str | None:
    units = _SHORT | {unit: unit for unit in UNITS}
    return units.get(word) or (units.get(word.removesuffix("s")) if len(word) > 2 else None)


def read_time_unit(value: object) -> str | None:
    unit = _unit_of(value.strip().lower()) if isinstance(value, str) else None
    if value is not None and unit is None:
        raise BayesSEMError(f"time_unit must be {listing(UNITS, len(UNITS), 'or')}, not {value!r}.")
    return unit


def read_time_step(value: object) -> float | str | None:
    """Return a number of the time's units, or a duration in words."""
    if value is None:
        return None
    if isinstance(value, timedelta | np.timedelta64):
        seconds = pd.Timedelta(value).total_seconds()
        whole_units = [unit for unit in ("second", "minute", "hour", "day") if seconds % SECONDS[unit] == 0]
        unit = whole_units[-1] if whole_units else "second"
        value = str(Duration(seconds / SECONDS[unit], unit))
    if isinstance(value, str) and re.fullmatch(_NUMBER, value.strip()):
        value = float(value)
    if isinstance(value, Real) and not isinstance(value, bool) and 0 < float(value) < np.inf:
        return float(value)
    if isinstance(value, str) and (duration := duration_of(value)) and 0 < duration.number < np.inf:
        return str(duration)
    raise BayesSEMError(
        f"time_step must be a positive number, or a duration such as '3h', '90min', 'day' or 'month', not {value!r}."
    )


def unit_of_step(step: float | str | None) -> str | None:
    duration = duration_of(step) if isinstance(step, str) else None
    return duration.unit if duration else None


def step_in_units(step: float | str | None, unit: str | None) -> float | None:
    if not isinstance(step, str):
        return step
    duration = duration_of(step)
    assert duration and unit
    return duration.in_units_of(unit)
