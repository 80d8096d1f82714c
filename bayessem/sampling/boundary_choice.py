"""Which variances and correlations lie near their bounds, judged by draws.

These are warm-up draws, or else those of a mode's normal approximation. The maps of `boundaries.py` are fitted to the
same draws. That chooses coordinates only, so rough draws change no posterior.
"""

from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.walls import walls_of
from bayessem.sampling.boundaries import Guide
from bayessem.sampling.parameterization import Parameterization, coordinates_of, lead_variances, signable_rows
from bayessem.sampling.target import Density, Target, Whitening
from bayessem.spec.description.covariances import CovarianceSet, covariance_sets
from bayessem.spec.specification import Specification

DRAWS = 200
LEAST_SPREAD = 1e-12  # of draws that did not move
# Distances from a bound, in posterior SDs. An SD's distance is about twice its variance's.
NEAR_ZERO, VANISHING, NEAR_ONE = 7.0, 4.5, 2.5
HIDDEN_SPREAD = 1.4  # a binary item's residual SD varies so much more than it does with the scores held fixed
LOGISTIC_WIDTH = 0.6  # of the logistic distribution that is nearest to a standard normal


def approximate_draws(target: Target[Density]) -> Floats:
    """Return (row, draw) values from the first mode's normal approximation."""
    normal = np.random.default_rng(0).normal(size=(DRAWS // 2, target.density.size))
    return target.density.values.run(target.whitenings[0].at(np.vstack([normal, -normal])).T)


def _spread(draws: Floats) -> float:
    """Return a normal's SD by its quantiles, as a ratio of draws may have long tails."""
    low, high = np.quantile(draws, [0.16, 0.84])
    return max(float(high - low) / 2, LEAST_SPREAD)


def distance_from_zero(draws: Floats) -> float:
    return float(np.median(draws)) / _spread(draws)


def _on_own_scales(spec: Specification, parameterization: Parameterization) -> set[int]:
    """Return the rows whose coordinates are other quantities. A variance's is its marker's loading, of either sign."""
    return set(spec.scaling.widths) if parameterization.own_scales else set()


def _hingeable_rows(spec: Specification, parameterization: Parameterization) -> frozenset[int]:
    """An SD that carries a factor's scale also carries its sign, so it must pass through zero."""
    in_funnels = [funnel.variance for funnel in parameterization.funnels]
    scales = parameterization.scale_rows.values()
    return signable_rows(spec).difference(scales, in_funnels, _on_own_scales(spec, parameterization))


def _guidable_sets(spec: Specification, parameterization: Parameterization) -> list[CovarianceSet]:
    """Return the sets whose covariances are all free, and whose SDs keep their signs."""
    on_own_scales = _on_own_scales(spec, parameterization)
    return [
        members
        for members in covariance_sets(spec.table)
        if all(row in spec.priors for row in members.cells.values())
        and on_own_scales.isdisjoint(lead_variances(spec.table, members).values())
    ]


def vanishing_sds(density: Density, mode: Whitening) -> set[int]:
    """Return the rows of the signed SDs that may well be zero."""
    is_near = np.abs(mode.centre) < VANISHING * mode.sds
    near = {row for row, flag in zip(density.spec.table.independent, is_near, strict=True) if flag}
    return near & density.parameterization.signed


def funnel_rows(density: Density, mode: Whitening) -> set[int]:
    """Return the variances that may well be zero, and whose variables have free correlations."""
    spec, parameterization = density.spec, density.parameterization
    sets = _guidable_sets(spec, parameterization)
    correlated = {row for members in sets for row in lead_variances(spec.table, members).values()}
    return correlated & vanishing_sds(density, mode) & _hingeable_rows(spec, parameterization)


def walls_in_reach(target: Target[Density]) -> list[int]:
    """If any item's residual variance may well be zero, return all those that are near it (`walls.py`)."""
    rows = walls_of(target.density.parts)
    if not rows:
        return []
    table, values, distances = target.density.spec.table, approximate_draws(target), {}
    for row in rows:
        is_binary = len(table.threshold_rows[table.parameters[row].target]) == 1
        distances[row] = distance_from_zero(np.sqrt(values[row])) / (HIDDEN_SPREAD if is_binary else 1.0)
    if min(distances.values()) > VANISHING:
        return []
    return [row for row in rows if distances[row] < NEAR_ZERO]


def near_boundaries(spec: Specification, parameterization: Parameterization, values: Floats) -> Parameterization:
    """Give a hinge to each variance near zero, and a guide to each correlation that has one or is near 1 or -1.

    The other SDs that could have had a hinge go on the log scale.
    """
    table, hingeable = spec.table, _hingeable_rows(spec, parameterization)
    on_logs = replace(parameterization, signed=parameterization.signed - hingeable, hinges={}, guides={})
    coordinates = coordinates_of(spec, replace(on_logs, least_margin=1e-12), values)
    is_defined = np.isfinite(coordinates).all(axis=0) & np.isfinite(values).all(axis=0)
    if is_defined.mean() < 0.5:
        return parameterization
    log_sds = dict(zip(table.independent, coordinates[:, is_defined], strict=True))
    in_units = {row: np.exp(log_sds[row]) for row in sorted(hingeable)}
    small_sds = {row: sds for row, sds in in_units.items() if distance_from_zero(sds) < NEAR_ZERO}
    guides: dict[int, Guide] = {}
    for members in _guidable_sets(spec, parameterization):
        leads = lead_variances(table, members)
        for (i, j), row in members.cells.items():
            correlations = table.correlation(row, values[:, is_defined])
            pair = leads.get(members.nodes[i]), leads.get(members.nodes[j])
            factors = [small_sds[lead] for lead in pair if lead in small_sds]
            if factors or _is_near_one(correlations):
                products = np.prod([correlations, *factors], axis=0)
                guides[row] = Guide(float(np.median(products)), LOGISTIC_WIDTH * _spread(products))
    return replace(on_logs, hinges={row: _spread(sds**2) for row, sds in small_sds.items()}, guides=guides)


def _is_near_one(correlations: Floats) -> bool:
    return distance_from_zero(1 - np.sign(np.median(correlations)) * correlations) < NEAR_ONE
