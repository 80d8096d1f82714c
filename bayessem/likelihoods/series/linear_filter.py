"""The Kalman filter for several columns of data at once, in any arithmetic (de Jong 1991).

Given a person's effects, an occasion's log-density is

    log p = -Σ (log 2π + log v + r² / v) / 2

over the variables that are seen, where r is a variable's residual given all that was seen before it, and v is the
variance of r. The data leave v as it is. And r is linear in a column that holds the number 1, the covariates and the
outcomes. So one pass gives the residuals of several such columns, and on a tape they share the work on the variances.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import batched
from typing import Any, NamedTuple

from bayessem.kernels.program import log_abs
from bayessem.likelihoods.general.elimination import LOG_TWO_PI
from bayessem.likelihoods.general.program import Input
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.likelihoods.general.variables import Variables
from bayessem.spec.traversal.dynamics import Matrix, first_covariance, scale_of, transition_of
from bayessem.spec.traversal.polynomials import ONE, Monomial, Polynomial
from bayessem.spec.traversal.recursion import Step

type Column = Mapping[Monomial, Any]  # by 1, a covariate, a product of covariates, or an outcome; what it lacks is 0

VARIANCES_TO_A_LOG = 4  # their product is within a float's range in any units


class State(NamedTuple):
    means: Matrix  # (column, lag)
    covariance: Matrix


class Innovation(NamedTuple):
    """Where the variable is not seen, its variance is 1 and its precision is 0."""

    is_seen: Any
    variance: Any
    precision: Any
    residuals: list[Any]  # one for each column


class _Equation(NamedTuple):
    name: str
    explained: Polynomial  # by the lags and the occasion's earlier variables, all as deviations from their means
    variance: Any


class LinearFilter:
    """One block's occasion on a recorder's tape. It holds only if `is_linear`.

    The person's effects are inputs. Given `centres`, each is instead its centre plus a symbol, which a column may hold.
    """

    def __init__(self, variables: Variables, recorder: Recorder, centres: Mapping[str, float] | None = None) -> None:
        self._variables, self._values, recursion = variables, recorder.values, variables.recursion
        self._above: dict[str, Any] = {
            name: centres[name] if centres else recorder.input(Input.ABOVE) for name in recursion.from_above
        }
        self._effects = {name: f"effect({name})" for name in centres or ()}
        self.lags = [lag.name for lag in recursion.lags]
        self.is_linear = True
        self.deviations: dict[str, Polynomial] = {}  # of each measured variable from its mean, as a form in a column
        self._equations: list[_Equation] = []

        handed = {name: ONE * value for name, value in self._above.items()}
        handed |= {name: handed[name] + Polynomial.of(symbol) for name, symbol in self._effects.items()}
        inputs = {name: Polynomial.of(name) for name in (*variables.block.covariates, *self.lags)}
        forms = recursion.run(self._values, inputs, ONE, self._settle, handed)
        self.next_state = [self._split(form)[1] for form in recursion.next_state(self._values, forms, ONE, handed)]

    def _split(self, form: Polynomial) -> tuple[Polynomial, Polynomial]:
        """Return the part that the covariates and the effects give, and the part that has unknowns."""
        effects = set(self._effects.values())
        given = {*self._variables.block.covariates, *effects}
        expected = Polynomial(term for term in form.terms.items() if given.issuperset(term[0]))
        unknown = Polynomial(term for term in form.terms.items() if not given.issuperset(term[0]))
        joins_effects = any(sum(symbol in effects for symbol in monomial) > 1 for monomial in expected.terms)
        if joins_effects or any(len(monomial) > 1 for monomial in unknown.terms):
            self.is_linear = False
        return expected, unknown

    def _settle(self, step: Step) -> tuple[Polynomial, Polynomial]:
        name, scale, is_measured = step.name, scale_of(step), step.name in self._variables.measured
        if step.log_sd is not None and step.log_sd.symbols:
            self.is_linear = False
        if step.variance is None and not is_measured:
            return step.mean, Polynomial()
        expected, explained = self._split(step.mean + step.shared * scale)
        variance = 0.0 if step.variance is None else step.variance * (scale * scale)
        self._equations.append(_Equation(name, explained, variance))
        if is_measured:
            self.deviations[name] = Polynomial.of(name) - expected - step.above
        return Polynomial.of(name) + expected, (Polynomial.of(name) - explained) * (1 / scale)

    @property
    def has_fresh_noise(self) -> bool:
        """Whether every measured variable still varies, once the state and the other measured ones are known."""
        known = self.known_state(1)
        belief = Belief(self.lags, known.means[0], known.covariance)
        for name, explained, variance in self._equations:
            belief.add(name, explained, variance)
            if name in self.deviations:
                if belief.variance(name) == 0:  # which no value on a tape is
                    return False
                belief.observe(name, 0.0)
        return True

    def columns_of_effects(self, column: Column) -> list[Column]:
        """Return, for each effect, the column whose residuals are the derivatives of this one's by that effect."""
        entries = {**column, (): 1.0}
        return [
            {tuple(sorted((*monomial, symbol))): value for monomial, value in entries.items()}
            for symbol in self._effects.values()
        ]

    def stationary_state(self, columns: int) -> State:
        """Return the state at a series' first occasion."""
        recursion = self._variables.recursion
        covariance = first_covariance(recursion, transition_of(recursion, self._values, self._above))
        return self.known_state(columns)._replace(covariance=covariance)

    def known_state(self, columns: int) -> State:
        """Return a state that is known to be 0."""
        zeros = [0.0] * len(self.lags)
        return State([zeros] * columns, [zeros] * len(zeros))

    def occasion(
        self, state: State, columns: Sequence[Column], is_seen: Mapping[str, Any]
    ) -> tuple[list[Innovation], State]:
        """Return the innovations and the next state. `is_seen` has 1 or 0 for each variable that may be seen."""
        beliefs, innovations = [Belief(self.lags, means, state.covariance) for means in state.means], []
        for name, explained, variance in self._equations:
            for belief in beliefs:
                belief.add(name, explained, variance)
            if name in is_seen:
                innovations.append(self._observed(name, beliefs, columns, is_seen[name]))
            if name not in self._variables.recursion.linked:
                for belief in beliefs:
                    belief.forget(name)
        means = [[belief.mean(form) for form in self.next_state] for belief in beliefs]
        return innovations, State(means, beliefs[0].covariance_matrix(self.next_state))

    def _observed(self, name: str, beliefs: Sequence[Belief], columns: Sequence[Column], is_seen: Any) -> Innovation:
        variance, residuals = beliefs[0].variance(name) * is_seen + (1.0 - is_seen), []
        for belief, column in zip(beliefs, columns, strict=True):
            terms = self.deviations[name].terms.items()
            deviation = sum(weight * column[monomial] for monomial, weight in terms if monomial in column)
            residuals.append(deviation - belief.mean(Polynomial.of(name)))
            belief.observe(name, deviation, is_seen)
        return Innovation(is_seen, variance, is_seen / variance, residuals)


def log_determinant(innovations: Sequence[Innovation]) -> Any:
    """Return Σ (log 2π + log v). A logarithm costs as much as twenty products, so several variances share one."""
    batches = batched((innovation.variance for innovation in innovations), VARIANCES_TO_A_LOG)
    return sum((log_abs(math.prod(batch)) for batch in batches), sum(i.is_seen for i in innovations) * LOG_TWO_PI)


def sum_of_squares(innovations: Sequence[Innovation]) -> Any:
    """Return Σ r² / v over all the columns."""
    return sum(sum(residual * residual for residual in i.residuals) * i.precision for i in innovations)
