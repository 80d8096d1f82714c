"""The latent classes' profiles: a panel for each kind of outcome, and for each growth curve."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import cycle
from math import ceil
from typing import Any, NamedTuple

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.posterior.derived.classes import chosen_variables, class_labels, class_title, mean_shares
from bayessem.posterior.derived.profiles import MEAN, MEAN_ANSWER, PROBABILITY
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval
from bayessem.show.colours import CLASS_COLOURS
from bayessem.show.style import LONE_WIDTH, PLAIN
from bayessem.spec.description.classes.variables import CLASS
from bayessem.spec.description.growth_curves import Times, growth_curves

ALIKE = 3.0  # the most by which outcomes' SDs may differ, and their means in SDs, to share an axis in their own units
MOST_IN_PANEL = 30  # outcomes
_OUTCOME_WIDTH, _AXIS_WIDTH, _WIDEST, _HEIGHT = 0.4, 1.3, 14.0, 3.4  # inches
_LETTERS_IN_INCH = 10
_ESTIMATES = ["mean", "lower", "upper"]

type Labels = Mapping[Any, str]  # for the legend, by class


@dataclass(frozen=True)
class _Panel:
    """Rows of `profiles()`, of one kind. A trajectory has `times`, and a profile has outcomes side by side."""

    rows: pd.DataFrame
    times: Sequence[float] = ()
    over: str = ""  # the covariate whose values are the times, if there is one outcome

    @property
    def width(self) -> float:
        return _AXIS_WIDTH + _OUTCOME_WIDTH * (8 if self.times else self.rows["column"].nunique())


class _Strip(NamedTuple):
    """A part of the figure that has a legend of its own. Its sizes are in inches."""

    width: float
    height: float
    draw: Callable[[SubFigure], None]
    title: str = ""


def profiles_figure(frame: pd.DataFrame, posterior: Posterior, interval: Interval, answers: bool = False) -> Figure:
    table, strips = posterior.spec.table, []
    for title, rows in _distinct_profiles(frame):
        (variable,), group = chosen_variables(table, rows["variable"].iloc[0]), rows["group"].iloc[0] or None
        shares = zip(class_labels(variable), mean_shares(posterior, variable, group), strict=True)
        labels = {label: f"{class_title(label)} ({share:.0%})" for label, share in shares}
        first, *others = _strips(rows, labels, growth_curves(table), interval, answers)
        strips += [first._replace(title=title), *others]
    heights = [strip.height + 0.25 * bool(strip.title) for strip in strips]
    width = float(np.clip(max(strip.width for strip in strips), LONE_WIDTH, _WIDEST))
    figure = plt.figure(figsize=(width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(strips), squeeze=False, height_ratios=heights)[:, 0]
    for strip, part in zip(strips, parts, strict=True):
        strip.draw(part)
        if strip.title:
            part.suptitle(strip.title, fontsize="medium", **PLAIN)
    return figure


def _distinct_profiles(frame: pd.DataFrame) -> Iterator[tuple[str, pd.DataFrame]]:
    """Yield those of each group and class variable, with a title. Those that are tied are given once."""
    alike: dict[tuple[float, ...], list[tuple[str, pd.DataFrame]]] = {}
    has_several = frame["variable"].nunique() > 1
    for (group, variable), rows in frame.groupby(["group", "variable"], sort=False):
        name = ": ".join(filter(None, [group, variable if has_several else ""]))
        alike.setdefault(tuple(rows["mean"].round(9)), []).append((name, rows))
    for (title, rows), *others in alike.values():
        if others:
            title += f", with the same profiles in {listing([name for name, _ in others], 3)}"
        yield title, rows


def _strips(
    frame: pd.DataFrame, labels: Labels, curves: Sequence[Times], interval: Interval, answers: bool
) -> Iterator[_Strip]:
    """A nominal item has no mean answer, so it is always drawn as bars."""
    is_one_of_many = frame.groupby("column")["outcome"].transform("nunique").gt(1) & frame["kind"].eq(PROBABILITY)
    ordinal = frame.loc[frame["kind"] == MEAN_ANSWER, "column"]
    as_bars = frame[is_one_of_many & (answers | ~frame["column"].isin(ordinal))]
    as_lines = frame[~is_one_of_many & ~frame["column"].isin(as_bars["column"])]
    if rows := _in_rows(_over_covariate(as_lines) if "at" in frame else _panels(as_lines, curves)):
        width = max(sum(panel.width for panel in row) for row in rows)
        yield _Strip(width, _HEIGHT * len(rows) + 0.4, partial(_draw_lines, rows, frame, labels, interval))
    for items in _by_scale(as_bars):
        height = 1.3 + 0.25 * len(_bar_names(items))
        yield _Strip(2.0 * len(labels) + _AXIS_WIDTH, height, partial(_draw_bars, items, labels))


def _panels(frame: pd.DataFrame, curves: Sequence[Times]) -> Iterator[_Panel]:
    for _, rows in frame.groupby("kind", sort=False):
        for times in curves:
            if (in_curve := rows["column"].isin(list(times))).any():
                yield _Panel(rows[in_curve], [times[name] for name in rows.loc[in_curve, "column"].unique()])
            rows = rows[~in_curve]
        columns = rows["column"].unique()
        for some in np.array_split(columns, ceil(len(columns) / MOST_IN_PANEL)) if len(columns) else ():
            yield _Panel(rows[rows["column"].isin(some)])


def _over_covariate(frame: pd.DataFrame) -> Iterator[_Panel]:
    for _, rows in frame.groupby("column", sort=False):
        yield _Panel(rows, rows["at"].unique().tolist(), rows["over"].iloc[0])


def _in_rows(panels: Iterator[_Panel]) -> list[list[_Panel]]:
    """Put panels side by side, as many as fit."""
    rows: list[list[_Panel]] = []
    for panel in panels:
        if rows and sum(other.width for other in rows[-1]) + panel.width <= _WIDEST:
            rows[-1].append(panel)
        else:
            rows.append([panel])
    return rows


def _by_scale(frame: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Yield together the items that have the same answers."""
    answers = frame.groupby("column", sort=False)["answer"].agg(lambda names: tuple(names.unique()))
    for _, rows in frame.groupby(frame["column"].map(answers), sort=False):
        yield rows


