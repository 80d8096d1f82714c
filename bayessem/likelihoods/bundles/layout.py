"""Which items to bundle. `tables.py` describes the table that a kernel fills from this layout."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.likelihoods.bundles.tables import LANES

type Indices = NDArray[np.intp]

LINE_COST = 6  # of filling a line and passing its count back, in uses of a line by a case
MOST_LINES = 256  # of a bundle, so that the tables stay in the processor's cache


class Bundles(NamedTuple):
    pairs: Indices  # (product, 2): the places of its factors
    places: Indices  # (case, bundle): the lines whose product is the case's probability
    first_product: int  # its place, just after the line of ones

    @property
    def table_length(self) -> int:
        return self.first_product + LANES * len(self.pairs)


def bundled(answers: Floats, categories: Sequence[int]) -> Bundles:
    """`answers` is (case, item), counted from 0, with NaN for none. Only the products that occur get a line."""
    starts = np.cumsum([0, *categories])
    no_answer = int(starts[-1])
    columns = list(np.nan_to_num(answers + starts[:-1], nan=no_answer).astype(np.intp).T)
    pairs = np.empty((0, 2), dtype=np.intp)

    def lines_of(bundle: list[Indices]) -> Indices:
        """Multiplying the bundle's halves needs the fewest lines in between."""
        nonlocal pairs
        if len(bundle) == 1:
            return bundle[0]
        half = len(bundle) // 2
        distinct, which = _distinct_pairs(lines_of(bundle[:half]), lines_of(bundle[half:]))
        first_line = no_answer + 1 + len(pairs)
        pairs = np.vstack([pairs, distinct])
        return first_line + which

    lines = []
    while columns:
        size = _cheapest_size(columns)
        lines.append(lines_of(columns[:size]))
        columns = columns[size:]
    places = LANES * np.array(lines, dtype=np.intp).reshape(len(lines), len(answers)).T
    return Bundles(LANES * pairs, places, LANES * (no_answer + 1))


def _cheapest_size(columns: Sequence[Indices]) -> int:
    """Return how many of the first items to bundle, for the least work an item."""
    cases = len(columns[0])
    combinations, cost = columns[0], float(cases)
    for size, column in enumerate(columns[1:], 1):
        distinct, combinations = _distinct_pairs(combinations, column)
        larger_cost = (cases + LINE_COST * len(distinct)) / (size + 1)
        if larger_cost >= cost or len(distinct) > MOST_LINES:
            return size
        cost = larger_cost
    return len(columns)


def _distinct_pairs(left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """Return the pairs of lines that occur, and which of them each case has."""
    base = right.max() + 1
    which, keys = pd.factorize(left * base + right, sort=True)  # by hashing, which is faster than np.unique's sort
    return np.column_stack(np.divmod(keys, base)), which
