"""The package's one exception and one warning, and the wording that their messages share."""

import os
import warnings
from collections.abc import Iterable
from difflib import get_close_matches
from importlib import import_module
from numbers import Integral, Real
from pathlib import Path
from types import ModuleType
from typing import Any


class BayesSEMError(ValueError):
    """A mistake in a model's text, options or data. The message says where it is and what to do.

    Examples
    --------
    >>> try:
    ...     bs.Model("f ~= x1 + x2")
    ... except bs.BayesSEMError as error:
    ...     print(str(error).splitlines()[0])
    line 1: '~=' is not an operator. Write '=~' for 'is measured by'.
    """


class BayesSEMWarning(UserWarning):
    """A fit whose numbers should not be read as they stand: unconverged, unidentified, or pulled by a prior.

    Examples
    --------
    >>> import warnings
    >>> with warnings.catch_warnings(action="ignore", category=bs.BayesSEMWarning):
    ...     ridge = bs.fit("f =~ x4 + x5", bs.datasets.holzinger(), seed=1)
    """


def warn(message: str) -> None:
    """The warning points at the user's own line."""
    warnings.warn(message, BayesSEMWarning, skip_file_prefixes=(str(Path(__file__).parents[1]) + os.sep,))


def suggest(name: str, known: Iterable[str]) -> str:
    """Return " Did you mean ...?" for the nearest known name, or "" when none is near."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    nearest = get_close_matches(name.casefold(), by_folded, n=1, cutoff=0.6)
    return f" Did you mean '{by_folded[nearest[0]]}'?" if nearest else ""


def spelled_as(name: object, known: Iterable[str]) -> str | None:
    """Return the known name that is this one, or else one that differs from it only in its spaces."""
    names, wanted = list(known), "".join(str(name).split())
    return str(name) if name in names else next((other for other in names if "".join(other.split()) == wanted), None)


def listing(items: Iterable[object], most: int = 8, last: str = "and") -> str:
    """Return "a, b and c", cut short after `most` items."""
    words = [str(item) for item in items]
    if len(words) > most:
        words = [*words[: most - 1], f"{len(words) - most + 1} more"]
    return f"{', '.join(words[:-1])} {last} {words[-1]}" if len(words) > 1 else "".join(words)


def counted(number: int, noun: str) -> str:
    """Return "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def capitalized(text: str) -> str:
    """Return the text with a capital first letter. Any names in it keep their case."""
    return text[:1].upper() + text[1:]


def whole_number(name: str, value: Any, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise BayesSEMError(f"{name} must be a whole number, {least} or more, not {value!r}.")
    return int(value)


def seconds(time_limit: Any) -> float:
    if isinstance(time_limit, bool) or not isinstance(time_limit, Real) or not 0 < float(time_limit) < 1e6:
        raise BayesSEMError(f"time_limit must be a positive number of seconds, not {time_limit!r}.")
    return float(time_limit)


def from_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import a library that only some users install."""
    try:
        return import_module(module)
    except ImportError:
        raise BayesSEMError(
            f"{purpose} needs the extra '{extra}'. Install bayessem again with it, as in: pip install \".[{extra}]\""
        ) from None
