"""The parameters in terms of the moments, with the conditions for that and the constraints that are left over."""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod
from typing import Any

import sympy

from bayessem.identification.moments import Moment
from bayessem.spec.description.table import Node
from bayessem.symbolic.elimination import Elimination
from bayessem.symbolic.moment_equations import MomentEquations, Quantity
from bayessem.symbolic.notation import Expr, Notation
from bayessem.symbolic.polynomials import LimitError, Polynomial, Ratio, Ring
from bayessem.symbolic.regressions import Determinant, Regression, Structure

SHORT, SHORT_CONSTRAINT = 14, 30  # terms; a longer formula is given in terms of earlier results
MAX_MOMENTS = 2_000
# Which unknown of an equation to solve for first. The last are those that the others are then expressed in.
_PREFERENCE = ("intercepts", "thresholds", "means", "covariances", "loadings", "variances", "regressions", "sds")


@dataclass(frozen=True, slots=True)
class Step:
    """`symbol` = `centre` ± `radius`. With no closed form, it is a root of the polynomial in `implicit`."""

    symbol: Expr
    centre: Expr = sympy.S.Zero
    radius: Expr = sympy.S.Zero
    implicit: Expr | None = None
    regression: Regression | None = None  # of which it is a slope

    @property
    def whole(self) -> Expr:
        """An expression with all of the step's symbols."""
        return sympy.Tuple(self.symbol, self.centre, self.radius, self.implicit or 0)


@dataclass
class Derivation:
    """`limit` names what stopped the work, if anything did. The `arbitrary` symbols may take any value."""

    observable: Mapping[Expr, Quantity] = field(default_factory=dict)
    steps: list[Step] = field(default_factory=list)
    conditions: list[Expr] = field(default_factory=list)  # none may be zero
    constraints: list[Expr] = field(default_factory=list)  # each is zero
    arbitrary: list[Expr] = field(default_factory=list)
    limit: str | None = None


def derive(notation: Notation, offered: Sequence[Moment], centred: bool, time_limit: float) -> Derivation:
    if len(offered) > MAX_MOMENTS:
        return Derivation(limit=f"the limit of {MAX_MOMENTS:,} moments")
    system, started = MomentEquations(notation, offered, centred), time.monotonic()
    if structures := system.structures():
        rest = _Solver(notation, system, time_limit / 2, structures).derivation()
        if not (rest.limit or rest.arbitrary) and (whole := _with_structures(rest, list(structures.values()))):
            return whole
    time_left = max(time_limit - (time.monotonic() - started), time_limit / 2)
    return _Solver(notation, MomentEquations(notation, offered, centred), time_left, {}).derivation()


def _with_structures(rest: Derivation, structures: Sequence[Structure]) -> Derivation | None:
    """Add the structural formulas, each after those that it uses. Return nothing if the rest does not give Phi."""
    regressions = [regression for structure in structures for regression in structure.regressions]
    pending = [
        Step(slope, formula, regression=regression)
        for regression in regressions
        for slope, formula in zip(regression.slopes, regression.formulas, strict=True)
    ]
    for structure in structures:
        pending += [Step(symbol, formula) for symbol, formula in structure.covariances.items() if symbol != formula]
    needs = {step: step.whole.free_symbols - {step.symbol} for step in (*rest.steps, *pending)}
    steps, known = list[Step](), set(rest.observable)
    while step := next((step for step, symbols in needs.items() if symbols <= known), None):
        steps.append(step)
        known.add(step.symbol)
        del needs[step]
    constraints = [zero for structure in structures for zero in structure.constraints]
    if needs or not all(zero.free_symbols <= known for zero in constraints):
        return None
    slopes = {step.symbol: step.centre for step in pending if step.regression and not step.centre.has(Determinant)}
    divisors = (regression.divisor for regression in regressions if not regression.is_least_squares)
    conditions = [*rest.conditions, *divisors]
    constraints = [*rest.constraints, *(_without_slopes(zero, slopes) for zero in constraints)]
    return Derivation(rest.observable, steps, list(dict.fromkeys(conditions)), constraints)


def _without_slopes(zero: Expr, slopes: Mapping[Expr, Expr]) -> Expr:
    """Return a constraint in the covariances alone, if that leaves it short."""
    whole = zero.xreplace(slopes)
    if whole.count_ops() > 2 * SHORT_CONSTRAINT:
        return zero
    polynomial = sympy.expand(sympy.numer(sympy.together(whole)))
    return polynomial if len(sympy.Add.make_args(polynomial)) <= SHORT_CONSTRAINT else zero


