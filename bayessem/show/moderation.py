"""Simple slopes and Johnson-Neyman regions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.typing import ColorType

from bayessem.common.errors import BayesSEMError
from bayessem.posterior.derived.moderation import regions_in, with_ranges
from bayessem.posterior.derived.probes import Probe
from bayessem.posterior.quantities import Interval, worst_status
from bayessem.show.colours import BLUE, GREY, VERMILION
from bayessem.show.style import PLAIN, band, figure_with_panels, title_with_status, with_legend

MOST_PANELS = 24
_REGIONS = {"positive": BLUE, "negative": VERMILION, "unclear": GREY}


def _figure(count: int) -> tuple[Figure, list[Axes]]:
    if count > MOST_PANELS:
        raise BayesSEMError(f"This plot has {count} panels, and the limit is {MOST_PANELS}. Name a source and outcome.")
    return figure_with_panels(count, 2 if count == 4 else 3, 3.4, 3.0)


def _label(panel: Axes, title: str, status: str, held: str, across: str, up: str) -> None:
    title_with_status(panel, title, status, f"\nat {held}" if held else "")
    panel.set_xlabel(across, **PLAIN)
    panel.set_ylabel(up, **PLAIN)
    panel.margins(x=0)


def _points(panel: Axes, line: pd.DataFrame, shift: float, colour: ColorType, label: str) -> None:
    """Draw a prediction and its interval for each level."""
    places = np.arange(len(line))
    panel.vlines(places + shift, line["lower"], line["upper"], color=colour)
    panel.plot(places + shift, line["mean"], "o", color=colour, markersize=4, label=label)
    panel.set_xticks(places, list(line.index), **PLAIN)
    panel.set_xlim(-0.5, len(line) - 0.5)


def slopes_figure(probes: Sequence[Probe], interval: Interval) -> Figure:
    by_panel: dict[tuple[object, ...], list[Probe]] = {}  # a categorical source's dummies share a panel
    for probe in probes:
        if not probe.link.has_observed_mediator:
            key = probe.source, probe.link.source.block, probe.link.outcome, probe.moderator
            by_panel.setdefault(key, []).append(probe)
    curves = [(alike, alike[0].lines(interval)) for alike in by_panel.values()]
    if not curves:
        raise BayesSEMError("Simple slopes need mediators that act linearly. Use plot_johnson_neyman(), or effects().")
    figure, panels = _figure(len(curves))
    for panel, (alike, lines) in zip(panels, curves, strict=True):
        probe, link = alike[0], alike[0].link
        is_categorical = probe.source != link.source.name
        colours = colormaps["viridis"](np.linspace(0.05, 0.8, len(lines)))
        for place, ((title, line), colour) in enumerate(zip(lines.items(), colours, strict=True)):
            if is_categorical:
                _points(panel, line, 0.4 * ((place + 0.5) / len(lines) - 0.5), colour, title)
            else:
                band(panel, line, colour)
                panel.plot(line.index, line["mean"], color=colour, label=title)
        if is_categorical:  # leaves room for the legend, whose dots would pass for predictions
            bottom, top = panel.get_ylim()
            panel.set_ylim(bottom, top + 0.1 * len(lines) * (top - bottom))
        if any(lines):
            for text in panel.legend(fontsize="small", frameon=is_categorical).get_texts():
                text.set_parse_math(False)
        up = link.outcome.name if link.is_linear else link.scale
        status = worst_status(status for member in alike for status in member.statuses.values())
        title = probe.derived.posterior.spec.table.name_of(link.source._replace(name=probe.source))
        _label(panel, f"{link.outcome.name}~{title}", status, probe.others(list(probe.moderated)[-1]), probe.source, up)
    figure.supxlabel(f"Predictions, with {interval} intervals", fontsize="medium")
    return figure


def regions_figure(probes: Sequence[Probe], interval: Interval) -> Figure:
    curves = [(probe, *pair) for probe in with_ranges(probes) for pair in probe.curves(interval).items()]
    figure, panels = _figure(len(curves))
    for panel, (probe, effect, curve) in zip(panels, curves, strict=True):
        regions = regions_in(curve)
        for low, high, word in regions:
            grid = np.union1d([low, high], curve.index[(curve.index > low) & (curve.index < high)])
            ends = {end: np.interp(grid, curve.index, curve[end]) for end in ("lower", "upper")}
            band(panel, pd.DataFrame(ends, grid), _REGIONS[word], f"{100 * interval.prob:g}% interval: {word}")
        for place, (cut, *_) in enumerate(regions[1:]):
            panel.axvline(cut, color="black", linestyle=":", linewidth=0.8)
            corner = {"xycoords": ("data", "axes fraction"), "va": "top", "fontsize": "small"}
            panel.annotate(f" {cut:z.3g}", (cut, 1 - 0.07 * (place % 2)), **corner)  # type: ignore[arg-type]
        panel.axhline(0, color="black", linewidth=0.6)
        panel.plot(curve.index, curve["mean"], color="black", linewidth=1.2)
        scale = "" if probe.link.is_linear else f" on the {probe.link.scale}"
        _label(panel, effect, probe.statuses[effect], probe.others(effect), probe.moderator, f"effect{scale}")
    return with_legend(figure, 3 if len(curves) > 1 else 2)
