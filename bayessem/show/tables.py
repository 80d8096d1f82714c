"""Tables for a manuscript: CSV, LaTeX and Word. Names stay text in each."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from bayessem.common.errors import BayesSEMError
from bayessem.data.writing import as_path, replacing
from bayessem.show.apa import ApaTable
from bayessem.show.frames import flattened, grid_of, with_readable_header
from bayessem.show.latex import tabular
from bayessem.show.word import word_document

_FORMULA = re.compile(r"\s*[-=+@]")
_NUMBER = re.compile(r"\s*[-+](\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def write_table(frame: pd.DataFrame | pd.Series, path: str | os.PathLike[str]) -> None:
    """Write a table in the format that the path's suffix names.

    Parameters
    ----------
    frame
        Any table of results. Its index becomes the first column, unless it merely counts the rows.
    path
        Ends in `.csv` (all digits), `.tex` (a `tabular` for the package booktabs) or `.docx` (the extra `word`).

    Examples
    --------
    >>> import bayessem as bs, pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     write_table(bs.Model("y ~ x").parameters, pathlib.Path(folder, "priors.tex"))
    """
    if not isinstance(frame, pd.DataFrame | pd.Series):
        raise BayesSEMError(f"A table must be a DataFrame, such as fit.summary(), not {type(frame).__name__}.")
    write = {".csv": _write_csv, ".tex": _write_latex, ".docx": _write_word}.get(as_path(path).suffix.lower())
    if write is None:
        raise BayesSEMError(f"'{path}' names no format of tables. End it in .csv, .tex or .docx.")
    with replacing(path) as draft:
        write(pd.DataFrame(frame), draft)


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    """A leading apostrophe keeps a spreadsheet from running a name, and the BOM tells it the encoding."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell

    flattened(frame).astype(object).map(inert).rename(columns=inert).to_csv(path, index=False, encoding="utf-8-sig")


def _write_latex(frame: pd.DataFrame, path: Path) -> None:
    path.write_text(tabular(with_readable_header(grid_of(frame))), encoding="utf-8")


def _write_word(frame: pd.DataFrame, path: Path) -> None:
    path.write_bytes(word_document([ApaTable("", with_readable_header(grid_of(frame)), "")]))
