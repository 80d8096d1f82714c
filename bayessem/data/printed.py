"""Matrices and rows of published moments, as journals print them and programs write them."""

import os
import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.files import is_text, joined, read_chunks, read_text
from bayessem.data.headers import NO_VALUE, renamed
from bayessem.data.wanted import Wanted

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_NO_NUMBER = {*NO_VALUE, "-", "--", "---", "—"}
_STATISTICS = {"m": "mean", "mean": "mean", "means": "mean", "sd": "sd", "sds": "sd", "s.d.": "sd", "std": "sd"}


class _Line(NamedTuple):
    words: list[str]
    values: list[float]  # a dash is NaN
    is_numbered: bool


def _text_of(given: str | os.PathLike[str], wanted: Wanted) -> str:
    """Return text as it is, and any file as text."""
    if isinstance(given, str) and ("\n" in given or re.fullmatch(rf"(?:(?>{_NUMBER})[\s,;]*)+", given.strip())):
        return given
    if is_text(given):
        return read_text(given, wanted.encoding)
    table = joined(list(read_chunks(given, replace(wanted, keeps_all=True, names=()))))
    return table.to_csv(sep="\t", index=False)


def _lines_of(given: str | os.PathLike[str], wanted: Wanted) -> list[_Line]:
    """Split each line into its label and its numbers. Stars, titles and notes are dropped."""
    text = _text_of(given, wanted).strip()
    if not re.search(r"\.\d", text) and re.search(r'[;\t]|"-?\d*,\d+"|\d,\d+\** +-?\d*,\d', text):
        text = re.sub(r",(?=\d)", ".", text)
    text = re.sub(r"(?<=\d)[*†]+", "", text.translate(str.maketrans("−–\"'", "--  ")))
    text = re.sub(r"\(0?\.\d+\)", "-", text)  # a reliability on the diagonal
    lines: list[_Line] = []
    for line in text.splitlines():
        label = re.sub(r"^\s*\(?\d+[.)]?\s+(?=[^\W\d])(?!NA\b)", "", line)
        tokens = re.findall(r"[^\s,;|]+", label)
        are_values = [token in _NO_NUMBER or bool(re.fullmatch(_NUMBER, token)) for token in tokens]
        start = [*are_values, True].index(True)
        numbers = [token.strip("().") for token in tokens if re.match(r"\(?[-.\d]", token)]
        counts = len(numbers) > 1 and numbers == [str(k + 1) for k in range(len(numbers))]
        if counts and "\n" in text and not wanted.found_in(tokens[:1]) and not any(line.values for line in lines):
            lines.append(_Line(tokens, [], False))  # a header that numbers the variables
        elif tokens and all(are_values[start:]) and not re.match(r"Table |Notes?[.:] |[Nn] ?=", label.strip()):
            values = [np.nan if token in _NO_NUMBER else float(token) for token in tokens[start:]]
            lines.append(_Line(tokens[:start], values, label != line))
        elif sum(are_values) > 1 and not re.search(r"[<=]|^Table ", line):
            raise BayesSEMError(f"The published moments have text among the numbers of '{line.strip()}'. Correct it.")
    return lines


def row_from(given: Any, wanted: Wanted) -> Any:
    """Return means or SDs that came as text or a file: bare numbers, a row under names, or a name on each line."""
    if not isinstance(given, str | os.PathLike):
        return given
    lines = _lines_of(given, wanted)
    header = next((line.words for line in reversed(lines) if not line.values), [])
    values = [value for line in lines for value in line.values]
    named = {line.words[0]: line.values[0] for line in lines if line.words and len(line.values) == 1}
    if wanted.found_in(named):
        return named
    return dict(zip(header, values, strict=True)) if wanted.found_in(header) and len(header) == len(values) else values


