"""Trace plots for the report."""

import math
from collections.abc import Mapping
from itertools import cycle

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from bayessem.common.arrays import Floats
from bayessem.show.colours import SERIES
from bayessem.show.style import PLAIN

MOST_POINTS, MOST_CHAINS = 250, 8


def trace_figure(draws: Mapping[str, Floats]) -> Figure:
    """Long chains are thinned. The margins are fixed, as a layout engine would double the time."""
    height = 1.05 * len(draws) + 0.5
    figure, panels = plt.subplots(len(draws), sharex=True, squeeze=False, figsize=(6, height))
    figure.subplots_adjust(left=0.12, right=0.97, bottom=0.45 / height, top=1 - 0.25 / height, hspace=0.5)
    for panel, (name, chains) in zip(panels[:, 0], draws.items(), strict=True):
        kept = np.arange(0, chains.shape[1], math.ceil(chains.shape[1] / MOST_POINTS))
        for chain, colour in zip(chains[:MOST_CHAINS], cycle(SERIES), strict=False):
            panel.plot(kept + 1, chain[kept], color=colour, linewidth=0.6, alpha=0.8)
        panel.set_title(name, loc="left", fontsize="medium", y=0.98, **PLAIN)
        panel.locator_params(nbins=3)
        panel.margins(x=0)
        panel.spines[["top", "right"]].set_visible(False)
    panels[-1, 0].set_xlabel("draw")
    return figure
