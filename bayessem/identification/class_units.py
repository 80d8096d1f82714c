"""The kinds of unit that the data offer to a mixture: single rows, or the rows of a series or a cluster.

Units differ in what is observed, in their covariates and in their size. A few of them show all that the rest do.
"""

from collections.abc import Iterator, Sequence
from math import inf, prod

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample, patterns_of
from bayessem.data.timeline import Timeline
from bayessem.identification.moments import SeenRow, typical_sds
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.table import Table

SPARE = 5  # units beyond the number of parameters
MOST_PATTERNS = 100  # of missing values
NEAR = 3  # the rows up to a chosen one that stay when a long unit is shortened

type Unit = tuple[SeenRow, ...]
type Indices = NDArray[np.intp]


def count_of_cells(table: Table, names: Sequence[str]) -> float:
    """Return the number of these variables' response patterns, which is infinite unless all are categorical."""
    outcomes = dict.fromkeys(table.outcome_of.get(name) for name in names)
    return prod(len(outcome.levels) if outcome and outcome.levels else inf for outcome in outcomes)


def columns_of(table: Table, block: int) -> tuple[list[str], list[str]]:
    """Return the observed variables and the covariates of a group, at all its levels."""
    blocks = [table.blocks[number] for number in table.levels_of(block)]
    observed = dict.fromkeys(name for level in blocks for name in level.observed)
    return list(observed), list(dict.fromkeys(name for level in blocks for name in level.covariates))


def enough_rows(table: Table) -> int:
    """Return the size beyond which a unit shows nothing new.

    2K - 1 exchangeable rows determine a mixture of K classes (Vandermeulen and Scott 2019), and 2K neighbouring
    occasions a chain of K states (Paz 1971). Two more allow for a first occasion of its own.
    """
    if not (table.has_chains or table.depth > 1):
        return 1
    return 2 * table.class_networks[0].most_cells() + 2 if table.depth > 1 else 2 * _states(table) + 2


def _states(table: Table) -> int:
    return table.class_networks[0].size(table.class_networks[0].at_first_occasion.by_name)


def kinds_of_unit(table: Table, block: int, sample: Sample | None, size: int | None = None) -> list[Unit]:
    """Return distinct units of this block's group, the fullest first. With no sample they are complete, of this size."""
    (observed, covariates), sds = columns_of(table, block), typical_sds(table, sample)
    most, size = len(table.independent) + SPARE, size or enough_rows(table)
    if sample is None:
        values = _made_up(table, block, covariates, most, size)
        is_seen, units = np.ones((len(values), len(observed)), dtype=bool), np.arange(len(values)).reshape(-1, size)
        chosen: Sequence[Indices] = list(units)
    else:
        cases = sample.cases[table.group_of(block)]
        is_seen, values = ~np.isnan(cases.take(observed)), cases.take(covariates)
        chosen = list(_chosen_units(table, cases, is_seen, values, most, size))

    def unit_of(rows: Indices) -> Iterator[SeenRow]:
        for place, row in enumerate(rows):
            names = [name for name, seen in zip(observed, is_seen[row], strict=True) if seen and row >= 0]
            known = next((other for other in rows[place:] if other >= 0), rows.max())
            at = tuple(zip(covariates, np.nan_to_num(values[known]).tolist(), strict=True))
            yield SeenRow(tuple((name, sds[name]) for name in names), at)

    return list(dict.fromkeys(tuple(unit_of(rows)) for rows in chosen))


def _made_up(table: Table, block: int, covariates: Sequence[str], count: int, size: int) -> Floats:
    """Return the covariates of so many units, one after another. A higher level's are the same within a unit."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(count, size, len(covariates))).round(3)
    for place, name in enumerate(covariates):
        if name not in table.blocks[block].covariates:
            values[:, :, place] = values[:, :1, place]
    for item in (outcome for outcome in table.outcomes.values() if outcome.levels):
        answers = rng.integers(len(item.levels), size=(count, size))
        for place, name in enumerate(map(observed_value, item.predictors)):
            if name in covariates:
                values[:, :, covariates.index(name)] = answers == place if item.family == "nominal" else answers
    return values.reshape(count * size, len(covariates))


def _chosen_units(
    table: Table, cases: Cases, is_seen: NDArray[np.bool_], covariates: Floats, most: int, size: int
) -> Iterator[Indices]:
    """Yield the rows of each, with -1 for an absent occasion. A long unit keeps its start and the row that it is for."""
    labels = Timeline.of(cases).series if table.has_chains else cases.at_level(table.depth).codes
    sizes = np.minimum(np.bincount(labels)[labels], size)
    order = np.lexsort([np.random.default_rng(0).random(cases.n), -is_seen.sum(axis=1), -sizes])
    in_order = np.column_stack([sizes, is_seen, np.nan_to_num(covariates)])[order]
    distinct = order[np.sort(np.unique(in_order, axis=0, return_index=True)[1])]
    by_pattern = sorted((places for _, places in patterns_of(~is_seen[distinct])), key=min)[:MOST_PATTERNS]
    spanning = (row for places in by_pattern for row in distinct[places][_spanning(covariates[distinct[places]])])
    at_random = np.random.default_rng(0).permutation(cases.n)[: most if size > 1 else 0]
    for row in dict.fromkeys([*distinct[:most], *spanning, *at_random]):
        rows = _rows_with(table, cases, labels, row)
        end = max(int(np.argmax(rows == row)) + 1, size)
        yield rows if len(rows) <= size else np.concatenate([rows[: size - NEAR], rows[end - NEAR : end]])


def _rows_with(table: Table, cases: Cases, labels: Indices, row: int) -> Indices:
    if not table.has_chains:
        return np.flatnonzero(labels == labels[row])
    timeline = Timeline.of(cases)
    return timeline.rows[timeline.series_of_slots == labels[row]]


def _spanning(covariates: Floats) -> Indices:
    """Return the places of a few rows whose differences span those of all."""
    from scipy.linalg import qr

    differences = np.nan_to_num(covariates - covariates[0])
    if not differences.any():
        return np.zeros(1, dtype=np.intp)
    scaled = differences / np.maximum(np.abs(differences).max(axis=0), np.finfo(float).tiny)
    return np.append(0, qr(scaled.T, mode="r", pivoting=True)[1][: covariates.shape[1]])