def matrix_from(given: Any, wanted: Wanted, option: str, has_sds: bool) -> tuple[pd.DataFrame, dict[str, list[float]]]:
    """Return a square frame, perhaps with an empty triangle, and any "mean" and "sd" that were printed beside it."""
    beside: dict[str, list[float]] = {}
    if isinstance(given, str | os.PathLike):
        matrix, beside = _printed(_lines_of(given, wanted), wanted, option, has_sds)
    elif wanted.encoding:
        raise BayesSEMError(f"encoding is for a text file, and {option} is none. Leave it out.")
    elif isinstance(given, pd.DataFrame | list | tuple) or np.ndim(given) == 2:
        matrix = pd.DataFrame(given)
    else:
        raise BayesSEMError(f"{option} must be a DataFrame, a printed matrix or a file, not {type(given).__name__}.")
    if len(matrix) != len(matrix.columns):
        raise BayesSEMError(f"{option} has {len(matrix)} rows and {len(matrix.columns)} columns. Make it square.")
    if not wanted.names and isinstance(matrix.columns, pd.RangeIndex):
        raise BayesSEMError(f"{option} does not name its variables. Give them in order, with names=[...] or --names.")
    if matrix.columns.is_unique and set(matrix.index) == set(matrix.columns):
        matrix = matrix.loc[matrix.columns]
    matrix = renamed(matrix, wanted.names, option) if wanted.names else matrix.rename(columns=str)
    return matrix.set_axis(matrix.columns), beside


def _printed(
    lines: list[_Line], wanted: Wanted, option: str, has_sds: bool
) -> tuple[pd.DataFrame, dict[str, list[float]]]:
    def statistic(words: list[str]) -> str | None:
        label = " ".join(words)
        return None if label in (*wanted.variables, *wanted.names) else _STATISTICS.get(label.lower().rstrip(":"))

    beside = {name: line.values for line in lines if line.values and (name := statistic(line.words))}
    lines = [line for line in lines if not (line.values and statistic(line.words))]
    start = next((place for place, line in enumerate(lines) if line.values or line.is_numbered), len(lines))
    above, rows = lines[:start], [line for line in lines[start:] if line.values or line.is_numbered]
    # With no diagonal, the first variable has a label and no number.
    lone = above[-1].words if above and rows and rows[0].words and len(rows[0].values) == 1 else []
    is_variable = len(lone) == 1 and (wanted.found_in(lone) or any(lone[0] in line.words for line in above[:-1]))
    if (is_variable or (len(lone) == 1 and (has_sds or beside))) and abs(rows[0].values[0]) < 1:
        rows.insert(0, above.pop())
    header = above[-1].words if above else []
    values = [list(row.values) for row in rows]
    columns = [(place, name) for place, word in enumerate(header) if (name := statistic([word]))]
    if columns and all(len(numbers) >= len(columns) for numbers in values):
        are_last = any(word.strip("().").isdigit() or word in wanted.variables for word in header[: columns[0][0]])
        for _, name in columns[::-1] if are_last else columns:
            beside[name] = [numbers.pop(-1 if are_last else 0) for numbers in values]
        header = [word for word in header if not statistic([word])]
    labels = [" ".join(row.words) for row in rows]
    if len(header) == len(labels) > 1 and header[1:] == labels[:-1]:  # the first variable has only a column
        labels = header = [header[0], *labels]
    names = labels if all(labels) else header if wanted.found_in(header) else []
    square = _square(values, len(names or wanted.names) or len(values), option)
    if set(header) == set(names):  # the columns may be in another order than the rows
        return pd.DataFrame(square, names or None, header or None), beside
    return pd.DataFrame(square, names or None, names or None), beside


def _square(rows: list[list[float]], size: int, option: str) -> np.ndarray[Any, Any]:
    """Place the numbers of a whole matrix or of either triangle. A diagonal that is left out is 1."""
    lengths, values = [len(row) for row in rows if row], [value for row in rows for value in row]
    full, lower = np.ones((size, size), dtype=bool), np.tri(size, dtype=bool)
    shapes = [full, lower, lower.T, ~lower.T, ~lower]
    exact = [shape for shape in shapes if lengths == [count for count in shape.sum(axis=1).tolist() if count]]
    # Long rows of a lower triangle may run over several lines, as in lavaan's getCov() and Mplus.
    shape = next(iter(exact), lower if len(rows) != size and len(values) == lower.sum() else None)
    if shape is None or not values:
        raise BayesSEMError(
            f"{option} is no matrix or triangle of {size} variables: its rows have {listing(lengths, 12) or 'no'} "
            "numbers. Give each variable one row, with at most its mean and SD beside it, headed M and SD."
        )
    square = np.full((size, size), np.nan)
    square[shape] = values
    if np.isin(np.nan_to_num(np.diag(square), nan=1), 1).all():
        np.fill_diagonal(square, 1)
    return square
