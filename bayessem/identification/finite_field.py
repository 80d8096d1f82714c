"""Exact values and gradients modulo a prime.

A polynomial of degree d that is not zero vanishes at a random point with a probability of at most d / p (Schwartz
1980). So for p = 2^61 - 1 such a point is generic except with a probability near 1e-16, and no tolerance is needed.
"""

import random
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import numpy as np
from flint import nmod, nmod_mat, nmod_poly

from bayessem.spec.description.functions import functions_for
from bayessem.spec.traversal.moments import Sparse
from bayessem.spec.traversal.stationary import Vector, solver_for

PRIME = 2**61 - 1
ZERO = nmod_poly([], PRIME)  # the gradient of a constant
MOST_LOGARITHMS = 2000
SMALL = 2**40  # sums of a few hundredths of such numbers do not wrap round the prime
_BASE = nmod(37**2, PRIME)  # the square of a primitive root, which stands for exp(1/100)


def element(value: Fraction | int) -> Any:
    return nmod(value.numerator % PRIME, PRIME) / (value.denominator % PRIME)


def random_element(rng: random.Random, below: int = PRIME) -> Any:
    return nmod(rng.randrange(1, below), PRIME)


def as_fraction(value: Any, largest: int = 10**6) -> Fraction | None:
    """Return the small fraction that an element stands for, if there is one, by the extended Euclidean algorithm."""
    last_numerator, numerator = PRIME, int(value)
    last_denominator, denominator = 0, 1
    while numerator > largest:
        quotient = last_numerator // numerator
        last_numerator, numerator = numerator, last_numerator - quotient * numerator
        last_denominator, denominator = denominator, last_denominator - quotient * denominator
    return Fraction(numerator, denominator) if abs(denominator) <= largest else None


def matrix_of(rows: Sequence[Sequence[Any]], width: int) -> Any:
    """Rows that are too short end in zeros."""
    entries: list[Any] = []
    for row in rows:
        entries += row
        entries += [0] * (width - len(row))
    return nmod_mat(len(rows), width, entries, PRIME)


def null_space(rows: Sequence[Sequence[Any]], width: int) -> list[list[Any]]:
    """Return a basis in which each vector has an entry of its own, so that unrelated vectors share none."""
    basis, count = matrix_of(rows or [[]], width).nullspace()
    return basis.transpose().tolist()[:count]


def rank(rows: Sequence[Sequence[Any]], width: int) -> int:
    return int(matrix_of(rows, width).rank())


def echelon_rows(rows: Sequence[Sequence[Any]], width: int) -> list[list[Any]]:
    """Return the rows of the reduced echelon form that are not zero."""
    reduced, count = matrix_of(rows, width).rref()
    return reduced.tolist()[:count]


def independent_rows(rows: Sequence[Sequence[Any]]) -> list[int]:
    """Return the places of the rows that are no combinations of earlier ones."""
    reduced, count = matrix_of(rows, len(rows[0]) if rows else 0).transpose().rref()
    return [next(place for place, entry in enumerate(line) if entry != 0) for line in reduced.tolist()[:count]]


def solution(rows: Sequence[Sequence[Any]], right: Sequence[Any]) -> list[Any] | None:
    """Solve a square system, unless it is singular."""
    try:
        return list(matrix_of(rows, len(rows)).solve(matrix_of([[entry] for entry in right], 1)).entries())
    except ZeroDivisionError:
        return None


def _exactly(number: Any) -> Any:
    if isinstance(number, np.ndarray):  # one point of a sample
        number = number.item()
    return element(Fraction(number)) if isinstance(number, float) else number


class Dual:
    """A value and its gradient. The gradient is stored as a polynomial's coefficients, which FLINT adds fast."""

    __slots__ = ("slope", "value")
    __array_ufunc__ = None  # so that an array leaves its arithmetic with a dual to the dual

    def __init__(self, value: Any, slope: Any = ZERO) -> None:
        self.value, self.slope = value, slope

    def __add__(self, other: Any) -> "Dual":
        if isinstance(other, Dual):
            return Dual(self.value + other.value, self.slope if other.slope is ZERO else self.slope + other.slope)
        return Dual(self.value + _exactly(other), self.slope)

    def __mul__(self, other: Any) -> "Dual":
        if isinstance(other, Dual) and other.slope is not ZERO:
            return Dual(self.value * other.value, self.slope * other.value + other.slope * self.value)
        factor = other.value if isinstance(other, Dual) else _exactly(other)
        return Dual(self.value * factor, ZERO if self.slope is ZERO else self.slope * factor)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> "Dual":
        return Dual(-self.value, -self.slope)

    def __sub__(self, other: Any) -> "Dual":
        return self + -other

    def __rsub__(self, other: Any) -> "Dual":
        return -self + other

    def __rtruediv__(self, other: Any) -> "Dual":
        return Dual(1 / self.value, self.slope * (-1 / self.value**2)) * other

    def __truediv__(self, other: Any) -> "Dual":
        return self * (1 / other if isinstance(other, Dual) else 1 / (element(1) * _exactly(other)))

    def exp(self) -> "Dual":
        """Its value is arbitrary, but the same for the same argument."""
        value = random_element(random.Random(int(self.value))) ** 2 if self.value != 0 else element(1)
        return Dual(value, self.slope * value)


