"""Brunner's matrices: y = alpha + beta y + Gamma x + epsilon, F = (x, y), and d = nu + Lambda F + e."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations_with_replacement, product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError, counted, listing
from bayessem.spec.description import limits
from bayessem.spec.description.table import Block, Parameter
from bayessem.translate.writing import Plan, row, text_of

type Entry = float | str
type Cells = dict[tuple[str, str], Entry]


class Axes(NamedTuple):
    """What a matrix's rows and columns run over. A vector has one unnamed column."""

    rows: str
    columns: str


AXES = {
    "phi_x": Axes("x", "x"),
    "psi": Axes("y", "y"),
    "omega": Axes("d", "d"),
    "gamma": Axes("y", "x"),
    "beta": Axes("y", "y"),
    "lambda_": Axes("d", "F"),
    "mu_x": Axes("x", ""),
    "alpha": Axes("y", ""),
    "nu": Axes("d", ""),
}
MEANS = ("mu_x", "alpha", "nu")
_VARIANCES = ("phi_x", "psi", "omega")


def translate_matrices(matrices: Mapping[str, Any], names: Mapping[str, Sequence[str] | None]) -> str:
    """`names` has the variables in x, y and d, or None where they are to be numbered."""
    given = {key: matrix for key, matrix in matrices.items() if matrix is not None}
    axes = _axes(given, names)
    cells = {key: _cells(key, given.get(key), axes) for key in AXES}
    if "lambda_" not in given:
        cells["lambda_"] = {(name, name): 1.0 for name in axes["F"]}
    for name in (name for name in axes["y"] if (name, name) in cells["beta"]):
        raise BayesSEMError(f"beta has {cells['beta'][name, name]} on its diagonal, for '{name}'. Put 0 there.")
    direct = [name for name in axes["d"] if name in axes["F"]]
    for name in direct:
        measurement = {
            (key, column): entry
            for key in ("lambda_", "omega", "nu")
            for (variable, column), entry in cells[key].items()
            if variable == name
        }
        if measurement != {("lambda_", name): 1.0}:
            raise BayesSEMError(
                f"'{name}' is in d and also in x or y, so it is observed without error. Its row of lambda_ must be 1 "
                "for itself and else 0, and omega and nu must be 0 for it. Or give the measurement another name."
            )
    latents = tuple(name for name in axes["F"] if name not in direct)
    rows = _parameters(cells, axes, latents, centred=not given.keys() & set(MEANS))
    return text_of(Plan([Block(tuple(axes["d"]), latents, ())], list(rows)))


def _axes(given: Mapping[str, Any], names: Mapping[str, Sequence[str] | None]) -> dict[str, list[str]]:
    """Take the names from the arguments, or else from a labelled matrix, or else number the variables."""
    axes = {"": [""]}
    for axis in ("x", "y", "d"):
        along_axis = [(key, given[key]) for key, (rows, _) in AXES.items() if rows == axis and key in given]
        labelled = [list(matrix.index) for _, matrix in along_axis if _is_labelled(matrix)]
        size = next((len(_as_array(key, matrix)) for key, matrix in along_axis), 0)
        numbered = axes["x"] + axes["y"] if axis == "d" and "lambda_" not in given else None
        chosen = names[axis] or next(iter(labelled), numbered or [f"{axis.upper()}{k + 1}" for k in range(size)])
        axes[axis] = [chosen] if isinstance(chosen, str) else list(chosen)
        for name in axes[axis]:
            if not isinstance(name, str) or not re.fullmatch(r"[^`\r\n]+", name):
                raise BayesSEMError(f"{name!r} cannot name a variable of {axis}. Use text with no back-quote.")
    axes["F"] = axes["x"] + axes["y"]
    limits.refuse_over(limits.MAX_VARIABLES, len({*axes["F"], *axes["d"]}), "variables", "Split it.")
    for axis in (axis for axis in ("F", "d") if len(set(axes[axis])) < len(axes[axis])):
        raise BayesSEMError(f"A name is there twice among {listing(axes[axis])}. Give each variable its own.")
    needed = [key for key in _VARIANCES[: 3 if "lambda_" in given else 2] if axes[AXES[key].rows]]
    if absent := [key for key in needed or ["phi_x"] if key not in given]:
        raise BayesSEMError(f"from_matrices() needs {listing(absent)}, as the model's variances. Give each.")
    return axes


