"""Polynomials in named symbols, with coefficients in any arithmetic."""

from collections.abc import Iterable, Mapping
from typing import Any

type Monomial = tuple[str, ...]  # its symbols in order, each as often as its power


class Polynomial:
    """A coefficient belongs on the right of an operator, as not every arithmetic leaves the work to this class."""

    __slots__ = ("terms",)
    __array_ufunc__ = None  # so that NumPy's numbers and arrays leave the work to it

    def __init__(self, terms: Iterable[tuple[Monomial, Any]] = ()) -> None:
        self.terms: dict[Monomial, Any] = {}
        for monomial, value in terms:
            if not (isinstance(value, int | float) and value == 0):
                self.terms[monomial] = value + self.terms[monomial] if monomial in self.terms else value

    @classmethod
    def of(cls, *symbols: str) -> "Polynomial":
        return cls([(symbols, 1)])

    @property
    def constant(self) -> Any:
        return self.terms.get((), 0)

    @property
    def symbols(self) -> list[str]:
        return list(dict.fromkeys(symbol for monomial in self.terms for symbol in monomial))

    def without(self, monomial: Monomial) -> "Polynomial":
        return Polynomial(term for term in self.terms.items() if term[0] != monomial)

    def __add__(self, other: Any) -> "Polynomial":
        added = other.terms if isinstance(other, Polynomial) else {(): other}
        return Polynomial([*self.terms.items(), *added.items()])

    def __sub__(self, other: Any) -> "Polynomial":
        return self + other * -1

    def __mul__(self, other: Any) -> "Polynomial":
        if not isinstance(other, Polynomial):
            return Polynomial((monomial, value * other) for monomial, value in self.terms.items())
        return Polynomial((tuple(sorted(a + b)), x * y) for a, x in self.terms.items() for b, y in other.terms.items())

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: Any) -> "Polynomial":
        return self * -1 + other

    def __rtruediv__(self, other: Any) -> "Polynomial":
        """Divide by its constant. Only a feedback loop divides, and no symbol lies in one."""
        return Polynomial([((), other / self.constant)])

    def at(self, values: Mapping[str, Any]) -> "Polynomial":
        """Return it with these coefficients in place of some symbols."""
        terms = []
        for monomial, value in self.terms.items():
            for symbol in (symbol for symbol in monomial if symbol in values):
                value = value * values[symbol]
            terms.append((tuple(symbol for symbol in monomial if symbol not in values), value))
        return Polynomial(terms)


ONE = Polynomial.of()
