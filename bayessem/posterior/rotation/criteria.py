"""What each rotation minimizes (Browne 2001). With l[i, j] the standardized loading of item i on factor j of m:

    geomin    sum over i of (product over j of (l[i, j]^2 + epsilon))^(1 / m)
    oblimin   sum over i, and over j != k, of l[i, j]^2 l[i, k]^2 / 4
    varimax   minus the sum of (l[i, j]^2 - its mean over i)^2 / 4
    target    sum of (l[i, j] - target[i, j])^2, where a target is given

Loadings are (draw, item, factor).
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.table import Rotation

type Criterion = Callable[[Floats], tuple[Floats, Floats]]  # each draw's value and its gradient

GEOMIN_EPSILON = 0.001


def _geomin(loadings: Floats) -> tuple[Floats, Floats]:
    squares, size = loadings * loadings + GEOMIN_EPSILON, loadings.shape[2]
    product = squares[..., 0].copy()
    for column in range(1, size):  # as NumPy is slow along a short axis
        product *= squares[..., column]
    means = np.exp(np.log(product) / size)
    return means.sum(axis=1), loadings / squares * (means * (2 / size))[..., None]


def _bifactor(loadings: Floats) -> tuple[Floats, Floats]:
    """Jennrich and Bentler's bi-geomin: the first factor is the general one, and is left out of the criterion."""
    value, gradient = _geomin(loadings[..., 1:])
    return value, np.pad(gradient, [(0, 0), (0, 0), (1, 0)])


def _oblimin(loadings: Floats) -> tuple[Floats, Floats]:
    squares = loadings * loadings
    others = squares @ (1 - np.eye(loadings.shape[2]))
    return (squares * others).sum(axis=(1, 2)) / 4, loadings * others


def _varimax(loadings: Floats) -> tuple[Floats, Floats]:
    deviations = loadings * loadings - (loadings * loadings).mean(axis=1, keepdims=True)
    return -(deviations * deviations).sum(axis=(1, 2)) / 4, -loadings * deviations


def _target(target: Floats, loadings: Floats) -> tuple[Floats, Floats]:
    errors = (loadings - np.nan_to_num(target)) * ~np.isnan(target)
    return (errors * errors).sum(axis=(1, 2)), 2 * errors


def target_of(rotation: Rotation, items: Sequence[str]) -> Floats:
    """Return the (item, factor) values to aim for, with NaN where any will do."""
    columns = [rotation.target.get(factor.name, {}) for factor in rotation.factors[0]]
    return np.array([[column.get(item, 0.0) for column in columns] for item in items], dtype=float)


def criterion_of(rotation: Rotation, items: Sequence[str]) -> Criterion:
    if rotation.criterion == "target":
        return partial(_target, target_of(rotation, items))
    return {"geomin": _geomin, "bifactor": _bifactor, "oblimin": _oblimin, "varimax": _varimax}[rotation.criterion]
