"""Separate sets of values that give exactly the same moments as a given one."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from bayessem.common.arrays import Floats
from bayessem.identification.argument import argument_for, verdict_of
from bayessem.identification.moments import Moment, observable_moments
from bayessem.identification.numeric import MomentMap
from bayessem.spec.building.moderation import linear_part
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import Scales
from bayessem.spec.specification import Specification

STARTS, FEW_STARTS = 64, 8  # many for a small model, and for a loop or a nearly saturated one, the usual causes
MOST_NUMBERS = 400_000  # in the Jacobians of all starts
STEPS = 60
EXACT, APART = 1e-9, 1e-3  # an error in the moments, and a distance between solutions, both relative

type Part = tuple[NDArray[np.intp], NDArray[np.intp]]  # places among the parameters, and among the moments


def is_proven_unique(table: Table, moments: Sequence[Moment]) -> bool:
    """The rules give each parameter by a formula, so they leave nothing open but the factors' signs."""
    return bool(verdict_of(argument_for(table, moments)))


def may_have_alternatives(table: Table, moments: Sequence[Moment], has_ridge: bool) -> bool:
    """Whether a search is worth its time. Other outcomes are judged as if they were normal."""
    if (has_ridge and not loops_of(table)) or table.classes or table.rotations:  # the last two have countless labels
        return False
    if table.is_moderated:  # judged by its linear part, which holds the usual causes
        table = replace(linear_part(table, Scales()), categories={}, outcomes={})
        moments = observable_moments(table)
    if table.slopes:  # the search is slow here, and second solutions come from loops
        return bool(loops_of(table))
    if table.outcomes and len(moments) == len(observable_moments(table)):
        table = replace(table, categories={}, outcomes={})
        moments = observable_moments(table)
    return not is_proven_unique(table, moments)


def alternatives_to(spec: Specification, moments: Sequence[Moment], values: Floats) -> Iterator[Floats]:
    """Yield what a search from scattered starts finds, mirror images and inadmissible values included.

    Groups that share no parameter are searched side by side, and each result differs from `values` in one of them.
    """
    table = spec.table
    # Saturated means restrict nothing, and large ones would slow the search. They are fitted afterwards.
    intercepts = [row for row in table.independent if table.parameters[row].op in ("~1", "|")]
    intercepts = intercepts if len(intercepts) == sum(moment.kind == "mean" for moment in moments) else []
    searched = [moment for moment in moments if not intercepts or moment.kind != "mean"]
    mapping = MomentMap(spec, searched, [row for row in table.independent if row not in intercepts], values)
    parts, first = _parts(table, mapping.rows, searched), mapping.point(values)
    if not parts or not searched:
        return
    with np.errstate(all="ignore"):
        ends = _descend(mapping, parts, _starts(table, mapping.rows, first, parts), mapping.moments(first))
    for (own, _), points in zip(parts, ends, strict=True):
        known = [first[own]]
        for point in points:
            if all((np.abs(point - x) > APART * (1 + np.abs(x))).any() for x in known):
                known.append(point)
                x = first.copy()
                x[own] = point
                means = MomentMap(spec, moments, intercepts or mapping.rows, np.array(mapping.values(x)))
                goal = MomentMap(spec, moments, means.rows, values).moments(means.point(values))
                x, error = means.solve(means.point(np.array(mapping.values(x))), goal, steps=8)
                if error < 1e3 * EXACT * (1 + np.abs(goal).max()):
                    yield np.array(means.values(x))


def _parts(table: Table, rows: Sequence[int], moments: Sequence[Moment]) -> list[Part]:
    groups = [table.group_of(parameter.block) for parameter in table.parameters]
    ties = np.eye(max(groups) + 1, dtype=bool)
    for row, rule in table.rules.items():
        ties[groups[row], [groups[term] for term in rule.terms]] = True
    labels = connected_components(ties, directed=False)[1]
    by_row, by_moment = labels[[groups[row] for row in rows]], labels[[table.group_of(m.node.block) for m in moments]]
    return [(np.flatnonzero(by_row == label), np.flatnonzero(by_moment == label)) for label in np.unique(by_row)]


