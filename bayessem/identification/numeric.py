"""The observable moments and the limits of the parameter space, in floating point and free of units."""

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.identification.evaluation import moment_values
from bayessem.identification.moments import Moment, scaled_node
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.functions import ON_ARRAYS
from bayessem.spec.description.table import Node
from bayessem.spec.specification import Specification

_STEP = 1e-30  # of a complex-step derivative, which has no rounding error


class MomentMap:
    """Functions of x, which holds the parameters `rows` in their units. The others stay as in `base`.

    x may have further axes, or hold the values of a `Tape`.
    """

    def __init__(self, spec: Specification, moments: Sequence[Moment], rows: Sequence[int], base: Floats) -> None:
        self.spec, self.rows, self._moments = spec, rows, moments
        self._base = {row: base[row] for row in spec.table.independent}
        self.units = np.array([spec.unit(row) for row in rows])
        self._sizes = np.array([self._size(moment) for moment in moments])
        self._sets = covariance_sets(spec.table)

    def _size(self, moment: Moment) -> float:
        def unit(name: str | None) -> float:
            if name is None or name in self.spec.table.categories:
                return 1.0
            node = Node(moment.node.block, name)
            return self.spec.units[scaled_node(self.spec.table, *node) if moment.witness else node]

        if moment.weights:
            return sum(abs(weight) * self.spec.unit(row) for row, weight in moment.weights)
        if moment.kind in ("third", "fourth", "pattern"):  # their weights are in these units already
            return 1.0
        if moment.kind == "covariance":
            return unit(moment.node.name) * unit(moment.other)
        if moment.witness:
            return unit(moment.node.name)
        return unit(moment.node.name) * sum(abs(weight) / unit(key) for key, weight in moment.design)

    def point(self, values: Floats) -> Floats:
        return values[list(self.rows)] / self.units

    def values(self, x: Floats) -> list[Floats]:
        moved = {row: unit * own for row, unit, own in zip(self.rows, self.units, x, strict=True)}
        return self.spec.table.complete(self._base | moved, np.float64)

    def moments(self, x: Floats) -> Floats:
        found = moment_values(self.spec.table, self._moments, self.values(x), lambda variance: variance**0.5)
        return np.array([value / size + 0 * x[0] for value, size in zip(found, self._sizes, strict=True)])

    def jacobian(self, x: Floats) -> Floats:
        return self.moments(x[:, None] + 1j * _STEP * np.eye(len(x))).imag / _STEP

    def margins(self, x: Floats, functions: Mapping[str, Callable[..., Any]] = ON_ARRAYS) -> Floats:
        """Return what must not be negative: variances, Cholesky pivots, steps between thresholds and inequalities."""
        table, values, units = self.spec.table, self.values(x), self.spec.units
        margins = [values[row] / self.spec.unit(row) for row in table.variance_rows.values()]
        for members in self._sets:
            matrix: list[list[Any]] = members.matrix(
                lambda node: values[table.variance_rows[node]], values.__getitem__, 0.0
            )
            for node in members.nodes[1:]:
                (pivot, *first), *rest = matrix
                ratios = [row[0] / (pivot + 1e-30) for row in rest]
                matrix = [
                    [a - r * b for a, b in zip(row[1:], first, strict=True)]
                    for r, row in zip(ratios, rest, strict=True)
                ]
                margins.append(matrix[0][0] / units[node] ** 2)
        margins += [values[b] - values[a] for rows in table.threshold_rows.values() for a, b in pairwise(rows)]
        margins += [
            table.evaluate(item.margin, values.__getitem__, functions, np.float64) for item in table.inequalities
        ]
        return np.array([margin + 0 * x[0] for margin in margins])

    @np.errstate(invalid="ignore")  # a trial step may reach a negative variance, and is then rejected
    def solve(self, x: Floats, goal: Floats, steps: int = 60) -> tuple[Floats, float]:
        """Move x towards these moments by damped Gauss-Newton steps. Return it, and the largest error left."""
        damping, error = 1e-4, self.moments(x) - goal
        for _ in range(steps):
            if not np.abs(error).max() > 1e-12 or damping > 1e6:
                break
            left, strengths, right = np.linalg.svd(np.nan_to_num(self.jacobian(x)), full_matrices=False)
            while damping <= 1e6:
                trial = x - right.T @ (strengths / (strengths**2 + damping) * (left.T @ error))
                if np.sum((missed := self.moments(trial) - goal) ** 2) < np.sum(error**2):
                    x, error, damping = trial, missed, max(damping / 10, 1e-16)
                    break
                damping *= 10
        return x, float(np.nan_to_num(np.abs(error).max(), nan=np.inf))
