"""Loadings as a heat map."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from bayessem.common.errors import BayesSEMError
from bayessem.posterior.quantities import Interval
from bayessem.show.loadings import by_item_and_factor, excludes_zero
from bayessem.show.style import PLAIN, figure_with_panels

MOST_CELLS = 3000


def loadings_figure(long: pd.DataFrame, interval: Interval) -> Figure:
    if len(long) > MOST_CELLS:
        raise BayesSEMError(f"A heat map holds up to {MOST_CELLS:,} loadings. Read loadings().table instead.")
    blocks = list(long.groupby("block", sort=False))
    items, factors = (max(rows[column].nunique() for _, rows in blocks) for column in ("item", "factor"))
    figure, panels = figure_with_panels(len(blocks), 3, 1.2 + 0.7 * factors, 0.7 + 0.26 * items)
    figure.set_figwidth(max(figure.get_figwidth(), 2.2 + 0.6 * factors))
    for panel, (title, rows) in zip(panels, blocks, strict=True):
        means, is_clear = by_item_and_factor(rows, rows["mean"]), by_item_and_factor(rows, excludes_zero(rows))
        image = panel.imshow(means.to_numpy(float), cmap="RdBu", vmin=-1, vmax=1, aspect="auto")
        for row, column in np.argwhere(means.notna()):
            mean, weight = means.iat[row, column], "bold" if is_clear.iat[row, column] else "normal"
            colour = "white" if abs(mean) > 0.6 else "black" if weight == "bold" else "#555555"
            panel.text(column, row, f"{mean:z.2f}", ha="center", va="center", size="small", c=colour, weight=weight)
        panel.set_xticks(range(means.shape[1]), means.columns, **PLAIN)
        panel.set_yticks(range(len(means)), means.index, **PLAIN)
        panel.tick_params(length=0, labeltop=True, labelbottom=False)
        panel.spines[:].set_visible(False)
        panel.set_title(str(title), fontsize="medium", **PLAIN)
    figure.colorbar(image, ax=panels, label="standardized loading", ticks=[-1, -0.5, 0, 0.5, 1], shrink=0.8)
    figure.supxlabel(f"Bold: the {interval} interval excludes 0", fontsize="small")
    return figure
