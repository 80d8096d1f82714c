"""The classes' shares where membership has predictors: each one's probability, averaged over the sample."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.functions import functions_among

CLASS = "class"
_ROWS_AT_ONCE, _SETS_AT_ONCE = 250, 50  # which keep the arrays in the processor's cache


def share_name(number: int) -> str:
    return f"share[{number + 1}]"


@dataclass(frozen=True)
class Membership:
    """`rows` has each class's coefficients on the columns of `design`, whose distinct rows have these `weights`."""

    rows: Sequence[Sequence[int]]
    design: Floats
    weights: Floats

    @property
    def names(self) -> list[str]:
        return list(map(share_name, range(len(self.rows))))

    def shares(self, value_of: Callable[[int], Any]) -> dict[str, Any]:
        """Return nothing in an arithmetic that has no arrays. A share's own definition then stands in."""

        def as_array(row: int) -> Any:
            value = value_of(row)
            return np.asarray(value) if isinstance(value, float) else value

        by_class = [list(map(as_array, rows)) for rows in self.rows[:-1]]  # the last class's are all 0
        if not all(hasattr(value, "ndim") for coefficients in by_class for value in coefficients):
            return {}
        if all(isinstance(value, np.ndarray | np.floating) for coefficients in by_class for value in coefficients):
            return dict(zip(self.names, self._of_distinct(by_class), strict=True))
        return dict(zip(self.names, self._mean_probabilities(by_class), strict=True))

    def _of_distinct(self, by_class: list[list[Floats]]) -> Floats:
        """Take each distinct set of coefficients once. In a difference quotient, most parameters move none of them."""
        flat = np.array(np.broadcast_arrays(*(value for coefficients in by_class for value in coefficients)))
        distinct, which = np.unique(flat.reshape(len(flat), -1), axis=1, return_inverse=True)
        batches = np.array_split(distinct, 1 + distinct.shape[1] // _SETS_AT_ONCE, axis=1)
        shares = np.hstack([self._mean_probabilities(np.split(batch, len(by_class))) for batch in batches])
        return shares[:, which.reshape(flat.shape[1:])]

    def _mean_probabilities(self, by_class: Sequence[Any]) -> list[Any]:
        exp = functions_among(intercept for intercept, *_ in by_class)["exp"]
        totals: list[Any] = [0.0] * len(self.rows)
        for start in range(0, len(self.design), _ROWS_AT_ONCE):
            design, weights = (array[start : start + _ROWS_AT_ONCE] for array in (self.design, self.weights))
            logits: list[Any] = []
            for coefficients in by_class:
                logits.append(sum(value[..., None] * x for value, x in zip(coefficients, design.T, strict=True)))
            odds = [*(exp(logit.clip(-300, 300)) for logit in logits), 1.0]
            scale = weights / sum(odds)
            totals = [total + (class_odds * scale).sum(axis=-1) for total, class_odds in zip(totals, odds, strict=True)]
        return totals
