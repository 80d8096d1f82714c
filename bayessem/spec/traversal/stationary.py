"""The stationary covariance of a state, by an exact solve in any arithmetic.

It is the solution of Lyapunov's equation,

    P = A P A' + Q.

The state holds each variable at several lags, and the covariance of two entries depends only on how far apart they are.
So the unknowns are the covariances of the entries that are one step back with all the others.

`first_covariance` sums the series for P instead, which converges only among the real numbers, and for a stable A.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import singledispatch
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from bayessem.spec.traversal.moments import Sparse, propagate, reduced_form
from bayessem.spec.traversal.square_matrices import (
    Matrix,
    diagonal_matrix,
    is_zero,
    matrix_sum,
    product,
    scaled,
    symmetric_product,
    transposed,
)
from bayessem.syntax.statements import Lag

type Vector = list[Any]
type Solver = Callable[[Sequence[Sparse], Sequence[Vector]], list[Vector]]


def stationary_covariance(lags: Sequence[Lag], carry: Matrix, noise: Matrix) -> Matrix:
    """Return P, given A and Q."""
    places = {lag: place for place, lag in enumerate(lags)}
    numbers: dict[tuple[int, ...], int] = {}  # of the unknowns, by their entries
    unknown: dict[tuple[int, int], int] = {}
    for (i, first), (j, second) in combinations_with_replacement(enumerate(lags), 2):
        shift = min(first.steps, second.steps) - 1
        latest = tuple(sorted(places[lag._replace(steps=lag.steps - shift)] for lag in (first, second)))
        unknown[i, j] = unknown[j, i] = numbers.setdefault(latest, len(numbers))
    lines = [sparse(line) for line in carry]
    weights: list[Sparse] = [defaultdict(int) for _ in numbers]
    for equation, (i, j) in zip(weights, numbers, strict=True):
        for left, a in lines[i].items():
            for right, b in lines[j].items():
                equation[unknown[left, right]] += a * b
    (solution,) = fixed_points(weights, [[noise[i][j] for i, j in numbers]])
    return [[solution[unknown[i, j]] for j in range(len(lags))] for i in range(len(lags))]


def stationary_in_continuous_time(drift: Matrix, diffusion: Matrix, interval: float) -> Matrix:
    """Solve F P + P F' + D = 0, as the equation above with Cayley's A = 2 R - I and Q = 2 h R D R'.

    R is the inverse of I - h F. Any h gives the same P, and half of a typical interval keeps the numbers in scale.
    """
    size = len(drift)
    weights = [sparse(line) for line in scaled(drift, interval / 2)]
    inverse = transposed(fixed_points(weights, diagonal_matrix([1.0] * size)))
    carry = matrix_sum(scaled(inverse, 2), diagonal_matrix([-1.0] * size))
    noise = symmetric_product(product(inverse, scaled(diffusion, interval)), inverse)
    return stationary_covariance([Lag(str(place)) for place in range(size)], carry, noise)


def sparse(line: Vector) -> Sparse:
    """Return the entries that are not known to be zero, by their places."""
    return {place: entry for place, entry in enumerate(line) if not is_zero(entry)}


def fixed_points(weights: Sequence[Sparse], constants: Sequence[Vector]) -> list[Vector]:
    """Solve x = B x + c for each c of the `constants`. `weights` has the rows of B."""
    entries = (entry for line in (*(line.values() for line in weights), *constants) for entry in line)
    return solver_for(next((entry for entry in entries if not isinstance(entry, int | float)), 0.0))(weights, constants)


@singledispatch
def solver_for(value: Any) -> Solver:
    """Return the `fixed_points` of a value's arithmetic. One that has a faster way registers it."""
    return _by_elimination


def _by_elimination(weights: Sequence[Sparse], constants: Sequence[Vector]) -> list[Vector]:
    inputs = {place: dict(enumerate(entries)) for place, entries in enumerate(zip(*constants, strict=True))}
    totals = propagate(reduced_form(dict(enumerate(weights))), inputs)
    return [[totals[place][column] for place in inputs] for column in range(len(constants))]


def _on_arrays(weights: Sequence[Sparse], constants: Sequence[Vector]) -> list[Vector]:
    """A singular system has no solution, and gives NaN."""
    size = len(weights)
    rows = [[(i == j) - line.get(j, 0) for j in range(size)] for i, line in enumerate(weights)]
    entries = np.array(np.broadcast_arrays(0.0, *(entry for line in (*rows, *constants) for entry in line))[1:])
    stacked = np.moveaxis(entries, 0, -1).reshape(*entries.shape[1:], -1, size)
    matrix, right = stacked[..., :size, :], stacked[..., size:, :].mT
    is_singular = (np.linalg.slogdet(matrix).sign == 0)[..., None, None]
    solutions = np.where(is_singular, np.nan, np.linalg.solve(np.where(is_singular, np.eye(size), matrix), right))
    return [list(solution) for solution in np.moveaxis(solutions, (-1, -2), (0, 1))]


for _kind in (float, complex, np.ndarray):
    solver_for.register(_kind, lambda _: _on_arrays)
