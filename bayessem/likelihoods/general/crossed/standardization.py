"""Coordinates in which the effects of crossed clusters are nearly standard normal, whatever the parameters.

As with nested clusters, each one's approximation to its rows has a centre that moves linearly with the parameters.
Here it also allows for how the other classifications' effects move. That leaves a few directions in which they trade
off: the persons' effects can all rise while the items' all fall. These are eigenvectors v of H, with eigenvalues λ far
from 1, and each is stretched:

    z = u + Σ (λ^(-1/2) - 1) v v'u.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array, eye_array
from scipy.sparse.linalg import eigsh

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general.crossed.crossing import Crossing, Points, with_each_moved
from bayessem.likelihoods.general.for_sampling import MovingApproximation, followed_rows
from bayessem.likelihoods.general.nesting import Approximation

FAR_FROM_ONE = 0.55  # an eigenvalue's distance, past which its direction is worth a stretch
DIRECTIONS = 8, 32, 128  # the numbers of them that are sought in turn
LEAST_EIGENVALUE = 1e-4
_DENSE = 300  # coordinates, up to which all eigenvectors cost less than a few


@dataclass(frozen=True)
class Standardization:
    in_rows: Floats  # what the rows take at the mode
    approximations: list[MovingApproximation]  # by classification
    directions: Floats  # (direction, coordinate)
    stretches: Floats  # λ^(-1/2)

    @classmethod
    def at_mode(cls, crossing: Crossing) -> "Standardization":
        """The crossing has a single draw."""
        z, _ = crossing.mode_from(crossing.first_points())
        points = crossing.handed_down(z)[1]
        crossing.approximate(points)
        z = np.zeros_like(z)
        curvature = crossing.curvature(z)
        eigenvalues, directions = _far_eigenvectors(curvature.hessian)

        levels = [crossing.rows.level, *(classification.level for classification in crossing.classifications)]
        followed = followed_rows(levels[0].variables.table, [level.variables.number for level in levels])
        values, steps = with_each_moved(crossing.values, followed)
        moved = [crossing.at(one) for one in values]
        shifts = crossing.responses(z, curvature, moved) if moved else []
        ends = [[point + move for point, move in zip(points, shift, strict=True)] for shift in shifts]
        origin = dict(zip(followed, crossing.values[followed, 0].tolist(), strict=True))
        approximations = []
        for k, nesting in enumerate(crossing.nestings):
            root = nesting.approximations[1].root
            observations = [
                _observation(at, k, end, root) for at, end in zip([crossing, *moved], [points, *ends], strict=True)
            ]
            approximations.append(MovingApproximation.through(root[0], np.vstack(observations), steps[:, 0], origin))
        return cls(crossing.in_rows(points), approximations, directions, eigenvalues**-0.5)

    def stretched(self, u: Floats) -> Floats:
        """Return z."""
        return np.asarray(u + (u @ self.directions.T * (self.stretches - 1)) @ self.directions)

    def apply_to(self, crossing: Crossing) -> None:
        for nesting, approximation in zip(crossing.nestings, self.approximations, strict=True):
            nesting.set_approximation(1, approximation.at(crossing.values))


def _observation(crossing: Crossing, k: int, points: Points, root: Floats) -> Floats:
    gradient = crossing.given_others(k, points).gradients(0, points[k], {})[..., 1:]
    return Approximation.around(points[k], np.nan_to_num(gradient), root).observation


def _far_eigenvectors(hessian: csr_array) -> tuple[Floats, Floats]:
    """Return the eigenvalues that are far from 1, and their eigenvectors as rows."""
    size = hessian.shape[0]
    departure = hessian - eye_array(size)
    if size <= _DENSE:
        distances, vectors = np.linalg.eigh(departure.toarray())
    else:
        for count in DIRECTIONS:
            distances, vectors = eigsh(departure, count, v0=np.random.default_rng(0).normal(size=size), tol=1e-3)
            if np.abs(distances).min() < FAR_FROM_ONE:
                break
    is_far = np.abs(distances) > FAR_FROM_ONE
    return np.abs(1 + distances[is_far]).clip(LEAST_EIGENVALUE), np.ascontiguousarray(vectors.T[is_far])
