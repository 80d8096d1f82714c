"""What a family's compiled log-density reads and writes, for eight cases at a time.

A log-density takes these arrays, the place `at` of the outcome's first predictor in them, and its number of predictors,
`width`. It returns a probability and a term, and the log-density is log(probability) + term. So several outcomes can
multiply their probabilities and share one logarithm.
"""

from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, load8, store


class Predictors(NamedTuple):
    """Each array has eight entries for each linear predictor, and `data` has 16. `by_x` is the derivative by x."""

    value: Floats  # of the linear predictor, times the family's `scale`
    first: Floats  # the two parameters that `Coding` gives each observation
    second: Floats
    data: Floats  # the observed values, and then their marks
    by_value: Floats
    by_first: Floats
    by_second: Floats


@inlined
def observation(predictors: Predictors, at: int) -> tuple[Lanes, Lanes]:
    """Return the values, and their marks, which are 0 where a value is missing."""
    return load8(predictors.data, 2 * at), load8(predictors.data, 2 * at + 8)


@inlined
def set_derivatives(predictors: Predictors, at: int, by_value: Lanes, by_first: Lanes, by_second: Lanes) -> None:
    store(predictors.by_value, at, by_value)
    store(predictors.by_first, at, by_first)
    store(predictors.by_second, at, by_second)
