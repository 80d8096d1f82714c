"""Leave-one-out cross-validation by Pareto-smoothed importance sampling, a batch of cases at a time."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from scipy.special import logsumexp

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.survey.design import Survey
from bayessem.posterior.casewise.groups import terms_in_pieces, unit_labels
from bayessem.posterior.casewise.surveys import left_out_units
from bayessem.posterior.draws import Posterior
from bayessem.posterior.psis import FEWEST_DRAWS, RELIABLE, smoothed

ENOUGH_DRAWS = 1000
_CASES_AT_ONCE = 100  # keeps the arrays in the processor's cache
_TERMS_IN_ALL = 2_000_000  # over all cases, above which the draws are thinned


@dataclass(frozen=True, slots=True)
class Validation:
    """ArviZ's result, and the total log-likelihood of each draw of the `posterior` that it used."""

    result: Any
    posterior: Posterior
    totals: Floats


@single_threaded_blas()
def cross_validated(posterior: Posterior, likelihood: Likelihood) -> Validation:
    """Thin to 1,000 draws where the terms are many or costly. One among many cases moves the posterior little."""
    likelihood.require("loo()", "casewise")
    sample = likelihood.data.with_rows("loo()")
    if posterior.values[0].size < FEWEST_DRAWS:
        raise BayesSEMError(f"loo() needs {FEWEST_DRAWS} or more draws in all. Fit with more.")
    ((dim, labels),) = unit_labels(sample.cases).items()
    used = posterior.as_sampled.fewer(max(likelihood.is_exact * _TERMS_IN_ALL // sum(sample.sizes), ENOUGH_DRAWS))
    count = used.values[0].size
    efficiency = min(float(posterior.diagnostics["ess_bulk"].fillna(count).mean()) / count, 1.0)
    totals, pieces = np.zeros(count), []
    if isinstance(likelihood, Survey):
        found, totals = left_out_units(terms_in_pieces(used, likelihood, "loo()"), likelihood, efficiency)
        pieces = [list(found)]
        dim, labels = (dim, labels) if likelihood.units[1] is None else ("cluster", likelihood.units[1].to_numpy())
    else:
        for terms in terms_in_pieces(used, likelihood, "loo()"):
            totals += terms.sum(axis=1)
            runs = np.array_split(terms.T, 1 + terms.shape[1] // _CASES_AT_ONCE)
            pieces += [_left_out(np.ascontiguousarray(run), efficiency) for run in runs]
    elpd, fitted, shapes = (xr.DataArray(values, {dim: labels}, [dim]) for values in np.hstack(pieces))
    return Validation(_result(elpd, fitted, shapes, count), used, totals.reshape(used.values.shape[1:]))


def _left_out(terms: Floats, efficiency: float) -> list[Floats]:
    """Return each case's log predictive density when it is left out and when it is not, and its Pareto shape."""
    log_weights, k = smoothed(-terms, efficiency)
    return [logsumexp(log_weights + terms, axis=1), logsumexp(terms, axis=1) - np.log(terms.shape[1]), k]


def _result(elpd: xr.DataArray, fitted: xr.DataArray, shapes: xr.DataArray, draws: int) -> Any:
    total, se, p, _ = array_stats.loo_summary(elpd, fitted - elpd)
    good_k = float(min(1 - 1 / np.log10(draws), RELIABLE))
    return ELPDDataLOO(
        elpd=float(total),
        se=float(se),
        p=float(p),
        n_samples=draws,
        n_data_points=elpd.size,
        scale="log",
        warning=bool((shapes > good_k).any()),
        good_k=good_k,
        elpd_i=elpd,
        pareto_k=shapes,
    )
