"""Notices a trend that the model lacks, which would pass for carry-over."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import SERIES, TIME, Cases
from bayessem.syntax.moderation import coefficient_column

NOTABLE_CHANGE, LEAST_Z, FEWEST_ROWS = 0.05, 4.0, 20


def notes_on_trends(groups: Sequence[Cases], names: Sequence[str], time: str) -> Iterator[str]:
    """Yield a note on the first variable whose autocorrelation a straight line, common to all series, would lower."""
    for cases in groups:
        if {time, coefficient_column(time)} & set(cases.columns):
            continue
        in_order = np.lexsort(cases.take([TIME, SERIES]).T)
        for name in (name for name in names if name in cases.columns):
            rows = cases.take([name, TIME, SERIES])[in_order]
            if correlations := _with_and_without_trend(rows[~np.isnan(rows[:, 0])]):
                yield (
                    f"'{name}' has a trend over '{time}', which the model takes for carry-over: neighbouring values "
                    f"correlate {correlations[0]:.2f}, and {correlations[1]:.2f} around a line. If the trend is real, "
                    f"add '{name} ~ {time}'."
                )
                return


def _with_and_without_trend(rows: Floats) -> tuple[float, float] | None:
    """Return None unless the trend is clear, and matters. The rows hold a value, its time and its series."""
    if len(rows) < FEWEST_ROWS:
        return None
    series = rows[:, 2]
    values, times = (rows[:, :2] - pd.DataFrame(rows[:, :2]).groupby(series).transform("mean").to_numpy()).T
    is_pair = np.diff(series) == 0

    def autocorrelation(deviations: Floats) -> float:
        return float(deviations[1:][is_pair] @ deviations[:-1][is_pair] / (deviations @ deviations))

    with np.errstate(all="ignore"):
        slope = values @ times / (times @ times)
        residuals = values - slope * times
        raw, detrended = autocorrelation(values), autocorrelation(residuals)
        # An autoregression of r multiplies a slope's variance by about (1 + r) / (1 - r).
        variance = residuals.var() / (times @ times) * (1 + max(detrended, 0)) / (1 - max(detrended, 0))
    return (raw, detrended) if raw - detrended > NOTABLE_CHANGE and slope**2 > LEAST_Z**2 * variance else None
