"""The sizes of drifts and diffusions, from a pilot estimate in which each process is a plain residual.

Rates are measured against the design's short intervals, which are all that can show a fast process. So no size depends
on the unit of time, except as it must. A process with the SD s and the drift -r has the diffusion 2 r s².
"""

from dataclasses import replace

from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import unit_of
from bayessem.spec.priors.pilot.estimate import Pilot

RATE_UNIT = 0.8  # per short interval; the default prior of a process's own drift is then normal(0, 2) in that unit
TYPICAL_RATE = 0.7  # per median interval, over which it halves a deviation
ERROR_SHARE = 0.3  # of a process's variance, where it has measurement error


def without_processes(table: Table) -> Table:
    """Return the same rows with no drift. A diffusion's row stands for the whole residual variance of its variable."""
    processes = {Node(number, name) for number, block in enumerate(table.blocks) for name in block.processes}
    of_errors = [row for row, p in table.of_kind("variances", "covariances") if {p.source, p.target} & processes]
    silent = [*of_errors, *(row for row, p in enumerate(table.parameters) if p.lag)]
    table = table.with_zeros(silent)
    parameters = list(table.parameters)
    for row, p in enumerate(table.parameters):
        name = p.target_variable.name
        if row in silent:
            parameters[row] = Parameter(name, "=~", name, "loadings", p.block, fixed=0.0)
        elif p.is_of_change:
            fixed = _fixed_as_residual(table, p)
            parameters[row] = replace(p, lhs=name, rhs=p.source_variable.name, is_of_change=False, fixed=fixed)
    blocks = tuple(replace(block, lags=()) for block in table.blocks)
    return replace(table, parameters=tuple(parameters), blocks=blocks)


def _fixed_as_residual(table: Table, diffusion: Parameter) -> float | None:
    """A fixed diffusion says little of a variance, as the drift is unknown. It is kept only to set a factor's scale."""
    node = diffusion.target_variable
    if diffusion.kind == "covariances":
        return 0.0 if diffusion.fixed == 0 else None
    if diffusion.fixed and node in table.latents:
        return diffusion.fixed * table.time_step / (2 * TYPICAL_RATE)
    return None


def with_processes(table: Table, pilot: Pilot) -> Pilot:
    """Give the changes and the processes such units that each drift and each diffusion has its proper one."""
    rate, rate_unit = TYPICAL_RATE / table.time_step, RATE_UNIT / table.short_interval
    sds, units = (_with_rates_of_change(table, dict(sizes), rate) for sizes in (pilot.sds, pilot.units))
    means = dict(pilot.means)
    for number, block in enumerate(table.blocks):
        for lag in block.lags:
            variable, change, process = (Node(number, name) for name in (lag.variable, lag.driver, lag.name))
            sds[change], units[change] = sds[variable] * (2 * rate) ** 0.5, units[variable] * (2 * rate_unit) ** 0.5
            sds[process] = units[process] = units[change] / rate_unit
            means[change] = means[process] = 0.0
    values = [table.constants.get(row, _start(table, row, pilot, sds)) for row in range(len(table.parameters))]
    return replace(pilot, values=values, means=means, sds=sds, units=units)


def _with_rates_of_change(table: Table, sizes: dict[Node, float], rate: float) -> dict[Node, float]:
    """Size each latent process that has no indicator by what it moves, as the v of `change(y) ~ 1*v`."""
    unsized = {node for node in table.latents if not table.paths_from[node]}
    fixed_drifts = [(path, table.constants[row]) for row, path in table.paths if path.lag and row in table.constants]
    for _ in fixed_drifts:
        for path, value in fixed_drifts:
            if path.source_variable in unsized and path.target_variable not in unsized:
                sizes[path.source_variable] = sizes[path.target_variable] * rate / abs(value)
                unsized.remove(path.source_variable)
    return sizes


def _start(table: Table, row: int, pilot: Pilot, sds: dict[Node, float]) -> float:
    p = table.parameters[row]
    if p.lag:
        return starting_drift(table, p)
    if p.is_of_change:
        return unit_of(p, sds) if p.kind == "variances" else 0.0
    if p.kind == "variances" and p.lhs in table.blocks[p.block].processes:
        return ERROR_SHARE * unit_of(p, sds)
    return pilot.values[row]


def starting_drift(table: Table, path: Parameter) -> float:
    """Return a value at which the drift is stable.

    An effect on another process is 0, unless a fixed one leads back. The two then make an oscillator, which needs it.
    """
    rate, ends = TYPICAL_RATE / table.time_step, (path.target_variable, path.source_variable)
    if path.is_own_drift:
        return -rate
    for row, other in table.paths:
        if other.lag and row in table.constants and (other.source_variable, other.target_variable) == ends:
            return -(rate**2) / table.constants[row]
    return 0.0
