"""Rows for the occasions that the data lack: those in the gaps, and those still to come."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.occasions import MAX_OCCASIONS, persons_of
from bayessem.data.sample import OCCASION, TIME, Cases
from bayessem.data.timeline import Indices, Timeline
from bayessem.spec.description.table import Block, Table
from bayessem.syntax.moderation import coefficient_column


class AllOccasions(NamedTuple):
    """The rows are in the order of the persons and the times."""

    cases: Cases
    is_added: NDArray[np.bool_]
    ahead: Indices  # the steps after the person's last row, or 0
    unknown: list[str]  # the covariates that have no value in the gaps
    lacking: list[str]  # those that have none past the end either


def all_occasions(
    cases: Cases,
    table: Table,
    block: Block,
    time: str,
    steps: int,
    future: Mapping[str, Floats],
    stable: Collection[str],
) -> AllOccasions:
    """Fill the gaps, and add so many `steps` to each person's series. `future` has (person, step) values for those.

    The `stable` columns keep each person's value. Where a covariate is unknown, its last value stands in.
    """
    sources, offsets, ahead = _sources(cases, steps)
    is_added, persons = offsets > 0, persons_of(cases).astype(np.intp)
    columns = dict(zip(cases.columns, cases.values[sources].T.copy(), strict=True))
    columns[OCCASION] += offsets
    columns[TIME] += offsets * table.time_step
    for name in block.observed:
        columns[name][is_added] = np.nan
    trends = [name for name in (time, coefficient_column(time)) if name in columns]
    columns |= dict.fromkeys(trends, columns[TIME])
    copies = {name: future[column] for name, column in table.coefficient_columns.items() if column in future}
    future = {name: values for name, values in {**future, **copies}.items() if name in columns}
    for name, values in future.items():
        columns[name][ahead > 0] = values[persons[sources], ahead - 1][ahead > 0]

    for name, parts in table.products.items():
        if name in block.covariates and columns.keys() >= {*parts} and {*parts}.isdisjoint(block.observed):
            columns[name] = np.where(is_added, np.prod([columns[part] for part in parts], axis=0), columns[name])

    def other_than(known: set[str]) -> list[str]:
        return [
            name for name in block.covariates if not (name in known or known >= {*table.products.get(name, [name])})
        ]

    always_known = {*trends, *stable} - {*block.observed}
    filled = _copies_of(cases, sources, np.column_stack([*columns.values()]))
    given = future.keys() - {*block.observed}
    return AllOccasions(filled, is_added, ahead, other_than(always_known), other_than(always_known | given))


def _sources(cases: Cases, steps: int) -> tuple[Indices, Indices, Indices]:
    """Return, for each occasion, the last row up to it, the steps since that row, and the steps past the end."""
    timeline, persons = Timeline.of(cases), persons_of(cases).astype(np.intp)
    in_order = np.lexsort([timeline.slots, persons])
    is_last = np.append(np.diff(persons[in_order]) != 0, True)
    if len(timeline.rows) + steps * is_last.sum() > MAX_OCCASIONS:
        raise BayesSEMError(f"With {steps:,} more steps, there would be over {MAX_OCCASIONS:,} occasions. Give fewer.")
    goes_on = np.diff(timeline.series[in_order]) == 0
    counts = np.append(np.where(goes_on, np.diff(timeline.occasions[in_order]), 1), 1) + steps * is_last
    offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(in_order, counts), offsets, offsets * np.repeat(is_last, counts)


def stable_columns(cases: Cases) -> set[str]:
    """Return those that have one value for each person."""
    counts = pd.DataFrame(cases.values, columns=cases.columns).groupby(persons_of(cases)).nunique().max()
    return set(counts.index[counts == 1])


def _copies_of(cases: Cases, rows: Indices, values: Floats) -> Cases:
    def picked(labels: pd.Categorical | None) -> pd.Categorical | None:
        return None if labels is None else labels[rows]

    copied = Cases(cases.columns, values, pd.RangeIndex(len(rows)), picked(cases.clusters))
    return replace(copied, subclusters=picked(cases.subclusters))
