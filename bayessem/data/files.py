"""Data files of each format to frames, a chunk of rows at a time."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, from_extra, listing
from bayessem.data.columns import LOCATOR, NOTES, place_of
from bayessem.data.delimited import encoding_of, read_delimited
from bayessem.data.headers import LINES_ABOVE_HEADER, NO_LABEL, NO_VALUE, has_header, notes_on_text, text_rows
from bayessem.data.r_files import refuse_compound_columns, tables_in
from bayessem.data.wanted import Wanted, rows_at_once
from bayessem.data.writing import as_path

type Chunks = Iterator[pd.DataFrame]


@contextmanager
def reading(path: str | os.PathLike[str], kind: str) -> Iterator[Path]:
    """Turn whatever a library raises about a file into an error that names it."""
    file = as_path(path)
    try:
        file.open("rb").close()
    except (OSError, ValueError) as error:
        raise BayesSEMError(f"Cannot read '{path}': {getattr(error, 'strerror', error)}. Check the path.") from None
    try:
        yield file
    except (BayesSEMError, MemoryError):
        raise
    except UnicodeError as error:
        raise BayesSEMError(f"Cannot decode '{path}' ({error}). Name its code page with encoding=.") from None
    except Exception as error:  # damage surfaces as many unrelated classes, and no library lists them
        raise BayesSEMError(
            f"Cannot read '{path}' as {kind}: it is damaged, or of another kind ({error}). Save it again."
        ) from error


def read_text(path: str | os.PathLike[str], encoding: str | None = None) -> str:
    with reading(path, "text") as file:
        return file.read_text(encoding_of(file, encoding))


def is_text(path: str | os.PathLike[str]) -> bool:
    return as_path(path).suffix.lower() not in _FORMATS


def read_chunks(path: str | os.PathLike[str], wanted: Wanted) -> Chunks:
    """Yield a file's rows, under the index that pandas would give them. The suffix names the format."""
    kind, read = _FORMATS.get(as_path(path).suffix.lower(), ("text", read_delimited))
    for option, readers in (("names", (read_delimited, _read_workbook)), ("encoding", (read_delimited,))):
        if getattr(wanted, option) and read not in readers and not wanted.new_rows:
            raise BayesSEMError(f"'{path}' is {kind}, which has its own {option}. Leave out {option}=.")
    with reading(path, kind) as file:
        chunks = read(file, wanted)
        yield from _refusing_totals(chunks, wanted) if read in (read_delimited, _read_workbook) else chunks


def _refusing_totals(chunks: Chunks, wanted: Wanted) -> Chunks:
    """A spreadsheet's row of sums under the data would pass for one wild case."""
    sums, largest, last = np.zeros(len(wanted.variables)), np.zeros(len(wanted.variables)), None
    for chunk in chunks:
        yield chunk
        if len(chunk) and chunk.columns.is_unique:
            numbers = chunk.reindex(columns=wanted.variables).apply(pd.to_numeric, errors="coerce").to_numpy(float)
            numbers = np.where(np.isfinite(numbers), numbers, 0.0)
            above = numbers[:-1] if last is None else np.vstack([last, numbers[:-1]])
            sums, largest = sums + above.sum(axis=0), np.maximum(largest, np.abs(above).max(axis=0, initial=0))
            last, end = numbers[-1], chunk.tail(1)
    if last is not None and np.allclose(last[last != 0], sums[last != 0], 1e-3, 0) and (abs(last) > 3 * largest).any():
        raise BayesSEMError(
            f"The values in {place_of(end, end.index[0])} are the sums of their columns. Delete that row."
        )


