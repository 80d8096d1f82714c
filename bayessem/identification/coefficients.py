"""What the data show of a model with random slopes.

Each cluster has its own intercepts, weights on the covariates, and covariances within it. These coefficients count as
observed variables of the higher levels. They are taken to first order in the random effects, which is exact for
slopes of covariates, and otherwise gives the rank that holds while the slopes' variances are small.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.clusters import Cluster, Polynomial
from bayessem.spec.traversal.moments import Implied, implied_moments


def _coefficients(cluster: Cluster) -> dict[tuple[str, str | None], Polynomial]:
    """Return those that a slope may reach, by their outcome and a covariate, another outcome, or None."""
    table, number, within = cluster.table, cluster.number, cluster.within
    block, children = table.blocks[number], defaultdict(list)
    for p in (p for p in table.parameters if p.is_path and p.block == number):
        children[p.source.name].append(p.target.name)  # at zero too, so that a restricted table has the same names
    targets = [p.target.name for _, p in table.slopes if p.block == number]
    later = {*targets, *(name for target in targets for name in reached(target, children))}
    predictors, found = {p.source.name for _, p in table.slopes}, dict[tuple[str, str | None], Polynomial]()
    for name in (name for name in block.observed if name in later):
        found[name, None] = cluster.intercept(name)
        for key in (*block.covariates, *(other for other in block.observed if (other, None) not in found), name):
            own = Polynomial.of((within.mean if key in block.covariates else within.cov)[name].get(key, 0))
            if own.varies or key in predictors.intersection(block.covariates):
                found[name, key] = own
    return found


def name_of(outcome: str, key: str | None) -> str:
    return f"{outcome}~{'1' if key is None else f' {key}'}"


def first_blocks(table: Table) -> list[int]:
    return sorted({p.block for _, p in table.slopes})


def coefficients_of(table: Table, number: int) -> dict[tuple[str, str | None], set[str]]:
    """Return each coefficient of a group, with the names of the random effects in it."""
    found = _coefficients(Cluster(table, number, generic_values(table), lambda _: 1.0))
    return {key: {node.name for monomial in own.terms for node in monomial} for key, own in found.items()}


def coefficient_units(table: Table, units: Mapping[Node, float]) -> Iterator[tuple[Node, float]]:
    for number in first_blocks(table):
        for (name, key), up in product(coefficients_of(table, number), range(1, table.depth)):
            power = -1 if key in table.blocks[number].covariates else 1
            size = units[Node(number, name)] * (1.0 if key is None else units[Node(number, key)] ** power)
            yield Node(number + up, name_of(name, key)), size


def with_coefficients(table: Table, values: Sequence[Any]) -> list[Implied]:
    """Return the implied moments, with level 1 at the slopes' intercepts and the coefficients at the higher levels."""
    implied = implied_moments(table, values)
    for number in first_blocks(table):
        cluster = Cluster(table, number, values, lambda node: implied[node.block].mean[node.name].get(None, 0))
        coefficients, within = _coefficients(cluster), cluster.within
        mean = {name: {key: Polynomial.of(x)[()] for key, x in line.items()} for name, line in within.mean.items()}
        cov = {name: {key: Polynomial.of(x)[()] for key, x in line.items()} for name, line in within.cov.items()}
        for name in (name for name, key in coefficients if key is None):
            mean[name][None] = (coefficients[name, None] - cluster.above(name))[()]
        implied[number] = Implied(cov, mean)
        for upper in range(number + 1, number + table.depth):
            lines = {
                name_of(*key): {
                    own[0].name: x for own, x in polynomial.terms.items() if [upper] == [n.block for n in own]
                }
                for key, polynomial in coefficients.items()
            }
            implied[upper] = _extended(implied[upper], lines)
    return implied


def _extended(implied: Implied, lines: Mapping[str, Mapping[str, Any]]) -> Implied:
    """Add linear combinations of a block's variables."""
    cov = defaultdict(dict, {name: dict(line) for name, line in implied.cov.items()})
    mean: dict[str, Any] = defaultdict(dict, implied.mean)  # a coefficient that does not vary has no entries

    def combined(weights: Mapping[str, Any], rows: Mapping[str, Mapping[Any, Any]]) -> dict[Any, Any]:
        keys = dict.fromkeys(key for name in weights for key in rows[name])
        return {key: sum(rows[name][key] * w for name, w in weights.items() if key in rows[name]) for key in keys}

    for name, weights in lines.items():
        mean[name], cov[name] = combined(weights, mean), combined(weights, cov)
        for other, value in list(cov[name].items()):
            cov[other][name] = value
        cov[name][name] = sum(cov[name][other] * w for other, w in weights.items() if other in cov[name])
    return replace(implied, cov=cov, mean=mean)
