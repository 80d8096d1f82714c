"""What `Fit.what_if()` returns."""

from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.posterior.quantities import Interval, Quantities
from bayessem.posterior.what_if import Sweep
from bayessem.show.document import Document, Paragraph, Shown
from bayessem.show.frames import grid_for
from bayessem.spec.description.table import Parameter

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RARE = 0.05  # the share of draws below which a value counts as impossible
MOST_ROWS = 20


class TippingPoint(float):
    """A posterior median, with `sd`, `lower` and `upper`. `share` is that of the draws which have a tipping point."""

    sd: float
    lower: float
    upper: float
    share: float

    @classmethod
    def of(cls, draws: Floats, interval: Interval) -> Self:
        share = float(np.isfinite(draws).mean())
        point = cls(np.nanmedian(draws) if share >= 0.5 else np.nan)
        figures = Quantities({"": draws if share >= 0.5 else draws * np.nan}).moments(interval).iloc[0]
        point.sd, point.lower, point.upper = map(float, figures[["sd", "lower", "upper"]])
        point.share = share
        return point


class WhatIf(Shown):
    """A quantity's posterior at each value of an assumption.

    Attributes
    ----------
    table
        By the assumption's standardized `value`: the quantity's `mean`, `sd`, `lower` and `upper`, the probability
        that it is `positive`, and the share of the draws in which the value is `possible`.
    tipping_point
        The value at which the quantity is zero, as a number with `sd`, `lower`, `upper` and `share`. It is NaN if most
        draws have none.

    Examples
    --------
    >>> fit = bs.fit("x4 ~ a*x1; x5 ~ b*x4 + x1", bs.datasets.holzinger(), seed=1)
    >>> result = fit.what_if("x4 ~~ x5", "a*b")
    >>> round(result.tipping_point, 1), list(result.table)
    (0.7, ['mean', 'sd', 'lower', 'upper', 'positive', 'possible'])
    """

    def __init__(self, sweep: Sweep, parameter: Parameter, is_fixed: bool, quantity: str, interval: Interval) -> None:
        self._parameter, self._quantity, self._interval = parameter, quantity, interval
        self._fitted = sweep.fitted if is_fixed else None
        possible = np.isfinite(sweep.draws).mean(axis=1)
        moments = Quantities(dict(zip(map(str, sweep.values), sweep.draws, strict=True))).moments(interval).iloc[:, :4]
        table = moments.assign(positive=(sweep.draws > 0).mean(axis=1) / np.maximum(possible, RARE))
        table.index = pd.Index(sweep.values, name="value")
        self.table = table.where(pd.Series(possible >= RARE, table.index), axis=0).assign(possible=possible)
        self.tipping_point = TippingPoint.of(sweep.zeros, interval)

    @property
    def _scale(self) -> str:
        p = self._parameter
        if p.kind == "variances":
            return f"share of error in {p.lhs}{p.suffix} (1 − reliability)"
        if p.kind == "covariances":
            return f"residual correlation of {p.lhs} and {p.rhs}{p.suffix}"
        return f"standardized {p.name}"

    def plot(self) -> "Figure":
        """Plot the quantity and its interval against the assumption, with the tipping point.

        Examples
        --------
        >>> fit = bs.fit("x4 ~ a*x1; x5 ~ b*x4 + x1", bs.datasets.holzinger(), seed=1)
        >>> figure = fit.what_if("x4 ~~ x5", "a*b").plot()
        """
        from bayessem.show.what_if import what_if_figure

        ends = self.tipping_point, self.tipping_point.lower, self.tipping_point.upper
        return what_if_figure(self.table, ends, self._fitted, self._scale, self._quantity, self._interval)

    def _document(self) -> Document:
        point, shown = self.tipping_point, self.table.dropna()
        if np.isnan(point):
            headline = f"No possible {self._scale} makes {self._quantity} zero"
            headline += f", in {1 - point.share:.0%} of the draws." if point.share > 0.005 else "."
        else:
            headline = (
                f"{self._quantity} is zero where the {self._scale} is {point:z.2f} "
                f"({self._interval} interval {point.lower:z.2f} to {point.upper:z.2f})."
            )
            if point.share < 0.995:
                headline += f" In {1 - point.share:.0%} of the draws no value makes it zero."
        shown = shown.iloc[:: 1 + len(shown) // MOST_ROWS]
        text = (
            "The data fit equally well at every possible value, so only knowledge of the subject can choose. A value "
            "is impossible where it would need a negative variance, or would break an inequality."
        )
        return [Paragraph(headline, strong=True), grid_for(shown, self._interval), Paragraph(text)]
