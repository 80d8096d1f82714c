"""Which cells of the latent values' precision can differ from zero, and that precision from their covariance.

With the paths A and the residual covariance S, all variables have the precision (I - A)' inverse(S) (I - A). A cell
that can differ from zero links two variables. Integrating one out links all those that it was linked to.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from bayessem.kernels.program import log_abs, sqrt
from bayessem.likelihoods.layout import Layout

type Links = list[list[int]]  # for each dimension, the later ones that it depends on once the earlier ones are gone


def links_among(layout: Layout, dimensions: Sequence[str]) -> Links:
    """Integrate out all other variables but the covariates, and then these in turn."""
    table, number = layout.table, layout.numbers[0]
    in_block = (node.name for node in table.variance_rows if node.block == number)
    others = [name for name in in_block if name not in dimensions and name not in layout.covariates]
    places = {name: place for place, name in enumerate([*others, *dimensions])}

    def joined_by(rows: Any) -> NDArray[np.bool_]:
        joined = np.eye(len(places), dtype=bool)
        for row, parameter in rows:
            ends = parameter.target.name, parameter.source.name
            if parameter.block == number and table.constants.get(row) != 0 and places.keys() >= {*ends}:
                joined[places[ends[0]], places[ends[1]]] = True
        return joined

    paths = joined_by(table.paths)
    _, sets = connected_components(joined_by(table.of_kind("covariances")), directed=False)
    linked, links = paths.T @ np.equal.outer(sets, sets) @ paths, []
    for place in range(len(places)):
        later = place + 1 + np.flatnonzero(linked[place, place + 1 :])
        linked[np.ix_(later, later)] = True
        links.append((later - len(others)).tolist())
    return links[len(others) :]


def precision_of(cov: Sequence[Sequence[Any]], links: Links) -> tuple[list[list[Any]], Any]:
    """Return the inverse of a covariance matrix, and half its log determinant, in any arithmetic.

    The inverse is the sum of w w', where w'x is one variable's standardized residual given those that it is linked to.
    """
    chains = [(*reversed(later), i) for i, later in enumerate(links)]
    precision: list[list[Any]] = [[0.0] * len(cov) for _ in cov]
    all_weights = residual_weights(cov, chains)
    for chain, weights in zip(chains, all_weights, strict=True):
        for a, i in enumerate(chain):
            for b, k in enumerate(chain[: a + 1]):
                precision[i][k] = precision[k][i] = precision[i][k] + weights[a] * weights[b]
    return precision, sum(log_abs(weights[-1]) for weights in all_weights)


def residual_weights(cov: Sequence[Sequence[Any]], chains: Sequence[tuple[int, ...]]) -> list[list[Any]]:
    """Return the weights on each chain's variables that give its last one's standardized residual."""

    @cache  # chains that start alike share that work
    def weights_of(chain: tuple[int, ...]) -> list[Any]:
        *given, last = chain
        earlier = [weights_of(chain[:length]) for length in range(1, len(chain))]
        slopes = [sum(weight * cov[k][last] for weight, k in zip(weights, given, strict=False)) for weights in earlier]
        scale = 1 / sqrt(cov[last][last] - sum(slope * slope for slope in slopes))
        sums = [sum(slopes[m] * earlier[m][a] for m in range(a, len(given))) for a in range(len(given))]
        return [*(-total * scale for total in sums), scale]

    return list(map(weights_of, chains))
