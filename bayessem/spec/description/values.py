"""The values of every row: generic ones, or from those that a user gives by name."""

import math
from collections.abc import Mapping
from numbers import Real

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.table import Table
from bayessem.spec.description.wording import refuse_copy

TOLERANCE = 1e-5


def generic_values(table: Table, seed: int = 0) -> list[float]:
    """Return values of all rows with no special relation among them, beyond the model's own."""
    draws = np.random.default_rng(seed).uniform(0.4, 0.9, len(table.parameters))
    covariances = {row for row, _ in table.of_kind("covariances")}
    return table.complete({row: float(draws[row]) * (0.01 if row in covariances else 1) for row in table.independent})


def completed(table: Table, values: Floats) -> Floats:
    """Return (row, draw) values in which the fixed and the equal rows are exactly so."""
    of_rows = table.complete({row: values[row] for row in table.independent})
    return np.array([np.broadcast_to(value, values.shape[1:]) for value in of_rows])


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
        refuse_copy(table.parameters[row])
        if not isinstance(value, Real) or not math.isfinite(value):
            raise BayesSEMError(f"The value of {name} must be a finite number, not {value!r}.")
        named.append((row, float(value)))
    known = {lead: value for row, value in reversed(named) if (lead := table.forms[row].copied_row) is not None}
    # A derived row may stand in for one of the rows that it follows from.
    for row, value in named:
        if row in table.nonlinear_rows:
            continue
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
