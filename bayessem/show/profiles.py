"""The latent classes' profiles."""

from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayessem.posterior.quantities import Interval
from bayessem.show.colours import SERIES
from bayessem.show.style import PLAIN, figure_with_panels, with_legend
from bayessem.spec.description.membership import CLASS

ALIKE = 3.0  # the most by which outcomes' SDs may differ, and their means in SDs, to share an axis in their rows units


def profiles_figure(frame: pd.DataFrame, shares: Sequence[float], interval: Interval) -> Figure:
    kinds = list(frame.groupby("kind", sort=False))
    width = float(np.clip(0.45 * max(rows["outcome"].nunique() for _, rows in kinds), 5.6, 16))
    figure, panels = figure_with_panels(len(kinds), 1, width, 3.4)
    figure.set_figwidth(width)
    for panel, (kind, rows) in zip(panels, kinds, strict=True):
        means, sds, ends = rows["sample_mean"], rows["sample_sd"], rows[["mean", "lower", "upper"]]
        if sds.max() > ALIKE * sds.min() or means.max() - means.min() > 2 * ALIKE * sds.max():
            kind, ends = "mean, in the sample's SDs", ends.sub(means, axis=0).div(sds, axis=0)
        names = rows["outcome"].unique()
        for number, share, colour, marker in zip(range(len(shares)), shares, cycle(SERIES), cycle("osD^vP*")):
            mean, low, high = ends[rows[CLASS] == number + 1].to_numpy().T
            x = np.arange(len(names)) + 0.3 * (number - (len(shares) - 1) / 2) / len(shares)
            panel.vlines(x, low, high, color=colour, alpha=0.6)
            panel.plot(x, mean, color=colour, marker=marker, markersize=4, label=f"class {number + 1} ({share:.0%})")
        is_crowded = len(names) * (2 + max(map(len, names))) > 10 * width
        slant: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
        panel.set_xticks(range(len(names)), names, **slant, **PLAIN)
        panel.set_ylabel(f"{kind}, {100 * interval.prob:g}% interval")
        if kind == "probability":
            panel.set_ylim(-0.02, 1.02)
    return with_legend(figure, 4)
