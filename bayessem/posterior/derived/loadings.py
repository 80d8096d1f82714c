"""Each loading with its item and its factor."""

import pandas as pd

from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval, Quantities
from bayessem.spec.classes.parts import repeated_nodes


def loadings_of(posterior: Posterior, interval: Interval) -> pd.DataFrame:
    table = posterior.spec.table
    repeated = repeated_nodes(table)
    rows = {row: p for row, p in table.paths if p.op == "=~" and not p.composite and p.target not in repeated}
    frame = Quantities({p.name: posterior.values[row] for row, p in rows.items()}).moments(interval)
    labels = [(table.blocks[p.block].title, p.rhs, p.lhs) for p in rows.values()]
    return pd.DataFrame(labels, frame.index, ["block", "item", "factor"]).join(frame)
