"""Plots along time: a series with its forecast, effects by their interval, and autocorrelations."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from bayessem.common.errors import BayesSEMError
from bayessem.posterior.quantities import Interval, worst_status
from bayessem.show.colours import BLUE, SERIES, VERMILION
from bayessem.show.style import PLAIN, band, figure_with_panels, title_with_status, with_legend
from bayessem.spec.description.options import Design, Options
from bayessem.spec.description.table import Table

MOST_SERIES, MOST_PANELS = 12, 36
MOST_CROSSED = 4  # variables whose cross-correlations are drawn


def _refuse_too_many(count: int, most: int, advice: str) -> None:
    if count > most:
        raise BayesSEMError(f"This plot has {count} panels, and the limit is {most}. {advice}")


def series_figure(frames: Mapping[str, pd.DataFrame], title: str, interval: Interval) -> Figure:
    _refuse_too_many(len(frames), MOST_SERIES, "Name some of the variables.")
    figure, panels = figure_with_panels(len(frames), 1, 9.0, 1.9)
    figure.set_size_inches(9.0, figure.get_figheight() + 0.6)
    share = f"{100 * interval.prob:g}%"
    for panel, (name, frame) in zip(panels, frames.items(), strict=True):
        past, future = frame[~frame["is_future"]], frame[frame["is_future"]]
        is_restart = past["series"].diff().fillna(0).to_numpy() != 0  # where the line breaks
        line = past.iloc[np.repeat(np.arange(len(past)), 1 + is_restart)].copy()
        line.iloc[np.flatnonzero(is_restart) + np.arange(is_restart.sum()), :4] = np.nan
        band(panel, line, BLUE)
        panel.plot(line.index, line["mean"], color=BLUE, linewidth=1.1, label=f"smoothed, with {share} interval")
        if len(future):
            onward = frame.iloc[len(past) - 1 :]
            band(panel, onward, VERMILION)
            panel.plot(onward.index, onward["mean"], color=VERMILION, label=f"forecast, with {share} interval")
        if frame["data"].notna().any():
            size = 3.0 if len(frame) < 500 else 1.0
            panel.plot(frame.index, frame["data"], "o", color="black", markersize=size, label="the data")
        panel.set_ylabel(name, **PLAIN)
        panel.margins(x=0.01)
        if isinstance(frame.index, pd.DatetimeIndex):
            panel.xaxis.set_major_formatter(ConciseDateFormatter(AutoDateLocator(), tz=frame.index.tz))
    panels[0].set_title(title, fontsize="medium", **PLAIN)
    panels[-1].set_xlabel(str(frame.index.name), **PLAIN)
    return with_legend(figure, 3)


def _by_pair(frame: pd.DataFrame, width: float, height: float) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    """Give each pair of variables a panel. If all pairs are there, a row has one outcome and a column one source."""
    pairs = [rows for _, rows in frame.groupby(["outcome", "source"], sort=False)]
    _refuse_too_many(len(pairs), MOST_PANELS, "Name the variables to draw.")
    sources, outcomes = (list(frame[end].unique()) for end in ("source", "outcome"))
    pairs.sort(key=lambda rows: (outcomes.index(rows["outcome"].iloc[0]), sources.index(rows["source"].iloc[0])))
    is_grid = len(pairs) == len(sources) * len(outcomes) and 1 < len(sources) <= 6
    figure, panels = figure_with_panels(len(pairs), len(sources) if is_grid else 3, width, height)
    figure.set_figheight(figure.get_figheight() + 0.5)
    for panel in panels:
        panel.axhline(0, color="black", linewidth=0.6)
    return figure, list(zip(panels, pairs, strict=True))


def _by_group(rows: pd.DataFrame) -> list[tuple[str, pd.DataFrame, str]]:
    """Return the start of each group's label, its rows and its colour."""
    if "group" not in rows:
        return [("", rows, BLUE)]
    groups = enumerate(rows.groupby("group", sort=False))
    return [(f"{label}: ", own, SERIES[place % len(SERIES)]) for place, (label, own) in groups]


def unit_of_time(design: Design, options: Options) -> str:
    return f"{design.time_unit}s" if design.time_unit else f"units of {options.time}"


def lagged_effects_figure(frame: pd.DataFrame, table: Table, time: str, in_sds: bool, interval: Interval) -> Figure:
    figure, panels = _by_pair(frame, 3.2, 2.4)
    marker = "" if table.blocks[0].processes else "o"
    for panel, rows in panels:
        for label, own, colour in _by_group(rows):
            curve = own.set_index("interval")
            band(panel, curve, colour)
            label += f"mean, with {100 * interval.prob:g}% interval"
            panel.plot(curve.index, curve["mean"], color=colour, marker=marker, markersize=3, label=label)
        title_with_status(panel, f"{rows['source'].iloc[0]} → {rows['outcome'].iloc[0]}", worst_status(rows["status"]))
        panel.set_xlabel(f"interval, in {time}", **PLAIN)
        panel.set_ylabel("standardized effect" if in_sds else "effect")
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=bool(marker), steps=[1, 2, 5, 10]))
    return with_legend(figure, 2)


def autocorrelations_figure(frame: pd.DataFrame, interval: Interval) -> Figure:
    if frame["outcome"].nunique() > MOST_CROSSED:
        frame = frame[frame["outcome"] == frame["source"]]
    figure, panels = _by_pair(frame, 3.2, 2.2)
    for panel, rows in panels:
        groups = _by_group(rows)
        for place, (label, own, colour) in enumerate(groups):
            width = 0.8 / len(groups)
            lags, heights = own["lag"] + width * (place + 0.5) - 0.4, own["upper"] - own["lower"]
            of_band = f"{label}{100 * interval.prob:g}% of replicates"
            panel.bar(lags, heights, width, own["lower"], color=colour, alpha=0.35, label=of_band)
            is_inside = own["observed"].between(own["lower"], own["upper"])
            panel.plot(
                lags[is_inside], own["observed"][is_inside], "o", color="black", markersize=3.5, label="the data"
            )
            if not np.all(is_inside):
                outside = lags[~is_inside], own["observed"][~is_inside]
                panel.plot(*outside, "X", color=VERMILION, markersize=6, label="the data, outside")
        outcome, source = rows["outcome"].iloc[0], rows["source"].iloc[0]
        panel.set_title(
            outcome if outcome == source else f"{outcome}, with earlier {source}", fontsize="medium", **PLAIN
        )
        panel.set(xlabel="lag", ylabel="correlation")
        panel.use_sticky_edges = False
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
    return with_legend(figure, 3 if len(panels) > 2 else 2)
