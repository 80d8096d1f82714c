"""The points from which a log SD's predictors are measured.

The variance in the table is that where the predictors are 0. For a calendar year it would be a number like e^-400,
which means nothing and is beyond floating point. So a predictor that lies far from 0 counts from a round number at
its mean.
"""

import math
from dataclasses import replace

from bayessem.spec.description.table import Table
from bayessem.spec.description.units import Scales

FAR = 150.0  # in the predictor's SDs
LONGEST_WAY = 60.0  # in log SD from the mean to 0, at the least that the slope can be; a gradient overflows near 175


def with_spread_origins(table: Table, scales: Scales) -> Table:
    origins = {}
    for row, path in table.given_slopes.paths:
        name = path.source.name
        if path.target in table.variance_rows or name not in scales.order:
            continue
        if table.above(path.source) and not table.parameters[row].whole:  # a part within clusters has the mean 0
            continue
        distance, slope = abs(scales.means[name]), scales.rows_of(table, path.block).reach(path)
        if distance > FAR * scales.sds[name] or distance * slope > LONGEST_WAY:
            origins[name] = round(scales.means[name], -math.floor(math.log10(scales.sds[name])))
    notes = [
        f"'{name}' lies far from 0, so in sd() it counts from {origin:.15g}. The variance is that at this value."
        for name, origin in origins.items()
    ]
    return replace(table, spread_origins=origins, notes=(*table.notes, *notes)) if origins else table
