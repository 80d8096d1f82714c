"""The rules of each level, chosen by their measured error. `likelihoods/quadrature` has the rules and the methods."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import prod
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level, Runner
from bayessem.likelihoods.general.nesting import Nesting, Rules
from bayessem.likelihoods.general.patterns import Pattern
from bayessem.likelihoods.general.program import Indices, Input, Plan
from bayessem.likelihoods.quadrature import rules
from bayessem.likelihoods.quadrature.rules import MOST_FOR_PRODUCTS, Rule
from bayessem.likelihoods.quadrature.several_modes import cheapest_rules

TOLERANCES = {1: 1e-4, 2: 1e-3}  # by dimensions: on a case's log-likelihood, at the values for which its rule is chosen
FEW_CASES = 300  # with fewer the posterior is wide, and finer rules cost little
MANY_TOLERANCE, MOST_CASE_NODES, MANY_RUNGS = 3e-3, 512, 8  # for a case with three dimensions or more
MOST_NODES = 3_000  # of the upper levels, for one draw
# A cluster with two modes needs more, which a single set of values can afford. Its last two rules differ by so much.
FAR_OFF, MOST_NODES_IF_FAR_OFF = 0.005, 40_000

# For the upper levels, from coarse to fine: Gauss-Hermite points on each axis, or Sobol points past three dimensions.
_AXIS_POINTS, _SOBOL_POINTS = (3, 5, 7, 11, 21, 41), (16, 32, 128, 512, 2048, 8192)


class Effort(NamedTuple):
    """How finely the upper levels are integrated."""

    tolerance: float  # on a cluster's log-likelihood
    passes: int  # over the data, for all draws and the nodes of all levels; a fit makes about 150,000


FOR_FEW_DRAWS, FOR_MANY_DRAWS, MANY_DRAWS = Effort(1e-5, 300_000), Effort(0.01, 300_000), 50


def effort_for_scores(rows: int) -> Effort:
    """Their passes are dearer, and every summary needs them. Their outer product needs only a digit or two."""
    return Effort(1e-3, min(1_000, 1_000_000 // rows))


def rough_rule(dimensions: int) -> Rule:
    """Serves to find modes. Its single node is Laplace's approximation."""
    return rules.gauss_hermite(dimensions, 3) if dimensions in (1, 2) else rules.single_node(dimensions)


def runner_for_cases(level: Level, probes: Floats, above: Floats | None) -> Runner:
    """Return the lowest level under rules that suit these (row, probe) values."""
    plans = [plan_for(level, pattern, probes, above) for pattern in level.patterns]
    return Runner(level, plans)


def plan_for(level: Level, pattern: Pattern, probes: Floats, above: Floats | None) -> Plan:
    """Order the cases by their difficulty, and give each 32 of them the cheapest rule that suits them."""
    n, dimensions = len(pattern.units), pattern.program.dimensions
    if not dimensions:
        return Plan.by_parent(level.parents[pattern.units], rules.single_node(0))
    parameters = pattern.program.at(probes)

    def terms_under(rule: Rule) -> Floats:
        return terms_of(level, pattern, Plan.with_one_rule(n, rule), parameters, above)

    if dimensions > MOST_FOR_PRODUCTS:
        ladder = [rule_for_many(dimensions, rung, 0) for rung in range(MANY_RUNGS)]
        rule = _first_close(ladder, terms_under, lambda finer, _: len(finer) <= MOST_CASE_NODES, MANY_TOLERANCE)
        return Plan.with_one_rule(n, rule)
    tolerance = TOLERANCES[dimensions] * float(np.clip(level.units.n / FEW_CASES, 0.1, 1.0)) ** 2
    order, chosen = cheapest_rules(dimensions, terms_under, tolerance, WIDTH)
    return Plan(order, chosen)


def rule_for_many(dimensions: int, rung: int, block: int) -> Rule:
    """Return a case's rule for three dimensions or more. Each block of cases has quasi-random nodes of its own."""
    if dimensions == 3:
        return rules.gauss_hermite(dimensions, (3, 4, 5, 7, 9, 12, 16, 21)[rung])
    return rules.sobol(dimensions, 32 * 2**rung, block)


def _first_close[T](
    ladder: Iterable[T], terms_under: Callable[[T], Floats], is_affordable: Callable[[T, float], bool], tolerance: float
) -> T:
    """Return the first rule that is close to the next, or else the last that is affordable at the error so far."""
    candidates = iter(ladder)
    chosen, terms, error = next(candidates), None, 0.0
    for finer in candidates:
        if not is_affordable(finer, error):
            break
        if terms is None:
            terms = terms_under(chosen)
        finer_terms = terms_under(finer)
        with np.errstate(invalid="ignore"):
            error = float(np.nan_to_num(np.abs(finer_terms - terms)).max())
        if error < tolerance:
            break
        chosen, terms = finer, finer_terms
    return chosen


def addresses_above(level: Level, pattern: Pattern) -> dict[Input, Indices]:
    count = len(pattern.program.inputs[Input.ABOVE])
    return {Input.ABOVE: count * level.parents[pattern.units, None] + np.arange(count)}


def terms_of(level: Level, pattern: Pattern, plan: Plan, parameters: Floats, above: Floats | None) -> Floats:
    """Return the (draw, case) log-likelihoods of a pattern, which are 0 for the cases that the plan leaves out."""
    state = np.tile(np.append([] if above is None else above, 0.0), (len(parameters), 1))
    terms = np.zeros((len(parameters), len(pattern.units)))
    call = pattern.program.call(Task.VALUES, plan, addresses_above(level, pattern), np.arange(len(pattern.units)))
    call.run(np.ascontiguousarray(parameters), state, terms)
    return terms


def rules_for_clusters(at_probes: Nesting, draws: int, effort: Effort) -> Rules:
    """Return the upper levels' rules: the first that is close to the next, or the last that so many draws afford."""
    case_nodes = np.mean([len(rule) for plan in at_probes.runners[0].plans for rule in plan.rules])

    def is_affordable(finer: Rules, error: float) -> bool:
        most = MOST_NODES_IF_FAR_OFF if draws == 1 and error > FAR_OFF else MOST_NODES
        return bool(node_count(finer) <= min(effort.passes / draws / case_nodes, most))

    dimensions = [runner.level.most(Input.SHIFT) for runner in at_probes.runners]
    ladder = (cluster_rules(dimensions, rung) for rung in range(len(_AXIS_POINTS)))
    terms_under = partial(at_probes.log_likelihoods, at_probes.top, None)
    return _first_close(ladder, terms_under, is_affordable, effort.tolerance)


def cluster_rules(dimensions: Sequence[int], rung: int) -> Rules:
    """`dimensions` has an entry for every level. An upper level with none needs no rule."""
    return {
        k: rules.gauss_hermite(count, _AXIS_POINTS[rung]) if count <= 3 else rules.sobol(count, _SOBOL_POINTS[rung])
        for k, count in enumerate(dimensions)
        if k and count
    }


def node_count(chosen: Rules) -> int:
    return prod(len(rule.nodes) for rule in chosen.values())
