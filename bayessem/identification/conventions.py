"""Flat directions that only change a latent variable's unit or origin.

Stretching or moving each variable changes each row of the table at a known rate. A convention is open if some mix of
these changes keeps every fixed value and every equality, and leaves the moments as they are.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bayessem.identification import finite_field
from bayessem.identification.moments import scaled_node
from bayessem.identification.null_space import Direction, NullSpace
from bayessem.spec.description.products import each_with_others
from bayessem.spec.description.table import Node, Parameter, Table

type Kind = Literal["scale", "origin"]
type Rates = Mapping[Node, Any]  # of one quantity's change, as each variable is stretched or moved


@dataclass(frozen=True, slots=True)
class Convention:
    """Nothing sets the scale, or the origin, that these variables share."""

    kind: Kind
    nodes: tuple[Node, ...]
    direction: Direction


def open_conventions(null_space: NullSpace) -> list[Convention]:
    table = null_space.table
    values = [dual.value for dual in null_space.duals]
    nodes = [*table.latents, *table.threshold_rows]
    # With the free means last, each shift that is found moves only one of them.
    free_means_last = sorted(
        nodes, key=lambda node: node in table.latents and table.intercept_rows.get(node) not in table.constants
    )
    conventions = [
        *_solved(table, "scale", nodes, _rescalings(table, values), list(_tied_units(table))),
        *_solved(table, "origin", free_means_last, _shifts(table, values), list(_tied_origins(table))),
    ]
    return [convention for convention in conventions if null_space.contains(convention.direction)]


def _solved(
    table: Table, kind: Kind, nodes: Sequence[Node], changes: Sequence[Rates], held: Sequence[Rates]
) -> Iterator[Convention]:
    """`changes` has the rates of each row. The quantities in `held` must stand still."""
    if not nodes:
        return
    rates = [[change.get(node, 0) for node in nodes] for change in changes]
    conditions = [[change.get(node, 0) for node in nodes] for change in held]
    for row, form in enumerate(table.forms):
        if form.copied_row != row and row not in table.nonlinear_rows:  # the latter are judged by the moments
            condition = rates[row]
            for term, weight in form.terms.items():
                condition = [a - finite_field.element(weight) * b for a, b in zip(condition, rates[term], strict=True)]
            conditions.append(condition)
    for weights in finite_field.null_space(conditions, len(nodes)):
        moves = {row: sum(w * rate for w, rate in zip(weights, rates[row], strict=True)) for row in table.independent}
        if direction := {row: amount for row, amount in moves.items() if amount != 0}:
            involved = tuple(node for node, weight in zip(nodes, weights, strict=True) if weight != 0)
            yield Convention(kind, involved, direction)


def _factors_of(table: Table, path: Parameter) -> list[Node]:
    """Return a path's source, or the parts of a product that the likelihood computes."""
    if path.source.name in table.blocks[path.block].products:
        return [Node(path.block, name) for name in table.products[path.source.name]]
    return [path.source]


def _units_of(table: Table, path: Parameter) -> list[Node]:
    """A lag has its variable's unit, and no origin."""
    return [path.source_variable] if path.lag else _factors_of(table, path)


def _powers(table: Table, multiplying: Sequence[Node], dividing: Sequence[Node] = ()) -> dict[Node, int]:
    """Return the power of each variable's unit in a ratio. The parts of an observed variable share one unit."""
    powers: dict[Node, int] = defaultdict(int)
    for nodes, power in ((multiplying, 1), (dividing, -1)):
        for node in nodes:
            powers[scaled_node(table, *node)] += power
    return powers


def _rescalings(table: Table, values: Sequence[Any]) -> list[Rates]:
    """Return how each row changes as each variable is stretched."""
    changes: list[dict[Node, Any]] = []
    for parameter, value in zip(table.parameters, values, strict=True):
        if parameter.op == "~~":
            powers = _powers(table, [parameter.target_variable, parameter.source_variable])
        elif parameter.op in ("=~", "~"):
            powers = _powers(table, [parameter.target_variable], _units_of(table, parameter))
        else:
            powers = _powers(table, [parameter.target])
        changes.append({node: value * power for node, power in powers.items()})
    for row, variance in table.random_variances:  # the mean of its logarithm takes up the change
        changes[row] = {}
        changes[table.intercept_rows[table.rv_parts(variance)[-1]]] |= _powers(table, [variance.target_variable] * 2)
    return list(changes)


def _tied_units(table: Table) -> Iterator[Rates]:
    """A random slope has its path's unit, and a log variance has none."""
    for _, path in table.slopes:
        for part in table.rv_parts(path):
            yield _powers(table, [part, *_units_of(table, path)], [path.target_variable])
    yield from ({node: 1} for node in table.log_variance_nodes)


def _shifts(table: Table, values: Sequence[Any]) -> list[Rates]:
    """Return how each row changes as each variable is moved."""
    one = finite_field.element(1)
    changes: list[dict[Node, Any]] = [{p.target: one} if p.op in ("~1", "|") else {} for p in table.parameters]
    takers = [
        (row, path.source, table.intercept_rows.get(table.parts_of(path.target)[-1])) for row, path in table.paths
    ]
    for row, moved, taker in (*takers, *_main_effects(table)):
        if taker is not None:
            changes[taker][moved] = changes[taker].get(moved, 0) - values[row]
    return list(changes)


def _tied_origins(table: Table) -> Iterator[Rates]:
    """The origin is no convention for what `rv()` names or multiplies, or where no path can take up a shift."""
    multiplied = [node for _, path in table.slopes for node in _factors_of(table, path)]
    without_main_effect = [part for _, part, main in _main_effects(table) if main is None]
    return ({node: 1} for node in (*table.rv_nodes, *multiplied, *without_main_effect))


def _main_effects(table: Table) -> Iterator[tuple[int, Node, int | None]]:
    """Yield each moderating path, a variable that it multiplies, and any path that takes up a shift of that."""
    for row, path in table.paths:
        if path.source.name in table.blocks[path.block].products:
            terms = {
                tuple(sorted(table.products.get(term.source.name, [term.source.name]))): term_row
                for term_row, term in table.paths_to[path.target]
            }
            for part, others in each_with_others(table.products[path.source.name]):
                yield row, Node(path.block, part), terms.get(tuple(sorted(others)))
        elif path.target not in table.variance_rows:
            yield row, path.source, None
