"""Flat directions that only change a latent variable's unit or origin."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from bayessem.identification import finite_field
from bayessem.identification.null_space import Direction, NullSpace
from bayessem.spec.description.products import each_with_others
from bayessem.spec.description.table import Node, Table

_KINDS: tuple[Literal["scale", "origin"], ...] = ("scale", "origin")


@dataclass(frozen=True, slots=True)
class Convention:
    """Nothing sets the scale, or the origin, that these variables share."""

    kind: Literal["scale", "origin"]
    nodes: tuple[Node, ...]
    direction: Direction


def open_conventions(null_space: NullSpace) -> list[Convention]:
    """Find the rescalings and shifts that keep every fixed value and equality."""
    table = null_space.table
    values = [dual.value for dual in null_space.duals]
    found = []
    for kind, changes in zip(_KINDS, (_rescalings(table, values), _shifts(table, values)), strict=True):
        nodes = [*table.latents, *table.threshold_rows]
        if kind == "origin":  # with the free means last, each shift that is found moves only one of them
            nodes.sort(key=lambda node: node in table.latents and table.intercept_rows.get(node) not in table.constants)
        effects = [[change.get(node, 0) for node in nodes] for change in changes]
        conditions = [
            [
                own - sum(finite_field.element(w) * effects[term][k] for term, w in form.terms.items())
                for k, own in enumerate(effects[row])
            ]
            for row, form in enumerate(table.forms)
            if form.copied_row != row
        ]
        conditions += ([change.get(node, 0) for node in nodes] for change in _of_slopes(table, kind))
        held = {part for _, part, main in _main_effects(table) if main is None and kind == "origin"}
        conditions += ([int(node == part) for node in nodes] for part in held)
        for weights in (
            finite_field.null_space(conditions, len(nodes)) if nodes and (kind == "scale" or table.has_means) else ()
        ):
            moves = {
                row: sum(w * effect for w, effect in zip(weights, effects[row], strict=True))
                for row in table.independent
            }
            if direction := {row: amount for row, amount in moves.items() if amount != 0}:
                involved = tuple(node for node, weight in zip(nodes, weights, strict=True) if weight != 0)
                found.append(Convention(kind, involved, direction))
    return found


def _of_slopes(table: Table, kind: str) -> Iterator[dict[Node, Any]]:
    """Yield sums that must be zero. A random slope has its path's unit, and its origin is no convention."""
    one = finite_field.element(1)
    for _, p in table.slopes:
        for part in table.parts_of(Node(p.block + 1, str(p.slope))):
            yield from (
                [{part: one, p.source: one, p.target: -one}] if kind == "scale" else [{part: one}, {p.source: one}]
            )


def _rescalings(table: Table, values: Sequence[Any]) -> list[dict[Node, Any]]:
    """Return how each row changes as each variable is stretched."""
    changes = []
    for parameter, value in zip(table.parameters, values, strict=True):
        change = {parameter.target: value}
        if parameter.op in ("=~", "~", "~~"):
            other = Node(parameter.block, parameter.rhs) if parameter.op == "~~" else parameter.source
            change[other] = change.get(other, 0) + (value if parameter.op == "~~" else -value)
        if parameter.source.name in table.blocks[parameter.block].products:
            for part in (Node(parameter.block, name) for name in table.products[parameter.source.name]):
                change[part] = change.get(part, 0) - value
        changes.append(change)
    return changes


def _shifts(table: Table, values: Sequence[Any]) -> list[dict[Node, Any]]:
    """Return how each row changes as each variable is moved."""
    changes: list[dict[Node, Any]] = [
        {p.target: finite_field.element(1)} if p.op in ("~1", "|") else {} for p in table.parameters
    ]
    for row, path in table.paths if table.has_means else ():
        if path.target in table.variance_rows:
            change = changes[table.intercept_rows[table.parts_of(path.target)[-1]]]
            change[path.source] = change.get(path.source, 0) - values[row]
    for row, part, main in _main_effects(table):
        if main is not None:
            changes[main][part] = changes[main].get(part, 0) - values[row]
    return changes


def _main_effects(table: Table) -> Iterator[tuple[int, Node, int | None]]:
    """Yield each moderating path, a variable that it multiplies, and any path that takes up a shift of that."""
    for row, path in table.paths:
        if path.source.name in table.blocks[path.block].products:
            terms = {
                tuple(sorted(table.products.get(p.source.name, [p.source.name]))): term_row
                for term_row, p in table.paths_to[path.target]
            }
            for part, others in each_with_others(table.products[path.source.name]):
                yield row, Node(path.block, part), terms.get(tuple(sorted(others)))
        elif path.target not in table.variance_rows:
            yield row, path.source, None
