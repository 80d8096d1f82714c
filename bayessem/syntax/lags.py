"""The terms that look back in time: `lag(y)`, `lag(y, 2)` and `lag(residual(y))`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bayessem.syntax.scanner import Tokens, span_of
from bayessem.syntax.statements import Lag, Relation, Variable

MAX_LAG = 60


def is_lag(tokens: Tokens) -> bool:
    """Whether a term starts as a lag does. `lag(2)` is a level of a categorical predictor of that name."""
    return len(tokens) > 3 and tokens[0].span.text == "lag" and tokens[1].is_symbol("(") and tokens[2].kind == "name"


def read_lag(tokens: Tokens) -> Variable:
    span, inside, steps = span_of(tokens), tokens[2:-1], 1
    if len(tokens) == 7 and tokens[3].is_symbol(")") and tokens[4].is_symbol("(") and tokens[6].is_symbol(")"):
        of_class_variable = read_lag(tokens[:4])  # and this is one of its classes, as in `lag(c)(2)`
        return replace(of_class_variable, name=f"{of_class_variable.name}({tokens[5].text})", span=span)
    if len(inside) > 2 and inside[-2].is_symbol(",") and inside[-1].kind == "number":
        inside, written = inside[:-2], float(inside[-1].text)
        if not (written.is_integer() and 1 <= written <= MAX_LAG):
            raise span.error(f"a lag is a whole number of steps, from 1 to {MAX_LAG}. For longer ones, add a column.")
        steps = int(written)
    of_residual = len(inside) == 4 and [token.text for token in (*inside[:2], inside[3])] == ["residual", "(", ")"]
    inside = inside[2:3] if of_residual else inside
    if len(inside) != 1 or inside[0].kind != "name" or not tokens[-1].is_symbol(")"):
        raise span.error("a lag is written as lag(y), as lag(y, 2) for two steps back, or as lag(residual(y)).")
    return lag_term(Variable(inside[0].text, inside[0].span), Lag(inside[0].text, steps, of_residual), tokens)


def lag_term(variable: Variable, lag: Lag, tokens: Tokens | None = None) -> Variable:
    return Variable(lag.name, span_of(tokens) if tokens else variable.span, lag=lag, earlier=variable)


def lags_in(relations: Iterable[Relation]) -> list[Lag]:
    return list(dict.fromkeys(relation.rhs.lag for relation in relations if relation.rhs.lag))


def refuse_misplaced_lags(relations: Sequence[Relation]) -> None:
    for relation in relations:
        for term in (relation.lhs, relation.rhs):
            is_predictor = term is relation.rhs and relation.op == "~" and not relation.composite
            if term.lag and not is_predictor:
                raise term.span.error(
                    f"{term.name} can only be a predictor, as in 'y ~ {term.name}'. Its variance, mean and causes are "
                    f"those of '{term.lag.variable}'."
                )
