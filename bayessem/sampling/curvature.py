"""The whitening that a log-density's Hessian gives, by differences of its gradient.

With H the negative Hessian, the whitening is H^(-1/2). Groups are independent given the coordinates s that they share,
so H has a block H_gg for each group g, which only the rows H_sg join. One difference can then move a coordinate of
every group at once, and the whitening is found by blocks:

    a group's coordinates have H_gg^(-1/2), and move nothing else;
    the shared ones have (H_ss - sum of H_sg H_gg^(-1) H_gs)^(-1/2), and take each group along by -H_sg H_gg^(-1).
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats

STEP = 1e-3  # of a finite difference, in whitened units
WIDEST = 2.5  # the default priors' SD in the coordinates' units, which bounds a direction with no curvature
SLIGHT_TIE = 0.002  # a smaller entry between two groups, as a prior on a factor's scale makes, counts as zero

type Evaluate = Callable[[Floats], tuple[Floats, Floats]]  # from rows of points to log-densities and gradients
type Places = NDArray[np.intp]


def whitened_by_hessian(evaluate: Evaluate, scaling: Floats, groups: NDArray[np.int64]) -> tuple[Floats, float]:
    """Return a better `scaling`, and the gain in log-density that a Newton step promises.

    `evaluate` takes the coordinates that `scaling` gives, and the Hessian is taken at their origin. `groups` has the
    group that each coordinate is stated in, though others may depend on it.
    """
    size = len(scaling)
    _, (gradient,) = evaluate(np.zeros((1, size)))

    def hessian_times(directions: Floats) -> Floats:
        """A step that leaves the support is given a standard normal's curvature."""
        log_densities, gradients = evaluate(STEP * directions)
        return np.where(np.isfinite(log_densities[:, None]), (gradient - gradients) / STEP, directions)

    is_shared = _shared(hessian_times, groups)
    shared = np.flatnonzero(is_shared)
    blocks = [np.flatnonzero(~is_shared & (groups == group)) for group in np.unique(groups[~is_shared])]
    shared_moves = _one_from_each([shared], size)
    of_shared, of_blocks = hessian_times(shared_moves), hessian_times(_one_from_each(blocks, size))

    whitened, complement, gain = np.empty_like(scaling), of_shared[:, shared], 0.0
    for block in blocks:
        root = _inverse_root(of_blocks[: len(block), block], scaling[block])
        whitened[block] = root @ scaling[block]
        gain += np.sum((root @ gradient[block]) ** 2) / 2
        ties = of_shared[:, block] @ root
        shared_moves[:, block] = -ties @ root
        complement -= ties @ ties.T
    if len(shared):
        directions = shared_moves @ scaling
        root = _inverse_root(complement, directions)
        whitened[shared] = root @ directions
        gain += np.sum((root @ shared_moves @ gradient) ** 2) / 2
    return whitened, float(gain)


def _shared(hessian_times: Callable[[Floats], Floats], groups: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return the coordinates whose gradient changes when a later group moves. No two groups are tied but by these."""
    later = np.unique(groups)[1:, None]
    if not len(later):
        return np.zeros(len(groups), dtype=bool)
    uneven = 1 + np.cos(np.arange(len(groups))) / 2  # so that no two ties cancel
    is_tied = np.abs(hessian_times((groups == later) * uneven)) > SLIGHT_TIE
    return np.asarray((is_tied & (groups < later)).any(axis=0))


def _one_from_each(blocks: list[Places], size: int) -> Floats:
    """Return directions, of which the k-th moves the k-th coordinate of every block."""
    directions = np.zeros((max(map(len, blocks)), size))
    for block in blocks:
        directions[np.arange(len(block)), block] = 1.0
    return directions


def _inverse_root(curvature: Floats, directions: Floats) -> Floats:
    """`curvature` is along these directions of the unwhitened coordinates. Where it is negative, its size counts."""
    eigenvalues, eigenvectors = np.linalg.eigh((curvature + curvature.T) / 2)
    lengths = np.linalg.norm(eigenvectors.T @ directions, axis=1)
    eigenvalues = np.maximum(np.abs(eigenvalues), (lengths / WIDEST) ** 2)
    return np.asarray(eigenvectors / np.sqrt(eigenvalues) @ eigenvectors.T)
