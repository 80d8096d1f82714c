"""The functions of the expression language, on arrays and by the kind of number."""

from collections.abc import Callable, Iterable
from functools import singledispatch
from typing import Any

import numpy as np


def _pnorm(values: Any) -> Any:
    from scipy.special import ndtr

    return ndtr(values)


ON_ARRAYS: dict[str, Callable[..., Any]] = {
    "abs": np.abs,
    "exp": np.exp,
    "log": np.log,
    "pnorm": _pnorm,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "^": np.power,
}


@singledispatch
def functions_for(value: Any) -> dict[str, Callable[..., Any]]:
    """Return the functions that suit a value's arithmetic. Each other arithmetic registers its own."""
    return ON_ARRAYS


def functions_among(values: Iterable[Any]) -> dict[str, Callable[..., Any]]:
    return functions_for(next((value for value in values if not isinstance(value, float | int)), 0.0))
