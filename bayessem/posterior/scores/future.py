"""The values to come that a user gives to a forecast."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.columns import labels_in
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import Layout
from bayessem.posterior.derived.dummies import Dummies
from bayessem.spec.description.table import Table

type Future = Mapping[str, Any] | pd.DataFrame | None


def columns_behind(covariates: Iterable[str], table: Table, dummies: Dummies, time: str) -> list[str]:
    """Return the columns from which these are made, but for the time."""
    parts = (part for name in covariates for part in table.products.get(name, [name]))
    columns = (dummies.variable_of(table.coefficient_columns.get(part, part)) for part in parts)
    return [name for name in dict.fromkeys(columns) if name != time]


def future_values(
    future: Future, layout: Layout, cases: Cases, steps: int, dummies: Dummies, time: str
) -> dict[str, Floats]:
    """Return the (person, step) values of each column, and of each dummy of a categorical one."""
    if future is None:
        return {}
    if not steps or not isinstance(future, Mapping | pd.DataFrame):
        raise BayesSEMError("future= takes a dict or a DataFrame of covariates, and needs steps= of 1 or more.")
    table, block, values = layout.table, layout.blocks[0], {}
    allowed = columns_behind(block.covariates, table, dummies, time)
    allowed += layout.normal_in_rows
    for name, given in _by_person_and_step(future, layout, cases, steps).items():
        if name not in allowed:
            advice = f"Those are {listing(allowed)}." if allowed else "Leave future= out."
            raise BayesSEMError(
                f"future= has '{name}', which is no covariate or normal variable of the occasions, and the times "
                f"follow from steps=. {advice}"
            )
        if pd.isna(given).any() or not (name in dummies.columns or _are_numbers(given)):
            raise BayesSEMError(f"future= needs a finite number or a level of '{name}' at every step.")
        codes, distinct = pd.factorize(given.ravel())
        settings = pd.DataFrame([dummies.setting({name: value}) for value in distinct])
        for key in (key for key in map(str, settings) if dummies.variable_of(key) == name):
            values[key] = settings[key].to_numpy()[codes].reshape(given.shape)
    return values


def _are_numbers(values: Any) -> bool:
    return all(isinstance(value, int | float | np.number | np.bool_) and np.isfinite(value) for value in values.flat)


def _by_person_and_step(
    future: Mapping[str, Any] | pd.DataFrame, layout: Layout, cases: Cases, steps: int
) -> dict[str, Any]:
    """A frame with the clusters' column has each person's rows in order. Otherwise all persons have the same values."""
    persons = cases.at_level(2).clusters
    shape = 1 if persons is None else len(persons.categories), steps
    if persons is not None and isinstance(future, pd.DataFrame) and layout.blocks[1].unit.name in future:
        column = layout.blocks[1].unit.name
        codes = persons.categories.get_indexer(pd.Index(labels_in(future[column]), dtype=object))
        counts = np.bincount(codes[codes >= 0], minlength=shape[0])
        for person, count in zip(persons.categories[counts != steps], counts[counts != steps], strict=True):
            raise BayesSEMError(
                f"future= has {count} rows of {column} {person}, and steps is {steps}. Give one for each step."
            )
        future = future.drop(columns=column).iloc[np.argsort(codes, kind="stable")[(codes < 0).sum() :]]
        return {str(name): future[name].to_numpy(object).reshape(shape) for name in future}
    values = {str(name): np.asarray(future[name], dtype=object) for name in future}
    for name in (name for name, given in values.items() if given.shape not in ((), (steps,))):
        raise BayesSEMError(
            f"future= has {values[name].size} values of '{name}'. Give one, or one for each of the {steps} steps."
        )
    return {name: np.broadcast_to(given, shape) for name, given in values.items()}
