"""The variance that a sandwich misses where only one or two units inform a parameter, as with a rare dummy.

The estimate fits such units almost exactly, so their scores say nothing of how they would vary. With s a case's score
and w its weight, a direction a is lone if two units hold nearly all of sum(w (a's)²). It gets the variance that the
model gives its cases, w a'Ha, times the design effect of the direction most like it, such as an intercept's.
"""

import numpy as np
from numpy.typing import NDArray

from bayessem.arrays import Floats

NEARLY_ALL = 0.995


def unseen_variance(scores: Floats, weights: Floats, units: NDArray[np.intp], h: Floats) -> Floats:
    """Return what to add to the variance between units of the weighted (case, parameter) `scores`."""
    whitening = _whitening(scores.T * weights @ scores)
    whitened = scores @ whitening * np.sqrt(weights)[:, None]
    lone = _lone_directions(whitened, units)
    if not lone.size:
        return np.zeros_like(h)
    mean_weights, axes = np.linalg.eigh((whitened @ lone).T * weights @ (whitened @ lone))
    directions = whitening @ lone @ axes
    other_scores = whitened - whitened @ lone @ lone.T
    effects = [_borrowed_design_effect(column, other_scores, weights, units) for column in (whitened @ lone @ axes).T]
    gradients = h @ directions
    curvatures = (directions * gradients).sum(axis=0)
    return gradients * (effects * mean_weights / np.where(curvatures > 0, curvatures, np.inf)) @ gradients.T


def _borrowed_design_effect(lone: Floats, others: Floats, weights: Floats, units: NDArray[np.intp]) -> float:
    """Return the design effect of the combination of `others` that best mimics the `lone` scores where those count."""
    is_informative = np.abs(lone) > 0.01 * np.abs(lone).max()
    influences = np.sqrt(weights) * (others @ np.linalg.lstsq(others[is_informative], lone[is_informative])[0])
    return max(float(np.square(np.bincount(units, influences)).sum() / (influences @ influences + 1e-300)), 1.0)


def _whitening(matrix: Floats) -> Floats:
    """Return W with W' matrix W = I, in the directions where the matrix is not zero."""
    strengths, axes = np.linalg.eigh(matrix)
    kept = strengths > 1e-10 * strengths[-1]
    return axes[:, kept] / np.sqrt(strengths[kept])


def _lone_directions(whitened: Floats, units: NDArray[np.intp]) -> Floats:
    """Return an orthonormal basis of the directions in which two units hold nearly all of these rows' squares."""
    leverages = np.bincount(units, np.square(whitened).sum(axis=1))
    rows_of = (whitened[units == unit] for unit in np.flatnonzero(leverages > NEARLY_ALL / 2))
    size, found = whitened.shape[1], []
    for rows in rows_of:
        shares, axes = np.linalg.eigh(rows.T @ rows)
        # Of two units, one holds half or more. Its partner is the unit that holds most of the rest.
        for axis in axes.T[shares > NEARLY_ALL / 2]:
            pair = whitened[np.isin(units, np.bincount(units, np.square(whitened @ axis)).argsort()[-2:])]
            pair_shares, pair_axes = np.linalg.eigh(pair.T @ pair)
            found += list(pair_axes.T[pair_shares > NEARLY_ALL])
    basis, lengths, _ = np.linalg.svd(np.reshape(found, (-1, size)).T, full_matrices=False)
    return basis[:, lengths > 0.5]
