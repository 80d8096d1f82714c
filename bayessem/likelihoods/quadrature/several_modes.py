"""Rules for one or two dimensions, where a unit's posterior may have several modes, as a square gives it.

A finer rule around the same mode would miss the others too. So the errors are measured against two references: a wide
grid around the mode that the data give, and a fine one around the centre that the latent values' own equations give.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.quadrature.rules import Rule, Units, gauss_hermite, grid

_WIDE = {1: (0.25, 12.0), 2: (0.55, 8.0)}  # by dimensions: the spacing and the radius of the adaptive grid


class BlockRules(NamedTuple):
    """The units in the order of their difficulty, and a rule for each block of them."""

    order: Units
    rules: list[Rule]


def _candidates(dimensions: int) -> list[Rule]:
    """Return the rules from the cheapest to the finest grid."""
    if dimensions == 1:
        counts, grids = [5, 7, 11, 21], [(0.55, 5.6), (0.35, 6.0), (0.2, 7.0), (0.1, 8.0), (0.05, 8.0)]
    else:
        counts, grids = [5, 7, 11], [(0.5, 5.1), (0.3, 6.0), (0.2, 6.0)]
    adaptive = [*(gauss_hermite(dimensions, count) for count in counts), grid(dimensions, *_WIDE[dimensions])]
    return sorted([*adaptive, *(grid(dimensions, spacing, radius, False) for spacing, radius in grids)], key=len)


def cheapest_rules(dimensions: int, terms_under: Callable[[Rule], Floats], tolerance: float, width: int) -> BlockRules:
    """Give each `width` units the cheapest rule that suits them. `terms_under` gives (probe, unit) log-likelihoods."""
    candidates = _candidates(dimensions)
    terms = [terms_under(rule) for rule in candidates]
    adaptive, fine = terms[max(k for k, rule in enumerate(candidates) if rule.is_adaptive)], terms[-1]
    # The fine grid is right where a shift changes it little, unless an outlier's mass lies beyond its edge.
    with np.errstate(invalid="ignore"):
        excess, change = fine - adaptive, np.abs(fine - terms_under(candidates[-1].shifted))
        is_right = (excess > 2 * change) | ((-excess > 20 * change) & (-excess < 0.05))
        errors = np.nan_to_num(np.abs(terms - np.where(is_right, fine, adaptive))).max(axis=1)
    order = np.argsort(errors.clip(tolerance).argmin(axis=0), kind="stable")
    worst = np.maximum.reduceat(errors[:, order], np.arange(0, len(order), width), axis=1)
    best = worst.clip(tolerance).argmin(axis=0)
    return BlockRules(order, [candidates[k] for k in best])


def finer(rule: Rule, steps: int) -> Rule:
    """Return a grid with the same centre. Two steps double its nodes, or turn a Gauss-Hermite rule to the wide grid."""
    if not steps:
        return rule
    spacing, radius = _WIDE[rule.dimensions]
    if not rule.is_adaptive:
        radius = float(np.abs(rule.points).max()) + 0.25 * steps
    growth = 2 ** (0.5 / rule.dimensions)
    coarsest = rule.spacing or spacing * growth**2
    return grid(rule.dimensions, coarsest / growth**steps, radius, rule.is_adaptive)
