"""A non-centred parameterization for a regression with hardly more cases than coefficients.

Its residual SD s may be near zero, and the coefficients' posterior narrows with it, as in Neal's (2003) funnel. Given
s, they are about Normal(b, s^2 (X'X)^-1) for the least-squares estimate b. With X = U D V', they are sampled as x in

    coefficients = b + s V D^-1 x.

In a direction that X does not determine, x is in the prior's units instead.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample, with_constant
from bayessem.spec.description.table import Node
from bayessem.spec.specification import Specification

SPARE_CASES = 3


@dataclass(frozen=True, slots=True)
class Funnel:
    """The coefficients, `rows` of the table, are `centre + x @ basis`. The first `rank` of x are in residual SDs."""

    variance: int
    rows: tuple[int, ...]
    centre: Floats
    basis: Floats
    rank: int
    fits_exactly: bool  # if not, the likelihood keeps the SD from zero


def funnels_of(spec: Specification, sample: Sample) -> Iterator[Funnel]:
    table = spec.table
    if table.has_levels or table.categories or table.classes:
        return
    for number, cases in enumerate(sample.groups):
        if isinstance(cases, Cases) and cases.n <= len(cases.columns) + SPARE_CASES:
            yield from filter(
                None, (_funnel(spec, Node(number, name), cases) for name in table.blocks[number].observed)
            )


def _funnel(spec: Specification, outcome: Node, cases: Cases) -> Funnel | None:
    """Return that of a regression on observed predictors, whose coefficients have no equality and no bound."""
    table = spec.table
    predictors = {row: path.source.name for row, path in table.paths_to[outcome]}
    rows, variance = (table.intercept_rows[outcome], *predictors), table.variance_rows[outcome]
    are_plain = all(table.copies.get(row) == [row] and spec.priors[row].prior.support[0] == -np.inf for row in rows)
    if not are_plain or variance not in spec.priors or not set(predictors.values()) <= set(cases.columns):
        return None
    data = with_constant(cases.take([*predictors.values(), outcome.name]))
    data = data[~np.isnan(data).any(axis=1)]
    if not 0 < len(data) <= len(rows) + SPARE_CASES:
        return None
    # Coordinates in which the default priors are standard: the mean at the predictors' centres, and the slopes.
    to_rows = np.diag([spec.priors[row].unit for row in rows])
    to_rows[1:, 0] = -np.diag(to_rows)[1:] * [spec.scales.means.get(name, 0.0) for name in predictors.values()]
    centre, unit = spec.centres[outcome].value, spec.units[outcome]
    design = data[:, :-1] @ to_rows.T / unit
    _, singular_values, directions = np.linalg.svd(design)
    rank = int((singular_values > 1e-9 * singular_values[0]).sum())
    directions[:rank] /= singular_values[:rank, None]
    estimate, *_ = np.linalg.lstsq(design, (data[:, -1] - centre) / unit, rcond=1e-9)
    coefficients = estimate @ to_rows
    coefficients[0] += centre
    return Funnel(variance, rows, coefficients, directions @ to_rows, rank, fits_exactly=rank == len(data))
