"""The log-density of each family of priors, up to a constant, for the sampler's program."""

from typing import Any

from bayessem.kernels.program import Op, apply, log_abs, softplus
from bayessem.spec.description.distributions import FAMILIES, Prior


def log_density(prior: Prior, x: Any) -> Any:
    """`x` lies within the prior's support."""
    if FAMILIES[prior.family].is_located:
        location, scale = prior.arguments[-2:]
        z = x * (1 / scale) - location / scale
    match prior.family, prior.arguments:
        case "normal", _:
            return -0.5 * (z * z)
        case "student_t", (nu, _, _):
            return -(nu + 1) / 2 * log_abs(z * z + nu)
        case "cauchy", _:
            return -log_abs(z * z + 1)
        case "double_exponential", _:
            return -apply(Op.ABS, z)
        case "logistic", _:
            return z - 2 * softplus(z)
        case "exponential", (rate,):
            return -rate * x
        case "gamma", (shape, rate):
            return (shape - 1) * log_abs(x) - rate * x
        case "inv_gamma", (shape, scale):
            return -(shape + 1) * log_abs(x) - scale / x
        case "lognormal", (mu, sigma):
            return log_density(Prior("normal", (mu, sigma)), log_abs(x)) - log_abs(x)
        case "beta", (a, b):
            return (a - 1) * log_abs(x) + (b - 1) * log_abs(1 - x)
    assert prior.family == "uniform"
    return 0.0


def correlation_log_density(prior: Prior, correlation: Any) -> Any:
    """That of an LKJ prior is in the whole matrix's determinant."""
    if prior.family == "lkj":
        return 0.0
    return log_density(prior, correlation if prior.within_one else 0.5 * correlation + 0.5)


def has_mass_at_zero(prior: Prior) -> bool:
    """Whether a prior on an SD is finite and positive at zero, and has no upper bound."""
    flat_start = prior.family == "exponential" or (prior.family == "gamma" and prior.arguments[0] == 1)
    return prior.scale == "sd" and (FAMILIES[prior.family].is_located or flat_start)
