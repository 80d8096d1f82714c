"""Arithmetic over names: its parser, and one evaluator for every kind of number."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.syntax.scanner import Span, Token, scan

MAX_NESTING = 40
FUNCTIONS = ("abs", "exp", "log", "pnorm", "sqrt", "tanh")


@dataclass(frozen=True, slots=True)
class Number:
    value: float
    span: Span


@dataclass(frozen=True, slots=True)
class Name:
    name: str
    span: Span


@dataclass(frozen=True, slots=True)
class Text:
    text: str
    span: Span


@dataclass(frozen=True, slots=True)
class Call:
    """A function or an operator. `+` and `*` take many arguments; `-` and `/` take one, and negate or invert it."""

    function: str
    arguments: tuple["Expression", ...]
    span: Span


type Expression = Number | Name | Text | Call
_OPERATORS = ("+", "-", "*", "/", "^")


def parse_expression(text: str) -> Expression:
    tokens = [token for token in scan(text) if token.kind != "newline"]
    if not tokens:
        raise BayesSEMError("The expression is empty. Give a name, or arithmetic such as 'a*b'.")
    return expression_from(tokens)


def expression_from(tokens: Sequence[Token]) -> Expression:
    """Parse all of `tokens`, of which there is at least one."""
    parser = _Parser(tokens)
    expression = parser.sum()
    if parser.position < len(tokens):
        extra = tokens[parser.position]
        advice = "Put a name such as `share[1]` in back-quotes." if extra.text == "[" else "Is an operator missing?"
        raise extra.span.error(f"'{extra.text}' cannot follow '{expression.span.text}'. {advice}")
    return expression


class _Parser:
    """Recursive descent with R's precedence, one method for each rule."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.position = 0
        self.depth = 0

    def take(self, *symbols: str) -> Token | None:
        if self.position < len(self.tokens) and self.tokens[self.position].is_symbol(*symbols):
            self.position += 1
            return self.tokens[self.position - 1]
        return None

    def chain(self, operand: Callable[[], Expression], join: str, invert: str) -> Expression:
        operands = [operand()]
        while token := self.take(join, invert):
            following = operand()
            inverted = Call(invert, (following,), token.span.to(following.span))
            operands.append(following if token.text == join else inverted)
        span = operands[0].span.to(self.tokens[self.position - 1].span)
        return Call(join, tuple(operands), span) if len(operands) > 1 else operands[0]

    def sum(self) -> Expression:
        return self.chain(self.product, "+", "-")

    def product(self) -> Expression:
        return self.chain(self.signed, "*", "/")

    def signed(self) -> Expression:
        self.depth += 1
        if self.depth > MAX_NESTING:
            span = self.tokens[self.position - 1].span
            raise span.error(f"this is nested more than {MAX_NESTING} deep. Name its parts with :=.")
        if sign := self.take("+", "-"):
            operand = self.signed()
            result: Expression = Call(sign.text, (operand,), sign.span.to(operand.span))
        else:
            result = self.atom()
            if self.take("^"):
                exponent = self.signed()
                result = Call("^", (result, exponent), result.span.to(exponent.span))
        self.depth -= 1
        return result

    def atom(self) -> Expression:
        if self.position == len(self.tokens):
            raise self.tokens[-1].span.error(f"a name or a number must follow '{self.tokens[-1].text}'.")
        if opening := self.take("("):
            inner = self.sum()
            return Call("+", (inner,), opening.span.to(self.close(opening)))
        token = self.tokens[self.position]
        self.position += 1
        if token.kind == "number":
            if not math.isfinite(float(token.text)):
                raise token.span.error(f"{token.text} is too large a number. Use a smaller one.")
            return Number(float(token.text), token.span)
        if token.kind == "string":
            return Text(token.text, token.span)
        if token.kind != "name":
            raise token.span.error(f"a name or a number belongs here, not '{token.text}'.")
        if opening := self.take("("):
            arguments = [self.sum()]
            while self.take(","):
                arguments.append(self.sum())
            return Call(token.text, tuple(arguments), token.span.to(self.close(opening)))
        return Name(token.text, token.span)

    def close(self, opening: Token) -> Span:
        if closing := self.take(")"):
            return closing.span
        raise opening.span.error("this '(' is not closed where it should be. Add a ')', or the missing operator.")


def names_in(expression: Expression) -> Iterator[Name]:
    """Yield the names that `expression` uses, and refuse anything in it that is not arithmetic."""
    match expression:
        case Name():
            yield expression
        case Text(span=span):
            raise span.error("quoted text has no value here. Remove the quotes, or use `back-quotes` for a name.")
        case Call(function, arguments, span):
            if function not in (*_OPERATORS, *FUNCTIONS):
                known = suggest(function, FUNCTIONS) or f" The functions are {listing(FUNCTIONS)}."
                raise span.error(f"{function}() is not a known function.{known}")
            if function in FUNCTIONS and len(arguments) != 1:
                raise span.error(f"{function}() takes one argument, not {len(arguments)}.")
            for argument in arguments:
                yield from names_in(argument)


def evaluate(
    expression: Expression,
    value_of: Callable[[str], Any],
    functions: Mapping[str, Callable[..., Any]],
    number: Callable[[float], Any] = float,
) -> Any:
    """Evaluate an expression that `names_in` accepts. `functions` holds FUNCTIONS, and may replace `^`."""
    if isinstance(expression, Number):
        return number(expression.value)
    if isinstance(expression, Name):
        return value_of(expression.name)
    assert isinstance(expression, Call)
    values = [evaluate(argument, value_of, functions, number) for argument in expression.arguments]
    match expression.function:
        case "+":
            return reduce(operator.add, values)
        case "*":
            return reduce(operator.mul, values)
        case "-":
            return -values[0]
        case "/":
            return number(1.0) / values[0]
        case "^":
            return functions.get("^", operator.pow)(*values)
    return functions[expression.function](*values)


ON_FLOATS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "exp": math.exp,
    "log": math.log,
    "pnorm": lambda x: math.erfc(-x / math.sqrt(2)) / 2,
    "sqrt": math.sqrt,
    "tanh": math.tanh,
    "^": math.pow,
}


def constant(expression: Expression) -> float:
    """Return the value of an expression that has to be a plain number."""
    for name in names_in(expression):
        raise name.span.error(f"a number belongs here, not '{name.name}'.")
    try:
        value = float(evaluate(expression, float, ON_FLOATS))
    except (ArithmeticError, ValueError):
        value = math.nan
    if not math.isfinite(value):
        raise expression.span.error(f"{expression.span.text} has no finite value. Correct it.")
    return value
