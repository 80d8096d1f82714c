"""The columns of outcomes that are not normal."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.data.censoring import within_limits
from bayessem.data.columns import refuse_first
from bayessem.spec.description.families import ZERO, Outcome, observed_value

FEWEST_VALUES = 10  # of a column whose shape is judged


def checked_values(column: pd.Series, values: Floats, outcome: Outcome) -> Floats:
    """Refuse a value that the family cannot take."""
    if outcome.traits.values != "count":
        return within_limits(column, values, outcome)
    advice = "Correct it, list it in na_values, or choose another family. A rate needs its count and an offset."
    refuse_first(column, (values < 0) | (np.abs(values - np.round(values)) > 1e-9), "which is not a count", advice)
    return np.round(values)


def predictor_columns(values: Floats, outcome: Outcome, predicts: bool) -> Iterator[tuple[str, Floats]]:
    """Yield a column for each linear predictor and, if the outcome `predicts` by its value, a complete copy."""
    missing = np.isnan(values)
    for place, name in enumerate(outcome.predictors):
        if outcome.family == "nominal":
            column = np.where(missing, np.nan, values == place)
        else:
            column = np.where(missing, np.nan, (values == 0) & (outcome.traits.part == ZERO)) if place else values
        yield name, column
        if predicts and name in outcome.own:
            yield observed_value(name), np.where(missing, np.nansum(column) / max((~missing).sum(), 1), column)


def notes_on_shapes(columns: Mapping[str, Floats], can_change: bool) -> Iterator[str]:
    """Name the outcomes, among these normal ones, that look binary or like counts."""
    seen = {name: own for name, column in columns.items() if len(own := column[~np.isnan(column)]) >= FEWEST_VALUES}
    binary = [name for name, y in seen.items() if ((y == y.min()) | (y == y.max())).all()]
    counts = [name for name, y in seen.items() if name not in binary and _looks_like_a_count(y)]
    if binary:
        advice = f" For a probit link, add ordered={binary if len(binary) < 5 else '[...]'}." * can_change
        yield f"Fitted as normal, though with only two values: {listing(binary)}.{advice}"
    if counts:
        advice = f" For a log link, add family={{'{counts[0]}': 'negative_binomial'}} or 'poisson'." * can_change
        yield f"Fitted as normal, though skewed upwards from 0 like a count: {listing(counts)}.{advice}"


def _looks_like_a_count(y: Floats) -> bool:
    """A test's score is whole too, but it is less skewed or varies less than its mean."""
    if y.min() != 0 or (y % 1).any():
        return False
    skewness = np.mean(((y - y.mean()) / y.std()) ** 3)
    return bool(y.var() > 0.7 * y.mean() and skewness > (0.3 if y.mean() < 6 else 1.0))
