"""Direct, indirect and total effects as sums of products of coefficients.

With A the weights of the edges of `links.py`, the direct effects are A and the total ones (I - A)^-1 - I (Bollen 1989,
chapter 8). A random slope is a polynomial in the clusters' innovations, given its predictors. So is then any effect
through it, and its mean over the clusters is reported. For two slopes in a row that is E[a] E[b] + Cov(a, b).
"""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from math import isfinite, prod
from typing import Any

import numpy as np

from bayessem.posterior.derived.dummies import Dummies, Value
from bayessem.posterior.derived.formulas import Solution, parts_that_moderate
from bayessem.posterior.derived.links import Graph, Link
from bayessem.spec.description.paths import is_unstable
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.moments import reduced_form
from bayessem.spec.traversal.polynomials import ONE, Polynomial
from bayessem.spec.traversal.population import Population

type Moderators = Mapping[Node, float]  # the value at which each is held; NaN if it is unknown


class Derivatives:
    """The derivatives of the variables by one another, with the moderators held."""

    def __init__(self, graph: Graph, solution: Solution, moderators: Moderators) -> None:
        self._graph, self._solution, self._moderators = graph, solution, moderators
        self._expectations = Expectations(solution.arithmetic.number)
        self._totals: dict[Node, Mapping[Node, Polynomial]] = {}

    def of(self, link: Link) -> dict[str, Any]:
        """Return a link's effects by kind. Those through a feedback loop are undefined where it is unstable."""
        solution, mean, totals = self._solution, self._expectations.mean, self._totals_from(link.start)
        direct = mean(sum((self._weights[link.start, end] for end in link.ends), Polynomial()))
        total = mean(sum((totals[end] for end in link.ends), Polynomial()))
        for loop in () if solution.arithmetic.for_status else link.loops:
            total = np.where(is_unstable(solution.table, loop, solution.values), np.nan, total)
        effects = {"direct": direct} if link.is_direct else {}
        if link.is_indirect:
            effects["indirect"] = total - direct
        for mediators, routes in link.routes.items():
            products = (prod((self._weights[edge] for edge in pairwise(route)), start=ONE) for route in routes)
            effects[f"via {mediators}"] = mean(sum(products, Polynomial()))
        return effects | {"total": total}

    def mean_slope(self, row: int) -> Any:
        return self._expectations.mean(self._slopes[row])

    @cached_property
    def _weights(self) -> Mapping[tuple[Node, Node], Polynomial]:
        """The sum of the edges from each source to each target."""
        solution, weights = self._solution, defaultdict[tuple[Node, Node], Polynomial](Polynomial)
        for edge in self._graph.edges:
            weight = ONE if edge.row is None else self._slopes.get(edge.row, ONE * solution.values[edge.row])
            for node in edge.moderators:
                weight = weight * solution.constant(self._moderators[node])
            weights[edge.source, edge.target] += weight
        return weights

    def _totals_from(self, source: Node) -> Mapping[Node, Polynomial]:
        """Return one column of (I - A)^-1, one feedback loop at a time."""
        if source not in self._totals:
            graph, weights, totals = self._graph, self._weights, defaultdict[Node, Polynomial](Polynomial)
            for loop in (loop for loop in graph.loops if source in loop or loop[0] in graph.descendants[source]):
                inputs = {node: ONE if node == source else Polynomial() for node in loop}
                inside: dict[Node, dict[Node, Any]] = {node: {} for node in loop}
                for node in loop:
                    for parent in graph.parents[node]:
                        if parent in loop:  # where no slope is random
                            inside[node][parent] = weights[parent, node].constant
                        else:
                            inputs[node] += totals[parent] * weights[parent, node]
                for node, (_, gains) in reduced_form(inside).items():
                    totals[node] = sum((inputs[other] * gain for other, gain in gains.items()), Polynomial())
            self._totals[source] = totals
        return self._totals[source]

    @cached_property
    def _slopes(self) -> dict[int, Polynomial]:
        """Each random slope by its row, given its predictors."""
        solution, table = self._solution, self._solution.table
        populations = {}
        for lowest in dict.fromkeys(table.levels_of(path.block)[0] for _, path in table.slopes):
            higher = solution.traversals[lowest][1:]
            covariates = (
                Node(level.number, name) for level in higher for name in table.blocks[level.number].covariates
            )
            held = dict.fromkeys(covariates, 0) | self._slope_predictors()  # the others cannot reach a slope
            populations[lowest] = Population(higher, solution.projected, {}, self._expectations, held)
        slopes = {
            row: populations[table.levels_of(path.block)[0]].wholes[table.rv_parts(path)[0]]
            for row, path in table.slopes
        }
        within_persons = (row for row, path in table.slopes if path.block in (solution.persons or ()))
        return slopes | {
            row: ONE * (self._expectations.mean(slopes[row]) + solution.departure(row)) for row in within_persons
        }

    def _slope_predictors(self) -> dict[Node, Any]:
        """Return their values. One with several parts takes its value in the highest that predicts a slope."""
        solution, graph, table = self._solution, self._graph, self._solution.table
        held = {node: solution.mean(node) for node in graph.slope_predictors}
        for node in graph.slope_predictors:
            parts = parts_that_moderate(table, node)
            if node == max(held.keys() & parts):
                others = (solution.mean(part) for part in parts if part != node)
                held[node] = solution.constant(self._moderators[node]) - sum(others, solution.constant(0))
        for slope in table.slope_nodes:
            for source in set(graph.parents[slope]) - {*graph.slope_predictors, *table.slope_nodes}:  # a product
                values = (self._moderators[source._replace(name=name)] for name in table.products[source.name])
                held[source] = solution.constant(prod(values))
        return held


