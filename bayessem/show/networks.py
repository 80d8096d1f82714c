"""The networks of a series, with the nodes on a circle and in the same places in every panel."""

from collections.abc import Mapping, Sequence
from textwrap import fill
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.posterior.derived.networks import BETWEEN, CONTEMPORANEOUS, TEMPORAL
from bayessem.posterior.quantities import Interval
from bayessem.show.colours import BLUE, MEANINGS, SIGNS, VERMILION
from bayessem.show.style import PLAIN, figure_with_panels

MOST_NODES, MOST_PANELS = 20, 24
MOST_NUMBERED = 30  # edges of one panel
_TITLES = {TEMPORAL: "Temporal", CONTEMPORANEOUS: "Contemporaneous", BETWEEN: "Between persons"}
_FAINT = "#C8C8C8"


def networks_figure(frame: pd.DataFrame, interval: Interval) -> Figure:
    if frame.empty:
        raise BayesSEMError("The model allows no edge, so there is no network to draw. Free a lagged effect.")
    frame = frame if "group" in frame else frame.assign(group="")
    by_panel = list(frame.groupby(["group", "network"], sort=False))
    within = _nodes_of(frame[frame["network"] != BETWEEN])
    if len(within) > MOST_NODES or len(by_panel) > MOST_PANELS:
        raise BayesSEMError(
            f"These are {len(by_panel)} networks of {len(within)} variables, and the limits are {MOST_PANELS} and "
            f"{MOST_NODES}. Read networks()."
        )
    size, is_flat = max(4.4, 0.62 * len(within)), len(_nodes_of(frame)) <= 2
    figure, panels = figure_with_panels(
        len(by_panel), frame["network"].nunique(), size, size / 2 if is_flat else size + 0.2
    )
    for panel, ((group, network), edges) in zip(panels, by_panel, strict=True):
        nodes = _nodes_of(edges)
        _draw(panel, within if {*nodes} <= {*within} else nodes, edges, size, frame["lag"].max())
        if is_flat:
            panel.set_ylim(-0.8, 0.8)
        panel.set_title(f"{_TITLES[str(network)]}: {group}".removesuffix(": "), fontsize="medium", **PLAIN)
    notes = [f"Blue is positive and red negative. Grey: the {interval} interval includes 0."]
    notes += [meaning for status, meaning in MEANINGS.items() if (frame["status"] == status).any()]
    figure.supxlabel(fill(" ".join(notes), int(14 * figure.get_figwidth())), fontsize="small")
    return figure


def _nodes_of(edges: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys([*edges["source"], *edges["target"]]))


def _draw(panel: Axes, nodes: Sequence[str], edges: pd.DataFrame, inches: float, longest_lag: int) -> None:
    angles = np.pi * (1 if len(nodes) <= 2 else 0.5) - 2 * np.pi * np.arange(len(nodes)) / len(nodes)
    places = dict(zip(nodes, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))
    radius = min(0.3, 1.9 / len(nodes))
    reach = 1.35 + radius * (1.12 + 0.72 * min(longest_lag, 3))  # to the loops and their numbers
    panel.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect="equal")
    panel.set_axis_off()
    points = 72 * 0.9 * inches / (2 * reach)  # in one unit
    for name, place in places.items():
        panel.add_patch(Circle(tuple(place), radius, facecolor="white", edgecolor="black", linewidth=1, zorder=4))
        text = fill(name, 10)
        size = min(10.0, 3.2 * radius * points / max(map(len, text.splitlines())))
        panel.text(place[0], place[1], text, ha="center", va="center", fontsize=size, zorder=5, **PLAIN)
    is_clear = (edges["lower"] > 0) | (edges["upper"] < 0)
    ranks = edges.groupby(["source", "target"]).cumcount()  # among the lags of one pair
    for edge, rank, clear in zip(edges.to_dict("records"), ranks, is_clear, strict=True):
        joins_neighbours = abs(nodes.index(edge["source"]) - nodes.index(edge["target"])) in (1, len(nodes) - 1)
        _draw_edge(
            panel,
            edge,
            _curve(edge, places, radius, rank),
            joins_neighbours,
            clear,
            is_numbered=is_clear.sum() <= MOST_NUMBERED,
        )


def _curve(edge: Mapping[Any, Any], places: Mapping[str, Floats], radius: float, rank: int) -> Floats:
    """Return points along an edge, outside its nodes. An arrow bends to its right, and a node's own loops outward."""
    start, end, share = places[edge["source"]], places[edge["target"]], np.linspace(0, 1, 200)[:, None]
    if edge["source"] == edge["target"]:
        size, turn = radius * (0.62 + 0.36 * rank), 2 * np.pi * share
        points = start * (1 + 0.6 * radius + size - size * np.cos(turn)) + _to_the_right(start) * size * np.sin(turn)
    else:
        bend = (0.14 + 0.24 * rank) * _to_the_right(end - start) * bool(edge["lag"]) / np.linalg.norm(end - start)
        points = start + share * (end - start) + 4 * share * (1 - share) * bend
    distances = np.minimum(*(np.linalg.norm(points - node, axis=1) for node in (start, end)))
    return np.asarray(points[distances > radius])


def _to_the_right(direction: Floats) -> Floats:
    return np.array([direction[1], -direction[0]])


def _draw_edge(
    panel: Axes, edge: Mapping[Any, Any], points: Floats, joins_neighbours: bool, is_clear: bool, is_numbered: bool
) -> None:
    colour = (BLUE if edge["mean"] > 0 else VERMILION) if is_clear else _FAINT
    width, layer = 0.6 + 7 * min(abs(np.nan_to_num(edge["mean"])), 0.7), 2 if is_clear else 1
    style = "-" if edge["status"] in ("identified", "unassessed") else "--"
    head = np.argmax(np.linalg.norm(points[::-1] - points[-1], axis=1) > 0.08 + 0.012 * width) if edge["lag"] else 0
    line = points[: len(points) - head]
    panel.plot(*line.T, color=colour, linewidth=width, linestyle=style, solid_capstyle="butt", zorder=layer)
    if edge["lag"]:
        along = points[-1] - line[-1]
        panel.fill(
            *np.transpose([points[-1], *(line[-1] + side * _to_the_right(along) for side in (-0.5, 0.5))]),
            color=colour,
            linewidth=0,
            zorder=layer,
        )
    sign = SIGNS.get(edge["status"], "")
    text = (
        f"{edge['mean']:.2f}" + (f" (lag {edge['lag']})" if edge["lag"] > 1 else "") if is_clear and is_numbered else ""
    )
    if text or sign:
        if edge["source"] == edge["target"]:  # beyond the loop
            middle = points[len(points) // 2] * (1.12 if edge["lag"] == 1 else 1.05)
        else:  # edges cross near their middles, unless they join neighbours on the circle
            middle = points[int(len(points) * (0.4 if joins_neighbours else 0.17))]
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.8}
        panel.text(
            middle[0], middle[1], (text + sign).strip(), ha="center", va="center", fontsize=8, bbox=box, zorder=3
        )
