"""The functions of the expression language, on arrays."""

from collections.abc import Callable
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
