"""`efa()` blocks in the table, and what turning their factors does to every row."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.spec.description import limits
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Node, Parameter, Rotation, Table
from bayessem.spec.description.values import completed, generic_values

_STIFF = 100.0
_ALIKE = "A rotation mixes the factors of a block, so say the same of all of them"


class FactorRows(NamedTuple):
    """Each array of rows has a column for each factor."""

    outgoing: NDArray[np.intp]  # the loadings first, and then other paths
    incoming: NDArray[np.intp]  # paths, means, and covariances with other variables
    within: NDArray[np.intp]
    items: list[Node]

    @property
    def loadings(self) -> NDArray[np.intp]:
        return self.outgoing[: len(self.items)]


def with_rotations(
    rows: Sequence[Parameter],
    ties: Sequence[Sequence[int]],
    blocks: Sequence[Mapping[str, list[str]]],
    options: Options,
) -> tuple[list[Parameter], tuple[Rotation, ...]]:
    """Blocks with equal loadings turn as one. Only the first of them has variances of 1, or is uncorrelated."""
    named = [
        (name, tuple(Node(number, factor) for factor in factors))
        for number, own in enumerate(blocks)
        for name, factors in own.items()
    ]
    if not named and options.rotation != Options().rotation:
        raise BayesSEMError("rotation is for efa() blocks, and the text has none. Leave it out.")
    tie_of = {row: number for number, tie in enumerate(ties) for row in tie}
    sets: list[tuple[set[int], str, list[tuple[Node, ...]]]] = []
    for name, factors in named:
        limits.refuse_over(limits.MAX_ROTATED, len(factors), f"factors in efa('{name}')", "Ask for fewer.")
        own = {tie_of[row] for row, p in enumerate(rows) if p.op == "=~" and p.source in factors and row in tie_of}
        earlier = next((members for known, _, members in sets if known & own and len(members[0]) == len(factors)), None)
        sets += [(own, name, [factors])] if earlier is None else []
        (earlier or []).append(factors)
    result, rotations = list(rows), []
    for _, name, (first, *later) in sets:
        for row, p in enumerate(rows):
            ends = {p.source, p.target} if p.op == "~~" and p.span is None else None
            if ends and any(ends <= set(factors) for factors in later):
                result[row] = replace(p, fixed=None)
            elif ends and ends <= set(first) and p.kind == "covariances" and options.rotation == "varimax":
                result[row] = replace(p, fixed=0.0)
        is_oblique = any(
            p.kind == "covariances" and {p.source, p.target} <= set(first) and p.fixed != 0 for p in result
        )
        rotations.append(Rotation(name, (first, *later), options.rotation, is_oblique, options.target))
    return result, tuple(rotations)


def factor_rows(table: Table, factors: Sequence[Node]) -> FactorRows:
    places, size = {node: place for place, node in enumerate(factors)}, len(factors)
    within, lines = np.zeros((size, size), dtype=np.intp), dict[tuple[bool, str, Node], dict[int, int]]()
    for row, p in enumerate(table.parameters):
        source, target = places.get(p.source), places.get(p.target)
        if source is not None and target is not None:
            if p.op != "~~":
                raise p.error(f"{p.name} links two factors of one efa() block, which a rotation mixes. Remove it.")
            within[source, target] = within[target, source] = row
        elif source is not None:
            lines.setdefault((p.is_path, p.op, p.target), {})[source] = row
        elif target is not None:
            lines.setdefault((False, p.op, p.source), {})[target] = row
    for line in (line for line in lines.values() if len(line) < size):
        present, absent = table.parameters[min(line.values())], (n.name for n in factors if places[n] not in line)
        raise present.error(f"the model has {present.stem}, and nothing like it for {listing(absent)}. {_ALIKE}.")
    keys = sorted(lines, key=lambda key: not (key[0] and key[1] == "=~"))
    outgoing, incoming = (
        np.array([[lines[key][k] for k in range(size)] for key in keys if key[0] == is_out], np.intp).reshape(-1, size)
        for is_out in (True, False)
    )
    return FactorRows(outgoing, incoming, within, [node for is_out, op, node in keys if is_out and op == "=~"])


def by_draw(values: Floats, rows: NDArray[np.intp]) -> Floats:
    """Return a (draw, line, factor) array from (row, draw) values."""
    return np.moveaxis(values[rows], -1, 0)


def turned(table: Table, rotation: Rotation, values: Floats, turns: Floats) -> Floats:
    """Return (row, draw) values with the same moments, whose loadings are multiplied by (draw, old, new) `turns`."""
    values, inverse = values.copy(), np.linalg.inv(turns)
    for factors in rotation.factors:
        outgoing, incoming, within, _ = factor_rows(table, factors)
        values[outgoing] = np.moveaxis(by_draw(values, outgoing) @ turns, 0, -1)
        values[incoming] = np.moveaxis(by_draw(values, incoming) @ inverse.mT, 0, -1)
        values[within] = np.moveaxis(inverse @ by_draw(values, within) @ inverse.mT, 0, -1)
    return values


def with_unit_variances(turns: Floats, correlations: Floats) -> Floats:
    """Rescale the turns' columns, so that the new factors have variances of 1."""
    inverse = np.linalg.inv(turns)
    return turns * np.sqrt((inverse @ correlations * inverse).sum(axis=-1))[..., None, :]


