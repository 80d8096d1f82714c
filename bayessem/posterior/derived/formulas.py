"""Standardized values, R² and reliability, written once for draws and for the exact test of identification."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from math import prod
from typing import Any

import numpy as np

from bayessem.identification import finite_field
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.layout import draw_batches
from bayessem.likelihoods.projection import Projection
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Quantities
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.functions import ON_ARRAYS
from bayessem.spec.description.linear import exact
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Functions, Node, Number, Parameter, Table
from bayessem.spec.priors.composite_scales import with_steady_composites
from bayessem.spec.traversal.clusters import Cluster
from bayessem.spec.traversal.expectations import Expectations
from bayessem.spec.traversal.moments import Implied, implied_moments
from bayessem.spec.traversal.population import Population, traversals_of
from bayessem.syntax.composites import is_auxiliary
from bayessem.syntax.expressions import Expression
from bayessem.syntax.moderation import log_sd


@dataclass(frozen=True, slots=True)
class Arithmetic:
    number: Number
    root: Callable[[Any], Any]
    functions: Functions
    undefined: Any
    for_status: bool = True  # if so, a formula may give way to a simpler one that the same data determine
    is_exact: bool = False  # in a finite field, where numbers have no order and make no arrays


ON_DRAWS = Arithmetic(np.float64, np.sqrt, ON_ARRAYS, np.float64("nan"), for_status=False)
FOR_SLOPES = Arithmetic(np.float64, np.sqrt, ON_ARRAYS, np.float64("nan"))


@dataclass(frozen=True)
class Solution:
    """A model at every row's `values`."""

    table: Table
    projection: Projection
    values: Sequence[Any]
    arithmetic: Arithmetic = ON_DRAWS

    @cached_property
    def _projected(self) -> list[Any]:
        return [*self._with_true_variances, *(self.arithmetic.number(exact(x)) for x in self.projection.added)]

    @cached_property
    def implied(self) -> list[Implied]:
        """Without any random slopes' paths."""
        return implied_moments(self.projection.table, self._projected)

    def cluster(self, number: int) -> Cluster:
        return Cluster(self.projection.table, number, self._projected, self.mean)

    def between(self, first: Node, second: Node) -> Any:
        return self.cov(first.block, first.name, second.name)

    @cached_property
    def _with_slopes(self) -> dict[int, Implied]:
        """The blocks that have random slopes, averaged over the clusters."""
        found = {}
        for number in {p.block for _, p in self.table.slopes}:
            names = self.projection.table.blocks[number].covariates
            own = (self.arithmetic.number(exact(float(x))) for x in self.projection.covariances[number].ravel())
            found[number] = self.cluster(number).averaged(
                cache(self.between), dict(zip(product(names, names), own, strict=True))
            )
        return found

    def _moments(self, number: int) -> Implied:
        has_slopes = any(p.block == number for _, p in self.table.slopes)
        return self._with_slopes[number] if has_slopes else self.implied[number]

    @cached_property
    def _populations(self) -> list[Population]:
        """A moderated model's blocks."""
        return [
            Population(
                traversals_of(self.table, number),
                self._with_true_variances,
                {Node(number, name): cases.take([name])[:, 0] for name in self.table.blocks[number].covariates},
                Expectations(self.arithmetic.number, {number: cases.weights}),
            )
            for number, cases in enumerate(self.projection.cases)
        ]

    @cached_property
    def _with_true_variances(self) -> list[Any]:
        """A dispersion is no residual variance, and Student's t has none with 2 degrees of freedom or fewer."""
        values = list(self.values)
        for node, row in self.table.variance_rows.items():
            outcome = self.table.outcome_at(node) and self.table.outcomes.get(node.name)
            if outcome and outcome.traits.variance_is == "dispersion":
                values[row] = self.arithmetic.number(0)
            elif outcome and outcome.family == "student_t" and not self.arithmetic.for_status:
                df = np.exp(values[self.table.intercept_rows[Node(node.block, outcome.predictors[1])]])
                values[row] = np.where(df > 2, values[row] * df / (df - 2), np.nan)
        return values

    @cached_property
    def on_link_scale(self) -> set[Node]:
        """The linear predictors that have no residual, and so no SD by which to standardize."""
        names = {
            name
            for name, own in self.table.outcome_of.items()
            if own.traits.values in ("count", "nominal") or name not in own.own
        }
        names |= {log_sd(name) for block in self.table.blocks for name in block.spreads}
        return {node for node in self.table.paths_to if node.name in names and not node.block % self.table.depth}

    @cached_property
    def without_variance(self) -> dict[Node, str]:
        """The variables that depend on an observed value and on its random causes, whose covariance is not linear."""
        table, found = self.table, {}
        copied: dict[str | None, tuple[str, ...]] = {
            name: table.outcome_of[source].predictors for name, source in table.observed_values.items()
        }
        for node in table.variance_rows if copied else ():
            implied = self.implied[node.block]
            earlier = {
                name: [own for key in keys for own in copied.get(key, ())] for name, keys in implied.mean.items()
            }
            shared = sorted(reached(node.name, earlier) & implied.cov[node.name].keys())
            if shared and node not in self.on_link_scale:
                found[node] = f"its variance is unknown, as it shares causes with {shared[0]}, which acts by its value"
        return found

    @cached_property
    def without_r_squared(self) -> dict[Node, str]:
        bare = (node for node, paths in self.table.paths_to.items() if paths and node in self.on_link_scale)
        return dict.fromkeys(bare, "its family has no residual variance") | self.without_variance

    def _terms(self, number: int, first: str, second: str) -> list[Any]:
        """Return the parts of a covariance: the one given the covariates, and those that come through them."""
        if self._populations:
            return self._populations[number].covariance_terms(number, first, second)
        implied, names = self._moments(number), self.projection.table.blocks[number].covariates
        left, right = ({name: 1} if name in names else implied.mean[name] for name in (first, second))
        given = [implied.cov[first][second]] if second in implied.cov.get(first, ()) else []
        return given + [
            left[a] * right[b] * self.arithmetic.number(exact(float(cov)))
            for a, line in zip(names, self.projection.covariances[number], strict=True)
            if a in left
            for b, cov in zip(names, line, strict=True)
            if b in right and cov != 0
        ]

    def cov(self, number: int, first: str, second: str) -> Any:
        return sum(self._terms(number, first, second), self.arithmetic.number(0))

    def mean(self, node: Node) -> Any:
        """Return a variable's mean at one level."""
        if self._populations:
            return self._populations[node.block].mean(node)
        number, projection = node.block, self.projection
        means = {None: 1.0} | dict(
            zip(projection.table.blocks[number].covariates, projection.means[number], strict=True)
        )
        weights = {node.name: 1} if node.name in means else self._moments(number).mean[node.name]
        convert = self.arithmetic.number
        return sum((weight * convert(exact(float(means[key]))) for key, weight in weights.items()), convert(0))

    @cached_property
    def variances(self) -> dict[Node, Any]:
        """Of each variable that varies at all."""
        terms = {node: self._terms(*node, node.name) for node in self.table.paths_to}
        found = {node: sum(own[1:], own[0]) for node, own in terms.items() if own}
        return found | dict.fromkeys(self.without_variance, self.arithmetic.undefined)

    @cached_property
    def _sds(self) -> dict[Node, Any]:
        variances = self.variances | dict.fromkeys(self.on_link_scale, self.arithmetic.number(1))
        return {node: self.arithmetic.root(variance) for node, variance in variances.items()}

    def _unit(self, node: Node) -> Any:
        """Return a variable's SD. A random slope has the unit of its path, so that it reads as a standardized path."""
        if path := slope_path(self.table, node):
            return 1 / self.in_sds(self.arithmetic.number(1), path.target, path.source)
        return self._sds[node]

    def in_sds(self, value: Any, outcome: Node, predictor: Node | None = None) -> Any:
        """Return a value in SDs of the outcome, for one SD of any predictor, or of each of its parts."""
        if outcome not in self._sds and outcome not in self.table.slope_nodes:
            return self.arithmetic.undefined
        if predictor and predictor.name in self.table.products:
            sds = (self.total_sd(predictor._replace(name=part)) for part in self.table.products[predictor.name])
            return prod(sds, start=value / self._unit(outcome))
        return value / self._unit(outcome) * (self._sds.get(self._as_predictor(predictor), 0) if predictor else 1)

    def _as_predictor(self, node: Node) -> Node:
        copy = Node(node.block, observed_value(node.name))
        return copy if copy in self.table.paths_to else node

    def total_sd(self, node: Node) -> Any:
        """A product multiplies whole values, so both levels count."""
        if not (nodes := self.table.at_all_levels(self._as_predictor(node))):
            return self.arithmetic.undefined
        variances = [self.variances[own] for own in nodes if own in self.variances]
        return self.arithmetic.root(sum(variances[1:], variances[0])) if variances else 0

    def unexplained(self, node: Node) -> Any:
        if node not in self.variances or node in self.on_link_scale:
            return self.arithmetic.undefined
        if node.name in self.table.products and not self.table.paths_to[node]:
            return self.arithmetic.number(1)
        growth = self._populations[node.block].mean_square_of_scale(node) if self._populations else 1
        return self._with_true_variances[self.table.variance_rows[node]] * growth / self.variances[node]

    def standardized(self, row: int) -> Any:
        """As lavaan's `std.all`, where a covariance becomes the correlation of the two disturbances."""
        table, value = self.table, self.values[row]
        parameter = table.parameters[row]
        if table.constants.get(row) == 0:
            return value
        if parameter.kind == "memberships":  # log odds, for one SD of a predictor
            return value * (self._sds.get(parameter.source, 0) if parameter.rhs else 1)
        if parameter.kind == "variances" and parameter.target in table.slope_nodes:
            return self.in_sds(self.in_sds(value, parameter.target), parameter.target)
        if parameter.kind == "variances":
            return value if parameter.target in self.on_link_scale else self.unexplained(parameter.target)
        if parameter.kind == "covariances":
            ends = parameter.target, Node(parameter.block, parameter.rhs)
            first, second = (self.arithmetic.root(self.values[table.variance_rows[node]]) for node in ends)
            return value / first / second
        if parameter.composite:
            return self.in_sds(value, Node(parameter.block, parameter.composite), Node(parameter.block, parameter.rhs))
        if parameter.column:  # at the column's mean
            source, column = (Node(parameter.block, name) for name in table.products[parameter.source.name])
            return self.in_sds(self.mean(column), parameter.target, source)
        return self.in_sds(value, parameter.target, parameter.source if parameter.is_path else None)


