"""Random variances of residuals that covary.

With `y ~~ rv("v")*y`, the residual of y is exp((v - m) / 2) times one whose variance is the row `y~~y` = exp(m). Any m
gives the same variance, exp(v), so m is 0 where the residual covaries with nothing. Elsewhere m is the mean of v. The
row `x~~y` is then the covariance at the mean log variances, and the correlation is the same in all clusters.
"""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction
from math import prod

from bayessem.spec.description.linear import exact
from bayessem.spec.description.nonlinear import NonLinear
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.syntax.expressions import parse_expression
from bayessem.syntax.scanner import quote


def with_mean_log_variances(table: Table, means: Mapping[str, float]) -> Table:
    """Let the row of each such variance follow from its log variance's mean, given the columns' `means`."""
    covariances = [p for row, p in table.of_kind("covariances") if table.constants.get(row) != 0]
    covarying = {node for p in covariances for node in (p.source, p.target)}
    parameters, rules, mean_log_variances = list(table.parameters), dict(table.rules), {}
    for row, variance in table.random_variances:
        if variance.target in covarying:
            mean_log_variances[row] = weights = _weights_in_mean(table, variance, means)
            names = {table.parameters[term].name: term for term in weights}
            formula = " + ".join(f"{float(weights[term])!r} * {quote(name)}" for name, term in names.items())
            inputs = {name: table.forms[term] for name, term in names.items()}
            steps = [("", parse_expression(f"exp({formula})"))]
            rules[row] = NonLinear.following(steps, inputs, f"exp(mean of {variance.log_variance})")
            parameters[row] = replace(variance, fixed=None)
    if not mean_log_variances:
        return table
    rules = dict(sorted(rules.items()))
    return replace(table, parameters=tuple(parameters), rules=rules, mean_log_variances=mean_log_variances)


def _weights_in_mean(table: Table, variance: Parameter, means: Mapping[str, float]) -> dict[int, Fraction]:
    """Return each row's weight in a log variance, with observed predictors at their means and latent ones at 0."""

    def mean_of(node: Node) -> float:
        if node.name in table.blocks[node.block].products:
            return prod(mean_of(Node(node.block, part)) for part in table.products[node.name])
        return 0.0 if node in table.latents or table.above(node) else means.get(node.name, 0.0)

    weights = {}
    for part in table.rv_parts(variance):
        weights[table.intercept_rows[part]] = Fraction(1)
        weights |= {row: exact(mean_of(path.source)) for row, path in table.paths_to[part]}
    return {row: weight for row, weight in weights.items() if weight}
