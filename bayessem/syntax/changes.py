"""The terms of continuous time: the drift `change(y) ~ y + x`, and the diffusion `change(y) ~~ change(x)`."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from bayessem.syntax.scanner import Span
from bayessem.syntax.statements import Lag, Relation, Variable, change_of


def change_term(variable: Variable, span: Span) -> Variable:
    return Variable(change_of(variable.name), span, changing=variable)


def process_term(variable: Variable) -> Variable:
    """Return a variable as the predictor of a change."""
    return Variable(variable.name, variable.span, lag=Lag(variable.name, steps=0), earlier=variable)


def processes_in(relations: Iterable[Relation]) -> dict[str, Variable]:
    """Return the first `change()` of each variable that has one."""
    changes: dict[str, Variable] = {}
    for relation in relations:
        for term in (relation.lhs, relation.rhs):
            if term.changing:
                changes.setdefault(term.changing.name, term)
    return changes


def with_drifts(relations: Sequence[Relation]) -> list[Relation]:
    """Mark the predictors of each change as processes."""
    changing = {relation.lhs.name for relation in relations if relation.lhs.changing}
    marked = []
    for relation in relations:
        lhs, rhs = relation.lhs, relation.rhs
        if relation.op == "~" and rhs.changing and rhs.name not in changing:
            rhs = replace(rhs, changing=None)  # a level of a categorical predictor that is called `change`
        if lhs.changing or rhs.changing:
            _refuse_misplaced(relation)
        marked.append(replace(relation, rhs=process_term(rhs) if lhs.changing and relation.op == "~" else rhs))
    return marked


def _refuse_misplaced(relation: Relation) -> None:
    lhs, rhs = relation.lhs, relation.rhs
    term = rhs if rhs.changing else lhs
    name, has_column = term.subject.name, any(modifier.setting == "column" for modifier in relation.modifiers)
    if relation.op == "~~":
        if not (lhs.changing and rhs.changing):
            raise term.span.error(
                f"{term.name} can covary only with another change, as in 'change(x) ~~ change(y)'. "
                "That is the covariance of their diffusions."
            )
    elif relation.op == "~1":
        raise term.span.error(f"the drift acts on centred variables, and has no intercept. The mean is '{name} ~ 1'.")
    elif relation.op != "~" or relation.composite or rhs.changing:
        raise term.span.error(
            f"{term.name} belongs only on the left of '~', or on both sides of '~~'. To use the rate of change, give "
            f"it a name: 'v =~ 0', '{term.name} ~ 1*v' and 'change(v) ~ {name} + v'."
        )
    elif rhs.lag or rhs.factors or rhs.spread_of or relation.whole or has_column:
        raise rhs.span.error(
            f"the drift is linear in the processes' present values, as in '{term.name} ~ {name}'. It takes no lag, "
            "product, whole() or column(). To let it differ between persons, use rv()."
        )
