"""Notices a column that was made by shifting another down the rows.

As a predictor it is treated as if it told nothing about the person's mean, or about the mean's error once it is
centred. Either biases its effect (Nickell 1981; Hamaker and Grasman 2015).

A lag repeats the other column's values or, if it was centred or scaled, their changes from row to row. Products of
matrices find the few pairs that correlate most. Only these are compared value by value.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import filled
from bayessem.spec.building.roles import roles_of
from bayessem.syntax.statements import Relation

LAGGED_BY_HAND = "A lag made by hand: "
SHIFTS = (1, -1, 2, -2)  # rows down; a file may run from the last occasion to the first
MOST_ROWS, FEWEST_ROWS, MOST_PAIRS = 1000, 15, 5
ROUNDING = 0.005  # in SDs


def notes_on_lagged_columns(
    columns: Mapping[str, Floats], clusters: pd.Categorical | None, relations: Sequence[Relation]
) -> Iterator[str]:
    """Yield one note at most."""
    roles = roles_of(relations)
    names = [name for name in roles.observed if name in columns]
    outcomes = [place for place, name in enumerate(names) if name not in roles.covariates]
    if not outcomes or len(names) < 2 or not any(relation.op == "~" for relation in relations):
        return
    rows = slice(MOST_ROWS) if clusters is None else np.argsort(clusters.codes, kind="stable")[:MOST_ROWS]
    values = np.column_stack([columns[name][rows] for name in names])
    if len(values) < FEWEST_ROWS:
        return
    series = np.zeros(len(values)) if clusters is None else clusters.codes[rows]
    forms = _changes(values, series), filled(values) - filled(values).mean(axis=0)
    for copy, original, shift in (pair for form in forms for pair in _candidates(form, series, outcomes)):
        if _is_shifted(values[:, copy], values[:, original], series, shift):
            name = names[original]
            term = f"lag({name})" if abs(shift) == 1 else f"lag({name}, {abs(shift)})"
            yield (
                f"{LAGGED_BY_HAND}'{names[copy]}' repeats '{name}' from a neighbouring row. Where persons differ in "
                "their means, its effect is biased, whether or not it is centred: an autoregression of 0.4 can come "
                f"out as 0.1. Write {term} in its place, and name the column that orders the rows with time=."
            )
            return


def _shifted(values: Floats, series: Floats, shift: int) -> Floats:
    """Move the values down within their series, whose rows are together."""
    origins = np.arange(len(values)) - shift
    within = origins.clip(0, len(values) - 1)
    moved = values[within]
    moved[(origins != within) | (series[within] != series)] = np.nan
    return moved


def _changes(values: Floats, series: Floats) -> Floats:
    return values - _shifted(values, series, 1)


def _candidates(values: Floats, series: Floats, outcomes: Sequence[int]) -> list[tuple[int, int, int]]:
    """Return the likeliest copies, with their originals and shifts. The values have means of about 0."""
    scaled = np.nan_to_num(values)
    scaled /= np.maximum(np.linalg.norm(scaled, axis=0), np.finfo(float).tiny)
    originals = scaled[:, outcomes]
    correlations = np.array([scaled.T @ np.nan_to_num(_shifted(originals, series, shift)) for shift in SHIFTS])
    correlations[:, outcomes, range(len(outcomes))] = 0  # a column with itself
    strong = np.argwhere(correlations > 0.3)
    strongest = strong[np.argsort(-correlations[tuple(strong.T)], kind="stable")[:MOST_PAIRS]]
    return [(copy, outcomes[original], SHIFTS[shift]) for shift, copy, original in strongest]


def _is_shifted(copy: Floats, original: Floats, series: Floats, shift: int) -> bool:
    """Whether far more values agree at this shift than at any other.

    Some disagree where rows were deleted. But with few different values many agree by chance, and nearly all must.
    """
    copy_changes, original_changes = _changes(copy, series), _changes(original, series)
    steps = original_changes[~np.isnan(original_changes)]
    if not len(steps) or np.mean((steps == np.median(steps)) & (steps != 0)) > 0.5:  # a counter, such as the age
        return False
    moved = _shifted(original_changes, series, shift)
    with np.errstate(all="ignore"):
        ratios = (copy_changes / moved)[np.isfinite(copy_changes / moved)]
    scale = np.median(ratios) if len(ratios) else 1.0
    for first, second in ((copy, original), (copy_changes, original_changes * scale)):
        shares = {other: _share_equal(first, _shifted(second, series, other)) for other in (0, *SHIFTS)}
        share, by_chance = shares.pop(shift), max(shares.values())
        if share > min(0.4 + 1.2 * by_chance, 0.99) and share > by_chance + 0.1:
            return True
    return False


def _share_equal(first: Floats, second: Floats) -> float:
    known = ~np.isnan(first + second)
    if known.sum() < FEWEST_ROWS:
        return 0.0
    return float(np.mean(np.abs(first - second)[known] <= ROUNDING * first[known].std()))
