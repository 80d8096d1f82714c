"""The formulas of the R package lava to relations. A path is always `~` here, as lava has no `=~`."""

from collections.abc import Iterator
from itertools import pairwise

from bayessem.common.errors import BayesSEMError
from bayessem.syntax.expressions import constant, expression_from
from bayessem.syntax.lavaan import MAX_RELATIONS
from bayessem.syntax.scanner import Tokens, scan, span_of
from bayessem.syntax.statements import Modifier, Operator, Relation, Variable

_CLOSERS = {"(": ")", "[": "]"}
_OTHER_OPERATORS = ("=~", "|", ":=", "==", "<", ">", "<=", ">=", "<~", "~*~", "|~", "~=", "=")


def parse_lava(text: str) -> list[Relation]:
    relations: list[Relation] = []
    for formula in _formulas(list(scan(text))):
        for relation in _relations(formula):
            relations.append(relation)
            if len(relations) > MAX_RELATIONS:
                raise formula[0].span.error(f"the model has over {MAX_RELATIONS:,} terms, the limit. Reduce it.")
    if not relations:
        raise BayesSEMError("The model is empty: it has no formula. Write one such as 'c(Y, E) ~ eta'.")
    return relations


def _outermost(tokens: Tokens, *symbols: str) -> Iterator[int]:
    """Yield the places of these symbols that stand outside all brackets. "\\n" asks for line breaks."""
    opened: Tokens = []
    for place, token in enumerate(tokens):
        if token.is_symbol(*_CLOSERS):
            opened.append(token)
        elif token.is_symbol(*_CLOSERS.values()):
            if not opened or _CLOSERS[opened.pop().text] != token.text:
                raise token.span.error(f"this '{token.text}' closes nothing. Remove it, or open it.")
        elif not opened and token.kind in ("symbol", "newline") and token.text in symbols:
            yield place
    if opened:
        raise opened[0].span.error(f"this '{opened[0].text}' is never closed. Add a '{_CLOSERS[opened[0].text]}'.")


def _pieces(tokens: Tokens, *separators: str) -> list[Tokens]:
    cuts = [-1, *_outermost(tokens, *separators), len(tokens)]
    return [tokens[start + 1 : end] for start, end in pairwise(cuts)]


def _arguments(tokens: Tokens, function: str) -> Tokens | None:
    """Return what stands between the parentheses, if these tokens are one call of `function`."""
    is_call = len(tokens) > 2 and tokens[0].text == function and tokens[1].is_symbol("(") and tokens[-1].is_symbol(")")
    return tokens[2:-1] if is_call and not any(_outermost(tokens, "~", "~~", "+", "-", "*", ",")) else None


def _formulas(tokens: Tokens) -> Iterator[Tokens]:
    """Split at commas, semicolons and the line breaks that do not continue a formula."""
    solid = [place for place, token in enumerate(tokens) if token.kind != "newline"]
    tokens = tokens[solid[0] : solid[-1] + 1] if solid else []
    for stretch in _pieces(_arguments(tokens, "lvm") or tokens, ",", ";"):
        formula: Tokens = []
        for piece in filter(None, _pieces(stretch, "\n")):
            line = [token for token in piece if token.kind != "newline"]
            if formula and not formula[-1].is_symbol("+", "-", "*", "~", "~~") and not line[0].is_symbol("+", "-"):
                yield formula
                formula = []
            formula += line
        if formula:
            yield formula


