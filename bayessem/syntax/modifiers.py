"""What stands before a `*` or a `?` in a lavaan term."""

from bayessem.common.errors import listing, suggest
from bayessem.syntax.expressions import FUNCTIONS, Call, Expression, Name, Text, constant
from bayessem.syntax.statements import Modifier, Setting

_SETTINGS: dict[str, Setting] = {
    "fixed": "fixed",
    "start": "start",
    "label": "label",
    "equal": "label",
    "prior": "prior",
    "lower": "lower",
    "upper": "upper",
    "column": "column",
    "cor": "correlation",
}


def efa_block_of(expression: Expression) -> str | None:
    """Return the `e` of `efa("e")`."""
    match expression:
        case Call("efa", [Name(word) | Text(word)]) if word:
            return word
        case Call("efa"):
            raise expression.span.error('efa() takes one name for the block, as in efa("e")*f1 + efa("e")*f2 =~ x1.')
    return None


def read_modifiers(expression: Expression, setting: Setting | None = None) -> list[Modifier]:
    """Interpret `0.5`, `NA`, `label`, `start(1)`, `c(a, 1)` and their kin."""
    if efa_block_of(expression):
        raise expression.span.error("efa() belongs before a factor's name, on the left of '=~'. Move it there.")
    span, arguments = expression.span, [expression]
    match expression:
        case Call("rv", [Name(word) | Text(word)]) if word:
            return [Modifier("slope", (word,), span)]
        case Call("rv"):
            raise span.error('rv() takes one name for the random slope or variance, as in rv("s")*x.')
    if isinstance(expression, Call) and expression.function in _SETTINGS:
        setting, arguments = _SETTINGS[expression.function], list(expression.arguments)
    if len(arguments) == 1 and isinstance(arguments[0], Call) and arguments[0].function == "c":
        arguments = list(arguments[0].arguments)
    if setting == "column" and (len(arguments) != 1 or not isinstance(arguments[0], Name | Text)):
        raise span.error('column() takes the name of one column, such as column("t1").')
    values = [_value(argument, "label" if setting == "column" else setting) for argument in arguments]
    if setting:
        return [Modifier(setting, tuple(values), span)]
    # A plain c() may mix labels with numbers. A label in it frees nothing by itself, as in lavaan.
    labels = tuple(value if isinstance(value, str) else None for value in values)
    fixed = tuple("" if isinstance(value, str) else value for value in values)
    modifiers = [Modifier("label", labels, span)] if any(labels) else []
    return modifiers + ([Modifier("fixed", fixed, span)] if set(fixed) != {""} else [])


def _value(argument: Expression, setting: Setting | None) -> float | str | None:
    match argument:
        case Name("NA"):
            return None
        case Name(word) | Text(word) if setting in (None, "label"):
            return word
        case Text(word) if setting == "prior":
            return word
        case _ if setting in ("label", "prior"):
            example = '"normal(0, 1)"' if setting == "prior" else '"a"'
            raise argument.span.error(f"{setting}() takes quoted text, such as {setting}({example}).")
        case Call(function) if function[0] not in "+-*/^" and function not in FUNCTIONS:
            known = suggest(function, [*_SETTINGS, "c"]) or f" The modifiers are {listing(_SETTINGS)}."
            raise argument.span.error(f"{function}() is not a modifier that can stand here.{known}")
    return constant(argument)
