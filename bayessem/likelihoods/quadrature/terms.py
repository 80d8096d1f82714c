"""Each unit's log-likelihood as a result, by rules whose error is measured. `choice.py` has the method.

Over the draws of a narrow posterior, a rough rule's error in a unit is nearly constant. Where the probes and the
farthest draws show that, the rough rule gives every draw's term, and its mean error at the probes is added.
"""

import math
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.layout import spread_evenly
from bayessem.likelihoods.quadrature.choice import Choice, Integrals, Probe, cost_of, refined
from bayessem.likelihoods.quadrature.parts import moments_at
from bayessem.likelihoods.quadrature.rules import MOST_FOR_PRODUCTS, Units
from bayessem.spec.description.table import Table

FEW_DRAWS = 20  # up to which the terms are as accurate as `loglik()` needs
PROBES = 6  # of many draws, on which the rules for all are chosen
STEADY_SHARE = 0.02  # of the terms' own SD over the draws, by which a steady error may vary
NEARLY_ALL = 0.95
FAR_DRAWS, FAR_ERROR = 4, 6.0  # at the farthest draws, a steady error may change by so many times the goal


class _Effort(NamedTuple):
    first_nodes: tuple[int, int, int]  # for one dimension, for two and for more
    goal: float  # for the total's error, over the root of the number of cases
    operations: float  # that a draw may cost, unless the first rules cost over a quarter of that


# Two models' cross-validated totals seldom differ by a standard error of less than 0.1 times that root.
_FOR_FEW_DRAWS, _FOR_MANY_DRAWS = _Effort((25, 150, 256), 1e-4, 1e9), _Effort((11, 25, 16), 5e-3, 1e7)
# Quasi-random rules need hundreds of times the nodes for the finer goal. A few draws at once are compared with each
# other, as in a line search, and most of the error of their shared nodes cancels.
_FOR_QUASI_RANDOM_COMPARISONS = _Effort((25, 150, 32), _FOR_MANY_DRAWS.goal, 2e8)


def measured_terms(table: Table, integrals: Integrals, values: Floats) -> Floats:
    """Return the (draw, unit) log-likelihoods. All draws share their rules, so that their differences are smooth."""
    (moments,), is_few = moments_at(table, [integrals], values), values.shape[1] <= FEW_DRAWS
    effort = _FOR_FEW_DRAWS if is_few else _FOR_MANY_DRAWS
    if is_few and len(moments) > 1 and integrals.dimensions > MOST_FOR_PRODUCTS:
        effort = _FOR_QUASI_RANDOM_COMPARISONS
    first = Choice.alike(integrals, integrals.rung_with(effort.first_nodes[min(integrals.dimensions, 3) - 1]))
    probe = Probe(integrals, moments if is_few else spread_evenly(moments.T, PROBES).T)
    goal, budget = effort.goal * math.sqrt(integrals.weights.sum()), max(effort.operations, 4 * cost_of([first]))
    (choice,) = refined([first], [probe], is_centred=False, goal=goal, budget=budget)
    if is_few:
        return probe.terms(choice.finer)
    terms = np.empty((len(moments), len(integrals.weights)))
    steady, errors = _steady_errors(choice, probe, effort.goal)
    if len(steady) and _hold_far_out(choice, steady, errors, moments, goal):
        terms[:, steady] = errors + integrals.rough_terms(steady, moments)
    else:
        steady = steady[:0]
    for tier, rung in choice.tiers():
        units = np.setdiff1d(tier, steady)
        if len(units):
            terms[:, units] = integrals.terms(units, rung, moments)
    return terms


def _steady_errors(choice: Choice, probe: Probe, goal: float) -> tuple[Units, Floats]:
    """Return the units for which the rough rule is cheaper and has a steady error, and those errors."""
    integrals, nothing = choice.integrals, (np.zeros(0, dtype=np.intp), np.zeros(0))
    units = np.flatnonzero(np.array(integrals.nodes)[choice.rungs] >= 3 * integrals.dimensions)
    if not (len(units) and integrals.dimensions):
        return nothing
    rough, accurate = integrals.rough_terms(units, probe.moments), probe.terms(choice.finer)[:, units]
    if not (np.isfinite(rough).all() and np.isfinite(accurate).all()):
        return nothing
    errors, tolerance = accurate - rough, min(goal, STEADY_SHARE * np.sqrt(accurate.var(axis=0).mean()))
    is_steady = errors.std(axis=0) <= tolerance
    if is_steady.mean() < NEARLY_ALL:  # the others may have passed by chance
        return nothing
    units, errors = units[is_steady], errors[:, is_steady]
    error_of_the_mean = (errors @ integrals.weights[units]).std() / np.sqrt(len(errors) - 1)
    if error_of_the_mean > tolerance * np.sqrt(integrals.weights.sum()):
        return nothing
    return units, errors.mean(axis=0)


def measured_rung(integrals: Integrals, moments: Floats, cases: float) -> int:
    """Return the rung for many draws' (draw, moment) inputs, where so many cases share one rule as a single unit."""
    probe, goal = Probe(integrals, spread_evenly(moments.T, PROBES).T), _FOR_MANY_DRAWS.goal * math.sqrt(cases)
    (choice,) = refined([Choice.first(integrals)], [probe], is_centred=False, goal=goal, budget=math.inf)
    return int(choice.rungs[0])


def _hold_far_out(choice: Choice, units: Units, errors: Floats, moments: Floats, goal: float) -> bool:
    """Whether these errors also hold at the draws whose inputs lie farthest out, as where an item is very steep."""
    deviations = np.abs(moments - np.median(moments, axis=0))
    spreads = np.median(deviations, axis=0)
    distances = (deviations[:, spreads > 0] / spreads[spreads > 0]).max(axis=1, initial=0.0)
    integrals, farthest = choice.integrals, moments[np.argsort(distances)[-FAR_DRAWS:]]
    accurate = Probe(integrals, farthest).terms(choice)[:, units]
    changes = (accurate - errors - integrals.rough_terms(units, farthest)) @ integrals.weights[units]
    return bool(np.all(np.abs(changes) <= FAR_ERROR * goal))
