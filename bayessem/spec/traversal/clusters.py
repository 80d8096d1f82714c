"""One cluster's moments, as polynomials in its random effects. The coefficients may be of any arithmetic."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Implied, implied_moments

type Monomial = tuple[Node, ...]  # its factors, sorted


@dataclass(frozen=True, slots=True)
class Polynomial:
    terms: Mapping[Monomial, Any]

    __array_ufunc__ = None

    @classmethod
    def of(cls, value: Any) -> "Polynomial":
        return value if isinstance(value, Polynomial) else cls({} if type(value) is int and not value else {(): value})

    def __getitem__(self, monomial: Monomial) -> Any:
        return self.terms.get(monomial, 0)

    def __add__(self, other: Any) -> "Polynomial":
        terms = dict(self.terms)
        for key, value in Polynomial.of(other).terms.items():
            terms[key] = terms[key] + value if key in terms else value
        return Polynomial(terms)

    def __mul__(self, other: Any) -> "Polynomial":
        pairs = ((a, x, b, y) for a, x in self.terms.items() for b, y in Polynomial.of(other).terms.items())
        return sum((Polynomial({tuple(sorted(a + b)): x * y}) for a, x, b, y in pairs), Polynomial({}))

    __radd__, __rmul__ = __add__, __mul__

    def __sub__(self, other: Any) -> "Polynomial":
        return self + Polynomial.of(other) * -1

    def __rsub__(self, other: Any) -> "Polynomial":
        return self * -1 + other

    def __rtruediv__(self, other: Any) -> "Polynomial":
        """Only a feedback loop divides, and no random slope lies in one."""
        return Polynomial.of(other / self[()])

    @property
    def varies(self) -> bool:
        return any(self.terms)

    def averaged(self, cov: Callable[[Node, Node], Any], block: int | None = None) -> "Polynomial":
        """Return the expectation over one block's variables, or over all. They are normal with mean 0."""

        def moment(factors: Monomial) -> Any:  # by Isserlis's theorem
            pairs = (k for k in range(1, len(factors)) if factors[k].block == factors[0].block)
            terms = (cov(factors[0], factors[k]) * moment(factors[1:k] + factors[k + 1 :]) for k in pairs)
            return sum(terms) if factors else 1

        total = Polynomial({})
        for monomial, value in self.terms.items():
            taken = tuple(node for node in monomial if block in (None, node.block))
            if len(taken) % 2 == 0:
                total += Polynomial({tuple(node for node in monomial if node not in taken): value * moment(taken)})
        return total


@dataclass(frozen=True)
class Cluster:
    """A cluster of the group whose first block is `number`.

    Each variable of a higher level is its `centre` plus a deviation. The polynomials are in these deviations.
    """

    table: Table
    number: int
    parameters: Sequence[Any]
    centre: Callable[[Node], Any]

    def above(self, name: str) -> Polynomial:
        """Return a random slope, or the part of an observed variable that lies between clusters."""
        node = Node(self.number + (Node(self.number + 1, name) in self.table.slope_nodes), name)
        parts = (part for part in self.table.parts_of(node) if part.block > self.number)
        return sum((Polynomial({(part,): 1}) + self.centre(part) for part in parts), Polynomial({}))

    @cached_property
    def values(self) -> list[Polynomial]:
        """Every row's value in this cluster."""
        slopes = {row: self.above(str(p.slope)) for row, p in self.table.slopes if p.block == self.number}
        return [slopes[row] if row in slopes else Polynomial.of(value) for row, value in enumerate(self.parameters)]

    @cached_property
    def within(self) -> Implied:
        return implied_moments(self.table.given_slopes, self.values)[self.number]

    def intercept(self, name: str) -> Polynomial:
        """Return an outcome's mean where the covariates of level 1 are 0. A slope multiplies its whole predictor."""
        paths = [(row, p) for row, p in self.table.slopes if p.block == self.number]
        (totals,) = self.within.total_rows([name], [p.target.name for _, p in paths]) if paths else [[]]
        terms = (self.values[row] * self.above(p.source.name) * t for (row, p), t in zip(paths, totals, strict=True))
        return sum(terms, self.above(name) + self.within.mean[name].get(None, 0))

    def averaged(self, cov: Callable[[Node, Node], Any], covariates: Mapping[tuple[str, str], Any]) -> Implied:
        """Return the moments within clusters, averaged over these. `covariates` holds their own covariances.

        What the covariates explain beyond their average weights counts with the residual covariance.
        """
        within = self.within
        weights = {name: {key: Polynomial.of(w) for key, w in own.items()} for name, own in within.mean.items()}
        for name in weights:
            weights[name][None] = self.intercept(name) - self.above(name)
        means = {name: {key: w.averaged(cov)[()] for key, w in own.items()} for name, own in weights.items()}
        totals = {name: {other: Polynomial.of(x) for other, x in own.items()} for name, own in within.cov.items()}
        varying = [
            (name, key, w - means[name][key]) for name, own in weights.items() for key, w in own.items() if w.varies
        ]
        for (first, a, left), (second, b, right) in product(varying, repeat=2):
            if a is not None and b is not None:
                totals[first][second] = left * right * covariates[a, b] + totals[first].get(second, 0)
        return Implied({name: {b: x.averaged(cov)[()] for b, x in own.items()} for name, own in totals.items()}, means)
