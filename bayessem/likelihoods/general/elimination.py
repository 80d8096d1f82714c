"""Gaussian elimination of a unit's unknown values, one at a time and in any arithmetic.

A factor is exp(-w r² / 2), for a weight w and a form r that is a polynomial in the unknowns. Two factors that are
linear in an unknown u are rewritten as one with u and one without:

    w (u + s)² + v (a u + t)² = (w + v a²) (u + s + (t - a s) v a / (w + v a²))² + (t - a s)² v w / (w + v a²).

This is a Givens rotation without square roots (Gentleman 1973). The one factor that is left with u is its pivot. It
gives the normal distribution of u, given the unknowns that remain.
"""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import reduce
from operator import mul
from typing import Any, NamedTuple

from bayessem.kernels.program import log_abs, sqrt
from bayessem.spec.traversal.polynomials import ONE, Monomial, Polynomial

TINY = 1e-100  # is added to a pivot's weight, which missing values can leave at 0
LOG_TWO_PI = math.log(2 * math.pi)


class Factor(NamedTuple):
    form: Polynomial
    weight: Any
    name: str = ""  # the variable whose equation this is; a pivot's form has the coefficient 1 on it

    def at(self, values: Mapping[str, Any]) -> "Factor":
        return self._replace(form=self.form.at(values))


def eliminated(names: Iterable[str], factors: Sequence[Factor]) -> tuple[list[Factor], list[Factor]]:
    """Return each unknown's pivot, and the factors that are left, which have none of these unknowns."""
    pivots, rest = [], list(factors)
    for name in names:
        pivot, rest = _pivot(name, rest)
        pivots.append(pivot)
    return pivots, rest


def _pivot(name: str, factors: Sequence[Factor]) -> tuple[Factor, list[Factor]]:
    unknown = (name,)

    def has_constant_slope(factor: Factor) -> bool:
        return isinstance(factor.form.terms[unknown], int | float)

    rest = [factor for factor in factors if unknown not in factor.form.terms]
    involved = [factor for factor in factors if unknown in factor.form.terms]
    involved.sort(key=lambda factor: (not has_constant_slope(factor), factor.name != name))
    alone = [factor for factor in involved if factor.form.symbols == [name]]
    shift, weight = Polynomial(), TINY
    if len(alone) > 1:
        # Merged first, many indicators leave a single factor that has other unknowns.
        slopes = [(factor.form.terms[unknown], factor) for factor in alone]
        weight = sum((slope * slope * factor.weight for slope, factor in slopes), weight)
        shift += sum(slope * factor.weight * factor.form.constant for slope, factor in slopes) / weight
        rest += [Factor(factor.form.without(unknown) + shift * -slope, factor.weight) for slope, factor in slopes]
        involved = [factor for factor in involved if factor.form.symbols != [name]]
    elif involved and has_constant_slope(involved[0]):
        first = involved.pop(0)
        slope = first.form.terms[unknown]
        shift, weight = first.form.without(unknown) * (1 / slope), first.weight * slope**2 + TINY
    for factor in involved:
        slope = factor.form.terms[unknown]
        remainder, total = factor.form.without(unknown) + shift * -slope, slope * factor.weight * slope + weight
        rest.append(Factor(remainder, factor.weight * weight / total, factor.name))
        shift, weight = shift + remainder * (slope * factor.weight / total), total
    return Factor(shift + Polynomial.of(name), weight, name), rest


def pivots_of_normal_equations(equations: Mapping[str, Polynomial]) -> list[Factor]:
    """Return the same pivots, in this order, from half the derivative of Σ w r² by each unknown.

    This is Cholesky's factorization. It takes a third of the operations, but loses digits where one weight is huge.
    """
    left, pivots = dict(equations), list[Factor]()
    for name in equations:
        # The matrix is symmetric, so the entries of the unknowns that are gone need no computing.
        row = left.pop(name).terms
        shift = Polynomial(term for term in row.items() if left.keys() >= set(term[0])) * (1 / row[name,])
        for other in shift.symbols:
            left[other] += shift * -row[other,]
        pivots.append(Factor(shift + Polynomial.of(name), row[name,], name))
    return pivots


def log_volume(pivots: Iterable[Factor]) -> Any:
    """Return the log of the pivots' integral."""
    weights = [pivot.weight for pivot in pivots]
    return sum((log_abs(weight) * -0.5 for weight in weights), 0.5 * LOG_TWO_PI * len(weights))


def log_value(factors: Iterable[Factor], total: Any = 0.0) -> Any:
    """Add the log of factors that have no unknowns."""
    return sum((factor.weight * -0.5 * factor.form.constant * factor.form.constant for factor in factors), total)


def conditional_mean(pivot: Factor, values: Mapping[str, Any]) -> Any:
    return pivot.form.without((pivot.name,)).at(values).constant * -1.0


def mode(pivots: Sequence[Factor]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for pivot in reversed(pivots):
        values[pivot.name] = conditional_mean(pivot, values)
    return values


def as_normal(pivots: Sequence[Factor], forms: Iterable[Polynomial]) -> list[Polynomial]:
    """Return linear forms of the unknowns as forms of independent standard normals, which have the same names."""
    standardized: dict[str, Polynomial] = {}
    for form, weight, name in reversed(pivots):
        standardized[name] = Polynomial.of(name) * (1 / sqrt(weight)) - substituted(form.without((name,)), standardized)
    return [substituted(form, standardized) for form in forms]


def substituted(form: Polynomial, replacements: Mapping[str, Polynomial]) -> Polynomial:
    """Return a form with other forms in place of some of its symbols."""
    terms: list[tuple[Monomial, Any]] = []
    for monomial, coefficient in form.terms.items():
        factors = [replacements[symbol] if symbol in replacements else Polynomial.of(symbol) for symbol in monomial]
        terms += (reduce(mul, factors or [ONE]) * coefficient).terms.items()
    return Polynomial(terms)


def tangent(form: Polynomial, point: Mapping[str, Any]) -> Polynomial:
    """Return the linear form that touches a polynomial at a point."""
    line = Polynomial()
    for monomial, coefficient in form.terms.items():
        if len(monomial) > 1:
            line += Polynomial([(monomial, coefficient)]).at(point) * (1 - len(monomial))
        for place in range(max(len(monomial), 1)):
            others = Polynomial([(monomial[:place] + monomial[place + 1 :], coefficient)]).at(point)
            line += Polynomial.of(*monomial[place : place + 1]) * others.constant
    return line


def cover(monomials: Collection[Monomial], given: Sequence[str], order: Sequence[str]) -> list[str]:
    """Return the `given` symbols and a few more, given which no monomial has a degree above 1."""
    chosen = list(given)
    while True:
        remaining = ([symbol for symbol in monomial if symbol not in chosen] for monomial in monomials)
        curved = [symbols for symbols in remaining if len(symbols) > 1]
        if not curved:
            return chosen
        counts = Counter(symbol for symbols in curved for symbol in symbols)
        squared = {symbol for symbols in curved for symbol in symbols if symbols.count(symbol) > 1}
        chosen.append(max(counts, key=lambda symbol: (symbol in squared, counts[symbol], -order.index(symbol))))
