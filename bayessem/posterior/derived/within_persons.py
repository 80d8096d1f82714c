"""The moments of a series within persons, for standardizing (Schuurman, Ferrer, de Boer-Sonnenschein and Hamaker 2016).

Within a person, the state is normal with the stationary covariance P = L D L'. So each lag is a sum L z of independent
normals with the variances D, and with these the block's moments follow like any other's (`traversal/population.py`).

A standardized value is worked out in each person, and then averaged. An unstable person has no stationary covariance,
and so no part in that draw's average. Where persons differ, arrays have a first axis for them.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from scipy.special import ndtri

from bayessem.common.arrays import Floats
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node
from bayessem.spec.traversal.diffusion import processes_of
from bayessem.spec.traversal.dynamics import Matrix, Transition, first_covariance, transition_of
from bayessem.spec.traversal.expectations import Expectations, exp
from bayessem.spec.traversal.moments import as_array
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.population import Population
from bayessem.spec.traversal.recursion import Recursion, Step
from bayessem.spec.traversal.square_matrices import is_zero
from bayessem.spec.traversal.stationary import stationary_covariance, stationary_in_continuous_time
from bayessem.syntax.statements import Lag

PAIRS = 64  # of opposite persons, who stand for the population

type Handed = Mapping[str, Any]  # what persons hand down to their occasions


@dataclass(frozen=True)
class Occasions:
    """One group's occasions, within the persons who hand down `above`.

    `population_with` is `Solution.population` for them. Unless `is_strict`, unstable persons count like the others.
    """

    recursion: Recursion
    values: Sequence[Any]
    above: Handed
    population_with: Callable[..., Any]
    is_strict: bool

    @cached_property
    def state(self) -> list[str]:
        return [lag.name for lag in self.recursion.lags]

    def node(self, name: str) -> Node:
        return Node(self.recursion.number, name)

    @cached_property
    def _given_past(self) -> Any:
        return self.population_with({})

    @property
    def is_continuous(self) -> bool:
        return bool(self.recursion.table.blocks[self.recursion.number].processes)

    @cached_property
    def nodes(self) -> list[str]:
        """The variables at either end of a lagged path or a drift."""
        table, number = self.recursion.table, self.recursion.number
        paths = [path for path in table.parameters if path.block == number and path.lag]
        return list(
            dict.fromkeys([*(lag.variable for lag in self.recursion.lags), *(p.target_variable.name for p in paths)])
        )

    def entry(self, name: str) -> str:
        """In continuous time a variable's process stands for it, without its trend and its measurement error."""
        process = Lag(name, steps=0).name
        return process if process in self.state else name

    @cached_property
    def transition(self) -> Transition:
        return transition_of(self.recursion, self.values, self.above)

    @cached_property
    def over(self) -> Callable[[float], Transition]:
        """Gives the transition over any interval, in continuous time."""
        return cache(partial(transition_of, self.recursion, self.values, self.above))

    @cached_property
    def _carry(self) -> Floats:
        carry = self.transition.carry
        shape = np.broadcast_shapes((1,), *(np.shape(entry) for line in carry for entry in line))
        return np.nan_to_num(as_array(carry, shape))

    @property
    def radius(self) -> Floats:
        return _spectral_radius(self._carry)

    @cached_property
    def is_stable(self) -> Any:
        """Whether A's spectral radius is under 1. For most persons a small power of A proves that, at far less cost."""
        is_stable = np.abs(np.linalg.matrix_power(self._carry, 4)).sum(axis=-1).max(axis=-1) < 1
        is_stable[~is_stable] = _spectral_radius(self._carry[~is_stable]) < 1
        return is_stable

    @property
    def never_stationary(self) -> list[Node]:
        """The variables that depend on the past, if the lagged effects are fixed and unstable, as in a random walk."""
        causes = self.recursion.causes
        if self.recursion.has_random_dynamics or self.is_stable.any():
            return []
        return [self.node(name) for name in causes if not reached(name, causes).isdisjoint(self.state)]

    def of_stable_persons(self, value: Any) -> Any:
        """Leave the unstable ones out of a result that needs no stationary variance, unless all persons are alike."""
        return self.if_stable(value) if self.recursion.has_random_dynamics else value

    def if_stable(self, value: Any) -> Any:
        return np.where(self.is_stable, value, np.nan) if self.is_strict else value

    @cached_property
    def state_covariance(self) -> Matrix:
        """P."""
        recursion, transition = self.recursion, self.transition
        if self.is_continuous:
            covariance = stationary_in_continuous_time(
                *processes_of(recursion, self.values, self.above), recursion.table.time_step
            )
        else:
            covariance = stationary_covariance(recursion.lags, transition.carry, transition.noise)
        return [[*map(self.if_stable, line)] for line in covariance]

    def _with_state(self, covariance: Matrix, held: Mapping[Node, Any] = {}) -> Any:
        """Return the variables, where the state has this covariance."""
        expectations = Expectations(self._given_past.expectations.number)
        left, forms = [[*line] for line in covariance], [Polynomial() for _ in self.state]
        for j, name in enumerate(self.state):
            variance, innovation = left[j][j], expectations.normal(self.node(name), left[j][j])
            if isinstance(variance, np.ndarray):  # one lag may be a sum of others
                variance = np.where(variance == 0, np.inf, variance)
            forms[j] += innovation
            for i in range(j + 1, len(forms)):
                weight = left[i][j] / variance
                forms[i] += innovation * weight
                left[i] = [entry - weight * other for entry, other in zip(left[i], left[j], strict=True)]
        return self.population_with({**held, **dict(zip(map(self.node, self.state), forms, strict=True))}, expectations)

    @cached_property
    def _stationary(self) -> Any:
        return self._with_state(self.state_covariance)

    @cached_property
    def _bounded(self) -> Any:
        """P grows without bound near instability, so it has no mean. That of a series' first occasion has one."""
        if not (self.is_strict and self.recursion.has_random_dynamics):
            return self._stationary
        covariance = first_covariance(self.recursion, self.transition)
        return self._with_state([[*map(self.if_stable, line)] for line in covariance])

    def carried(self, moment: Callable[[Population], Any]) -> Any:
        """Return what the past adds to a moment, on average over the stable persons."""
        return over_persons(moment(self._bounded) - moment(self._given_past), self.values)

    def carried_terms(self, first: str, second: str) -> list[Any]:
        """Return that of a covariance, or no term if it is always 0."""
        ends = self.recursion.number, first, second
        has_terms = self._bounded.covariance_terms(*ends)
        return [self.carried(lambda population: sum(population.covariance_terms(*ends)))] if has_terms else []

    def raised(self, name: str) -> tuple[dict[str, Polynomial], Callable[[Polynomial], Any]]:
        """Return the variables if one rises a little, and a function that gives a form's mean derivative by that."""
        stationary = self._stationary
        rise = stationary.expectations.normal(self.node(f"rise({name})"), 0)
        held = {node: stationary.parts[node] for node in map(self.node, (*self.state, name))}
        held[self.node(name)] += rise
        parts, (symbol,) = self.population_with(held, stationary.expectations).parts, rise.symbols

        def derivative(form: Polynomial) -> Any:
            linear = Polynomial(term for term in form.terms.items() if term[0].count(symbol) == 1)
            return stationary.expectations.mean(linear.at({symbol: 1}))

        return {node.name: form for node, form in parts.items()}, derivative

    @cached_property
    def _each_lag_raised(self) -> list[tuple[dict[str, Polynomial], Callable[[Polynomial], Any]]]:
        return [*map(self.raised, self.state)]

    def weights_on_state(self, name: str) -> list[Any]:
        return [derivative(forms[name]) for forms, derivative in self._each_lag_raised]

    @cached_property
    def _covariate_means(self) -> dict[Node, Any]:
        covariates = map(self.node, self.recursion.table.blocks[self.recursion.number].covariates)
        return {node: self._given_past.mean(node) for node in covariates}

    @cached_property
    def _around_trend(self) -> Any:
        held = self._covariate_means
        return self._with_state(self.state_covariance, held) if held else self._stationary

    def variance_around_trend(self, name: str, lag: Lag | None = None) -> Any:
        """Return a variable's variance given the fixed covariates, as a lag's is, or its residual's if this lag is one.

        So an autoregression is the same when it is standardized.
        """
        residual = Lag(name, of_residual=True).name
        name = residual if lag and lag.of_residual and residual in self.state else name
        return sum(self._around_trend.covariance_terms(self.recursion.number, name, name))

    @cached_property
    def _given_covariates_too(self) -> Any:
        return self.population_with(self._covariate_means)

    def unexplained_terms(self, first: str, second: str) -> list[Any]:
        """Return the terms of two nodes' covariance given the past, with the covariates at their means."""
        if not self.is_continuous:
            return list(self._given_covariates_too.covariance_terms(self.recursion.number, first, second))
        entry = self.transition.noise[self.nodes.index(first)][self.nodes.index(second)]
        return [] if is_zero(entry) else [entry]

    # What `Population` gives of other blocks.

    @property
    def with_unknown_sd(self) -> Collection[str]:
        return set(self._stationary.with_unknown_sd)

    def mean(self, node: Node) -> Any:
        return self._stationary.mean(node)

    def covariance_terms(self, block: int, first: str, second: str) -> list[Any]:
        return list(self._stationary.covariance_terms(block, first, second))

    def mean_square_of_scale(self, node: Node) -> Any:
        table = self.recursion.table
        changes = table.blocks[node.block].changes
        if node.name not in changes:
            return self._stationary.mean_square_of_scale(node)
        place = changes.index(node.name)
        return self.recursion.diffusion(self.values, self.above)[place][place] / self.values[table.variance_rows[node]]


