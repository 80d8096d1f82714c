"""Default priors on a composite's own scale, so that they do not depend on which indicator comes first.

Each weight is measured in its indicator's SD given the others. The vector of weights then has a uniform direction,
and its length is the scale of `factor_scales.py`, with the fixed weight in the place of a factor's residual SD.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.table import Node, Table
from bayessem.spec.priors.factor_scales import FactorScale

CLEAR_SIGN = 0.99  # the share of draws


def composite_scales(table: Table) -> Iterator[FactorScale]:
    """Yield the scales that one fixed weight sets, and nothing else restricts. Equal weights share a scale."""
    alike: dict[tuple[int | None, ...], list[Node]] = {}
    for node in table.latents:
        weights = table.paths_to[node]
        is_sum = all(p.composite == node.name and p.source not in table.latents for _, p in weights)
        free = tuple(table.forms[row].copied_row for row, _ in weights if row not in table.constants)
        if is_sum and free and len(free) == len(weights) - 1:
            alike.setdefault(free, []).append(node)
    for free, nodes in alike.items():
        fixed = [row for node in nodes for row, _ in table.paths_to[node] if row in table.constants]
        weights_rows = {row for node in nodes for row, _ in table.paths_to[node]} - {*fixed}
        effect_rows = {row for node in nodes for row, _ in table.paths_from[node]}
        leads = tuple(row for row in free if row is not None)
        if len(set(leads)) == len(free) and _stand_alone(table, weights_rows) and _stand_alone(table, effect_rows):
            yield FactorScale(tuple(nodes), fixed[0], None, leads, len(leads) + 1)


def _stand_alone(table: Table, rows: set[int]) -> bool:
    """Whether these rows are free, and tied to nothing but each other."""
    leads = {table.forms[row].copied_row for row in rows}
    users = {row for row, form in enumerate(table.forms) if not leads.isdisjoint(form.terms)}
    return bool(rows) and None not in leads and users == rows and all(map(rows.isdisjoint, table.wiggles))


def rows_to_turn(table: Table, scale: FactorScale) -> list[int]:
    """Return the paths into and out of a composite, which change sign together."""
    return [row for node in scale.factors for row, _ in (*table.paths_to[node], *table.paths_from[node])]


def with_steady_composites(table: Table, scales: Sequence[FactorScale], values: Floats) -> Floats:
    """Return (row, ...) draws in which no composite turns round from draw to draw.

    A first indicator that may as well have either sign cannot orient its composite. The strongest other one then does.
    """
    for scale in scales:
        if scale.is_composite(table):
            is_negative = values[scale.inputs[0]] < 0
            if 1 - CLEAR_SIGN < is_negative.mean() < CLEAR_SIGN:
                values = values.copy()
                values[rows_to_turn(table, scale)] *= np.where(is_negative, -1.0, 1.0)
    return values
