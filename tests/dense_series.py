"""The dense covariance matrix of a series, and its rank by complex steps. It shares no code with the exact rank."""

import numpy as np
from scipy.linalg import expm

from tests.numeric_rank import block_moments


def _equations(table, values):
    """Return the names, the paths at each lag and the innovations' covariance, of the variables and their residuals."""
    block = table.blocks[0]
    variables = [*block.observed, *block.latents]
    names = [*variables, *(f"residual({name})" for name in variables)]
    count, longest = len(variables), max(lag.steps for lag in block.lags)
    paths, spread = np.zeros((longest + 1, 2 * count, 2 * count), complex), np.zeros((2 * count, 2 * count), complex)
    paths[0, :count, count:] = np.eye(count)
    for p, value in zip(table.parameters, values, strict=True):
        if p.block or p.is_of_change or p.op in ("~1", "|"):
            continue
        i = names.index(p.lhs)
        if p.op == "~~":
            spread[count + i, count + names.index(p.rhs)] = spread[count + names.index(p.rhs), count + i] = value
        elif p.lag:
            shift = count * p.lag.of_residual
            paths[p.lag.steps, i + shift, names.index(p.lag.variable) + shift] += value
        else:
            paths[(0, names.index(p.rhs), i) if p.op == "=~" else (0, i, names.index(p.rhs))] += value
    return names, paths, spread


def _in_discrete_time(table, values):
    _, paths, spread = _equations(table, values)
    size, seen = len(spread), len(table.blocks[0].observed)
    total = np.linalg.inv(np.eye(size) - paths[0])
    companion = np.eye(size * (len(paths) - 1), k=-size, dtype=complex)
    companion[:size] = np.hstack(total @ paths[1:])
    stationary, power = np.zeros_like(companion), companion
    stationary[:size, :size] = total @ spread @ total.T
    for _ in range(12):
        stationary, power = stationary + power @ stationary @ power.T, power @ power
    return lambda distance: (np.linalg.matrix_power(companion, int(distance)) @ stationary)[:seen, :seen]


def _in_continuous_time(table, values):
    names, paths, spread = _equations(table, values)
    block = table.blocks[0]
    total = np.linalg.inv(np.eye(len(names)) - paths[0])[: len(block.observed)]
    loadings, size = total[:, [names.index(name) for name in block.processes]], len(block.processes)
    drift, diffusion = np.zeros((2, size, size), complex)
    for p, value in zip(table.parameters, values, strict=True):
        if p.is_of_change and p.op == "~":
            drift[block.changes.index(p.lhs), block.processes.index(p.rhs)] = value
        elif p.is_of_change:
            i, j = block.changes.index(p.lhs), block.changes.index(p.rhs)
            diffusion[i, j] = diffusion[j, i] = value
    operator = np.kron(drift, np.eye(size)) + np.kron(np.eye(size), drift)
    stationary = np.linalg.solve(operator, -diffusion.ravel()).reshape(size, size)
    white = total @ spread @ total.T
    return lambda distance: loadings @ expm(drift * distance) @ stationary @ loadings.T + white * (distance == 0)


def dense_covariance(table, values, times):
    """Return the (time, variable, time, variable) covariances of one person, with any ordinal variable's SD at 1."""
    observed = table.blocks[0].observed
    at = (_in_continuous_time if table.blocks[0].processes else _in_discrete_time)(table, values)
    between = np.zeros((len(observed),) * 2, complex)
    for number in range(1, len(table.blocks)):
        places = [observed.index(name) for name in table.blocks[number].observed]
        between[np.ix_(places, places)] += block_moments(table, number, values)[0]
    cov = np.array([[(at(s - t) if s >= t else at(t - s).T) + between for t in times] for s in times])
    sds = np.where([name in table.categories for name in observed], np.sqrt(np.diag(cov[0, 0])), 1)
    return (cov / np.outer(sds, sds)).transpose(0, 2, 1, 3)


def stable_point(table, rng):
    """Return values of the independent rows, with no special relation among them."""

    def drawn(p):
        if p.is_own_drift:
            return -rng.uniform(0.3, 0.9)
        if p.lag:
            return rng.uniform(0.2, 0.4) * (
                -1 if p.is_of_change and p.lhs > f"change({p.rhs})" else rng.choice([-1, 1])
            )
        return rng.uniform(0.05, 0.2) if p.kind in ("covariances", "regressions") else rng.uniform(0.6, 1.2)

    return np.array([drawn(table.parameters[row]) for row in table.independent])


def dense_verdict(table, times, patterns, rng):
    """Return the deficiency and the unidentified names, but for the means. A pattern has the (time, variable) cells."""
    rows = [row for row in table.independent if table.parameters[row].op not in ("~1", "|")]
    point = dict(zip(table.independent, stable_point(table, rng), strict=True))
    together = np.any([np.multiply.outer(pattern, pattern) for pattern in patterns], axis=0)
    nudged = [table.complete(point | {row: point[row] + 1e-30j}) for row in rows]
    jacobian = np.array([dense_covariance(table, values, times)[together].imag * 1e30 for values in nudged]).T
    _, strengths, directions = np.linalg.svd(jacobian)
    assert not ((strengths > 1e-13) & (strengths < 1e-10)).any(), "the numerical rank is in doubt"
    flat = directions[(strengths > 1e-11).sum() :]
    moves = np.abs(flat @ (np.imag(nudged) * 1e30)).max(axis=0, initial=0)
    return len(flat), {p.name for p, move in zip(table.parameters, moves, strict=True) if move > 1e-7}
