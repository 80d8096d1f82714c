"""The three networks of a series (Epskamp, Waldorp, Mõttus and Borsboom 2018). Their nodes are the lagged paths' ends.

- Temporal: the standardized regression of each node on the past, which includes routes within the later occasion.
- Contemporaneous: the partial correlations of what the past and the covariates leave unexplained.
- Between persons: the partial correlations of the persons' means.

With K the inverse of a covariance matrix, a partial correlation is -K_ij / sqrt(K_ii K_jj). The first two networks are
worked out in each person, and then averaged. In continuous time, they are those of the median interval.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.derived.within_persons import Occasions
from bayessem.posterior.quantities import Interval
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.moments import reduced_form
from bayessem.syntax.statements import Lag

TEMPORAL, CONTEMPORANEOUS, BETWEEN = "temporal", "contemporaneous", "between"
ZERO = 1e-9  # an edge that is smaller in every draw is one that the model rules out


class Edge(NamedTuple):
    network: str
    source: str
    target: str
    lag: int  # in steps
    group: str | None
    term: str  # as a model's text would have it

    @property
    def name(self) -> str:
        return f"{self.term}{'' if self.group is None else f'[{self.group}]'}: {self.network}"


def networks(derived: Derivations, interval: Interval) -> pd.DataFrame:
    """Return a row for each edge that the model allows."""
    estimates = derived.estimates(_named_edges, ())
    draws = estimates.quantities.draws
    edges = [edge for edge, _ in _edges(derived.solution) if not _is_ruled_out(draws[edge.name])]
    about = pd.DataFrame(edges, [edge.name for edge in edges], Edge._fields).drop(columns="term").dropna(axis=1)
    return estimates.summary(interval).loc[about.index].rename_axis("name").join(about)


def _is_ruled_out(draws: Floats) -> bool:
    defined = draws[~np.isnan(draws)]
    return bool(len(defined) and (np.abs(defined) < ZERO).all())


def _named_edges(solution: Solution) -> dict[str, Any]:
    return solution.over_persons({edge.name: value for edge, value in _edges(solution)})


def _edges(solution: Solution) -> Iterator[tuple[Edge, Any]]:
    table = solution.table
    for block, occasions in solution.occasions.items():
        group = table.blocks[block].group
        for lag, target, value in _temporal(solution.by_person, occasions):
            term = f"{target}~{lag.written(lag.variable)}"
            yield Edge(TEMPORAL, lag.variable, target, max(lag.steps, 1), group, term), value
        for first, second, value in _partial_correlations(solution, occasions.nodes, occasions.unexplained_terms):
            yield (
                Edge(CONTEMPORANEOUS, first, second, 0, group, f"{first}~~{second}"),
                occasions.of_stable_persons(value),
            )
        for persons in table.levels_of(block)[1:2]:
            for first, second, value in _between(solution, persons, occasions.nodes):
                yield Edge(BETWEEN, first, second, 0, group, f"{first}~~{second}"), value


def _temporal(by_person: Solution, occasions: Occasions) -> Iterator[tuple[Lag, str, Any]]:
    lags = occasions.recursion.lags
    for place, name in enumerate(occasions.nodes):
        weights = occasions.transition.carry[place] if occasions.is_continuous else occasions.weights_on_state(name)
        for lag, weight in zip(lags, weights, strict=True):
            ends = occasions.node(occasions.entry(name)), occasions.node(lag.name)
            yield lag, name, by_person.in_sds(weight, *ends)


def _between(solution: Solution, block: int, nodes: Sequence[str]) -> Iterator[tuple[str, str, Any]]:
    """A factor has no mean of its own in each person. The factors between persons then stand for those within."""
    table = solution.table
    names = [name for name in nodes if Node(block, name) in table.variance_rows]
    if len(names) < len(nodes):
        names += [name for name in table.blocks[block].latents if name not in (*names, *table.random_effects(block))]
    return _partial_correlations(solution, names, lambda first, second: solution.cov_terms(block, first, second))


def _partial_correlations(
    solution: Solution, names: Sequence[str], terms: Callable[[str, str], list[Any]]
) -> Iterator[tuple[str, str, Any]]:
    """Solving the equations x = (I - D⁻¹S) x + e, where D is the diagonal of S, gives x = K D e."""
    variances = {name: sum(addends) for name in names if (addends := terms(name, name))}
    paths = {
        name: {
            other: sum(terms(name, other)) * -1 / variance
            for other in variances
            if other != name and terms(name, other)
        }
        for name, variance in variances.items()
    }
    solved = {name: equation.inputs for name, equation in reduced_form(paths).items()}
    roots = {name: solution.arithmetic.root(solved[name][name] / variances[name]) for name in variances}
    for first, second in combinations(variances, 2):
        if second in solved[first]:
            yield first, second, solved[first][second] / variances[second] * -1 / roots[first] / roots[second]
