"""The changes of variables behind surrogate models: a new origin or a new unit for each latent variable."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Literal

import sympy

from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.traversal.moments import propagate, reduced_form
from bayessem.symbolic.notation import Expr

type Step = Literal["center", "loadings", "variances"]
type Leaders = Mapping[Node, Node]  # the variable that sets each one's unit
ONE, ZERO = sympy.Integer(1), sympy.Integer(0)


def origins_of(table: Table, values: Sequence[Expr]) -> dict[Node, Expr]:
    """Return what the latent intercepts add to each latent variable."""
    latents, intercepts = set(table.latents), {node: values[row] for node, row in table.intercept_rows.items()}
    paths = {n: {p.source: values[row] for row, p in table.paths_to[n] if p.source in latents} for n in table.latents}
    totals = propagate(reduced_form(paths), {node: {None: intercepts.get(node, ZERO)} for node in paths})
    return {node: total[None] for node, total in totals.items()}


def centred(table: Table, values: Sequence[Expr]) -> tuple[list[Expr], list[int]]:
    """Move the latent intercepts to the observed variables. Return all values, and the parameters that are now free."""
    origins, freed = origins_of(table, values), []
    result = [ZERO if p.op == "~1" else value for p, value in zip(table.parameters, values, strict=True)]
    for node, row in table.intercept_rows.items():
        if node in origins:
            continue
        total = values[row] + sum(values[path] * origins.get(p.source, 0) for path, p in table.paths_to[node])
        holder = table.intercept_rows[table.parts_of(node)[-1]]  # the intercept at the variable's highest level
        for cut in table.threshold_rows.get(node, ()):
            result[cut] = values[cut] - total
        if node not in table.threshold_rows:
            result[holder] += total
        freed += table.threshold_rows.get(node, [holder])
    return result, freed


def units_of(table: Table, values: Sequence[Expr], step: Step, leaders: Leaders) -> dict[Node, Expr]:
    """Return what each latent variable is multiplied by. One with no loading, or no variance, stays as it is."""
    units: dict[Node, Expr] = {}

    def unit(node: Node) -> Expr:
        if node in leaders and node not in units:
            units[node] = ONE  # ends a cycle of loadings
            units[node] = leaders_unit(node) if leaders[node] == node else unit(leaders[node])
        return units.get(node, ONE)

    def leaders_unit(node: Node) -> Expr:
        if step == "variances":
            variance = values[table.variance_rows[node]]
            return ONE if variance == 0 else 1 / sympy.sqrt(variance)
        loadings = [row for row, p in table.paths_from[node] if p.op == "=~"]
        marker = min(loadings, key=lambda row: row not in table.constants, default=None)
        return ONE if marker is None else values[marker] * unit(table.parameters[marker].target)

    return {node: unit(node) for node in table.latents}


def rescaled(table: Table, values: Sequence[Expr], units: Mapping[Node, Expr]) -> list[Expr]:
    def factor(p: Parameter) -> Expr:
        target_unit = units.get(p.target, ONE)
        if p.op == "~~":
            return target_unit * units.get(Node(p.block, p.rhs), ONE)
        return target_unit / units.get(p.source, ONE) if p.is_path else target_unit

    return [factor(p) * value for p, value in zip(table.parameters, values, strict=True)]


def ways_to_share(table: Table) -> Iterator[Leaders]:
    """Yield assignments of units: first one for each factor, then more and more shared, so that equalities hold."""
    leaders = {node: node for node in table.latents}
    yield dict(leaders)
    for kinds in (("loadings",), ("regressions", "variances", "covariances", "means")):
        ties = ([table.parameters[row] for row in rows] for rows in table.copies.values())
        for one, other in (pair for tie in ties for pair in pairwise(tie) if pair[0].kind in kinds):
            for a, b in ((one.lhs, other.lhs), (one.rhs, other.rhs)):
                ends = {leaders.get(Node(one.block, a)), leaders.get(Node(other.block, b))}
                first = min(ends, key=table.latents.index) if None not in ends else None
                leaders = {node: first if first and lead in ends else lead for node, lead in leaders.items()}
        yield dict(leaders)
