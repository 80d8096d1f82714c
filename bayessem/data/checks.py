"""Columns that no model could describe: empty, constant, collinear, or at the wrong level."""

from collections.abc import Collection, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.data.sample import Cases, root_of
from bayessem.errors import BayesSEMError, listing

COLLINEAR = 1e-7  # the share of a column's SD that the columns before it leave unexplained


def check_spread(names: Sequence[str], values: NDArray[np.float64], where: str) -> None:
    """Refuse empty columns and, where rows outnumber variables, constant and collinear ones."""
    seen = ~np.isnan(values)
    for name in np.array(names)[~seen.any(axis=0)]:
        raise BayesSEMError(f"Column '{name}' has no values{where}. Remove it from the model, or check the data.")
    if len(values) <= len(names):
        return
    low, high = np.nanmin(values, axis=0), np.nanmax(values, axis=0)
    for place in np.flatnonzero(high - low <= 1e-14 * np.abs(high)).tolist():
        raise BayesSEMError(
            f"Column '{names[place]}' is constant{where}, so it tells nothing. "
            "Remove it from the model, or check how the rows were filtered."
        )
    if seen.all():
        tied = _dependent(values)
    else:  # suspects from the complete rows and from each pair, confirmed on every row that has them all
        twins = np.argwhere(np.triu(pd.DataFrame(values[:5000]).corr().abs().to_numpy() > 1 - 1e-9, 1)).tolist()
        suspects = filter(None, [_dependent(values[seen.all(axis=1)]), *twins])
        tied = next((s for s in suspects if _dependent(values[seen[:, s].all(axis=1)][:, s], spare=10)), [])
    if tied:
        *others, last = (f"'{names[place]}'" for place in tied)
        raise BayesSEMError(
            f"Column {last} is collinear with {listing(others)}{where}: it is an exact linear function of "
            f"{'them' if len(others) > 1 else 'it'}. Remove one of these columns from the model."
        )


def _dependent(values: NDArray[np.float64], spare: int = 0) -> list[int]:
    """Return the first columns that are linearly dependent, if there are enough rows to tell."""
    if len(values) <= values.shape[1] + spare:
        return []
    root = root_of(values - values.mean(axis=0))
    root /= np.maximum(np.linalg.norm(root, axis=0), np.finfo(float).tiny)
    for last in np.flatnonzero(np.abs(np.diag(root)) < COLLINEAR):
        weights = np.linalg.solve(root[:last, :last], root[:last, last])
        return [*np.flatnonzero(np.abs(weights) > 1e-5).tolist(), int(last)]
    return []


def by_cluster(cases: Cases, names: Sequence[str]) -> NDArray[np.float64]:
    """Return the value that each cluster has on variables of the second level."""
    return pd.DataFrame(cases.take(names)).groupby(cases.codes).first().to_numpy()


def check_levels(cases: Cases, within: Collection[str], between: Collection[str], where: str) -> None:
    assert cases.clusters is not None
    if len(cases.clusters.categories) < 2:
        raise BayesSEMError(f"There is only one cluster{where}. Remove cluster= and the levels, or check that column.")
    rows = pd.DataFrame(cases.values, columns=list(cases.columns)).groupby(cases.clusters, observed=True)
    varies = rows.max() - rows.min() > 1e-9 * np.nanstd(cases.values, axis=0)
    for name in between:
        if name not in within and varies[name].any():
            raise BayesSEMError(
                f"Column '{name}' is used only at level 2, but it varies within cluster "
                f"'{varies[name].idxmax()}'{where}. "
                "Use it at level 1 too, or replace it by its cluster means."
            )
        if name in within and not varies[name].any():
            raise BayesSEMError(f"Column '{name}' varies within no cluster{where}. Use it only at level 2.")
