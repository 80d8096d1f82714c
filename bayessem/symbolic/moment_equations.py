"""The equations between a model's parameters and its observable moments, in a form that stays short.

Each covariance and mean within F is an unknown of its own, so the two stages stay apart: Sigma gives Lambda, Phi and
Omega, and Phi gives beta, Gamma and Psi.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import combinations_with_replacement
from math import isqrt
from typing import Any

import sympy
from flint import fmpq

from bayessem.identification.moments import Moment
from bayessem.identification.rules import scenes_of
from bayessem.spec.description.partition import graph_of
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import implied_moments
from bayessem.symbolic.notation import Expr, Notation
from bayessem.symbolic.regressions import Structure, solved_structure

DIGITS = 200  # of the only inexact values, the SDs of latent responses

# The order in which equations are used. So a factor's formulas rest on its own indicators where they can.
WITHIN_FACTOR, BETWEEN_FACTORS, STRUCTURE, MEANS = range(4)


@dataclass(frozen=True, slots=True)
class Quantity:
    """A symbol for the covariance of `node` with `other`, or for its mean, SD, or a standardized threshold's `row`."""

    kind: str
    node: Node
    other: str = ""
    row: int = -1

    @property
    def kind_of_parameter(self) -> str:
        if self.kind == "covariance":
            return "variances" if self.other == self.node.name else "covariances"
        return "sds" if self.kind == "sd" else "means"

    def name_in(self, table: Table) -> str:
        """Return the name that the parameter of a saturated model would have."""
        stem = {"covariance": f"~~{self.other}", "threshold": f"|{table.parameters[self.row].rhs}"}.get(self.kind, "~1")
        return self.node.name + stem + table.blocks[self.node.block].suffix


