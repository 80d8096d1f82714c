"""How a user wants a diagram drawn."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal

from bayessem.common.errors import BayesSEMError, listing, suggest

type Direction = Literal["right", "down", "left", "up"]

DIRECTIONS = ("right", "down", "left", "up")
FARTHEST = 100  # inches


@dataclass(frozen=True, slots=True)
class DiagramOptions:
    """`Diagram` describes each."""

    group: str | None = None
    direction: Direction = "right"
    positions: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    labels: Mapping[str, str] = field(default_factory=dict)
    indicators: bool = True
    variances: bool = True
    intervals: bool = True
    intercepts: bool = False
    verdict: bool = True


def read_options(given: Mapping[str, Any], variables: Collection[str], labels: Collection[str]) -> DiagramOptions:
    known = [option_field.name for option_field in fields(DiagramOptions)]
    for name in (name for name in given if name not in known):
        raise BayesSEMError(f"diagram() has no option {name}=.{suggest(name, known)} It has {listing(known, 20)}.")
    options = DiagramOptions(**{name: value for name, value in given.items() if value is not None})
    if options.direction not in DIRECTIONS:
        raise BayesSEMError(
            f"direction must be {listing(map(repr, DIRECTIONS), last='or')}, not {options.direction!r}."
        )
    for option, names in (("positions", variables), ("labels", [*variables, *labels])):
        if not isinstance(chosen := getattr(options, option), Mapping):
            raise BayesSEMError(f"{option} must be a dict with the variables' names as its keys.")
        for name in (name for name in chosen if name not in names):
            advice = suggest(str(name), names) or " Name one that is."
            raise BayesSEMError(f"{option} names '{name}', which is not in this model.{advice}")
    positions = {name: _position(name, given) for name, given in options.positions.items()}
    return replace(options, positions=positions, labels={name: str(text) for name, text in options.labels.items()})


def _position(name: str, given: Any) -> tuple[float, float]:
    try:
        x, y = map(float, given)
    except (TypeError, ValueError):
        x = y = math.nan
    if not (abs(x) <= FARTHEST and abs(y) <= FARTHEST):
        raise BayesSEMError(
            f"The position of '{name}' must be (x, y) in inches, each within ±{FARTHEST}, not {given!r}."
        )
    return x, y
