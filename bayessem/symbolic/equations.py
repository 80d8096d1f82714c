"""A model as one equation for each endogenous variable."""

from collections.abc import Iterator
from typing import Any

import sympy

from bayessem.show.spelling import Spelling, tex_text
from bayessem.show.typeset import Heading, Line, cut_short
from bayessem.spec.description.table import Node, Table
from bayessem.symbolic.notation import ByBlock, Expr, Notation, Role, Symbolic, for_each_block


class Equations(Symbolic):
    """What `Model.equations()` returns.

    Attributes
    ----------
    sympy
        One `Eq` for each variable that has an error term.
    covariances
        The covariance of each pair of exogenous variables or errors that covary.

    Examples
    --------
    >>> bs.Model("y ~ b*x + a*1").equations().sympy[0].rhs
    a + b*x + epsilon_y
    """

    def __init__(self, notation: Notation, block: int, centred: bool) -> None:
        super().__init__(notation)
        self._block, self._centred = block, centred or not notation.table.has_means
        table, partition = notation.table, notation.partitions[block]
        self._terms = {
            name: list(self._terms_of(Node(block, name)))
            for name in dict.fromkeys((*partition.y, *partition.d))
            if name not in partition.x
        }
        self.sympy = [
            sympy.Eq(notation.response(name), sympy.Add(*(weight * v for weight, v in terms)), evaluate=False)
            for name, terms in self._terms.items()
        ]
        self.covariances: dict[tuple[Expr, Expr], Expr] = {
            (notation.disturbance(p.target), notation.disturbance(Node(block, p.rhs))): notation.values[row]
            for row, p in table.of_kind("covariances")
            if p.block == block and notation.values[row] != 0
        }

    def _terms_of(self, node: Node) -> Iterator[tuple[Expr, Expr]]:
        notation, table, one = self._notation, self._notation.table, sympy.Integer(1)
        if not self._centred and (intercept := notation.values[table.intercept_rows[node]]) != 0:
            yield intercept, one
        yield from ((notation.values[row], notation.response(p.source.name)) for row, p in table.paths_to[node])
        if notation.values[table.variance_rows[node]] != 0:
            yield one, notation.disturbance(node)

    def sheet(self) -> Iterator[str | Heading | Line]:
        notation, table = self._notation, self._notation.table
        yield Heading("Equations, with every variable measured from its mean" if self._centred else "Equations")
        lines = [Line(notation.response(name), "=", *_sum(terms)) for name, terms in self._terms.items()]
        yield from cut_short(lines, "sympy") if lines else ["There are none, as every variable is exogenous."]
        for node, rows in table.threshold_rows.items():
            if node.block != self._block:
                continue
            answer = Spelling("rises by one category at", tex_text(" rises by one category at "))
            cuts = [piece for row in rows for piece in (",", notation.values[row])][1:]
            yield Line(notation.variable(node.name), answer, notation.response(node.name), "=", *cuts)
        yield Heading("Exogenous variables and errors")
        nodes = [node for node, row in table.variance_rows.items() if node.block == self._block]
        for node in sorted(nodes, key=notation.role):
            variable, variance = notation.disturbance(node), notation.values[table.variance_rows[node]]
            has_mean = notation.role(node) is Role.EXOGENOUS and not self._centred
            mean = (
                (",", self._call("E", variable), "=", notation.values[table.intercept_rows[node]]) if has_mean else ()
            )
            if variance != 0 or has_mean:
                yield Line(self._call("Var", variable), "=", variance, *mean)
        yield "These covary, and no others do:" if self.covariances else "No two of them covary."
        yield from cut_short(
            [Line(self._call("Cov", *pair), "=", v) for pair, v in self.covariances.items()], "covariances"
        )

    def _call(self, function: str, *symbols: Expr) -> Spelling:
        texts, texs = zip(*((self._spellings[s].text, self._spellings[s].tex) for s in symbols), strict=True)
        return Spelling(f"{function}({', '.join(texts)})", rf"\mathrm{{{function}}}({', '.join(texs)})")


def equations_of(table: Table, centred: bool) -> Equations | ByBlock[Equations]:
    notation = Notation(table)
    return for_each_block(notation, lambda block: Equations(notation, block, centred))


def _sum(terms: list[tuple[Expr, Expr]]) -> list[Any]:
    """Keep the order of the terms, and each weight before its variable."""
    pieces: list[Any] = []
    for weight, variable in terms:
        is_negative = weight.is_number and weight < 0
        size = -weight if is_negative else weight
        coefficient = ["(", size, ")"] if size.is_Add else [size]
        pieces.append("-" if is_negative else "+")
        if variable == 1:
            pieces += coefficient
        elif size == 1:
            pieces.append(variable)
        else:
            pieces += [*coefficient, "·", variable]
    return pieces[1:] if pieces[:1] == ["+"] else pieces or [sympy.Integer(0)]
