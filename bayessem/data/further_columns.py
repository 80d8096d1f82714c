"""Columns that a fit did not use, read for a later step as the fit would have read them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted, listing, suggest
from bayessem.data.codes import CodeScreen, suspects_for
from bayessem.data.columns import (
    categories_in,
    column_of,
    is_ordered,
    levels_in,
    marks_for,
    numbers_in,
    without_marks,
)
from bayessem.data.dummies import holds_categories, levels_of_column
from bayessem.data.outcomes import checked_values
from bayessem.spec.building.dummies import dummy_name
from bayessem.spec.description.families import Outcome
from bayessem.spec.description.option_reading import read_options
from bayessem.spec.description.options import EVERY_COLUMN, Options, as_label

type Kind = Literal["continuous", "count", "binary", "ordinal", "nominal"]

_COUNT, _COUNT_FAMILIES = Outcome("poisson", ()), ("poisson", "negative_binomial")


@dataclass(frozen=True, slots=True)
class Column:
    """A category is its position among the `levels`. A binary column holds 0 and 1, and has no levels."""

    name: str
    kind: Kind
    values: Floats  # NaN where missing
    levels: tuple[str, ...] = ()

    @property
    def is_categorical(self) -> bool:
        return self.kind in ("binary", "ordinal", "nominal")

    @property
    def is_missing(self) -> NDArray[np.bool_]:
        return np.isnan(self.values)

    @property
    def terms(self) -> list[str]:
        """The names of the columns of `coded`."""
        return [dummy_name(self.name, level) for level in self.levels[1:]] or [self.name]

    @property
    def coded(self) -> Floats:
        """The (case, term) numbers: the values themselves, or a dummy for each level but the first."""
        if not self.levels:
            return self.values[:, None]
        return np.where(self.is_missing[:, None], np.nan, self.values[:, None] == np.arange(1, len(self.levels)))

    def at(self, rows: Any) -> Self:
        return replace(self, values=self.values[rows])

    def by_case(self, cases: NDArray[np.intp]) -> Self:
        """Return a value for each case, given the case of each row. One row is enough to record it."""
        if cases.max() + 1 == len(cases):
            return self.at(np.argsort(cases))
        rows = pd.Series(self.values).groupby(cases)
        if varying := int((rows.nunique() > 1).sum()):
            raise BayesSEMError(
                f"'{self.name}' varies within {counted(varying, 'cluster')}, and these classes are of whole clusters. "
                "Give each cluster one value, such as its mean."
            )
        return replace(self, values=rows.first().to_numpy())


def reading_options(fitted: Options, outcomes: Sequence[str], predictors: Sequence[str], **given: Any) -> Options:
    """Return how to read the columns: as the keywords `given` say, and otherwise as the fit's options do."""
    unused = dict.fromkeys(
        ("group", "group_equal", "group_partial", "wiggle", "small_variance", "link", "censored", "cluster")
    )
    keywords: dict[str, Any] = {"ordered": None, "family": None, "names": None, "encoding": None} | unused | given
    stated = read_options({}, defaults="sem", wiggle_sd=0.1, missing="fiml", **keywords)
    for option, role, names in (
        ("ordered", "outcomes", outcomes),
        ("family", "outcomes", outcomes),
        ("dummy_code", "predictors", predictors),
    ):
        for name in (name for name in getattr(stated, option) if name not in names):
            raise BayesSEMError(f"{option} names '{name}', which is not among the {role}.{suggest(name, names)}")
    na_values = dict(fitted.na_values)
    for name, codes in stated.na_values.items():
        na_values[name] = (*na_values.get(name, ()), *codes)
    declared = {*stated.ordered, *stated.family, *stated.dummy_code}
    dummy_code = {name: levels for name, levels in fitted.dummy_code.items() if name not in declared}
    return replace(
        stated,
        dummy_code=dummy_code | dict(stated.dummy_code),
        na_values=na_values,
        keep_codes=(*fitted.keep_codes, *stated.keep_codes),
    )


