"""The covariances of one person's variables over time, given that person's effects and in any arithmetic.

Less their means, an occasion's variables and the next state are linear in the state s and in the innovations e:

    y[t] = C s[t] + D e[t],        s[t + 1] = A s[t] + G e[t].

C and D may differ by row, with the covariates. With the stationary covariance P of s, and V = Cov(e),

    Cov(y[t], y[t]) = C P C' + D V D',        Cov(y[t + k], y[t]) = C A^(k - 1) (A P C' + G V D').

In continuous time s is the process at the occasion itself. With the drift F, Cov(y[t + k], y[t]) = C exp(F k) P C'.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from math import isclose, prod
from typing import Any

import numpy as np

from bayessem.identification.first_order import FirstOrder
from bayessem.spec.description.paths import lagged_paths, reached
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.diffusion import exponential, processes_of
from bayessem.spec.traversal.dynamics import Transition, linear_forms, transition_of
from bayessem.spec.traversal.moments import Sparse
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.recursion import Recursion
from bayessem.spec.traversal.square_matrices import Matrix
from bayessem.spec.traversal.stability import UNIT_ROOT_MARGIN
from bayessem.spec.traversal.stationary import Vector, sparse, stationary_covariance, stationary_in_continuous_time
from bayessem.syntax.moderation import log_sd
from bayessem.syntax.statements import Lag

DAMPING = 1 - 2**-10
FARTHEST = 1000  # steps; nothing is taken to carry over further


def effects_on_covariances(recursion: Recursion) -> list[str]:
    """Return the random effects on which a series' covariances depend. The others move only its means."""
    block = recursion.table.blocks[recursion.number]
    log_sds, effects = set(map(log_sd, block.spreads)), dict[str, None]()
    for name, equation in recursion.equations.items():
        for operands in (summand.operands for summand in equation):
            for operand in (operand for operand in operands if operand.above):
                others = (other for other in operands if other is not operand)
                if name in log_sds or any(other.here and other.name not in block.covariates for other in others):
                    effects[operand.name] = None
    return list(effects)


def is_bent(recursion: Recursion) -> bool:
    """Whether an occasion multiplies two of its own variables, or has an SD that one of them predicts."""
    block = recursion.table.blocks[recursion.number]
    log_sds = set(map(log_sd, block.spreads))
    return any(
        (name in log_sds) + sum(operand.here and operand.name not in block.covariates for operand in summand.operands)
        > 1
        for name, equation in recursion.equations.items()
        for summand in equation
    )


def without_unit_root(recursion: Recursion, values: Sequence[Any]) -> Sequence[Any]:
    """Damp the lagged effects if they impose a unit root. Such a series starts far back, which is much the same."""
    table = recursion.table
    lagged = {row: lag.steps for row, _, lag in lagged_paths(table, recursion.number)}
    if all(row in table.independent or not steps for row, steps in lagged.items()):
        return values
    carry = transition_of(recursion, generic_values(table), dict.fromkeys(recursion.from_above, 0.3)).carry
    if not np.isclose(np.abs(np.linalg.eigvals(carry)), 1, atol=UNIT_ROOT_MARGIN, rtol=0).any():
        return values
    return [prod([value, *[DAMPING] * lagged.get(row, 0)]) for row, value in enumerate(values)]


def predictors_of_covariances(recursion: Recursion) -> list[str]:
    """Return the persons' covariates on which those effects depend."""
    table, higher = recursion.table, recursion.table.blocks_above(recursion.number)
    effects = effects_on_covariances(recursion)
    upstream: set[str] = set()
    for number in higher:
        causes = Recursion(table, number).causes
        upstream.update(*(reached(name, causes) for name in effects if name in causes))
    return list(dict.fromkeys(name for k in higher for name in table.blocks[k].covariates if name in upstream))


def parts_above(table: Table, block: int, name: str) -> list[Node]:
    """Return the parts that sum to what a block takes from the higher levels under this name."""
    return [Node(number, name) for number in table.blocks_above(block) if name in table.random_effects(number)]


def _dot(weights: Sparse, vector: Any) -> Any:
    return sum(weight * vector[key] for key, weight in weights.items())


class Loadings:
    """One variable's rows of C and D at one occasion, and what is known so far of its covariances."""

    def __init__(self, on_state: Sparse, on_innovations: Sparse, variances: Mapping[str, Any]) -> None:
        self.on_state, self.on_innovations = on_state, on_innovations
        self.with_innovations = {name: weight * variances[name] for name, weight in on_innovations.items()}
        self.with_state: list[Vector] = []  # that of the same occasion, of one step later, and so on


