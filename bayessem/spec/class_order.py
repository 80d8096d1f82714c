"""Puts the classes of every draw in one order, by the distance between their parameters."""

from collections.abc import Mapping, Sequence

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.classes.rows import Classifier, Orders, Rows
from bayessem.spec.description.functions import ON_ARRAYS
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import ClassFamily, like_families
from bayessem.spec.specification import Specification

ROUNDS = 5


def in_orders(spec: Specification, values: Floats, orders: Mapping[Classifier, Orders]) -> Floats:
    """Return (row, draw) values with their classes in these orders: the same array, if no class moves."""
    moving = {key: order for key, order in orders.items() if (order != np.arange(order.shape[1])).any()}
    return completed(spec.table, spec.class_rows.reordered(values, moving)) if moving else values


def with_classes_like(spec: Specification, values: Floats, like: Floats | None) -> Floats:
    """Return (row, draw) values whose classes match those of `like`, or else each other, with the largest first."""
    for families in _in_turn(spec):
        orders: dict[Classifier, Orders] = {}
        for family in families:
            profiles = _profiles(spec, family, values)
            guide = profiles[:1] if like is None else _profiles(spec, family, like)
            for _ in range(ROUNDS if like is None else 1):
                spreads = _spreads(guide)
                order = _nearest_orders(profiles / spreads, guide.mean(axis=0) / spreads, family.sets)
                guide = np.take_along_axis(profiles, order[..., None], axis=1)
            orders |= family.orders(order)
        values = in_orders(spec, values, orders)
    return largest_first(spec, values) if like is None else values


def class_matching(spec: Specification, values: Floats, goal: Floats) -> dict[Classifier, Orders]:
    """Return the orders that bring the classes of all (row, draw) values nearest to a goal, in which NaN is unknown."""
    orders: dict[Classifier, Orders] = {}
    for families in _in_turn(spec):
        so_far = in_orders(spec, values, orders)
        for family in families:
            profiles, aims = _profiles(spec, family, so_far), _profiles(spec, family, goal[:, None])[0]
            is_known = ~np.isnan(aims).any(axis=0)
            profiles, aims = profiles[..., is_known], aims[:, is_known]
            if is_known.any():
                spreads = _spreads(profiles)
                order = _nearest_orders(profiles.mean(axis=0)[None] / spreads, aims / spreads, family.sets)
                orders |= family.orders(order)
    return orders


def largest_first(spec: Specification, values: Floats) -> Floats:
    return in_orders(spec, values, orders_by_size(spec, values))


def orders_by_size(spec: Specification, values: Floats) -> dict[Classifier, Orders]:
    """Return, for all (row, draw) values, the one order that ranks each family's classes by its first member's shares.

    A later wave or group with like indicators follows the first one's profiles, so that a number keeps its meaning.
    """
    thinned, orders = values[:, :: max(values.shape[1] // 200, 1)], dict[Classifier, Orders]()
    alike = like_families(spec.class_rows, [family for family in spec.class_families if family.can_switch])
    shares = _shares(spec, [first for first, *_ in alike], thinned)

    def mean_profiles(family: ClassFamily) -> Floats:
        return np.asarray(_centred(_features(spec, spec.class_rows.lines[family.measured[0]], thinned)).mean(axis=0))

    for first, *later in alike:
        (order,) = _by_size(first, shares[first].mean(axis=0, keepdims=True))
        orders |= first.orders(order)
        for family in later:
            orders |= family.orders(
                _nearest_orders(mean_profiles(family)[None], mean_profiles(first)[order], family.sets)
            )
    return orders


def each_by_size(spec: Specification, values: Floats) -> Floats:
    """Return (row, draw) values in which every draw has its own largest classes first, whatever its labels were."""
    shares = _shares(spec, [family for family in spec.class_families if family.can_switch], values)
    orders = (family.orders(_by_size(family, its_shares)) for family, its_shares in shares.items())
    return in_orders(spec, values, {classifier: order for its in orders for classifier, order in its.items()})


def _by_size(family: ClassFamily, shares: Floats) -> Orders:
    orders = np.tile(np.arange(family.count), (len(shares), 1))
    for classes in map(np.array, family.sets):
        orders[:, classes] = classes[np.argsort(-shares[:, classes], kind="stable")]
    return orders


def _shares(spec: Specification, families: Sequence[ClassFamily], values: Floats) -> dict[ClassFamily, Floats]:
    """Return the (draw, class) shares of each family's first member."""
    table = spec.table
    names: dict[Classifier, list[str]] = {family.members[0]: [] for family in families}
    for name, share in table.shares.items():
        if not share.is_transition:
            names.get(Classifier(table.groups.index(share.group), *share.scope), []).append(name)
    with np.errstate(all="ignore"):
        wanted = [name for of_classes in names.values() for name in of_classes]
        by_name = table.evaluate_definitions(values.__getitem__, ON_ARRAYS, np.float64, wanted)
    return {family: np.column_stack([by_name[name] for name in names[family.members[0]]]) for family in families}


def _in_turn(spec: Specification) -> list[list[ClassFamily]]:
    """Return the families that can switch. One with no indicators is known by its children, which must come before."""
    families = [family for family in spec.class_families if family.can_switch]
    measured = [family for family in families if family.measured]
    return [measured, *([family] for family in reversed(families) if not family.measured)]


def _profiles(spec: Specification, family: ClassFamily, values: Floats) -> Floats:
    """Return (draw, class, feature): what sets each class apart, whichever is the last."""
    parents = () if family.measured else family.members
    effects = (spec.class_rows.effects[parent].in_each_class(values) for parent in parents)
    return _centred(np.concatenate([_features(spec, family.lines, values), *effects]))


def _features(spec: Specification, lines: Rows, values: Floats) -> Floats:
    """Return the lines' values in their units. Far ones are drawn in."""
    features = values[lines] / np.array([spec.unit(row) for row in lines[:, 0]])[:, None, None]
    kinds = np.array([spec.table.parameters[row].kind for row in lines[:, 0]], dtype=str)
    features[kinds == "variances"] = np.log(features[kinds == "variances"].clip(1e-6)) / 2
    features[kinds == "thresholds"] = np.tanh(features[kinds == "thresholds"])
    return np.asarray(features)


def _centred(features: Floats) -> Floats:
    return np.asarray(features - features.mean(axis=1, keepdims=True)).T


def _spreads(profiles: Floats) -> Floats:
    return np.asarray(np.sqrt(profiles.var(axis=0).mean(axis=0) + 0.01))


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
