"""The moments of a moderated block's variables, in any arithmetic.

Each variable is a polynomial in the independent normal innovations, the centred covariates and the moderated SDs. So a
moment is a sum of products of normal moments and averages over the rows of covariates.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping
from fractions import Fraction
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Number
from bayessem.spec.traversal.polynomials import ONE, Monomial, Polynomial
from bayessem.spec.traversal.recursion import Recursion, Step
from bayessem.syntax.moderation import log_sd

CELL, WIDEST_CELL = 0.05, 0.5  # in SDs: a moderated SD is averaged over cells of its predictors' values


def exp(x: Any) -> Any:
    return x.exp() if hasattr(x, "exp") else np.exp(x) if isinstance(x, np.ndarray) or x else 1


class Population:
    """`rows` holds each covariate's values. With one row, the moments are conditional on it."""

    def __init__(
        self, recursion: Recursion, values: Any, rows: Mapping[str, Floats], number: Number, weights: Any = None
    ) -> None:
        self._number, self._weights, self._variables = number, weights, list[str]()
        means = {name: float(np.average(own, weights=weights)) for name, own in rows.items()}
        self.rows = {name: own - means[name] for name, own in rows.items() if np.ptp(own)}
        self._variances: dict[str, Any] = {}  # of the innovations
        self._exponents: dict[str, Polynomial] = {}  # the logs of the moderated SDs, less their constants
        self._scales: dict[str, Polynomial] = {}
        self._expected: dict[Monomial, Any] = {(): 1}
        known = {name: Polynomial.of(name) * int(name in self.rows) + self._plain(own) for name, own in means.items()}
        self.forms: dict[str, Polynomial] = recursion.run(values, known, ONE, self._settle)
        self._tilted = {symbol for form in self._exponents.values() for symbol in form.symbols}

    def _plain(self, value: float) -> Any:
        return self._number(exact(float(value))) if value else 0

    def _settle(self, step: Step) -> tuple[Polynomial, Polynomial]:
        self._variables.append(step.name)
        if step.variance is None:
            return step.mean, Polynomial()
        name, innovation, scale = step.name, Polynomial.of(step.name), ONE
        self._variances[name] = step.variance
        if step.log_sd is not None:
            scale, exponent = ONE * exp(step.log_sd.constant), step.log_sd.without(())
            if any(len(monomial) > 1 and not set(monomial) <= self.rows.keys() for monomial in exponent.terms):
                raise BayesSEMError(
                    f"{log_sd(name)} depends on a variable that is itself moderated, which is not supported. "
                    "Predict it from covariates, their products, and variables that are normal given these."
                )
            if exponent.terms:
                scale, self._exponents[log_sd(name)] = scale * Polynomial.of(log_sd(name)), exponent
            self._scales[name] = scale
        return step.mean + scale * (step.shared + innovation), innovation

    def _expectation(self, monomial: Monomial) -> Any:
        """An exponential of a normal variable shifts that variable's mean."""
        if monomial not in self._expected:
            exponent = sum((self._exponents[s] for s in monomial if s in self._exponents), Polynomial())
            fixed = {own: value for own, value in exponent.terms.items() if own[0] in self.rows}
            total = self._average([s for s in monomial if s in self.rows], fixed)
            powers = Counter(s for s in monomial if s in self._variances)
            for name in dict.fromkeys([*powers, *(s for s in exponent.symbols if s in self._variances)]):
                variance, tilt = self._variances[name], exponent.terms.get((name,))
                lower, moment = 0, 1 if tilt is None else exp(tilt * tilt * variance * self._number(Fraction(1, 2)))
                for k in range(powers[name]):
                    lower, moment = moment, variance * (lower * k + (0 if tilt is None else tilt * moment))
                total = total * moment
            self._expected[monomial] = total
        return self._expected[monomial]

    def _average(self, names: list[str], exponent: Mapping[Monomial, Any]) -> Any:
        """Return the mean over the rows of these covariates' product times an exponential."""
        if not (names or exponent):
            return 1
        n = len(next(iter(self.rows.values())))
        shares = np.ones(n) / n if self._weights is None else self._weights / self._weights.sum()
        terms = shares * np.prod([np.ones(n), *(self.rows[name] for name in names)], axis=0)
        if not exponent:
            return self._plain(terms.sum())
        features = np.column_stack([np.prod([self.rows[name] for name in own], axis=0) for own in exponent])
        widths = min(CELL * len(exponent) ** 2, WIDEST_CELL) * features.std(axis=0).clip(1e-300)
        cells = np.unique(np.round(features / widths), axis=0, return_inverse=True)[1]
        centres = np.column_stack([np.bincount(cells, shares * own) / np.bincount(cells, shares) for own in features.T])
        return sum(
            exp(sum(value * self._plain(x) for value, x in zip(exponent.values(), centre, strict=True)))
            * self._plain(weight)
            for centre, weight in zip(centres, np.bincount(cells, terms), strict=True)
        )

    def _by_parity(self, form: Polynomial) -> Mapping[frozenset[str], list[tuple[Monomial, Any]]]:
        """Group the terms by their innovations of odd power. Terms of different groups are uncorrelated."""
        groups = defaultdict(list)
        for monomial, value in form.terms.items():
            odd = (s for s in monomial if s in self._variances and s not in self._tilted and monomial.count(s) % 2)
            groups[frozenset(odd)].append((monomial, value))
        return groups

    def _products(self, first: Polynomial, second: Polynomial) -> list[Any]:
        """Return the terms of the mean of a product."""
        others = self._by_parity(second)
        return [
            x * y * self._expectation(tuple(sorted(a + b)))
            for odd, own in self._by_parity(first).items()
            for a, x in own
            for b, y in others.get(odd, ())
        ]

    def _centred(self, form: Polynomial) -> Polynomial:
        return form.without(()) - sum(self._products(form.without(()), ONE))

    def mean(self, name: str) -> Any:
        return sum(self._products(self.forms[name], ONE), self._number(0))

    def covariance_terms(self, first: str, second: str) -> list[Any]:
        return self._products(self._centred(self.forms[first]), self.forms[second].without(()))

    def mean_square_of_scale(self, name: str) -> Any:
        """Return by what a moderated SD multiplies the residual variance, on average."""
        scale = self._scales.get(name, ONE)
        return sum(self._products(scale, scale))

    @property
    def curved(self) -> set[str]:
        """The innovations that make any variable other than normal, given the covariates."""
        found = self._tilted & self._variances.keys()
        random = {symbol for symbol, form in self._exponents.items() if found.intersection(form.symbols)}
        for monomial in (monomial for name in self._variables for monomial in self.forms[name].terms):
            if len(own := [s for s in monomial if s in self._variances or s in random]) > 1:
                found.update(self._variances.keys() & own)
        return found

    def cumulant(self, weights: Mapping[str, Any], order: int) -> Any:
        """Return the third or fourth cumulant of a sum of variables, given one row. Its normal part adds nothing."""
        curved, form = self.curved, sum((self.forms[name] * weight for name, weight in weights.items()), Polynomial())
        form = self._centred(Polynomial(term for term in form.terms.items() if curved.intersection(term[0])))
        square = form * form
        return sum(self._products(square, form) if order == 3 else self._products(self._centred(square), square)) - (
            (order - 3) * 2 * sum(self._products(form, form)) * sum(self._products(form, form))
        )
