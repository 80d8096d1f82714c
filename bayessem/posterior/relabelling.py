"""Turns every draw to one orientation, where the posterior cannot tell a factor from its negative."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.class_order import with_classes_like
from bayessem.spec.description.reflections import Reflection, first_clear_sign, reflections, sign_changes
from bayessem.spec.specification import Specification


class Relabelled(NamedTuple):
    values: Floats
    turned: NDArray[np.bool_]
    orientations: list[dict[int, float]]  # weights on rows, whose sum is now positive in every draw


def relabelled(spec: Specification, values: Floats, like: Floats | None = None) -> Relabelled:
    """Return (row, ...) values in which each factor's first loading is positive on the whole, or as it is in `like`.

    A draw is judged by all of the factor's loadings together, so that a weak first indicator splits no mode in two.
    Only factors that the priors and inequalities treat alike both ways are turned, so a distribution stays as it was.
    The same goes for the order of the classes.
    """
    reflected = _turned(spec, spec.symmetries, values, like)
    flat = reflected.values.reshape(len(values), -1)
    ordered = with_classes_like(spec, flat, None if like is None else like.reshape(len(like), -1))
    if ordered is flat:
        return reflected
    ordered = ordered.reshape(values.shape)
    is_reordered = ~np.isclose(ordered, reflected.values).all(axis=0)
    return Relabelled(ordered, reflected.turned | is_reordered, reflected.orientations)


def facing(spec: Specification, values: Floats, like: Floats | None, held: Sequence[int] = ()) -> Relabelled:
    """Return values with the same likelihood, in which every factor points as it does in the draws `like`.

    The rows in `held` keep their signs.
    """
    return _turned(spec, reflections(spec.table, held), values, like)


def _turned(spec: Specification, generators: Sequence[Reflection], values: Floats, like: Floats | None) -> Relabelled:
    changes = sign_changes(spec.table, generators)
    values = values.copy() if changes else values
    turned = np.zeros(values.shape[1:], dtype=bool)
    orientations = []
    for rows, loadings in changes:
        units = np.array([spec.unit(row) for row in loadings])
        scaled = values[loadings].reshape(len(loadings), -1) / units[:, None]
        guide = scaled if like is None else like[loadings].reshape(len(loadings), -1) / units[:, None]
        direction = np.linalg.eigh(guide @ guide.T)[1][:, -1]
        direction *= first_clear_sign(direction) if like is None else np.copysign(1, direction @ guide.sum(axis=1))
        wrong = (direction @ scaled < 0).reshape(turned.shape)
        values[rows] *= np.where(wrong, -1.0, 1.0)
        turned |= wrong
        orientations.append(dict(zip(loadings, (direction / units).tolist(), strict=True)))
    return Relabelled(values, turned, orientations)
