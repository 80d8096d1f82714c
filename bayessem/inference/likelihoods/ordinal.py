"""Ordinal items, alone or beside continuous variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayessem.data.sample import Cases, with_constant
from bayessem.errors import BayesSEMError
from bayessem.inference.likelihoods.parts import Part, by_column, lower_triangle, statistics
from bayessem.inference.program import sqrt
from bayessem.spec.feasibility import generic_values
from bayessem.spec.moments import Implied, implied_moments
from bayessem.spec.table import Node, Table

MAX_GRID_ITEMS = 100  # more would let a pattern's probability underflow
MAX_SAMPLED_ANSWERS = 500_000


def ordinal_parts(table: Table, groups: Sequence[Cases]) -> list[Part]:
    """Integrate by quadrature where every group allows it, and sample otherwise."""
    generic = implied_moments(table, generic_values(table))
    sides = [_simple_structure(table, number, implied) for number, implied in enumerate(generic)]
    if all(sides):
        return [_grid_part(table, number, sides[number], cases) for number, cases in enumerate(groups)]
    parts = [_sequential_part(table, number, cases) for number, cases in enumerate(groups)]
    if (answers := sum(part.statistics.noise for part in parts)) > MAX_SAMPLED_ANSWERS:
        raise BayesSEMError(
            f"This ordinal model needs a sampled value for each of {answers:,} answers, and the limit is "
            f"{MAX_SAMPLED_ANSWERS:,}. Fit fewer rows, or at most two factors with no covariates or cross-loadings."
        )
    return parts


def _simple_structure(table: Table, number: int, generic: Implied) -> dict[str, list[tuple[str, int]]]:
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
        and all(table.constants.get(table.variance_rows[Node(number, name)]) != 0 for name in block.observed)
        and len(block.observed) <= MAX_GRID_ITEMS
        and len(factors) <= 2
        and all(name in block.latents for name in factors)
    )
    return factors if simple and np.linalg.eigvalsh(generic.cov_rows(list(factors)))[0] > 1e-9 else {}


def _grid_part(table: Table, number: int, factors: dict[str, list[tuple[str, int]]], cases: Cases) -> Part:
    """The moments are the factors' correlation, then each item's slope and thresholds in residual SDs.

    The sizes are the counts of items and of distinct answers on each side and of whole patterns, each item's number of
    thresholds, each side's answers as lines of the table of categories (-1 for a gap), and each pattern's two answers.
    """
    sides = [[name for name, _ in items] for items in factors.values()] + [[]] * (2 - len(factors))
    cuts = [len(table.categories[name]) - 1 for side in sides for name in side]
    answers = cases.take([name for side in sides for name in side])
    lines = np.nan_to_num(answers + np.cumsum([0, *np.add(cuts, 1)[:-1]]), nan=-1).astype(int)
    (first, in_first), (second, in_second) = (
        np.unique(half, axis=0, return_inverse=True) for half in np.split(lines, [len(sides[0])], axis=1)
    )
    pairs, counts = np.unique(np.column_stack([in_first, in_second]), axis=0, return_counts=True)

    def moments(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        cov, mean = implied[number].cov, implied[number].mean
        sds = {factor: sqrt(cov[factor][factor]) for factor in factors}
        a, b = [*factors, None][:2]
        result = [cov[a].get(b, 0.0) / (sds[a] * sds[b]) if a and b else 0.0]
        for factor, items in factors.items():
            for name, loading in items:
                weight = 1 / sqrt(values[table.variance_rows[Node(number, name)]])
                centred = [values[row] - mean[name].get(None, 0.0) for row in table.threshold_rows[Node(number, name)]]
                result += [value * weight for value in (values[loading] * sds[factor], *centred)]
        return result

    layout: list[Any] = [*map(len, sides), len(first), len(second), len(pairs), cuts, first, second, pairs]
    return Part(statistics("grid", layout, [counts]), moments)


def _sequential_part(table: Table, number: int, cases: Cases) -> Part:
    """The moments are the covariance's Cholesky factor, the means' weights and the thresholds. Data go by column."""
    block = table.blocks[number]
    names = sorted(
        block.observed, key=lambda name: (name in table.categories, np.isnan(cases.take([name])).sum(), name)
    )
    cuts = [len(table.threshold_rows.get(Node(number, name), ())) for name in names]
    design, outcomes = with_constant(cases.take(block.covariates)), cases.take(names)
    noise = int((np.isnan(outcomes) | (np.array(cuts) > 0))[:, :-1].sum())

    def moments(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        own = implied[number]
        thresholds = [values[row] for name in names for row in table.threshold_rows.get(Node(number, name), ())]
        return (
            lower_triangle(_cholesky(own.cov_rows(names)))
            + by_column(own.mean_rows(names, block.covariates))
            + thresholds
        )

    return Part(
        statistics("sequential", [len(names), design.shape[1], cases.n, cuts], [design.T, outcomes.T], noise), moments
    )


def _cholesky(matrix: Sequence[Sequence[Any]]) -> list[list[Any]]:
    factor: list[list[Any]] = []
    for i, row in enumerate(matrix):
        line: list[Any] = []
        for j in range(i):
            line.append((row[j] - sum(a * b for a, b in zip(line, factor[j], strict=False))) / factor[j][j])
        factor.append([*line, sqrt(row[i] - sum(a * a for a in line))])
    return factor
