"""The expected Fisher information: how precisely the likelihood alone would estimate each parameter.

In RAM form a parameter moves Sigma by u v' + v u' and the means by u m'. So a set of n cases with precision K
and design cross-product X adds n ((u'Ku)(v'Kv) + (u'Kv)(v'Ku)) + (u'Ku)(m'Xm), for all pairs of parameters.
This is exact but for two levels with missing values.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.likelihoods.layout import Layout
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments


@dataclass(frozen=True, slots=True)
class Piece:
    """Cases with the same observed variables, `seen`. Their covariance sums the levels', with these `weights`."""

    seen: NDArray[np.bool_]
    n: float
    design: Floats
    weights: tuple[float, ...] = (1.0,)


def normal_information(layout: Layout, rows: Sequence[int], values: Floats, pieces: Iterable[Piece]) -> Floats:
    table, names, numbers, shape = layout.table, layout.names, layout.numbers, values.shape[1:]
    implied = implied_moments(table, list(values))
    covs = [as_array(implied[number].cov_rows(names), shape) for number in numbers]
    u, v, m = directions(table, numbers, names, rows, implied, shape[0])
    levels = [table.parameters[row].block - numbers[0] for row in rows]
    total = np.zeros((*shape, len(rows), len(rows)))
    for piece in pieces:
        weights = np.array(piece.weights)[levels]
        total += added(piece, np.tensordot(piece.weights, covs, 1), u, v * weights, m * (weights > 0))
    return total


def directions(
    table: Table,
    numbers: Sequence[int],
    names: Sequence[str],
    rows: Sequence[int],
    implied: Sequence[Implied],
    draws: int,
) -> tuple[Floats, Floats, Floats]:
    """Return u, v and m, with a column for each parameter."""
    design = [None, *(Node(number, name) for number in numbers for name in table.blocks[number].covariates)]
    u, v = np.zeros((2, draws, len(names), len(rows)))
    m = np.zeros((draws, len(design), len(rows)))
    for number in numbers:
        block, own = table.blocks[number], implied[number]
        nodes = {name: place for place, name in enumerate((*block.observed, *block.latents))}
        totals = as_array(own.total_rows(names, list(nodes)), (draws,))
        lines = [0, *(design.index(Node(number, name)) for name in block.covariates)]
        sources = {p.source.name for _, p in table.paths if p.block == number}.intersection(nodes)
        covs = {s: as_array([[own.cov[s].get(name, 0) for name in names]], (draws,))[:, 0] for s in sources}
        means = {s: as_array(own.mean_rows([s], block.covariates), (draws,))[:, 0] for s in sources}
        for column, p in enumerate(table.parameters[row] for row in rows):
            if p.block != number or p.op == "|" or rows[column] in table.constants:
                continue
            u[..., column] = totals[..., nodes[p.target.name]]
            if p.op == "~~":
                v[..., column] = totals[..., nodes[p.rhs]] / (2 if p.kind == "variances" else 1)
            elif p.op == "~1" or p.source.name not in nodes:
                m[:, design.index(p.source if p.rhs else None), column] = 1
            else:
                v[..., column], m[:, lines, column] = covs[p.source.name], means[p.source.name]
    return u, v, m


def added(piece: Piece, cov: Floats, u: Floats, v: Floats, m: Floats) -> Floats:
    whitener = np.linalg.inv(np.linalg.cholesky(cov[:, piece.seen][:, :, piece.seen]))
    u, v = whitener @ u[:, piece.seen], whitener @ v[:, piece.seen]
    uv = u.mT @ v
    return (u.mT @ u) * (piece.n * (v.mT @ v) + m.mT @ piece.design @ m) + piece.n * uv * uv.mT