def _relations(formula: Tokens) -> Iterator[Relation]:
    for token in (token for token in formula if token.is_symbol(*_OTHER_OPERATORS)):
        raise token.span.error(f"lava's formulas have no '{token.text}'. Use '~' or '~~', or give lavaan's to Model().")
    places = list(_outermost(formula, "~", "~~"))
    if len(places) != 1 or places[0] in (0, len(formula) - 1):
        raise span_of(formula).error("a formula is one '~' or '~~' with variables on both sides, as in 'Y ~ eta'.")
    left, operator, right = formula[: places[0]], formula[places[0]], formula[places[0] + 1 :]
    outcomes = [_variable(piece, left) for piece in _pieces(_arguments(left, "c") or left, ",", "+")]
    for variable, _ in outcomes:
        yield Relation(variable, "~~", variable)  # lava orders the variables by their first mention
    for term in _terms(right):
        if operator.text == "~" and all(token.kind != "name" for token in term):
            is_free = [token.text for token in term] == ["1"]
            setting = Modifier("fixed", (None if is_free else constant(expression_from(term)),), span_of(term))
            for variable, brackets in outcomes:
                if not (is_free and any(relation.op == "~1" for relation in brackets)):  # as in eta[0:1] ~ 1
                    yield Relation(variable, "~1", Variable("", setting.span), (setting,))
            continue
        name, weight = _weighted(term)
        other, brackets = _variable(name, term)
        op: Operator = "~" if operator.text == "~" else "~~"
        for variable, _ in outcomes:
            if op == "~" and variable.name == other.name:
                raise other.span.error(f"'{other.name}' cannot predict itself. Remove this term.")
            yield Relation(variable, op, other, _setting(weight, term) if weight else (), span_of(formula))
        yield from brackets
    for _, brackets in outcomes:
        yield from brackets


def _terms(tokens: Tokens) -> Iterator[Tokens]:
    """Split a sum. A minus stays with its term."""
    for piece in _pieces(tokens, "+"):
        if not piece:
            raise span_of(tokens).error("a '+' here has nothing on one side. Remove it, or add what is missing.")
        cuts = [place for place in _outermost(piece, "-") if place and not piece[place - 1].is_symbol("*")]
        yield from (piece[start:end] for start, end in pairwise([0, *cuts, len(piece)]))


def _weighted(term: Tokens) -> tuple[Tokens, Tokens]:
    """Return the variable and the weight of `x`, `2*x`, `b*x` or `f(x, b)`."""
    call = _arguments(term, "f")
    parts = _pieces(call, ",")[::-1] if call else _pieces(term, "*")
    if len(parts) > 2 or not all(parts):
        raise span_of(term).error("a term is a variable with at most one weight, as in 'x', '0.5*x' or 'b*x'.")
    return parts[-1], parts[0] if len(parts) == 2 else []


def _variable(tokens: Tokens, context: Tokens) -> tuple[Variable, list[Relation]]:
    """Read `Y`, `Y[intercept]` or `Y[intercept:variance]`. Return it, and what its brackets say."""
    has_brackets = len(tokens) > 2 and tokens[1].is_symbol("[") and tokens[-1].is_symbol("]")
    if not tokens or tokens[0].kind != "name" or (len(tokens) > 1 and not has_brackets):
        raise span_of(tokens or context).error(
            "a variable belongs here, as in 'Y' or 'Y[0:1]'. Write a negative weight as -1*x, and add a product or a "
            "transformation to the data as a column."
        )
    variable = Variable(tokens[0].text, tokens[0].span)
    parts = _pieces(tokens[2:-1], ":") if has_brackets else []
    if len(parts) > 2:
        raise span_of(tokens).error("the brackets hold an intercept and a variance, as in 'Y[0:1]', and no more.")
    targets: list[tuple[Operator, Variable]] = [("~1", Variable("", variable.span)), ("~~", variable)]
    return variable, [
        Relation(variable, op, rhs, _setting(part, tokens), span_of(tokens))
        for part, (op, rhs) in zip(parts, targets, strict=False)
        if not _is_blank(part)
    ]


def _is_blank(tokens: Tokens) -> bool:
    return [token.text for token in tokens] in ([], ["."])


def _setting(tokens: Tokens, context: Tokens) -> tuple[Modifier, ...]:
    """A number fixes a parameter, a name labels it, and NA leaves it to lava's defaults."""
    first, span = tokens[0], span_of(tokens)
    if len(tokens) == 1 and first.kind in ("name", "string"):
        return () if first.text in ("NA", "") else (Modifier("label", (first.text,), span),)
    if any(token.kind == "name" for token in tokens):
        raise span_of(context).error(f"'{span.text}' is neither a number nor a label. Write one of these.")
    return (Modifier("fixed", (constant(expression_from(tokens)),), span),)
