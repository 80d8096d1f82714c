"""Pictures of what the data determine."""

import math
from collections.abc import Sequence
from itertools import batched

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayessem.posterior.identification.plot_data import Marginal, Pair
from bayessem.show.colours import BLUE, GREY, STATUS_COLOURS, VERMILION
from bayessem.show.style import PLAIN, figure_with_panels, with_legend

MOST_POINTS = 3000


def _window(draws: np.ndarray, ends: Sequence[float] = (), reach: float = 1.5) -> tuple[float, float]:
    """Return a range with nearly all draws, and those ends that are not far from them."""
    low, high = np.nanquantile(draws, [0.002, 0.998])
    near = [end for end in ends if abs(end - (low + high) / 2) < reach * (high - low)]
    low, high = min([low, *near]), max([high, *near])
    margin = 0.06 * (high - low) or 1.0
    return float(low - margin), float(high + margin)


def _draw_pair(panel: Axes, pair: Pair, window: Pair | None = None) -> None:
    step = math.ceil(len(pair.x) / MOST_POINTS)
    panel.scatter(pair.x[::step], pair.y[::step], s=5, alpha=0.3, color=BLUE, linewidths=0, label="posterior draws")
    frame = window or pair
    xlim, ylim = _window(frame.x, frame.x_bounds), _window(frame.y, frame.y_bounds)
    if pair.solutions is not None:
        x_solutions, y_solutions = pair.solutions
        xlim, ylim = _window(frame.x, x_solutions, reach=np.inf), _window(frame.y, y_solutions, reach=np.inf)
        panel.plot(*pair.solutions, "X", color=VERMILION, markersize=9, label="equally good fits")
    if pair.outline is not None:
        across, low, high = pair.outline.T
        low, high = np.clip([low, high], 2 * ylim[0] - ylim[1], 2 * ylim[1] - ylim[0])
        panel.plot(across, low, color=VERMILION, linewidth=2, label="equally good fits")
        if not np.allclose(low, high, equal_nan=True):
            panel.plot(across, high, color=VERMILION, linewidth=2)
            panel.fill_between(across, low, high, color=VERMILION, alpha=0.08, linewidth=0)
        if pair.equation:
            across_panel, side = (0.97, "right") if pair.correlation < 0 else (0.03, "left")
            panel.text(
                across_panel,
                0.97,
                pair.equation,
                transform=panel.transAxes,
                ha=side,
                va="top",
                color=VERMILION,
                backgroundcolor="white",
                **PLAIN,
            )
    for line, ends in ((panel.axvline, pair.x_bounds), (panel.axhline, pair.y_bounds)):
        for end in filter(math.isfinite, ends):
            line(end, color=GREY, linestyle="--", linewidth=1, label="bounds", zorder=0)
    panel.set(xlim=xlim, ylim=ylim)
    panel.set_xlabel(pair.x_name, **PLAIN)
    panel.set_ylabel(pair.y_name, **PLAIN)


def ridge_figure(pairs: Sequence[Pair]) -> Figure:
    figure, panels = figure_with_panels(len(pairs), 3, 4.4, 4.2)
    for panel, pair in zip(panels, pairs, strict=True):
        _draw_pair(panel, pair)
        panel.set_title(pair.title, **PLAIN)
    return with_legend(figure, 3)


def sample_sizes_figure(
    rows: Sequence[Sequence[Pair]], sizes: Sequence[int], truths: Sequence[tuple[float, float]]
) -> Figure:
    figure, panels = figure_with_panels(len(rows) * len(sizes), len(sizes), 3.4, 3.2)
    for line, pairs, truth in zip(batched(panels, len(sizes)), rows, truths, strict=True):
        for panel, pair, size in zip(line, pairs, sizes, strict=True):
            _draw_pair(panel, pair, window=pairs[0])
            panel.plot(*truth, "+", color="black", markersize=9, label="true values", scalex=False, scaley=False)
            panel.set_title(f"{pair.title}, n = {size:,}", fontsize="medium", **PLAIN)
    return with_legend(figure, 4)


def identification_figure(marginals: Sequence[Marginal]) -> Figure:
    figure, panels = figure_with_panels(len(marginals), 3 if len(marginals) < 10 else 4, 3.3, 2.4)
    for panel, marginal in zip(panels, marginals, strict=True):
        low, high = _window(marginal.posterior, marginal.bounds, np.inf if marginal.status == "ambiguous" else 1.5)
        floor = 0.0 if np.nanmin(marginal.prior) >= 0 else -np.inf
        edges = np.linspace(max(low - 0.4 * (high - low), floor), high + 0.4 * (high - low), 61)
        for draws, bins, colour, alpha, label in (
            (marginal.prior, edges[::4], GREY, 0.45, "prior"),
            (marginal.posterior, edges, BLUE, 0.6, "posterior"),
        ):
            density = np.histogram(draws, bins)[0] / len(draws) / np.diff(bins)
            panel.stairs(density, bins, fill=True, color=colour, alpha=alpha, label=label)
        for end, error in zip(marginal.bounds, marginal.errors, strict=True):
            if math.isfinite(end):
                panel.axvline(end, color=VERMILION, linestyle="--", linewidth=1.2, label="bounds")
            if math.isfinite(end) and error > 0:
                panel.axvspan(
                    end - 2 * error, end + 2 * error, color=VERMILION, alpha=0.13, linewidth=0, label="± 2 SE"
                )
        panel.set(xlim=(edges[0] - (edges[1] - edges[0]), edges[-1]), ylabel="density", yticks=[])
        panel.locator_params(axis="x", nbins=4)  # ticks take much of the time to draw
        panel.set_xlabel(marginal.name, **PLAIN)
        panel.set_title(marginal.status, color=STATUS_COLOURS[marginal.status], fontsize="medium", y=1)
    return with_legend(figure, 4)
