"""The default priors of the classes' log odds.

Each class has an independent normal log weight, in each class of its parents, and a log odds is the difference of two
of these. So no class is special. A coefficient is a contrast a'w of the weights w, and two have the covariance
sd^2 a'b. Each gets its distribution given the earlier ones. An intercept's is at the predictors' medians,
and a slope's at the medians of the predictors that multiply it.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from itertools import product
from math import hypot, prod
from typing import NamedTuple

import numpy as np

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.products import multipliers_of
from bayessem.spec.description.reflections import reflections
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import RowSummary, Scales
from bayessem.spec.priors.centres import has_mean_from_causes, shifting_slopes
from bayessem.spec.priors.default_priors import Assignment
from bayessem.spec.priors.pilot import Pilot

LOGIT_SD = 1.0  # of each class's own log weight, so that two classes' log odds have an SD of 1.4
TRANSITION_SD = 1.75  # likewise in each class of a parent, since most cases often stay where they were
SLOPE_SD = 1.8  # likewise, for a typical step of a predictor


class _Location(NamedTuple):
    """Where a predictor lies."""

    unit: float  # the slope that is 1 for a typical step of it
    centre: Fraction  # its typical value
    distance: float = 0.0  # by which that may be off, so that the intercept's prior must be wider


def log_odds_priors(table: Table, pilot: Pilot, scales: Scales) -> dict[int, Assignment]:
    priors: dict[int, Assignment] = {}
    shifted = shifting_slopes(table).keys()
    for network in table.class_networks:
        for variable in network.variables:
            by_predictor = defaultdict(list)
            for term in (term for of_class in network.terms[variable.name] for term in of_class):
                by_predictor[term.predictor].append(term.row)
            intercepts = by_predictor.pop("", [])
            if not intercepts:  # it has one class
                continue
            summary = scales.rows_of(table, table.parameters[intercepts[0]].block)
            sd = max(TRANSITION_SD if variable.parents else LOGIT_SD, summary.class_log_odds / 2)
            location_of = partial(_location_of, table, pilot, summary)
            slopes = [row for rows in by_predictor.values() for row in rows]
            for rows in by_predictor.values():
                path = table.parameters[rows[0]]
                locations = list(map(location_of, _parts_of(table, path)))
                unit = max(prod(location.unit for location in locations), summary.reach(path))
                priors |= _in_turn(table, _shifts(table, rows, slopes, location_of), SLOPE_SD * unit, unit)
                sd = hypot(sd, *(SLOPE_SD * location.unit * location.distance for location in locations))
            of_intercepts = _in_turn(table, _shifts(table, intercepts, slopes, location_of), sd, 1.0)
            is_centred = not shifted.isdisjoint(intercepts)
            priors |= {row: replace(assignment, centred=is_centred) for row, assignment in of_intercepts.items()}
    return priors


def _parts_of(table: Table, term: Parameter) -> list[Node]:
    """Return what a coefficient multiplies. A column of products stands for itself unless the model has its parts."""
    if not term.predictor:
        return []
    parts = table.multiplicands(term.source) if term.predictor in table.products else []
    return parts if parts and all(part in table.paths_to for part in parts) else [term.source]


def _location_of(table: Table, pilot: Pilot, summary: RowSummary, node: Node) -> _Location:
    """An unobserved predictor has a centre only if the data fix its mean and its sign, as a growth factor's.

    A mean that its causes give it depends on their slopes, so the intercept's origin shift allows for that one.
    """
    if has_mean_from_causes(table, node):
        return _Location(1 / pilot.sds[node], Fraction(0))
    outcome = table.outcome_of.get(node.name)
    if node in table.latents or (outcome and outcome.traits.is_latent_normal):
        has_own_mean = table.intercept_rows.get(node) in table.free
        is_centred = has_own_mean and not any(node in reflection for reflection in reflections(table))
        unit, mean = 1 / pilot.sds[node], float(pilot.means[node])
        return _Location(unit, exact(mean)) if is_centred else _Location(unit, Fraction(0), abs(mean))
    column, moments = table.observed_values.get(node.name, node.name), pilot.observed[node.block].of([node.name])
    step, median = summary.steps.get(column, moments.sds[0]), summary.medians.get(column, float(moments.mean[0]))
    return _Location(1 / step, exact(median))


def _shifts(
    table: Table, rows: Sequence[int], slopes: Sequence[int], location_of: Callable[[Node], _Location]
) -> dict[int, Linear]:
    """Return what the terms of higher order add to each of these rows, where their other parts are at the centres."""
    shifts = dict.fromkeys(rows, Linear())
    for row, slope in product(rows, slopes):
        term, higher = table.parameters[row], table.parameters[slope]
        is_tied = not table.forms[slope].terms.keys().isdisjoint(rows)
        if (table.class_of(row), term.given) == (table.class_of(slope), higher.given) and not is_tied:
            names = [[part.name for part in _parts_of(table, each)] for each in (term, higher)]
            for others in multipliers_of(*names) if not term.predictor or term.block == higher.block else ():
                centres = (location_of(Node(higher.block, name)).centre for name in others)
                shifts[row] += table.forms[slope].times(prod(centres, start=Fraction(1)))
    return shifts


def _in_turn(table: Table, shifts: dict[int, Linear], sd: float, unit: float) -> dict[int, Assignment]:
    """Return the priors of the independent ones among these rows. Each is on the row plus its shift."""
    scopes = {frozenset(dict(table.parameters[row].given)) for row in shifts}
    largest = [scope for scope in scopes if not any(scope < other for other in scopes)]
    rows = [row for row in shifts if row in table.copies]
    fixed = _fixed_intercepts(table, shifts) if [len(scope) for scope in largest] == [1] else {}
    shifts = {row: shift + Linear.number(fixed.get(table.class_of(row), 0)) for row, shift in shifts.items()}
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
        remarks["with the fixed intercept added"] = bool(fixed.get(table.class_of(row)))
        remark = ", ".join(text for text, applies in remarks.items() if applies)
        priors[row] = Assignment(Prior("normal", (0.0, sd * variance**0.5)), unit, mean - shifts[row], remark=remark)
    return priors


def _fixed_intercepts(table: Table, rows: Iterable[int]) -> dict[int, float]:
    """Return them by class. One of -15 bars a move from the parent's last class, and from no other."""
    intercepts = (row for row in rows if table.parameters[row].op == "~1" and row in table.constants)
    return {table.class_of(row): float(table.constants[row]) for row in intercepts}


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
