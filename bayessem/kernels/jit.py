"""Compiler settings, for functions that only other compiled code calls.

Each is compiled when a caller first needs it, for that caller's types. A signature would compile it on import, even
where the cache holds the finished kernel. `register_jitable` also spares a fresh compile for each constant argument.
There is no fast-math: reordered sums would let a fresh and a cached compile give different draws for one seed.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from bayessem.common.arrays import Floats

type Ints = NDArray[np.int32]


def _jit[F: Callable[..., Any]](function: F, **options: bool) -> F:
    register = register_jitable(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)
    return cast(F, register(function))


def kernel[F: Callable[..., Any]](function: F) -> F:
    """For a function that may allocate arrays."""
    return _jit(function, _nrt=True)


def leaf[F: Callable[..., Any]](function: F) -> F:
    """For a function that allocates nothing, and so needs no reference counting.

    It must not return an array to a `kernel`, which would release a reference that was never counted.
    """
    return _jit(function, _nrt=False)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `leaf`, for a function that is too short to be worth a call."""
    return _jit(function, _nrt=False, forceinline=True)


@leaf
def clear(vector: Floats) -> None:
    for j in range(len(vector)):
        vector[j] = 0.0
