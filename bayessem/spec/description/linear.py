"""Exact linear functions of the table's rows."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any


class NotLinearError(ArithmeticError):
    pass


def exact(value: float) -> Fraction:
    """Return the fraction that a user meant: 1/10 for 0.1, and 1/3 for the float nearest to it."""
    simple = Fraction(value).limit_denominator(10_000)
    return simple if float(simple) == value else Fraction(repr(float(value)))


@dataclass(frozen=True, slots=True)
class Linear:
    """`constant` plus the sum of each row's value times its weight in `terms`."""

    terms: Mapping[int, Fraction] = field(default_factory=dict)
    constant: Fraction = Fraction(0)

    @staticmethod
    def of(row: int) -> "Linear":
        return Linear({row: Fraction(1)})

    @staticmethod
    def number(value: float) -> "Linear":
        return Linear({}, exact(value))

    @property
    def copied_row(self) -> int | None:
        """The row that this merely repeats, if any."""
        return next(iter(self.terms)) if list(self.terms.values()) == [1] and not self.constant else None

    def __add__(self, other: "Linear") -> "Linear":
        terms = dict(self.terms)
        for row, weight in other.terms.items():
            terms[row] = terms.get(row, Fraction(0)) + weight
        return Linear({row: weight for row, weight in terms.items() if weight}, self.constant + other.constant)

    def times(self, factor: Fraction) -> "Linear":
        return Linear({row: weight * factor for row, weight in self.terms.items() if factor}, self.constant * factor)

    def __neg__(self) -> "Linear":
        return self.times(Fraction(-1))

    def __sub__(self, other: "Linear") -> "Linear":
        return self + -other

    def __mul__(self, other: "Linear") -> "Linear":
        return other.times(self.constant) if not self.terms else self.times(other.as_constant())

    def __truediv__(self, other: "Linear") -> "Linear":
        return self.times(1 / other.as_constant())

    def as_constant(self) -> Fraction:
        if self.terms:
            raise NotLinearError
        return self.constant

    def substitute(self, rules: Mapping[int, "Linear"]) -> "Linear":
        result = Linear({row: weight for row, weight in self.terms.items() if row not in rules}, self.constant)
        for row in self.terms.keys() & rules.keys():
            result += rules[row].times(self.terms[row])
        return result

    def at(self, value_of: Callable[[int], Any], number: Callable[[Any], Any] = float) -> Any:
        """Evaluate in any arithmetic, into which `number` converts a fraction."""
        parts = [value_of(row) if w == 1 else number(w) * value_of(row) for row, w in self.terms.items()]
        if self.constant or not parts:
            parts.append(number(self.constant))
        return sum(parts[1:], parts[0])
