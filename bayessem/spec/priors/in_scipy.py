"""The families of priors as SciPy's distributions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import stats

from bayessem.spec.description.distributions import Prior

IN_SCIPY: dict[str, Callable[..., tuple[Any, ...]]] = {  # SciPy's distribution, then its arguments
    "normal": lambda mu, sigma: (stats.norm, mu, sigma),
    "student_t": lambda nu, mu, sigma: (stats.t, nu, mu, sigma),
    "cauchy": lambda mu, sigma: (stats.cauchy, mu, sigma),
    "double_exponential": lambda mu, sigma: (stats.laplace, mu, sigma),
    "logistic": lambda mu, sigma: (stats.logistic, mu, sigma),
    "uniform": lambda lower, upper: (stats.uniform, lower, upper - lower),
    "exponential": lambda rate: (stats.expon, 0, 1 / rate),
    "gamma": lambda shape, rate: (stats.gamma, shape, 0, 1 / rate),
    "inv_gamma": lambda shape, scale: (stats.invgamma, shape, 0, scale),
    "lognormal": lambda mu, sigma: (stats.lognorm, sigma, 0, np.exp(mu)),
    "beta": lambda a, b: (stats.beta, a, b),
}


def log_prior_density(prior: Prior, is_correlation: bool, value: float) -> float:
    """On one correlation, a beta or an LKJ prior is a beta stretched to (-1, 1). Any other is cut to its support."""
    if is_correlation and prior.family in ("beta", "lkj"):
        return float(stats.beta.logpdf(value, prior.arguments[0], prior.arguments[-1], -1, 2))
    family, *arguments = IN_SCIPY[prior.family](*prior.arguments)
    return float(family.logpdf(value, *arguments) - np.log(np.ptp(family.cdf(prior.support, *arguments))))
