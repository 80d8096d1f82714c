"""What `Model.solve()` returns."""

from collections.abc import Iterator, Sequence

import sympy

from bayessem.common.errors import counted, listing
from bayessem.identification.moments import Moment
from bayessem.show.spelling import Spelling, indexed, tex_text
from bayessem.show.typeset import Heading, Line, cut_short
from bayessem.spec.description.table import Table
from bayessem.symbolic.notation import Expr, Notation, Symbolic
from bayessem.symbolic.regressions import Determinant
from bayessem.symbolic.solving import Derivation, Step, derive

_LEGEND = {
    "sigma": "σ is a covariance",
    "m": "m is a mean",
    "rho": "ρ is a covariance with the standardized response behind an ordinal variable",
    "z": "z is the normal quantile of the share of answers up to a category",
    "s": "s is the SD of a response",
    "Phi": "Φ is a covariance within F",
    "M": "M is an unobserved mean",
}
_DIVISOR = Spelling("det Σzx", r"\det \Sigma_{zx}")


class Solution(Symbolic):
    """The parameters in terms of the moments.

    Attributes
    ----------
    formulas, sympy
        Each solved parameter's SymPy formula, by name. Its symbols are `moments`, `signs` and `arbitrary` ones.
    moments
        The symbols of the observable moments, by names such as "Y~~E", "Y~1" and "y|t1".
    signs
        One symbol for each plus-or-minus, which may be 1 or -1.
    conditions
        What must not be zero for the formulas to hold, as `Ne`.
    constraints
        The constraints that the model puts on the moments, as `Eq`: one for each degree of freedom.
    arbitrary
        In an unidentified model, the symbols that may take any value. The others follow from them.
    limit
        The limit that stopped the work, or None if it finished.

    Examples
    --------
    >>> len(bs.Model("f =~ x1 + x2 + x3 + x4").solve().constraints)
    2
    >>> bs.Model("f =~ x1 + b*x2 + x3").solve().sympy["f=~x3"]
    sigma_x2_x3/sigma_x1_x2
    """

    def __init__(self, notation: Notation, derivation: Derivation) -> None:
        super().__init__(notation)
        self._derivation, table = derivation, notation.table
        self.limit, self.arbitrary = derivation.limit, derivation.arbitrary
        self.moments = {quantity.name_in(table): symbol for symbol, quantity in derivation.observable.items()}
        self.signs: list[Expr] = []
        solved: dict[Expr, Expr] = {}
        for step in (step for step in derivation.steps if step.implicit is None):
            formula = step.centre
            if step.radius != 0:
                sign = notation.symbol(("sign", step.symbol), f"sign_{step.symbol}", indexed("pm"))
                self.signs.append(sign)
                formula += step.radius * sign
            solved[step.symbol] = formula.xreplace(solved)
        self.formulas = self.sympy = {
            table.parameters[row].name: notation.values[row].xreplace(solved)
            for row in table.free
            if row < notation.model_rows and notation.values[row].free_symbols <= {*solved, *self.arbitrary}
        }
        self.conditions = [sympy.Ne(condition, 0, evaluate=False) for condition in derivation.conditions]
        self.constraints = [
            sympy.Eq(*(side.xreplace(solved) for side in _sides(zero)), evaluate=False)
            for zero in derivation.constraints
        ]

    def sheet(self) -> Iterator[str | Heading | Line]:
        derivation, steps = self._derivation, self._needed_steps()
        if self.limit:
            yield Heading(f"The work stopped at {self.limit}.")
            more = " time_limit= allows more time." if "time" in self.limit else ""
            yield f"What follows holds, but is incomplete, and has no constraints. identify() gives the verdict.{more}"
        if self.arbitrary:
            yield Heading("The model is not identified.")
            names = listing((self._spellings[symbol].text for symbol in self.arbitrary), 12)
            yield f"Choose any value for {names} that keeps the variances positive. The rest then fit just as well."
        if steps:
            yield Heading("The parameters in terms of the moments")
            letters = set(map(self._notation.letter_of, sympy.Tuple(*self._formulas(steps)).free_symbols))
            legend = [text for letter, text in _LEGEND.items() if letter in letters]
            if legend:
                yield f"Here {listing(legend)}."
            yield from cut_short([line for step in steps for line in _lines(step)], "formulas")
        if self.signs:
            yield "Either sign of a root gives the same moments, so the data cannot choose between them."
        if self.conditions:
            yield Heading("Provided that")
            divisors = (_DIVISOR if divisor.has(Determinant) else divisor for divisor in derivation.conditions)
            yield from cut_short([Line(divisor, "≠", sympy.Integer(0)) for divisor in divisors], "conditions")
        if self.constraints:
            yield Heading(f"The model puts {counted(len(self.constraints), 'constraint')} on the moments")
            lines = [Line(left, "=", right) for left, right in map(_sides, derivation.constraints)]
            yield from cut_short(lines, "constraints")
        elif not self.limit:
            yield "No equation is left over, so the model puts no equality constraint on the moments."

    def _formulas(self, steps: list[Step]) -> list[Expr]:
        return [*(step.whole for step in steps), *self._derivation.constraints, *self._derivation.conditions]

    def _needed_steps(self) -> list[Step]:
        """Keep the model's own parameters, and whatever else a formula still refers to."""
        notation = self._notation
        needed = {symbol for row, symbol in notation.leads.items() if row < notation.model_rows}
        needed.update(symbol for zero in self._derivation.constraints for symbol in zero.free_symbols)
        for step in reversed(self._derivation.steps):
            if step.symbol in needed:
                needed |= step.whole.free_symbols
        return [step for step in self._derivation.steps if step.symbol in needed]


def solution_of(table: Table, offered: Sequence[Moment], centred: bool, time_limit: float) -> Solution:
    notation = Notation(table)
    return Solution(notation, derive(notation, offered, centred, time_limit))


def _lines(step: Step) -> Iterator[Line]:
    """The slopes of an equation with several predictors come together, with the first."""
    regression = step.regression
    if not regression or len(regression.slopes) == 1:
        yield _line(step)
    elif step.symbol == regression.slopes[0]:
        z = "x" if regression.is_least_squares else "z"
        formula = Spelling(f"Σ{z}x⁻¹ Σ{z}y", rf"\Sigma_{{{z}x}}^{{-1}} \Sigma_{{{z}y}}")
        sets = {"y": [regression.outcome], "x": regression.predictors, "z": regression.instruments}
        where = "; ".join(f"{key} = {', '.join(sets[key])}" for key in dict.fromkeys(("y", "x", z)))
        yield Line(
            sympy.Matrix(regression.slopes), "=", formula, ",", Spelling(f"with {where}", tex_text(f"with {where}"))
        )


def _line(step: Step) -> Line:
    if step.implicit is not None:
        return Line(step.symbol, ":", step.implicit, "=", sympy.Integer(0))
    if step.radius == 0:
        return Line(step.symbol, "=", step.centre)
    if step.centre == 0:
        return Line(step.symbol, "=", "±", step.radius)
    return Line(step.symbol, "=", step.centre, "±", step.radius)


def _sides(zero: Expr) -> tuple[Expr, Expr]:
    left = sympy.Add(*(term for term in sympy.Add.make_args(zero) if not term.could_extract_minus_sign()))
    return left, left - zero
