"""Scores whose outer products sum to about the Fisher information, although crossed rows have no independent unit.

Near the mode e of the effects, the log-likelihood is a sum over the clusters:

    log L ≈ Σ_main classification log p(its rows | the others' e) + Σ_others log p(e).

Each term is differentiated while e follows the parameters' pull on the means. So the terms are nearly uncorrelated: a
covariate that describes the items leaves the persons' terms as they are, since the items' effects make up for it. For
the coefficients of a linear normal model, the outer products have about the exact information as their expectation.
"""

from collections.abc import Sequence
from math import ceil

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general.crossed.crossing import Crossing, Points, with_each_moved
from bayessem.likelihoods.general.nesting import Approximation, Nesting

REPLICATED_CLUSTERS = 500


def cluster_scores(crossing: Crossing, start: Points, rows: Sequence[int]) -> Floats:
    """Return the (draw, cluster of any classification, row of the table) scores."""
    z, curvature = crossing.mode_from(start)
    values, steps = with_each_moved(crossing.values, rows)
    moved = [crossing.at(one) for one in values]
    points, shifts = crossing.handed_down(z)[1], crossing.responses(z, curvature, moved)
    crossing.approximate(points)

    by_classification = []
    for k in range(len(points)):
        if k == crossing.main:
            terms = _with_rows(crossing, k, points)
            ends = ([old + move for old, move in zip(points, shift, strict=True)] for shift in shifts)
            changes = [_with_rows(other, k, end) - terms for other, end in zip(moved, ends, strict=True)]
        else:
            changes = _in_replicates(crossing, k, moved, [shift[k] for shift in shifts])
        by_classification.append(np.stack(changes, axis=2))
    return np.concatenate(by_classification, axis=1) / steps.T[:, None]


def _in_replicates(crossing: Crossing, k: int, moved: Sequence[Crossing], shifts: Sequence[Floats]) -> list[Floats]:
    """Return the changes in a classification's terms, as (draw, cluster in any replicate), for each moved crossing.

    It may have few clusters, whose outer products would be far from their mean. So each is replicated: its effects e
    are drawn anew, and its rows' part is played by an observation y = R e + N(0, I) of their normal approximation.
    """
    classification, rng = crossing.classifications[k], np.random.default_rng(0)
    times = ceil(REPLICATED_CLUSTERS / classification.count)

    def replicated(at: Crossing) -> Nesting:
        return Nesting([at.rows, classification.runner], np.repeat(at.values, times, axis=1))

    def noise(width: int) -> Floats:
        return np.tile(rng.normal(size=(times, classification.count, width)), (crossing.draws, 1, 1))

    nesting, root = replicated(crossing), np.repeat(crossing.nestings[k].approximations[1].root, times, axis=0)
    _, effects = nesting.handed_down(1, None, noise(classification.places.shape[1]))
    approximation = Approximation(root, np.matvec(root, effects) + noise(effects.shape[2]))
    here = _integral(nesting, approximation)
    pull = np.vecmat(approximation.observation - np.matvec(root, nesting.handed_down(1, None)[1]), root)
    changes = [
        _integral(replicated(other), approximation) - here - np.vecdot(pull, np.repeat(shift, times, axis=0))
        for other, shift in zip(moved, shifts, strict=True)
    ]
    return [change.reshape(crossing.draws, -1) / times**0.5 for change in changes]


def _with_rows(crossing: Crossing, k: int, points: Points) -> Floats:
    """Return the log-likelihood of each cluster's rows given the other classifications, by Laplace's method."""
    nesting = crossing.given_others(k, points)
    at_point, approximation = nesting.approximate(1, points[k]), nesting.approximations[1]
    return at_point - approximation.log_value(points[k]) + _integral(nesting, approximation)


def _integral(nesting: Nesting, approximation: Approximation) -> Floats:
    """Return the log of each cluster's integral over a normal approximation to its rows, up to a constant."""
    nesting.set_approximation(1, approximation)
    log_density, handed = nesting.handed_down(1, None)
    return log_density + approximation.log_value(handed)
