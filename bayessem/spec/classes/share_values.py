"""The log odds at which the classes have the shares and the transitions that a user gives."""

from collections.abc import Collection, Mapping, Sequence
from numbers import Real

import numpy as np
from scipy.optimize import least_squares

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.description.functions import ON_ARRAYS
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import TOLERANCE

_PULL_TO_EVEN = 1e-4  # so slight that it only settles the chances that are not given


def at_shares(table: Table, values: Sequence[float], given: Mapping[str, float]) -> list[float]:
    """Return all rows' values, with the log odds that are not given moved so that the given shares hold.

    What a table leaves unsaid is shared evenly. A share whose log odds are all given is passed over, as in a summary.
    """
    rows_of = {name: _rows_to_move(table, name, given) for name in given if name in table.shares}
    targets = {name: _probability(name, given[name]) for name, rows in rows_of.items() if rows}
    if not targets:
        return list(values)
    rows = sorted(set().union(*rows_of.values()))
    table_of = {name: (share.group, share.scope) for name, share in table.shares.items()}
    tables = {table_of[name] for name in targets}
    others = [name for name in table.shares if table_of[name] in tables and name not in targets]

    def completed(log_odds: Floats) -> list[float]:
        independent = {row: values[row] for row in table.independent}
        return table.complete(independent | dict(zip(rows, log_odds.tolist(), strict=True)))

    def gaps(log_odds: Floats) -> list[float]:
        found = table.evaluate_definitions(completed(log_odds).__getitem__, ON_ARRAYS, np.float64, [*targets, *others])
        return [*(found[name] - targets[name] for name in targets), *(_PULL_TO_EVEN * found[name] for name in others)]

    solution = least_squares(gaps, np.zeros(len(rows)), xtol=1e-12, ftol=1e-12, gtol=1e-15)
    if missed := [name for name, gap in zip(targets, solution.fun, strict=False) if abs(gap) > TOLERANCE]:
        raise BayesSEMError(
            f"No log odds of this model give these values of {listing(missed)}. Shares must sum to 1, as must the "
            "transitions from each class, and tied tables must agree. Give fewer of them."
        )
    return completed(solution.x)


def rows_set_by(table: Table, names: Collection[str]) -> set[int]:
    """Return the independent rows that follow from values given to these parameters and shares."""
    of_shares = (_rows_to_move(table, name, names) for name in names if name in table.shares)
    return _named_rows(table, names).union(*of_shares)


def _named_rows(table: Table, names: Collection[str]) -> set[int]:
    rows = (table.find(str(name)) for name in names if name not in table.definitions)
    return {lead for row in rows if row is not None for lead in table.forms[row].terms}


def _rows_to_move(table: Table, share_name: str, given: Collection[str]) -> set[int]:
    """Return the intercepts of a share's variable, and for a transition the effects of the earlier classes too."""
    share = table.shares[share_name]
    *earlier, variable = share.scope
    by_class = table.class_networks[table.groups.index(share.group)].terms[variable]
    terms = (term for terms in by_class for term in terms if not term.predictor)
    rows = (term.row for term in terms if all(parent in earlier for parent, _ in term.given))
    return {lead for row in rows for lead in table.forms[row].terms} - _named_rows(table, given)


def _probability(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < 1:
        raise BayesSEMError(f"The value of {name} must lie between 0 and 1, and be neither, not {value!r}.")
    return float(value)
