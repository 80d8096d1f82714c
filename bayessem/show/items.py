"""Item curves and information, with their intervals as bands."""

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from bayessem.common.errors import BayesSEMError
from bayessem.posterior.derived.items import TEST
from bayessem.posterior.quantities import Interval
from bayessem.show.colours import BLUE, GREY, STATUS_COLOURS
from bayessem.show.style import PLAIN, figure_with_panels, with_legend

MOST_PANELS = 60


def _band(panel: Axes, curve: pd.DataFrame, colour: ColorType, label: str) -> None:
    panel.fill_between(curve["theta"], curve["lower"], curve["upper"], color=colour, alpha=0.25, linewidth=0)
    panel.plot(curve["theta"], curve["mean"], color=colour, label=label)


def _panels(frame: pd.DataFrame, keys: list[str], height: str) -> tuple[Figure, list[tuple[Axes, pd.DataFrame]]]:
    groups = [rows for _, rows in frame.groupby(keys, sort=False)]
    if len(groups) > MOST_PANELS:
        raise BayesSEMError(
            f"This plot has {len(groups)} panels, and the limit is {MOST_PANELS}. Name a factor or items."
        )
    columns = 3 if len(groups) < 10 else 5
    figure, panels = figure_with_panels(len(groups), columns, 3.0, 2.3)
    for panel, rows in zip(panels, groups, strict=True):
        last = rows.iloc[-1]
        title, colour = [last["item"]] if "item" in keys else [], "black"
        if last["status"] != "identified":
            title, colour = [*title, last["status"]], STATUS_COLOURS[last["status"]]
        panel.set_title(": ".join(title), color=colour, fontsize="medium", **PLAIN)
        panel.set_xlabel(f"{last['factor']}, in SDs", **PLAIN)
        panel.margins(x=0)
    for panel in panels[::columns]:
        panel.set_ylabel(height)
    return figure, list(zip(panels, groups, strict=True))


def curves_figure(frame: pd.DataFrame) -> Figure:
    """A binary item shows its higher category alone."""
    figure, panels = _panels(frame, ["factor", "item"], "probability")
    by_panel = [list(rows.groupby("category", sort=False)) for _, rows in panels]
    is_shared = len({tuple(name for name, _ in curves) for curves in by_panel}) == 1
    for (panel, _), curves in zip(panels, by_panel, strict=True):
        shown, colours = curves, list(colormaps["viridis"](np.linspace(0, 0.9, len(curves))))
        if len(curves) == 2:
            shown, colours = curves[1:], [BLUE]
        for (name, curve), colour in zip(shown, colours, strict=True):
            _band(panel, curve, colour, f"answer {name}")
        panel.set_ylim(0, 1)
        if not is_shared:
            for text in panel.legend(fontsize="x-small", frameon=False).get_texts():
                text.set_parse_math(False)
    return with_legend(figure, 6) if is_shared else figure


def information_figure(frame: pd.DataFrame, interval: Interval, by_item: bool) -> Figure:
    """Give each item a panel, or else each factor, with its items beneath the test."""
    frame = frame[frame["item"] != TEST] if by_item else frame
    figure, panels = _panels(frame, ["factor", "item"] if by_item else ["factor"], "information")
    for panel, rows in panels:
        for name, curve in rows.groupby("item", sort=False):
            if by_item or name == TEST:
                _band(panel, curve, BLUE, f"{'item' if by_item else 'test'}, with its {interval} interval")
            else:
                panel.plot(curve["theta"], curve["mean"], color=GREY, linewidth=0.8, label="items")
        panel.set_ylim(0, 1.05 * np.nan_to_num(frame["upper"].max(), nan=1.0))
    return with_legend(figure, 2)
