"""Solves polynomial equations one unknown at a time, as a person would, by Wu's pseudo-division.

A generic point that solves the equations guides it. The model's solutions form one irreducible set, so of a
polynomial's factors only one that is zero at that point matters, and a coefficient may divide if it is not zero there.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from flint import fmpq

from bayessem.symbolic.polynomials import Polynomial, Ring

_NEGLIGIBLE = fmpq(1, 10**100)


@dataclass(frozen=True, slots=True, eq=False)
class Equation:
    """`polynomial` is zero. One of a lower `order` is used first."""

    polynomial: Polynomial
    order: int
    degrees: Mapping[int, int]


class Elimination:
    """`preference` ranks the unknowns, by their place in the ring: the lowest is solved for first."""

    def __init__(self, ring: Ring, point: Sequence[Any], preference: Mapping[int, int]) -> None:
        self._ring, self._point, self._preference = ring, point, preference
        self.open = set(preference)
        self.equations: list[Equation] = []
        self._solved: list[tuple[int, Polynomial]] = []  # each in terms of those before it
        self._deferred: list[tuple[int, Polynomial]] = []  # each in terms of those after it

    @property
    def pivots(self) -> list[tuple[int, Polynomial]]:
        """Each solved unknown with its equation, which holds only earlier ones and those still `open`."""
        return [*self._solved, *reversed(self._deferred)]

    def add(self, polynomial: Polynomial, order: int) -> None:
        if polynomial != 0:
            essence = self.essence(polynomial)
            self.equations.append(Equation(essence, order, self._ring.degrees(essence)))

    def is_zero(self, polynomial: Polynomial) -> bool:
        return bool(abs(polynomial(*self._point)) < _NEGLIGIBLE)

    def essence(self, polynomial: Polynomial) -> Polynomial:
        """Return the factor that makes a polynomial zero."""
        factors = sorted(self._ring.factors(polynomial), key=len)
        return next((factor for factor in factors[:-1] if self.is_zero(factor)), factors[-1])

    def remainder(self, polynomial: Polynomial, divisor: Polynomial, x: int) -> Polynomial:
        """Return a multiple of `polynomial` in which `divisor` has lowered the degree in x below the divisor's."""
        ring = self._ring
        *lower, lead = ring.coefficients(divisor, x)
        while len(coefficients := ring.coefficients(polynomial, x)) > len(lower):
            shift = ring.variable(x) ** (len(coefficients) - 1 - len(lower))
            polynomial = ring.checked(lead * polynomial - coefficients[-1] * shift * divisor)
        return polynomial

    def run(self) -> None:
        """Go on until no equation holds an open unknown. Those left over are constraints."""
        while choice := self._choice():
            equation, x = choice
            if not self._divides(equation, x):
                continue
            is_last = self.open.intersection(equation.degrees) == {x}
            if not (is_last and equation.degrees[x] == 1):
                equation = self._eliminated(equation, x, is_last)
            self.equations.remove(equation)
            (self._solved if is_last else self._deferred).append((x, equation.polynomial))
            self.open.remove(x)

    def _choice(self) -> tuple[Equation, int] | None:
        self._ring.checked(self._ring.one)
        unknowns = {e: open_ones for e in self.equations if (open_ones := self.open.intersection(e.degrees))}
        uses = Counter(x for open_ones in unknowns.values() for x in open_ones)

        def cost(choice: tuple[Equation, int]) -> tuple[int, ...]:
            e, x = choice
            return e.degrees[x], uses[x] > 1, e.order, len(unknowns[e]) > 1, self._preference[x], len(e.polynomial), x

        return min(((e, x) for e, open_ones in unknowns.items() for x in open_ones), key=cost, default=None)

    def _divides(self, equation: Equation, x: int) -> bool:
        """Whether the leading coefficient may divide. If the model makes it zero, its term is dropped."""
        lead = self._ring.coefficients(equation.polynomial, x)[-1]
        if not self.is_zero(lead):
            return True
        self.equations.remove(equation)
        self.add(equation.polynomial - lead * self._ring.variable(x) ** equation.degrees[x], equation.order)
        return False

    def _eliminated(self, pivot: Equation, x: int, is_last: bool) -> Equation:
        """Take x out of the other equations, by Euclid's algorithm. Return the one that keeps it."""

        def others() -> list[Equation]:
            holders = (e for e in self.equations if e is not pivot and x in e.degrees)
            return [e for e in holders if not is_last or len(self.open.intersection(e.degrees)) == 1]

        while holders := others():
            lowest = min(holders, key=lambda e: (e.degrees[x], len(e.polynomial)))
            if lowest.degrees[x] < pivot.degrees[x]:
                pivot = lowest if self._divides(lowest, x) else pivot
                continue
            for equation in holders:
                rest = self.remainder(equation.polynomial, pivot.polynomial, x)
                self.equations.remove(equation)
                self.add(rest, equation.order)
        return pivot
