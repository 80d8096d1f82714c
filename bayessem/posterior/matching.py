"""Gives a fit's classes and exploratory factors the numbers and signs that they have in known true values."""

from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.posterior.draws import Posterior
from bayessem.posterior.relabelling import facing
from bayessem.posterior.rotation.draws import factor_matching, rotated
from bayessem.spec.building.exploratory import factor_rows, turned
from bayessem.spec.class_order import class_matching, in_orders
from bayessem.spec.classes.rows import Classifier, Orders
from bayessem.spec.description.table import Rotation, Table
from bayessem.spec.description.values import completed
from bayessem.spec.specification import Specification


def at_rotation(spec: Specification, sample: Sample, truth: Floats) -> Floats:
    """Return true values as the fit's criterion rotates them, which is what the fit estimates.

    The factors keep their order and signs as far as the criterion allows. With a loading unknown, nothing is rotated.
    """
    table = spec.table
    blocks = [factor_rows(table, factors) for rotation in table.rotations for factors in rotation.factors]
    if not blocks or any(np.isnan(truth[rows]).any() for block in blocks for rows in (block.loadings, block.within)):
        return truth
    known = np.nan_to_num(truth)[:, None]
    at_optimum, result = rotated(spec, sample, known, like=known, is_posterior=False)[:, 0], truth.copy()
    for block in blocks:
        for rows in (block.outgoing, block.incoming, block.within):
            result[rows] = np.where(np.isnan(truth[rows]).any(axis=1, keepdims=True), np.nan, at_optimum[rows])
    return result


def facing_draws(spec: Specification, truth: Floats, draws: Floats | None) -> Floats:
    """Return true values whose confirmatory factors point as they do in the draws. Unknown ones stay NaN."""
    exploratory = (factor_rows(spec.table, rotation.factors[0]).loadings for rotation in spec.table.rotations)
    held = [int(row) for loadings in exploratory for row in loadings.flat]
    faced = facing(spec, np.nan_to_num(truth)[:, None], draws, held).values[:, 0]
    return np.where(np.isnan(truth), np.nan, faced)


def matched_to(posterior: Posterior, sample: Sample, truth: Floats) -> Posterior:
    """Return the posterior in the truth's labels. All draws get one order: an order for each would flatter the fit."""
    spec, table, some = posterior.spec, posterior.spec.table, posterior.thinned(500)
    truth = facing_draws(spec, truth, some)
    posterior = with_classes_in(posterior, class_matching(spec, some, truth))
    permutations = factor_matching(table, sample, some, np.nan_to_num(truth))
    for rotation, permutation in zip(table.rotations, permutations, strict=True):
        posterior = _transformed(posterior, partial(_permuted, table, rotation, permutation))
    return posterior


def with_classes_in(posterior: Posterior, orders: Mapping[Classifier, Orders]) -> Posterior:
    return _transformed(posterior, partial(in_orders, posterior.spec, orders=orders)) if orders else posterior


def _permuted(table: Table, rotation: Rotation, permutation: Floats, values: Floats) -> Floats:
    return turned(table, rotation, values, permutation[None])


def _transformed(posterior: Posterior, transform: Callable[[Floats], Floats]) -> Posterior:
    """Apply a transformation of (row, draw) values to all chains, and keep the fixed and equal rows exactly so."""

    def by_chain(values: Floats) -> Floats:
        return completed(posterior.spec.table, transform(values.reshape(len(values), -1))).reshape(values.shape)

    return posterior.mapped(by_chain)
