"""Holds a censored outcome's values against its floor and its ceiling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, counted
from bayessem.data.columns import refuse_first
from bayessem.data.sample import Cases
from bayessem.spec.description.families import Outcome, Outcomes

NEIGHBOURS = 10  # the distinct values whose ties show how many a value has by chance


@dataclass(frozen=True, slots=True)
class _Limit:
    kind: str
    value: float
    inward: int  # the direction in which the uncensored values lie

    def distances(self, values: Floats) -> Floats:
        return self.inward * (values - self.value)

    def moved_to(self, value: float, name: str, outcome: Outcome) -> str:
        """Return the option to type, with all of the value's digits."""
        limits = [limit if np.isfinite(limit) else None for limit in outcome.limits]
        limits[0 if self.kind == "floor" else 1] = float(value)
        return f"censored={ {name: tuple(limits)} }"


def _limits_of(outcome: Outcome) -> list[_Limit]:
    both = (_Limit("floor", outcome.limits[0], 1), _Limit("ceiling", outcome.limits[1], -1))
    return [limit for limit in both if np.isfinite(limit.value)]


def within_limits(column: pd.Series, values: Floats, outcome: Outcome) -> Floats:
    """Refuse a value beyond a limit. One that is at a limit but for a float's precision is set to it."""
    for limit in _limits_of(outcome):
        single = np.float32(limit.value)  # as a file of 32-bit floats stores it, and as it then prints
        is_stored = np.isin(values, [float(single), float(str(single))])
        values = np.where(is_stored | np.isclose(values, limit.value, rtol=1e-14, atol=0), limit.value, values)
        is_beyond = limit.distances(values) < 0
        beyond, counts = np.unique(values[is_beyond], return_counts=True)
        advice = "Correct it, list it in na_values, or change censored=."
        if is_beyond.any() and counts.max() > 1:
            option = limit.moved_to(beyond[counts.argmax()], str(column.name), outcome)
            advice += f" If its {counts.max():,} equal values are the {limit.kind}, give {option}."
        problem = f"{'below' if limit.kind == 'floor' else 'above'} its {limit.kind} of {limit.value:.15g}"
        refuse_first(column, is_beyond, problem, advice)
    return values


def checked_limits(groups: Sequence[Cases], outcomes: Outcomes) -> Iterator[str]:
    """Refuse a limit that misses a pile of values, which would be fitted as exact. Note one that censors nothing."""
    for name, outcome in outcomes.items():
        for limit in _limits_of(outcome):
            values = np.concatenate([_measurements(cases, name) for cases in groups if name in cases.columns])
            if (pile := _missed_pile(values, limit, outcome)) is not None:
                raise BayesSEMError(
                    f"Column '{name}' has {counted(int((values == pile).sum()), 'value')} piled up at {pile!r}, which "
                    f"its {limit.kind} of {limit.value:.15g} does not censor. If they are censored, give "
                    f"{limit.moved_to(pile, name, outcome)}"
                    + (", and set the others to it." if limit.value in values else ". If not, leave that end open.")
                )
            if limit.value not in values:
                yield f"No value of '{name}' is at its {limit.kind} of {limit.value:.15g}, so that censors nothing."


def _measurements(cases: Cases, name: str) -> Floats:
    """Return the recorded values. One that describes a whole cluster counts once, and not for each of its rows."""
    values = cases.take([name])[:, 0]
    for units in map(cases.at_level, range(1 + len(cases.classifications), 0, -1)):
        if np.array_equal(values, values[units.first_rows][units.codes], equal_nan=True):
            break
    measured = values[units.first_rows]
    return measured[~np.isnan(measured)]


def _missed_pile(values: Floats, limit: _Limit, outcome: Outcome) -> float | None:
    """Return the uncensored value nearest to the limit, if it looks like the true limit."""
    distinct, counts = np.unique(values[~np.isin(values, outcome.limits)], return_counts=True)
    distinct, counts = distinct[:: limit.inward], counts[:: limit.inward]
    if len(distinct) < 2 or counts[0] < 2:
        return None
    distance, gap = abs(distinct[0] - limit.value), abs(distinct[1] - distinct[0])
    usual = max(counts[1], counts[1 : 1 + NEIGHBOURS].mean())
    stands_out = counts[0] > max(2, usual + 4 * np.sqrt(usual - 1))
    is_off_the_grid = distance < gap / 4  # coarse values are all tied, and lie about a step from a true limit
    is_missed = stands_out or is_off_the_grid
    if limit.value in values:  # then only a second spelling of the same limit, as in files that were merged
        is_missed &= distance < 1e-3 * min(abs(limit.value), 10 * values.std())
    return float(distinct[0]) if is_missed else None
