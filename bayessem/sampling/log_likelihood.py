"""The compiled log-likelihood alone, with no prior, for the PyMC model of what no plain graph can state."""

import numpy as np

from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.quadrature.parts import budget_for
from bayessem.sampling.coordinate_choice import parameterization_for
from bayessem.sampling.integration import measured_around
from bayessem.sampling.modes import ModeSearch
from bayessem.sampling.starts import initial_estimates, scaled_by, start_values
from bayessem.sampling.target import Compiled, Target, likelihood_alone
from bayessem.spec.specification import Specification


def compiled_log_likelihood(spec: Specification, likelihood: Likelihood) -> Target[Compiled]:
    """Return it as a function of the independent rows' values. Its rules suit the posterior near its mode."""
    table, sample = spec.table, likelihood.data
    scaled = scaled_by(spec, sample.scales)
    initial = initial_estimates(scaled)
    start = start_values(scaled, initial)
    with single_threaded_blas():
        parts, parameterization = likelihood.kernel_parts(np.array(start)), parameterization_for(spec, initial, sample)
        search = ModeSearch(spec, parts, parameterization, sample, np.random.default_rng(0))
        whitening = search.optimize(start).whitening
        mode = search.density.values.run(whitening.centre)
        parts = likelihood.kernel_parts(mode)
        measurement = measured_around(search.density, whitening, parts)
        if not measurement.is_tolerable:
            parts = list(measurement.refined(budget_for(parts)).parts)
    target = likelihood_alone(table, parts)
    if target.density.auxiliary:
        return target
    (at_mode,), _ = target.evaluate(mode[None, list(table.independent)])
    return likelihood_alone(table, parts, likelihood.total(mode) - float(at_mode))  # a kernel may leave out constants