def joined(chunks: Sequence[pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([chunk for chunk in chunks if len(chunk)] or chunks[:1])


@dataclass(frozen=True, slots=True)
class _Numbering:
    """How the program that made a file shows the row that pandas calls 0."""

    noun: str
    first: int

    def __call__(self, row: int) -> str:
        return f"{self.noun} {self.first + row}"


def _numbered(frame: pd.DataFrame, wanted: Wanted, noun: str, first: int = 1, skipped: int = 0) -> pd.DataFrame:
    frame = wanted.take(frame)
    frame.attrs = {LOCATOR: _Numbering(noun, first), NOTES: notes_on_text(skipped)}
    return frame


def _best(path: Path, kind: str, name_counts: Mapping[str, int], wanted: Wanted, advice: str) -> str:
    """Return the table that holds most of the wanted names, unless several hold them all."""
    rivals = [f"'{name}'" for name, count in name_counts.items() if count == len(set(wanted.needed))]
    if len(rivals) > 1:
        raise BayesSEMError(f"The {kind} {listing(rivals)} of '{path}' all hold the model's columns. {advice}")
    return max(name_counts, key=name_counts.__getitem__)


def _read_workbook(path: Path, wanted: Wanted) -> Chunks:
    """The header is the row, on any sheet, that holds most of the wanted names."""
    calamine = from_extra("python_calamine", "excel", "Reading a workbook")

    def plain(cell: Any) -> Any:
        """An error cell becomes its text, such as #REF!, and a whole number an integer where that is exact."""
        if isinstance(cell, float):
            return int(cell) if cell.is_integer() and abs(cell) < 1e15 else cell
        return cell.value if isinstance(cell, calamine.CellError) else cell.strip() if isinstance(cell, str) else cell

    with calamine.CalamineWorkbook.from_path(path) as book:
        sheets = {}
        for about in book.sheets_metadata:
            if about.typ == calamine.SheetTypeEnum.WorkSheet:
                sheet = book.get_sheet_by_name(about.name, load_merged_cells=False)
                if sheet.height:
                    sheets[about.name] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    if not sheets:
        raise BayesSEMError(f"'{path}' is empty. It needs a row of column names, and rows of values under it.")
    tops = {
        title: [[str(plain(cell)) for cell in row] for row in rows[: 2 * LINES_ABOVE_HEADER]]
        for title, rows in sheets.items()
    }
    widest_first = {title: tops[title] for title in sorted(tops, key=lambda title: -len(tops[title][0]))}
    headers = {
        title: max(top[:LINES_ABOVE_HEADER], key=lambda row: (wanted.found_in(row), -row.count("")))
        for title, top in widest_first.items()
    }
    name_counts = {title: wanted.found_in(header) for title, header in headers.items()}
    if not any(name_counts.values()):  # then any sheet as wide as the names would do
        name_counts = {
            title: wanted.found_in(wanted.names) if len(header) == len(wanted.names) else 0
            for title, header in headers.items()
        }
    title = _best(path, "sheets", name_counts, wanted, "Choose one with pd.read_excel(path, sheet_name=...).")
    top, names = tops[title], headers[title]
    if has_header(path, names, next(filter(any, top), names), wanted):
        start = top.index(names) + 1
    else:
        names, start = list(wanted.names), 0
    skipped = text_rows(names, top[start:], wanted)
    start += skipped
    cells = [[plain(cell) for cell in row[: len(names)]] for row in sheets[title][start:]]
    rows = pd.DataFrame(cells, columns=range(len(names)), dtype=object)
    for place, name in enumerate(names):
        column = rows[place].mask(rows[place].isin(NO_LABEL if name in wanted.labels else NO_VALUE))
        rows[place] = column.infer_objects()
    yield _numbered(rows.set_axis(names, axis=1), wanted, "row", start + 1, skipped)


def _read_spss(path: Path, wanted: Wanted) -> Chunks:
    """Labelled codes keep their numbers, and pyreadstat makes the declared missing values NaN."""
    from_extra("pyreadstat", "spss", "Reading an SPSS file")
    yield _numbered(pd.read_spss(path, convert_categoricals=False), wanted, "case")


def _read_stata(path: Path, wanted: Wanted) -> Chunks:
    with pd.read_stata(path, convert_categoricals=False, iterator=True) as reader:
        names = list(reader.variable_labels())
    yield _numbered(pd.DataFrame(columns=names, dtype=float), wanted, "observation")
    with pd.read_stata(
        path, convert_dates=False, convert_categoricals=False, chunksize=rows_at_once(len(names))
    ) as reader:
        yield from (_numbered(chunk, wanted, "observation") for chunk in reader)


def _read_parquet(path: Path, wanted: Wanted) -> Chunks:
    from pyarrow import parquet, types

    with parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        schema, done = file.schema_arrow, 0
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        stored = [name for name in index if isinstance(name, str)]
        counting = {"start": 0, "step": 1, "name": None} | (index[0] if index and not stored else {})
        names = list(dict.fromkeys([*wanted.among(schema.names), *stored]))
        # Arrow restores only categories of text. The order of numbers is lost, and taken to be their own.
        categorical = {}
        for column in (schema.pandas_metadata or {}).get("columns", []):
            name, is_categorical = column["field_name"], column["pandas_type"] == "categorical"
            if name in wanted.variables and is_categorical and not types.is_dictionary(schema.field(name).type):
                categories = sorted(file.read([name])[name].drop_null().unique().to_pylist())
                categorical[name] = pd.CategoricalDtype(categories, column["metadata"]["ordered"])
        yield schema.empty_table().select(names).to_pandas()
        for batch in file.iter_batches(rows_at_once(len(names)), columns=names, use_threads=False):
            frame = from_arrow(batch, wanted).astype(categorical)
            if not stored:
                positions = pd.RangeIndex(done, done + len(frame), name=counting["name"])
                done += len(frame)
                frame.index = counting["start"] + counting["step"] * positions
            yield wanted.take(frame)


def from_arrow(table: Any, wanted: Wanted) -> pd.DataFrame:
    """Integer labels stay integers beside a missing one: as floats, long ones would merge."""
    frame = table.to_pandas(use_threads=False)
    for name in (name for name in wanted.labels if list(frame.columns).count(name) == 1):
        if frame[name].dtype.kind == "f":
            frame[name] = table.column(name).to_pandas(integer_object_nulls=True).set_axis(frame.index)
    return frame


def _read_r(path: Path, wanted: Wanted) -> Chunks:
    frames = tables_in(path)
    if not frames:
        raise BayesSEMError(f"'{path}' holds no data frame. In R, save one with saveRDS(as.data.frame(x), path).")
    name_counts = {name: wanted.found_in(frame.columns) for name, frame in frames.items()}
    frame = frames[_best(path, "data frames", name_counts, wanted, "Save the one to use with saveRDS().")]
    refuse_compound_columns(frame, wanted.needed, path)
    frame = frame.where(frame.notna())  # R's NA is a signalling NaN, at which NumPy warns
    yield _numbered(frame.reset_index(drop=True), wanted, "row")


_FORMATS: dict[str, tuple[str, Callable[[Path, Wanted], Chunks]]] = {
    **dict.fromkeys((".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), ("a workbook", _read_workbook)),
    **dict.fromkeys((".sav", ".zsav"), ("an SPSS file", _read_spss)),
    **dict.fromkeys((".parquet", ".pq"), ("a Parquet file", _read_parquet)),
    **dict.fromkeys((".rds", ".rda", ".rdata"), ("an R file", _read_r)),
    ".dta": ("a Stata file", _read_stata),
}
