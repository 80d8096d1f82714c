"""Joint priors: ordered thresholds, and correlations that form a valid matrix.

The LKJ density of a correlation matrix R is |R|^(eta - 1) (Lewandowski, Kurowicka and Joe 2009). A matrix with fixed
zeros has that density times a beta prior on each correlation, wherever it is positive definite.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.link.numba.dispatch.basic import numba_njit
from pytensor.link.numba.dispatch.random import numba_core_rv_funcify
from pytensor.tensor.random.op import RandomVariable
from scipy.special import ndtri

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.spec.description.covariances import CovarianceSet
from bayessem.spec.description.distributions import Prior

_PROPOSALS = 100_000


class _WithinOne(pm.distributions.transforms.Interval):
    """PyMC's interval transform, for a vector with one joint density."""

    ndim_supp = 1

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return super().log_jac_det(value, *inputs).sum(axis=-1)


class _CholeskyFactor(pm.distributions.transforms.CholeskyCorrTransform):
    """PyMC cannot undo a transform with an underscore in its name, and `compute_log_likelihood` has to."""

    name = "cholesky"


def _first_valid(rng: np.random.Generator, a: Floats, b: Floats, i: Any, j: Any, eta: float) -> Floats:
    """Draw correlations by rejection from their beta priors. Both NumPy and numba run this."""
    matrix, correlations = np.eye(i.max() + 1), np.empty(len(a))
    for _ in range(_PROPOSALS if eta >= 1 else 0):
        for k in range(len(a)):
            correlations[k] = matrix[i[k], j[k]] = matrix[j[k], i[k]] = 2 * rng.beta(a[k], b[k]) - 1
        eigenvalues = np.linalg.eigvalsh(matrix)
        if eigenvalues[0] > 0 and rng.random() <= eigenvalues.prod() ** (eta - 1):
            return correlations
    raise BayesSEMError("Too few proposed correlations form a valid matrix. Use fit.add_groups('prior') instead.")


class _ValidCorrelations(RandomVariable):
    name, signature, dtype = "valid_correlations", "(n),(n),(n),(n),()->(n)", "floatX"

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> Floats:
        a, b, i, j, eta, size = arguments
        draw = np.vectorize(partial(_first_valid, rng), signature=cls.signature)
        return draw(a, b, i, j, eta if size is None else np.broadcast_to(eta, size))


@numba_core_rv_funcify.register(_ValidCorrelations)
def _compiled(op: Any, node: Any) -> Any:
    return numba_njit(_first_valid), None  # no key, so it is not cached


def correlation_factor(name: str, size: int, eta: float, dimension: str) -> Any:
    """Add the Cholesky factor of a complete correlation matrix."""
    dimensions = dimension, f"{dimension}_bis"
    return pm.LKJCorr(name, n=size, eta=eta, default_transform=_CholeskyFactor(n=size), dims=dimensions)


def ordered_normal(name: str, prior: Prior, shares: Sequence[float], dimension: str) -> Any:
    """Add the order statistics of independent normals. Sampling starts at the quantiles of `shares`."""
    return pm.CustomDist(
        name,
        *(np.full(len(shares), argument) for argument in prior.arguments),
        dist=lambda mu, sigma, _: pt.sort(pm.Normal.dist(mu, sigma)),
        logp=lambda value, mu, sigma: pm.logp(pm.Normal.dist(mu, sigma), value).sum(),
        support_point=lambda _, __, mu, sigma: mu + ndtri(shares),
        signature="(n),(n)->(n)",
        default_transform=pm.distributions.transforms.ordered,
        dims=dimension,
    )


def beta_shapes(priors: Sequence[Prior]) -> Any:
    """Return each correlation's beta prior. That of an LKJ is flat, as the determinant carries it."""
    return np.array([prior.arguments if prior.family == "beta" else (1.0, 1.0) for prior in priors]).T


def eta_of(priors: Sequence[Prior]) -> float:
    return next((prior.arguments[0] for prior in priors if prior.family == "lkj"), 1.0)


def definite_log_density(members: CovarianceSet, correlations: Any, eta: float) -> Any:
    """Return (eta - 1) log|R| where these correlations make a positive definite R, and minus infinity elsewhere."""
    i, j = np.array(list(members.cells)).T
    lower = pt.zeros((len(members.nodes),) * 2)[i, j].set(correlations)
    diagonal = pt.diagonal(pt.linalg.cholesky(lower + lower.T + pt.eye(len(members.nodes))))
    valid = pt.all(diagonal > 0)
    return pt.switch(valid, 0.0 if eta == 1 else 2 * (eta - 1) * pt.log(diagonal).sum(), -np.inf)


def patterned_correlations(name: str, members: CovarianceSet, priors: Sequence[Prior], dimension: str) -> Any:
    """Add the correlations of a matrix with fixed zeros. Prior draws, too, are positive definite."""
    i, j = np.array(list(members.cells)).T
    eta = eta_of(priors)

    def log_density(value: Any, a: Any, b: Any) -> Any:
        return pm.logp(pm.Beta.dist(a, b), (value + 1) / 2).sum() + definite_log_density(members, value, eta)

    def draw(a: Any, b: Any, size: Any) -> Any:
        rng = pt.random.shared_rng(seed=None)
        return _ValidCorrelations()(a, b, i, j, eta, size=size, rng=rng, return_next_rng=True)[1]

    return pm.CustomDist(
        name,
        *beta_shapes(priors),
        logp=log_density,
        dist=draw,
        support_point=lambda _, __, a, b: pt.zeros_like(a),
        signature="(n),(n)->(n)",
        default_transform=_WithinOne(-1, 1),
        dims=dimension,
    )
