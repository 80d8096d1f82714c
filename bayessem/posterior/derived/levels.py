"""Intraclass correlations, and what random slopes add to effects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayessem.errors import BayesSEMError
from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.clusters import Polynomial
from bayessem.spec.linear import exact
from bayessem.spec.moments import propagate, reduced_form
from bayessem.spec.table import Node, Parameter, Table


def with_intraclass_correlations(table: Table) -> list[Node]:
    """Return the variables of level 1 that have a random intercept."""
    nodes = (node for node in table.variance_rows if table.blocks[node.block].level == 1)
    return [node for node in nodes if len(table.parts_of(node)) > 1 and node.name not in table.products]


def require_levels(table: Table, purpose: str) -> None:
    if not any(map(table.random_effects, range(len(table.blocks)))):
        raise BayesSEMError(
            f"{purpose} needs a variable with a part between clusters. Name it in both 'level:' blocks, as in "
            "'y ~~ y' at level 2."
        )


def intraclass_correlations(solution: Solution) -> dict[str, Any]:
    """Return the share of each variable's variance that lies at each higher level."""
    table, zero, found = solution.table, solution.arithmetic.number(0), {}
    for node in with_intraclass_correlations(table):
        blocks = range(node.block + 1, node.block + table.depth)
        between: dict[int, Any] = {part.block: solution.variances.get(part, zero) for part in table.parts_of(node)[1:]}
        if table.slopes:  # the clusters' means are at the covariates' means, and not where these are 0
            cluster, projection = solution.cluster(node.block), solution.projection
            means = dict(zip(projection.table.blocks[node.block].covariates, projection.means[node.block], strict=True))
            mean = cluster.intercept(node.name)
            for key, weight in (item for item in cluster.within.mean[node.name].items() if item[0] in means):
                mean += weight * solution.arithmetic.number(exact(float(means[str(key)])))
            for block in blocks:
                higher = mean.averaged(solution.between, block)
                if (own := mean - higher).varies:
                    between[block] = (own * own).averaged(solution.between)[()]
                mean = higher
        within: Any = solution.variances.get(node, zero)
        total = sum(between.values(), within)
        for block in sorted(between):
            name = table.name_of(node._replace(block=block))
            found[name] = solution.arithmetic.undefined if node in solution.on_link_scale else between[block] / total
    return found


def cross_level_moderators(table: Table) -> list[Node]:
    """Return the predictors of the random slopes."""
    sources = (path.source for _, path in table.paths if path.target in table.slope_nodes)
    return list(dict.fromkeys(node for node in sources if node not in table.slope_nodes))


def slopes_at(solution: Solution, moderators: Mapping[Node, float]) -> dict[int, Polynomial]:
    """Return each random slope's path, given its predictors, as a polynomial in the slopes' residuals.

    A predictor with parts at several levels takes its value in the highest one that predicts a slope.
    """
    table, values, number = solution.table, solution.values, solution.arithmetic.number
    held = {node: solution.mean(node) for node in cross_level_moderators(table)}
    for node in [node for node in held if node == max(held.keys() & table.parts_of(node))]:
        others = (solution.mean(part) for part in table.parts_of(node) if part != node)
        held[node] = number(exact(moderators[node])) - sum(others, number(0))
    paths: dict[Node, dict[Node, Any]] = {node: {} for node in sorted(table.slope_nodes)}
    inputs = {node: {(node,): 1, (): values[table.intercept_rows[node]]} for node in paths}
    for node in paths:
        for row, path in table.paths_to[node]:
            if path.source in held:
                inputs[node][()] = inputs[node][()] + values[row] * held[path.source]
            else:
                paths[node][path.source] = values[row]
    slopes = propagate(reduced_form(paths), inputs)
    parts = {row: table.parts_of(Node(p.block + 1, str(p.slope))) for row, p in table.slopes}
    return {row: sum((Polynomial(slopes[node]) for node in own), Polynomial({})) for row, own in parts.items()}


def on_average(solution: Solution, effect: Any) -> Any:
    """Average an effect over the slopes' residuals. That of two slopes in a row includes their covariance."""
    table = solution.table

    def cov(first: Node, second: Node) -> Any:
        row = table.rows_by_name.get(f"{first.name}~~{second.name}{table.blocks[first.block].suffix}")
        return 0 if row is None else solution.values[row]

    return solution.arithmetic.number(0) + effect.averaged(cov)[()] if isinstance(effect, Polynomial) else effect


def whole_paths(table: Table) -> Iterator[tuple[Parameter, int]]:
    """Yield a random slope's path again at each higher level where both ends have a part, with the slope's row."""
    for row, path in table.slopes:
        for part in table.parts_of(path.source)[1:]:
            if part._replace(name=path.lhs) in table.parts_of(path.target):
                yield replace(path, block=part.block, fixed=None, slope=None), row


def carried(
    table: Table, values: Sequence[Any], totals: Mapping[Node, Mapping[Node, Any]], source: Node, outcome: Node
) -> tuple[Any, Any]:
    """Return what random slopes add to a direct and a total effect between clusters, as they multiply whole values."""
    direct, total = 0, 0
    for row, path in table.slopes:
        predictor, within = path.source._replace(block=source.block), outcome._replace(block=path.block)
        if predictor in table.parts_of(path.source)[1:] and within in table.parts_of(outcome):
            total += totals[predictor].get(source, 0) * values[row] * totals[within].get(path.target, 0)
            direct += values[row] * int((predictor, within) == (source, path.target))
    return direct, total
