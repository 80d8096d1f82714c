"""The points from which a log SD's predictors are measured.

The variance in the table is that where the predictors are 0. For a calendar year it would be a number like e^-400,
which means nothing and is beyond floating point. So a predictor that lies far from 0 counts from a round number at
its mean.
"""

import math
from dataclasses import replace

from bayessem.spec.table import Table
from bayessem.spec.units import Scales

FAR = 30.0  # in the predictor's SDs


def with_spread_origins(table: Table, scales: Scales) -> Table:
    origins = {}
    for name in (path.source.name for _, path in table.paths if path.target not in table.variance_rows):
        if name in scales.order and abs(scales.means[name]) > FAR * scales.sds[name]:
            origins[name] = round(scales.means[name], -math.floor(math.log10(scales.sds[name])))
    notes = [
        f"'{name}' lies far from 0, so in sd() it counts from {origin:.15g}. The variance is that at this value."
        for name, origin in origins.items()
    ]
    return replace(table, spread_origins=origins, notes=(*table.notes, *notes)) if origins else table
