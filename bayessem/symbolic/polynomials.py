"""Exact polynomials and their ratios, under limits of time and size.

SymPy cannot be stopped midway, and is slow to cancel. So FLINT does the arithmetic, in steps of bounded size with a
look at the clock between them, and SymPy only receives the results.
"""

import time
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import sympy
from flint import fmpq, fmpq_mpoly_ctx

from bayessem.symbolic.notation import Expr

MAX_TERMS = 2_000
type Polynomial = Any  # FLINT is untyped


class LimitError(Exception):
    """The work has reached a limit, which the message names."""


class Ring:
    """Polynomials in these symbols, which are indexed by position. All work must end within `seconds`."""

    def __init__(self, symbols: Sequence[Expr], seconds: float) -> None:
        self.symbols, self._places = symbols, {symbol: place for place, symbol in enumerate(symbols)}
        self._context = fmpq_mpoly_ctx.get(("x", max(len(symbols), 1)), "degrevlex")
        self._seconds, self._started, self._share = seconds, time.monotonic(), 1.0
        self.one = self._context.constant(1)

    def allow(self, share: float) -> None:
        """Let the work run until this share of the time is spent."""
        self._share = share

    def place(self, symbol: Expr) -> int:
        return self._places[symbol]

    def variable(self, place: int) -> Polynomial:
        return self._context.gen(place)

    def of(self, symbol: Expr) -> "Ratio":
        return Ratio(self, self.variable(self._places[symbol]), self.one)

    def number(self, value: Fraction | int) -> "Ratio":
        return Ratio(self, self.one * fmpq(int(value.numerator), int(value.denominator)), self.one)

    def checked(self, polynomial: Polynomial) -> Polynomial:
        if time.monotonic() > self._started + self._share * self._seconds:
            raise LimitError(f"the time limit of {self._seconds:g} seconds")
        if len(polynomial) > MAX_TERMS:
            raise LimitError(f"the limit of {MAX_TERMS:,} terms in a formula")
        return polynomial

    def degrees(self, polynomial: Polynomial) -> dict[int, int]:
        return {place: int(degree) for place, degree in enumerate(polynomial.degrees()) if degree > 0}

    def coefficients(self, polynomial: Polynomial, place: int) -> list[Polynomial]:
        """Return the coefficients of one symbol's powers, from the constant up."""
        coefficients, variable = [], self.variable(place)
        while polynomial != 0:
            polynomial, constant = divmod(polynomial, variable)
            coefficients.append(constant)
        return coefficients

    def factors(self, polynomial: Polynomial) -> list[Polynomial]:
        _, factors = self._factorization(polynomial)
        return [factor for factor, _ in factors]

    def _factorization(self, polynomial: Polynomial) -> tuple[Any, list[tuple[Polynomial, int]]]:
        """FLINT's time grows with the symbols of the ring, used or not, so factor in a ring of the used ones."""
        used = dict(enumerate(self.degrees(self.checked(polynomial))))
        small = fmpq_mpoly_ctx.get(("used", max(len(used), 1)), "degrevlex")
        content, factors = polynomial.project_to_context(small, {old: new for new, old in used.items()}).factor()
        return content, [(factor.project_to_context(self._context, used), power) for factor, power in factors]

    def expanded(self, polynomial: Polynomial) -> Expr:
        used, terms = self.degrees(polynomial), []
        for powers, weight in polynomial.terms():
            factors = (self.symbols[place] ** int(powers[place]) for place in used)
            terms.append(sympy.Mul(_rational(weight), *factors))
        return sympy.Add(*terms)

    def factored(self, numerator: Polynomial, denominator: Polynomial) -> Expr:
        """Return a ratio in lowest terms, with each sum's sign chosen so that it reads naturally."""
        common, scale, parts = self.checked(numerator).gcd(self.checked(denominator)), fmpq(1), []
        for polynomial, side in ((numerator / common, 1), (denominator / common, -1)):
            content, factors = self._factorization(polynomial)
            scale *= content**side
            for factor, power in factors:
                weights = factor.coeffs()
                lean = sum(1 if weight > 0 else -1 for weight in weights)
                has_constant = not any(factor.monomial(len(weights) - 1))
                sign = -1 if (weights[-1] < 0 if has_constant else lean < 0) else 1
                scale *= sign**power
                parts.append((factor * sign, int(power) * side))
        for place, (factor, power) in enumerate(parts):
            if scale < 0 and power % 2 and min(factor.coeffs()) < 0:  # a difference takes up the minus sign
                parts[place], scale = (-factor, power), -scale
        return sympy.Mul(_rational(scale), *(self.expanded(factor) ** power for factor, power in parts))


def _rational(number: Any) -> Expr:
    return sympy.Rational(int(number.p), int(number.q))


class Ratio:
    """A ratio of polynomials in lowest terms, with the arithmetic that the implied moments need."""

    __slots__ = ("denominator", "numerator", "ring")

    def __init__(self, ring: Ring, numerator: Polynomial, denominator: Polynomial) -> None:
        self.ring, self.numerator, self.denominator = ring, ring.checked(numerator), ring.checked(denominator)
        if not denominator.is_one():
            common = numerator.gcd(denominator)
            self.numerator, self.denominator = numerator / common, denominator / common

    def _like(self, other: Any) -> "Ratio":
        return other if isinstance(other, Ratio) else self.ring.number(other)

    def __add__(self, other: Any) -> "Ratio":
        other = self._like(other)
        if self.denominator == other.denominator:
            return Ratio(self.ring, self.numerator + other.numerator, self.denominator)
        return Ratio(
            self.ring,
            self.numerator * other.denominator + other.numerator * self.denominator,
            self.denominator * other.denominator,
        )

    def __mul__(self, other: Any) -> "Ratio":
        other = self._like(other)
        return Ratio(self.ring, self.numerator * other.numerator, self.denominator * other.denominator)

    __radd__ = __add__
    __rmul__ = __mul__

    def __sub__(self, other: Any) -> "Ratio":
        return self + self._like(other) * -1

    def __rsub__(self, other: Any) -> "Ratio":
        return self * -1 + other

    def __rtruediv__(self, other: Any) -> "Ratio":
        return Ratio(self.ring, self.denominator, self.numerator) * other

    def __truediv__(self, other: Any) -> "Ratio":
        return self * (1 / self._like(other))

    def to_sympy(self) -> Expr:
        return self.ring.factored(self.numerator, self.denominator)
