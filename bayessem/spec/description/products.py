"""The algebra of a product of variables, such as `x:w:z` or `x:x:x`.

A shift of each part by a constant gives a term for each subset S of the parts:

    prod_i (x_i + c_i) = sum_S prod_{i in S} x_i prod_{i not in S} c_i.

The terms of one part are the product rule for a derivative. A part that is repeated counts each time.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

type Parts = tuple[str, ...]


def each_with_others(parts: Sequence[str]) -> Iterator[tuple[str, Parts]]:
    """Yield each part, with those that multiply it."""
    for place, part in enumerate(parts):
        yield part, (*parts[:place], *parts[place + 1 :])


def multipliers_of(term: Sequence[str], parts: Sequence[str]) -> Iterator[Parts]:
    """Yield the remaining parts, for each way in which a product holds a term of lower order."""
    if len(term) >= len(parts):
        return
    for places in combinations(range(len(parts)), len(term)):
        if sorted(parts[place] for place in places) == sorted(term):
            yield tuple(part for place, part in enumerate(parts) if place not in places)
