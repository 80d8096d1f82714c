"""Changes to a model's text that leave the rest of it as the user wrote it."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import groupby

from bayessem.syntax.scanner import Span, quote
from bayessem.syntax.statements import Relation, Setting, Statements, Variable, change_of


def spell(variable: Variable) -> str:
    if variable.spread_of:
        return f"sd({spell(variable.spread_of)})"
    if variable.changing:
        return change_of(spell(variable.changing))
    if variable.lag:
        one_class = variable.name.removeprefix(variable.lag.name)  # as in lag(c)(1)
        return variable.lag.written(quote(variable.lag.variable)) + one_class
    return ":".join(map(spell, variable.factors)) or quote(variable.name)


def with_modifier(
    statements: Statements,
    section: Sequence[Relation],
    sides: tuple[str, str, str],
    modifier: str,
    drop: Sequence[Setting],
) -> str:
    """Return the text with `modifier*` on one parameter of a section, in place of the settings in `drop`."""
    lhs, op, rhs = sides
    ends = [(lhs, rhs), (rhs, lhs)] if op == "~~" else [(lhs, rhs)]
    matches = [r for r in section if r.op == op and (r.lhs.name, r.rhs.name) in ends and not r.is_implied]
    if not matches:
        names = {v.name: spell(v) for r in statements.relations for v in (r.lhs, r.rhs)}
        left, right = (names.get(name) or quote(name) for name in (lhs, rhs))
        return with_lines(section, [_line(left, op, [f"{modifier}*{'1' if op == '~1' else right}"])])

    def edited_term(relation: Relation) -> str:
        if relation not in matches:
            return _term(relation)
        kept = tuple(written for written in relation.modifiers if written.setting not in drop)
        term = _term(replace(relation, modifiers=kept))
        return f"{modifier}*{term}" if relation is matches[0] else term

    text = _statement(section[0]).source
    for span in reversed(dict.fromkeys(map(_statement, matches))):
        lines, written = [], (r for r in section if r.statement == span and not r.is_implied)
        for (left, operator), relations in groupby(written, _left_side):
            lines.append(_line(left, operator, list(map(edited_term, relations))))
        text = text[: span.start] + f"\n{_indent(span)}".join(lines) + text[span.end :]
    return text


def with_lines(section: Sequence[Relation], lines: Sequence[str]) -> str:
    """Return the text with new lines after a section's last statement."""
    last = _statement(section[-1])
    rest_of_line = last.source[last.end :].partition("\n")[0]
    end = last.end + len(rest_of_line)
    return last.source[:end] + "".join(f"\n{_indent(last)}{line}" for line in lines) + last.source[end:]


def with_covariates_written(section: Sequence[Relation], names: Collection[str]) -> str | None:
    """Return the text with the covariates' implied models, if one of these names has one.

    A statement about such a covariate would make it an ordinary variable, with no implied model.
    """
    implied = [relation for relation in section if relation.is_implied]
    covariates = {relation.rhs.subject.name for relation in implied if relation.rhs.lag}
    if covariates.isdisjoint(names):
        return None
    models = (r for r in implied if r.rhs.lag or (r.op == "~~" and {r.lhs.name, r.rhs.name} <= covariates))
    return with_lines(section, [_line(spell(r.lhs), r.op, [spell(r.rhs)]) for r in models])


def _left_side(relation: Relation) -> tuple[str, str]:
    if relation.composite:
        return quote(relation.composite), "<~"
    block = relation.lhs.efa_block
    prefix = f'efa("{block}")*' if block else ""
    return prefix + spell(relation.lhs), relation.op.removesuffix("1")


def _statement(relation: Relation) -> Span:
    assert relation.statement
    return relation.statement


def _indent(span: Span) -> str:
    line = span.source[: span.start].rpartition("\n")[2]
    return line[: len(line) - len(line.lstrip())]


def _line(left: str, op: str, terms: Sequence[str]) -> str:
    return f"{left} {op.removesuffix('1')} {' + '.join(terms)}"


def _term(relation: Relation) -> str:
    if relation.op == "=~" and relation.lhs.name == relation.rhs.name:
        return "0"
    prefixes = {}  # by their place in the text, as one c() can give several modifiers
    for modifier in relation.modifiers:
        written = modifier.span.text
        is_bare_start = modifier.setting == "start" and not written.startswith("start")
        prefixes[modifier.span.start] = f"start({written})" if is_bare_start else written
    variable = "1" if relation.op == "~1" else spell(relation.rhs)
    return "*".join([*prefixes.values(), f"whole({variable})" if relation.whole else variable])
