"""An outcome's mean in each class, by the weights of Bolck, Croon and Hagenaars (2004; Vermunt 2010).

Case i is shared out among the classes by the row A_i, which its own indicators give. At one draw of the first step, it
has the class probabilities p_i. With M = sum of A_i p_i' and the sizes N = sum of p_i, its weight in class k is

    w_ik = N_k (M^-1 A_i)_k,

whose expectation is 1 if the case is of class k, and 0 if not. So a regression with these weights estimates what it
would with the classes known. Its coefficients solve

    sum over i and k of w_ik s_ik = 0,    with the score s_ik = x_i ⊗ (y_i - mean(intercept_k + slopes' x_i)).

M comes from the same rows, which takes much of the classification's error out of a case's influence. With T_kc the
mean of s_.k in class c, that influence is the sum over k of w_ik (s_ik - sum over c of p_ic T_kc) + p_ik T_kk.
A class's mean is averaged over all the cases' covariates.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import root
from scipy.special import softmax

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.further_columns import Column
from bayessem.likelihoods.layout import draw_batches
from bayessem.posterior.later_steps.first_step import Classified
from bayessem.posterior.later_steps.regression import (
    Predictors,
    multinomial_information,
    products,
    separate_information,
)
from bayessem.posterior.later_steps.uncertainty import SecondStep

SLOPE_SD = 2.5  # of the prior on log odds or a log rate, for a typical step of a covariate
LEAST_TOTAL = 0.5  # of a category or of a count in a class, where the regression is linearized


@dataclass(frozen=True)
class Weights:
    """`unmixing` takes the assignments to the weights: w = A unmixing'."""

    assignments: Floats  # (case, class)
    unmixing: Floats  # (class, class), at the typical probabilities
    unmixing_by_draw: Floats

    @classmethod
    def of(cls, cases: Classified, values: Floats) -> Self:
        """Assignment is proportional. That to the likeliest class is less precise, and leaps at borderline answers.

        Cases with no indicator are not assigned. They often lack the outcome too, and would then make its cases seem
        worse classified than they are.
        """
        assignments = cases.own_probabilities * cases.is_measured[:, None]

        def unmixing(probabilities: Floats) -> Floats:
            table = (assignments.T * cases.weights) @ probabilities
            return np.asarray(np.linalg.pinv(table / (table.sum(axis=-2, keepdims=True) + 1e-300)))

        by_draw = [unmixing(cases.probabilities(batch)) for batch in draw_batches(values, assignments.size)]
        return cls(assignments, unmixing(cases.typical_probabilities), np.vstack(by_draw))

    @cached_property
    def typical(self) -> Floats:
        """The (case, class) weights."""
        return self.assignments @ self.unmixing.T


class Link(NamedTuple):
    """A canonical link, for (case, column) outcomes."""

    mean: Callable[[Floats], Floats]  # of the linear predictors
    information: Callable[[Floats, Floats, Floats], Floats]  # of the design, the weights and the means
    slope_precision: float


IDENTITY = Link(lambda linear: linear, lambda x, w, means: separate_information(x, w[:, None] + 0 * means), 0.0)
LOG = Link(
    lambda linear: np.exp(linear.clip(-300, 300)),
    lambda x, w, means: separate_information(x, w[:, None] * means),
    SLOPE_SD**-2,
)
LOGIT = Link(
    lambda linear: softmax(np.pad(linear, ((0, 0), (1, 0))), axis=1)[:, 1:], multinomial_information, SLOPE_SD**-2
)


