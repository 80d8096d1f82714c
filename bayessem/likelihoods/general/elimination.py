"""Integrates a case's unknown values out of its normal factors, one at a time and in any arithmetic.

A factor is exp(-weight * form² / 2), where the form is a polynomial in the unknowns. Eliminating an unknown that enters
linearly is a Givens rotation without square roots (Gentleman, 1973). It leaves one `pivot`, which gives the unknown's
distribution given those that remain.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bayessem.kernels.program import log_abs, sqrt
from bayessem.spec.traversal.polynomials import Monomial, Polynomial

TINY = 1e-100  # is added to a pivot's weight, which missing values can leave at 0
LOG_TWO_PI = math.log(2 * math.pi)


class Factor(NamedTuple):
    form: Polynomial
    weight: Any
    name: str = ""  # the variable whose equation this is; a pivot's form has the coefficient 1 on it


def _pivot(name: str, factors: Sequence[Factor]) -> tuple[Factor, list[Factor]]:
    key, rest = (name,), [factor for factor in factors if (name,) not in factor.form.terms]
    own = [factor for factor in factors if key in factor.form.terms]
    own.sort(key=lambda factor: (not isinstance(factor.form.terms[key], int | float), factor.name != name))
    shift, weight = Polynomial(), TINY
    if len(pure := [factor for factor in own if factor.form.symbols == [name]]) > 1:
        # Merged first, many indicators leave a single factor that has other unknowns.
        weight = sum((f.form.terms[key] * f.form.terms[key] * f.weight for f in pure), weight)
        shift += sum(f.form.terms[key] * f.weight * f.form.constant for f in pure) / weight
        rest += [Factor(f.form.without(key) - shift * f.form.terms[key], f.weight) for f in pure]
        own = [factor for factor in own if factor.form.symbols != [name]]
    elif own and isinstance(slope := own[0].form.terms[key], int | float):
        shift, weight = own[0].form.without(key) * (1 / slope), own[0].weight * slope**2 + TINY
        own = own[1:]
    for form, other, source in own:
        slope = form.terms[key]
        left, total = form.without(key) - shift * slope, slope * other * slope + weight
        rest.append(Factor(left, other * weight / total, source))
        shift, weight = shift + left * (slope * other / total), total
    return Factor(shift + Polynomial.of(name), weight, name), rest


def eliminated(names: Iterable[str], factors: Sequence[Factor]) -> tuple[list[Factor], list[Factor]]:
    """Return each unknown's pivot, and the factors that are left, which have none of these unknowns."""
    pivots, rest = [], list(factors)
    for name in names:
        pivot, rest = _pivot(name, rest)
        pivots.append(pivot)
    return pivots, rest


def log_volume(pivots: Iterable[Factor]) -> Any:
    """Return the log of the pivots' integral."""
    weights = [pivot.weight for pivot in pivots]
    return sum((log_abs(weight) * -0.5 for weight in weights), 0.5 * LOG_TWO_PI * len(weights))


def log_value(factors: Iterable[Factor], total: Any = 0.0) -> Any:
    """Add the log of factors that have no unknowns."""
    return sum((f.weight * -0.5 * f.form.constant * f.form.constant for f in factors), total)


def solved(pivots: Sequence[Factor], deviations: Mapping[str, Any] = {}) -> dict[str, Any]:
    """Return the unknowns' values: at their mode, or so many conditional SDs from it."""
    values: dict[str, Any] = {}
    for form, weight, name in reversed(pivots):
        values[name] = form.without((name,)).at(values).constant * -1.0
        if name in deviations:
            values[name] = deviations[name] * (1 / sqrt(weight)) + values[name]
    return values


def as_normal(pivots: Sequence[Factor], forms: Iterable[Polynomial]) -> list[Polynomial]:
    """Return linear forms of the unknowns as forms of independent standard normals, which have the same names."""
    found: dict[str, Polynomial] = {}

    def expanded(form: Polynomial) -> Polynomial:
        return (
            sum((found[key[0]] * value for key, value in form.without(()).terms.items()), Polynomial()) + form.constant
        )

    for form, weight, name in reversed(pivots):
        found[name] = Polynomial.of(name) * (1 / sqrt(weight)) - expanded(form.without((name,)))
    return list(map(expanded, forms))


def tangent(form: Polynomial, point: Mapping[str, Any]) -> Polynomial:
    """Return the linear form that touches it at a point."""
    line = Polynomial()
    for monomial, value in form.terms.items():
        if len(monomial) > 1:
            line += Polynomial([(monomial, value)]).at(point) * (1 - len(monomial))
        for place in range(max(len(monomial), 1)):
            others = Polynomial([(monomial[:place] + monomial[place + 1 :], value)]).at(point)
            line += Polynomial.of(*monomial[place : place + 1]) * others.constant
    return line


def cover(monomials: Collection[Monomial], given: Sequence[str], order: Sequence[str]) -> list[str]:
    """Return the `given` symbols and a few more, given which no monomial has a degree above 1."""
    chosen = list(given)
    while left := [own for monomial in monomials if len(own := [s for s in monomial if s not in chosen]) > 1]:
        counts = Counter(symbol for own in left for symbol in own)
        squared = {symbol for own in left for symbol in own if own.count(symbol) > 1}
        chosen.append(max(counts, key=lambda s: (s in squared, counts[s], -order.index(s))))
    return chosen
