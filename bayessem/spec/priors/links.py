"""The unit of a slope on a link's scale.

A normal outcome's SD bounds its slopes. A logit or a log rate has no such bound, and the likelihood of its slope may
be flat on one side. Nor is the predictor's SD a guide: a rare dummy's is tiny, and a skewed predictor's is set by a few
rows in which the answer is certain anyway. So the unit is about one logit for a typical step of the predictor.
"""

from collections.abc import Mapping
from math import hypot

from bayessem.spec.description.families import LOGISTIC_VARIANCE
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import ORDINAL_UNIT, RowSummary

NORMAL_STEP = 0.6745  # a normal variable's typical step, in its SDs
LOGIT_UNIT = ORDINAL_UNIT * LOGISTIC_VARIANCE**0.5


def is_link(table: Table, node: Node) -> bool:
    """Whether this is a log SD, or a linear predictor of counts or categories, at any level."""
    if outcome := table.outcome_of.get(node.name):
        return outcome.traits.values != "real" or node.name not in outcome.main_predictors
    return node not in table.variance_rows


def step_of(table: Table, predictor: Node, rows: RowSummary, sds: Mapping[Node, float]) -> float:
    """Return a column's typical step or, if it has a part at each level, that part's share of it."""
    return rows.steps[predictor.name] * sds[predictor] / hypot(*(sds[part] for part in table.parts_of(predictor)))


def effect_of_a_step(table: Table, node: Node, sd: float) -> float | None:
    """Return the unit of an effect on a variable with this SD, or None if the variable's values bound its slopes."""
    outcome = table.outcome_of.get(node.name)
    if outcome and outcome.traits.values == "ordinal":
        return sd / LOGIT_UNIT
    if is_link(table, node):
        return min(sd, 1.0)
    if outcome and outcome.family == "censored":
        return sd
    indicators = [path.target for _, path in table.paths_from[node] if path.op == "=~"]
    if indicators and all(indicator.name in table.outcome_of for indicator in indicators):
        return NORMAL_STEP * sd
    return None