def _is_labelled(matrix: Any) -> bool:
    return isinstance(matrix, pd.DataFrame | pd.Series) and not isinstance(matrix.index, pd.RangeIndex)


def _as_array(key: str, matrix: Any) -> Any:
    array = np.atleast_1d(np.array(matrix.tolist() if hasattr(matrix, "tolist") else matrix, dtype=object))
    if array.ndim > 2 or any(isinstance(entry, list | tuple) for entry in array.flat):
        raise BayesSEMError(f"{key} is no matrix: give it as a list of rows that all have the same length.")
    return array


def _cells(key: str, matrix: Any, axes: Mapping[str, Sequence[str]]) -> Cells:
    """Return the entries that are not zero. A list stands for a variance matrix's diagonal."""
    rows, columns = (axes[axis] for axis in AXES[key])
    if matrix is None:
        return {}
    if _is_labelled(matrix):
        is_table = isinstance(matrix, pd.DataFrame) and AXES[key].columns != ""
        if set(matrix.index) != set(rows) or (is_table and set(matrix.columns) != set(columns)):
            raise BayesSEMError(f"{key}'s labels must be {listing(rows)} by {listing(columns)}. Correct or drop them.")
        matrix = matrix.loc[rows, columns] if is_table else matrix.loc[rows]
    array = _as_array(key, matrix)
    if array.shape == (len(rows),) and key in _VARIANCES:
        array = np.diag(array)
    elif array.size == len(rows) * len(columns) and (
        array.size == 0 or (array.ndim == 1 and 1 in (len(rows), len(columns)))
    ):
        array = array.reshape(len(rows), len(columns))
    if array.shape != (len(rows), len(columns)):
        raise BayesSEMError(
            f"{key} must have {counted(len(rows), 'row')} and {counted(len(columns), 'column')}, for "
            f"{' by '.join(filter(None, AXES[key]))}, but its shape is {array.shape}. Compare it with the others."
        )
    entries = {
        (a, b): _entry(value, f"{key}[{', '.join(filter(None, (a, b)))}]")
        for (a, b), value in zip(product(rows, columns), array.flat, strict=True)
    }
    for (a, b), value in entries.items() if key in _VARIANCES else ():
        if value != entries[b, a]:
            raise BayesSEMError(f"{key} has {value} for {a} and {b}, but {entries[b, a]} opposite. Make it symmetric.")
    return {cell: value for cell, value in entries.items() if value != 0}


def _entry(value: Any, where: str) -> Entry:
    """An array that mixes names and numbers holds both as text. A SymPy symbol counts as its name."""
    if getattr(value, "is_Symbol", False) and re.fullmatch(r"[^`\r\n~|]+", value.name):
        return str(value.name)
    if isinstance(value, str) and value.strip().replace(".", "_").isidentifier():
        return value.strip()
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number):
        raise BayesSEMError(f"{where} is {value!r}. Give a number to fix it, or a name such as 'lambda1' to free it.")
    return number


def _parameters(
    cells: Mapping[str, Cells], axes: Mapping[str, Sequence[str]], latents: Sequence[str], centred: bool
) -> Iterator[Parameter]:
    for (target, source), value in cells["lambda_"].items():
        if target == source:
            continue
        yield row(source, "=~", target, latents, value) if source in latents else row(target, "~", source, (), value)
    for (target, source), value in (cells["beta"] | cells["gamma"]).items():
        yield row(target, "~", source, latents, value)
    for variances, means in zip(_VARIANCES, MEANS, strict=True):
        names = [name for name in axes[AXES[means].rows] if means != "nu" or name not in axes["F"]]
        for a, b in combinations_with_replacement(names, 2):
            if a == b or (a, b) in cells[variances]:
                yield row(a, "~~", b, latents, cells[variances].get((a, b), 0.0))
        for name in names:
            is_free = centred and name not in latents
            yield row(name, "~1", "", latents, None if is_free else cells[means].get((name, ""), 0.0))
