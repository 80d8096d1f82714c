"""The numerical rank of small tables of categorical responses, from their cells' probabilities by quadrature."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.identification.evaluation import moment_values
from bayessem.identification.moments import Moment, logistic_nodes
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, implied_moments

MOST_CELLS = 128  # over all distinct rows of the covariates
MOST_POINTS = 600  # of the quadrature
TOLERANCE = 1e-11  # of a singular value; what is flat is so at every point of the quadrature, up to rounding
_STEP = 1e-30  # of a complex-step derivative


@dataclass(frozen=True, slots=True)
class Cells:
    """Responses that depend on each other, and on no others but through the covariates.

    `answers` has each response's category in every cell, by its predictors. `design` has each covariate's value.
    """

    nodes: Sequence[Node]
    answers: dict[tuple[str, ...], Any]
    design: dict[str | None, Any]


def small_tables(
    table: Table, moments: Sequence[Moment], sample: Sample | None, nodes: Collection[Node]
) -> list[Cells]:
    """Return the tables that hold these nodes, where they are small. Extra zeros count as a binary response."""
    implied = implied_moments(table, generic_values(table))
    outcomes = {node: table.outcome_of[node.name] for node in (*table.threshold_rows, *logistic_nodes(table))}
    responses = {node: outcome.own if outcome.levels else (node.name,) for node, outcome in outcomes.items()}
    links = {node: [Node(node.block, name) for name in responses.get(node, ())] for node in table.variance_rows}
    for m in moments:
        if m.kind == "covariance" and implied[m.node.block].cov[m.node.name].get(m.other, 0):
            links[m.node].append(other := Node(m.node.block, m.other))
            links[other].append(m.node)
    found = []
    for members in dict.fromkeys(tuple(sorted(reached(node, links))) for node in nodes):
        if not responses.keys() >= set(members):
            continue
        sizes = {responses[node]: len(outcomes[node].levels) or 2 for node in members}
        inside = {observed_value(name): (own, name) for own in sizes for name in own}
        block = members[0].block
        keys = sorted({key for node in members for key in implied[block].mean[node.name] if key and key not in inside})
        rows = _distinct_rows(table, sample, block, keys)
        if len(rows) * prod(sizes.values()) <= MOST_CELLS:
            places, *codes = np.array(list(product(range(len(rows)), *map(range, sizes.values())))).T
            answers = dict(zip(sizes, codes, strict=True))
            design: dict[str | None, Any] = {None: np.ones(len(places)), **dict(zip(keys, rows[places].T, strict=True))}
            for key, (own, name) in inside.items():
                is_nominal = table.outcome_of[name].family == "nominal"
                design[key] = answers[own] == own.index(name) if is_nominal else answers[own]
            found.append(Cells(members, answers, design))
    return found


def _distinct_rows(table: Table, sample: Sample | None, block: int, keys: Sequence[str]) -> Floats:
    """With no data, a covariate is continuous unless it is the value of a categorical outcome."""
    if not keys:
        return np.zeros((1, 0))
    if sample:
        rows = sample.cases[block].take([table.observed_values.get(key, key) for key in keys])
    else:
        rows = np.random.default_rng(0).normal(size=(10 * MOST_CELLS, len(keys)))
        for place, name in enumerate(table.observed_values.get(key) for key in keys):
            if name and (levels := (outcome := table.outcome_of[name]).levels):
                codes = np.random.default_rng(list(table.outcomes.values()).index(outcome)).choice(
                    len(levels), len(rows)
                )
                rows[:, place] = codes == outcome.own.index(name) if outcome.family == "nominal" else codes
    rows = np.unique(rows[~np.isnan(rows).any(axis=1)], axis=0)
    return rows / np.maximum(np.abs(rows).max(axis=0, initial=0), np.finfo(float).tiny)


def numerical_null_space(table: Table, tables: Sequence[Cells], others: Sequence[Moment]) -> tuple[int, set[int]]:
    """Return the number of directions in which the cells and the other moments stand still, and the rows that move."""
    start, count = generic_values(table), len(table.independent)
    point = {row: start[row] * (2 if table.parameters[row].is_path else 1) for row in table.independent}
    for rows in table.threshold_rows.values():
        point |= {row: 2 * start[row] + place - len(rows) / 2 for place, row in enumerate(rows) if row in point}
    nudges = 1j * _STEP * np.eye(count)
    moved = table.complete({row: point[row] + nudge for row, nudge in zip(point, nudges, strict=True)})
    values = [value + np.zeros(count, complex) for value in moved]
    implied = implied_moments(table, values)
    lines = [value + 0 * values[0] for value in moment_values(table, others, values, np.sqrt)]
    lines += [line for cells in tables for line in _probabilities(table, cells, values, implied[cells.nodes[0].block])]
    jacobian = np.imag(lines) / _STEP
    jacobian /= np.maximum(np.linalg.norm(jacobian, axis=1, keepdims=True), 1e-3)
    _, strengths, directions = np.linalg.svd(np.linalg.qr(jacobian, mode="r"))
    flat = directions[(strengths > TOLERANCE).sum() :]
    moves = np.linalg.norm(table.jacobian_at(np.real(values)[:, 0]) @ flat.T, axis=1)
    return len(flat), set(np.flatnonzero(moves > 1e-5).tolist())


def _probabilities(table: Table, cells: Cells, values: Sequence[Any], implied: Implied) -> Any:
    """Return (cell, parameter) probabilities. Arrays within are (parameter, cell, point)."""
    from scipy.special import ndtr

    names, block, zero = [node.name for node in cells.nodes], cells.nodes[0].block, 0 * values[0]
    cov = np.array([[entry + zero for entry in line] for line in implied.cov_rows(names)])
    noise = {}
    for k, node in enumerate(cells.nodes):
        noise[node.name] = own = values[table.variance_rows[node]]
        if table.outcome_of[node.name].family == "probit":  # a fixed share, so that only its correlations count
            noise[node.name] = own = cov[k, k] * (own[0] / cov[k, k, 0]).real / 2
        cov[k, k] -= own
    roots = []
    for k in range(len(names)):  # Cholesky's method, for a singular matrix
        if cov[k, k, 0].real > 1e-9:
            roots.append(cov[k] / np.sqrt(cov[k, k]))
            cov = cov - roots[-1] * roots[-1][:, None]
    points, weights = np.polynomial.hermite_e.hermegauss(int(np.clip(MOST_POINTS ** (1 / len(roots)), 2, 30)))
    grid = np.array(list(product(range(len(points)), repeat=len(roots))))
    latent = np.einsum("djp,qd->jpq", roots, points[grid])
    design = np.array(list(cells.design.values()), dtype=float)
    slopes = np.array([[implied.mean[name].get(key, 0) + zero for key in cells.design] for name in names])
    predictors = dict(zip(names, (slopes.mT @ design)[..., None] + latent[:, :, None], strict=True))
    joint = (weights / weights.sum())[grid].prod(axis=1)
    for own, codes in cells.answers.items():
        if rows := table.threshold_rows.get(Node(block, own[0])):
            distances = np.array([values[row][:, None, None] - predictors[own[0]] for row in rows])
            if table.outcome_of[own[0]].family == "probit":
                z = distances / np.sqrt(noise[own[0]])[:, None, None]
                below = ndtr(z.real) + 1j * z.imag * np.exp(-(z.real**2) / 2) / np.sqrt(2 * np.pi)
            else:
                below = (1 + np.tanh(distances / 2)) / 2
            chances = np.diff(below, axis=0, prepend=0, append=1)
        else:
            odds = np.exp([*(predictors[name] for name in own), 0 * predictors[own[0]]])
            chances = odds / odds.sum(axis=0)
        joint = joint * np.take_along_axis(chances, codes[None, None, :, None], axis=0)[0]
    return joint.sum(axis=-1).T
