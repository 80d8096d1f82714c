"""Items that each load on one of at most two factors, laid out for the quadrature kernel."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.data.sample import Cases
from bayessem.kernels.parts import Part, part_of
from bayessem.kernels.program import sqrt
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.generalized.grid import grid
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Implied

MAX_GRID_ITEMS = 100  # more would let a pattern's probability underflow


def simple_structure(table: Table, number: int, generic: Implied) -> dict[str, list[tuple[str, int]]]:
    """Return each factor's items and their loadings' rows, or nothing if the model has another shape."""
    block = table.blocks[number]
    paths = [(row, p) for row, p in table.paths if p.block == number and {p.lhs, p.rhs} & set(block.observed)]
    covaries = any(
        p.block == number and p.fixed != 0 and {p.lhs, p.rhs} & set(block.observed)
        for _, p in table.of_kind("covariances")
    )
    factors: dict[str, list[tuple[str, int]]] = {}
    for row, path in paths:
        factors.setdefault(path.source.name, []).append((path.target.name, row))
    simple = (
        not (block.covariates or covaries)
        and sorted(path.target.name for _, path in paths) == sorted(block.observed)
        and all(name in table.categories for name in block.observed)
        and len({table.outcomes[name].family for name in block.observed}) == 1
        and all(table.constants.get(table.variance_rows[Node(number, name)]) != 0 for name in block.observed)
        and len(block.observed) <= MAX_GRID_ITEMS
        and len(factors) <= 2
        and all(name in block.latents for name in factors)
    )
    return factors if simple and np.linalg.eigvalsh(generic.cov_rows(list(factors)))[0] > 1e-9 else {}


def grid_part(table: Table, number: int, factors: dict[str, list[tuple[str, int]]], cases: Cases) -> Part:
    """The moments are the factors' correlation, then each item's slope and thresholds in residual SDs.

    The sizes are whether the link is logit, the counts of items on each side and of the second side's distinct answers,
    each item's number of thresholds, where the patterns end that have each of those answers, those answers, and each
    pattern's first side. The data are the patterns' counts.
    """
    link = table.outcomes[table.blocks[number].observed[0]].family
    answers, answer_of_case = cases.distinct()
    lines = {factor: _lines(table, [name for name, _ in items], answers) for factor, items in factors.items()}
    factors = dict(sorted(factors.items(), key=lambda item: -len(np.unique(lines[item[0]], axis=0))))
    first, second = [*(lines[factor] for factor in factors), np.empty((answers.n, 0), dtype=int)][:2]
    distinct, which = np.unique(second, axis=0, return_inverse=True)
    patterns, kinds = np.unique(np.column_stack([which, first]), axis=0, return_inverse=True)
    cuts = [len(table.categories[name]) - 1 for items in factors.values() for name, _ in items]

    def moments(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        cov, mean = implied[number].cov, implied[number].mean
        sds = {factor: sqrt(cov[factor][factor]) for factor in factors}
        a, b = [*factors, None][:2]
        result = [cov[a].get(b, 0.0) / (sds[a] * sds[b]) if a and b else 0.0]
        for factor, items in factors.items():
            for name, loading in items:
                weight = FAMILIES[link].scale(values[table.variance_rows[Node(number, name)]])
                centred = [values[row] - mean[name].get(None, 0.0) for row in table.threshold_rows[Node(number, name)]]
                result += [value * weight for value in (values[loading] * sds[factor], *centred)]
        return result

    ends = np.cumsum(np.bincount(patterns[:, 0]))
    layout: list[Any] = [
        link == "logit",
        first.shape[1],
        second.shape[1],
        len(distinct),
        cuts,
        ends,
        distinct,
        patterns[:, 1:],
    ]
    cost = 20 * len(patterns) * first.shape[1] + 600 * len(distinct) * bool(second.size)
    return replace(part_of(grid, moments, layout, [np.bincount(kinds[answer_of_case], cases.weights)]), cost=cost)


def _lines(table: Table, items: Sequence[str], cases: Cases) -> NDArray[np.int64]:
    """Return each answer's place among all of these items' categories. A missing one comes after the last."""
    starts = np.cumsum([0, *(len(table.categories[name]) for name in items)])
    return np.nan_to_num(cases.take(items) + starts[:-1], nan=starts[-1]).astype(np.int64)
