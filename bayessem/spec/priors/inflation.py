"""How much collinearity widens each slope: the square root of its variance inflation factor.

For a predictor j among predictors with the correlation matrix R, that is sqrt((R^-1)_jj), the ratio of its SD to its SD
given the others.
"""

from collections.abc import Collection, Mapping
from math import prod

import numpy as np

from bayessem.spec.description.products import Parts, multipliers_of
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import Moments
from bayessem.spec.priors.pilot import Pilot


def inflations_at(
    table: Table, pilot: Pilot, products: Mapping[str, Parts], outcome: Node, among: Collection[str] | None = None
) -> dict[int, float]:
    """Return that of each path into an outcome, given all its other predictors or those that are `among` some.

    It is the larger of those in the pilot's implied moments and in the data's.
    """
    rows = {path.source.name: row for row, path in table.core.given_slopes.paths_to[outcome]}
    rows = {name: row for name, row in rows.items() if among is None or name in among}
    inflations = dict.fromkeys(rows.values(), 1.0)
    observed, implied = pilot.observed[outcome.block], pilot.correlations[outcome.block]
    has_latent_predictor = any(name in implied.names and name not in observed.names for name in rows)
    for moments in (implied, observed) if has_latent_predictor else (observed,):
        names = [name for name in rows if name in moments.names]
        if len(names) > 1:
            for name, inflation in zip(names, _inflations(moments.of(names), observed, products), strict=True):
                inflations[rows[name]] = max(inflations[rows[name]], inflation)
    return inflations


def _inflations(moments: Moments, observed: Moments, products: Mapping[str, Parts]) -> list[float]:
    """A product counts as that of its parts' deviations from their means."""

    def mean_of(name: str) -> float:
        return float(np.nan_to_num(observed.of([name]).mean[0]))

    names, sds = moments.names, np.array(moments.sds)
    data_sds = np.array([sd or 1.0 for sd in observed.of(names).sds])
    centring = np.diag(data_sds)
    for place, name in enumerate(names):
        if name in products:
            for lower, term in enumerate(names):
                for others in multipliers_of(products.get(term, (term,)), products[name]):
                    centring[place, lower] += prod(-mean_of(other) for other in others) * data_sds[lower]
    cov = centring @ (moments.cov / np.outer(sds, sds)) @ centring.T
    centred_sds = np.sqrt(np.where(np.diag(cov) > 0, np.diag(cov), data_sds**2))
    # Directions with no variance at all are not identified, and their prior keeps the ordinary size.
    precisions = np.diag(np.linalg.pinv(cov / np.outer(centred_sds, centred_sds), 1e-13, hermitian=True))
    return list(map(float, data_sds / centred_sds * np.sqrt(np.maximum(precisions, 1.0))))
