"""Text files, as people and spreadsheets save them, to text and frames."""

import csv
import io
import os
import warnings
from collections.abc import Collection
from itertools import islice
from pathlib import Path

import pandas as pd
from charset_normalizer import from_bytes

from bayessem.errors import BayesSEMError

_SEPARATORS = (",", ";", "\t", "|", " ")
_NO_LABEL = ["", "NA"]  # a group may well be called "None"
_NO_VALUE = [
    mark + space for mark in (*_NO_LABEL, "N/A", "#N/A", "n/a", "NaN", "nan", "NULL", ".") for space in ("", " ")
]
_LINES_ABOVE_HEADER = 100
_DECIMAL_COMMA = r"[-+]?(?:\d*|\d{1,3}(?:\.\d{3})+),\d+(?:[eE][-+]?\d+)?"
_COULD_BE_THOUSANDS = r"[-+]?[1-9]\d{0,2},\d{3}"


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        raw = Path(path).read_bytes()
    except OSError as error:
        raise BayesSEMError(f"Cannot read '{path}': {error.strerror}. Check the path.") from None
    text = from_bytes(raw, cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise BayesSEMError(f"'{path}' is not a text file. Save it as CSV or plain text, in UTF-8.")
    return str(text)


def read_table(path: str | os.PathLike[str], numeric: Collection[str], labels: Collection[str] = ()) -> pd.DataFrame:
    """Read a delimited file, indexed by line. Its header is the row that holds most of these columns' names."""
    stream = io.StringIO(read_text(path), newline=None)
    wanted = {*numeric, *labels}
    headers = [
        (
            number,
            separator,
            [cell.strip() for cell in next(csv.reader([line[:100_000]], delimiter=separator, skipinitialspace=True))],
        )
        for number, line in enumerate(islice(stream, _LINES_ABOVE_HEADER), 1)
        for separator in _SEPARATORS
        if line.strip()
    ]
    if not headers:
        raise BayesSEMError(f"'{path}' is empty. It needs a row of column names, and rows of values under it.")
    line, separator, names = max(headers, key=lambda h: (len(wanted.intersection(h[2])), h[1] != " ", -h[0], len(h[2])))
    stream.seek(0)
    for _ in range(line):
        stream.readline()
    try:
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            frame = pd.read_csv(
                stream,
                sep=separator,
                names=range(len(names) + 1),
                index_col=False,
                dtype={place: str for place, name in enumerate(names) if name in labels},
                keep_default_na=False,
                na_values={
                    place: _NO_LABEL if name in labels else _NO_VALUE for place, name in enumerate([*names, None])
                },
                skipinitialspace=True,
                skip_blank_lines=False,
                low_memory=False,
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise BayesSEMError(
            f"'{path}' has rows that do not match its header in line {line}. Counting from there: {str(error).strip()}"
        ) from None
    frame.index = pd.RangeIndex(line + 1, line + 1 + len(frame), name="line")
    for number in frame.index[frame.pop(len(names)).notna()]:
        raise BayesSEMError(
            f"Line {number} of '{path}' has more values than the header has names. Correct one of them."
        )
    frame = frame.dropna(how="all")
    _read_decimal_commas(frame, [place for place, name in enumerate(names) if name in numeric], names, separator)
    return frame.set_axis(names, axis=1)


def _read_decimal_commas(frame: pd.DataFrame, places: list[int], names: list[str], separator: str) -> None:
    texts = {place: frame[place].str.strip() for place in places if isinstance(frame[place].dtype, pd.StringDtype)}
    commas = {place: cells[cells.str.fullmatch(_DECIMAL_COMMA)] for place, cells in texts.items()}
    found = [(place, cells) for place, cells in commas.items() if len(cells)]
    if not found:
        return
    if separator != ";" and all(cells.str.fullmatch(_COULD_BE_THOUSANDS).all() for _, cells in found):
        place, cells = found[0]
        raise BayesSEMError(
            f"Column '{names[place]}' has '{cells.iloc[0]}' in line {cells.index[0]}, where the comma could mark "
            "decimals or thousands. Save the file with decimal points and no thousands separators."
        )
    for place in places:
        cells = texts.get(place, frame[place].astype(str).str.removesuffix(".0"))
        for number in cells.index[cells.str.fullmatch(r"[-+]?\d*\.[\d.]+")]:
            raise BayesSEMError(
                f"Column '{names[place]}' has '{cells[number]}' in line {number}, while other values have decimal "
                "commas. Save the file with one decimal mark and no thousands separators."
            )
    for place, cells in found:
        frame.loc[cells.index, place] = cells.str.replace(".", "").str.replace(",", ".")
