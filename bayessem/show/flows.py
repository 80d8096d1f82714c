"""A flow (alluvial) plot: the classes' shares at each wave, joined by bands as wide as the shares that move."""

from collections.abc import Sequence
from itertools import cycle, islice

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from bayessem.common.arrays import Floats
from bayessem.posterior.derived.classes import class_title
from bayessem.posterior.derived.transitions import Flow
from bayessem.show.colours import CLASS_COLOURS
from bayessem.show.style import PLAIN, figure_with_panels, with_legend

_GAP, _HALF_WIDTH = 0.03, 0.11  # between two classes, as a share; of a bar, in waves
_LEAST_LABELLED, _MOST_LABELLED = 0.04, 8  # a share; waves
_ALONG = np.linspace(0, 1, 30)
_CURVE = _ALONG**2 * (3 - 2 * _ALONG)


def flow_figure(flows: Sequence[Flow]) -> Figure:
    """Each group has a panel."""
    figure, panels = figure_with_panels(len(flows), 1, 0, 3.6)
    figure.set_figwidth(float(np.clip(2.1 * len(flows[0].waves), 5.6, 14)))
    for panel, flow in zip(panels, flows, strict=True):
        colours = list(islice(cycle(CLASS_COLOURS), max(map(len, flow.labels))))
        for wave, joint in enumerate(flow.joints):
            _draw_bands(panel, wave, joint, colours)
        for wave in range(len(flow.waves)):
            _draw_bars(panel, wave, flow, colours)
        panel.set_xticks(range(len(flow.waves)), flow.waves, **PLAIN)
        panel.set_title(flow.title, fontsize="medium", **PLAIN)
        panel.set_yticks([])
        panel.tick_params(length=0)
        panel.spines[:].set_visible(False)
        panel.margins(0.01)
        panel.invert_yaxis()
    return with_legend(figure, 4)


def _tops(shares: Floats) -> Floats:
    return np.asarray(shares.cumsum() - shares + _GAP * np.arange(len(shares)))


def _draw_bars(panel: Axes, wave: int, flow: Flow, colours: Sequence[str]) -> None:
    shares = flow.shares[wave]
    for top, share, label, colour in zip(_tops(shares), shares, flow.labels[wave], colours, strict=False):
        panel.bar(wave, share, 2 * _HALF_WIDTH, top, color=colour, label=class_title(label))
        if share >= _LEAST_LABELLED and len(flow.waves) <= _MOST_LABELLED:
            panel.text(wave, top + share / 2, f"{share:.0%}", ha="center", va="center", color="white", weight="bold")


def _draw_bands(panel: Axes, wave: int, joint: Floats, colours: Sequence[str]) -> None:
    """A band has the colour of the class that it leaves."""
    leaving = _tops(joint.sum(axis=1))[:, None] + joint.cumsum(axis=1) - joint
    arriving = _tops(joint.sum(axis=0)) + joint.cumsum(axis=0) - joint
    x = wave + _HALF_WIDTH + (1 - 2 * _HALF_WIDTH) * _ALONG
    for (source, target), share in np.ndenumerate(joint):
        top = leaving[source, target] + (arriving[source, target] - leaving[source, target]) * _CURVE
        panel.fill_between(x, top, top + share, color=colours[source], alpha=0.35, linewidth=0)
