"""The rows of the table that have no prior of their own, in words."""

from bayessem.spec.description.table import Parameter, Table
from bayessem.syntax.composites import is_auxiliary


def variable_coefficient(parameter: Parameter) -> str | None:
    """Say what a row's value is, if it differs between cases. The number at which such a row is fixed says nothing."""
    if parameter.slope:
        return f"the random slope {parameter.slope}" + (", of the whole predictor" if parameter.whole else "")
    if parameter.log_variance:
        return f"random, with the log variance {parameter.log_variance}"
    if parameter.column:
        return f"fixed at each row's {parameter.column}"
    return None


def rows_to_show(table: Table) -> list[int]:
    """Return the rows that a reader looks for: all but unwritten zeros, and those that only carry out the notation."""
    return [
        row
        for row, parameter in enumerate(table.parameters)
        if table.constants.get(row) != 0 or parameter.span or parameter.op == "~~"
        if not (parameter.op == "=~" and parameter.source in table.rv_nodes)
        if not any(map(is_auxiliary, parameter.stem.split("~")))
    ]
