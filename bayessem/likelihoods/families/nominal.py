"""Unordered categories, by a multinomial logit. Each but the last has a predictor and a column of 0 and 1.

    P(category k) = exp(eta_k) / (1 + sum over j of exp(eta_j)),    with eta = 0 for the last category.

The highest predictor is taken from all of them first, so that no exponential overflows.
"""

from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, if_less, load8, store
from bayessem.kernels.special import exp
from bayessem.likelihoods.families.family import Coding, Family, Given
from bayessem.likelihoods.families.predictors import Predictors, observation, set_derivatives


@inlined
def _log_density(predictors: Predictors, at: int, width: int) -> tuple[Lanes, Lanes]:
    _, seen = observation(predictors, at)
    highest = chosen = 0.0 * seen
    for place in range(at, at + 8 * width, 8):
        predictor = load8(predictors.value, place)
        highest = if_less(highest, predictor, predictor, highest)
        is_chosen, _ = observation(predictors, place)
        chosen += predictor * is_chosen
    total = _exp(0.0 - highest)
    for place in range(at, at + 8 * width, 8):
        store(predictors.by_value, place, _exp(load8(predictors.value, place) - highest))
        total += load8(predictors.by_value, place)
    for place in range(at, at + 8 * width, 8):
        is_chosen, _ = observation(predictors, place)
        by_value = is_chosen - seen * load8(predictors.by_value, place) / total
        set_derivatives(predictors, place, by_value, 0.0 * seen, 0.0 * seen)
    return if_less(seen, 0.5, 1.0, 1.0 / total), chosen - seen * highest


@inlined
def _exp(negative: Lanes) -> Lanes:
    return exp(if_less(negative, -700.0, -700.0, negative))


def _coded(columns: Floats, given: Given) -> list[Coding]:
    seen = ~np.isnan(columns[:, 0])
    return [Coding(value=column, mark=seen, precision=0.15 * seen) for column in np.nan_to_num(columns).T]


def _distribution(name: str, given: Given, columns: Floats) -> Any:
    import pymc as pm
    import pytensor.tensor as pt

    logits = pt.stack([*given.predictors, pt.zeros_like(given.predictors[0])], axis=-1)
    categories = np.column_stack([columns, 1 - columns.sum(axis=1)]).argmax(axis=1)
    return pm.Categorical(name, logit_p=logits, observed=categories)


def _draw(given: Given, rng: np.random.Generator) -> list[Floats]:
    logits = np.array([*given.predictors, np.zeros_like(given.predictors[0])])
    chosen = (logits + rng.gumbel(size=logits.shape)).argmax(axis=0)
    return [(chosen == level).astype(float) for level in range(len(given.predictors))]


NOMINAL = Family(
    "nominal, by a multinomial logit against its last category", _log_density, _coded, _distribution, _draw
)
