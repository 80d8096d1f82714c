"""The right-hand side of each variable's equation, as a sum of products.

    mean of y = sum over its summands of weight * parameter * product of operands.

An intercept has no operand, and a plain path has one. A coefficient that is itself a variable is one more operand,
whether the text writes it as a product `f:g`, as `column("t")` or as `rv("s")`. A log SD has such an equation too, in
which a random log variance is an operand with the weight 1/2. In continuous time a variable's process is an operand
with no parameter.
"""

from dataclasses import dataclass
from fractions import Fraction

from bayessem.spec.description.linear import exact
from bayessem.spec.description.parameters import Operand
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.moderation import log_sd
from bayessem.syntax.statements import Lag

HALF = Fraction(1, 2)


@dataclass(frozen=True, slots=True)
class Summand:
    row: int | None  # of the parameter, if it has one
    operands: tuple[Operand, ...] = ()
    weight: Fraction = Fraction(1)


def summands_of(table: Table, node: Node) -> list[Summand]:
    """Return the equation of a variable, a product or a log SD."""
    if node.name in table.blocks[node.block].products:
        return [Summand(None, operands_of_product(table, node))]
    summands = [Summand(table.intercept_rows[node])] if node in table.intercept_rows else []
    if node.name in table.blocks[node.block].processes:
        summands.append(Summand(None, (Operand(Lag(node.name, steps=0).name),)))
    for row, path in table.paths_to[node]:
        summands.append(Summand(row, (_predictor(table, path),)))
    for _, path in table.slopes:
        if path.multiplier and path.target == node:
            summands.append(Summand(None, (_predictor(table, path), path.multiplier)))
    for row, variance in table.random_variances:
        if variance.multiplier and Node(variance.block, log_sd(variance.lhs)) == node:
            summands.append(Summand(None, (variance.multiplier,), HALF))
            mean = table.mean_log_variances.get(row, {})
            summands += [Summand(term, weight=-HALF * weight) for term, weight in mean.items()]
    return summands


def operands_of_product(table: Table, product: Node) -> tuple[Operand, ...]:
    """Return the parts of a product. Like any path, it takes those of its own level.

    But a product of observed variables that only level 1 names is that of their values, as in a column of the data.
    """
    block = table.blocks[product.block]
    parts = table.multiplicands(product)
    is_of_values = (
        block.level == 1
        and not any(part.name in block.latents for part in parts)
        and table.at_all_levels(product) == [product]
    )
    return tuple(Operand(part.name, above=is_of_values and bool(table.above(part))) for part in parts)


def _predictor(table: Table, path: Parameter) -> Operand:
    """A part within clusters has the mean 0 already, and needs no origin."""
    is_of_log_sd = path.target not in table.variance_rows
    has_mean = path.whole or not table.above(path.source)
    origin = table.spread_origins.get(path.source.name, 0.0) if is_of_log_sd and has_mean else 0.0
    return Operand(path.source.name, above=path.whole, origin=exact(origin))