def _draw_lines(
    rows: Sequence[Sequence[_Panel]], frame: pd.DataFrame, labels: Labels, interval: Interval, part: SubFigure
) -> None:
    for row, place in zip(rows, part.add_gridspec(len(rows)), strict=True):  # type: ignore[call-overload]
        widths = np.array([panel.width for panel in row])
        inches = widths / widths.sum() * part.bbox.width / part.dpi
        for panel, cell, width in zip(row, place.subgridspec(1, len(row), width_ratios=widths), inches, strict=True):
            axes = part.add_subplot(cell)
            axes.spines[["top", "right"]].set_visible(False)
            _draw_panel(axes, panel, labels, width)
            if panel.rows["kind"].iloc[0] == MEAN_ANSWER:
                _mark_answers(axes, frame[frame["column"].isin(panel.rows["column"]) & frame["kind"].eq(PROBABILITY)])
    handles = part.axes[0].get_legend_handles_labels()[0]
    columns = min(len(handles), int(part.bbox.width / part.dpi / 1.8))
    _legend(part, f"Posterior means and {100 * interval.prob:g}% intervals", handles, list(labels.values()), columns)


def _draw_panel(axes: Axes, panel: _Panel, labels: Labels, inches: float) -> None:
    rows, (title, estimates, names) = panel.rows, _on_one_axis(panel)
    places = np.array(panel.times or range(len(names)), dtype=float)
    for number, (label, colour, marker) in enumerate(zip(labels, cycle(CLASS_COLOURS), cycle("osD^vP*"))):
        mean, low, high = estimates[rows[CLASS] == label].to_numpy().T
        if panel.times:
            x = places
            axes.fill_between(x, low, high, color=colour, alpha=0.2, linewidth=0)
        else:
            x = places + 0.3 * (number - (len(labels) - 1) / 2) / len(labels)  # so that the intervals do not overlap
            axes.vlines(x, low, high, color=colour, alpha=0.6)
            axes.set_xlim(-0.5, len(places) - 0.5)
        axes.plot(x, mean, color=colour, marker=marker, markersize=4, label=labels[label])
    if panel.over:
        axes.set_xlabel(panel.over, **PLAIN)
        axes.set_ylabel(f"{names[0]}: {title}", **PLAIN)
    else:
        _name_outcomes(axes, places, names, inches)
        axes.set_ylabel(title, **PLAIN)
    if rows["kind"].iloc[0] == PROBABILITY:
        axes.set_ylim(-0.02, 1.02)