def with_rotation_held(table: Table, values: Floats, information: Floats) -> Floats:
    """Add to the (draw, independent row, independent row) information as much as stops the loadings from turning."""
    for rotation in (rotation for rotation in table.rotations if rotation.size > 1):
        loadings, size = factor_rows(table, rotation.factors[0]).loadings, rotation.size
        axes = np.eye(size * size).reshape(size, size, size, size)
        turns = axes[~np.eye(size, dtype=bool)] if rotation.is_oblique else (axes - axes.mT)[np.triu_indices(size, 1)]
        moves = (by_draw(values, loadings)[:, None] @ turns).reshape(values.shape[1], len(turns), -1)
        moves = moves @ table.jacobian[loadings.ravel()]
        normals = moves * np.diagonal(information, axis1=1, axis2=2)[:, None]
        normals /= np.sqrt((normals * moves).sum(axis=2, keepdims=True) + 1e-300)
        information = information + _STIFF * normals.mT @ normals
    return information


def uncorrelated(table: Table) -> Table:
    """Return the table before rotation, with all its loadings free."""
    within = (factor_rows(table, rotation.factors[0]).within for rotation in table.rotations)
    pairs = (int(row) for rows in within for row in rows[np.triu_indices(len(rows), 1)])
    return replace(table.with_zeros({own for row in pairs for own in table.equal_to(row)}), rotations=())


def refuse_unsupported(table: Table) -> None:
    """Refuse whatever a rotation would not leave true."""
    parts = {part for own in table.products.values() for part in own}
    for node in sorted(table.exploratory):
        if node.name in (*parts, *table.blocks[node.block].spreads) or any(p.source == node for _, p in table.slopes):
            raise BayesSEMError(
                f"'{node.name}' is in an efa() block, which is not supported with a product, sd(), column() or rv() "
                "of it. Write out its indicators."
            )
    for row in (row for row in (*table.small_rows, *(rows[0] for rows in table.wiggles)) if table.is_rotated(row)):
        raise BayesSEMError(
            f"{table.parameters[row].stem} is rotated by efa(), so small_variance and wiggle cannot hold it. "
            "Leave them out, or name only other kinds."
        )
    for inequality in (own for own in table.inequalities if table.depends_on_rotation(own.margin)):
        raise inequality.margin.span.error(f"{inequality.text} bounds what efa() rotates. Remove it.")
    for rotation in table.rotations:
        _refuse_unturnable(table, rotation)
        _refuse_wrong_target(table, rotation)
    for factor in table.rotations[0].target.keys() - {n.name for n in table.exploratory} if table.rotations else ():
        raise BayesSEMError(f"target names '{factor}', which is no factor of an efa() block. Remove it.")


def _refuse_unturnable(table: Table, rotation: Rotation) -> None:
    rows, size = factor_rows(table, rotation.factors[0]), rotation.size
    if len(rows.items) < size:
        raise BayesSEMError(f"efa('{rotation.name}') has more factors than indicators. Ask for fewer factors.")
    if rotation.is_oblique and rotation.criterion == "varimax":
        raise BayesSEMError("varimax keeps the factors uncorrelated. Remove their covariances, or use oblimin.")
    for row in (row for row in rows.within.diagonal().tolist() if table.constants.get(row) != 1):
        raise table.parameters[row].error(f"efa() fixes {table.parameters[row].name} at 1. Remove this term.")
    for row in (row for row in rows.loadings.ravel().tolist() if row in table.constants):
        raise table.parameters[row].error(
            f"{table.parameters[row].name} is fixed, and efa() estimates every loading. Use rotation='target'."
        )
    values, turn = np.array(generic_values(table))[:, None], np.random.default_rng(0).normal(size=(1, size, size))
    turn = with_unit_variances(turn, by_draw(values, rows.within)) if rotation.is_oblique else np.linalg.qr(turn).Q
    moved = turned(table, rotation, values, turn)
    for row in np.flatnonzero(~np.isclose(moved, completed(table, moved))[:, 0]):
        p = table.parameters[row]
        raise p.error(f"no rotation keeps {p.name} fixed, or equal to another. {_ALIKE}, or remove this.")


def _refuse_wrong_target(table: Table, rotation: Rotation) -> None:
    items = [node.name for node in factor_rows(table, rotation.factors[0]).items]
    for factor in (node.name for node in rotation.factors[0] if rotation.target and rotation.size > 1):
        if factor not in rotation.target:
            raise BayesSEMError(f"target lacks '{factor}'. Give the items on which it should load.")
        for item in rotation.target[factor].keys() - set(items):
            raise BayesSEMError(f"target names '{item}', which is no indicator of {factor}.{suggest(item, items)}")
    fixed = [
        sum(rotation.target.get(n.name, {}).get(item, 0) is not None for item in items) for n in rotation.factors[0]
    ]
    if rotation.target and (
        min(fixed) < rotation.size - 1 if rotation.is_oblique else sum(fixed) < rotation.dimensions
    ):
        raise BayesSEMError(
            f"target leaves too much open to decide the rotation. Give each factor {rotation.size - 1} or more items "
            "on which it should not load. A factor that loads on all needs orthogonal=True."
        )