class MomentEquations:
    """`written` yields (order, polynomial that is zero). `observable` and `auxiliary` say what their symbols are."""

    def __init__(self, notation: Notation, offered: Sequence[Moment], centred: bool) -> None:
        self._notation, self._table, self._values = notation, notation.table, notation.values
        self._covariates = {p.target for p in self._table.parameters[notation.model_rows :]}
        self._together = {(m.node.block, frozenset((m.node.name, m.other))) for m in offered if m.kind == "covariance"}
        self.observable: dict[Expr, Quantity] = {}
        self.auxiliary: dict[Expr, Quantity] = {}
        self._disturbance_covariances = {
            (p.block, frozenset((p.lhs, p.rhs))): self._values[row]
            for row, p in self._table.of_kind("variances", "covariances")
        }
        self._generic = implied_moments(self._table, generic_values(self._table))  # which shows what is always zero
        self._has_means = self._table.has_means and not centred

    def concerns(self, row: int) -> bool:
        """Whether a parameter is to be solved for. A centred model's intercepts are not."""
        return self._has_means or self._table.parameters[row].op not in ("~1", "|")

    def structures(self) -> dict[int, Structure]:
        """Return the blocks whose structural equations have a teacher's formulas."""
        structures = {}
        for scene in scenes_of(self._table):
            graph = scene.graph.among(set(self._notation.partitions[scene.number].factors))
            structures[scene.number] = solved_structure(
                self._notation, scene, graph, partial(self._within_f, scene.number)
            )
        return {number: structure for number, structure in structures.items() if structure}

    def written(self, solved: Collection[int] = ()) -> Iterator[tuple[int, Expr]]:
        """The structure of the `solved` blocks is left out."""
        for number in range(len(self._table.blocks)):
            yield from self._measurement(number)
            if number not in solved:
                yield from self._structure(number)
            if self._has_means:
                yield from self._means(number)

    def _symbol(self, letter: str, quantity: Quantity, names: Sequence[str], observable: bool) -> Expr:
        symbol = self._notation.letter(letter, names, quantity.node.block)
        (self.observable if observable else self.auxiliary)[symbol] = quantity
        return symbol

    def sd(self, node: Node) -> Expr:
        is_ordinal = node in self._table.threshold_rows
        return self._symbol("s", Quantity("sd", node), [node.name], False) if is_ordinal else sympy.Integer(1)

    def _observable_covariance(self, number: int, a: str, b: str) -> Expr | None:
        """Return a covariance in terms of what is observable, if anything is."""
        observed = self._table.blocks[number].observed
        if a not in observed or b not in observed:
            return None
        first, second = (Node(number, name) for name in sorted((a, b), key=observed.index))
        scale = self.sd(first) * self.sd(second)
        if a == b and scale != 1:
            return scale
        if (number, frozenset((a, b))) not in self._together and not self._covariates & {first, second}:
            return None
        quantity = Quantity("covariance", first, second.name)
        return scale * self._symbol("sigma" if scale == 1 else "rho", quantity, [first.name, second.name], True)

    def _within_f(self, number: int, a: str, b: str) -> Expr:
        partition = self._notation.partitions[number]
        if (seen := self._observable_covariance(number, a, b)) is not None:
            return seen
        if (a in partition.x and b in partition.x) or b not in self._generic[number].cov[a]:
            return self._of_disturbances(number, a, b)
        first, second = sorted((a, b), key=partition.factors.index)
        return self._symbol("Phi", Quantity("covariance", Node(number, first), second), [first, second], False)

    def _of_disturbances(self, number: int, a: str, b: str) -> Expr:
        return self._disturbance_covariances.get((number, frozenset((a, b))), 0)

    def _weights(self, node: Node) -> list[tuple[Expr, str]]:
        return [(self._values[row], p.source.name) for row, p in self._table.paths_to[node]]

    def _combined(self, number: int, left: Sequence[tuple[Expr, str]], right: Sequence[tuple[Expr, str]]) -> Expr:
        return sympy.Add(*(v * w * self._within_f(number, a, b) for v, a in left for w, b in right))

    def _measurement(self, number: int) -> Iterator[tuple[int, Expr]]:
        """Sigma = Lambda Phi Lambda' + Omega."""
        partition = self._notation.partitions[number]
        factors = set(partition.factors)
        rows = {name: [(1, name)] if name in factors else self._weights(Node(number, name)) for name in partition.d}
        for a, b in combinations_with_replacement(partition.d, 2):
            if not {a, b} <= factors and (seen := self._observable_covariance(number, a, b)) is not None:
                order = WITHIN_FACTOR if {f for _, f in rows[a]} == {f for _, f in rows[b]} else BETWEEN_FACTORS
                yield order, self._combined(number, rows[a], rows[b]) + self._of_disturbances(number, a, b) - seen

    def _structure(self, number: int) -> Iterator[tuple[int, Expr]]:
        """A disturbance has no covariance with what it cannot reach, and the given one with other disturbances."""
        graph = graph_of(self._table, number).among(set(self._notation.partitions[number].factors))
        names = [name for loop in loops_in_order(graph.parents) for name in loop]
        rows = {a: [(1, a), *((-w, parent) for w, parent in self._weights(Node(number, a)))] for a in names}
        for place, later in enumerate(names):
            reached = graph.downstream([later, *graph.partners[later]])
            for earlier in names[: place + 1]:
                other = rows[earlier] if earlier in reached else [(1, earlier)]
                equation = self._combined(number, rows[later], other) - self._of_disturbances(number, later, earlier)
                if equation != 0 and self._within_f(number, later, earlier) != 0:  # else it repeats others
                    yield STRUCTURE if graph.parents[later] else WITHIN_FACTOR, equation

    def _mean(self, node: Node) -> Expr:
        table = self._table
        is_continuous = node.name in table.blocks[node.block].observed and node not in table.threshold_rows
        if is_continuous and table.parts_of(node) == [node]:
            return self._symbol("m", Quantity("mean", node), [node.name], True)
        if not table.paths_to[node] or not self._generic[node.block].mean[node.name]:
            return self._values[table.intercept_rows[node]]
        return self._symbol("M", Quantity("mean", node), [node.name], False)

    def _means(self, number: int) -> Iterator[tuple[int, Expr]]:
        table = self._table
        for node, row in table.intercept_rows.items():
            if node.block != number:
                continue
            predicted = self._values[row] + sum(w * self._mean(Node(number, name)) for w, name in self._weights(node))
            if self._mean(node) not in (predicted, 0):
                yield MEANS, predicted - self._mean(node)
            if table.below(node) and not table.above(node):
                total = self._symbol("m", Quantity("total mean", node), [node.name], True)
                yield MEANS, sum(map(self._mean, table.parts_of(node))) - total
            for cut in table.threshold_rows.get(node, ()):
                z = self._symbol(
                    "z", Quantity("threshold", node, row=cut), [node.name, table.parameters[cut].rhs[1:]], True
                )
                yield MEANS, self._values[cut] - self._mean(node) - z * self.sd(node)

    def values_at(self, values: Sequence[Any], sd_of: Any) -> dict[Expr, Any]:
        """Return every symbol's value in any arithmetic, given the parameters' values and `sd_of(node, variance)`."""
        implied = implied_moments(self._table, values)

        def sd(node: Node) -> Any:
            if node not in self._table.threshold_rows:
                return 1
            return sd_of(node, implied[node.block].cov[node.name][node.name])

        def value(quantity: Quantity, standardized: bool) -> Any:
            block, name = node = quantity.node
            mean = implied[block].mean[name].get(None, 0)
            match quantity.kind:
                case "covariance":
                    cov = implied[block].cov[name].get(quantity.other, 0) + 0 * values[0]
                    return cov / (sd(node) * sd(Node(block, quantity.other))) if standardized else cov
                case "total mean":
                    return sum(implied[part.block].mean[name].get(None, 0) for part in self._table.parts_of(node))
                case "threshold":
                    return (values[quantity.row] - mean) / sd(node)
            return sd(node) if quantity.kind == "sd" else mean

        meanings = {symbol: value(quantity, True) for symbol, quantity in self.observable.items()}
        meanings |= {symbol: value(quantity, False) for symbol, quantity in self.auxiliary.items()}
        return meanings | {symbol: values[row] for row, symbol in self._notation.leads.items()}

    def generic_point(self) -> dict[Expr, Any]:
        """Return values at which a polynomial is zero only if the model makes it so."""

        def exact(value: Fraction | float) -> Any:
            return fmpq(*Fraction(value).as_integer_ratio())

        def root(_: Node, variance: Any) -> Any:
            return fmpq(isqrt(int(variance.p) * 100**DIGITS // int(variance.q)), 10**DIGITS)

        floats = generic_values(self._table)
        values = self._table.complete({row: exact(floats[row]) for row in self._table.independent}, exact)
        return {symbol: fmpq(0) + value for symbol, value in self.values_at(values, root).items()}
