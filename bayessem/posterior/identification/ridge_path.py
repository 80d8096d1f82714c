"""A path through the parameter space: along a ridge, or else along the posterior's regression on one quantity."""

from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.interface import Likelihood
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.bounds import IdentifiedSet
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import as_array, typical_moments

STEPS = 41


@dataclass(frozen=True, slots=True)
class Walk:
    """`values` is (parameter, step). Each step's log-likelihood and covariances are computed afresh from its values."""

    is_ridge: bool
    values: Floats
    log_likelihoods: Floats
    covariances: list[Floats]  # (step, variable, variable) for each block; ordinal variables are standardized


def walk_of(
    posterior: Posterior,
    likelihood: Likelihood,
    null_space: NullSpace,
    identified_set: IdentifiedSet,
    pair: tuple[str, str],
) -> Walk:
    table = posterior.spec.table
    unidentified = [expression for expression in map(table.expression, pair) if not null_space.determines(expression)]
    first = unidentified[0] if unidentified else table.expression(pair[0])
    draws = posterior.evaluate(first).ravel()
    if unidentified:
        low, high = np.clip(np.nanquantile(draws, [0.002, 0.998]), *identified_set.ends([first])[0])
        values = identified_set.walk(first, np.linspace(low, high, STEPS if low < high else 1))
    else:
        defined = np.isfinite(draws)
        scores = (draws[defined] - draws[defined].mean()) / (draws[defined].std() or 1.0)
        slopes = posterior.values.reshape(len(posterior.values), -1)[:, defined] @ scores / len(scores)
        values = identified_set.best[:, None] + np.outer(slopes, np.linspace(-4, 4, STEPS))
        values = values[:, (values[list(table.variance_rows.values())] >= 0).all(axis=0)]
    totals = likelihood.totals(values)
    is_valid = np.isfinite(totals)
    return Walk(bool(unidentified), values[:, is_valid], totals[is_valid], _covariances(table, values[:, is_valid]))


def _covariances(table: Table, values: Floats) -> list[Floats]:
    """An ordinal variable's unit, at every level, is its SD at the lowest."""
    implied, shape = typical_moments(table, list(values)), values.shape[1:]
    variances: dict[Node, Floats] = {}
    for node in table.threshold_rows:
        variances |= dict.fromkeys(table.parts_of(node), implied[node.block].cov[node.name][node.name])
    covariances = []
    for number, block in enumerate(table.blocks):
        cov = as_array(implied[number].cov_rows(block.observed), shape)
        sds = np.sqrt(as_array([[variances.get(Node(number, name), 1.0) for name in block.observed]], shape))
        covariances.append(cov / sds / sds.mT)
    return covariances
