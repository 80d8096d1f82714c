"""Values that a user gives by name, to the values of every row."""

import math
from collections.abc import Mapping
from numbers import Real

from bayessem.errors import BayesSEMError, listing, suggest
from bayessem.spec.linear import Linear, exact
from bayessem.spec.table import Table

TOLERANCE = 1e-5


def values_by_row(table: Table, given: Mapping[str, float], defaults: Mapping[int, float] | None = None) -> list[float]:
    """Return all rows' values. Without `defaults`, every free parameter must follow from those given."""
    if not hasattr(given, "items"):
        raise BayesSEMError("Give the values as a dict from parameters' names or labels to numbers.")
    named: list[tuple[int, float]] = []
    for name, value in given.items():
        if name in table.definitions:
            continue
        if (row := table.find(str(name))) is None:
            raise BayesSEMError(
                f"'{name}' is not a parameter or a label of this model.{suggest(str(name), table.rows_by_name)}"
            )
        if not isinstance(value, Real) or not math.isfinite(value):
            raise BayesSEMError(f"The value of {name} must be a finite number, not {value!r}.")
        named.append((row, float(value)))
    known = {lead: value for row, value in reversed(named) if (lead := table.forms[row].copied_row) is not None}
    for row, value in named:  # a derived row may stand in for one of the rows that it follows from
        rest = table.forms[row].substitute(
            {lead: Linear.number(known[lead]) for lead in table.forms[row].terms if lead in known}
        )
        if len(rest.terms) == 1:
            ((lead, weight),) = rest.terms.items()
            known[lead] = float((exact(value) - rest.constant) / weight)
    known = dict(defaults or {}) | known
    if absent := [table.parameters[row].name for row in table.independent if row not in known]:
        raise BayesSEMError(f"No value was given for {listing(absent)}. Give one for every free parameter.")
    values: list[float] = table.complete(known)
    for row, value in named:
        if not math.isclose(values[row], value, rel_tol=TOLERANCE, abs_tol=TOLERANCE):
            raise BayesSEMError(
                f"{table.parameters[row].name} is given as {value:g}, but the model's fixed values and equalities make "
                f"it {values[row]:g}. Change the value or the model."
            )
    return values
