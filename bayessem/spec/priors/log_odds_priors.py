"""The default priors of the classes' log odds.

Each class has an independent normal log weight, in each class of its parents, and a log odds is the difference of two
of these. So no class is special. A coefficient is a contrast a'w of the weights w, and two have the covariance
sd^2 a'b. Each gets its distribution given the earlier ones. An intercept's is at the predictors' medians.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from fractions import Fraction
from math import prod

import numpy as np

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import RowSummary, Scales
from bayessem.spec.priors.default_priors import Assignment
from bayessem.spec.priors.pilot import Pilot

LOGIT_SD = 1.0  # of each class's own log weight, so that two classes' log odds have an SD of 1.4
TRANSITION_SD = 1.75  # likewise in each class of a parent, since most cases often stay where they were
SLOPE_SD = 1.8  # likewise, for a typical step of a predictor


def log_odds_priors(table: Table, pilot: Pilot, scales: Scales) -> dict[int, Assignment]:
    priors: dict[int, Assignment] = {}
    for network in table.class_networks:
        for variable in network.variables:
            by_predictor = defaultdict(list)
            for term in (term for of_class in network.terms[variable.name] for term in of_class):
                by_predictor[term.predictor].append(term.row)
            intercepts = by_predictor.pop("", [])
            if not intercepts:  # it has one class
                continue
            summary = scales.rows_of(table, table.parameters[intercepts[0]].block)
            shifts = dict.fromkeys(intercepts, Linear())
            for rows in by_predictor.values():
                unit, centre = _unit_and_centre(table, pilot, summary, rows[0])
                priors |= _in_turn(table, dict.fromkeys(rows, Linear()), SLOPE_SD * unit, unit)
                slopes = {(table.class_of(row), table.parameters[row].given): table.forms[row] for row in rows}
                for row in intercepts:
                    shifts[row] += slopes.get((table.class_of(row), table.parameters[row].given), Linear()).times(
                        centre
                    )
            sd = max(TRANSITION_SD if variable.parents else LOGIT_SD, summary.class_log_odds / 2)
            priors |= _in_turn(table, shifts, sd, 1.0)
    return priors


def _unit_and_centre(table: Table, pilot: Pilot, summary: RowSummary, row: int) -> tuple[float, Fraction]:
    """Return the slope that is 1 for a typical step of its predictor, and that predictor's typical value."""
    path = table.parameters[row]
    name, moments = path.predictor, pilot.observed[path.block].of([path.predictor])
    if path.source in table.latents:
        return 1 / pilot.sds[path.source], Fraction(0)
    unit = max(1 / summary.steps.get(name, moments.sds[0]), summary.reach(path))
    return unit, exact(summary.medians.get(name, float(moments.mean[0])))


def _in_turn(table: Table, shifts: dict[int, Linear], sd: float, unit: float) -> dict[int, Assignment]:
    """Return the priors of the independent ones among these rows. Each is on the row plus its shift."""
    scopes = {frozenset(dict(table.parameters[row].given)) for row in shifts}
    largest = [scope for scope in scopes if not any(scope < other for other in scopes)]
    rows = [row for row in shifts if row in table.copies]
    covariance = np.array([[_covariance(table, a, b, largest) for b in rows] for a in rows])
    priors = {}
    for place, row in enumerate(rows):
        weights = np.linalg.solve(covariance[:place, :place], covariance[:place, place])
        variance = covariance[place, place] - weights @ covariance[:place, place]
        mean = Linear()
        for earlier, weight in zip(rows, weights.tolist(), strict=False):
            mean += (table.forms[earlier] + shifts[earlier]).times(Fraction(weight).limit_denominator(100_000))
        around = "given the earlier log odds" if any(scopes) else "around the other classes' mean"
        remarks = {"at the predictors' medians": bool(shifts[row].terms), around: bool(mean.terms)}
        remark = ", ".join(text for text, applies in remarks.items() if applies)
        priors[row] = Assignment(Prior("normal", (0.0, sd * variance**0.5)), unit, mean - shifts[row], remark=remark)
    return priors


def _covariance(table: Table, a: int, b: int, tables: Sequence[Collection[str]]) -> float:
    """Return a'b. The weights are sums over these `tables`, each of which crosses the classes of some parents."""
    first, second = (dict(table.parameters[row].given) for row in (a, b))

    def of_parent(parent: str) -> int:
        """A contrast takes a parent's last class, or else a class less the last."""
        if parent in first and parent in second:
            return 1 + (first[parent] == second[parent])
        return -1 if parent in first or parent in second else 1

    shared = sum(prod(map(of_parent, parents)) for parents in tables if {*first, *second}.issubset(parents))
    return (1 + (table.class_of(a) == table.class_of(b))) * shared / len(tables)
