"""The polynomial equations whose solutions are the parameter values that fit a generic point's moments.

Every variable's covariances C and mean weights M are unknowns too, which keeps the degree at three. The model says

    (I - A) C (I - A)' = S,    (I - A) M = [a, G],

and the data give the observed entries of C and M, up to the scale of each ordinal variable.
"""

import random
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import combinations_with_replacement, product
from typing import Any

from flint import fmpq, fmpq_mpoly_ctx

from bayessem.identification.moments import Moment, raw_moment, scaled_node
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Implied, Sparse, implied_moments


def _rational(value: Fraction | int) -> Any:
    return fmpq(value.numerator, value.denominator)


def equations_of(table: Table, moments: Sequence[Moment]) -> list[Any]:
    """Return polynomials that are zero at the solutions. A quantity that must not be zero gets an inverse."""
    names = [(*block.latents, *block.observed) for block in table.blocks]
    loops = loops_of(table)
    count = len(table.independent) + 2 * len(table.threshold_rows) + len(loops)
    for variables, block in zip(names, table.blocks, strict=True):
        count += len(variables) * (len(variables) + 1) // 2 + len(variables) * (len(block.covariates) + 1)
    context = fmpq_mpoly_ctx.get(("x", count), "degrevlex")
    unknowns, one = iter(context.gens()), context.constant(1)
    scales = {node: next(unknowns) for node in table.threshold_rows}
    equations = [scale * next(unknowns) - 1 for scale in scales.values()]
    inverses = [next(unknowns) for _ in loops]
    paths_first = sorted(table.independent, key=lambda row: not table.parameters[row].is_path)
    values = table.complete({row: next(unknowns) for row in paths_first}, lambda value: one * _rational(value))
    implied = [_unknown_moments(names[k], block.covariates, unknowns) for k, block in enumerate(table.blocks)]

    weights, right_sides = _matrices(table, values, one)
    for number, block in enumerate(table.blocks):
        cov, mean = implied[number].cov, implied[number].mean
        for a, b in combinations_with_replacement(names[number], 2):
            left, right = weights[Node(number, a)], weights[Node(number, b)]
            total = sum(v * w * cov[i][j] for i, v in left.items() for j, w in right.items())
            equations.append(total - right_sides.get((Node(number, a), b), 0))
        for name, key in product(names[number], (None, *block.covariates)):
            total = sum(w * mean[i][key] for i, w in weights[Node(number, name)].items())
            equations.append(total - right_sides.get((Node(number, name), key), 0))
    for loop, inverse in zip(loops, inverses, strict=True):
        equations.append(inverse * determinant([[weights[a].get(b.name, 0 * one) for b in loop] for a in loop]) - 1)

    rng = random.Random(0)
    truth = table.complete({row: fmpq(rng.randrange(2, 200)) for row in table.independent}, _rational)
    true_moments = implied_moments(table, truth)
    for moment in (*moments, *(Moment("covariance", node, node.name) for node in scales)):
        first, second = (scaled_node(table, moment.node.block, name) for name in (moment.node.name, moment.other))
        scale = scales.get(first, one) * scales.get(second, one)
        target = raw_moment(table, moment, truth, true_moments, _rational)
        equations.append(raw_moment(table, moment, values, implied, _rational) - scale * target)
    return equations


def _unknown_moments(names: Sequence[str], covariates: Sequence[str], unknowns: Iterator[Any]) -> Implied:
    """Return C and M, with a new unknown in each entry."""
    cov: dict[str, dict[str, Any]] = {name: {} for name in names}
    for a, b in combinations_with_replacement(names, 2):
        cov[a][b] = cov[b][a] = next(unknowns)
    return Implied(cov, {name: {key: next(unknowns) for key in (None, *covariates)} for name in names})


def _matrices(table: Table, values: Sequence[Any], one: Any) -> tuple[dict[Node, Sparse], Sparse]:
    """Return the rows of I - A, and the entries of S, a and G by a variable and a column."""
    weights: dict[Node, Sparse] = {node: {node.name: one} for node in table.variance_rows}
    right_sides: Sparse = {}
    for row, p in enumerate(table.parameters):
        if p.is_path and p.source in weights:
            weights[p.target][p.source.name] = weights[p.target].get(p.source.name, 0) - values[row]
        elif p.op == "~":
            right_sides[p.target, p.source.name] = values[row]
        elif p.op in ("~1", "~~"):
            right_sides[p.target, p.rhs or None] = right_sides[Node(p.block, p.rhs), p.lhs] = values[row]
    return weights, right_sides


def determinant(matrix: list[list[Any]]) -> Any:
    """Bareiss's elimination. The diagonal starts with 1s, so no pivot is zero."""
    previous = 1
    while len(matrix) > 1:
        (pivot, *top), *lower_rows = matrix
        matrix = []
        for first, *rest in lower_rows:
            matrix.append([(pivot * entry - first * above) / previous for entry, above in zip(rest, top, strict=True)])
        previous = pivot
    return matrix[0][0]
