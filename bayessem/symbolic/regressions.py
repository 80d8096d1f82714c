"""The structural equations as a teacher solves them: by least squares, or else by instruments, one formula for each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import sympy

from bayessem.identification.rules import Scene, is_unconstrained
from bayessem.spec.description.partition import Graph
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node
from bayessem.symbolic.notation import Expr, Notation

WRITTEN_OUT = 3  # the most predictors whose determinants are expanded


class Determinant(sympy.Determinant):
    """Stays unexpanded until its entries are numbers."""

    def __new__(cls, matrix: Any) -> Any:
        return super().__new__(cls, matrix) if matrix.free_symbols else matrix.det(method="lu")


@dataclass(frozen=True, slots=True, eq=False)
class Regression:
    """An equation's `slopes` are the inverse of cov(instruments, predictors) times cov(instruments, outcome)."""

    outcome: str
    predictors: Sequence[str]
    instruments: Sequence[str]
    slopes: Sequence[Expr]
    formulas: Sequence[Expr]
    divisor: Expr

    @property
    def is_least_squares(self) -> bool:
        return set(self.predictors) == set(self.instruments)


@dataclass(frozen=True, slots=True)
class Structure:
    """`covariances` gives each variance and covariance of the disturbances, and each of `constraints` is zero."""

    regressions: list[Regression]
    covariances: dict[Expr, Expr]
    constraints: list[Expr]


def solved_structure(
    notation: Notation, scene: Scene, graph: Graph, cov: Callable[[str, str], Expr]
) -> Structure | None:
    """Return nothing unless all parameters are free, and each equation has instruments of its own."""
    table, names = scene.table, [name for loop in loops_in_order(graph.parents) for name in loop]
    covariance_rows = {(a, b): row for a in names for b, row in graph.partners[a].items()}
    covariance_rows |= {(a, a): table.variance_rows[Node(scene.number, a)] for a in names}
    path_rows = [row for parents in graph.parents.values() for row in parents.values()]
    if not path_rows or not all(is_unconstrained(table, row) for row in (*path_rows, *covariance_rows.values())):
        return None
    unreached = {a: set(names) - graph.downstream([a, *graph.partners[a]]) for a in names}
    attempts = [_regression(notation, scene, graph, a, unreached[a], cov) for a in names if graph.parents[a]]
    regressions = [regression for regression in attempts if regression]
    used = [frozenset((regression.outcome, z)) for regression in regressions for z in regression.instruments]
    if len(regressions) < len(attempts) or len(set(used)) < len(used):
        return None

    def residual(name: str) -> list[tuple[Expr, str]]:
        return [(1, name), *((-notation.values[row], parent) for parent, row in graph.parents[name].items())]

    structure = Structure(regressions, {}, [])
    for earlier, later in combinations_with_replacement(names, 2):
        if frozenset((earlier, later)) in used:
            continue
        is_apart = graph.parents[earlier].keys() <= unreached[later]
        other = [(1, earlier)] if is_apart else residual(earlier)
        total = sympy.Add(*(v * w * cov(a, b) for v, a in residual(later) for w, b in other))
        if (later, earlier) in covariance_rows:
            structure.covariances[notation.values[covariance_rows[later, earlier]]] = total
        elif cov(later, earlier) != 0:  # else the measurement model has this constraint
            structure.constraints.append(total)
    return structure


def _regression(
    notation: Notation, scene: Scene, graph: Graph, name: str, valid: set[str], cov: Callable[[str, str], Expr]
) -> Regression | None:
    predictors = list(graph.parents[name])
    exogenous_first = sorted(graph.parents, key=lambda z: bool(graph.parents[z]))
    offers = [z for z in dict.fromkeys([*predictors, *exogenous_first]) if z in valid]
    instruments = scene.instruments_among(offers, predictors)
    if len(instruments) < len(predictors):
        return None
    divisor, *numerators = _determinants([[cov(z, x) for x in (*predictors, name)] for z in instruments])
    slopes = [notation.values[row] for row in graph.parents[name].values()]
    formulas = [numerator / divisor for numerator in numerators]
    return Regression(name, predictors, instruments, slopes, formulas, divisor)


def _determinants(rows: Sequence[Sequence[Expr]]) -> Iterator[Expr]:
    """Yield those of Cramer's rule, the divisor first. The last column is the right-hand side."""
    size = len(rows)
    for place in range(-1, size):
        matrix = sympy.ImmutableMatrix([[row[size if k == place else k] for k in range(size)] for row in rows])
        yield matrix.det(method="laplace").expand() if size <= WRITTEN_OUT else Determinant(matrix)
