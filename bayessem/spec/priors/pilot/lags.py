"""The sizes of lags, from a pilot estimate of the model without them."""

from dataclasses import replace

import numpy as np

from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.priors.pilot.estimate import Pilot

LAG_UNIT = 0.4  # the default prior of an autoregression is then normal(0, 1), which leaves most draws stable
TYPICAL_AUTOREGRESSION = 0.3  # a start of 0 would not tell a process from its measurement error


def without_lags(table: Table) -> Table:
    """Return the same rows, with each lagged path as one that says nothing."""
    lagged = [row for row, parameter in enumerate(table.parameters) if parameter.lag]
    table = table.with_zeros(lagged)
    parameters = list(table.parameters)
    for row in lagged:
        name, block = parameters[row].lhs, parameters[row].block
        parameters[row] = Parameter(name, "=~", name, "loadings", block, fixed=0.0)
    blocks = tuple(replace(block, lags=()) for block in table.blocks)
    return replace(table, parameters=tuple(parameters), blocks=blocks)


def with_lags(table: Table, pilot: Pilot) -> Pilot:
    """A lag has the mean 0, and a size that gives a standardized lagged effect the unit `LAG_UNIT`.

    That unit grows where the lagged variables are collinear.
    """
    sizes: dict[Node, float] = {}
    for number, block in enumerate(table.blocks):
        inflations = _inflations(pilot, number, list(dict.fromkeys(lag.variable for lag in block.lags)))
        for lag in block.lags:
            unit = pilot.units[Node(number, lag.variable)]
            sizes[Node(number, lag.name)] = unit / (LAG_UNIT * inflations[lag.variable])
    values = list(pilot.values)
    for row, path in table.paths:
        if path.lag:
            is_own = path.lag.variable == path.lhs and path.lag.steps == 1
            values[row] = table.constants.get(row, TYPICAL_AUTOREGRESSION if is_own else 0.0)
    return replace(
        pilot,
        values=values,
        means={**pilot.means, **dict.fromkeys(sizes, 0.0)},
        sds={**pilot.sds, **sizes},
        units={**pilot.units, **sizes},
    )


def _inflations(pilot: Pilot, block: int, names: list[str]) -> dict[str, float]:
    """Return each variable's SD over its SD given the others."""
    if not names:
        return {}
    return dict(zip(names, np.sqrt(pilot.correlations[block].of(names).inflation_factors).tolist(), strict=True))
