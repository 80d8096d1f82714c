"""The sizes of lags, from a pilot estimate of the model without them."""

from dataclasses import replace

from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.priors.pilot.estimate import Pilot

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
    """A lag has the size of its variable, and the mean 0."""
    variables = {
        Node(number, lag.name): Node(number, lag.variable)
        for number, block in enumerate(table.blocks)
        for lag in block.lags
    }
    values = list(pilot.values)
    for row, path in table.paths:
        if path.lag:
            is_own = path.lag.variable == path.lhs and path.lag.steps == 1
            values[row] = table.constants.get(row, TYPICAL_AUTOREGRESSION if is_own else 0.0)
    return replace(
        pilot,
        values=values,
        means={**pilot.means, **dict.fromkeys(variables, 0.0)},
        sds={**pilot.sds, **{lag: pilot.sds[variable] for lag, variable in variables.items()}},
        units={**pilot.units, **{lag: pilot.units[variable] for lag, variable in variables.items()}},
    )
