"""A moderated block as a recursion, in any arithmetic.

Each variable, in causal order, is mean + exp(log SD) * (shared + innovation). The innovations are independent normals,
and `shared` is the regression of the residual on earlier ones. A feedback loop is solved first, which leaves its
variables with correlated residuals. Simulation, the PyMC model, the kernel and the moments all follow this recursion.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from bayessem.spec.linear import exact
from bayessem.spec.moderation import causes_in
from bayessem.spec.moments import Sparse, reduced_form
from bayessem.spec.paths import loops_in_order
from bayessem.spec.table import Node, Table
from bayessem.syntax.moderation import log_sd


class Step(NamedTuple):
    name: str
    mean: Any
    log_sd: Any | None
    shared: Any
    variance: Any | None  # the innovation's; None where it is fixed at 0


type Settle = Callable[[Step], tuple[Any, Any]]  # returns the variable's value and its innovation


@dataclass(frozen=True)
class Recursion:
    table: Table
    number: int  # of the block

    @cached_property
    def causes(self) -> dict[str, list[str]]:
        return causes_in(self.table, self.number)

    @cached_property
    def _loops(self) -> list[list[str]]:
        covariates = self.table.blocks[self.number].covariates
        return [loop for loop in loops_in_order(self.causes) if loop[0] not in covariates]

    @cached_property
    def _covariances(self) -> dict[tuple[str, str], int]:
        """The rows of the residuals' variances and covariances that are not zero, by both orders of the pair."""
        rows = self.table.of_kind("variances", "covariances")
        own = [(row, p) for row, p in rows if p.block == self.number and self.table.constants.get(row) != 0]
        return {pair: row for row, p in own for pair in ((p.lhs, p.rhs), (p.rhs, p.lhs))}

    @cached_property
    def linked(self) -> set[str]:
        """The variables that affect another, or whose residuals covary."""
        causes = {cause for own in self.causes.values() for cause in own}
        return causes | {first for first, second in self._covariances if first != second}

    def has_residual(self, name: str) -> bool:
        return (name, name) in self._covariances

    def run(self, values: Any, covariates: Mapping[str, Any], one: Any, settle: Settle) -> dict[str, Any]:
        """Return the value of each variable, product and log SD. These are in the arithmetic of `one`."""
        table, known = self.table, dict(covariates)
        innovations: dict[str, Any] = {}
        earlier: dict[str, tuple[Sparse, Sparse, Any]] = {}  # each one's mix of residuals, regression and variance
        for loop in self._loops:
            if loop[0] in table.blocks[self.number].products:
                first, second = table.products[loop[0]]
                known[loop[0]] = known[first] * known[second]
                continue
            inputs, inside = dict[str, Any](), {name: dict[str, Any]() for name in loop}
            for node in (Node(self.number, name) for name in loop):
                row = table.intercept_rows.get(node)
                inputs[node.name] = one * (0 if row is None else values[row])
                for row, (_, source) in ((row, path.source) for row, path in table.paths_to[node]):
                    if source in loop:
                        inside[node.name][source] = values[row] + inside[node.name].get(source, 0)
                    elif node not in table.variance_rows and source in table.spread_origins:
                        top, bottom = exact(table.spread_origins[source]).as_integer_ratio()
                        distance = known[source] * bottom - one * top  # whole numbers suit every arithmetic
                        inputs[node.name] = inputs[node.name] + distance * (values[row] / bottom)
                    else:
                        inputs[node.name] = inputs[node.name] + known[source] * values[row]
            if node not in table.variance_rows:
                known[node.name] = inputs[node.name]
                continue
            for name, (_, mix) in reduced_form(inside).items():
                weights, variance = self._regression(values, mix, earlier)
                mean = sum((inputs[other] * weight for other, weight in mix.items()), one * 0)
                shared = sum((innovations[other] * weight for other, weight in weights.items()), one * 0)
                known[name], innovations[name] = settle(Step(name, mean, known.get(log_sd(name)), shared, variance))
                if variance is not None:
                    earlier[name] = mix, weights, variance
        return known

    def _regression(
        self, values: Any, mix: Sparse, earlier: Mapping[str, tuple[Sparse, Sparse, Any]]
    ) -> tuple[Sparse, Any | None]:
        """Return one more row of the residuals' LDL factorization."""

        def covariance(other: Sparse) -> list[Any]:
            pairs = ((a, b) for a in mix for b in other if (a, b) in self._covariances)
            return [values[self._covariances[a, b]] * (mix[a] * other[b]) for a, b in pairs]

        if not (own := covariance(mix)):
            return {}, None
        weights: Sparse = {}
        for name, (other, theirs, variance) in earlier.items():
            terms = [-weights[k] * weight * earlier[k][2] for k, weight in theirs.items() if k in weights]
            if terms := covariance(other) + terms:
                weights[name] = sum(terms) / variance
        return weights, sum(own) - sum(weight * weight * earlier[name][2] for name, weight in weights.items())
