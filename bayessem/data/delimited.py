"""Delimited text, as people and spreadsheets save it, to frames."""

import codecs
import csv
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from bayessem.common.errors import BayesSEMError
from bayessem.data.columns import LOCATOR, NOTES, place_of
from bayessem.data.headers import LINES_ABOVE_HEADER, NO_LABEL, NO_VALUE, has_header, notes_on_text, text_rows
from bayessem.data.wanted import Wanted, rows_at_once

_SEPARATORS = (",", ";", "\t", "|", " ")
_BLOCK = 1 << 20
_DECIMAL_COMMA = r"[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?"
_COULD_BE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"
_GROUPED = {  # thousands that can be nothing else, and what to drop from them
    r"[-+]?\d{1,3}(?:(?:,\d{3})+\.\d+|(?:,\d{3}){2,})": ",",
    "[-+]?\\d{1,3}(?:[ \xa0\u202f'’]\\d{3})+(?:[.,]\\d+)?": "[ \xa0\u202f'’]",
}
_WITH_POINT = r"[-+]?\d*\.[\d.]+"


def encoding_of(path: Path, given: str | None = None) -> str:
    """Judge by the first block of whole lines that is not plain ASCII, since the file may not fit in memory."""
    with path.open("rb") as file:
        while not given and (block := file.read(_BLOCK)):
            if not (block := block + (b"" if b"\0" in block else file.readline(_BLOCK))).isascii():
                from ftfy import guess_bytes

                given = guess_bytes(block)[1]
    name = codecs.lookup(given or "utf-8").name
    return "utf-8-sig" if name.startswith("utf-8") else name


@dataclass(frozen=True, slots=True)
class _Layout:
    path: Path
    encoding: str
    header_line: int  # the last line above the cases
    separator: str
    names: tuple[str, ...]
    text_rows: int = 0

    def __call__(self, row: int) -> str:
        """Find the line of a row, counted from 0. This reads the file again, which only an error needs."""
        with self.path.open(encoding=self.encoding, errors="replace") as file:
            for line, _ in islice(_records(islice(file, self.header_line, None), self.separator), row, None):
                return f"line {self.header_line + line}"
        return f"row {row + 1} under the header"


def _records(lines: Iterable[str], separator: str) -> Iterator[tuple[int, tuple[str, ...]]]:
    """Yield each row that is not blank, after the number of its last line. A space stands for any run of blanks."""
    lines = (line.replace("\t", " ").strip() if separator == " " else line for line in lines)
    reader = csv.reader((line[: csv.field_size_limit()] for line in lines), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # pandas will name the place
        for cells in reader:
            if len(cells) > 1 or "".join(cells).strip():
                yield reader.line_num, tuple(cell.strip() for cell in cells)


def _layout_of(path: Path, wanted: Wanted) -> _Layout:
    """The header is the row that holds most of the wanted names, which also gives the separator."""
    encoding = encoding_of(path, wanted.encoding)
    with path.open(encoding=encoding) as file:
        lines = list(islice(file, 4 * LINES_ABOVE_HEADER))
    if any("\0" in line for line in lines):
        raise BayesSEMError(f"'{path}' has NUL bytes, so it is no plain text. Save it as CSV, or name its encoding=.")
    layouts = [
        _Layout(path, encoding, number, separator, cells)
        for number, line in enumerate(lines[:LINES_ABOVE_HEADER], 1)
        if line.strip()
        for separator in _SEPARATORS
        for _, cells in _records([line], separator)
    ]
    if not layouts:
        raise BayesSEMError(f"'{path}' is empty. It needs a row of column names, and rows of values under it.")

    def as_header(layout: _Layout) -> tuple[int, ...]:
        return wanted.found_in(layout.names), layout.separator != " ", -layout.header_line, len(layout.names)

    def as_first_row(layout: _Layout) -> tuple[int, ...]:
        return -layout.header_line, len(layout.names) == len(wanted.names), *_width(layout)

    layout, first = max(layouts, key=as_header), max(layouts, key=as_first_row)
    if not has_header(path, layout.names, first.names, wanted):
        layout = replace(first, header_line=0, names=wanted.names)
    below = lines[layout.header_line :]
    # Names typed with spaces may stand over rows pasted with tabs, which alone can mark an empty cell.
    marks = "\t " if layout.separator in "\t " else layout.separator
    rows = {mark: list(_records(below, mark)) for mark in marks}
    fits = {mark: sum(len(cells) == len(layout.names) for _, cells in rows[mark]) for mark in marks}
    separator = max(fits, key=lambda mark: (fits[mark], mark == layout.separator and not fits[mark]))
    ends, cases = zip(*rows[separator], strict=True) if rows[separator] else ((), ())
    names = layout.names
    row_names = {cells[0] for cells in cases if len(cells) == len(names) + 1 and cells[-1]}
    if cases and len(row_names) == len(cases) and below[0].startswith('"') and not wanted.names:
        names = ("", *names)  # R's write.table() leaves its row names without a heading
    count = text_rows(names, cases, wanted)
    return _Layout(path, encoding, layout.header_line + (ends[count - 1] if count else 0), separator, names, count)


def _width(layout: _Layout) -> tuple[bool, int]:
    """Rank the ways to split a row with no names. A comma may be a decimal mark, and a space part of a label."""
    return layout.separator in ";\t" and len(layout.names) > 1, len(layout.names)


def read_delimited(path: Path, wanted: Wanted) -> Iterator[pd.DataFrame]:
    """Yield the rows in chunks, numbered from 0 as `pd.read_csv` numbers them."""
    layout = _layout_of(path, wanted)
    names, marks = layout.names, _DecimalMarks(layout)
    for frame in _without_empty_end(_parsed(layout, wanted)):
        frame.attrs = {LOCATOR: layout, NOTES: notes_on_text(layout.text_rows)}
        for amount, wrong in (("more", frame[len(names)].notna()), ("fewer", frame[len(names) - 1].eq(""))):
            for row in frame.index[wrong]:
                raise BayesSEMError(
                    f"{place_of(frame, row).capitalize()} of '{path}' has {amount} values than there are names. "
                    "Correct one of them, and write NA for a missing value."
                )
        marks.convert(frame, [place for place, name in enumerate(names) if name in wanted.variables])
        for place in (place for place, name in enumerate(names) if name in wanted.labels):
            frame[place] = frame[place].str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)  # as saved beside blanks
        yield wanted.take(frame.iloc[:, :-1].set_axis(names, axis=1))
    marks.refuse_ambiguous()


