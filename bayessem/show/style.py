"""The layout that all plots share. Their colours are in `colours`."""

import math
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.figure import Figure
from matplotlib.legend_handler import HandlerPathCollection
from matplotlib.typing import ColorType

from bayessem.show.colours import STATUS_COLOURS

LONE_WIDTH = 5.6
PLAIN: dict[str, Any] = {"parse_math": False}  # a name with dollar signs stays text


def figure_with_panels(count: int, columns: int, width: float, height: float) -> tuple[Figure, list[Axes]]:
    """The panels come row by row, each of this size in inches. A lone one is wider."""
    rows, columns = math.ceil(count / columns), min(count, columns)
    size = (width * columns if count > 1 else LONE_WIDTH), height * rows + 0.4
    figure = plt.figure(figsize=size, layout="constrained")
    grid = figure.add_gridspec(rows, columns)
    panels = [figure.add_subplot(grid[place]) for place in range(count)]
    for panel in panels:
        panel.spines[["top", "right"]].set_visible(False)
    return figure, panels


def band(panel: Axes, curve: pd.DataFrame, colour: ColorType, label: str | None = None) -> None:
    panel.fill_between(curve.index, curve["lower"], curve["upper"], color=colour, alpha=0.22, linewidth=0, label=label)


def title_with_status(panel: Axes, title: str, status: str, after: str = "") -> None:
    if status != "identified":
        title += f": {status}"
    colour = "black" if status == "identified" else STATUS_COLOURS[status]
    panel.set_title(title + after, color=colour, fontsize="medium", **PLAIN)


def with_legend(figure: Figure, columns: int) -> Figure:
    entries = {
        label: handle for panel in figure.axes for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)
    }
    legend = figure.legend(
        entries.values(),
        entries.keys(),
        loc="outside lower center",
        ncols=columns,
        frameon=False,
        handler_map={PathCollection: HandlerPathCollection(sizes=[30])},
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure
