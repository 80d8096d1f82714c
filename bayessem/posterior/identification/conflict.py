"""Prior-data conflict: whether a prior has pulled an estimate from where the likelihood alone would put it.

Over the posterior, the gradients of the log-likelihood and of the log prior cancel on average. So the likelihood's mean
gradient, times the inverse Fisher information, is the way from the posterior back to the data's own estimate. Unlike
the distance between the two, it does not mistake a skewed posterior for a conflict.
"""

from collections.abc import Callable, Iterator
from functools import cache
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import central_draw
from bayessem.likelihoods.variances import generalized_inverse, inverses_of, variances_of
from bayessem.posterior.identification.cautions import Finding
from bayessem.posterior.identification.errors import LikelihoodErrors, Score
from bayessem.spec.description.table import Table
from bayessem.spec.description.wording import reported_rows
from bayessem.spec.specification import Specification

DRAWS = 400
STRIDES = (16, 4, 1)  # every 16th draw's gradient is taken first, and more only while there is doubt
# In standard errors. Those of a weak parameter are unsteady, and an unidentified one has them only across its ridge.
PULLED = {"identified": 1.0, "ambiguous": 1.0, "weak": 2.0, "unidentified": 3.0}
SCORING_STEPS, SETTLED = 6, 0.1  # the last step is under so many posterior SDs
_FLAT = 1e-9  # of the scaled information's largest eigenvalue


