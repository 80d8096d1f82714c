"""Chooses each quadrature rule by its measured error: the cheapest that comes close enough to a finer one."""

from collections.abc import Callable, Sequence
from math import prod
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general import rules
from bayessem.likelihoods.general.kernel import WIDTH, Task
from bayessem.likelihoods.general.level import Level, Runner
from bayessem.likelihoods.general.nesting import Nesting, Rules
from bayessem.likelihoods.general.patterns import Pattern
from bayessem.likelihoods.general.program import Input, Plan
from bayessem.likelihoods.general.rules import Rule

TOLERANCES = {1: 1e-4, 2: 1e-3}  # by dimensions: on a case's log-likelihood, at the values for which its rule is chosen
FEW_CASES = 300  # with fewer the posterior is wide, and finer rules cost little
CLUSTER_TOLERANCE, FOR_MANY_DRAWS = 1e-4, 0.01  # on a cluster's log-likelihood
MANY_DRAWS = 50
PASSES = 300_000  # over the data, for all draws and nodes of the upper levels: about two fits
MOST_NODES = 3_000  # of the upper levels, for one draw

# For the upper levels, from coarse to fine: Gauss-Hermite points on each axis, or Sobol points past three dimensions.
_AXIS_POINTS, _SOBOL_POINTS = (3, 5, 7, 11, 21, 41), (16, 32, 128, 512, 2048, 8192)


class Measured[T](NamedTuple):
    choice: T
    error: float  # the largest on any unit's log-likelihood


def rough_rule(dimensions: int) -> Rule:
    """Serves to find modes. Its single node is Laplace's approximation."""
    return rules.gauss_hermite(dimensions, 3) if dimensions in (1, 2) else rules.single_node(dimensions)


def runner_for_cases(level: Level, probes: Floats, above: Floats | None) -> Measured[Runner]:
    """Return the lowest level under rules that suit these (row, probe) values."""
    plans = [plan_for(level, pattern, probes, above) for pattern in level.patterns]
    return Measured(Runner(level, [plan for plan, _ in plans]), max(error for _, error in plans))


def plan_for(level: Level, pattern: Pattern, probes: Floats, above: Floats | None) -> Measured[Plan]:
    """Order the cases by their difficulty, and give each 32 of them the cheapest rule that suits them."""
    n, dimensions = len(pattern.units), pattern.program.dimensions
    if not dimensions:
        return Measured(Plan.with_one_rule(n, rules.single_node(0)), 0.0)
    terms_under = _terms(level, pattern, probes, above)
    if dimensions > 2:
        rule = rules.gauss_hermite(dimensions, 5) if dimensions < 4 else rules.sobol(dimensions)
        finer = rules.gauss_hermite(dimensions, 7) if dimensions < 4 else rules.sobol(dimensions, 512)
        error = np.nan_to_num(np.abs(terms_under(rule) - terms_under(finer))).max()
        return Measured(Plan.with_one_rule(n, rule), float(error))

    ladder = rules.ladder(dimensions)
    terms = [terms_under(rule) for rule in ladder]
    adaptive, fine = terms[max(k for k, rule in enumerate(ladder) if rule.is_adaptive)], terms[-1]
    # The grid is right where a shift changes it little, unless an outlier's mass lies beyond its edge.
    with np.errstate(invalid="ignore"):
        excess, change = fine - adaptive, np.abs(fine - terms_under(ladder[-1].shifted))
        is_right = (excess > 2 * change) | ((-excess > 20 * change) & (-excess < 0.05))
        errors = np.nan_to_num(np.abs(terms - np.where(is_right, fine, adaptive))).max(axis=1)
    tolerance = TOLERANCES[dimensions] * float(np.clip(level.units.n / FEW_CASES, 0.1, 1.0)) ** 2
    order = np.argsort(errors.clip(tolerance).argmin(axis=0), kind="stable")
    worst = np.maximum.reduceat(errors[:, order], np.arange(0, n, WIDTH), axis=1)
    best = worst.clip(tolerance).argmin(axis=0)
    doubt = np.nan_to_num(np.minimum(change, np.abs(excess))).max()  # of the finest answer itself
    error = max(worst[best, np.arange(len(best))].max(), doubt)
    return Measured(Plan(order, [ladder[k] for k in best]), float(error))


def _terms(level: Level, pattern: Pattern, probes: Floats, above: Floats | None) -> Callable[[Rule], Floats]:
    """Return the function from a rule to a pattern's (probe, case) log-likelihoods."""
    units, program = pattern
    parameters, count = program.at(probes), len(program.inputs[Input.ABOVE])
    state = np.tile(np.append([] if above is None else above, 0.0), (len(parameters), 1))
    addresses = {Input.ABOVE: count * level.parents[units, None] + np.arange(count)}

    def terms_under(rule: Rule) -> Floats:
        terms = np.zeros((len(parameters), len(units)))
        call = program.call(Task.VALUES, Plan.with_one_rule(len(units), rule), addresses, np.arange(len(units)))
        call.run(parameters, state, terms)
        return terms

    return terms_under


def rules_for_clusters(at_probes: Nesting, draws: int) -> Measured[Rules]:
    """Return the upper levels' rules: the first that is close to the next, or the last that so many draws afford."""
    tolerance = FOR_MANY_DRAWS if draws > MANY_DRAWS else CLUSTER_TOLERANCE
    affordable = min(PASSES // draws, MOST_NODES)
    dimensions = [runner.level.most(Input.SHIFT) for runner in at_probes.runners]
    chosen = cluster_rules(dimensions, 0)
    terms = at_probes.log_likelihoods(at_probes.top, None, chosen)
    for rung in range(1, len(_AXIS_POINTS)):
        finer = cluster_rules(dimensions, rung)
        finer_terms = at_probes.log_likelihoods(at_probes.top, None, finer)
        with np.errstate(invalid="ignore"):
            error = float(np.nan_to_num(np.abs(finer_terms - terms)).max())
        if error < tolerance or node_count(finer) > affordable:
            break
        chosen, terms = finer, finer_terms
    return Measured(chosen, error)


def cluster_rules(dimensions: Sequence[int], rung: int) -> Rules:
    """`dimensions` has an entry for every level. An upper level with none needs no rule."""
    return {
        k: rules.gauss_hermite(count, _AXIS_POINTS[rung]) if count <= 3 else rules.sobol(count, _SOBOL_POINTS[rung])
        for k, count in enumerate(dimensions)
        if k and count
    }


def node_count(chosen: Rules) -> int:
    return prod(len(rule.nodes) for rule in chosen.values())
