"""What `Fit.loadings()` returns."""

import pandas as pd

from bayessem.posterior.quantities import Interval
from bayessem.show.document import Document, Shown
from bayessem.show.loadings import by_item_and_factor, describe_loadings


class Loadings(Shown):
    """A fit's loadings.

    Attributes
    ----------
    table
        The posterior means, as items by factors. Groups and levels come one below the other.
    long
        A row for each loading, with its `item`, its `factor`, and its SD and interval.

    Examples
    --------
    >>> loadings = bs.fit("f =~ x4 + x5 + x6", bs.datasets.holzinger(), seed=1).loadings()
    >>> loadings.table.shape, len(loadings.long)
    ((3, 1), 3)
    """

    def __init__(self, long: pd.DataFrame, interval: Interval, standardized: bool) -> None:
        self.long, self._interval, self._standardized = long, interval, standardized
        blocks = {title: by_item_and_factor(rows, rows["mean"]) for title, rows in long.groupby("block", sort=False)}
        self.table = blocks[""] if list(blocks) == [""] else pd.concat(blocks, names=["block"])

    def _document(self) -> Document:
        return describe_loadings(self.long, self._interval, self._standardized)
