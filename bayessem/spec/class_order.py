"""Puts the classes of every draw in one order, by the distance between their parameters."""

from collections.abc import Sequence

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import Orders, differing_rows, largest_first, reordered
from bayessem.spec.specification import Specification

ROUNDS = 5


def with_classes_like(spec: Specification, values: Floats, like: Floats | None) -> Floats:
    """Return (row, draw) values whose classes match those of `like`, or else each other, with the largest first."""
    table, sets = spec.table, spec.exchangeable
    if len(sets) == table.classes:
        return values
    profiles = _profiles(spec, values)
    guide = profiles[:1] if like is None else _profiles(spec, like)
    for _ in range(ROUNDS if like is None else 1):
        spreads = np.sqrt(guide.var(axis=0).mean(axis=0) + 0.01)
        orders = _nearest_orders(profiles / spreads, guide.mean(axis=0) / spreads, sets)
        guide = np.take_along_axis(profiles, orders[..., None], axis=1)
    if (orders != np.arange(table.classes)).any():
        values = completed(table, reordered(table, values, orders))
    return largest_first(table, sets, values) if like is None else values


def class_matching(spec: Specification, values: Floats, goal: Floats) -> Orders:
    """Return the one order that brings the classes of (row, draw) values nearest to a goal, in which NaN is unknown."""
    profiles, aims = _profiles(spec, values), _profiles(spec, goal[:, None])[0]
    is_known = ~np.isnan(aims).any(axis=0)
    profiles, aims = profiles[..., is_known], aims[:, is_known]
    spreads = np.sqrt(profiles.var(axis=0).mean(axis=0) + 0.01)
    order: Orders = _nearest_orders(profiles.mean(axis=0)[None] / spreads, aims / spreads, spec.exchangeable)[0]
    return order if is_known.any() else np.arange(spec.table.classes)


def _profiles(spec: Specification, values: Floats) -> Floats:
    """Return (draw, class, feature): what sets each class apart, whichever is the last. Far values are drawn in."""
    lines = differing_rows(spec.table)
    features = values[lines] / np.array([spec.unit(row) for row in lines[:, 0]])[:, None, None]
    kinds = np.array([spec.table.parameters[row].kind for row in lines[:, 0]])
    features[kinds == "variances"] = np.log(features[kinds == "variances"].clip(1e-6)) / 2
    features[kinds == "thresholds"] = np.tanh(features[kinds == "thresholds"])
    return (features - features.mean(axis=1, keepdims=True)).T


def _nearest_orders(profiles: Floats, reference: Floats, sets: Sequence[Sequence[int]]) -> Orders:
    costs = (reference**2).sum(axis=1)[:, None] - 2 * reference @ profiles.mT + (profiles**2).sum(axis=2)[:, None]
    allowed = np.zeros(costs.shape[1:], dtype=bool)
    for classes in sets:
        allowed[np.ix_(classes, classes)] = True
    return cheapest_orders(np.where(allowed, np.nan_to_num(costs), np.inf))


def cheapest_orders(costs: Floats) -> Orders:
    """Return for each draw's (place, candidate) costs the candidate that takes each place."""
    from scipy.optimize import linear_sum_assignment

    orders = costs.argmin(axis=2)
    for draw in np.flatnonzero((np.sort(orders, axis=1) != np.arange(costs.shape[1])).any(axis=1)):
        orders[draw] = linear_sum_assignment(costs[draw])[1]
    return orders
