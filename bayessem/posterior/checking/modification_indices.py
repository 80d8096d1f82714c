"""Modification indices: how much freeing each omitted path or equality, alone, would lower the chi-square.

The score is Neyman's, from which the free parameters' own scores are regressed out, so it can be taken at any draw.
It compares the implied and the unrestricted moments. That is exact for complete continuous data at one level.
Missing values, categories and clusters are approximated as added noise, which is close enough for a ranking.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.identification.null_space import NullSpace
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.discrepancy import Discrepancy, Excess
from bayessem.likelihoods.layout import Layout, Normal, scaled_inverse
from bayessem.likelihoods.normal.information import directions
from bayessem.spec.description.omissions import absent_paths, held_rows, released
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import implied_moments

type Directions = tuple[Floats, Floats, Floats]  # as in `information`: the covariance moves by uv' + vu', means by um'

MOST_DRAWS = 15
_PRODUCTS_IN_ALL = 3_000_000  # of a candidate and a free parameter, above which fewer draws are used
_ABSORBED = 1e-7  # the share of a candidate's information under which the free parameters can mimic it
_KINDS = {"loadings": "loading", "regressions": "regression", "covariances": "covariance"}


@single_threaded_blas()
def modification_indices(null_space: NullSpace, discrepancies: Sequence[Discrepancy], count: int) -> pd.DataFrame:
    """Return the `count` best changes that leave the model identified, by their median over some of these draws."""
    table, values = null_space.table, discrepancies[0].values
    absent, held = absent_paths(table), held_rows(table)
    loose = tuple(replace(p, fixed=None) if row in held else p for row, p in enumerate(table.parameters))
    wide = replace(table, parameters=(*loose, *absent), rules={})  # in which every candidate has a direction
    candidates = [*range(len(table.parameters), len(wide.parameters)), *held]
    draws = int(
        np.clip(_PRODUCTS_IN_ALL // (1 + len(candidates) * len(table.free) // len(discrepancies)), 1, MOST_DRAWS)
    )
    chosen = values[:, np.linspace(0, values.shape[1], draws + 2).astype(int)[1:-1]]
    gains, changes = np.median([_tests(table, wide, candidates, discrepancies, draw) for draw in chosen.T], axis=0)
    found: dict[str, tuple[str, float, float]] = {}
    for place in np.argsort(-gains, kind="stable")[: 2 * count + 5]:
        row = candidates[place]
        parameter, is_new = wide.parameters[row], place < len(absent)
        freed = replace(table, parameters=(*table.parameters, parameter)) if is_new else released(table, row)
        if len(found) < count and gains[place] > 0 and not NullSpace(freed, null_space.moments).directions:
            found[parameter.name] = _KINDS[parameter.kind] if is_new else held[row], gains[place], changes[place]
    frame = pd.DataFrame(list(found.values()), pd.Index(list(found), name="name"), ["kind", "improvement", "change"])
    return frame.astype({"kind": "str", "improvement": float, "change": float})


def _tests(
    table: Table, wide: Table, candidates: Sequence[int], discrepancies: Sequence[Discrepancy], draw: Floats
) -> Floats:
    """Return each candidate's statistic and expected change at one draw."""
    implied, jacobian = implied_moments(table, list(draw[:, None])), table.jacobian_at(draw)
    items = sum(int(discrepancy.layout.is_item.sum()) for discrepancy in discrepancies)
    size = len(table.independent) + 2 * items
    information, free_scores, spare = np.zeros((size, size)), np.zeros(size), len(table.independent)
    across, (own, scores) = np.zeros((len(candidates), size)), np.zeros((2, len(candidates)))
    for discrepancy in discrepancies:
        layout, normal, unrestricted = (
            discrepancy.layout,
            discrepancy.layout.normal(draw[:, None]),
            discrepancy.unrestricted,
        )
        assert unrestricted is not None
        free = [row for row in table.free if table.parameters[row].block in layout.numbers]
        tested = [k for k, row in enumerate(candidates) if wide.parameters[row].block in layout.numbers]
        rows, extra = [*free, *(candidates[k] for k in tested)], 2 * int(layout.is_item.sum())
        forms = np.vstack([np.eye(extra, size, spare), np.pad(jacobian[free], [(0, 0), (0, 2 * items)])])
        spare += extra
        u, v, m = (array[0] for array in directions(wide, layout.numbers, layout.names, rows, implied, 1))
        levels = [wide.parameters[row].block - layout.numbers[0] for row in rows]
        for piece in discrepancy.excesses(normal, unrestricted):
            shares = np.array(piece.shares)[levels]
            moves = _with_free_scales(layout, normal, piece, (u, v * shares, m * (shares > 0)))
            products, squares, gradient = _products(piece, moves, len(forms))
            information += forms.T @ products[: len(forms)] @ forms
            free_scores += forms.T @ gradient[: len(forms)]
            across[tested] += products[len(forms) :] @ forms
            own[tested] += squares[len(forms) :]
            scores[tested] += gradient[len(forms) :]
    weights = across @ scaled_inverse(information, 1e-10)
    left, scores = own - (weights * across).sum(axis=1), scores - weights @ free_scores
    changes = scores / np.where(left > _ABSORBED * own, left, np.inf)
    return np.array([scores * changes, changes])


def _products(piece: Excess, moves: Directions, first: int) -> tuple[Floats, Floats, Floats]:
    """Return all directions' information with the `first` ones, their own, and their scores."""
    size = len(piece.cov)
    u, v, m = moves[0][:size], moves[1][:size], moves[2]
    precision = np.linalg.inv(piece.cov)
    ku, kv, xm = precision @ u, precision @ v, piece.design @ m
    a, b = ku[:, :first], kv[:, :first]
    products = (u.T @ a) * (piece.n * (v.T @ b) + m.T @ xm[:, :first]) + piece.n * (u.T @ b) * (v.T @ a)
    uu, uv, vv, mm = ((x * y).sum(axis=0) for x, y in ((u, ku), (u, kv), (v, kv), (m, xm)))
    scatter = piece.n * piece.excess + piece.shift.T @ piece.design @ piece.shift
    scores = (ku * (scatter @ kv + piece.shift.T @ xm)).sum(axis=0)
    return products, uu * (piece.n * vv + mm) + piece.n * uv**2, scores


def _with_free_scales(layout: Layout, normal: Normal, piece: Excess, moves: Directions) -> Directions:
    """Prepend a scale and a location direction for each item, as ordinal data identify neither."""
    items = np.flatnonzero(layout.is_item)
    if not len(items):
        return moves
    axes, constant = np.eye(len(layout.names))[:, items], np.eye(len(piece.design))[:, [0] * len(items)]
    scales, locations = (axes, piece.cov[:, items], normal.weights[0][:, items]), (axes, 0 * axes, constant)
    u, v, m = (np.hstack(parts) for parts in zip(scales, locations, moves, strict=True))
    return u, v, m