@dataclass(frozen=True)
class AveragedOccasions:
    """The same moments, averaged over the persons. The `population` of all levels has them given a past of 0."""

    occasions: Occasions
    population: Any

    @property
    def with_unknown_sd(self) -> Collection[str]:
        return set(self.population.with_unknown_sd)

    def mean(self, node: Node) -> Any:
        return self.population.mean(node) + self.occasions.carried(lambda population: population.mean(node))

    def covariance_terms(self, block: int, first: str, second: str) -> list[Any]:
        of_past = self.occasions.carried_terms(first, second)
        return [*self.population.covariance_terms(block, first, second), *of_past]

    def mean_square_of_scale(self, node: Node) -> Any:
        of_past = self.occasions.carried(lambda population: population.mean_square_of_scale(node))
        return self.population.mean_square_of_scale(node) + of_past


def _spectral_radius(matrices: Floats) -> Floats:
    return np.asarray(np.abs(np.linalg.eigvals(matrices)).max(axis=-1))


def over_persons(value: Any, values: Sequence[Any]) -> Any:
    """Return the mean over the persons for whom a value is defined, if it has an axis that the parameters lack."""
    if not isinstance(value, np.ndarray) or value.ndim <= np.ndim(values[0]):
        return value
    is_defined = ~np.isnan(value)
    return np.where(is_defined, value, 0.0).sum(axis=0) / is_defined.sum(axis=0)


