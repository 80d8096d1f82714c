"""Bivariate residuals: how far the two-way table of two items is from the model's.

    BVR = sum over cells of (observed - expected)^2 / expected / ((rows - 1) (columns - 1))

The expected table is the replicates' mean, scaled to the margins of the table that it is set against. So only the
association counts, in the data and in each replicate alike.

In a survey the tables are weighted, and hold Kish's effective number of cases. The data's residual is divided by the
mean design effect of the association, as in Rao and Scott's (1981) first-order correction.
"""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.posterior.checking.design_effects import Sampled

_SCALINGS = 20  # rounds of iterative proportional fitting, which starts near its end
_LEAST_COUNT = 0.5  # over all replicates, so that a cell that none of them has can still be expected


def two_way_tables(first: Floats, second: Floats, shape: tuple[int, int], sampled: Sampled | None) -> Floats:
    """Return the (data set, row, column) counts of (data set, case) answers, which count from 0."""
    cells = np.ravel_multi_index(
        (np.arange(len(first))[:, None], first.astype(np.intp), second.astype(np.intp)), (len(first), *shape)
    )
    weights = None
    if sampled and first.size:
        weights = np.tile(sampled.weights * sampled.weights.sum() / np.square(sampled.weights).sum(), len(first))
    return np.bincount(cells.ravel(), weights, len(first) * shape[0] * shape[1]).reshape(-1, *shape).astype(float)


def association_effect(first: Floats, second: Floats, sampled: Sampled | None) -> float:
    """Return the mean design effect of the covariances between two items' answers, in the data."""
    if not sampled or not len(first):
        return 1.0
    indicators = (answers == np.unique(answers)[:, None] for answers in (first, second))
    rows, columns = (each - np.average(each, 1, sampled.weights, keepdims=True) for each in indicators)
    return float(np.mean([sampled.design_effect(row * column) for row in rows for column in columns]))


def bivariate_residuals(tables: Floats, design_effect: float = 1.0) -> Floats:
    """Return that of each table. The first is the data's, and the others are those of replicates."""
    expected = np.tile(np.maximum(tables[1:].sum(axis=0), _LEAST_COUNT), (len(tables), 1, 1))
    margins = {axis: tables.sum(axis=axis, keepdims=True) for axis in (1, 2)}
    for _ in range(_SCALINGS):
        for axis, margin in margins.items():
            expected *= _ratio(margin, expected.sum(axis=axis, keepdims=True))
    degrees = (tables.shape[1] - 1) * (tables.shape[2] - 1)
    residuals = np.asarray(_ratio((tables - expected) ** 2, expected).sum(axis=(1, 2)) / degrees)
    residuals[0] /= design_effect
    return residuals


def _ratio(numerator: Floats, denominator: Floats) -> Floats:
    """An answer that nobody gave has 0 over 0, which counts as 0."""
    return np.asarray(numerator / np.where(denominator > 0, denominator, np.inf))
