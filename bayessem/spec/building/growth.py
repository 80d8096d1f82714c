"""Factor means in a multilevel model. The data show one mean for each indicator, however many levels it has."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.table import Block, Parameter


def without_repeated_means(rows: Sequence[Parameter], blocks: Sequence[Block]) -> list[Parameter]:
    """Fix at 0 a factor's unwritten mean, if the free means of a higher level can move its indicators as it does."""
    free_means = [row for row in rows if row.kind == "means" and row.fixed is None]
    repeated = set()
    for mean in free_means if blocks[0].level else ():
        block = blocks[mean.block]
        higher = [row for row in free_means if row.block > mean.block and blocks[row.block].group == block.group]
        if mean.span is None and higher:
            patterns = np.array([_loading_pattern(row, rows, block.observed) for row in (*higher, mean)])
            if patterns[-1].any() and np.linalg.matrix_rank(patterns) == np.linalg.matrix_rank(patterns[:-1]):
                repeated.add(mean.name)
    return [replace(row, fixed=0.0) if row.name in repeated else row for row in rows]


def _loading_pattern(mean: Parameter, rows: Sequence[Parameter], indicators: Sequence[str]) -> Floats:
    """Return a factor's total loading on each indicator.

    A free loading takes an arbitrary value that depends on its place alone, and so is the same at each level.
    """
    loadings = [row for row in rows if row.block == mean.block and row.op == "=~" and row.is_path]

    def pattern_of(name: str, above: frozenset[str]) -> Floats:
        total = np.array([float(name == indicator) for indicator in indicators])
        direct = (row for row in loadings if row.lhs == name and row.rhs not in above)
        for place, row in enumerate(direct):
            value = np.sqrt(place + np.pi) if row.fixed is None else row.fixed
            total += value * pattern_of(row.rhs, above | {name})
        return total

    return pattern_of(mean.lhs, frozenset())
