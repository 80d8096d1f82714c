"""The values that a missing discrete mediator m can take. The likelihood is Σ p(m | its causes) p(its effects | m)."""

from collections.abc import Mapping, Sequence
from itertools import product
from math import prod

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.description.families import Outcome

MOST_TERMS = 5_000
LARGEST_COUNT, SPARE_COUNTS = 2, 20  # a missing count is at most twice the largest recorded one, plus 20


def support_of(outcome: Outcome, recorded: Floats) -> Floats:
    """Return the (value, linear predictor) columns that each value would have in the data."""
    if outcome.traits.values == "nominal":
        return np.eye(len(outcome.levels))[:, :-1]
    if outcome.traits.values == "ordinal":
        return np.arange(len(outcome.levels), dtype=float)[:, None]
    counts = np.arange(LARGEST_COUNT * np.nan_to_num(recorded[:, 0]).max() + SPARE_COUNTS + 1)
    return np.column_stack([counts, counts == 0])[:, : len(outcome.predictors)]


def combinations_of(outcomes: Sequence[Outcome], supports: Mapping[Outcome, Floats]) -> dict[Outcome, Floats]:
    """Return each outcome's columns in every combination of their values."""
    counts = [len(supports[outcome]) for outcome in outcomes]
    if prod(counts) > MOST_TERMS:
        names = listing(outcome.predictors[0] for outcome in outcomes)
        raise BayesSEMError(
            f"Where {names} are missing, the likelihood is a sum over {prod(counts):,} combinations of their values, "
            f"and the limit is {MOST_TERMS:,}. Treat large counts as numbers, or leave those rows out."
        )
    places = np.array(list(product(*map(range, counts))), dtype=int)
    return {outcome: supports[outcome][chosen] for outcome, chosen in zip(outcomes, places.T, strict=True)}
