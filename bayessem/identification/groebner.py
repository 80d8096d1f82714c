"""Counts the complex solutions of a polynomial system, from a Gröbner basis (Cox, Little and O'Shea 2015, chapter 5).

It runs as a process of its own, so that it can be stopped.
"""

import json
import sys
from collections.abc import Sequence
from math import lcm
from typing import Any

from flint import fmpq_mpoly, fmpq_mpoly_ctx, fmpz_mpoly_ctx, fmpz_mpoly_vec

MOST_SOLUTIONS = 1 << 16


def _outright(polynomial: Any) -> int | None:
    """Return the last variable that occurs only in a term of its own, to the first power."""
    linear = (powers.index(1) for powers in reversed(polynomial.monoms()) if sum(powers) == 1)
    return next((k for k in linear if polynomial.derivative(k).is_constant()), None)


def _moved(polynomial: Any, k: int, step: Any) -> Any:
    """Return the polynomial with `step` added to variable k, by Taylor's formula."""
    term, power, order = polynomial.derivative(k), step, 1
    while term != 0:
        polynomial, order = polynomial + term * power, order + 1
        term, power = term.derivative(k) / order, power * step if term.derivative(k) != 0 else power
    return polynomial


def _without_linear_variables(system: list[Any]) -> list[Any]:
    """Substitute each variable that some equation gives outright, the simplest first."""
    while True:
        system = sorted((p for p in system if p != 0), key=lambda p: (p.total_degree(), len(p)))
        for equation in system:
            if (k := _outright(equation)) is not None:
                break
        else:
            return system
        step = -equation / equation.derivative(k).leading_coefficient()
        system = [_moved(p, k, step) for p in system if p is not equation]


def _standard_monomials(leads: Sequence[tuple[int, ...]], size: int) -> int | None:
    """Count the monomials that no leading term divides. They are as many as the solutions."""

    def divides(lead: tuple[int, ...], monomial: tuple[int, ...]) -> bool:
        return all(a <= b for a, b in zip(lead, monomial, strict=True))

    standard, frontier = set(), {(0,) * size}
    while frontier:
        frontier = {monomial for monomial in frontier if not any(divides(lead, monomial) for lead in leads)}
        standard |= frontier
        if len(standard) > MOST_SOLUTIONS:
            return None
        frontier = {(*m[:k], m[k] + 1, *m[k + 1 :]) for m in frontier for k in range(size)}
    return len(standard)


def count_solutions(size: int, equations: list[str]) -> int | None:
    """The equations are in FLINT's notation, in `size` variables. Return None for too many solutions to count."""
    rationals = fmpq_mpoly_ctx.get(("x", size), "degrevlex")
    system = _without_linear_variables([fmpq_mpoly(text, rationals) for text in equations])
    used = sorted({k for p in system for k, degree in enumerate(p.degrees()) if degree > 0})
    if not used:
        return int(not system)
    integers = fmpz_mpoly_ctx.get(("x", len(used)), "degrevlex")
    polynomials = []
    for p in system:
        scale = lcm(*(int(weight.q) for weight in p.coeffs()))
        polynomials.append(
            integers.from_dict({tuple(e[k] for k in used): (weight * scale).p for e, weight in p.terms()})
        )
    basis = fmpz_mpoly_vec(polynomials, integers).buchberger_naive()
    return _standard_monomials([tuple(map(int, basis[k].monomial(0))) for k in range(len(basis))], len(used))


if __name__ == "__main__":
    print(json.dumps(count_solutions(*json.load(sys.stdin))))
