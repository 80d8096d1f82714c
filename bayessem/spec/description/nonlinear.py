"""A row that follows from others by a formula that is not linear."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any, NoReturn

import numpy as np

from bayessem.spec.description.functions import functions_among
from bayessem.spec.description.linear import Linear, NotLinearError, exact
from bayessem.syntax.expressions import Call, Expression, Number, evaluate

_LARGEST_PRODUCT = 8


@dataclass(frozen=True, slots=True)
class NonLinear(Linear):
    """`terms` names the rows that it rests on. Their weights and the constant only mark it as no copy and not zero.

    `steps` are evaluated in turn, each by the names of `inputs` and of earlier steps. The last gives the value.
    """

    steps: Sequence[tuple[str, Expression]] = ()
    inputs: Mapping[str, Linear] = field(default_factory=dict)
    text: str = ""

    @staticmethod
    def following(steps: Sequence[tuple[str, Expression]], inputs: Mapping[str, Linear], text: str) -> Linear:
        """Return a plain number if no input varies."""
        terms = {row: Fraction(1, 101 + 2 * row) for form in inputs.values() for row in form.terms}
        steps = [(name, _multiplied_out(expression)) for name, expression in steps]
        rule = NonLinear(terms, Fraction(1, 97), steps, inputs, text)
        if terms:
            return rule
        value = rule.at(float)
        if not np.isfinite(value):
            raise steps[-1][1].span.error(f"{text} has no finite value. Correct it.")
        return Linear.number(float(value))

    def times(self, _: Any) -> NoReturn:
        raise NotLinearError

    __add__ = __radd__ = times

    def substitute(self, rules: Mapping[int, Linear]) -> Linear:
        inputs = {name: substituted(form, rules) for name, form in self.inputs.items()}
        return NonLinear.following(self.steps, inputs, self.text)

    def at(self, value_of: Callable[[int], Any], number: Callable[[Any], Any] = float) -> Any:
        def converted(value: float) -> Any:
            return _without_exceptions(number(exact(value)))

        known = {name: _without_exceptions(form.at(value_of, number)) for name, form in self.inputs.items()}
        functions = functions_among(known.values())
        with np.errstate(all="ignore"):
            for name, expression in self.steps:
                known[name] = evaluate(expression, known.__getitem__, functions, converted)
        return known[self.steps[-1][0]]


def substituted(form: Linear, rules: Mapping[int, Linear]) -> Linear:
    """As `Linear.substitute`, where a copy may take on a rule that is not linear."""
    lead = form.copied_row
    return rules[lead] if lead is not None and lead in rules else form.substitute(rules)


def _without_exceptions(value: Any) -> Any:
    return np.float64(value) if isinstance(value, float) else value


def _multiplied_out(expression: Expression) -> Expression:
    """A whole power as a product has a derivative at zero in every arithmetic."""
    if not isinstance(expression, Call):
        return expression
    base, *rest = arguments = tuple(map(_multiplied_out, expression.arguments))
    power = rest[0].value if expression.function == "^" and isinstance(rest[0], Number) else 0
    if power in range(1, _LARGEST_PRODUCT + 1) and not isinstance(base, Call):  # nested ones would multiply the work
        return Call("*", (base,) * int(power), expression.span)
    return replace(expression, arguments=arguments)
