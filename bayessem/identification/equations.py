"""The polynomial equations whose solutions are the parameter values that fit a generic point's moments."""

import random
from collections.abc import Sequence
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any

from flint import fmpq, fmpq_mpoly_ctx

from bayessem.identification.moments import Moment, raw_moment, scaled_node
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Implied, implied_moments


def _rational(value: Fraction | int) -> Any:
    return fmpq(value.numerator, value.denominator)


def equations_of(table: Table, moments: Sequence[Moment]) -> list[Any]:
    """Every variable's covariances C and mean weights M are unknowns too, which keeps the degree at three.

    The model says (I - A) C (I - A)' = S and (I - A) M = [a, G], and the data give the observed entries.
    """
    names = [(*block.latents, *block.observed) for block in table.blocks]
    loops = loops_of(table)
    count = len(table.independent) + 2 * len(table.threshold_rows) + len(loops)
    count += sum(
        len(own) * (len(own) + 1) // 2 + len(own) * (len(b.covariates) + 1)
        for own, b in zip(names, table.blocks, strict=True)
    )
    context = fmpq_mpoly_ctx.get(("x", count), "degrevlex")
    unknowns, one = iter(context.gens()), context.constant(1)
    scales = {node: next(unknowns) for node in table.threshold_rows}
    equations = [scale * next(unknowns) - 1 for scale in scales.values()]
    inverses = [next(unknowns) for _ in loops]
    paths_first = sorted(table.independent, key=lambda row: not table.parameters[row].is_path)
    values = table.complete({row: next(unknowns) for row in paths_first}, lambda value: one * _rational(value))
    implied = []
    for own, block in zip(names, table.blocks, strict=True):
        cov: dict[str, dict[str, Any]] = {name: {} for name in own}
        for a, b in combinations_with_replacement(own, 2):
            cov[a][b] = cov[b][a] = next(unknowns)
        implied.append(Implied(cov, {name: {key: next(unknowns) for key in (None, *block.covariates)} for name in own}))

    weights: dict[Node, dict[str, Any]] = {node: {node.name: one} for node in table.variance_rows}  # the rows of I - A
    given: dict[tuple[Node, str | None], Any] = {}
    for row, p in enumerate(table.parameters):
        if p.is_path and p.source in weights:
            weights[p.target][p.source.name] = weights[p.target].get(p.source.name, 0) - values[row]
        elif p.op == "~":
            given[p.target, p.source.name] = values[row]
        elif p.op in ("~1", "~~"):
            given[p.target, p.rhs or None] = given[Node(p.block, p.rhs), p.lhs] = values[row]
    for number, (own, block) in enumerate(zip(names, table.blocks, strict=True)):
        for a, b in combinations_with_replacement(own, 2):
            left, right = weights[Node(number, a)], weights[Node(number, b)]
            total = sum(v * w * implied[number].cov[i][j] for i, v in left.items() for j, w in right.items())
            equations.append(total - given.get((Node(number, a), b), 0))
        for name, key in ((name, key) for name in own for key in (None, *block.covariates)):
            total = sum(w * implied[number].mean[i][key] for i, w in weights[Node(number, name)].items())
            equations.append(total - given.get((Node(number, name), key), 0))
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


def determinant(matrix: list[list[Any]]) -> Any:
    """Bareiss's elimination. The diagonal starts with 1s, so no pivot is zero."""
    previous = 1
    while len(matrix) > 1:
        top = matrix[0]
        matrix, previous = (
            [
                [(top[0] * x - row[0] * y) / previous for x, y in zip(row[1:], top[1:], strict=True)]
                for row in matrix[1:]
            ],
            top[0],
        )
    return matrix[0][0]
