"""The sufficient statistics of normal cases, laid out for the kernel."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from bayessem.common.arrays import Floats
from bayessem.data.sample import Root, root_of
from bayessem.kernels.parts import Moments, Part, by_column, lower_triangle, part_of
from bayessem.likelihoods.normal.kernel import normal
from bayessem.spec.traversal.moments import Implied


def normal_moments(number: int, names: Sequence[str], covariates: Sequence[str]) -> Moments:
    """Pick the covariance's lower triangle, then the means' weights on the constant and on each covariate."""

    def moments(_: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        return lower_triangle(implied[number].cov_rows(names)) + by_column(implied[number].mean_rows(names, covariates))

    return moments


def normal_part(roots: Sequence[Root], q: int, moments: Moments) -> Part:
    """The `q` columns of the design come first in each triangular root, so only its first rows involve the means.

    The data are the scatter of the pooled root's other rows, its first rows, and each incomplete pattern's count
    and root. Zeros pad the variables of each to a multiple of four.
    """
    root = roots[0][2] if len(roots) == 1 else root_of(np.vstack([rows for *_, rows in roots]))
    p, n, patterns = root.shape[1] - q, sum(count for _, count, _ in roots), [r for r in roots if r[0].any()]

    def padded(rows: Floats) -> Floats:
        return np.hstack([rows, np.zeros((len(rows), -p % 4))])

    top, rest = root[:q], root[q:, q:]
    sizes: list[ArrayLike] = [p, q, len(top), round(n), len(patterns)]
    data: list[ArrayLike] = [padded(rest.T @ rest), top[:, :q], padded(top[:, q:])]
    for missing, count, rows in patterns:
        sizes += [len(rows), missing.sum(), np.flatnonzero(missing)]
        data += [count, padded(rows)]  # with sampling weights, only the sum of the counts is whole
    return part_of(normal, moments, sizes, data)
