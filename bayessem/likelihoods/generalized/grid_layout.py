"""Items that each load on one of at most two factors, laid out for the kernel of `grid.py`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.calls import NOTHING, call_for_each_draw
from bayessem.kernels.parts import Part, part_of
from bayessem.kernels.program import sqrt
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.generalized.grid import Header, grid, node_count
from bayessem.likelihoods.quadrature.choice import Integrals, Rungs
from bayessem.likelihoods.quadrature.rules import Units
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import Implied

type Items = dict[str, list[tuple[str, int]]]  # each factor's items, with their loadings' rows

MAX_GRID_ITEMS = 100  # more would let a pattern's probability underflow
RUNGS = 6


def simple_structure(table: Table, number: int, generic: Implied) -> Items:
    """Return each factor's items, or nothing if the block has another shape."""
    block, observed = table.blocks[number], set(table.blocks[number].observed)
    paths = [(row, p) for row, p in table.paths if p.block == number and {p.lhs, p.rhs} & observed]
    covariances = (p for _, p in table.of_kind("covariances") if p.block == number and p.fixed != 0)
    items: Items = {}
    for row, path in paths:
        items.setdefault(path.source.name, []).append((path.target.name, row))
    is_simple = (
        not block.covariates
        and not any({p.lhs, p.rhs} & observed for p in covariances)
        and sorted(path.target.name for _, path in paths) == sorted(observed)
        and all(name in table.categories for name in observed)
        and len({table.outcomes[name].family for name in observed}) == 1
        and all(table.constants.get(table.variance_rows[Node(number, name)]) != 0 for name in observed)
        and len(observed) <= MAX_GRID_ITEMS
        and len(items) <= 2
        and all(name in block.latents for name in items)
    )
    return items if is_simple and np.linalg.eigvalsh(generic.cov_rows(list(items)))[0] > 1e-9 else {}


class GridIntegral(Integrals):
    """All of a group's patterns of answers share one grid, and so count as one unit. A rung is the grid's fineness.

    The second factor is the one with fewer distinct answers, as the kernel's work on it is shared.
    """

    method = "quadrature"
    weights = np.ones(1)

    def __init__(self, table: Table, number: int, items: Items, cases: Cases) -> None:
        self._table, self._number = table, number
        self._link = table.outcomes[table.blocks[number].observed[0]].family
        answers, answers_of_case = cases.distinct()
        lines = {factor: _lines(table, [name for name, _ in items[factor]], answers) for factor in items}
        factors = sorted(items, key=lambda factor: -len(np.unique(lines[factor], axis=0)))
        self._items = {factor: items[factor] for factor in factors}
        first = lines[factors[0]]
        second = lines[factors[1]] if len(factors) == 2 else np.empty((answers.n, 0), dtype=int)
        second_answers, which = np.unique(second, axis=0, return_inverse=True)
        patterns, kinds = np.unique(np.column_stack([which, first]), axis=0, return_inverse=True)
        self._cuts = [[len(table.categories[name]) - 1 for name, _ in items[factor]] for factor in factors]

        self._header = Header(self._link == "logit", first.shape[1], second.shape[1], len(second_answers), fineness=0)
        ends = np.cumsum(np.bincount(patterns[:, 0]))
        self._tables: list[Any] = [*self._cuts, ends, second_answers, patterns[:, 1:]]
        self._counts = np.bincount(kinds[answers_of_case], cases.weights)
        self.variables, self.dimensions = list(items), len(items)
        self.operations = 20 * len(patterns) * first.shape[1] + (600 * len(second_answers) if second.size else 0)
        self.nodes = [round(2 ** (rung * len(items) / 2)) for rung in range(RUNGS)]  # as multiples of the first grid's

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """The factors' correlation, and each item's slope and thresholds, for a standard factor and residual."""
        table, number = self._table, self._number
        cov, mean = implied[number].cov, implied[number].mean
        sds = {factor: sqrt(cov[factor][factor]) for factor in self._items}
        moments = [0.0]
        if len(sds) == 2:
            first, second = sds
            moments = [cov[first].get(second, 0.0) / (sds[first] * sds[second])]
        for factor, items in self._items.items():
            for name, loading in items:
                scale = FAMILIES[self._link].scale(values[table.variance_rows[Node(number, name)]])
                centred = [values[row] - mean[name].get(None, 0.0) for row in table.threshold_rows[Node(number, name)]]
                moments += [value * scale for value in (values[loading] * sds[factor], *centred)]
        return moments

    def part(self, units: Units, rung: int) -> Part:
        part = part_of(grid, self.moments, [self._header._replace(fineness=rung), *self._tables], [self._counts])
        return replace(part, cost=int(self.operations * self.nodes[rung]))

    def terms(self, units: Units, rung: int, moments: Floats) -> Floats:
        part, unused = self.part(units, rung), np.zeros(moments.shape[1])
        return call_for_each_draw(grid, moments, unused, part.sizes, part.data, NOTHING, NOTHING)[:, None]

    def nodes_used(self, rungs: Rungs, moments: Floats) -> list[int]:
        """The grid follows the parameters, so its size differs by draw."""
        header, counts = self._header._replace(fineness=int(rungs[0])), []
        for rho, *inputs in moments.tolist():
            count = 1
            for cuts in self._cuts:
                count *= node_count(header, inputs, cuts, rho)
                inputs = inputs[len(cuts) + sum(cuts) :]
            counts.append(count)
        return counts


def _lines(table: Table, items: Sequence[str], cases: Cases) -> NDArray[np.int64]:
    """Return each answer's place among all of these items' categories. A missing one comes after the last."""
    starts = np.cumsum([0, *(len(table.categories[name]) for name in items)])
    return np.nan_to_num(cases.take(items) + starts[:-1], nan=starts[-1]).astype(np.int64)
