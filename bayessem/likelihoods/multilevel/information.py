"""The Fisher information, as the sum of the outer products of the clusters' scores.

That needs many more clusters than parameters. Where the data have too few, copies of their design are simulated.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import softmax

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import draw_batches
from bayessem.likelihoods.multilevel import integration
from bayessem.likelihoods.multilevel.statistics import Statistics
from bayessem.likelihoods.multilevel.structure import Structure

CLUSTERS_FOR_PARAMETER = 8
_SIMULATED_ROWS = 200_000  # in all; past this, neighbouring draws share their scores
_STEP = 1e-4


def information_of(
    structure: Structure, cases: Cases, rows: list[int], values: Floats, replicate: Callable[[Cases, Floats], Floats]
) -> Floats:
    """`replicate` simulates the outcomes of some cases at one set of values."""
    draws, copies = values.shape[1], -(-CLUSTERS_FOR_PARAMETER * len(rows) // len(cases.first_rows))
    cases, found = copied(cases, copies), []
    sets = 1 if copies == 1 else min(max(_SIMULATED_ROWS // cases.n, 3), draws)
    is_intercept = np.array([structure.layout.table.parameters[row].op == "~1" for row in rows])  # any step is exact
    steps = (
        _STEP * (np.abs(values[rows]).mean(axis=1) + is_intercept * max(map(abs, structure.centres.values()))) + 1e-100
    )
    for own in np.array_split(values, sets, axis=1):
        if copies > 1:
            cases.values[:, [*map(cases.columns.index, structure.layout.names)]] = replicate(cases, own[:, 0])
        statistics = Statistics(structure, cases, apart=True)
        if structure.sampled:
            integration.tune(statistics, own[:, 0])
        moments = structure.at(own[:, :1])
        shared = _scores(statistics, moments) if copies > 1 else None
        for batch in draw_batches(own, moments.size * (4 * len(rows) + 2 * len(statistics.deviances))):
            scores = _scores(statistics, structure.at(batch)) if shared is None else shared
            by_rows = np.nan_to_num(scores @ _jacobian(structure, rows, batch, steps))
            found.append(by_rows.mT @ by_rows / copies)
    return np.vstack(found)


def copied(cases: Cases, copies: int) -> Cases:
    def labels(level: int) -> pd.Categorical:
        codes = cases.at_level(level).codes
        return pd.Categorical((codes + (codes.max() + 1) * np.arange(copies)[:, None]).ravel())

    made = Cases(cases.columns, np.tile(cases.values, (copies, 1)), pd.RangeIndex(copies * cases.n), labels(2))
    return made if cases.subclusters is None else replace(made, clusters=labels(3), subclusters=made.clusters)


def _scores(statistics: Statistics, moments: Floats) -> Floats:
    if not statistics.structure.sampled:
        return statistics.scores(moments)
    nodes, terms = integration.nodes_of(statistics, moments, most=3)
    weighted = (
        w[..., None] * statistics.scores(moments, u) for u, w in zip(nodes, softmax(terms, axis=0), strict=True)
    )
    return np.asarray(sum(weighted))


def _jacobian(structure: Structure, rows: list[int], values: Floats, steps: Floats) -> Floats:
    """Return the (draw, moment, row) derivatives of the kernel's arguments. No variance is moved below zero."""
    moves = np.zeros((len(values), 1, len(rows)))
    moves[rows, 0, np.arange(len(rows))] = steps
    is_variance = np.array([p.kind == "variances" for p in structure.layout.table.parameters])
    low = values[..., None] - moves
    low[is_variance] = np.where(low[is_variance] > 0, low[is_variance], values[is_variance, :, None])
    return (structure.at(low + 2 * moves) - structure.at(low)).mT / (2 * steps)
