"""Multiple imputation of incomplete predictors, by predictive mean matching in chained equations (van Buuren 2018).

A missing value is borrowed from a case with a like prediction, so a dummy stays a dummy and a skewed column stays
skewed. The prediction uses the other columns and the class probabilities, which hold all that the indicators tell.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.further_columns import Column
from bayessem.data.sample import with_constant
from bayessem.likelihoods.layout import scaled_inverse
from bayessem.posterior.later_steps.first_step import Classified

SETS, SETS_OF_MANY_CASES, MANY_CASES = 40, 10, 20_000
CYCLES = 4
DONORS, FEWEST_OBSERVED = 5, 20
_JITTER = 0.01  # in SDs of a prediction. It breaks ties, of which categorical columns leave many.


def count_of_sets(columns: Sequence[Column]) -> int:
    if not any(column.is_missing.any() for column in columns):
        return 1
    return SETS if len(columns[0].values) < MANY_CASES else SETS_OF_MANY_CASES


def completed_sets(
    columns: Sequence[Column], auxiliary: Sequence[Column], cases: Classified, rng: np.random.Generator
) -> Iterator[list[Column]]:
    """Yield the columns with their gaps filled, once for each set. The `auxiliary` ones only help to predict."""
    for column in (column for column in columns if column.is_missing.any()):
        if (observed := int((~column.is_missing).sum())) < FEWEST_OBSERVED:
            raise BayesSEMError(
                f"'{column.name}' has only {observed} values{cases.where}, too few to impute the others. Leave it out."
            )
    count = count_of_sets(columns)
    for _ in range(count):
        yield list(columns) if count == 1 else _completed([*columns, *auxiliary], cases, rng)[: len(columns)]


def _completed(columns: Sequence[Column], cases: Classified, rng: np.random.Generator) -> list[Column]:
    # A Bayesian bootstrap of the independent units makes the sets differ as much as the predictions are uncertain.
    weights = cases.weights * rng.exponential(size=cases.units.max() + 1)[cases.units]
    filled = [
        _filled(column, rng.choice(np.flatnonzero(~column.is_missing), column.is_missing.sum())) for column in columns
    ]
    incomplete = [place for place, column in enumerate(columns) if column.is_missing.any()]
    for place in incomplete * (CYCLES if len(incomplete) > 1 else 1):
        others = [column.coded for column in filled[:place] + filled[place + 1 :]]
        predictors = np.hstack([cases.typical_probabilities[:, 1:], *others])
        filled[place] = _filled(columns[place], _donors(columns[place], predictors, weights, rng))
    return filled


def _filled(column: Column, donors: NDArray[np.intp]) -> Column:
    values = column.values.copy()
    values[column.is_missing] = values[donors]
    return replace(column, values=values)


def _donors(column: Column, predictors: Floats, weights: Floats, rng: np.random.Generator) -> NDArray[np.intp]:
    """Return a donor for each gap: one of the nearest cases, with a chance in proportion to its weight."""
    known = np.flatnonzero(~column.is_missing)
    design = with_constant(predictors - predictors.mean(axis=0))
    weighted = design[known].T * weights[known]
    predictions = design[:, 1:] @ (scaled_inverse(weighted @ design[known]) @ weighted @ column.coded[known])[1:]
    predictions += (_JITTER * predictions.std() or 1.0) * rng.standard_normal(predictions.shape)

    ranks = list(range(1, min(DONORS, len(known)) + 1))
    tree = KDTree(predictions[known], balanced_tree=False, compact_nodes=False)
    nearest = known[tree.query(predictions[column.is_missing], ranks)[1]]
    chosen = (np.log(weights[nearest]) + rng.gumbel(size=nearest.shape)).argmax(axis=1)
    return np.asarray(nearest[np.arange(len(nearest)), chosen])
