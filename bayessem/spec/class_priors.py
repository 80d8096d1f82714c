"""The default priors that latent classes need. All classes have the same, so that their labels stay arbitrary."""

from collections.abc import Mapping
from dataclasses import replace
from fractions import Fraction

from bayessem.spec.class_labels import differing_rows, rows_by_class
from bayessem.spec.default_priors import Assignment
from bayessem.spec.distributions import Prior
from bayessem.spec.linear import Linear, exact
from bayessem.spec.pilot import Pilot
from bayessem.spec.table import Table

LOGIT_SD = 1.0  # of each class's own log weight, so that two classes' log odds have an SD of 1.4
SLOPE_SD = 1.8  # likewise, for one SD of a predictor
THRESHOLD_SD = 1.4  # in residual SDs; an answer that is certain in a class leaves its threshold to this prior
VARIANCE_FLOOR = 0.01  # of the pooled residual variance; tied values would otherwise draw a class onto one point


def class_priors(table: Table, pilot: Pilot, defaults: Mapping[int, Assignment]) -> dict[int, Assignment]:
    found = _membership_priors(table, pilot)
    for row in (int(row) for row in differing_rows(table).ravel() if row in defaults):
        p, entry = table.parameters[row], defaults[row]
        outcome = table.outcome_at(p.target)
        if p.kind == "thresholds" and outcome and not table.paths_to[p.target]:
            found[row] = replace(
                entry, prior=Prior("normal", (0.0, THRESHOLD_SD * (outcome.traits.variance or 1) ** 0.5))
            )
        elif (
            p.kind == "variances" and p.target not in table.latents and (not outcome or outcome.traits.values == "real")
        ):
            pooled = max(pilot.values[row], 0.05 * pilot.sds[p.target] ** 2)
            found[row] = replace(entry, prior=Prior("inv_gamma", (1.0, VARIANCE_FLOOR * pooled), "var"))
    return found


def _membership_priors(table: Table, pilot: Pilot) -> dict[int, Assignment]:
    """Differences of independent normals, each given those before it. An intercept's is at the predictors' means."""
    lines = [line for line in rows_by_class(table).tolist() if table.parameters[line[0]].kind == "memberships"]
    slopes = [(line, pilot.observed[0].of([table.parameters[line[0]].rhs])) for line in lines[1:]]
    centring = [
        sum((table.forms[line[k]].times(exact(float(x.mean[0]))) for line, x in slopes), Linear())
        for k in range(table.classes)
    ]
    found = {}
    for line, x in ((lines[0], None), *slopes):
        unit, earlier = 1 / x.sds[0] if x else 1.0, [Linear()]
        for k, row in enumerate(line[:-1]):
            shift = Linear() if x else centring[k]
            if row in table.copies:
                sd = (SLOPE_SD if x else LOGIT_SD) * unit * (1 + 1 / len(earlier)) ** 0.5
                offset = sum(earlier, Linear()).times(Fraction(1, len(earlier))) - shift
                remarks = ["at the predictors' means"] * bool(shift.terms) + ["around the other classes' mean"] * (
                    k > 0
                )
                found[row] = Assignment(Prior("normal", (0.0, sd)), unit, offset, remark=", ".join(remarks))
                earlier.append(table.forms[row] + shift)
    return found
