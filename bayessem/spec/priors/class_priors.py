"""The default priors that latent classes need. All classes have the same, so that their labels stay arbitrary."""

import math
from collections.abc import Mapping
from dataclasses import replace

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.default_priors import WIDTH, Assignment
from bayessem.spec.priors.log_odds_priors import log_odds_priors
from bayessem.spec.priors.pilot import Pilot

THRESHOLD_SD = 1.4  # in residual SDs; an answer that is certain in a class leaves its threshold to this prior
RANDOM_LOG_ODDS_SD = 4.0  # as for a logit outcome's random intercept, since a person's visits seldom change class
VARIANCE_FLOOR = 0.01  # of the pooled residual variance, unless a class is tighter


def class_priors(
    table: Table, pilot: Pilot, scales: Scales, defaults: Mapping[int, Assignment]
) -> dict[int, Assignment]:
    """Return the priors of the log odds, and of the thresholds and residual variances that differ by class."""
    priors = log_odds_priors(table, pilot, scales)
    random = table.random_log_odds
    for row in (row for node, row in table.variance_rows.items() if node.name in random and row in defaults):
        priors[row] = replace(defaults[row], prior=replace(defaults[row].prior, arguments=(0.0, RANDOM_LOG_ODDS_SD)))
    for row in filter(table.varies_with, defaults):
        p, outcome = table.parameters[row], table.outcome_at(table.parameters[row].target)
        is_of_rows = p.target not in table.latents and not table.below(p.target)  # a random effect may well vanish
        is_continuous = is_of_rows and (not outcome or outcome.traits.values == "real")
        if p.kind == "thresholds" and outcome:
            # Predictors, such as a trait, add to the SD of an item's latent response. The usual prior counts in that.
            residual_sd, usual = (outcome.traits.variance or 1) ** 0.5, defaults[row].prior.arguments[-1] / WIDTH
            sd = THRESHOLD_SD * (usual if table.paths_to[p.target] else residual_sd)
            priors[row] = replace(defaults[row], prior=Prior("normal", (0.0, sd)))
        elif p.kind == "variances" and is_continuous:
            pooled = max(pilot.values[row], 0.05 * pilot.sds[p.target] ** 2)
            tied = [table.parameters[other] for other in table.equal_to(row)]
            tightest = min(min(scales.rows_of(table, q.block).class_sds.get(q.lhs, [math.inf])) for q in tied) ** 2
            priors[row] = replace(defaults[row], prior=_variance_prior(pooled, max(tightest, 1e-16 * pooled)))
    return priors


def _variance_prior(pooled: float, tightest: float) -> Prior:
    """Return an inverse gamma that vanishes at 0, so that tied values cannot draw a class onto one point.

    Its scale lies well below the tightest class's variance, and its shape leaves a fixed share above the pooled one.
    """
    floor = min(VARIANCE_FLOOR * pooled, tightest / 4)
    shape = round(math.log(VARIANCE_FLOOR) / math.log(floor / pooled), 2)
    return Prior("inv_gamma", (shape, floor), "var")
