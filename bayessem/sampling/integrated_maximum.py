"""The maximum of a likelihood whose latent values the sampler draws, and which so has no compiled gradient.

BFGS climbs the evaluator's integrated likelihood in the sampler's coordinates, scaled by the posterior's covariance.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import minimize

from bayessem.common.arrays import Floats
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import roots_of
from bayessem.sampling.parameterization import Parameterization, coordinates_of, signable_rows
from bayessem.sampling.target import Density
from bayessem.spec.specification import Specification

_STEP = 1e-5  # of a difference quotient, in posterior SDs
_FLAT, _MOST_STEPS = 0.005, 200  # a gradient for each posterior SD, at which the climb ends


def maximum_log_likelihood(spec: Specification, likelihood: Likelihood, draws: Floats) -> float:
    """Start amid some (parameter, draw) values. These coordinates know no inequalities, with which it is NaN."""
    if spec.table.inequalities:
        return np.nan
    spec, rows = replace(spec, priors=spec.defaults), list(spec.table.free)  # a user's priors may cut the range
    parameterization = Parameterization(signable_rows(spec), own_scales=False)
    values_at = Density(spec, [], parameterization, flat=True).values.run
    points = coordinates_of(spec, parameterization, draws)
    centre, root = np.median(points, axis=1), roots_of(np.atleast_2d(np.cov(points))[None])[0].T
    moves = _STEP * np.eye(len(centre), len(centre) + 1, 1)

    def loss(z: Floats) -> tuple[float, Floats]:
        moved = values_at(centre[:, None] + root @ (z[:, None] + moves))
        total, slopes = likelihood.total(moved[:, 0]), (moved[rows, 1:] - moved[rows, :1]) / _STEP
        if not np.isfinite(total):
            return np.inf, np.zeros_like(z)
        groups = zip(likelihood.layouts, likelihood.data.cases, strict=True)
        scores = np.vstack([likelihood.scores(layout, cases, moved[:, :1], rows)[0] for layout, cases in groups])
        return -total, -likelihood.units.weights @ np.nan_to_num(scores) @ slopes

    options = {"gtol": _FLAT, "maxiter": _MOST_STEPS}
    return -float(minimize(loss, np.zeros(len(centre)), jac=True, method="BFGS", options=options).fun)
