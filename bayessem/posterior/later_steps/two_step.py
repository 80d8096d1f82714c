"""The classes' regression on predictors, with the measurement held as fitted (Bakk and Kuha 2018).

With f_k a case's density in class k at one draw of the first step, the coefficients B maximize

    sum over the cases of w log(sum over k of p_k f_k) + log prior,    where p = softmax(x'B, 0).

A case's score is x ⊗ (r - p), where r_k is in proportion to p_k f_k. The prior is that of a fit's own `class ~ x`,
which is the same for any reference class. It keeps the coefficients finite where a predictor separates the classes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize
from scipy.special import softmax

from bayessem.common.arrays import Floats
from bayessem.likelihoods.layout import draw_batches
from bayessem.posterior.later_steps.first_step import Classified
from bayessem.posterior.later_steps.regression import Predictors, multinomial_information, products
from bayessem.posterior.later_steps.uncertainty import SecondStep
from bayessem.spec.priors.log_odds_priors import SLOPE_SD

INTERCEPT_SD = 3.0  # of each class's own log weight, at the predictors' means
TOLERANCE = 0.1  # the length of a last Newton step, in standard errors
MOST_STEPS = 60
_CACHE_SHARE = 20  # these arrays are passed over many times, so their batches are this much smaller


@dataclass(frozen=True)
class ClassRegression:
    """Coefficients are flat, by term and then by class. The last class has none."""

    cases: Classified
    values: Floats  # the first step's (parameter, draw)
    predictors: Predictors

    @property
    def _design(self) -> Floats:
        return self.predictors.design

    @cached_property
    def _prior_precision(self) -> Floats:
        count = self.cases.count
        sds = np.array([INTERCEPT_SD, *[SLOPE_SD] * len(self.predictors.names)])
        return np.kron(np.diag(sds**-2), np.eye(count - 1) - 1 / count)

    def _log_posterior(self, coefficients: Floats, densities: Floats) -> tuple[Floats, Floats]:
        """Return each draw's value and gradient. The densities are (draw, class, case)."""
        by_class = coefficients.reshape(len(coefficients), self._design.shape[1], -1).mT
        odds = np.exp((by_class @ self._design.T).clip(-300, 300))
        joint = odds * densities[:, :-1]
        total_odds, total_joint = 1 + odds.sum(axis=1), densities[:, -1] + joint.sum(axis=1)
        excess = joint / total_joint[:, None] - odds / total_odds[:, None]
        pull = coefficients @ self._prior_precision
        value = np.log(total_joint / total_odds) @ self.cases.weights - (pull * coefficients).sum(axis=1) / 2
        gradient = (excess @ (self.cases.weights[:, None] * self._design)).mT.reshape(coefficients.shape) - pull
        return value, gradient

    def _probabilities(self, coefficients: Floats) -> tuple[Floats, Floats]:
        """Return p and r at the typical densities, without the last class."""
        log_odds = np.pad(self._design @ coefficients.reshape(self._design.shape[1], -1), ((0, 0), (0, 1)))
        prior = softmax(log_odds, axis=1)
        joint = prior * self.cases.typical_densities + 1e-300
        return prior[:, :-1], joint[:, :-1] / joint.sum(axis=1, keepdims=True)

    def _information(self, coefficients: Floats) -> Floats:
        """That of known classes, less what is lost by not knowing them (Louis 1982), and the prior's."""
        known, lost = (
            multinomial_information(self._design, self.cases.weights, probabilities)
            for probabilities in self._probabilities(coefficients)
        )
        return known - lost + self._prior_precision

    @cached_property
    def _mode(self) -> Floats:
        """The maximum at the typical densities."""
        densities, size = self.cases.typical_densities.T[None], self.cases.weights.sum()

        def loss(coefficients: Floats) -> tuple[float, Floats]:
            value, gradient = self._log_posterior(coefficients[None], densities)
            return -value[0] / size, -gradient[0] / size

        start = np.zeros(len(self._prior_precision))
        start[: self.cases.count - 1] = np.log(self.cases.shares[:-1] / self.cases.shares[-1])
        options = {"gtol": 1e-3 / size}
        found = minimize(
            loss, start, method="trust-exact", jac=True, hess=lambda at: self._information(at) / size, options=options
        )
        return np.asarray(found.x)

    @cached_property
    def _inverse_information(self) -> Floats:
        return np.linalg.inv(self._information(self._mode))

    def _maxima(self, densities: Floats) -> Floats:
        """Return each draw's maximum, by Newton's steps with the curvature at the mode. A step that fails is halved."""
        best = np.tile(self._mode, (len(densities), 1))
        highest, steps, active = np.full(len(best), -np.inf), np.zeros_like(best), np.arange(len(best))
        for _ in range(MOST_STEPS):
            value, gradient = self._log_posterior(best[active] + steps[active], densities[active])
            has_risen = value > highest[active]
            risen = active[has_risen]
            best[risen] += steps[risen]
            highest[risen] = value[has_risen]
            steps[active] /= 2
            steps[risen] = gradient[has_risen] @ self._inverse_information
            is_done = has_risen & ((steps[active] * gradient).sum(axis=1) < TOLERANCE**2)
            best[active[is_done]] += steps[active[is_done]]
            active = active[~is_done]
            if not len(active):
                break
        return best

    @cached_property
    def _to_units(self) -> Floats:
        """The matrix that takes a row of coefficients to the predictors' own units and origins."""
        means, steps = self.predictors.means, self.predictors.steps
        matrix = np.diag([1.0, *(1 / steps)])
        matrix[1:, 0] = -means / steps
        return np.kron(matrix, np.eye(self.cases.count - 1))

    def estimates(self, draws: slice) -> Floats:
        """Return the (draw, coefficient) maxima at these draws of the first step."""
        batches = draw_batches(self.values[:, draws], _CACHE_SHARE * self.cases.typical_densities.size)
        return np.vstack([self._maxima(self.cases.densities(batch).mT) for batch in batches]) @ self._to_units

    def second_step(self, estimates: Floats) -> SecondStep:
        prior, posterior = self._probabilities(self._mode)
        bread = self._inverse_information @ self._to_units
        influences = self.cases.by_unit(products(self._design, posterior - prior)) @ bread
        return SecondStep(estimates, influences, bread.T @ self._prior_precision @ bread)

    @property
    def prior_shares(self) -> Floats:
        """For each term, the largest share of a log odds ratio's precision that comes from the prior."""
        inverse, count = self._inverse_information, self.cases.count - 1
        from_prior = inverse @ self._prior_precision @ inverse
        shares = []
        for start in range(0, len(inverse), count):
            term = slice(start, start + count)
            shares.append(np.linalg.eigvals(np.linalg.solve(inverse[term, term], from_prior[term, term])).real.max())
        return np.array(shares)
