"""The tables in R's files: `.rds`, `.rda` and `.RData`."""

import warnings
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, from_extra

_COMPOUND = "bayessem.compound"  # in a frame's `attrs`: what each column is that has more than one value in a row


def tables_in(path: Path) -> dict[str, pd.DataFrame]:
    """Return the data frames and labelled matrices by name. Labelled codes and dates keep their numbers."""
    rdata = from_extra("rdata", "r", "Reading an R file")
    compact_forms = {**rdata.parser.DEFAULT_ALTREP_MAP, b"compact_intseq": partial(_integer_sequence, rdata)}
    classes = {
        "data.frame": partial(_data_frame, rdata),
        "factor": _factor,
        "ordered": _factor,
        "integer64": _long_integers,
        "haven_labelled_spss": _spss_missing,
    }
    convert = partial(rdata.conversion.convert, constructor_dict=classes)
    with warnings.catch_warnings(action="ignore"):  # at an unusual suffix, and at each class read as plain values
        parsed = rdata.parser.parse_file(path, altrep_constructor_dict=compact_forms)
        if workspace := _entries(parsed.object, convert):
            # Its functions and fitted models are not converted, as rdata fails on some.
            stored = {
                name: convert(replace(parsed, object=entry))
                for name, entry in workspace.items()
                if {"row.names", "dimnames"} & _entries(entry.attributes, convert).keys()
            }
        else:
            stored = convert(parsed)
    objects = stored if isinstance(stored, dict) else {"": stored}
    tables = {name: t.to_pandas() if hasattr(t, "to_pandas") and t.ndim == 2 else t for name, t in objects.items()}
    return {str(name): table.rename(columns=str) for name, table in tables.items() if isinstance(table, pd.DataFrame)}


def refuse_compound_columns(frame: pd.DataFrame, used: Collection[str], path: Path) -> None:
    for name, kind in frame.attrs.get(_COMPOUND, {}).items():
        if name in used:
            raise BayesSEMError(
                f"'{name}' in '{path}' is {kind}, and a variable has one value in each row. "
                "In R, give each variable a plain column with a name of its own, and save the data again."
            )


def _entries(pairlist: Any, convert: Callable[[Any], Any]) -> dict[str, Any]:
    """R keeps a workspace's objects, and each object's attributes, in a linked list of named entries."""
    entries = {}
    while pairlist is not None and pairlist.info.type.name == "LIST":
        entries[str(convert(pairlist.tag))], pairlist = pairlist.value
    return entries


def _integer_sequence(rdata: ModuleType, state: Any) -> tuple[Any, Any]:
    """rdata 1.1 cuts a falling sequence such as 6:1 short."""
    info, _ = rdata.parser.DEFAULT_ALTREP_MAP[b"compact_intseq"](state)
    length, start, step = state.value
    return info, (start + step * np.arange(length)).astype(np.int32)


def _data_frame(rdata: ModuleType, columns: Mapping[str, Any], attributes: Mapping[str, Any]) -> pd.DataFrame:
    """A column that is no plain vector comes back empty, so that it does harm only if the model uses it."""
    if not columns:
        return pd.DataFrame()
    rows = len(rdata.conversion.dataframe_constructor({}, attributes))
    compound = {name: kind for name, column in columns.items() if (kind := _compound_kind(column, rows))}
    names = pd.Index(attributes["names"])
    compound |= dict.fromkeys(names[names.duplicated()], "the name of several columns")
    vectors = {name: np.full(rows, np.nan) if name in compound else _as_vector(columns[name]) for name in columns}
    frame = rdata.conversion.dataframe_constructor(vectors, attributes)
    frame.attrs[_COMPOUND] = compound
    return frame


def _compound_kind(column: Any, rows: int) -> str | None:
    if isinstance(column, pd.DataFrame):
        return "a data frame"
    if not hasattr(column, "shape"):
        return "a list"
    return None if column.size == rows else "a matrix of several columns"


def _as_vector(column: Any) -> Any:
    """Drop the names of a vector's elements, and the second dimension that `scale()` adds."""
    values = column.to_numpy() if hasattr(column, "dims") else column
    return values.ravel() if isinstance(values, np.ndarray) else values


def _factor(codes: Any, attributes: Mapping[str, Any]) -> pd.Categorical:
    """The levels keep their order. NA is missing, also where `addNA()` made it a level."""
    levels = pd.Index(attributes["levels"], dtype=str)
    places = pd.Series(_as_vector(codes), dtype=float).fillna(0).astype(int) - 1
    values = levels.take(places, fill_value=np.nan)
    return pd.Categorical(values, levels.dropna(), ordered="ordered" in attributes["class"])


def _long_integers(values: Any, attributes: Mapping[str, Any]) -> Any:
    """The package bit64 keeps its integers in the bits of doubles. The lowest is NA."""
    bits = np.asarray(values, dtype=np.float64).view(np.int64)
    return pd.arrays.IntegerArray(bits, bits == np.iinfo(np.int64).min)


def _spss_missing(values: Any, attributes: Mapping[str, Any]) -> Any:
    """The package haven keeps SPSS's declared missing values beside the column."""
    column = pd.Series(values)
    in_range = column.between(*attributes["na_range"]) if "na_range" in attributes else False
    return column.mask(column.isin(attributes.get("na_values", [])) | in_range).array