def effects(
    links: Sequence[Link], in_sds: bool, moderators: Moderators, solution: Solution, width: Any = 1
) -> dict[str, Any]:
    """Return the effects of a change of each source by `width`. The links are those of one graph."""
    if not links:
        return {}
    solution = solution.by_person if in_sds else solution
    derivatives, named = Derivatives(links[0].graph, solution, moderators), {}
    for link in links:
        for kind, effect in derivatives.of(link).items():
            raw = effect if width == 1 else effect * solution.arithmetic.number(width)
            named[f"{link.name}: {kind}"] = solution.in_sds(raw, link.outcome, link.source) if in_sds else raw
    return solution.over_persons(named)


def moderator_values(graph: Graph, solution: Solution, at: Mapping[str, float]) -> dict[Node, float]:
    """Return each moderator's value: the one given, or else its mean in its group."""
    means = {node: solution.mean_of_sum(parts_that_moderate(graph.table, node)) for node in graph.moderators}
    return {node: float(at.get(node.name, np.mean(mean))) for node, mean in means.items()}


def with_values(moderators: Moderators, setting: Mapping[str, float]) -> dict[Node, float]:
    return {node: setting.get(node.name, value) for node, value in moderators.items()}


def moderators_of(links: Sequence[Link], moderators: Moderators, solution: Solution) -> dict[str, list[Node]]:
    """Return, for each effect, the moderators on which it depends."""
    ones = dict.fromkeys(moderators, 1.0)
    base = effects(links, False, ones, solution) if moderators else {}
    depends_on: dict[str, list[Node]] = {name: [] for name in base}
    for node in moderators:
        for name, moved in effects(links, False, ones | {node: 2.0}, solution).items():
            if not np.allclose(moved, base[name], rtol=1e-9, atol=0, equal_nan=True):
                depends_on[name].append(node)
    return depends_on


def held_in_words(nodes: Sequence[Node], moderators: Moderators, at: Mapping[str, Value], dummies: Dummies) -> str:
    """Say at what values these moderators are held."""
    given = dummies.in_words(at)

    def words(node: Node) -> str:
        if not isfinite(moderators[node]):
            return f"the mean of {node.name} is unknown: give at="
        return given.get(node.name) or dummies.at_mean(node.name, moderators[node])

    return ", ".join(dict.fromkeys(map(words, nodes)))
