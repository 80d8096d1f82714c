"""A quantity against an assumption."""

import math

import pandas as pd
from matplotlib.figure import Figure

from bayessem.posterior.quantities import Interval
from bayessem.show.colours import BLUE, GREY, VERMILION
from bayessem.show.style import PLAIN, figure_with_panels, with_legend


def what_if_figure(
    table: pd.DataFrame,
    tipping_point: tuple[float, float, float],
    fitted: float | None,
    across: str,
    up: str,
    interval: Interval,
) -> Figure:
    figure, (panel,) = figure_with_panels(1, 1, 5.6, 3.6)
    label = f"{100 * interval.prob:g}% interval"
    panel.fill_between(table.index, table["lower"], table["upper"], color=BLUE, alpha=0.22, linewidth=0, label=label)
    panel.plot(table.index, table["mean"], color=BLUE)
    panel.axhline(0, color="black", linewidth=0.6)
    if fitted is not None:
        panel.axvline(fitted, color=GREY, linestyle=":", label="as fitted")
    point, lower, upper = tipping_point
    if not math.isnan(point):
        panel.plot([lower, upper], [0, 0], color=VERMILION, linewidth=3, solid_capstyle="butt")
        panel.plot(point, 0, "o", color=VERMILION, label=f"tipping point, {point:z.2f}")
    panel.set_xlabel(across, **PLAIN)
    panel.set_ylabel(up, **PLAIN)
    return with_legend(figure, 3)
