"""Prior records to PyMC's distributions, and back."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RNGConsumerOp

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.spec.description.distributions import FAMILIES, Prior, checked

_DISTRIBUTIONS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "normal": (pm.Normal, ("mu", "sigma")),
    "student_t": (pm.StudentT, ("nu", "mu", "sigma")),
    "cauchy": (pm.Cauchy, ("alpha", "beta")),
    "double_exponential": (pm.Laplace, ("mu", "b")),
    "logistic": (pm.Logistic, ("mu", "s")),
    "uniform": (pm.Uniform, ("lower", "upper")),
    "exponential": (pm.Exponential, ("lam",)),
    "gamma": (pm.Gamma, ("alpha", "beta")),
    "inv_gamma": (pm.InverseGamma, ("alpha", "beta")),
    "lognormal": (pm.LogNormal, ("mu", "sigma")),
    "beta": (pm.Beta, ("alpha", "beta")),
}
# PyMC keeps a scale where Stan has a rate, and its half distributions drop the location.
_FROM_PYMC: dict[Any, Callable[..., Prior]] = {
    pm.Exponential: lambda scale: Prior("exponential", (1 / scale,)),
    pm.Gamma: lambda shape, scale: Prior("gamma", (shape, 1 / scale)),
    pm.HalfNormal: lambda *given: Prior("normal", (0.0, given[-1]), half=True),
    pm.HalfCauchy: lambda *given: Prior("cauchy", (0.0, given[-1]), half=True),
    pm.HalfStudentT: lambda nu, sigma: Prior("student_t", (nu, 0.0, sigma), half=True),
}


def random_variable(name: str, priors: Sequence[Prior], dimension: str) -> Any:
    """Add one vector of priors of one family to the model."""
    first = priors[0]
    distribution, keywords = _DISTRIBUTIONS[first.family]
    arguments = dict(zip(keywords, np.array([prior.arguments for prior in priors]).T, strict=True))
    lower, upper = np.array([prior.support for prior in priors]).T
    if first.family == "uniform":
        arguments |= {"lower": lower, "upper": upper}
    elif first.within_one:
        return pm.TruncatedNormal(name, **arguments, lower=lower, upper=upper, dims=dimension)
    if not (FAMILIES[first.family].is_located and first.support[0] == 0):
        return distribution(name, **arguments, dims=dimension)
    if first.family == "normal" and not arguments["mu"].any():
        return pm.HalfNormal(name, arguments["sigma"], dims=dimension)
    if first.family == "student_t" and not arguments["mu"].any():
        return pm.HalfStudentT(name, nu=arguments["nu"], sigma=arguments["sigma"], dims=dimension)
    # PyMC starts at the location unless that is out of bounds, and a start at 0 has no logarithm.
    return pm.Truncated(name, distribution.dist(**arguments), lower=np.finfo(float).tiny, dims=dimension)


def started_normal(name: str, priors: Sequence[Prior], signs: Floats, dimension: str) -> Any:
    """Add normal priors whose starting values keep these signs under PyMC's jitter, which is at most 1."""
    return pm.CustomDist(
        name,
        *np.array([prior.arguments for prior in priors]).T,
        dist=lambda mu, sigma, size: pm.Normal.dist(mu, sigma, size=size),
        support_point=lambda _, __, ___, sigma: signs * (1 + sigma / 5),
        dims=dimension,
    )


def record_of(given: Any, key: str) -> Prior:
    """Return the record of a distribution such as `pm.Normal.dist(0, 1)`."""
    refusal = BayesSEMError(
        f"priors['{key}'] must be text such as 'normal(0, 1)', or a PyMC distribution of such a family with one "
        "constant for each argument. For any other prior, change the model that to_pymc() returns."
    )
    node = getattr(given, "owner", None)
    if node is None or not isinstance(node.op, RNGConsumerOp) or given.ndim or not hasattr(node.op, "dist_params"):
        raise refusal
    arguments = node.op.dist_params(node)
    if any(isinstance(getattr(variable.owner, "op", None), RNGConsumerOp) for variable in ancestors(arguments)):
        raise refusal
    makers = {distribution: _plain(family) for family, (distribution, _) in _DISTRIBUTIONS.items()} | _FROM_PYMC
    for distribution, make in makers.items():
        if type(node.op) is distribution.rv_type:
            return checked(make(*(float(argument.eval(mode="FAST_COMPILE")) for argument in arguments)))
    raise refusal


def _plain(family: str) -> Callable[..., Prior]:
    return lambda *arguments: Prior(family, arguments)
