"""A belief with some unknowns u written in independent standard normals e, which is a partial Cholesky factorization:

    x = m + We + r,        W = Cov(x, e),        Cov(r) = P - WW'.

What depends on u alone says nothing of r. So once e has any other mean and covariance, x has m + W E(e) and
Cov(r) + W Cov(e) W'. An unknown that is known already has a column of zeros in W, and nothing is divided by it.
"""

from collections.abc import Mapping
from typing import Any

from bayessem.kernels.program import sqrt
from bayessem.likelihoods.general.elimination import Factor, substituted
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.spec.traversal.dynamics import first_covariance, transition_of
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.recursion import Recursion
from bayessem.spec.traversal.square_matrices import Matrix, matrix_sum, product, symmetric_product

_LEAST_VARIANCE = 1e-24


def standard(name: str) -> str:
    """Return the symbol for an unknown's e."""
    return f"standard({name})"


def belief_about(forms: Mapping[str, Polynomial], belief: Belief) -> Belief:
    """Return the distribution of some linear forms, as unknowns with these names."""
    return Belief(list(forms), [*map(belief.mean, forms.values())], belief.covariance_matrix(list(forms.values())))


class Split:
    """`is_split` has, for each u in order, 1 where it is written in its e, and 0 where it stays in r."""

    def __init__(self, belief: Belief, is_split: Mapping[str, Any]) -> None:
        self._names, self.symbols = belief.names, [standard(name) for name in is_split]
        unknowns = [Polynomial.of(name) for name in self._names]
        self._means, self._rest = [*map(belief.mean, unknowns)], belief.covariance_matrix(unknowns)
        self._weights: Matrix = [[] for _ in unknowns]
        self.sds: dict[str, Any] = {}  # of each u, given the earlier ones
        for name, mark in is_split.items():
            self._split_off(name, mark)
        self.forms = {  # m + We
            name: Polynomial([((), mean), *(((symbol,), w) for symbol, w in zip(self.symbols, row, strict=True))])
            for name, mean, row in zip(self._names, self._means, self._weights, strict=True)
        }

    def _split_off(self, name: str, mark: Any) -> None:
        place, rest = self._names.index(name), self._rest
        variance = rest[place][place]
        self.sds[name] = sqrt(sqrt(variance * variance + _LEAST_VARIANCE**2))  # rounding may leave it below 0
        factor = mark / self.sds[name]
        column = [covariance * factor for covariance in rest[place]]
        for i, weight in enumerate(column):
            self._weights[i].append(weight)
            for j in range(i + 1):
                left = rest[i][j] * (1.0 - mark) if place in (i, j) else rest[i][j] - weight * column[j]
                rest[i][j] = rest[j][i] = left

    @property
    def priors(self) -> list[Factor]:
        return [Factor(Polynomial.of(symbol), 1.0, symbol) for symbol in self.symbols]

    def at(self, e: Mapping[str, Any]) -> dict[str, Any]:
        """Return each unknown's mean given e."""
        return {name: form.at(e).constant for name, form in self.forms.items()}

    def in_symbols(self, factor: Factor) -> Factor:
        """Return a linear factor in the u as one in the e."""
        return factor._replace(form=substituted(factor.form, self.forms))

    def given(self, means: Mapping[str, Any], covariance: Matrix | None = None) -> Belief:
        """Return the belief once e has these moments. With no covariance, e is known."""
        total = self._rest
        if covariance is not None:
            total = matrix_sum(total, symmetric_product(product(self._weights, covariance), self._weights))
        return Belief(self._names, [*self.at(means).values()], total)

    def with_symbols(self, forms: Mapping[str, Polynomial]) -> Belief:
        """Return the joint distribution of the e and of some linear forms, which take these names."""
        joint = Belief(self._names, [0.0] * len(self._names), self._rest)
        for symbol in self.symbols:
            joint.add(symbol, Polynomial(), 1.0)
        whole = {name: form + Polynomial.of(name) for name, form in self.forms.items()}
        named = {name: substituted(form, whole) for name, form in forms.items()}
        return belief_about({symbol: Polynomial.of(symbol) for symbol in self.symbols} | named, joint)


def first_state(
    recursion: Recursion, values: Any, above: Mapping[str, Any], noise: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the lags of a series' first occasion, as smooth functions of standard normal `noise` for each."""
    covariance = first_covariance(recursion, transition_of(recursion, values, above))
    split = Split(Belief(list(noise), [0.0] * len(noise), covariance), dict.fromkeys(noise, 1.0))
    return split.at({standard(name): z for name, z in noise.items()})
