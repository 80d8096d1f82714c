"""Pictures of a simulation study and of a calibration."""

import math
import warnings

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from bayessem.show.colours import BLUE, GREY, SERIES, VERMILION
from bayessem.show.studies import fit_counts
from bayessem.show.style import PLAIN, figure_with_panels, with_legend

USUAL_POWER = 0.8
_MARKERS = "osD^vP"
_TITLES = {
    "power": "Power",
    "coverage": "Coverage",
    "width": "Interval width",
    "bias": "Bias",
    "rmse": "RMSE",
    "weak": "Share marked weak",
}


def study_figure(summary: pd.DataFrame, fits: pd.DataFrame, ci_prob: float | None) -> Figure:
    figure, panels = figure_with_panels(len(_TITLES), 3, 3.5, 2.9)
    sizes = summary.index.unique("n").to_numpy()
    marks = {"power": USUAL_POWER, "coverage": ci_prob, "bias": 0.0}
    for panel, (measure, title) in zip(panels, _TITLES.items(), strict=True):
        _draw_measure(panel, summary, measure)
        if (mark := marks.get(measure)) is not None:
            panel.axhline(mark, color=GREY, linestyle="--", linewidth=1, zorder=0)
        if measure in ("power", "weak"):
            panel.set_ylim(-0.03, 1.03)
        if measure == "coverage":
            panel.set_ylim(top=min(panel.get_ylim()[1], 1.005))
        if measure in ("width", "rmse"):
            panel.set_ylim(bottom=0)
        panel.set(title=title, xlabel="sample size", xscale="log", xlim=(sizes.min() / 1.15, sizes.max() * 1.15))
        ticks = sizes[:: math.ceil(len(sizes) / 6)]
        panel.set_xticks(ticks, [f"{size:,}" for size in ticks])
        panel.xaxis.set_minor_locator(NullLocator())
    figure.suptitle(f"{fit_counts(fits)} Bars are ± 2 Monte Carlo errors.", fontsize="medium")
    return with_legend(figure, len(SERIES))


def _draw_measure(panel: Axes, summary: pd.DataFrame, measure: str) -> None:
    parameters = summary.groupby("name", sort=False)
    for place, (name, rows) in enumerate(parameters):
        sizes = rows.index.get_level_values("n") * 1.015 ** (place - (len(parameters) - 1) / 2)  # bars side by side
        values, reach = rows[measure].to_numpy(), 2 * rows[f"{measure}_se"].to_numpy()
        top = 1.0 if measure in ("power", "coverage", "weak") else np.inf
        bottom = -np.inf if measure == "bias" else 0.0
        panel.vlines(sizes, *np.clip([values - reach, values + reach], bottom, top), color=SERIES[place], linewidth=1)
        label = f" {name}"  # matplotlib hides a label that starts with an underscore
        panel.plot(sizes, values, marker=_MARKERS[place], markersize=4, color=SERIES[place], label=label)


def ranks_figure(ranks: pd.DataFrame, p_values: pd.Series, alpha: float) -> Figure:
    """ArviZ draws each panel, and marks the ranks that make a quantity fail."""
    import arviz as az

    names = list(ranks)
    keys = [f"q{place}" for place in range(len(names))]  # a parameter's name may be no valid name of a variable
    data = xr.Dataset({key: (f"fit_{key}", ranks[name].dropna()) for key, name in zip(keys, names, strict=True)})
    figure, panels = figure_with_panels(len(names), 4, 3, 2.3)
    placed = xr.Dataset({key: ((), panel) for key, panel in zip(keys, panels, strict=True)})
    layout = xr.DataTree.from_dict({"/": xr.Dataset({"figure": ((), np.array(figure, dtype=object))}), "plot": placed})
    with warnings.catch_warnings(action="ignore", category=FutureWarning):  # from ArviZ's use of xarray
        az.plot_ecdf_pit(
            xr.DataTree.from_dict({"prior_sbc": data}),
            sample_dims=list(map(str, data.dims)),
            method="pot_c",
            envelope_prob=1 - alpha / len(p_values),
            plot_collection=az.PlotCollection(data, layout, backend="matplotlib"),
            visuals={
                "ecdf_lines": {"color": BLUE},
                "suspicious_points": {"color": VERMILION, "size": 8},
                "xlabel": {"text": "rank"},
                "ylabel": {"text": "ECDF − uniform"},
                "title": False,
                "p_value_text": False,
            },
        )
    for panel, name in zip(panels, names, strict=True):
        colour = VERMILION if p_values[name] < alpha else "black"
        panel.set_title(f"{name}\nadjusted p = {p_values[name]:.2g}", color=colour, fontsize="medium", **PLAIN)
    return figure
