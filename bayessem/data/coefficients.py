"""The columns that `column()` names, which give a path's coefficient in each row. They may be constant."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import counted
from bayessem.data.sample import Cases
from bayessem.data.scales import scales_of
from bayessem.spec.building.products import dependents
from bayessem.spec.description.families import Outcomes
from bayessem.spec.description.units import Scales
from bayessem.syntax.moderation import columns_in
from bayessem.syntax.statements import Relation


def leave_out_unplaced(
    columns: dict[str, Floats], coefficients: Mapping[str, Floats], relations: Sequence[Relation]
) -> Iterator[str]:
    """Set to missing what depends on a missing coefficient, and yield a note on any values that this loses."""
    for relation, name, _ in columns_in(relations):
        target, absent = (relation.rhs if relation.op == "=~" else relation.lhs).name, np.isnan(coefficients[name])
        for other in sorted(columns.keys() & {target, *dependents(relations, [target])[target]}):
            if lost := int((absent & ~np.isnan(columns[other])).sum()):
                columns[other] = np.where(absent, np.nan, columns[other])
                yield f"Left out {counted(lost, 'value')} of {other}, where its coefficient '{name}' is missing."


def scales_with(groups: Sequence[Cases], outcomes: Outcomes, coefficients: Sequence[str]) -> Scales:
    """These columns come last, and may be collinear, so they get only a mean and an SD."""
    count = len(coefficients)
    if not count:
        return scales_of(groups, outcomes)
    others = [replace(cases, columns=cases.columns[:-count], values=cases.values[:, :-count]) for cases in groups]
    scales = scales_of(others, outcomes)
    columns = dict(zip(coefficients, np.vstack([cases.take(coefficients) for cases in groups]).T, strict=True))
    means = {name: float(np.mean(column)) for name, column in columns.items()}
    sds = {name: float(np.std(column)) for name, column in columns.items()}
    return replace(scales, means={**scales.means, **means}, sds={**scales.sds, **sds})
