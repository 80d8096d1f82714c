"""The default priors that latent classes need. All classes have the same, so that their labels stay arbitrary."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import RowSummary
from bayessem.spec.priors.class_labels import differing_rows, rows_by_class
from bayessem.spec.priors.default_priors import Assignment
from bayessem.spec.priors.pilot import Pilot

LOGIT_SD = 1.0  # of each class's own log weight, so that two classes' log odds have an SD of 1.4
SLOPE_SD = 1.8  # likewise, for a typical step of a predictor
THRESHOLD_SD = 1.4  # in residual SDs; an answer that is certain in a class leaves its threshold to this prior
VARIANCE_FLOOR = 0.01  # of the pooled residual variance, unless a class is tighter


def class_priors(
    table: Table, pilot: Pilot, rows: RowSummary, defaults: Mapping[int, Assignment]
) -> dict[int, Assignment]:
    """Return the priors of membership, and of the thresholds and residual variances that differ by class."""
    priors = _membership_priors(table, pilot, rows)
    for row in differing_rows(table).ravel().tolist():
        if row not in defaults:
            continue
        p, outcome = table.parameters[row], table.outcome_at(table.parameters[row].target)
        is_continuous = p.target not in table.latents and (not outcome or outcome.traits.values == "real")
        if p.kind == "thresholds" and outcome and not table.paths_to[p.target]:
            residual_sd = (outcome.traits.variance or 1) ** 0.5
            priors[row] = replace(defaults[row], prior=Prior("normal", (0.0, THRESHOLD_SD * residual_sd)))
        elif p.kind == "variances" and is_continuous:
            pooled = max(pilot.values[row], 0.05 * pilot.sds[p.target] ** 2)
            tightest = min(rows.class_sds.get(p.lhs, [math.inf])) ** 2
            priors[row] = replace(defaults[row], prior=_variance_prior(pooled, max(tightest, 1e-16 * pooled)))
    return priors


def _variance_prior(pooled: float, tightest: float) -> Prior:
    """Return an inverse gamma that vanishes at 0, so that tied values cannot draw a class onto one point.

    Its scale lies well below the tightest class's variance, and its shape leaves a fixed share above the pooled one.
    """
    floor = min(VARIANCE_FLOOR * pooled, tightest / 4)
    shape = round(math.log(VARIANCE_FLOOR) / math.log(floor / pooled), 2)
    return Prior("inv_gamma", (shape, floor), "var")


def _membership_priors(table: Table, pilot: Pilot, rows: RowSummary) -> dict[int, Assignment]:
    """Differences of independent normals, each given those before it. An intercept's is at the predictors' medians."""
    intercepts, *slopes = (
        line for line in rows_by_class(table).tolist() if table.parameters[line[0]].kind == "memberships"
    )
    priors: dict[int, Assignment] = {}
    shifts = [Linear()] * table.classes
    for line in slopes:
        path = table.parameters[line[0]]
        moments = pilot.observed[0].of([path.rhs])
        unit = max(1 / rows.steps.get(path.rhs, moments.sds[0]), rows.reach(path))
        priors |= _around_each_other(table, line, SLOPE_SD * unit, unit, [Linear()] * table.classes)
        centre = exact(rows.medians.get(path.rhs, float(moments.mean[0])))
        shifts = [shift + table.forms[row].times(centre) for shift, row in zip(shifts, line, strict=True)]
    sd = max(LOGIT_SD, rows.class_log_odds / 2)
    return priors | _around_each_other(table, intercepts, sd, 1.0, shifts)


def _around_each_other(
    table: Table, line: Sequence[int], sd: float, unit: float, shifts: Sequence[Linear]
) -> dict[int, Assignment]:
    """Return the priors of one coefficient in each class but the last, whose value is 0."""
    priors, earlier = {}, [Linear()]
    for place, (row, shift) in enumerate(zip(line[:-1], shifts, strict=False)):
        if row in table.copies:
            prior = Prior("normal", (0.0, sd * (1 + 1 / len(earlier)) ** 0.5))
            offset = sum(earlier, Linear()).times(Fraction(1, len(earlier))) - shift
            remarks = {"at the predictors' medians": bool(shift.terms), "around the other classes' mean": place > 0}
            remark = ", ".join(text for text, applies in remarks.items() if applies)
            priors[row] = Assignment(prior, unit, offset, remark=remark)
            earlier.append(table.forms[row] + shift)
    return priors
