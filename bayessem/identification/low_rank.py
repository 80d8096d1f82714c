"""Error variances that follow because the factors' part of the covariances has a low rank.

If rows R and a, with columns S and b, have no more rank than R with S, then the entry of a and b follows from the
others (Anderson and Rubin 1956).
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

from bayessem.identification import finite_field

type Common = Mapping[str, Mapping[str, Any]]
type IsKnown = Callable[[str, str], bool]

TRIES = 6  # for each entry
FRUITLESS_WORK = 1500  # variables times tries, after which the search ends


def follows(common: Common, a: str, b: str, rows: Sequence[str], columns: Sequence[str], is_known: IsKnown) -> bool:
    def rank(left: Sequence[str], right: Sequence[str]) -> int:
        return finite_field.rank([[common[i][j] for j in right] for i in left], len(right))

    return (
        all(is_known(a, s) for s in columns)
        and all(is_known(r, b) for r in rows)
        and rank([a, *rows], [b, *columns]) == rank(rows, columns)
    )


def completions(common: Common, is_known: IsKnown) -> Iterator[tuple[str, str]]:
    """Yield the entries that follow from two sets of variables that each measure the factors."""
    names, rng = list(common), random.Random(0)
    unknown = [(a, b) for place, a in enumerate(names) for b in names[place:] if not is_known(a, b)]
    matrix = [list(common[name].values()) for name in names]
    basis = [names[place] for place in finite_field.independent_rows(matrix)]

    def spanning(offers: Sequence[str]) -> list[str]:
        return [offers[k] for k in finite_field.independent_rows([[common[z][f] for f in basis] for z in offers])]

    fruitless = 0
    for (a, b), _ in product(unknown, range(TRIES)):
        if is_known(a, b):
            continue
        fruitless += len(names)
        if fruitless >= FRUITLESS_WORK:
            return
        order = rng.sample(names, len(names))
        rows = spanning([r for r in order if is_known(r, b)])
        columns = spanning([s for s in order if all(is_known(r, s) for r in (a, *rows))])
        if follows(common, a, b, rows, columns, is_known):
            fruitless = 0
            for pair in unknown:
                if not is_known(*pair) and follows(common, *pair, rows, columns, is_known):
                    yield pair
