"""Short formulas in the parameters, as text that the expression language reads."""

from collections import Counter
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any

type Monomial = tuple[str, ...]

MAX_TERMS = 12


class Formula:
    """A polynomial over named atoms. One that has grown too long to be read has no `terms`, and stays so."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Monomial, Fraction] | None) -> None:
        self.terms: dict[Monomial, Fraction] | None = None
        if terms is not None and len(terms) <= MAX_TERMS:
            self.terms = {monomial: weight for monomial, weight in terms.items() if weight}

    @staticmethod
    def of(value: Any) -> "Formula":
        if isinstance(value, Formula):
            return value
        return Formula({(value,): Fraction(1)} if isinstance(value, str) else {(): Fraction(value)})

    def __add__(self, other: Any) -> "Formula":
        theirs = Formula.of(other).terms
        if self.terms is None or theirs is None:
            return Formula(None)
        return _collected([*self.terms.items(), *theirs.items()])

    def __mul__(self, other: Any) -> "Formula":
        theirs = Formula.of(other).terms
        if self.terms is None or theirs is None:
            return Formula(None)
        return _collected((tuple(sorted(a + b)), v * w) for a, v in self.terms.items() for b, w in theirs.items())

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Any) -> "Formula":
        return self + Formula.of(other) * -1

    def __rsub__(self, other: Any) -> "Formula":
        return self * -1 + other

    def __rtruediv__(self, other: Any) -> "Formula":
        return Formula(None) if self.terms is None else Formula.of(f"/({self})") * other

    def __str__(self) -> str:
        terms = (self.terms or {}).items()
        added = [f"+ {product_text(Counter(monomial), weight)}" for monomial, weight in terms if weight > 0]
        subtracted = [f"- {product_text(Counter(monomial), -weight)}" for monomial, weight in terms if weight < 0]
        return " ".join(added + subtracted).removeprefix("+ ")

    def essence(self, known: Iterable[str]) -> "Formula":
        """Drop the terms, and the common factors, that are made of `known` atoms alone."""
        known = set(known)
        terms = {key: weight for key, weight in (self.terms or {}).items() if not known.issuperset(key)}
        if not terms:
            return Formula({})
        first_key, first = next(iter(terms.items()))
        common = Counter({atom: min(key.count(atom) for key in terms) for atom in known.intersection(first_key)})
        return Formula({tuple((Counter(key) - common).elements()): weight / first for key, weight in terms.items()})


def _collected(terms: Iterable[tuple[Monomial, Fraction]]) -> Formula:
    total: dict[Monomial, Fraction] = {}
    for key, weight in terms:
        total[key] = total.get(key, Fraction(0)) + weight
    return Formula(total)


def product_text(powers: Mapping[str, int], weight: Fraction = Fraction(1)) -> str:
    """Write a product. An atom that starts with "/" divides, as does a negative power."""
    is_decimal = weight.denominator > 1 and 10**20 % weight.denominator == 0
    above = [] if weight == 1 else [str(float(weight) if is_decimal else weight)]
    below: list[str] = []
    for atom, power in powers.items():
        text = atom.removeprefix("/") + (f"^{abs(power)}" if abs(power) > 1 else "")
        (below if power < 0 or atom.startswith("/") else above).append(text)
    return "/".join(["*".join(above) or "1", *below])