def handed_by(
    levels: Sequence[Recursion],
    values: Sequence[Any],
    covariates: Mapping[str, Any],
    one: Any,
    draw: Callable[[Any], Any],
) -> Handed:
    """Return what the upper levels hand down, if `draw` gives each innovation from its variance."""

    def settle(step: Step) -> tuple[Any, Any]:
        if step.variance is None:
            return step.mean, one * 0
        innovation = draw(step.variance)
        residual = step.shared + innovation
        return step.mean + (residual if step.log_sd is None else residual * exp(step.log_sd)), innovation

    above: Handed = {}
    for level in reversed(levels):
        above = level.handed_down(level.run(values, covariates, one, settle, above), above)
    return above


def population_of_persons(
    levels: Sequence[Recursion], values: Sequence[Any], covariates: Mapping[str, Floats]
) -> Handed:
    """Return what persons hand down who stand for the population. `covariates` are those of the sample's persons."""
    count = sum(node.block in {level.number for level in levels} for node in levels[0].table.variance_rows)
    shape = -1, *(1,) * np.ndim(values[0])
    innovations = iter(_evenly_normal(count))
    order = np.lexsort([*covariates.values()]) if covariates else np.zeros(1)
    chosen = np.tile(order[((np.arange(PAIRS) + 0.5) / PAIRS * len(order)).astype(int)], 2)
    of_persons = {
        name: (rows[chosen] - rows[chosen].mean() + rows.mean()).reshape(shape) for name, rows in covariates.items()
    }
    return handed_by(
        levels, values, of_persons, 1.0, lambda v: next(innovations).reshape(shape) * np.sqrt(np.maximum(v, 0))
    )


@cache
def _evenly_normal(count: int) -> Floats:
    """Return (variable, person) quasi-random points, whose means and covariances are exactly a standard normal's.

    There are too few points to make more than `PAIRS` variables uncorrelated, and then they only come near that.
    """
    from scipy.stats import qmc

    points = ndtri(qmc.Sobol(count, rng=0).random(PAIRS))
    left, _, right = np.linalg.svd(points, full_matrices=False)
    points = left @ right * np.sqrt(max(PAIRS, count))
    return np.vstack([points, -points]).T