def read_columns(
    frame: pd.DataFrame, outcomes: Sequence[str], predictors: Sequence[str], options: Options
) -> tuple[list[Column], list[Column]]:
    """Return the outcomes and the predictors."""
    for name in (name for name in (*outcomes, *predictors) if name not in frame.columns):
        advice = suggest(name, frame.columns) or f" The columns are {listing(frame.columns, 12)}."
        raise BayesSEMError(f"'{name}' is not a column of the data.{advice}")
    cells = {name: without_marks(column_of(frame, name), marks_for(name, options)) for name in (*outcomes, *predictors)}
    for name in (name for name, column in cells.items() if column.nunique() < 2):
        problem = "is constant" if cells[name].count() else "has no values"
        raise BayesSEMError(f"Column '{name}' {problem} in the fitted rows, so it tells nothing. Leave it out.")

    screen = CodeScreen()
    read_outcomes = [_outcome(cells[name], options) for name in outcomes]
    read_predictors = [_predictor(cells[name], options) for name in predictors]
    for column in (*read_outcomes, *read_predictors):
        is_listed = options.ordered.get(column.name) or options.levels.get(column.name)
        if not is_listed and {column.name, EVERY_COLUMN}.isdisjoint(options.keep_codes):
            screen.add(column.name, _as_typed(column), suspects_for(_COUNT if column.kind == "count" else None))
    screen.refuse()
    return read_outcomes, read_predictors


def _as_typed(column: Column) -> Floats:
    """Return the numbers that the cells held. Words are NaN."""
    if not column.levels:
        return column.values
    numbers = pd.to_numeric(pd.Series(column.levels), errors="coerce").to_numpy(float)
    return np.asarray(numbers[column.values[~column.is_missing].astype(int)])


def _outcome(cells: pd.Series, options: Options) -> Column:
    name = str(cells.name)
    family = options.family.get(name)
    if family in _COUNT_FAMILIES:
        return Column(name, "count", checked_values(cells, numbers_in(cells), _COUNT))
    if family not in (None, "nominal"):
        raise BayesSEMError(
            f"family['{name}'] is '{family}', and a comparison of means assumes no distribution. Leave it out, or give "
            "'poisson' for ratios of counts, or 'nominal' for categories."
        )
    if family is None and (name in options.ordered or options.all_ordered or is_ordered(cells)):
        return _with_levels(cells, "ordinal", options.ordered.get(name, ()), "ordered")
    if family or holds_categories(cells):
        advice = f"list them, as in family={{'{name}': {{'nominal': [...]}}}}"
        return _with_levels(cells, "nominal", options.levels.get(name) or levels_in(cells, advice), "family")
    return _of_numbers(cells, "Correct it, or list it in na_values. If the values are categories, name it in family=.")


def _predictor(cells: pd.Series, options: Options) -> Column:
    name = str(cells.name)
    if name in options.dummy_code or is_ordered(cells) or holds_categories(cells):
        return _with_levels(cells, "nominal", options.dummy_code.get(name) or levels_of_column(cells), "dummy_code")
    return _of_numbers(cells)


def _with_levels(cells: pd.Series, kind: Kind, declared: Sequence[Any], option: str) -> Column:
    """A level that no fitted row has is left out."""
    positions, levels = categories_in(cells, declared, option)
    used = np.unique(positions[~np.isnan(positions)])
    values = np.where(np.isnan(positions), np.nan, np.searchsorted(used, positions))
    return Column(str(cells.name), kind, values, tuple(as_label(levels[int(position)]) for position in used))


def _of_numbers(cells: pd.Series, advice: str = "") -> Column:
    values = numbers_in(cells, advice)
    is_binary = np.isin(values[~np.isnan(values)], (0, 1)).all()
    return Column(str(cells.name), "binary" if is_binary else "continuous", values)
