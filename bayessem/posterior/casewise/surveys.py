"""Cross-validation of a survey: leave out one unit at a time, and weight each of its cases' predictions."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bayessem.common.arrays import Floats
from bayessem.likelihoods.survey.design import Survey
from bayessem.posterior.psis import smoothed


def left_out_units(pieces: Iterable[Floats], survey: Survey, efficiency: float) -> tuple[Floats, Floats]:
    """Return each unit's elpd, log density when not left out and Pareto k, and each draw's weighted log-likelihood.

    `pieces` are the (draw, case) log-likelihoods of one run of cases after another.
    """
    summing, units = survey.summing, np.concatenate(survey.units[0])
    found, totals, first = np.zeros((3, summing.shape[1])), 0.0, 0
    for terms in _whole_units(pieces, units):
        rows = slice(first, first := first + terms.shape[1])
        own, codes = np.unique(units[rows], return_inverse=True)
        weights = summing[rows][:, own]
        log_weights, found[2, own] = smoothed(-np.ascontiguousarray((sums := terms @ weights).T), efficiency)
        found[0, own] = logsumexp(log_weights[codes] + terms.T, axis=1) @ weights
        found[1, own] = (logsumexp(terms, axis=0) - np.log(len(terms))) @ weights
        totals += sums.sum(axis=1)
    return found, np.asarray(totals)


def _whole_units(pieces: Iterable[Floats], units: NDArray[np.intp]) -> Iterator[Floats]:
    """Join the pieces until no unit has cases on both sides of the end. Units are numbered as they first appear."""
    held, end = [], 0
    for piece in pieces:
        held.append(piece)
        end += piece.shape[1]
        if end == len(units) or units[end:].min() > units[:end].max():
            yield np.hstack(held)
            held = []
