"""The sizes of random slopes and random variances, from a pilot estimate in which they do not vary."""

from dataclasses import replace

import numpy as np

from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.links import effect_of_a_step, step_of
from bayessem.spec.priors.pilot.estimate import Pilot

SLOPE_SPREAD = 0.15  # a random slope's typical SD, in standardized units
LOG_VARIANCE_UNIT, LOG_VARIANCE_SPREAD = 1.0, 0.5  # a large and a typical SD of a random log variance
LEAST_RESIDUAL = 0.02  # as a share of its variable's variance; the pilot estimate may be negative


def without_random_effects(table: Table) -> Table:
    """Return the same rows, with each slope and each variance alike in all clusters."""
    parameters = list(table.given_slopes.parameters)
    for row, variance in table.random_variances:
        means = [table.intercept_rows[part] for part in table.rv_parts(variance)]
        fixed = None
        if all(mean in table.constants for mean in means):
            fixed = (variance.fixed or 1.0) * float(np.exp(sum(table.constants[mean] for mean in means)))
        parameters[row] = replace(variance, fixed=fixed, multiplier=None)
    of_effects = [row for row, p in enumerate(parameters) if {p.source, p.target} & table.rv_nodes]
    alike = replace(table, parameters=tuple(parameters))
    return alike.with_zeros([row for row in of_effects if parameters[row].kind != "variances"])


def with_random_effects(table: Table, scales: Scales, pilot: Pilot) -> Pilot:
    pilot = _with_log_variances(table, pilot)
    for number in sorted({path.block for _, path in table.slopes}):  # a slope of level 1 may have one at level 2
        pilot = _with_slopes(table, scales, pilot, number)
    return pilot


def _with_log_variances(table: Table, pilot: Pilot) -> Pilot:
    """Centre each on the log of the pilot's variance, so that it follows its variable's unit."""
    values, means, units, sds = list(pilot.values), dict(pilot.means), dict(pilot.units), dict(pilot.sds)
    for row, variance in table.random_variances:
        total = pilot.sds[variance.target] ** 2
        residual = max(pilot.values[row], LEAST_RESIDUAL * total) if pilot.is_fitted else total / 2
        parts = table.rv_parts(variance)
        for part in parts:
            units[part], sds[part] = LOG_VARIANCE_UNIT, LOG_VARIANCE_SPREAD
            values[table.variance_rows[part]] = LOG_VARIANCE_SPREAD**2
        intercept = table.intercept_rows[parts[-1]]
        mean = table.constants.get(intercept, float(np.log(residual / (variance.fixed or 1.0))))
        values[intercept] = means[parts[-1]] = mean
    return replace(pilot, values=values, means=means, units=units, sds=sds)


def _with_slopes(table: Table, scales: Scales, pilot: Pilot, number: int) -> Pilot:
    """Size the random slopes of one block's paths.

    A random intercept is the value where the slope's predictor is 0, so it varies more, the further out that lies.
    """
    values, means, units, sds = list(pilot.values), dict(pilot.means), dict(pilot.units), dict(pilot.sds)
    descendants, summary = descendants_of(table.given_slopes), scales.rows_of(table, number)
    slope_units: dict[Node, float] = {}
    for row, path in table.slopes:
        if path.block != number:
            continue
        predictor_sd = _sd_given_others(table, pilot, path)
        predictor_mean = pilot.observed_mean(table.multiplied_parts(path))
        for outcome in {path.target, *descendants[path.target]}:
            for part in table.above(outcome):
                units[part] = float(np.hypot(units[part], pilot.units[outcome] * predictor_mean / predictor_sd))

        unit = max(pilot.units[path.target] / predictor_sd, abs(values[row]))
        effect = effect_of_a_step(table, path.target, pilot.units[path.target])
        if effect is not None and path.source.name in summary.steps:
            step = step_of(table, path.source, summary, pilot.sds)
            unit = max(effect / step * pilot.sds[path.source] / predictor_sd, summary.reach(path))
            values[row] = float(np.clip(values[row], -unit, unit))

        parts = table.rv_parts(path)
        slope_units |= {part: max(slope_units.get(part, 0.0), unit) for part in parts}
        if path.is_of_change:  # a drift of 0 is unstable, and so no centre for a prior or a start
            means[parts[-1]] = values[row]
        values[table.intercept_rows[parts[-1]]], values[row] = values[row], 0.0
    for node, unit in slope_units.items():
        units[node], sds[node] = unit, SLOPE_SPREAD * unit
        values[table.variance_rows[node]] = sds[node] ** 2
    return replace(pilot, values=values, means=means, units=units, sds=sds)


def _sd_given_others(table: Table, pilot: Pilot, path: Parameter) -> float:
    """Return the SD of a path's predictor, given its outcome's other predictors."""
    predictors = [other.source.name for _, other in table.given_slopes.paths_to[path.target]]
    moments, place = pilot.correlations[path.block].of(predictors), predictors.index(path.source.name)
    return float(pilot.sds[path.source] / moments.inflation_factors[place] ** 0.5)