def slope_path(table: Table, node: Node) -> Parameter | None:
    """Return the path whose value is this random slope, or the first of several."""
    if node not in table.slope_nodes:
        return None
    first_block = node.block - node.block % table.depth
    return next(p for _, p in table.slopes if p.slope == node.name and first_block <= p.block < node.block)


type Formula = Callable[[Solution], Mapping[str, Any]]


def all_rows(solution: Solution) -> dict[str, Any]:
    """Return every row's standardized value."""
    return {p.name: solution.standardized(row) for row, p in enumerate(solution.table.parameters)}


def standardized(solution: Solution) -> dict[str, Any]:
    """Return the rows that are not fixed at zero, and each `:=` worked out from the standardized values."""
    table, arithmetic = solution.table, solution.arithmetic
    values = [solution.standardized(row) for row in range(len(table.parameters))]
    shown = {p.name: values[row] for row, p in enumerate(table.parameters) if p.fixed != 0 and not is_auxiliary(p.rhs)}
    for row, _ in table.of_kind("memberships"):  # as the shares have no standardized form
        values[row] = solution.values[row]
    defined = table.evaluate_definitions(values.__getitem__, arithmetic.functions, arithmetic.number)
    mixed = [name for name, expression in table.definitions.items() if mixes_units(table, expression)]
    return shown | defined | dict.fromkeys(mixed, arithmetic.undefined)


