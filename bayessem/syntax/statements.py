"""What a model's text says, in any notation."""

from dataclasses import dataclass
from typing import Literal

from bayessem.syntax.expressions import Expression
from bayessem.syntax.scanner import Span

type Operator = Literal["=~", "~", "~~", "~1", "|"]
type Setting = Literal["fixed", "start", "label", "prior", "lower", "upper"]


@dataclass(frozen=True, slots=True)
class Variable:
    """A variable's name, or the product `x:z` of its `factors`."""

    name: str
    span: Span
    factors: tuple["Variable", ...] = ()


@dataclass(frozen=True, slots=True)
class Modifier:
    """One value for all groups, or one for each. `NA` is None."""

    setting: Setting
    values: tuple[float | str | None, ...]
    span: Span


@dataclass(frozen=True, slots=True)
class Relation:
    """One parameter as written. An intercept's `rhs` has an empty name."""

    lhs: Variable
    op: Operator
    rhs: Variable
    modifiers: tuple[Modifier, ...] = ()
    statement: Span | None = None
    group: str | None = None
    level: str | None = None


@dataclass(frozen=True, slots=True)
class Definition:
    name: str
    expression: Expression
    span: Span


@dataclass(frozen=True, slots=True)
class Constraint:
    left: Expression
    op: Literal["==", "<", ">"]
    right: Expression
    span: Span


@dataclass(frozen=True, slots=True)
class Statements:
    text: str
    relations: tuple[Relation, ...]
    definitions: tuple[Definition, ...]
    constraints: tuple[Constraint, ...]
