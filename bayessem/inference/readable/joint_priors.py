"""Priors under which values have to fit together: ordered thresholds, and correlations that form a valid matrix."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy.special import ndtri

from bayessem.errors import BayesSEMError
from bayessem.spec.covariances import CovarianceSet
from bayessem.spec.distributions import Prior

_PROPOSALS = 100_000


class _WithinOne(pm.distributions.transforms.Interval):
    """PyMC's interval transform, for a vector with one joint density."""

    ndim_supp = 1

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return super().log_jac_det(value, *inputs).sum(axis=-1)


class _CholeskyFactor(pm.distributions.transforms.CholeskyCorrTransform):
    """PyMC cannot undo a transform with an underscore in its name, and `compute_log_likelihood` has to."""

    name = "cholesky"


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
    """Add correlations with some of their matrix at zero. Prior draws, too, keep to valid matrices."""
    i, j = np.array(list(members.cells)).T
    eta = eta_of(priors)

    def log_density(value: Any, a: Any, b: Any) -> Any:
        return pm.logp(pm.Beta.dist(a, b), (value + 1) / 2).sum() + definite_log_density(members, value, eta)

    def draw(a: Any, b: Any, rng: np.random.Generator, size: Any) -> Any:
        wanted, kept = int(np.prod(size or ())), []
        for _ in range(_PROPOSALS * wanted // 100 * (eta >= 1)):
            matrices = np.tile(np.eye(len(members.nodes)), (100, 1, 1))
            matrices[:, i, j] = 2 * rng.beta(np.ravel(a)[: len(i)], np.ravel(b)[: len(i)], (100, len(i))) - 1
            strengths = np.linalg.eigvalsh(matrices).clip(0)
            accepted = (strengths[:, 0] > 0) & (rng.random(100) <= strengths.prod(axis=1) ** (eta - 1))
            kept += list(matrices[accepted][:, i, j])
            if len(kept) >= wanted:
                return np.reshape(kept[:wanted], (*(size or ()), len(i)))
        raise BayesSEMError(f"Too few proposals for {name} are valid. Use fit.add_groups('prior') for prior draws.")

    return pm.CustomDist(
        name,
        *beta_shapes(priors),
        logp=log_density,
        random=draw,
        support_point=lambda _, __, a, b: pt.zeros_like(a),
        signature="(n),(n)->(n)",
        default_transform=_WithinOne(-1, 1),
        dims=dimension,
    )
