"""What random slopes add to effects."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.traversal.clusters import Polynomial
from bayessem.spec.traversal.moments import propagate, reduced_form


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
