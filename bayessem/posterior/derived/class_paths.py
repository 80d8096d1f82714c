"""The commonest paths through a chain of class variables.

    share of the path (k_1, ..., k_T) = mean over the sample of P(c_1 = k_1, ..., c_T = k_T | x)

There are too many paths to try them all. So the candidates are the likeliest under the mean transition tables, taken as
a Markov chain, and those that never move, which covariates and stayers make commoner than that chain does.
"""

from collections.abc import Sequence

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.classes.network import Classes


def likeliest_paths(start: Floats, tables: Sequence[Floats], count: int) -> list[Classes]:
    """Return those of a Markov chain, the likeliest first. It is enough to carry on so many that end in each class."""
    paths, chances = np.arange(len(start))[:, None], start
    for table in tables:
        extended = chances[:, None] * table[paths[:, -1]]  # (path, next class)
        kept = np.argsort(-extended, axis=0, kind="stable")[:count]
        following = np.broadcast_to(np.arange(table.shape[1]), kept.shape)
        paths = np.column_stack([paths[kept.ravel()], following.ravel()])
        chances = extended[kept, following].ravel()
    return list(map(tuple, paths[np.argsort(-chances, kind="stable")[:count]].tolist()))


def candidate_paths(start: Floats, tables: Sequence[Floats], count: int) -> list[Classes]:
    shared_classes = min(len(start), *(table.shape[1] for table in tables))
    staying = [(number,) * (len(tables) + 1) for number in range(shared_classes)]
    return list(dict.fromkeys([*likeliest_paths(start, tables, count), *staying]))
