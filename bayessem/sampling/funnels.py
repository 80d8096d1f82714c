"""A non-centred parameterization for a regression with hardly more cases than coefficients.

Its residual SD may be near zero, and the coefficients' posterior narrows with it, as in Neal's funnel.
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
    for number, cases in enumerate(
        sample.groups if not (table.has_levels or table.categories or table.classes) else ()
    ):
        block = table.blocks[number]
        for name in block.observed if isinstance(cases, Cases) and cases.n <= len(cases.columns) + SPARE_CASES else ():
            assert isinstance(cases, Cases)
            node = Node(number, name)
            paths = {row: path.source.name for row, path in table.paths_to[node]}
            rows, variance = (table.intercept_rows[node], *paths), table.variance_rows[node]
            plain = all(table.copies.get(row) == [row] and spec.priors[row].prior.support[0] == -np.inf for row in rows)
            if not plain or variance not in spec.priors or not set(paths.values()) <= set(cases.columns):
                continue
            data = with_constant(cases.take([*paths.values(), name]))
            data = data[~np.isnan(data).any(axis=1)]
            if not 0 < len(data) <= len(rows) + SPARE_CASES:
                continue
            # Coordinates in which the default priors are standard: the mean at the predictors' centres, and the slopes.
            to_rows = np.diag([spec.priors[row].unit for row in rows])
            to_rows[1:, 0] = -np.diag(to_rows)[1:] * [spec.scales.means.get(source, 0.0) for source in paths.values()]
            origin = np.eye(len(rows))[0] * spec.centres[node].value
            design = data[:, :-1] @ to_rows.T / spec.units[node]
            _, singular_values, directions = np.linalg.svd(design)
            rank = int((singular_values > 1e-9 * singular_values[0]).sum())
            directions[:rank] /= singular_values[:rank, None]
            fitted = np.linalg.lstsq(design, (data[:, -1] - origin[0]) / spec.units[node], rcond=1e-9)[0]
            yield Funnel(variance, rows, origin + fitted @ to_rows, directions @ to_rows, rank, rank == len(data))