def mixes_units(table: Table, expression: Expression) -> bool:
    """Whether an expression with a product's coefficient, such as b + d*4, holds a value in a moderator's own units.

    If so, it has no standardized form. Otherwise a change of the variables' units multiplies it by a constant.
    """
    used = [table.parameters[row] for row in table.uses(expression)[0]]
    with_slopes = [p for p in used if p.source in table.slope_nodes or p.target in table.slope_nodes]
    # A slope's covariances, and paths from it, are standardized by its own SD, and its other rows by its path's unit.
    in_its_sd = (p.kind == "covariances" or (p.is_path and p.source in table.slope_nodes) for p in with_slopes)
    if len(used) > 1 and any(in_its_sd):
        return True
    if not with_slopes and table.products.keys().isdisjoint(p.rhs for p in used):
        return False
    rng = np.random.default_rng(0)
    units = defaultdict[str, float](lambda: rng.uniform(1, 2), {"": 1.0})
    units |= {name: prod(units[part] for part in parts) for name, parts in table.products.items()}
    units |= {str(p.slope): units[p.target.name] / units[p.source.name] for _, p in reversed(table.slopes)}
    factors = [
        units[p.target.name] / units[p.source.name] if p.is_path else units[p.lhs] * units[p.rhs]
        for p in table.parameters
    ]
    values = rng.uniform(0.1, 1, (len(factors), 20))
    ratios = np.ravel(table.on_arrays(expression, (values.T * factors).T) / table.on_arrays(expression, values))
    ratios = ratios[np.isfinite(ratios)]
    return not np.allclose(ratios, ratios[:1])


