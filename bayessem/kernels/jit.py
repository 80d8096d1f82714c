"""Compiler settings.

There is no fast-math: reordered sums would let a fresh and a cached compile give different draws for one seed.
"""

from collections.abc import Callable
from typing import Any, cast

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from bayessem.common.arrays import Floats

type Ints = NDArray[np.int32]


def _widened(kind: Any) -> Any:
    if isinstance(kind, types.Tuple | types.UniTuple):
        return types.Tuple([_widened(part) for part in kind])
    return types.int64 if isinstance(kind, types.Integer) else types.unliteral(kind)


def _jit[F: Callable[..., Any]](function: F, **options: bool) -> F:
    """Compile with widened argument types, or numba would compile again for each constant and each size of integer."""
    compiled = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)
    template = compiled.get_call_template
    compiled.get_call_template = lambda arguments, keywords: template(
        tuple(map(_widened, arguments)), {name: _widened(kind) for name, kind in keywords.items()}
    )
    return cast(F, compiled)


def kernel[F: Callable[..., Any]](function: F) -> F:
    """Compile a function that only other compiled code calls."""
    return _jit(function)


def leaf[F: Callable[..., Any]](function: F) -> F:
    """As `kernel`, for a function that allocates nothing and so needs no reference counting."""
    return _jit(function, _nrt=False)


def inlined[F: Callable[..., Any]](function: F) -> F:
    """As `leaf`, for a function that is too short to be worth a call."""
    return _jit(function, _nrt=False, forceinline=True)


@leaf
def clear(vector: Floats) -> None:
    for j in range(len(vector)):
        vector[j] = 0.0
