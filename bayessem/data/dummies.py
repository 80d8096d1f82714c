"""Which predictors are categorical, their levels, and their 0/1 columns."""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.columns import column_of, is_ordered, labels_in, levels_in, marks_for, refuse_first, without_marks
from bayessem.spec.building.dummies import Levels, column_behind, dummies_of, predictors_in, refuse_misnamed_predictors
from bayessem.spec.building.roles import roles_of
from bayessem.spec.description.limits import MAX_LEVELS
from bayessem.spec.description.options import Options, as_label
from bayessem.syntax.statements import Relation

_QUANTITY = re.compile(r"[-+−<>~$€£¥ ]*\d[\d.,'’ ]*[%$€£¥]?")  # a number that a spreadsheet has dressed up
_FEWEST_TO_JUDGE = 20  # rows, to tell from its many values that a column of text is no set of categories


def levels_of_predictors(
    frame: pd.DataFrame, relations: Sequence[Relation], options: Options
) -> dict[str, tuple[str, ...]]:
    """Return the levels of each predictor that is declared categorical, or stored as words or unordered categories."""
    refuse_misnamed_predictors(relations, options.dummy_code, frame.columns)
    _refuse_categorical_mediators(frame, relations, options)
    known, levels = {*frame.columns, *options.dummy_code}, {}
    for name in dict.fromkeys(column_behind(name, known) for name in predictors_in(relations)):
        if options.dummy_code.get(name):
            levels[name] = options.dummy_code[name]
        elif name in frame.columns and name not in (*options.ordered, *options.family, *options.censored, options.time):
            column = _cells(frame, name, options)
            if name in options.dummy_code or holds_categories(column):
                levels[name] = levels_of_column(column)
    return levels


def _cells(frame: pd.DataFrame, name: str, options: Options) -> pd.Series:
    return without_marks(column_of(frame, name), marks_for(name, options))


def holds_categories(column: pd.Series) -> bool:
    """A column that mixes words with numbers does not, and is then refused at its first word."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return not is_ordered(column)
    if types.infer_dtype(column, skipna=True) != "string":
        return False
    labels = pd.Series(column.dropna().unique(), dtype=str)
    is_number = pd.to_numeric(labels, errors="coerce").notna() | labels.isin(["True", "False"])
    has_few_repeats = column.count() >= _FEWEST_TO_JUDGE and 2 * len(labels) > column.count()
    return not (labels.empty or is_number.any() or labels.str.fullmatch(_QUANTITY).all() or has_few_repeats)


def levels_of_column(column: pd.Series) -> tuple[str, ...]:
    if column.nunique() > MAX_LEVELS:
        raise BayesSEMError(
            f"Column '{column.name}' is categorical with {column.nunique():,} levels, and the limit is {MAX_LEVELS}. "
            "Merge levels, use it as cluster=, or store it as numbers if it is a quantity."
        )
    advice = f"list them, as in dummy_code={{'{column.name}': [...]}}"
    levels = tuple(dict.fromkeys(map(as_label, levels_in(column, advice))))
    if len(levels) < 2:
        problem = "is constant, so it tells nothing" if levels else "has no values"
        raise BayesSEMError(f"Column '{column.name}' {problem}. Remove it from the model, or check the data.")
    return levels


def _refuse_categorical_mediators(frame: pd.DataFrame, relations: Sequence[Relation], options: Options) -> None:
    """One slope over the codes of three unordered categories would mean nothing."""
    roles = roles_of(relations)
    outcomes = set(roles.observed).intersection(frame.columns).difference(predictors_in(relations))
    declared = {*options.ordered, *options.family, *options.censored, *(r.lhs.name for r in relations if r.op == "|")}
    predictors = [r.rhs for r in relations if r.op == "~" or r.composite]
    for term in (part for predictor in predictors for part in predictor.parts):
        if term.name not in outcomes or term.name in declared or options.all_ordered:
            continue
        column = _cells(frame, term.name, options)
        if isinstance(column.dtype, pd.CategoricalDtype) and not is_ordered(column) and column.nunique() > 2:
            raise term.span.error(
                f"'{term.name}' holds unordered categories, and is an outcome too. Add "
                f"family={{'{term.name}': 'nominal'}} or ordered='{term.name}', or store it as a column of numbers."
            )


def dummy_column(labels: pd.Categorical, level: str) -> pd.Series:
    return pd.Series(np.where(labels.isna(), np.nan, labels.isin([level])))


def without_unused_levels(
    frame: pd.DataFrame, labels: Mapping[str, pd.Categorical], used: NDArray[np.intp]
) -> pd.DataFrame | None:
    """Return the frame with each level missing that no used row has, or None if there is no such level."""
    unused = {name: column.notna() & ~column.isin(column[used].unique()) for name, column in labels.items()}
    masked = {name: frame[name].mask(rows) for name, rows in unused.items() if rows.any()}
    return frame.assign(**masked) if masked else None


def labels_among(column: pd.Series, levels: Sequence[str]) -> pd.Categorical:
    labels = labels_in(column)
    unlisted = labels.notna() & ~labels.isin(levels)
    refuse_first(column, unlisted, f"which is not among {listing(levels)}", "Correct it, or make it missing.")
    return labels


def as_categories(frame: pd.DataFrame, levels: Levels) -> pd.DataFrame:
    """Return simulated rows with each categorical predictor in place of its dummies, where those are 0 or 1."""
    for column, labels in levels.items():
        dummies = {name: level for name, (_, level) in dummies_of({column: labels}).items() if name in frame}
        values = frame[list(dummies)].to_numpy()
        if dummies and np.isin(values, (0, 1)).all() and (values.sum(axis=1) <= 1).all():
            reference = next((level for level in labels if level not in dummies.values()), labels[0])
            chosen = np.select(list(values.T == 1), list(dummies.values()), reference)
            frame = frame.drop(columns=list(dummies)).assign(**{column: pd.Categorical(chosen, list(labels))})
    return frame


def notes_on_dummies(levels: Levels, used: Sequence[str]) -> Iterator[str]:
    for column, labels in levels.items():
        others = [level for name, (_, level) in dummies_of({column: labels}).items() if name not in used]
        if 0 < len(others) < len(labels):
            yield f"'{column}' is categorical. Its coefficients compare a level with {listing(others)}."
