"""The moments that a design with random slopes offers: those of `coefficients.py`, beside the usual ones."""

from collections.abc import Sequence
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.identification.coefficients import coefficients_of, first_blocks, name_of
from bayessem.identification.moments import Moment, observable_moments
from bayessem.spec.description.table import Node, Table


def moments_with_slopes(table: Table, sample: Sample | None) -> list[Moment]:
    moments = observable_moments(table, sample)
    for number in first_blocks(table):
        coefficients, block = coefficients_of(table, number), table.blocks[number]
        outcomes = [name for name, key in coefficients if key is None]
        # All covariances within clusters move with the same few slopes, so one for each slope stands for the others.
        spreads = [key for key in coefficients if key[1] in block.observed]
        by_slope = ([key for key in spreads if p.slope in coefficients[key]] for _, p in table.slopes)
        leads = list(dict.fromkeys(min(own, key=lambda key: len(coefficients[key])) for own in by_slope if own))
        main = [name_of(*key) for key in coefficients if key in leads or key not in spreads]
        rest = [name_of(*key) for key in spreads if key not in leads]
        for upper in range(number + 1, number + table.depth):
            others = [name for name in table.blocks[upper].observed if name not in outcomes]
            pairs = [*combinations_with_replacement(main, 2), *product(main, others)]
            pairs += product(rest, [name_of(*key) for key in leads])
            moments = [
                m
                for m in moments
                if m.node.block != upper or m.kind == "mean" or {m.node.name, m.other}.isdisjoint(outcomes)
            ]
            moments += [Moment("covariance", Node(upper, first), second) for first, second in pairs]
            moments += [
                Moment("slope", Node(upper, name), design=((key, 1.0),))
                for name, key in product([*main, *rest], table.blocks[upper].covariates)
            ]
        if sample:
            moments = _merged(moments, table, number, outcomes, sample)
    return moments


def _merged(moments: list[Moment], table: Table, number: int, outcomes: Sequence[str], sample: Sample) -> list[Moment]:
    """Replace the covariances that the design does not tell apart by those sums of them that it shows."""
    cases, predictors = sample.cases[table.group_of(number)].at_level(2), {p.source.name for _, p in table.slopes}
    if not (keys := [name for name in table.blocks[number].covariates if name in predictors]):
        return moments
    weights = {same: _between_rows(cases.take(keys), cases.codes, same) for same in {True, len(outcomes) == 1}}
    for first, second in combinations_with_replacement(outcomes, 2):
        if lines := weights[first == second]:
            parts = [
                Moment("covariance", Node(number + 1, name_of(first, a)), name_of(second, b))
                for a, b in product([None, *keys], repeat=2)
            ]
            parts.append(Moment("covariance", Node(number, second), first))
            ends = [(m.node.block, {m.node.name, m.other}) for m in parts]
            moments = [
                m for m in moments if (m.node.block, {m.node.name, m.other}) not in ends or m.kind != "covariance"
            ]
            moments += [parts[0]._replace(plus=tuple(zip(line[1:], parts[1:], strict=True))) for line in lines]
    return moments


def _between_rows(design: Floats, codes: NDArray[np.intp], is_symmetric: bool) -> list[list[float]]:
    """Return weights on the coefficients' covariances and on the residuals', for the covariances between rows.

    Return none if these tell them all apart. They do not, for one, with a slope of time and only two occasions.
    """
    from scipy.linalg import qr

    order = np.argsort(codes, kind="stable")
    pairs = [(order[: len(order) - lag], order[lag:]) for lag in range(3)]
    first, second = (np.concatenate([p[side] for p in pairs] + [p[1 - side] for p in pairs[1:]]) for side in (0, 1))
    first, second = (own[codes[first] == codes[second]] for own in (first, second))

    def weights(columns: Any, chosen: Any) -> Any:
        left, right = (np.column_stack([np.ones(len(first)), columns[own]])[chosen] for own in (first, second))
        return left[:, :, None] * right[:, None], (first == second)[chosen]

    products, same = weights((design - design.mean(axis=0)) / np.ptp(design, axis=0).clip(1e-300), slice(None))
    if is_symmetric:
        products = (products + products.mT)[:, *np.tril_indices(products.shape[1])]
    features = np.column_stack([products.reshape(len(same), -1), same])
    if (rank := int(np.linalg.matrix_rank(np.linalg.qr(features, mode="r"), rtol=1e-9))) == features.shape[1]:
        return []
    products, same = weights(design, qr(features.T, mode="r", pivoting=True)[1][:rank])
    return np.column_stack([products.reshape(rank, -1), same]).tolist()