def constant(value: Fraction | int) -> Dual:
    return Dual(element(value))


def scaled_root(x: Any) -> Any:
    """Return the square root divided by its own value. A constant factor changes no rank."""
    return Dual(element(1), x.slope * (1 / (2 * x.value))) if isinstance(x, Dual) else 1


def _square_root(value: Any) -> Any:
    """Return a square's root. This power gives it because the prime is 3 modulo 4."""
    return value ** ((PRIME + 1) // 4)


def is_positive(value: Any) -> bool:
    """The squares play the part of the positive numbers: they have roots, and are closed under products."""
    return bool(value ** ((PRIME - 1) // 2) != PRIME - 1)


def _exponential(value: Any) -> Any:
    """Return a power of a fixed base. For `SMALL` numbers, that of a sum is the product of those of its terms.

    A rank can rest on that: additive log odds have odds ratios that are equal, and not merely arbitrary.
    """
    hundredths = int(value * 100)
    return _BASE ** ((hundredths if hundredths < PRIME // 2 else hundredths - PRIME) % (PRIME - 1))


class Functions:
    """The expression language's functions on duals.

    A root is a true one. `log` takes fresh values, which `exp` undoes, also across sums of logarithms.
    """

    def __init__(self) -> None:
        self.met_negative = False  # if so, a root did not exist at this point, and another point is needed
        self._fresh: dict[tuple[str, int], Any] = {}
        self._logarithms: dict[int, Any] = {0: element(1)}  # each logarithm's value, and what it is the logarithm of

    def table(self) -> dict[str, Callable[..., Dual]]:
        return {
            "abs": lambda x: x if is_positive(x.value) else -x,
            "exp": self.exp,
            "log": self.log,
            "sqrt": self.sqrt,
            "^": self.power,
            "pnorm": lambda x: Dual(self._value("pnorm", x), x.slope * self._value("dnorm", x)),
            "tanh": lambda x: 1 - 2 / (self.exp(x) * self.exp(x) + 1),
        }

    def _value(self, function: str, x: Dual) -> Any:
        """It follows from the argument, so that it differs between arguments in separate expressions too."""
        key = function, int(x.value)
        return self._fresh.setdefault(key, random_element(random.Random(str(key))) ** 2)

    def sqrt(self, x: Dual) -> Dual:
        self.met_negative |= not is_positive(x.value) and x.slope != ZERO
        root = _square_root(x.value)
        return Dual(root, x.slope * (root / (2 * x.value)) if root != 0 else ZERO)

    def log(self, x: Dual) -> Dual:
        value = self._value("log", x)
        if int(value) not in self._logarithms and len(self._logarithms) < MOST_LOGARITHMS:
            self._remember_sums(value, x.value)
        return Dual(value, x.slope * (1 / x.value))

    def _remember_sums(self, logarithm: Any, argument: Any) -> None:
        """Let `exp` undo each known sum of logarithms plus a small multiple of this one."""
        root, known = _square_root(argument), list(self._logarithms.items())
        for halves in (-4, -2, -1, 1, 2, 4):
            multiple = logarithm * element(Fraction(halves, 2))
            power = root**halves if halves % 2 else argument ** (halves // 2)
            self._logarithms |= {int(multiple + total): power * product for total, product in known}

    def exp(self, x: Dual) -> Dual:
        value = self._logarithms.get(int(x.value)) or _exponential(x.value)
        self._fresh.setdefault(("log", int(value)), x.value)
        return Dual(value, x.slope * value)

    def power(self, base: Dual, exponent: Dual) -> Dual:
        fraction = as_fraction(exponent.value) if exponent.slope == ZERO else None
        if fraction is None or fraction.denominator > 2:
            return self.exp(exponent * self.log(base))
        if fraction.denominator == 2:
            base = self.sqrt(base)
        times = fraction.numerator
        return Dual(base.value**times, base.slope * (times * base.value ** (times - 1))) if times else constant(1)


def _fixed_points(weights: Sequence[Sparse], constants: Sequence[Vector]) -> list[Vector]:
    """Solve x = B x + c for the values, and then x' = B x' + (B' x + c') for the gradients."""
    size, zero = len(weights), constant(0)
    lines = [{place: zero + weight for place, weight in line.items()} for line in weights]
    rows = [[(i == j) - line.get(j, zero).value for j in range(size)] for i, line in enumerate(lines)]
    inverse = matrix_of(rows, size).inv()
    solutions = []
    for entries in ([zero + entry for entry in column] for column in constants):
        values = (inverse * matrix_of([[entry.value] for entry in entries], 1)).entries()
        sides = [
            sum((weight.slope * values[place] for place, weight in line.items()), entry.slope).coeffs()
            for line, entry in zip(lines, entries, strict=True)
        ]
        slopes = (inverse * matrix_of(sides, max(1, *map(len, sides)))).tolist()
        solutions.append([Dual(value, nmod_poly(slope, PRIME)) for value, slope in zip(values, slopes, strict=True)])
    return solutions


functions_for.register(Dual, lambda _: Functions().table())
solver_for.register(Dual, lambda _: _fixed_points)
