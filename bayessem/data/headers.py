"""The first rows of a text file or a sheet: which name the columns, which are remarks, and which are cases."""

import re
from collections.abc import Sequence
from numbers import Integral
from pathlib import Path

import pandas as pd

from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.data.wanted import Wanted

NO_LABEL = ["", "NA"]  # a group may well be called "None"
NO_VALUE = [*NO_LABEL, "N/A", "#N/A", "#NULL!", "n/a", "NaN", "nan", "NULL", "."]
LINES_ABOVE_HEADER = 100
MOST_TEXT_ROWS = 3

type Row = Sequence[str]


def _is_value(cell: str) -> bool:
    """A number, a date, or a slip such as '<5' or '12kg'."""
    return bool(re.match(r"\W*\d", cell)) and sum(map(str.isalpha, cell)) < 3


def has_header(path: Path, best: Row, first: Row, wanted: Wanted) -> bool:
    """Return whether `best`, the row with most of the wanted names, names the columns. Otherwise `names` does."""
    if not wanted.names:
        if not wanted.found_in(best) and 2 * sum(map(_is_value, first)) >= len(list(filter(None, first))):
            raise BayesSEMError(
                f"'{path}' has values where its header should be. Give the names of its columns in "
                "order, with names=[...] or --names."
            )
        return True
    if wanted.found_in(best) and not any(map(_is_value, best)):
        if wanted.new_rows or list(filter(None, best)) == list(wanted.names):
            return True
        _refuse_other_order(f"'{path}'", best, wanted.names)
    if len(first) < len(wanted.names) or any(first[len(wanted.names) :]):
        raise BayesSEMError(
            f"names has {counted(len(wanted.names), 'name')}, and the first row of '{path}' has "
            f"{counted(len(first), 'value')}. Name every column, in order, and give each case one row."
        )
    return False


def renamed(frame: pd.DataFrame, names: Row, owner: str) -> pd.DataFrame:
    if len(names) != frame.shape[1]:
        raise BayesSEMError(
            f"{owner} has {counted(frame.shape[1], 'column')}, and names has {len(names)}. Name each, or leave it out."
        )
    if all(_is_value(str(name)) and not isinstance(name, Integral) for name in frame.columns):
        raise BayesSEMError(f"{owner} has its first case where the names should be. Read it with header=None.")
    _refuse_other_order(owner, list(frame.columns), names)
    return frame.set_axis(list(names), axis=1)


def _refuse_other_order(owner: str, header: Row, names: Row) -> None:
    """New names may replace a table's own, but one that moves to another column is a slip."""
    if any(name in names and names.index(name) != place for place, name in enumerate(header)):
        raise BayesSEMError(f"{owner} has its own names in another order: {listing(header)}. Leave names out.")


def text_rows(names: Row, rows: Sequence[Row], wanted: Wanted) -> int:
    """Count the rows above the first case, where survey tools put each question's wording and its ID.

    Such a row has no number in any column. Its text in the model's columns is no answer: it is not declared as one,
    and no later row has it.
    """
    for count, row in enumerate(rows[:MOST_TEXT_ROWS], 1):
        if any(re.match("""{['"]ImportId""", cell) for cell in row):  # Qualtrics' last header row
            return count
    places = [place for place, name in enumerate(names) if name in wanted.needed]
    for count, row in enumerate(rows[:MOST_TEXT_ROWS]):
        texts = {(place, row[place]) for place in places if place < len(row) and row[place] not in NO_VALUE}
        if not texts or any(map(_is_value, row)) or any(text in wanted.answers for _, text in texts):
            return count
        if any(cell in texts for later in rows[MOST_TEXT_ROWS:] for cell in enumerate(later)):
            return count
    return MOST_TEXT_ROWS if len(rows) > MOST_TEXT_ROWS else 0


def notes_on_text(count: int) -> tuple[str, ...]:
    return (f"Left out {counted(count, 'row')} of text above the first case.",) if count else ()
