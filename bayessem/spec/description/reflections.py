"""Changes of the latent variables' signs that leave a model as it was."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import reduce
from operator import xor

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.table import Node, Table

type Reflection = frozenset[Node]

FAINT = 0.1  # a first loading under this share of the largest does not set the sign


def _carriers(table: Table, nodes: Sequence[Node]) -> list[int]:
    """For each row, a bit for each of these variables whose sign it carries."""
    bits = {node: 1 << place for place, node in enumerate(nodes)}
    for number, name in ((number, name) for number, block in enumerate(table.blocks) for name in block.products):
        bits[Node(number, name)] = reduce(xor, (bits.get(Node(number, part), 0) for part in table.products[name]))
    return [bits.get(p.target_variable, 0) ^ bits.get(p.source_variable, 0) * (p.op != "|") for p in table.parameters]


def flipped_rows(table: Table, reflection: Reflection) -> list[int]:
    """Return the free rows that change sign."""
    carriers = _carriers(table, list(reflection))
    return [row for row in table.free if carriers[row].bit_count() % 2]


def reflections(
    table: Table, held: Iterable[int] = (), released: Iterable[int] = (), nodes: Sequence[Node] = ()
) -> list[Reflection]:
    """Return generators of the reflections that respect fixed values and equalities, and flip no row in `held`.

    The fixed values of rows in `released` are ignored. Only `nodes` may turn, by default the latent variables.
    Each condition is linear over the field of two elements.
    """
    nodes = nodes or table.latents
    carriers = _carriers(table, nodes)
    conditions = [carriers[row] for row in held]
    for row in set(range(len(carriers))).difference(released, table.nonlinear_rows):
        conditions += [carriers[row] ^ carriers[term] for term in table.forms[row].terms]
        conditions += [carriers[row]] if table.forms[row].constant else []
    conditions += [carriers[rows[0]] ^ carriers[row] for rows in table.wiggles for row in rows]
    bits = {node: 1 << place for place, node in enumerate(nodes)}
    for row, p in table.slopes:  # a random slope turns when its path does
        conditions += [carriers[row] ^ bits.get(part, 0) for part in table.rv_parts(p)]
    conditions += [bits.get(node, 0) for node in table.log_variance_nodes]
    basis = [1 << place for place in range(len(nodes))]
    for condition in sorted(set(conditions)):
        basis = _without(basis, [mask for mask in basis if (mask & condition).bit_count() % 2])
    for row in sorted(table.nonlinear_rows):
        ratios = {mask: _ratio_when_turned(table, row, carriers, mask) for mask in basis}
        basis = [mask for mask in basis if np.isclose(abs(ratios[mask]), 1)]
        basis = _without(basis, [mask for mask in basis if ratios[mask] < 0])
    return [frozenset(node for place, node in enumerate(nodes) if mask >> place & 1) for mask in basis]


def _without(basis: Sequence[int], breaking: Sequence[int]) -> list[int]:
    """Return a basis of the reflections that hold an even number of the `breaking` ones."""
    return [mask ^ breaking[-1] if mask in breaking else mask for mask in basis if mask not in breaking[-1:]]


def _ratio_when_turned(table: Table, row: int, carriers: Sequence[int], mask: int) -> float:
    """Return what a formula gives after a reflection, over what it should give."""
    values = np.random.default_rng(0).uniform(0.4, 0.9, len(carriers))
    signs = np.array([(-1) ** (carrier & mask).bit_count() for carrier in carriers])
    before, after = (table.rules[row].at(point.__getitem__) for point in (values, values * signs))
    return float(after / before * signs[row])


def sign_changes(table: Table, generators: Iterable[Reflection]) -> list[tuple[list[int], list[int]]]:
    """Return the rows that each reflection flips, and the loadings that show its sign, which no later one flips.

    For a latent variable that has no free loading, all the rows stand in.
    """
    pending = []
    for reflection in generators:
        rows = [row for row in flipped_rows(table, reflection) if row not in table.constants]
        if rows:
            pending.append(rows)
    changes = []
    while pending:
        counts = Counter(row for rows in pending for row in rows)
        unshared = {row for row, count in counts.items() if count == 1 and table.parameters[row].op == "=~"}
        place = next((place for place, rows in enumerate(pending) if unshared.intersection(rows)), 0)
        rows = pending.pop(place)
        changes.append((rows, [row for row in rows if row in unshared] or rows))
    return changes


def first_clear_sign(loadings: Floats) -> float:
    """Return the sign of the first loading that is not faint. They are in like units."""
    return float(np.copysign(1, loadings[np.abs(loadings) >= FAINT * np.abs(loadings).max()][0]))
