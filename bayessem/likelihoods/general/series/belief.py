"""The joint normal distribution of an occasion's unknowns, given the data so far, in any arithmetic.

This is the Kalman filter (Kalman 1960), with one variable at a time (Durbin and Koopman 2012, section 6.4). A new
variable u = w'x + e joins with

    E(u) = w'm,        Cov(u, x) = w'P,        Var(u) = w'Pw + Var(e).

Once it is seen, with the residual r = u - E(u) and the covariances c = Cov(x, u),

    log p = -(log 2π + log Var(u) + r² / Var(u)) / 2,        m += c r / Var(u),        P -= c c' / Var(u).

On a tape, whatever no later step reads is never computed.
"""

from collections.abc import Sequence
from typing import Any

from bayessem.kernels.program import log_abs
from bayessem.likelihoods.general.elimination import LOG_TWO_PI
from bayessem.spec.traversal.dynamics import Matrix
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.square_matrices import mirrored


class Belief:
    """A form is linear in the unknowns' names."""

    def __init__(self, names: Sequence[str], means: Sequence[Any], covariance: Matrix) -> None:
        self._means = dict(zip(names, means, strict=True))
        self._covariances = {
            name: dict(zip(names, row, strict=True)) for name, row in zip(names, covariance, strict=True)
        }

    @property
    def names(self) -> list[str]:
        return list(self._means)

    def mean(self, form: Polynomial) -> Any:
        return form.at(self._means).constant

    def variance(self, name: str) -> Any:
        return self._covariances[name][name]

    def covariance(self, first: Polynomial, second: Polynomial) -> Any:
        with_first = {name: self._covariance_with(first, name) for name in second.symbols}
        return second.without(()).at(with_first).constant

    def covariance_matrix(self, forms: Sequence[Polynomial]) -> Matrix:
        return mirrored([[self.covariance(form, other) for other in forms[: i + 1]] for i, form in enumerate(forms)])

    def _covariance_with(self, form: Polynomial, name: str) -> Any:
        return form.without(()).at(self._covariances[name]).constant

    def add(self, name: str, form: Polynomial, variance: Any) -> None:
        """Add an unknown, which is a form plus an independent innovation with this variance."""
        row = {other: self._covariance_with(form, other) for other in self._means}
        row[name] = form.without(()).at(row).constant + variance
        self._means[name], self._covariances[name] = self.mean(form), row
        for other, covariance in row.items():
            self._covariances[other][name] = covariance

    def add_apart(self, names: Sequence[str], covariance: Matrix) -> None:
        """Add unknowns with the mean 0, which are independent of the others."""
        for name in names:
            self.add(name, Polynomial(), 0.0)
        for name, row in zip(names, covariance, strict=True):
            self._covariances[name].update(zip(names, row, strict=True))

    def observe(self, name: str, value: Any, is_seen: Any = 1.0) -> Any:
        """Condition on an unknown's value where `is_seen` is 1, and not where it is 0. Return its log-density."""
        is_unseen, with_name = 1.0 - is_seen, dict(self._covariances[name])
        variance = with_name[name] * is_seen + is_unseen
        residual = value - self._means[name]
        precision = is_seen / variance
        others = [other for other in self._means if other != name]
        for place, other in enumerate(others):
            gain = with_name[other] * precision
            self._means[other] = self._means[other] + gain * residual
            for earlier in others[: place + 1]:
                self._set(other, earlier, self._covariances[other][earlier] - gain * with_name[earlier])
        # Its own entries are set outright, so that what is seen has no variance left from rounding.
        self._means[name] = self._means[name] * is_unseen + value * is_seen
        for other, covariance in with_name.items():
            self._set(name, other, covariance * is_unseen)
        return (log_abs(variance) + residual * precision * residual + is_seen * LOG_TWO_PI) * -0.5

    def _set(self, first: str, second: str, covariance: Any) -> None:
        self._covariances[first][second] = self._covariances[second][first] = covariance

    def forget(self, name: str) -> None:
        del self._means[name], self._covariances[name]
        for row in self._covariances.values():
            del row[name]
