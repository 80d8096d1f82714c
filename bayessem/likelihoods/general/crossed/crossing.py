"""The joint density of crossed rows and of all their clusters' coordinates z:

    F(z) = Σ_clusters f(z) + Σ_rows log L(a),        a = G e(z),

where f is a cluster's recorded log-density, e is what it hands down, and G sums that for each row. Minus its second
derivatives are the sparse matrix

    H = P + J' G' W G J,

in which J = de/dz, W is the rows' curvature in a, and P is that of f + e · (the rows' gradient). Each cluster's
coordinates are standardized given the other classifications, so H has a unit diagonal, and conjugate gradients solve it
in a few steps. Laplace's approximation to the integral over z is exact in a linear normal model:

    log L = F(mode) + (q log 2π - log det H) / 2.

Vectors are (draw, coordinate). A matrix has a diagonal block for each draw.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import coo_array, csr_array
from scipy.sparse.linalg import LinearOperator, cg, splu

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.likelihoods.general.crossed.classifications import Classification, GivenOthers
from bayessem.likelihoods.general.elimination import LOG_TWO_PI
from bayessem.likelihoods.general.level import Runner
from bayessem.likelihoods.general.nesting import HALVINGS, NEWTON_STEPS, Nesting
from bayessem.likelihoods.general.program import Indices, Input

type Points = list[Floats]  # the (draw, cluster, value) array that each classification hands down

SETTLED = 1e-4  # the squared length of the gradient at a mode
MOST_FACTORED = 5_000  # coordinates outside the largest classification, whose part of the factor of H is dense
_DIFFERENCE = 1e-4  # the step of a finite difference, in SDs
_SOLVER_TOLERANCE, _SOLVER_STEPS = 1e-4, 500


class Curvature(NamedTuple):
    hessian: csr_array  # H
    jacobian: csr_array  # G J, from the coordinates to the values that the rows take

    def solved(self, sides: Floats) -> Floats:
        """Return H⁻¹ times each column. Scaled alike, they converge together as one long vector."""
        lengths = np.linalg.norm(sides, axis=0).clip(1e-300)

        def product(flat: Floats) -> Floats:
            return np.asarray(self.hessian @ flat.reshape(sides.shape)).ravel()

        operator = LinearOperator((sides.size, sides.size), product, dtype=float)
        solution, _ = cg(operator, (sides / lengths).ravel(), rtol=_SOLVER_TOLERANCE, maxiter=_SOLVER_STEPS)
        return np.nan_to_num(solution.reshape(sides.shape)) * lengths


class Crossing:
    """The rows and all classifications at some (row of the table, draw) values."""

    def __init__(self, rows: Runner, classifications: Sequence[Classification], values: Floats) -> None:
        self.rows, self.classifications, self.values = rows, classifications, values
        self.draws, self.size = values.shape[1], classifications[-1].end
        self.width = len(rows.level.variables.recursion.from_above)
        self.nestings = [Nesting([rows, classification.runner], values) for classification in classifications]
        self.parameters = self.nestings[0].parameters[0]

    def at(self, values: Floats) -> "Crossing":
        return type(self)(self.rows, self.classifications, values)

    @property
    def main(self) -> int:
        """The classification with the most clusters. Its clusters' rows are independent, given the other effects."""
        return int(np.argmax([classification.count for classification in self.classifications]))

    def in_rows(self, points: Points, without: int | None = None) -> Floats:
        total = np.zeros((self.draws, len(self.classifications[0].codes), self.width))
        for k, (classification, handed) in enumerate(zip(self.classifications, points, strict=True)):
            if k != without:
                classification.add_to(total, handed)
        return total

    def of_rows(self, in_rows: Floats) -> Floats:
        """Return each row's log-likelihood, and then its derivatives by what it takes."""
        return self.rows.gradients(self.parameters, {Input.ABOVE: in_rows}, by_parent=True)

    def given_others(self, k: int, points: Points) -> Nesting:
        """Return the two-level model of one classification."""
        self.nestings[k].runners[0] = GivenOthers(self.rows, self.classifications[k], self.in_rows(points, without=k))
        return self.nestings[k]

    def approximate(self, points: Points) -> None:
        """Standardize each cluster's coordinates, given that the others are at these points."""
        for k, point in enumerate(points):
            self.given_others(k, points).approximate(1, point)

    def prior_means(self) -> Points:
        """Return what the clusters would hand down if they had no rows."""
        pairs = zip(self.classifications, self.nestings, strict=True)
        return [c.runner.handed_down(nesting.parameters[1], {})[1] for c, nesting in pairs]

    # The density of the coordinates.

    def inputs(self, k: int, z: Floats) -> dict[Input, Floats]:
        padded = np.pad(z, [(0, 0), (0, 1)])  # for the place -1
        return self.nestings[k].inputs(1, None, padded[:, self.classifications[k].places])

    def handed_down(self, z: Floats) -> tuple[Floats, Points]:
        """Return the sum of f, and e."""
        results = [
            classification.runner.handed_down(nesting.parameters[1], self.inputs(k, z))
            for k, (classification, nesting) in enumerate(zip(self.classifications, self.nestings, strict=True))
        ]
        return np.sum([terms.sum(axis=1) for terms, _ in results], axis=0), [handed for _, handed in results]

    def log_density(self, z: Floats) -> tuple[Floats, Floats]:
        """Return F and its gradient."""
        of_clusters, points = self.handed_down(z)
        of_rows, gradient = self.of_rows(self.in_rows(points)), np.zeros((self.draws, self.size + 1))
        for k, classification in enumerate(self.classifications):
            seeds = classification.summed(of_rows[..., 1:])[..., classification.columns]
            gradient[:, classification.places] = self._by_coordinates(k, self.inputs(k, z) | {Input.SEED: seeds})
        return of_clusters + of_rows[..., 0].sum(axis=1), gradient[:, :-1]

    def _by_coordinates(self, k: int, inputs: dict[Input, Floats]) -> Floats:
        return self.classifications[k].runner.by_coordinates(self.nestings[k].parameters[1], inputs)

    def curvature(self, z: Floats) -> Curvature:
        in_rows = self.in_rows(self.handed_down(z)[1])
        by_rows = self.of_rows(in_rows)[..., 1:]
        of_clusters, jacobians = zip(
            *(self._of_clusters(k, z, by_rows) for k in range(len(self.nestings))), strict=True
        )
        jacobian = sum(jacobians[1:], jacobians[0])
        of_rows = jacobian.T @ (self._of_rows(in_rows, by_rows) @ jacobian)
        hessian = sum(of_clusters, of_rows)
        return Curvature(csr_array((hessian + hessian.T) / 2), jacobian)

    def _of_rows(self, in_rows: Floats, gradient: Floats) -> csr_array:
        """Return W. The rows are independent given what they take, so one difference serves them all."""
        steps, blocks = steps_for(gradient), np.empty((*gradient.shape, self.width))
        for j, direction in enumerate(np.eye(self.width)):
            blocks[..., j] = (gradient - self.of_rows(in_rows + steps * direction)[..., 1:]) / steps[..., [j]]
        places = np.arange(gradient[0].size).reshape(gradient.shape[1:])
        return in_blocks(blocks, places, places, (places.size, places.size))

    def _of_clusters(self, k: int, z: Floats, by_rows: Floats) -> tuple[csr_array, csr_array]:
        """Return one classification's parts of P and of G J."""
        classification, parameters = self.classifications[k], self.nestings[k].parameters[1]
        places, codes = classification.places, classification.codes
        inputs = self.inputs(k, z) | {Input.SEED: classification.summed(by_rows)[..., classification.columns]}
        gradient, (_, handed) = self._by_coordinates(k, inputs), classification.runner.handed_down(parameters, inputs)
        curvatures, slopes = np.empty((*gradient.shape, places.shape[1])), np.empty((*handed.shape, places.shape[1]))
        for j, direction in enumerate(np.eye(places.shape[1])):
            moved = inputs | {Input.SHIFT: inputs[Input.SHIFT] + _DIFFERENCE * direction}
            curvatures[..., j] = (gradient - self._by_coordinates(k, moved)) / _DIFFERENCE
            slopes[..., j] = (classification.runner.handed_down(parameters, moved)[1] - handed) / _DIFFERENCE
        taken = classification.places_in_rows(self.width)
        return (
            in_blocks(curvatures, places, places, (self.size, self.size)),
            in_blocks(slopes[:, codes], taken, places[codes], (by_rows[0].size, self.size)),
        )

    # The mode, and the integral.

    def first_points(self) -> Points:
        """Return a rough mode, at which each classification in turn has found its own."""
        points = self.prior_means()
        for k in sorted(range(len(points)), key=lambda k: self.classifications[k].count):
            points[k] = self.given_others(k, points).modes()[1]
        return points

    def mode_from(self, points: Points) -> tuple[Floats, Curvature]:
        """Return the coordinates of the mode, by Newton's method, and the curvature before its last step."""
        self.approximate([np.broadcast_to(point, (self.draws, *point.shape[1:])) for point in points])
        z = np.zeros((self.draws, self.size))
        value, gradient = self.log_density(z)
        for _ in range(NEWTON_STEPS):
            curvature, gradient = self.curvature(z), np.nan_to_num(gradient)
            step = curvature.solved(gradient.reshape(-1, 1)).reshape(z.shape)
            step = np.where(np.vecdot(step, gradient)[:, None] > 0, step, gradient)  # as where F is not concave
            for _ in range(HALVINGS):
                new_value, new_gradient = self.log_density(z + step)
                is_too_long = np.isfinite(value) & ~(new_value > value - SETTLED)
                if not is_too_long.any():
                    break
                step[is_too_long] /= 2
            z, value, gradient = z + step, new_value, new_gradient
            if np.square(np.nan_to_num(gradient)).sum(axis=1).max() < SETTLED:
                break
        return z, curvature

    def log_likelihoods(self, points: Points) -> Floats:
        """Return each draw's log-likelihood, by Laplace's method. The search for the mode starts at these points."""
        largest = max(self.classifications, key=lambda c: c.end - c.first_coordinate)
        order = np.roll(np.arange(self.size), -largest.first_coordinate)  # so that its blocks are eliminated first
        _refuse_too_dense(self.size - (largest.end - largest.first_coordinate))
        z, _ = self.mode_from(points)
        (values, gradient), curvature = self.log_density(z), self.curvature(z)
        rest = np.vecdot(gradient, curvature.solved(np.nan_to_num(gradient).reshape(-1, 1)).reshape(z.shape))
        for draw in np.flatnonzero(np.isfinite(values)):
            places = draw * self.size + order
            values[draw] -= _log_determinant(curvature.hessian[places][:, places]) / 2
        return np.asarray(values + (rest + self.size * LOG_TWO_PI) / 2)

    def responses(self, z: Floats, curvature: Curvature, moved: Sequence["Crossing"]) -> list[Points]:
        """Return how far the mode's points shift in each of some crossings, whose values differ slightly from these.

        A cluster's parameters count only as far as they move its prior mean, and not as they widen its prior.
        """
        in_rows, means = self.in_rows(self.handed_down(z)[1]), self.prior_means()
        gradient = self.of_rows(in_rows)[..., 1:]
        shifts = [[new - old for new, old in zip(other.prior_means(), means, strict=True)] for other in moved]
        sides = np.empty((z.size, len(moved)))
        for place, (other, shift) in enumerate(zip(moved, shifts, strict=True)):
            change = other.of_rows(in_rows + self.in_rows(shift))[..., 1:] - gradient
            sides[:, place] = curvature.jacobian.T @ np.nan_to_num(change).ravel()
        points = self.handed_down(z)[1]
        for shift, step in zip(shifts, curvature.solved(sides).T, strict=True):
            for k, new in enumerate(self.handed_down(z + step.reshape(z.shape))[1]):
                shift[k] += new - points[k]
        return shifts


