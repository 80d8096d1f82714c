"""What is identified instead: the simplest functions of the unidentified parameters that the moments determine."""

from collections.abc import Iterator, Sequence
from fractions import Fraction
from math import lcm
from typing import Any

from bayessem.identification import finite_field
from bayessem.identification.formulas import Formula, product_text
from bayessem.identification.moments import observable_moments, raw_moment
from bayessem.identification.null_space import NullSpace, duals_along, evaluated, unrelated
from bayessem.spec.traversal.moments import implied_moments
from bayessem.syntax.expressions import parse_expression

LONGEST = 160  # characters; a longer formula explains nothing
MOST_POINTS = 12
MOST_CANDIDATES = 400


def identified_functions(null_space: NullSpace) -> list[str]:
    """Return independent functions, shortest first. Where none is short, the list determines less than the data do."""
    table = null_space.table
    rows = sorted({row for direction in null_space.directions for row in direction})
    if not rows or any(map(table.is_rotated, rows)):
        return []
    candidates = dict.fromkeys(filter(None, [*_products_and_sums(null_space), *_moments(null_space, rows)]))
    own = duals_along(table, null_space.point, [{row: finite_field.element(1)} for row in rows])
    chosen: list[str] = []
    gradients: list[Any] = []
    for text in sorted(candidates, key=lambda text: sum(map(text.count, "*/+^-")))[:MOST_CANDIDATES]:
        if len(chosen) == len(rows) - len(null_space.directions):
            break
        if len(text) <= LONGEST and null_space.determines(expression := parse_expression(text)):
            gradient = evaluated(table, expression, own)[0].slope.coeffs()
            if finite_field.rank([*gradients, gradient], len(rows)) > len(gradients):
                chosen.append(text)
                gradients.append(gradient)
    return chosen


def _products_and_sums(null_space: NullSpace) -> Iterator[str]:
    """Solve for the exponents of products, and the weights of sums, that stand still at several points at once."""
    table = null_space.table
    groups = [sorted({row for direction in group for row in direction}) for group in unrelated(null_space.directions)]
    count = min(max(map(len, groups)) + 1, MOST_POINTS)
    points = [null_space, *(NullSpace(table, null_space.moments, seed) for seed in range(1, count))]
    for rows in groups:
        names = [table.spelled(row) for row in rows]
        moves = [
            ([d.get(row, 0) for row in rows], [at.point[row] for row in rows]) for at in points for d in at.directions
        ]
        for weights in _small_solutions([[a / b for a, b in zip(*move, strict=True)] for move in moves], len(rows)):
            scale = lcm(*(weight.denominator for weight in weights))
            powers = [int(weight * scale) for weight in weights]
            sign = 1 if sum(powers) >= 0 else -1
            yield product_text({name: sign * power for name, power in zip(names, powers, strict=True) if power})
        for weights in _small_solutions([move for move, _ in moves], len(rows)):
            yield str(Formula({(name,): weight for name, weight in zip(names, weights, strict=True)}))


def _small_solutions(conditions: Sequence[Sequence[Any]], width: int) -> Iterator[list[Fraction]]:
    for vector in finite_field.null_space(conditions, width):
        fractions = [small for entry in vector if (small := finite_field.as_fraction(entry, 1000)) is not None]
        if len(fractions) == width:
            yield fractions


def _moments(null_space: NullSpace, rows: Sequence[int]) -> Iterator[str]:
    """Yield the implied moments, of latent variables too, without their parts that are identified anyway."""
    table = null_space.table
    if table.nonlinear_rows or table.classes:
        return
    values = table.complete({row: Formula.of(table.spelled(row)) for row in table.independent}, Formula.of)
    for row, path in table.slopes:  # the model of a typical cluster
        values[row] = sum(values[table.intercept_rows[part]] for part in table.rv_parts(path))
    implied = implied_moments(table.given_slopes, values)
    linear = [moment for moment in null_space.moments if not moment.witness] or observable_moments(table)
    latent = [
        own.cov[a].get(b, 0)
        for block, own in zip(table.blocks, implied, strict=True)
        for a in block.latents
        for b in block.latents
    ]
    known = {table.spelled(row) for row in table.independent if row not in rows}
    for moment in (*latent, *(raw_moment(table, moment, values, implied, Formula.of) for moment in linear)):
        yield str(Formula.of(moment).essence(known))