def r_squared(solution: Solution) -> dict[str, Any]:
    """Return, for each variable that a path enters, one minus its disturbance's share of its variance."""
    table = solution.table
    nodes = (node for node, paths in table.given_slopes.paths_to.items() if paths and node in table.variance_rows)
    sums = {path.target for _, path in table.paths if path.composite}
    return {table.name_of(node): 1 - solution.unexplained(node) for node in nodes if node not in sums}


def on_draws(formula: Formula, posterior: Posterior, projection: Projection) -> Quantities:
    table, pieces = posterior.spec.table, []
    size = sum((len(block.observed) + len(block.latents)) ** 2 // 4 for block in table.blocks)
    for batch in draw_batches(with_steady_composites(table, posterior.spec.factor_scales, posterior.flat), size):
        with np.errstate(all="ignore"):
            found = formula(Solution(table, projection, list(batch)))
        pieces.append(
            np.reshape([np.broadcast_to(value, len(batch.T)) for value in found.values()], (-1, len(batch.T)))
        )
    draws = np.hstack(pieces).reshape(-1, *posterior.values.shape[1:])
    return Quantities(dict(zip(found, np.where(np.isfinite(draws), draws, np.nan), strict=True)))


def exactly(null_space: NullSpace, projection: Projection) -> Solution:
    """Return the model at a generic point, where each value has its slopes along the flat directions."""
    functions = finite_field.Functions().table()
    arithmetic = Arithmetic(
        finite_field.constant, finite_field.scaled_root, functions, finite_field.constant(1), is_exact=True
    )
    return Solution(null_space.table, projection, null_space.duals, arithmetic)


def undetermined(formula: Formula, null_space: NullSpace, projection: Projection) -> Collection[str]:
    """Return the quantities that change along a flat direction. They may be identified where their parts are not."""
    if not null_space.directions:
        return ()
    try:
        found = formula(exactly(null_space, projection))
    except ZeroDivisionError:  # a `:=` divides by a constant zero, so nothing can be vouched for
        return [*(p.name for p in null_space.table.parameters), *null_space.table.definitions]
    return [
        name
        for name, value in found.items()
        if isinstance(value, finite_field.Dual) and value.slope != finite_field.ZERO
    ]
