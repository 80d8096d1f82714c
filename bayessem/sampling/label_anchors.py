"""Keeps each class under the label that it has at the mode, without changing the posterior of the classes.

Where two classes can come near each other, a chain swaps their labels, and the whitening then no longer fits. So the
density is multiplied by the chance of the present labels under a rule that hands them out in turn. With f_j the
parameters of class j, and m_k those of class k at the mode, label k goes to one of the classes that are left:

    chance = product over k of exp(a_kk) / sum over j >= k of exp(a_kj),    where a_kj = -s_k |f_j - m_k|^2.

These chances add up to 1 over all orders of the classes, and the posterior is the same in each order. So whatever does
not depend on the labels keeps its distribution, and the draws are relabelled afterwards as ever. Each family
of class variables has a chance of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.program import softplus
from bayessem.spec.priors.class_labels import ClassFamily
from bayessem.spec.specification import Specification

FAR_APART = 30.0  # in posterior SDs: no chain swaps such classes
LOG_ODDS = 10.0  # at the mode, for a label's own class against the nearest other
STEEPEST = 1.5  # those log odds for each SD between the two, so that they need no shorter steps than the posterior


@dataclass(frozen=True, slots=True, eq=False)
class FamilyAnchors:
    """`lines` has the (parameter, class) rows of the table, and `sds` the parameters' units.

    `centres` are the (class, parameter) m, and `steepness` the s. Labels are handed out within each of the `sets`.
    """

    lines: Sequence[Sequence[int]]
    sds: Sequence[float]
    centres: Sequence[Sequence[float]]
    steepness: Sequence[float]
    sets: Sequence[Sequence[int]]

    def log_chance(self, values: Sequence[Any]) -> Any:
        """In any arithmetic. The term |m_k|^2 is the same for all j, and so left out."""
        features = _features(values, self.lines, self.sds)
        lengths = [sum(feature * feature for feature in of_class) for of_class in features]

        def affinity(label: int, number: int) -> Any:
            product = sum(f * (2 * m) for f, m in zip(features[number], self.centres[label], strict=True))
            return self.steepness[label] * (product - lengths[number])

        total = 0.0
        for classes in self.sets:
            for place, label in enumerate(classes[:-1]):
                affinities = [affinity(label, number) for number in classes[place:]]
                total += affinities[0] - reduce(lambda log_sum, term: log_sum + softplus(term - log_sum), affinities)
        return total


@dataclass(frozen=True, slots=True, eq=False)
class LabelAnchors:
    families: Sequence[FamilyAnchors]

    def log_chance(self, values: Sequence[Any]) -> Any:
        return sum(family.log_chance(values) for family in self.families)


def _features(values: Sequence[Any] | Floats, lines: Sequence[Sequence[int]], sds: Sequence[float]) -> list[list[Any]]:
    """Return the (class, parameter) f. They are measured from the classes' mean, as some are from the last class."""
    means = [sum(values[row] for row in line) * (1 / len(line)) for line in lines]
    return [
        [(values[row] - mean) * (1 / sd) for row, mean, sd in zip(rows, means, sds, strict=True)]
        for rows in zip(*lines, strict=True)
    ]


def anchors_at(spec: Specification, mode: Floats, moves: Floats) -> LabelAnchors | None:
    """Return None if no labels could be swapped. The (row, direction) `moves` span the values' posterior SDs."""
    anchors = (_of_family(spec, family, mode, moves) for family in spec.class_families if family.can_switch)
    families = [family for family in anchors if family]
    return LabelAnchors(families) if families else None


def _of_family(spec: Specification, family: ClassFamily, mode: Floats, moves: Floats) -> FamilyAnchors | None:
    lines, sets = family.lines, [list(classes) for classes in family.sets if len(classes) > 1]
    if not len(lines):
        return None
    sds = np.sqrt(np.square(_features(moves, lines.tolist(), [1.0] * len(lines))).sum(axis=2).mean(axis=0))
    lines, sds = lines[sds > 0].tolist(), sds[sds > 0].tolist()
    if not lines:
        return None
    centres = np.array(_features(mode, lines, sds))
    order, nearest = np.arange(len(centres)), np.full(len(centres), np.inf)
    for classes in sets:
        order[classes] = np.roll(classes, 1)
        for place, label in enumerate(classes[:-1]):
            nearest[label] = np.linalg.norm(centres[classes[place + 1 :]] - centres[label], axis=1).min()
    # A factor's origin moves with the last class. Unless the classes share its loadings, that changes f itself.
    moved = spec.class_rows.reordered(mode[:, None], family.orders(order))[:, 0]
    follow_their_classes = np.allclose(_features(moved, lines, sds), centres[order], atol=1e-6)
    if nearest.min() > FAR_APART or not follow_their_classes:
        return None
    nearest = nearest.clip(1.0)
    steepness = np.minimum(LOG_ODDS / nearest**2, STEEPEST / nearest)
    return FamilyAnchors(lines, sds, centres.tolist(), steepness.tolist(), sets)
