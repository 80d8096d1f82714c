"""From the Fisher information I to the covariance C = I⁻¹, and to the variances g' C g of linear combinations."""

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotri

from bayessem.common.arrays import Floats
from bayessem.likelihoods.layout import scaled_inverse

_JITTER = 1e-11  # on the scaled information; it makes flat directions finite, and they are orthogonal to the identified
_LARGE = 50  # rows of a matrix, from which Cholesky's method repays a loop over the draws


def inverses_of(informations: Floats) -> Floats:
    """Return the inverses of (draw, parameter, parameter) symmetric matrices. A flat direction gets a vast variance."""
    scales = np.sqrt(np.abs(np.diagonal(informations, axis1=1, axis2=2)).clip(1e-300))[:, None]
    matrices, size = informations / scales / scales.mT, informations.shape[1]
    matrices[:, np.arange(size), np.arange(size)] += _JITTER
    if size < _LARGE:
        return np.linalg.inv(matrices) / scales / scales.mT
    for matrix, scale in zip(matrices, scales, strict=True):
        inverse = _if_positive_definite(matrix)
        matrix[:] = (np.linalg.inv(matrix) if inverse is None else inverse) / scale / scale.T
    return matrices


def generalized_inverse(information: Floats, flat: float) -> Floats:
    """Return the inverse, without the directions whose scaled eigenvalues are under `flat` times the largest.

    The eigenvalues are costly, and not needed if bounds show that none is so small: the largest is at most the
    trace, and the smallest at least the reciprocal of the inverse's trace.
    """
    inverse = _if_positive_definite(information)
    if inverse is not None and flat * len(information) * (np.diag(inverse) @ np.diag(information)) < 1:
        return inverse
    return scaled_inverse(information, flat)


def _if_positive_definite(matrix: Floats) -> Floats | None:
    """Return the inverse by Cholesky's method, which takes a third of the time of a general one."""
    root, failed = dpotrf(matrix.T, lower=True)
    if failed:
        return None
    lower, _ = dpotri(root, lower=True, overwrite_c=True)
    inverse = lower + lower.T
    np.fill_diagonal(inverse, np.diag(lower))
    return inverse


def variances_of(gradients: Floats, covariances: Floats) -> Floats:
    """Return g' C g for (draw, quantity, parameter) gradients. Either argument may have a single draw.

    Most quantities are single parameters, which need only the diagonal.
    """
    variances = np.matvec(np.square(gradients), np.diagonal(covariances, axis1=1, axis2=2))
    has_several = (gradients != 0).any(axis=0).sum(axis=1) > 1
    combinations = gradients[:, has_several]
    variances[:, has_several] = np.vecdot(combinations @ covariances, combinations)
    return variances
