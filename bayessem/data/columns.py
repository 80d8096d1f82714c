"""One column of a frame to numbers, categories or labels."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from bayessem.errors import BayesSEMError, listing, suggest
from bayessem.spec.options import MAX_CATEGORIES
from bayessem.syntax.statements import Variable

LARGEST = 1e100


def require_known(variable: Variable, columns: Collection[str], latents: Collection[str]) -> None:
    for part in variable.factors or (variable,):
        if part.name not in columns:
            advice = suggest(part.name, [*columns, *latents]) or f" The columns are {listing(columns, 12)}."
            raise part.span.error(f"'{part.name}' is neither a data column nor a latent variable.{advice}")


def column_of(frame: pd.DataFrame, name: str, option: str = "") -> pd.Series:
    """Return a column, with its text trimmed and blanks missing. `option` names what asked for it."""
    if name not in frame.columns:
        raise BayesSEMError(f"{option}='{name}' is not a column of the data.{suggest(name, frame.columns)}")
    column = frame[name]
    if isinstance(column, pd.DataFrame):
        raise BayesSEMError(f"The data have {column.shape[1]} columns called '{name}'. Rename or drop all but one.")
    if types.is_object_dtype(column.dtype) or isinstance(column.dtype, pd.StringDtype):
        return column.map(lambda cell: cell.strip() or None if isinstance(cell, str) else cell)
    return column


def numbers_in(column: pd.Series, advice: str = "") -> NDArray[np.float64]:
    if not types.is_numeric_dtype(column.dtype) or types.is_complex_dtype(column.dtype):
        parsed = pd.to_numeric(column.astype(str).replace({"True": "1", "False": "0"}), errors="coerce")
        _refuse_first(
            column,
            (parsed.isna() & column.notna()).to_numpy(),
            "which is not a number",
            advice
            or "Correct it or make it missing. If the column holds categories, code them as 0/1 columns or use group=.",
        )
        column = parsed
    values = column.to_numpy(dtype=float, na_value=np.nan)
    _refuse_first(column, np.abs(values) > LARGEST, "which is infinite or too large", "Correct it or make it missing.")
    return values


def _refuse_first(column: pd.Series, wrong: NDArray[np.bool_], problem: str, advice: str) -> None:
    if wrong.any():
        place = int(wrong.argmax())
        where = f"{'line' if column.index.name == 'line' else 'row'} {column.index[place]}"
        raise BayesSEMError(f"Column '{column.name}' has '{column.iloc[place]}' in {where}, {problem}. {advice}")


def is_ordered(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def categories_in(column: pd.Series, declared: Sequence[Any]) -> tuple[NDArray[np.float64], tuple[Any, ...]]:
    """Return each answer's position and the categories in order. The alphabet never gives the order."""
    if declared or is_ordered(column):
        categories = pd.Index(declared or column.cat.categories)
        answers = column.astype(object)
    else:
        advice = f"Words have no order of their own: use an ordered Categorical, or ordered={{'{column.name}': [...]}}."
        answers = pd.Series(numbers_in(column, advice))
        categories = pd.Index([int(v) if v.is_integer() else v for v in np.sort(answers.dropna().unique()).tolist()])
    if len(categories) > MAX_CATEGORIES:
        raise BayesSEMError(
            f"Column '{column.name}' has {len(categories):,} categories, and an ordered one may have {MAX_CATEGORIES}. "
            "Treat it as a number, or merge categories."
        )
    codes = categories.astype(object).get_indexer(answers.astype(object))
    unlisted = (codes < 0) & column.notna().to_numpy()
    _refuse_first(
        column, unlisted, f"which is not among {listing(categories)}", "Add it to ordered=, or make it missing."
    )
    return np.where(codes < 0, np.nan, codes), tuple(categories.tolist())


def labels_in(column: pd.Series) -> pd.Categorical:
    """Return a column of group or cluster labels as text, in the order of their first appearance."""
    codes, found = pd.factorize(column)
    labels = [str(int(value)) if isinstance(value, float) and value.is_integer() else str(value) for value in found]
    merged, unique = pd.factorize(pd.Index(labels, dtype=str))
    return pd.Categorical.from_codes(np.append(merged, -1)[codes], unique)
