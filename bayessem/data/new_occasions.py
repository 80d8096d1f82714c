"""The times of simulated rows."""

from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.occasions import series_of
from bayessem.data.sample import OCCASION, SERIES, TIME, Cases
from bayessem.syntax.moderation import coefficient_column


def with_new_times(cases: Cases, time: str, step: float, keeps_times: bool) -> Cases:
    """Number the new rows' series. Rows that are borrowed as whole series keep their times, and so their gaps.

    Other rows follow each other step by step, from the data's first time or else from one step after 0.
    """
    columns = dict(zip(cases.columns, cases.values.T, strict=True))
    columns[SERIES] = series_of(cases)
    if not (keeps_times and TIME in columns):
        first = columns[TIME].min() if TIME in columns else step
        columns[OCCASION] = _places_in(columns[SERIES])
        columns[TIME] = first + step * columns[OCCASION]
        columns |= {trend: columns[TIME] for trend in (time, coefficient_column(time)) if trend in columns}
    return replace(cases, columns=tuple(columns), values=np.column_stack([*columns.values()]))


def time_columns(cases: Cases, time: str) -> dict[str, Floats]:
    """Return the times as a user would have them."""
    times = cases.take([TIME])[:, 0]
    return {time: times.astype(int) if (times == np.rint(times)).all() else times}


def _places_in(series: Floats) -> Floats:
    return pd.Series(series).groupby(series).cumcount().to_numpy(float)
