"""Importance sampling of the variables that act on the classes by a value that is not normal.

A value y is proposed with a probability q(y) that no parameter changes. Its weight is p(y | its causes) / q(y), where p
is written in any arithmetic, and may lack a constant factor.
"""

from collections.abc import Callable, Mapping
from math import pi
from typing import Any

import numpy as np
from scipy.special import gammaln

from bayessem.common.arrays import Floats
from bayessem.spec.description.families import ZERO, Outcome
from bayessem.spec.description.shapes import Discrete
from bayessem.spec.description.table import Functions, Node, Table
from bayessem.syntax.moderation import log_sd

_WITHOUT_DATA = np.array([0.0, 1.0, 5.0])  # values that stand in for the recorded ones


def proposed_outcome(outcome: Outcome, column: Floats | None, uniform: Floats) -> tuple[dict[str, Floats], Floats]:
    """Return an outcome's columns at these quantiles of q, and q. Its tails are wider than those of the `column`."""
    name, recorded = outcome.predictors[0], _WITHOUT_DATA if column is None else column[~np.isnan(column)]
    if outcome.levels:
        places = np.floor(uniform * len(outcome.levels))
        dummies = {level: 1.0 * (places == place) for place, level in enumerate(outcome.predictors)}
        return dummies if outcome.family == "nominal" else {name: places}, np.ones(len(uniform))
    if outcome.traits.values == "count":  # geometric
        ratio = 1 - 1 / (1.5 + recorded.mean() + recorded.std())
        counts = np.floor(np.log1p(-uniform) / np.log(ratio))
        return {name: counts}, ratio**counts
    low, median, high = np.quantile(recorded, [0.25, 0.5, 0.75])
    cauchy = np.tan(pi * (uniform - 0.5))
    return {name: median + (high - low) / 2 * cauchy}, 1 / (1 + cauchy**2)


def chance_of_value(shape: Discrete, mean: Any, variance: Any, value: Floats, exp: Callable[[Any], Any]) -> Any:
    """Return p for a discrete covariate."""
    odds = [*map(exp, shape.log_odds(mean, variance)), 1.0]
    return sum(its_odds * (value == each) for its_odds, each in zip(odds, shape.values, strict=True)) / sum(odds)


def chance_of_outcome(
    table: Table,
    node: Node,
    outcome: Outcome,
    values: Mapping[int, Any],
    linear: Mapping[str, Any],
    proposed: Mapping[str, Floats],
    functions: Functions,
) -> Any:
    """Return p for an outcome, given its `linear` predictors and any log SD. `node` is the first of these."""
    exp, y, eta = functions["exp"], proposed[node.name], linear[node.name]
    variance, scale = values[table.variance_rows[node]], exp(linear.get(log_sd(node.name), 0.0))
    if outcome.family == "nominal":
        chosen = sum(linear[level] * proposed[level] for level in outcome.predictors)
        return exp(chosen) / sum((exp(linear[level]) for level in outcome.predictors), 1.0)
    if outcome.family == "logit":
        at_most = [1 / (1 + exp((eta - values[row]) / scale)) for row in table.threshold_rows[node]]
        return sum(chance * (1.0 * (y == k) - (y == k + 1)) for k, chance in enumerate(at_most)) + (y == len(at_most))
    if outcome.family == "student_t":
        df, z_squared = exp(linear[outcome.predictors[1]]), (eta - y) ** 2 / (variance * scale**2)
        return exp(-(df + 1) / 2 * functions["log"](1 + z_squared / df)) / scale
    chance = exp(_log_chance_of_count(y, eta, None if outcome.traits.variance == 0 else variance, functions))
    if outcome.traits.part == ZERO:
        odds = exp(linear[outcome.predictors[1]])
        return (chance + odds * (y == 0)) / (1 + odds)
    return chance


def _log_chance_of_count(y: Floats, eta: Any, dispersion: Any | None, functions: Functions) -> Any:
    """A Poisson count has no dispersion."""
    mean, log = functions["exp"](eta), functions["log"]
    if dispersion is None:
        return eta * y - mean - gammaln(y + 1)
    rising = sum(log(1 + dispersion * j) * (y > j) for j in range(int(y.max())))
    return eta * y + rising - (1 / dispersion + y) * log(1 + dispersion * mean) - gammaln(y + 1)
