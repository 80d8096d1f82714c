"""Normal variables as nodes of the PyMC model.

Where latent variables are sampled, a block's density is factored: variables with no residual variance, then the latent
ones given these, then the other observed ones given both. In the usual order, some conditionals would be degenerate.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, patterns_of
from bayessem.likelihoods.normal.joint import Gaussian


def dimension(name: str, labels: Sequence[Any]) -> str:
    pm.modelcontext(None).add_coord(name, list(labels))
    return name


def observe_normal(name: str, mean: Any, cov: Any, values: Floats, dims: tuple[str, str], impute: bool) -> Any:
    """Add normal cases. Missing values are integrated out or, if later nodes need them, sampled."""
    missing = np.isnan(values)
    if impute or not missing.any():
        return pm.MvNormal(name, mean, cov, observed=values, dims=dims)
    return pm.CustomDist(
        name,
        mean,
        cov,
        dist=lambda mean, cov, size: pm.MvNormal.dist(mean, cov, size=size),
        logp=lambda value, mean, cov: observed_log_density(missing, value, mean, cov),
        signature="(p),(p,p)->(p)",
        observed=np.nan_to_num(values),  # the density ignores these zeros
        dims=dims,
    )


def observed_log_density(missing: NDArray[np.bool_], value: Any, mean: Any, cov: Any) -> Any:
    """Return each case's normal log-density of the values that are not `missing`."""
    patterns, size = patterns_of(missing), missing.shape[1]
    seen, kinds = np.array([~pattern for pattern, _ in patterns], dtype=float), np.empty(len(missing), dtype=int)
    for kind, (_, rows) in enumerate(patterns):
        kinds[rows] = kind
    masked = cov.reshape((size, size)) * (seen[:, :, None] * seen[:, None, :]) + (1 - seen)[:, :, None] * np.eye(size)
    factors = pt.linalg.cholesky(masked)
    whitened = (pt.linalg.inv(factors)[kinds] * ((value - mean) * seen[kinds])[:, None, :]).sum(axis=-1)
    normalizer = pt.log(pt.diagonal(factors, axis1=1, axis2=2)).sum(axis=1) + seen.sum(axis=1) * np.log(2 * np.pi) / 2
    return -0.5 * (whitened**2).sum(axis=1) - normalizer[kinds]


def add_chain(
    joint: Gaussian,
    hidden: Sequence[str],
    observed: Sequence[str],
    later: Sequence[str],
    cases: Cases,
    prefix: str,
    suffix: str,
) -> tuple[Gaussian, Any]:
    """Sample `hidden` and observe `observed`. Return the distribution left for `later`, and the hidden values."""
    labels = cases.index.tolist() if cases.index.is_unique and cases.index.nlevels == 1 else range(cases.n)
    row = dimension(f"{prefix.removesuffix('_') or 'row'}{suffix}", labels)

    def observe(node: str, names: Sequence[str], needed: bool) -> Gaussian:
        dims = row, dimension(f"{prefix}{node}_variable{suffix}".replace("observed_", ""), names)
        (mean, cov), data, name = joint.of(names), cases.take(names), f"{prefix}{node}{suffix}"
        is_diagonal = scores is not None and not joint.linked(names, names)[~np.eye(len(names), dtype=bool)].any()
        with warnings.catch_warnings(action="ignore", category=pm.exceptions.ImputationWarning):
            if is_diagonal and (needed or not np.isnan(data).any()):
                values = pm.Normal(name, mean, pt.sqrt(pt.diagonal(cov)), observed=data, dims=dims)
            else:
                values = observe_normal(name, mean, cov, data, dims, impute=needed)
        return joint.given(names, values) if needed else joint

    scores = None
    exact = joint.degenerate(observed, hidden) if hidden else []
    if exact:
        joint = observe("exact", exact, needed=True)
    if hidden:
        dims = row, dimension(f"{prefix}latent{suffix}", hidden)
        basis, name = joint.basis(hidden), f"{prefix}scores{suffix}"
        if len(basis) == len(hidden):
            scores = pm.MvNormal(name, *joint.of(basis), dims=dims)
            joint = joint.given(basis, scores)
        else:
            free = basis and pm.MvNormal(
                f"free_{name}", *joint.of(basis), dims=(row, dimension(f"free_{dims[1]}", basis))
            )
            joint = joint.given(basis, free)
            scores = pm.Deterministic(name, joint.of(hidden)[0], dims=dims)
    if noisy := [name for name in observed if name not in exact]:
        joint = observe("observed", noisy, needed=bool(joint.linked(noisy, later).any()))
    return joint, scores
