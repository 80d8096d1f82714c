"""What a family's compiled log-density reads and writes, for eight cases at a time."""

from typing import NamedTuple

from bayessem.common.arrays import Floats
from bayessem.kernels.jit import inlined
from bayessem.kernels.lanes import Lanes, load8, store


class Predictors(NamedTuple):
    """Each array has eight entries for each linear predictor, and `data` has 16. `by_x` is the derivative by x."""

    value: Floats
    first: Floats  # the two parameters that `Coding` gives each observation
    second: Floats
    data: Floats
    by_value: Floats
    by_first: Floats
    by_second: Floats


@inlined
def observation(own: Predictors, at: int) -> tuple[Lanes, Lanes]:
    """Return the values, and their marks, which are 0 where a value is missing."""
    return load8(own.data, 2 * at), load8(own.data, 2 * at + 8)


@inlined
def set_derivatives(own: Predictors, at: int, by_value: Lanes, by_first: Lanes, by_second: Lanes) -> None:
    store(own.by_value, at, by_value)
    store(own.by_first, at, by_first)
    store(own.by_second, at, by_second)