def steps_for(gradient: Floats) -> Floats:
    """Return the (draw, 1, value) steps of differences in what the rows take, given the derivatives by that."""
    typical = np.sqrt(np.square(gradient).mean(axis=1, keepdims=True))
    return np.asarray(_DIFFERENCE / np.where(typical > 0, typical, 1.0))


def in_blocks(blocks: Floats, rows: Indices, columns: Indices, shape: tuple[int, int]) -> csr_array:
    """Return a matrix of (draw, unit, i, j) blocks, given their (unit, i) and (unit, j) places within one draw.

    A place of -1 has only entries of 0.
    """
    draws = np.arange(len(blocks))[:, None, None, None]
    down = np.broadcast_to(draws * shape[0] + rows.clip(0)[:, :, None], blocks.shape)
    across = np.broadcast_to(draws * shape[1] + columns.clip(0)[:, None, :], blocks.shape)
    entries = np.nan_to_num(blocks).ravel(), (down.ravel(), across.ravel())
    return csr_array(coo_array(entries, shape=(len(blocks) * shape[0], len(blocks) * shape[1])))


def _log_determinant(matrix: csr_array) -> float:
    """A positive definite matrix needs no pivoting, so its rows keep their order. Any other gives NaN."""
    try:
        factors = splu(matrix.tocsc(), permc_spec="NATURAL", diag_pivot_thresh=0.0, options={"SymmetricMode": True})
    except RuntimeError:  # it is singular
        return np.nan
    return float(np.log(factors.U.diagonal()).sum())


def _refuse_too_dense(count: int) -> None:
    if count > MOST_FACTORED:
        raise BayesSEMError(
            f"The log-likelihood of these crossed clusters needs a dense matrix for the {count:,} effects outside the "
            f"largest classification, and the limit is {MOST_FACTORED:,}. To compare models, use loo()."
        )


def with_each_moved(values: Floats, rows: Sequence[int]) -> tuple[list[Floats], Floats]:
    """Return the values with each of these rows of the table moved a little, and the (row, draw) steps."""
    steps = _DIFFERENCE * np.abs(values[list(rows)]) + 1e-8
    moved = [values.copy() for _ in rows]
    for copy, row, step in zip(moved, rows, steps, strict=True):
        copy[row] += step
    return moved, steps
