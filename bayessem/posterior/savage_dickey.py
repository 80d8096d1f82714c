"""The Bayes factor for one parameter against a point value, by the Savage-Dickey ratio:

    BF10 = prior density at the value / posterior density at the value.

It holds where the other parameters' priors do not depend on this one, so a prior that a constraint cuts is refused.
"""

from dataclasses import dataclass

import numpy as np
from scipy import stats

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.posterior.draws import Posterior
from bayessem.posterior.effective_prior import cuts_of
from bayessem.spec.description.reflections import flipped_rows
from bayessem.spec.priors.in_scipy import log_prior_density
from bayessem.spec.specification import Specification

BANDWIDTH, NEAREST = 0.5, 200  # in posterior SDs, and the draws that it must reach
BATCHES = 10
FEWEST_BEYOND = 10  # draws, under which the density is extrapolated


@dataclass(frozen=True, slots=True)
class DensityRatio:
    log_ratio: float  # prior over posterior, so in favour of the free parameter
    error: float  # of that logarithm, by Monte Carlo
    is_extrapolated: bool


def log_density(draws: Floats, at: float) -> float:
    """Fit a local log-quadratic (Hjort and Jones 1996). Unlike a plain kernel estimate, it holds in a normal's tail."""
    offsets = draws - at
    width = max(BANDWIDTH * draws.std(), np.sort(np.abs(offsets))[min(NEAREST, len(draws) // 5)])
    weights = stats.norm.pdf(offsets, scale=width)
    centre = np.average(offsets, weights=weights)
    variance = np.average((offsets - centre) ** 2, weights=weights)
    return float(np.log(weights.mean() * width / variance**0.5) - centre**2 / (2 * variance))


def _refuse_unsuitable(spec: Specification, row: int, name: str, value: float) -> None:
    table, entry = spec.table, spec.priors[row]
    parameter = table.parameters[row]
    low, high = (-1, 1) if parameter.op == "~~" and entry.prior.family == "beta" else entry.prior.support
    if entry == spec.defaults[row] or entry.scaled or entry.offset.terms or row in spec.shifted:
        raise BayesSEMError(
            f"A Bayes factor depends on the prior's width, and {name} has a default prior. State the effects that you "
            f"expect, such as priors={{'{name}': 'normal(0, 0.3)'}}, and refit."
        )
    if parameter.kind == "variances" or not low < value < high:
        raise BayesSEMError(
            f"The Savage-Dickey ratio needs a path, a mean or a correlation, and a value inside its prior's range. "
            f"For {name} at {value:g}, fit both models and use compare()."
        )
    for cut_rows, cause in cuts_of(table):
        if any(row in table.forms[cut].terms for cut in cut_rows):
            raise BayesSEMError(f"The prior of {name} is cut by {cause}. Fit both models, and use compare().")
    is_first = parameter.op == "=~" and table.paths_from[parameter.source][0][0] == row
    if (value or is_first) and any(row in flipped_rows(table, reflection) for reflection in spec.symmetries):
        raise BayesSEMError(f"The sign of {name} is a convention here. Fix another loading of that factor at 1.")


def density_ratio(posterior: Posterior, row: int, value: float) -> DensityRatio:
    spec = posterior.spec
    _refuse_unsuitable(spec, row, spec.table.parameters[row].name, value)
    draws = np.ravel(spec.prior_quantities(posterior.values)[row])
    batches = np.array_split(np.arange(len(draws)), BATCHES)
    without_batch = [log_density(np.delete(draws, batch), value) for batch in batches]
    beyond = min((draws < value).sum(), (draws > value).sum())
    error = float(np.std(without_batch) * np.sqrt(BATCHES - 1))  # the jackknife's
    prior = log_prior_density(spec.priors[row].prior, spec.table.parameters[row].op == "~~", value)
    return DensityRatio(prior - log_density(draws, value), error, bool(beyond < FEWEST_BEYOND))
