"""The tables of standardized values and of R²."""

from collections import defaultdict
from math import prod
from typing import Any

import numpy as np

from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.classes.parts import repeated_nodes
from bayessem.spec.description.table import Parameter, Table
from bayessem.syntax.composites import is_auxiliary
from bayessem.syntax.expressions import Expression


def all_rows(solution: Solution) -> dict[str, Any]:
    """Return every row's standardized value."""
    rows = enumerate(solution.table.parameters)
    return solution.over_persons({p.name: solution.by_person.standardized(row) for row, p in rows})


def shown_rows(solution: Solution) -> dict[str, Any]:
    """Return the rows that are not fixed at zero, and each `:=` worked out from the standardized values."""
    table, arithmetic = solution.table, solution.arithmetic
    values, averaged = (
        list(all_rows(solution).values()),
        {row for row, p in table.slopes if p.block in solution.occasions},
    )
    rows = (
        row for row, p in enumerate(table.parameters) if (p.fixed != 0 or row in averaged) and not is_auxiliary(p.rhs)
    )
    shown = {table.parameters[row].name: values[row] for row in rows if not table.parameters[row].is_copy}
    for row, _ in table.of_kind("memberships"):  # an odds ratio or a probability follows from the raw log odds
        values[row] = solution.values[row]
    raw = solution.values.__getitem__
    defined = table.evaluate_definitions(values.__getitem__, arithmetic.functions, arithmetic.number, for_shares=raw)
    mixed = [name for name, expression in table.definitions.items() if mixes_units(table, expression)]
    return shown | defined | dict.fromkeys(mixed, arithmetic.undefined)


def mixes_units(table: Table, expression: Expression) -> bool:
    """Whether an expression with a product's coefficient, such as b + d*4, holds a value in a moderator's own units.

    If so, it has no standardized form. Otherwise a change of the variables' units multiplies it by a constant.
    """
    rows, _ = table.uses(expression)
    used = [table.parameters[row] for row in rows]
    with_slopes = [p for p in used if p.source in table.slope_nodes or p.target in table.slope_nodes]
    # A slope's covariances, and paths from it, are standardized by its own SD, and its other rows by its path's unit.
    in_its_sd = (p.kind == "covariances" or (p.is_path and p.source in table.slope_nodes) for p in with_slopes)
    if len(used) > 1 and any(in_its_sd):
        return True
    if not with_slopes and table.products.keys().isdisjoint(p.rhs for p in used):
        return False
    rng = np.random.default_rng(0)
    units = defaultdict[str, float](lambda: rng.uniform(1, 2), {"": 1.0})
    units |= {name: prod(units[part] for part in parts) for name, parts in table.products.items()}

    def unit_of(p: Parameter) -> float:
        return units[p.target.name] / units[p.source.name] if p.is_path else units[p.lhs] * units[p.rhs]

    for _, path in table.slopes:
        units.setdefault(str(path.slope), unit_of(path))
    factors = [unit_of(p) for p in table.parameters]
    values = rng.uniform(0.1, 1, (len(factors), 20))
    in_other_units = table.on_arrays(expression, (values.T * factors).T, for_shares=values.__getitem__)
    ratios = np.ravel(in_other_units / table.on_arrays(expression, values))
    ratios = ratios[np.isfinite(ratios)]
    return not np.allclose(ratios, ratios[:1])


def r_squared(solution: Solution) -> dict[str, Any]:
    """Return, for each variable that a path enters, one minus its disturbance's share of its variance."""
    table = solution.table
    nodes = (node for node, paths in table.given_slopes.paths_to.items() if paths and node in table.variance_rows)
    left_out = {path.target for _, path in table.paths if path.composite} | repeated_nodes(table)
    left_out |= {
        p.target for p in table.parameters if p.is_of_change
    }  # of which the explained share depends on the interval
    shares = {table.name_of(node): 1 - solution.by_person.unexplained(node) for node in nodes if node not in left_out}
    return solution.over_persons(shares)