def _name_outcomes(axes: Axes, places: Floats, names: Sequence[str], inches: float) -> None:
    room = np.diff(places).min(initial=np.inf) / np.ptp(axes.get_xlim()) * (inches - _AXIS_WIDTH / 2)
    is_crowded = 1 + max(map(len, names)) > _LETTERS_IN_INCH * room
    slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    axes.set_xticks(places, names, **slant, **PLAIN)


def _on_one_axis(panel: _Panel) -> tuple[str, pd.DataFrame, list[str]]:
    """Return the axis's title, the estimates in its unit, and the outcomes' names."""
    rows, kind = panel.rows, panel.rows["kind"].iloc[0]
    names, means, sds = list(rows["outcome"].unique()), rows["sample_mean"], rows["sample_sd"]
    if kind == PROBABILITY and rows["answer"].nunique() == 1:
        return f"probability of the answer {rows['answer'].iloc[0]}", rows[_ESTIMATES], list(rows["column"].unique())
    are_unlike = sds.max() > ALIKE * sds.min() or means.max() - means.min() > 2 * ALIKE * sds.max()
    if kind == MEAN and are_unlike and not panel.times:
        return "mean, in the sample's SDs", rows[_ESTIMATES].sub(means, axis=0).div(sds, axis=0), names
    return kind, rows[_ESTIMATES], names


def _mark_answers(axes: Axes, probabilities: pd.DataFrame) -> None:
    """Where the items have the same answers, the axis spans them and has their names."""
    scale, *others = _by_scale(probabilities)
    if not others:
        answers = scale.drop_duplicates("answer")
        axes.set_yticks(answers["score"], answers["answer"], **PLAIN)


def _bar_names(rows: pd.DataFrame) -> list[str]:
    names = rows["column"]
    if "at" in rows:
        names = names + " at " + rows["over"] + rows["at"].map(" = {:.4g}".format)
    return list(names.unique())


def _draw_bars(rows: pd.DataFrame, labels: Labels, part: SubFigure) -> None:
    """Give each class a panel, in which each item's bar is divided among its answers."""
    answers, items = list(rows["answer"].unique()), _bar_names(rows)
    if rows["score"].notna().all():
        colours = colormaps["YlGnBu"](np.linspace(0.12, 0.92, len(answers)))
    else:
        colours = np.array([colour for _, colour in zip(answers, cycle(colormaps["Set2"](range(8))))])
    panels = part.subplots(1, len(labels), sharey=True, squeeze=False)[0]
    for axes, (label, title) in zip(panels, labels.items(), strict=True):
        chances = rows.loc[rows[CLASS] == label, "mean"].to_numpy().reshape(len(items), len(answers)).T
        bars = [
            axes.barh(range(len(items)), chance, left=left, color=colour, edgecolor="white", linewidth=0.5)
            for chance, left, colour in zip(chances, chances.cumsum(axis=0) - chances, colours, strict=True)
        ]
        axes.set(xlim=(0, 1), ylim=(len(items) - 0.5, -0.5))
        axes.set_xticks([0, 0.5, 1], ["0", "0.5", "1"])
        axes.set_title(title, fontsize="medium", **PLAIN)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(items)), items, **PLAIN)
    columns = int(_LETTERS_IN_INCH * part.bbox.width / part.dpi / (8 + max(map(len, answers))))
    _legend(part, "Each answer's probability", bars, answers, int(np.clip(columns, 1, len(answers))))


def _legend(part: SubFigure, title: str, handles: Sequence[Any], texts: Sequence[str], columns: int) -> None:
    legend = part.legend(
        handles, texts, loc="outside lower center", ncols=columns, frameon=False, title=title, title_fontsize="small"
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