def _parsed(layout: _Layout, wanted: Wanted) -> Iterator[pd.DataFrame]:
    """Columns are numbered, and one more than the header has catches a row that is too long."""
    names = [*layout.names, None]
    no_value = [mark + space for mark in NO_VALUE for space in ("", " ")]
    missing = {place: NO_LABEL if name in wanted.labels else no_value for place, name in enumerate(names)}
    if layout.separator == " ":  # blanks cannot mark an empty cell, so a short row must show
        missing[len(names) - 2] = list(filter(None, missing[len(names) - 2]))
    with layout.path.open(encoding=layout.encoding) as file:
        for _ in range(layout.header_line):
            file.readline()
        try:
            chunks = pd.read_csv(
                file,
                sep=layout.separator.replace(" ", r"\s+"),
                comment="\x1a",  # DOS's end of file, which Mplus's examples have
                names=range(len(names)),
                index_col=False,
                dtype={place: str for place, name in enumerate(names) if name in wanted.labels},
                keep_default_na=False,
                na_values=missing,
                skipinitialspace=True,
                low_memory=False,
                chunksize=rows_at_once(len(names)),
            )
            while True:
                with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
                    if (chunk := next(chunks, None)) is None:
                        return
                yield chunk
        except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
            raise BayesSEMError(
                f"'{layout.path}' has rows that do not match its {len(layout.names)} names. "
                f"Counting from line {layout.header_line + 1}: {str(error).strip()}"
            ) from None


def _without_empty_end(chunks: Iterator[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Spreadsheets save rows of bare separators below their data. Those are no cases."""
    held: list[pd.DataFrame] = []
    for chunk in chunks:
        used = chunk.notna().to_numpy().any(axis=1).nonzero()[0]
        end = used[-1] + 1 if len(used) else 0
        if end:
            yield from filter(len, held)
            held = []
        yield chunk.iloc[:end]
        held.append(chunk.iloc[end:].copy())


def _ungrouped(cells: pd.Series) -> pd.Series:
    for form, marks in _GROUPED.items():
        if (grouped := cells.str.fullmatch(form)).any():
            cells = cells.mask(grouped, cells.str.replace(marks, "", regex=True))
    return cells


class _Cell(NamedTuple):
    place: int
    row: int
    text: str


class _DecimalMarks:
    """Reads decimal commas. Whether they are beyond doubt shows only at the file's end."""

    def __init__(self, layout: _Layout) -> None:
        self._layout, self._certain = layout, layout.separator == ";"
        self._comma: _Cell | None = None
        self._point: _Cell | None = None

    def convert(self, frame: pd.DataFrame, places: Sequence[int]) -> None:
        for place in places:
            column = frame[place]
            if isinstance(column.dtype, pd.StringDtype):
                frame[place] = column = _ungrouped(column.str.strip())
                points, commas = (column[column.str.fullmatch(form)] for form in (_WITH_POINT, _DECIMAL_COMMA))
                if len(commas):
                    self._comma = self._comma or _Cell(place, commas.index[0], commas.iloc[0])
                    self._certain = self._certain or not commas.str.fullmatch(_COULD_BE_THOUSANDS).all()
                    frame.loc[commas.index, place] = commas.str.replace(".", "").str.replace(",", ".")
            else:
                points = column[column % 1 > 0] if column.dtype.kind == "f" and not self._point else column[:0]
            if len(points):
                self._point = self._point or _Cell(place, points.index[0], str(points.iloc[0]))

    def refuse_ambiguous(self) -> None:
        if self._comma and not self._certain:
            raise self._error(
                self._comma,
                "where the comma could mark decimals or thousands. "
                "Save the file with decimal points and no thousands separators.",
            )
        if self._comma and self._point:
            raise self._error(
                self._point,
                "while other values have decimal commas. "
                "Save the file with one decimal mark and no thousands separators.",
            )

    def _error(self, cell: _Cell, problem: str) -> BayesSEMError:
        name, where = self._layout.names[cell.place], self._layout(cell.row)
        return BayesSEMError(f"Column '{name}' has '{cell.text}' in {where}, {problem}")
