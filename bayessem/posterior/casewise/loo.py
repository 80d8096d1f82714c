"""Leave-one-out cross-validation by Pareto-smoothed importance sampling (Vehtari, Gelman and Gabry 2017).

Leaving out the unit u reweights the draw s by r[u, s] = exp(-sum of w[i] * l[i, s] over the unit's terms i), where l is
a term's log-likelihood and w its weight. With these ratios smoothed and normalized,

    elpd[u] = sum over i of w[i] * log(sum over s of r[u, s] * exp(l[i, s])).

Except in a survey, each unit has one term, with the weight 1. One of many units moves the posterior little, so its
ratios are mostly so even that smoothing would change next to nothing. They then stay as they are, and only its Pareto k
needs the fit of their tail.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import xarray as xr
from arviz_stats.base import array_stats
from arviz_stats.utils import ELPDDataLOO
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import log_softmax, logsumexp

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import spread_evenly
from bayessem.posterior.casewise.groups import terms_in_pieces
from bayessem.posterior.draws import Posterior
from bayessem.posterior.psis import FEWEST_DRAWS, RELIABLE, smoothed

ENOUGH_DRAWS = 1000
MANY_UNITS = 500
EVEN = 10.0  # the largest of even ratios, over their mean
_CHECKED_DRAWS = 2
_TERMS_AT_ONCE = 100  # keeps the arrays in the processor's cache
_TERMS_IN_ALL = 2_000_000  # over all cases, above which the draws are thinned


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(ELPDDataLOO):
    """ArviZ's result, with the error that numerical integration leaves in `elpd`, and what was left out, in words."""

    integration_error: float
    left_out: str

    def __str__(self) -> str:
        return f"Leaving out {self.left_out}.\n{super().__str__()}"


@dataclass(frozen=True, slots=True)
class Validation:
    """ArviZ's result, and the total log-likelihood of each draw of the `posterior` that it used."""

    result: Any
    posterior: Posterior
    totals: Floats


def _draws_used(posterior: Posterior, likelihood: Likelihood) -> Posterior:
    """Thin to 1,000 draws where the terms are many or costly."""
    sample = likelihood.data.with_rows("loo()")
    if posterior.values[0].size < FEWEST_DRAWS:
        raise BayesSEMError(f"loo() needs {FEWEST_DRAWS} or more draws in all. Fit with more.")
    affordable = _TERMS_IN_ALL // sum(sample.sizes) if likelihood.is_exact else 0
    return posterior.as_sampled.fewer(max(affordable, ENOUGH_DRAWS))


@dataclass(frozen=True)
class _Run:
    """Some whole units. `terms` is (term, draw), and `codes` holds each term's unit, from 0."""

    terms: Floats
    codes: NDArray[np.intp]
    weights: Floats
    efficiency: float
    is_among_many: bool

    @cached_property
    def _summing(self) -> csr_array:
        return csr_array((self.weights, (self.codes, np.arange(len(self.codes)))))

    @cached_property
    def _log_ratios(self) -> Floats:
        return np.asarray(log_softmax(-(self._summing @ self.terms), axis=1))

    @cached_property
    def _is_even(self) -> NDArray[np.bool_]:
        return self.is_among_many & (self._log_ratios.max(axis=1) < np.log(EVEN / self.terms.shape[1]))

    @cached_property
    def _uneven_smoothed(self) -> tuple[Floats, Floats]:
        return smoothed(self._log_ratios[~self._is_even], self.efficiency)

    def elpd(self) -> Floats:
        """Return each unit's log predictive density when it is left out."""
        log_ratios = self._log_ratios.copy()
        log_ratios[~self._is_even], _ = self._uneven_smoothed
        return np.asarray(self._summing @ logsumexp(log_ratios[self.codes] + self.terms, axis=1))

    def fitted(self) -> Floats:
        """Return the same when it is not left out."""
        return np.asarray(self._summing @ (logsumexp(self.terms, axis=1) - np.log(self.terms.shape[1])))

    def pareto_shapes(self) -> Floats:
        shapes = np.empty(len(self._is_even))
        _, shapes[~self._is_even] = self._uneven_smoothed
        _, shapes[self._is_even] = smoothed(self._log_ratios[self._is_even], self.efficiency)
        return shapes


