"""lavaan's notation to statements."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import groupby, pairwise
from typing import Literal, cast

from bayessem.common.errors import BayesSEMError
from bayessem.syntax.changes import change_term, with_drifts
from bayessem.syntax.composites import with_composites
from bayessem.syntax.expressions import expression_from
from bayessem.syntax.lags import is_lag, read_lag, refuse_misplaced_lags
from bayessem.syntax.levels import LevelHeading, with_empty_levels, with_slopes
from bayessem.syntax.moderation import with_moderation
from bayessem.syntax.modifiers import efa_block_of, read_modifiers
from bayessem.syntax.mplus import mplus_advice
from bayessem.syntax.pasted import numbered_range, other_notation, range_advice, refuse_ranges, unquoted
from bayessem.syntax.r_formulas import formula_advice
from bayessem.syntax.scanner import Span, TextError, Token, Tokens, scan, span_of
from bayessem.syntax.statements import Constraint, Definition, Modifier, Operator, Relation, Statements, Variable

MAX_RELATIONS = 50_000
MAX_PARTS = 6  # of a product

_COMPARISONS: dict[str, Literal["==", "<", ">"]] = {"==": "==", "<": "<", "<=": "<", ">": ">", ">=": ">"}
_REFUSED = {
    "~=": "'~=' is not an operator. Write '=~' for 'is measured by'.",
    "=": "'=' is not an operator. Write '=~' for indicators, '~' for predictors, ':=' to define or '==' to constrain.",
    "~*~": "scaling factors (~*~) are not supported. Ordinal items use the theta parameterization: set 'y ~~ 1*y'.",
    "|~": "instruments (|~) are not supported. Write the instrument's regression with '~'.",
    "%": "group weights (%) are not supported. Remove this statement.",
}
_OPERATORS = ("=~", "~", "~~", "|", "<~", ":=", *_COMPARISONS, *_REFUSED)


def parse(text: str) -> Statements:
    """Read a text as a user gave it, and name the program whose notation it is in, if that is another."""
    text = unquoted(text)
    try:
        statements = read_statements(text)
    except BayesSEMError as error:
        source, place = (error.span.source, error.span.start) if isinstance(error, TextError) else (text, 0)
        line = Span(source, source.rfind("\n", 0, place) + 1, (source + "\n").index("\n", place))
        raise (
            other_notation(line) or mplus_advice(source) or formula_advice(Span(source, place, place)) or error
        ) from None
    refuse_ranges(statements.relations)
    return statements


def read_statements(text: str) -> Statements:
    relations: list[Relation] = []
    definitions: list[Definition] = []
    constraints: list[Constraint] = []
    headings: dict[str, str] = {}
    levels: list[LevelHeading] = []
    for tokens in _statements(text):
        if _is_heading(tokens):
            headings[tokens[0].text.lower()] = _heading_name(tokens)
            if tokens[0].text.lower() == "level":
                levels.append(LevelHeading(headings.get("group"), headings["level"], span_of(tokens), len(relations)))
            continue
        left, operator, right = _sides(tokens)
        if operator.text == ":=":
            if len(left) > 1 or left[0].kind != "name":
                raise span_of(left).error("one new name belongs before ':='.")
            definitions.append(Definition(left[0].text, expression_from(right), left[0].span))
        elif operator.text in _COMPARISONS:
            comparison = _COMPARISONS[operator.text]
            constraints.append(Constraint(expression_from(left), comparison, expression_from(right), span_of(tokens)))
        else:
            for relation in _relations(left, operator, right):
                group, level = headings.get("group"), headings.get("level")
                relations.append(replace(relation, statement=span_of(tokens), group=group, level=level))
                if len(relations) > MAX_RELATIONS:
                    raise operator.span.error(f"the model has over {MAX_RELATIONS:,} terms, the limit. Reduce it.")
    if not relations:
        raise BayesSEMError("The model is empty: it relates no variables. Write a line such as 'f =~ x1 + x2 + x3'.")
    refuse_misplaced_lags(relations)
    relations = with_drifts(relations)
    expanded = with_moderation(with_slopes(with_composites(with_empty_levels(relations, levels))))
    return Statements(text, tuple(expanded), tuple(definitions), tuple(constraints))


def _statements(text: str) -> Iterator[Tokens]:
    """Split at semicolons, and at the line breaks that do not continue a statement."""
    for is_semicolon, stretch in groupby(scan(text), lambda token: token.is_symbol(";")):
        if is_semicolon:
            continue
        current: Tokens = []
        complete = False
        for is_break, tokens in groupby(stretch, lambda token: token.kind == "newline"):
            if is_break:
                continue
            line = list(tokens)
            if _is_heading(line):
                yield from filter(None, (current, line))
                current, complete = [], False
                continue
            has_operator = any(token.is_symbol(*_OPERATORS) for token in line)
            open_ended = bool(current) and current[-1].kind == "symbol" and not current[-1].is_symbol(")")
            leans_back = line[0].kind == "symbol" and not (complete and has_operator)
            if current and not (open_ended or leans_back):
                yield current
                current, complete = [], False
            current += line
            complete |= has_operator
        if current:
            yield current


def _is_heading(tokens: Tokens) -> bool:
    opens = len(tokens) > 1 and tokens[0].text.lower() in ("group", "level") and tokens[1].is_symbol(":")
    return opens and not any(token.is_symbol(*_OPERATORS) for token in tokens) and not tokens[-1].is_symbol("+")


def _heading_name(tokens: Tokens) -> str:
    if len(tokens) == 2:
        raise span_of(tokens).error(f"'{tokens[0].text}:' needs a name or a number, such as '{tokens[0].text}: 1'.")
    return tokens[2].text if len(tokens) == 3 else span_of(tokens[2:]).text


def _sides(tokens: Tokens) -> tuple[Tokens, Token, Tokens]:
    places = [place for place, token in enumerate(tokens) if token.is_symbol(*_OPERATORS)]
    if not places:
        raise span_of(tokens).error(
            "this has no operator. Add '=~', '~' or '~~', or join it to the line above with '+'."
        )
    for place in places:
        if tokens[place].text in _REFUSED:
            raise tokens[place].span.error(_REFUSED[tokens[place].text])
    first, operator = places[0], tokens[places[0]]
    if len(places) > 1:
        second = tokens[places[1] - 1 : places[1] + 1]
        raise span_of(second).error(
            f"'{span_of(second).text}' starts a statement before the last one has ended. "
            "Give each its own line, and remove any '+' left at the end of the line above."
        )
    if first == 0:
        raise operator.span.error(f"'{operator.text}' has nothing on its left. Add the name that belongs there.")
    if first == len(tokens) - 1:
        raise operator.span.error(f"'{span_of(tokens).text}' has nothing on its right. Complete or remove it.")
    return tokens[:first], operator, tokens[first + 1 :]


def _split(tokens: Tokens, *separators: str) -> list[tuple[Tokens, Token | None]]:
    """Split outside parentheses. Each piece comes with the separator that follows it."""
    pieces: list[tuple[Tokens, Token | None]] = []
    piece: Tokens = []
    opened: Tokens = []
    for token in tokens:
        if token.is_symbol("("):
            opened.append(token)
        elif token.is_symbol(")") and opened:
            opened.pop()
        if opened or not token.is_symbol(*separators):
            piece.append(token)
        elif piece:
            pieces.append((piece, token))
            piece = []
        elif not (token.is_symbol("+") and pieces):  # "x1 +" continued by "+ x2" is one plus
            raise token.span.error(f"'{token.text}' has nothing on its left. Remove it, or add what is missing.")
    if opened:
        raise opened[0].span.error("this '(' is never closed. Add a ')'.")
    if not piece:
        raise tokens[-1].span.error(f"a variable must follow '{tokens[-1].text}'. Add it, or remove the sign.")
    return [*pieces, (piece, None)]


def _relations(left: Tokens, operator: Token, right: Tokens) -> Iterator[Relation]:
    terms = [_term(tokens) for tokens, _ in _split(right, "+")]
    for side, _ in _split(left, "+"):
        *misplaced, (name, _) = _split(side, "*")
        lhs = _variable(name)
        for tokens, _ in misplaced:
            block = efa_block_of(expression_from(tokens))
            if block is None:
                raise span_of(tokens).error(f"a modifier belongs on the right of '{operator.text}'. Move it there.")
            if operator.text != "=~":
                raise span_of(tokens).error(f"efa() belongs only before '=~'. Here, write {lhs.name} alone.")
            lhs = replace(lhs, efa_block=block)
        for modifiers, target in terms:
            if operator.text != "<~":
                yield _relation(lhs, cast(Operator, operator.text), modifiers, target)
            elif (weight := _relation(lhs, "~", modifiers, target)).op == "~":
                yield replace(weight, composite=lhs.name)
            else:
                raise span_of(target).error("a variable belongs here. A composite is a weighted sum of variables.")


def _term(tokens: Tokens) -> tuple[tuple[Modifier, ...], Tokens]:
    *prefixes, (target, _) = _split(tokens, "*", "?")
    modifiers: list[Modifier] = []
    for prefix, sign in prefixes:
        modifiers += read_modifiers(expression_from(prefix), "start" if sign and sign.text == "?" else None)
    return tuple(modifiers), target


def _relation(lhs: Variable, op: Operator, modifiers: tuple[Modifier, ...], target: Tokens) -> Relation:
    span = span_of(target)
    if len(target) == 1 and target[0].kind == "number":
        number, zero = float(target[0].text), (*modifiers, Modifier("fixed", (0.0,), span))
        if op == "~" and number in (0, 1):
            return Relation(lhs, "~1", Variable("", span), modifiers if number else zero)
        if op == "=~" and number == 0:
            return Relation(lhs, op, lhs, zero)
        raise span.error(f"a variable belongs here, not {span.text}. To fix a value, write {span.text}*name.")
    is_random = any(modifier.setting == "slope" for modifier in modifiers)
    if is_random and [token.text for token in (*target[:2], target[-1])] == ["whole", "(", ")"] and target[2:-1]:
        return replace(_relation(lhs, op, modifiers, target[2:-1]), whole=True)
    rhs = _variable(target)
    if op == "|" and not re.fullmatch(r"t[1-9][0-9]{0,3}", rhs.name):
        raise span.error(f"thresholds are called t1, t2 and so on, not '{rhs.name}'.")
    if op in ("~", "=~") and lhs.name == rhs.name:
        role = "predict" if op == "~" else "measure"
        raise span.error(f"'{lhs.name}' cannot {role} itself. Remove this term.")
    return Relation(lhs, op, rhs, modifiers)


def _is_range(first: Token, sign: Token, last: Token) -> bool:
    """Whether this is `q1-q4` or `q1:4`. With spaces, `x1 - x4` is more likely a subtraction."""
    is_tight = sign.text == "-" and first.span.end + 1 == last.span.start
    return (is_tight or last.kind == "number") and len(numbered_range(first.text, last.text)) > 1


def _is_part(tokens: Tokens) -> bool:
    """Whether this is a part of an outcome, such as `zero(y)` or `y(level)`."""
    brackets = [place for place, token in enumerate(tokens) if token.is_symbol("(", ")")]
    is_call = len(tokens) > 3 and brackets == [1, len(tokens) - 1] and tokens[0].kind == "name"
    return is_call and tokens[0].span.end == tokens[1].span.start


def _variable(tokens: Tokens) -> Variable:
    pieces = [piece for piece, _ in _split(tokens, ":")]
    if any(map(is_lag, pieces)):
        return _product(tuple(map(_variable, pieces)), span_of(tokens)) if len(pieces) > 1 else read_lag(tokens)
    if _is_part(tokens):
        inside = tokens[2].text if len(tokens) == 4 else span_of(tokens[2:-1]).text
        subject = Variable(inside, span_of(tokens[2:-1]))
        if tokens[0].text == "change":
            return change_term(subject, span_of(tokens))
        spread_of = subject if tokens[0].text == "sd" else None
        return Variable(f"{tokens[0].text}({inside})", span_of(tokens), spread_of=spread_of)
    if len(pieces) > 1 and any(map(_is_part, pieces)):  # a level of a categorical predictor, in a product
        parts = tuple(map(_variable, pieces))
        if not any(part.spread_of for part in parts):
            return _product(parts, span_of(tokens))
    if len(tokens) == 3 and tokens[1].is_symbol("-", ":") and _is_range(*tokens):
        raise span_of(tokens).error(range_advice(tokens[0].text, tokens[2].text))
    for token in tokens:
        if token.kind == "symbol" and token.text != ":":
            advice = "Write a negative weight as '+ -1*x'." if token.text == "-" else "Join variables with '+'."
            raise token.span.error(f"'{token.text}' cannot stand here. {advice}")
    for token, following in pairwise(tokens):
        if token.kind != "symbol" and following.kind != "symbol":
            raise token.span.to(following.span).error(
                f"'{token.text}' and '{following.text}' need a '+' or a '*' between them. "
                "If they are one name, put it in `back-quotes`."
            )
    factors = [piece[0] for piece in pieces]
    for factor in factors:
        if factor.kind != "name" or factor.span.text == ".":
            raise factor.span.error(f"a variable's name belongs here. Write an unusual one as `{factor.text}`.")
    variables = tuple(Variable(factor.text, factor.span) for factor in factors)
    return _product(variables, span_of(tokens)) if len(variables) > 1 else variables[0]


def _product(parts: tuple[Variable, ...], span: Span) -> Variable:
    if len(parts) > MAX_PARTS:
        raise span.error(f"a product has {MAX_PARTS} parts at most. Add this one to the data as a column.")
    return Variable(":".join(part.name for part in parts), span, parts)