def conflicts(
    source: LikelihoodErrors, status: pd.Series, score: Score, maximum: Callable[[], Floats] | None
) -> Iterator[Finding]:
    """`score` has the mean of the log-likelihood's gradient: with no `maximum`, over a survey's draws as sampled.

    `maximum` gives the maximum-likelihood values as (row, solution), where there are any to find. It is called only to
    confirm a conflict, which rules out the pull of a variance's bound at zero and of the model's inequalities.
    """
    posterior, likelihood = source.posterior, source.likelihood
    spec, table = posterior.spec, posterior.spec.table
    draws = (posterior if maximum else posterior.as_sampled).thinned(DRAWS)
    rows = reported_rows(table)
    names = [table.parameters[row].name for row in rows]
    medians, sds = np.median(draws, axis=1), draws[rows].std(axis=1)
    weights = table.jacobian_at(medians)[rows]
    is_flat = (status[names] == "unidentified").to_numpy()
    has_user_prior = np.array([_has_user_prior(spec, row) for row in rows])
    is_blamed = has_user_prior & ~np.isin(rows, [*table.small_rows, *chain(*table.wiggles)])

    def errors_under(covariance: Floats) -> Floats:
        """A survey's design widens them as it did the posterior."""
        widening = np.nan_to_num(posterior.sds[names] / posterior.as_sampled.sds[names], nan=1.0)
        return np.asarray(np.sqrt(np.abs(variances_of(weights[None], covariance[None])[0])) * widening)

    def allowed(errors: Floats) -> Floats:
        """Return the largest shift that is no conflict.

        A standard error from few cases is itself uncertain, as in a t test. And with few cases, or a variance near
        zero, the likelihood is far wider than its curvature says. So is the posterior.
        """
        df = max(min(likelihood.data.sizes) - 1 - max(map(len, table.paths_to.values())), 1)
        limits = stdtrit(df, ndtr(1)) * status[names].map(PULLED).to_numpy(dtype=float)
        return np.asarray(np.fmax(limits * errors, np.where(is_flat, 0.0, sds)))

    @cache
    def central_covariance() -> Floats:
        (information,) = _informations(likelihood, central_draw(draws))
        return generalized_inverse(information, _FLAT)

    # Most priors pull so little that a few gradients show it. A shift within a posterior SD is no conflict, but on a
    # ridge, which is far longer than it is wide.
    harmless = np.where(is_flat, np.where(is_blamed, 0.0, np.inf), sds)
    rough = source.rough_covariances if maximum and not is_flat.any() else None
    if rough is not None and _has_maximum_near(table, medians, draws.std(axis=1), rough[0], score):
        return
    draws_covariance = cache(lambda: np.atleast_2d(np.cov(draws[list(table.independent)])))
    deciding = central_covariance() if maximum or has_user_prior.any() else draws_covariance()  # as explained below
    gradients, is_known = np.empty((draws.shape[1], len(deciding))), np.zeros(draws.shape[1], dtype=bool)
    for stride in STRIDES:
        is_taken = np.arange(draws.shape[1]) % stride == 0
        gradients[is_taken & ~is_known], is_known = score(draws[:, is_taken & ~is_known]), is_taken
        shifts, noise = _mean_and_noise(weights @ (deciding @ gradients[is_known].T))
        if (np.abs(shifts) + noise <= harmless).all():
            return
    covariance = central_covariance()
    errors = errors_under(covariance)

    def pulls_under(covariance: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        shifts, noise = _mean_and_noise(weights @ (covariance @ gradients.T))
        return shifts, (np.abs(shifts) - noise > allowed(errors)) & (is_blamed | ~is_flat)

    shifts, pulled = pulls_under(covariance)
    if maximum is None and not (pulled & has_user_prior).any():
        # Under separation there is no maximum, and the information has all but vanished, so its inverse would make a
        # conflict of any gradient. With nothing to confirm one, a default prior answers only for its first-order pull.
        shifts, cautious = pulls_under(draws_covariance())
        pulled &= cautious
    if pulled.any() and maximum is not None:
        solutions = maximum().T
        distances = (solutions - medians)[:, rows]
        nearest = np.abs(distances).argmin(axis=0), np.arange(len(rows))
        shifts = np.where(is_flat, shifts, distances[nearest])
        # Under separation the search ends where the likelihood has gone flat, and that must make the error vast.
        at_maximum = np.array([errors_under(c) for c in inverses_of(_informations(likelihood, solutions.T))])
        errors = np.where(is_flat, errors, np.fmax(errors, at_maximum[nearest]))
        pulled &= np.abs(shifts) > allowed(errors)
    if not pulled.any():
        return
    # A parameter with a prior of the user's own is the likelier cause, and the others only follow it.
    first, *others = sorted(np.flatnonzero(pulled), key=lambda k: (not has_user_prior[k], -abs(shifts[k]) / errors[k]))
    median = medians[rows[first]]
    statement = f"A prior has pulled {names[first]} to {median:.3g}, "
    if is_flat[first]:
        statement += "away from all the values that fit the data best."
    else:
        statement += (
            f"and the data alone put it near {median + shifts[first]:.3g} (standard error {errors[first]:.2g})."
        )
    if others:
        statement += f" It has moved {listing(names[k] for k in others)} too."
    advice = "Check that the priors say what you believe, in the data's units, or widen them."
    yield Finding("prior conflict", tuple(names[k] for k in (first, *others)), statement, advice)


def _mean_and_noise(steps: Floats) -> tuple[Floats, Floats]:
    """Return the mean of (parameter, draw) steps, and three times its standard error."""
    return steps.mean(axis=1), 3 * steps.std(axis=1) / np.sqrt(steps.shape[1])


def _has_maximum_near(table: Table, medians: Floats, sds: Floats, covariance: Floats, score: Score) -> bool:
    """Whether Fisher scoring from the medians soon settles within an SD of them, as in most narrow posteriors."""
    rows, free, values = list(table.independent), list(table.free), medians
    for _ in range(SCORING_STEPS):
        (gradient,) = score(values[:, None])
        if not gradient.any():  # the likelihood is undefined here
            return False
        step = covariance @ gradient
        values = np.array(table.complete(dict(zip(rows, values[rows] + step, strict=True))))
        if (np.abs(step) <= SETTLED * sds[rows]).all():
            return bool((np.abs(values - medians) <= (1 - SETTLED) * sds)[free].all())
    return False


def _has_user_prior(spec: Specification, row: int) -> bool:
    return any(spec.priors[term] != spec.defaults[term] for term in spec.table.forms[row].terms)


def _informations(likelihood: Likelihood, values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.nan_to_num(likelihood.total_information(values, "fair"))