def _runs(posterior: Posterior, used: Posterior, likelihood: Likelihood) -> Iterator[_Run]:
    draws, units = used.values[0].size, likelihood.units
    efficiency = min(float(posterior.quantities.mixing["ess_bulk"].fillna(draws).mean()) / draws, 1.0)
    is_among_many = len(units.labels) > MANY_UNITS
    for places, terms in _whole_units(terms_in_pieces(used, likelihood, "loo()"), units.all_codes):
        codes = units.all_codes[places]
        yield _Run(terms, codes - codes[0], units.weights[places], efficiency, is_among_many)


@single_threaded_blas()
def pointwise_elpd(posterior: Posterior, likelihood: Likelihood) -> Floats:
    """Return the `elpd_i` of `cross_validated` alone. Its diagnostics can cost several times as much."""
    return np.concatenate([run.elpd() for run in _runs(posterior, _draws_used(posterior, likelihood), likelihood)])


@single_threaded_blas()
def cross_validated(posterior: Posterior, likelihood: Likelihood) -> Validation:
    used, units = _draws_used(posterior, likelihood), likelihood.units
    draws = used.values[0].size
    totals, left_out = np.zeros(draws), []
    for run in _runs(posterior, used, likelihood):
        totals += run.weights @ run.terms
        left_out.append([run.elpd(), run.fitted(), run.pareto_shapes()])
    coords = {units.dimension: units.labels.to_numpy()}
    elpd, fitted, shapes = (xr.DataArray(figure, coords, [units.dimension]) for figure in np.hstack(left_out))
    is_checked = likelihood.terms_add_up and not likelihood.is_exact
    error = _integration_error(likelihood, used.flat, totals) if is_checked else 0.0
    result = _result(elpd, fitted, shapes, draws, error, likelihood.what_is_left_out)
    return Validation(result, used, totals.reshape(used.values.shape[1:]))


def _integration_error(likelihood: Likelihood, values: Floats, totals: Floats) -> float:
    """The terms of many draws come from cheaper rules than a single draw's. Return the totals' typical difference."""
    draws = spread_evenly(np.arange(len(totals)), _CHECKED_DRAWS)
    differences = [likelihood.total(values[:, draw]) - totals[draw] for draw in draws]
    return float(np.sqrt(np.mean(np.square(differences))))


def _whole_units(pieces: Iterable[Floats], codes: NDArray[np.intp]) -> Iterator[tuple[slice, Floats]]:
    """Cut and join the (draw, term) pieces into short runs that split no unit. Yield each as (term, draw)."""
    last_so_far, first_to_come = np.maximum.accumulate(codes), np.minimum.accumulate(codes[::-1])[::-1]
    ends_a_run = np.append(last_so_far[:-1] < first_to_come[1:], True)
    held, start, end = [], 0, 0
    for piece in pieces:
        for terms in np.array_split(piece.T, 1 + piece.shape[1] // _TERMS_AT_ONCE):
            held.append(terms)
            end += len(terms)
            if ends_a_run[end - 1]:
                yield slice(start, end), np.ascontiguousarray(np.vstack(held))
                held, start = [], end


def _result(
    elpd: xr.DataArray, fitted: xr.DataArray, shapes: xr.DataArray, draws: int, error: float, left_out: str
) -> Any:
    total, se, p, _ = array_stats.loo_summary(elpd, fitted - elpd)
    good_k = float(min(1 - 1 / np.log10(draws), RELIABLE))
    return LeaveOneOut(
        integration_error=error,
        left_out=left_out,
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