def _starts(table: Table, rows: Sequence[int], first: Floats, parts: Sequence[Part]) -> Floats:
    """Return (parameter, start). A loop's other solution often has about the reciprocals of its paths."""
    rng, parameters = np.random.default_rng(0), [table.parameters[row] for row in rows]
    loops = [set(loop) for loop in loops_of(table)]
    spare = min(len(equations) - len(own) for own, equations in parts)
    affordable = MOST_NUMBERS // sum(len(own) * len(equations) + 1 for own, equations in parts)
    count = min(
        STARTS if loops or spare < 3 else max(FEW_STARTS, affordable // 100),
        STARTS,
        max(affordable, FEW_STARTS * bool(loops)),
    )
    shape, first = (len(rows), count), first[:, None]
    spread = np.linspace(0.3, 1.3, count)
    scattered = np.where(
        [[p.kind == "variances"] for p in parameters],
        first * np.exp(rng.normal(size=shape)),
        first * rng.choice([-1, 1, 1, 1], shape) * np.exp(spread * rng.normal(size=shape))
        + 0.3 * rng.normal(size=shape),
    )
    starts = np.where(
        rng.random(shape) < np.resize([0.0, 1.0, 0.0, 0.4] if loops else [1.0, 0.4], count), scattered, first
    )
    variances = {p.target: place for place, p in enumerate(parameters) if p.kind == "variances"}
    for loop in loops:
        power = rng.uniform(0.5, 2.5, count) * (rng.random(count) < 0.5 + 0.4 / len(loops))
        for place in (k for k, p in enumerate(parameters) if p.is_path and {p.source, p.target} <= loop):
            growth = (0.01 + np.abs(first[place])) ** -power * np.exp(0.5 * rng.normal(size=count) * (power > 0))
            starts[place] *= growth
            if parameters[place].target in variances:  # a path over its disturbance's variance is nearly a moment
                starts[variances[parameters[place].target]] *= growth
    return starts


def _descend(mapping: MomentMap, parts: Sequence[Part], x: Floats, goal: Floats) -> list[list[Floats]]:
    """Run Levenberg-Marquardt from all starts at once. Return each part's exact solutions."""
    nudges = np.zeros((len(x), 1, max(len(own) for own, _ in parts)), dtype=complex)
    for own, _ in parts:
        nudges[own, 0, np.arange(len(own))] = 1e-30j  # complex-step derivatives
    sizes = 1 + np.abs(goal)[:, None, None]
    trial, errors = x.copy(), np.full((len(goal), x.shape[1], nudges.shape[2]), np.inf, dtype=complex)
    damping, found = np.full((len(parts), x.shape[1]), 0.1), [list[Floats]() for _ in parts]
    for _ in range(STEPS):
        going = (damping < 1e4).any(axis=0)
        x, trial, errors, damping = x[:, going], trial[:, going], errors[:, going], damping[:, going]
        if not going.any():
            break
        tried = (mapping.moments(trial[..., None] + nudges) - goal[:, None, None]) / sizes
        for (own, equations), weights, solutions in zip(parts, damping, found, strict=True):
            new, old = (np.square(e[equations, :, 0].real).sum(axis=0) for e in (tried, errors))
            better = (new < old) & np.isfinite(tried[equations]).all(axis=(0, 2))
            x[np.ix_(own, better)], errors[np.ix_(equations, better)] = (
                trial[np.ix_(own, better)],
                tried[np.ix_(equations, better)],
            )
            exact = better & (new < (EXACT / 100) ** 2) & (weights < 1e4)
            solutions += list(x[np.ix_(own, exact)].T)
            stalled = np.where(better, new > 0.9999 * old, np.isinf(old))
            weights[:] = np.where(exact | stalled, np.inf, np.maximum(weights * np.where(better, 0.2, 4), 1e-13))
            live, scale = np.flatnonzero(weights < 1e4), 0.3 + np.abs(x[own].T)
            local = errors[np.ix_(equations, live)].transpose(1, 0, 2)
            jacobian = local[..., : len(own)].imag * 1e30 * scale[live, None]
            normal = jacobian.mT @ jacobian
            normal += (weights[live] + 1e-14 * np.trace(normal, axis1=1, axis2=2))[:, None, None] * np.eye(len(own))
            step = np.linalg.solve(normal, jacobian.mT @ local[..., :1].real)[..., 0] * scale[live]
            trial[np.ix_(own, live)] = x[np.ix_(own, live)] - step.T
    return found