class _Solver:
    """The parameters of the `structures` count as known."""

    def __init__(
        self, notation: Notation, system: MomentEquations, time_limit: float, structures: Mapping[int, Structure]
    ) -> None:
        self._notation, self._system = notation, system
        self._equations = list(system.written(structures))
        table, used = notation.table, set().union(*(equation.free_symbols for _, equation in self._equations))
        known: set[Expr] = set()
        for structure in structures.values():
            known.update(slope for regression in structure.regressions for slope in regression.slopes)
            known.update(symbol for symbol, formula in structure.covariances.items() if symbol != formula)
        kinds: dict[Expr, str] = {
            s: table.parameters[row].kind
            for row, s in notation.leads.items()
            if system.concerns(row) and s not in known
        }
        kinds |= {symbol: quantity.kind_of_parameter for symbol, quantity in system.auxiliary.items() if symbol in used}
        ranks = {symbol: _PREFERENCE.index(kind) for symbol, kind in kinds.items()}
        self._ring = ring = Ring([*notation.leads.values(), *system.auxiliary, *system.observable], time_limit)
        point = system.generic_point()
        self._elimination = Elimination(
            ring, [point[s] for s in ring.symbols], {ring.place(s): k for s, k in ranks.items()}
        )
        kinds |= {symbol: quantity.kind_of_parameter for symbol, quantity in system.observable.items()}
        self._positive = {ring.place(symbol) for symbol, kind in kinds.items() if kind in ("variances", "sds")}
        self._intercepts = {ring.place(symbol) for symbol in ranks if kinds[symbol] in ("intercepts", "thresholds")}
        self._explicit: dict[int, Polynomial] = {}  # the short equations, in the moments and the roots alone

    def derivation(self) -> Derivation:
        ring, elimination, derivation = self._ring, self._elimination, Derivation(self._system.observable)
        ring.allow(0.7)  # the rest of the time is for writing down what was found
        try:
            for order, equation in self._equations:
                elimination.add(self._polynomial(equation), order)
            elimination.run()
        except LimitError as limit:
            derivation.limit = str(limit)
        ring.allow(1.0)
        unsolved, divisors = set(elimination.open) if derivation.limit else set(), []
        try:
            for x, polynomial in elimination.pivots:
                if unsolved.intersection(ring.degrees(polynomial)):
                    unsolved.add(x)
                    continue
                is_intercept = x in self._intercepts  # which reads best in terms of the slopes
                equation = polynomial if is_intercept else self._shortened(polynomial, SHORT, x)
                coefficients = ring.coefficients(equation, x)
                divisors += ring.factors(coefficients[-1])
                derivation.steps.append(self._step(x, coefficients))
            if not derivation.limit:
                derivation.arbitrary = [ring.symbols[x] for x in sorted(elimination.open)]
                derivation.constraints = [
                    ring.expanded(self._shortened(e.polynomial, SHORT_CONSTRAINT)) for e in elimination.equations
                ]
        except LimitError as limit:
            derivation.limit = str(limit)
        derivation.conditions = list(dict.fromkeys(self._conditions(divisors)))
        return derivation

    def _polynomial(self, expression: Expr) -> Polynomial:
        ring = self._ring
        if expression.is_Symbol:
            return ring.of(expression).numerator
        if expression.is_Rational:
            return ring.number(expression).numerator
        if expression.is_Pow:
            return self._polynomial(expression.base) ** int(expression.exp)
        return (sum if expression.is_Add else prod)(map(self._polynomial, expression.args))

    def _shortened(self, polynomial: Polynomial, most: int, x: int | None = None) -> Polynomial:
        """Put the earlier results into an equation, if that leaves it short."""
        result = polynomial
        for y in reversed(self._explicit):
            if len(result) <= 20 * most and result.degrees()[y] >= self._explicit[y].degrees()[y]:
                rest = self._elimination.remainder(result, self._explicit[y], y)
                result = self._elimination.essence(rest) if rest != 0 else result
        if len(result) > most or (x is not None and result.degrees()[x] < 1):
            result = polynomial
        if x is not None and len(result) <= most:
            self._explicit[x] = result
        return result

    def _step(self, x: int, coefficients: Sequence[Polynomial]) -> Step:
        ring, symbol = self._ring, self._ring.symbols[x]
        if len(coefficients) == 2:
            return Step(symbol, ring.factored(-coefficients[0], coefficients[1]))
        if len(coefficients) > 3:
            return Step(symbol, implicit=sum(ring.expanded(c) * symbol**k for k, c in enumerate(coefficients)))
        c, b, a = coefficients
        radius = sympy.sqrt(ring.factored(b * b - 4 * a * c, 4 * a * a))
        if b == 0 and x in self._positive:
            return Step(symbol, radius)
        return Step(symbol, ring.factored(-b, 2 * a), radius)

    def _conditions(self, divisors: Sequence[Polynomial]) -> Iterator[Expr]:
        """Yield what must not be zero, in terms of the parameters where that is short."""
        ring, table = self._ring, self._notation.table
        factors = {str(factor): factor for factor in divisors}
        meanings: dict[Expr, Any] = {}
        squares: dict[int, Polynomial] = {}  # each SD's square is its variance

        def sd_of(node: Node, variance: Ratio) -> Ratio:
            sd = ring.of(self._system.sd(node))
            squares[ring.place(self._system.sd(node))] = (sd * sd - variance).numerator
            return sd

        factors = {name: factor for name, factor in factors.items() if not self._is_positive(factor)}
        if not factors:
            return
        with suppress(LimitError):
            values = table.complete({row: ring.of(s) for row, s in self._notation.leads.items()}, ring.number)
            meanings = self._system.values_at(values, sd_of)
        for factor in factors.values():
            parts = [factor]
            with suppress(LimitError):
                composed = self._composed(factor, meanings).numerator if meanings else factor
                for x, square in squares.items():
                    composed = self._elimination.remainder(composed, square, x)
                in_parameters = ring.factors(composed)
                parts = in_parameters if max(map(len, in_parameters), default=0) <= SHORT // 2 else parts
            yield from (ring.expanded(part) for part in parts if not self._is_positive(part))

    def _composed(self, polynomial: Polynomial, meanings: Mapping[Expr, Any]) -> Ratio:
        ring, used = self._ring, self._ring.degrees(polynomial)
        terms = (
            prod((meanings[ring.symbols[k]] for k in used for _ in range(powers[k])), start=ring.number(weight))
            for powers, weight in polynomial.terms()
        )
        return sum(terms, ring.number(0))

    def _is_positive(self, polynomial: Polynomial) -> bool:
        """Whether it is a sum of variances, each perhaps times a square."""
        signed = [k for k in self._ring.degrees(polynomial) if k not in self._positive]
        powers = [[monomial[k] for k in signed] for monomial in polynomial.monoms()]
        squares = not any(power % 2 for exponents in powers for power in exponents)
        return min(polynomial.coeffs()) > 0 and squares and not all(map(any, powers))