@dataclass(frozen=True)
class OutcomeRegression:
    """Coefficients are flat, by row and then by the outcome's column. The rows are the classes and then the slopes."""

    cases: Classified
    weights: Weights
    outcome: Column
    covariates: Predictors

    @cached_property
    def _link(self) -> Link:
        """Without covariates, every link gives the same means."""
        if not self.covariates.names or self.outcome.kind == "continuous":
            return IDENTITY
        return LOG if self.outcome.kind == "count" else LOGIT

    @cached_property
    def _y(self) -> Floats:
        return np.nan_to_num(self.outcome.coded)

    @cached_property
    def _observed(self) -> Floats:
        """The sampling weights, with 0 where the outcome is missing."""
        return self.cases.weights * ~self.outcome.is_missing

    @cached_property
    def sizes(self) -> Floats:
        """The number of cases in each class that have the outcome."""
        return self._observed @ self.weights.typical

    @cached_property
    def _places(self) -> list[NDArray[np.intp]]:
        """Those of each class's intercepts and of the slopes, among the coefficients."""
        count, columns = self.cases.count, self._y.shape[1]
        places = np.arange((count + len(self.covariates.names)) * columns).reshape(-1, columns)
        return [np.append(places[k], places[count:]) for k in range(count)]

    @cached_property
    def _prior_precision(self) -> Floats:
        by_row = [0.0] * self.cases.count + [self._link.slope_precision] * len(self.covariates.names)
        return np.diag(np.repeat(by_row, self._y.shape[1]))

    def _means(self, coefficients: Floats, k: int, design: Floats) -> Floats:
        return self._link.mean(design @ coefficients[self._places[k]].reshape(design.shape[1], -1))

    # The solution at the typical weights.

    @cached_property
    def _totals(self) -> Floats:
        """Each class's weighted sums of the outcome. For categories, the first one's comes first."""
        totals = (self.weights.typical.T * self._observed) @ self._y
        return np.column_stack([self.sizes - totals.sum(axis=1), totals]) if self._link is LOGIT else totals

    def _rows_of_class(self, k: int) -> tuple[Floats, Floats, Floats]:
        """Return the design, the outcome and the weights, with one more row at the covariates' means.

        Negative weights can make a total negative, which has no logarithm. That row then makes up the shortfall.
        """
        design, weights = self.covariates.design, self._observed * self.weights.typical[:, k]
        shortfall = np.maximum(LEAST_TOTAL - self._totals[k], 0)
        if self._link is IDENTITY or not shortfall.any():
            return design, self._y, weights
        weight = shortfall.sum() if self._link is LOGIT else LEAST_TOTAL
        outcome = shortfall[-self._y.shape[1] :] / weight
        return (
            np.vstack([design, np.eye(1, design.shape[1])]),
            np.vstack([self._y, outcome]),
            np.append(weights, weight),
        )

    @cached_property
    def _solution(self) -> Floats:
        rows = [self._rows_of_class(k) for k in range(self.cases.count)]

        def equations(coefficients: Floats) -> tuple[Floats, Floats]:
            score, information = -self._prior_precision @ coefficients, self._prior_precision.copy()
            for k, (design, y, weights) in enumerate(rows):
                means, places = self._means(coefficients, k, design), self._places[k]
                score[places] += (design.T * weights @ (y - means)).ravel()
                information[np.ix_(places, places)] += self._link.information(design, weights, means)
            return score, -information

        start = np.zeros(len(self._prior_precision))
        if self._link is IDENTITY:
            score, slope = equations(start)
            return np.asarray(-np.linalg.solve(slope, score))
        log_totals = np.log(np.maximum(self._totals, LEAST_TOTAL))
        intercepts = (
            log_totals[:, 1:] - log_totals[:, :1] if self._link is LOGIT else log_totals - np.log(self.sizes)[:, None]
        )
        start[: intercepts.size] = intercepts.ravel()
        found = root(equations, start, jac=True, method="lm")
        if not np.abs(found.fun).max() < 1e-4 * max(np.abs(self._totals).max(), 1):
            raise BayesSEMError(
                f"'{self.outcome.name}' cannot be adjusted for these covariates: the classes overlap so much that the "
                "weighted regression has no solution. Use fewer covariates, or merge rare categories."
            )
        return np.asarray(found.x)

    # Around that solution.

    @cached_property
    def _fitted(self) -> list[Floats]:
        """Every case's (case, column) means, if it were of each class."""
        return [self._means(self._solution, k, self.covariates.design) for k in range(self.cases.count)]

    def _scores(self, k: int) -> Floats:
        return products(self.covariates.design, (self._y - self._fitted[k]) * ~self.outcome.is_missing[:, None])

    @cached_property
    def _by_assignment(self) -> tuple[Floats, Floats]:
        """The sums of the scores and of the informations, for each class and each class assigned."""
        count, size = self.cases.count, len(self._solution)
        scores, informations = np.zeros((count, count, size)), np.zeros((count, count, size, size))
        assigned = self.weights.assignments.T * self._observed
        for k, places in enumerate(self._places):
            scores[k][:, places] = assigned @ self._scores(k)
            for information, weights in zip(informations[k], assigned, strict=True):
                information[np.ix_(places, places)] = self._link.information(
                    self.covariates.design, weights, self._fitted[k]
                )
        return scores, informations

    def _information(self, unmixing: Floats) -> Floats:
        return np.tensordot(unmixing, self._by_assignment[1], 2) + self._prior_precision

    @cached_property
    def _reported(self) -> tuple[Floats, Floats]:
        """The classes' means and the slopes in the covariates' units, with their derivatives in the coefficients."""
        columns, shares = self._y.shape[1], self.cases.weights / self.cases.weights.sum()
        per_unit = np.repeat([*np.zeros(self.cases.count), *(1 / self.covariates.steps)], columns)
        reported, derivatives = per_unit * self._solution, np.diag(per_unit)
        for places, fitted in zip(self._places, self._fitted, strict=True):
            reported[places[:columns]] = shares @ fitted
            slopes = self._link.information(self.covariates.design, shares, fitted)[:columns]
            derivatives[np.ix_(places[:columns], places)] = slopes
        return reported, derivatives

    def estimates(self, draws: slice) -> Floats:
        """Return them at these draws of the first step, by one Newton step. That is exact for the identity link."""
        unmixing, (reported, derivatives) = self.weights.unmixing_by_draw[draws], self._reported
        scores = np.tensordot(unmixing, self._by_assignment[0], 2) - self._prior_precision @ self._solution
        steps = np.linalg.solve(self._information(unmixing), scores[..., None])[..., 0]
        return np.asarray(reported + steps @ derivatives.T)

    def second_step(self, estimates: Floats) -> SecondStep:
        weights, columns = self.weights.typical, self._y.shape[1]
        probabilities = self.cases.typical_probabilities * self.cases.is_measured[:, None]
        class_sizes = self.cases.weights @ probabilities
        terms = np.zeros((len(weights), len(self._solution)))
        for k, places in enumerate(self._places):
            scores = self._scores(k)
            class_means = (weights.T * self.cases.weights) @ scores / class_sizes[:, None]
            terms[:, places] += weights[:, [k]] * (scores - probabilities @ class_means)
            terms[:, places] += probabilities[:, [k]] * class_means[k]

        reported, derivatives = self._reported
        bread = np.linalg.solve(self._information(self.weights.unmixing), derivatives.T)
        influences = terms @ bread
        for places, fitted in zip(self._places, self._fitted, strict=True):  # the covariates are a sample too
            influences[:, places[:columns]] += (fitted - reported[places[:columns]]) / self.cases.weights.sum()
        return SecondStep(estimates, self.cases.by_unit(influences), bread.T @ self._prior_precision @ bread)