class Process:
    """`above` holds the person's effects, and `values` the table's rows."""

    def __init__(self, recursion: Recursion, values: Sequence[Any], above: Mapping[str, Any]) -> None:
        self._recursion, self._values, self._above = recursion, values, above

    @cached_property
    def _transition(self) -> Transition:
        return transition_of(self._recursion, self._values, self._above)

    @cached_property
    def _carry(self) -> list[Sparse]:
        return [sparse(line) for line in self._transition.carry]

    @cached_property
    def _stationary(self) -> Matrix:
        return stationary_covariance(self._recursion.lags, self._transition.carry, self._transition.noise)

    def state(self, normal: Callable[[Lag, Any], Polynomial]) -> list[Polynomial]:
        """Return the stationary state at the typical effects, in independent symbols that `normal` makes."""
        left = [[FirstOrder.of(entry).value for entry in line] for line in self._stationary]
        forms = [Polynomial() for _ in left]
        for k, lag in enumerate(self._recursion.lags):  # P = L D L'
            symbol, weights = normal(lag, left[k][k]), [line[k] / left[k][k] for line in left]
            forms = [form + symbol * weights[i] if i >= k else form for i, form in enumerate(forms)]
            left = [
                [entry - weight * pivot for entry, pivot in zip(line, left[k], strict=True)]
                for line, weight in zip(left, weights, strict=True)
            ]
        return forms

    def loadings(self, covariates: Mapping[str, Any]) -> dict[str, Loadings]:
        """Return those of each observed variable, at an occasion with these covariates."""
        recursion, state = self._recursion, [lag.name for lag in self._recursion.lags]
        forms, variances = linear_forms(recursion, self._values, self._above, covariates)
        loadings = {}
        for name in recursion.table.blocks[recursion.number].observed:
            terms = forms[name].terms
            on_state = {place: terms[symbol,] for place, symbol in enumerate(state) if (symbol,) in terms}
            on_innovations = {symbol: terms[symbol,] for symbol in variances if (symbol,) in terms}
            loadings[name] = Loadings(on_state, on_innovations, variances)
        return loadings

    def covariance(self, later: Loadings, earlier: Loadings, apart: float | None) -> Any:
        """If `apart` is None, the two variables are of one row."""
        if apart is not None:
            return _dot(later.on_state, self._with_later_state(earlier, apart))
        shared = {name: weight for name, weight in later.on_innovations.items() if name in earlier.on_innovations}
        return _dot(later.on_state, self._after_steps(earlier, 0)) + _dot(shared, earlier.with_innovations)

    def _with_later_state(self, variable: Loadings, apart: float) -> Vector:
        return self._after_steps(variable, round(apart)) if apart <= FARTHEST else [0] * len(self._carry)

    def _after_steps(self, variable: Loadings, steps: int) -> Vector:
        known = variable.with_state
        if not known:
            known.append([_dot(variable.on_state, line) for line in self._stationary])
        while len(known) <= steps:
            moved = [_dot(line, known[-1]) for line in self._carry]
            known.append(self._with_shocks(moved, variable) if len(known) == 1 else moved)
        return known[steps]

    def _with_shocks(self, moved: Vector, variable: Loadings) -> Vector:
        """Add G V D', by which an occasion's own innovations reach the next state."""
        shocks = (dict(zip(self._transition.variances, line, strict=True)) for line in self._transition.shocks)
        return [entry + _dot(variable.with_innovations, line) for entry, line in zip(moved, shocks, strict=True)]


class ContinuousProcess(Process):
    """Its step is the table's median interval. The matrix exponential takes these many `doublings`."""

    def __init__(self, recursion: Recursion, values: Sequence[Any], above: Mapping[str, Any], doublings: int) -> None:
        super().__init__(recursion, values, above)
        self._processes, self._step = processes_of(recursion, values, above), recursion.table.time_step
        self._doublings = doublings
        self._exponentials: dict[float, list[Sparse]] = {}

    def _exponential(self, interval: float) -> list[Sparse]:
        if interval not in self._exponentials:
            carry = exponential(self._processes.drift, interval, self._doublings)
            self._exponentials[interval] = [sparse(line) for line in carry]
        return self._exponentials[interval]

    @cached_property
    def _carry(self) -> list[Sparse]:
        return self._exponential(self._step)

    @cached_property
    def _stationary(self) -> Matrix:
        return stationary_in_continuous_time(*self._processes, self._step)

    def _with_later_state(self, variable: Loadings, apart: float) -> Vector:
        steps = round(apart / self._step)
        if steps <= FARTHEST and isclose(apart, steps * self._step, rel_tol=1e-7):
            return self._after_steps(variable, steps)
        return [_dot(line, self._after_steps(variable, 0)) for line in self._exponential(apart)]

    def _with_shocks(self, moved: Vector, variable: Loadings) -> Vector:
        return moved
