"""The options `rotation` and `target`, checked."""

from collections.abc import Iterable, Mapping
from math import isfinite, isnan
from numbers import Real
from typing import Any

from bayessem.common.errors import BayesSEMError, listing, suggest

ROTATIONS = ("geomin", "oblimin", "varimax", "target", "bifactor")
_OTHER_NAMES = {"quartimin": "oblimin", "bigeomin": "bifactor", "bi-geomin": "bifactor", "pst": "target"}
_EXAMPLE = "target={'f1': ['x1', 'x2', 'x3'], 'f2': ['x4', 'x5', 'x6']}"


def read_rotation(rotation: object, target: Any) -> dict[str, Any]:
    name = _OTHER_NAMES.get(str(rotation).lower(), str(rotation).lower())
    if name not in ROTATIONS:
        advice = suggest(name, ROTATIONS)
        raise BayesSEMError(f"There is no rotation {rotation!r}.{advice} The rotations are {listing(ROTATIONS)}.")
    if name != "target":
        if target is not None:
            raise BayesSEMError(
                "target goes with rotation='target'. Leave it out if it names a sampler: ours tunes itself."
            )
        return {"rotation": name, "target": {}}
    if not hasattr(target, "items") or not len(target):
        raise BayesSEMError(f"rotation='target' needs the items on which each factor should load, as in {_EXAMPLE}.")
    columns = {str(factor): _column(str(factor), given) for factor, given in target.items()}
    return {"rotation": name, "target": columns}


def _column(factor: str, given: Any) -> dict[str, float | None]:
    """Read a list of the items that are left open, or each item's value, where None or NaN leaves it open."""
    if not hasattr(given, "items"):
        is_list = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
        return dict.fromkeys(map(str, given if is_list else [given]))
    column: dict[str, float | None] = {}
    for indicator, value in given.items():
        if value is not None and not (isinstance(value, Real) and (isfinite(value) or isnan(value))):
            raise BayesSEMError(
                f"target gives {value!r} for {factor}=~{indicator}. Give a number, or None for any value."
            )
        column[str(indicator)] = None if value is None or isnan(value) else float(value)
    return column
