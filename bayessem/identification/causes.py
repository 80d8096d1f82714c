"""Why parameters are unidentified, in words, with unrelated problems apart."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations as pairs
from typing import NamedTuple

from bayessem.common.errors import counted, listing
from bayessem.identification import finite_field
from bayessem.identification.conventions import Convention, open_conventions
from bayessem.identification.counting import counts_of
from bayessem.identification.determined import determined_moments
from bayessem.identification.null_space import Direction, NullSpace, combinations, duals_along, unrelated
from bayessem.identification.patterns import Patterns, lacks_variance
from bayessem.spec.description.paths import loops_of
from bayessem.spec.description.table import Node, Parameter, Table


@dataclass(frozen=True, slots=True)
class Problem:
    """One reason why the data cannot decide. `cause` is a short key, such as "no scale" or "two indicators"."""

    cause: str
    explanation: str
    parameters: tuple[str, ...]
    deficiency: int
    variables: tuple[Node, ...] = ()


class Finding(NamedTuple):
    """Once the `culprits` are held, what still moves has another cause. With none, this cause explains it all."""

    cause: str
    explanation: str
    variables: Sequence[Node] = ()
    culprits: Sequence[Parameter] = ()


def problems_of(null_space: NullSpace) -> list[Problem]:
    """Name the open scales and origins first. Then set them, and explain what still moves."""
    table, directions = null_space.table, null_space.directions
    problems: dict[str, Problem] = {}

    def add(finding: Finding, rows: Sequence[int], deficiency: int) -> None:
        same = problems.get(finding.explanation, Problem(finding.cause, finding.explanation, (), 0))
        problems[finding.explanation] = replace(
            same,
            parameters=tuple(dict.fromkeys([*same.parameters, *(table.parameters[row].name for row in rows)])),
            deficiency=same.deficiency + deficiency,
            variables=tuple(dict.fromkeys([*same.variables, *finding.variables])),
        )

    conventions = open_conventions(null_space) if directions else []
    unset, setting = [convention.direction for convention in conventions], []
    for convention in conventions:
        if not (moving := {row for direction in unset for row in direction}):
            break
        setting.append(next((row for row in setting_rows(table, convention) if row in moving), min(moving)))
        unset = _holding(unset, null_space, setting[-1:])
        add(_convention(table, convention), null_space.moving([convention.direction]), 1)
    pending = unrelated(_holding(directions, null_space, setting))
    while pending:
        group = pending.pop(0)
        rows = null_space.moving(group)
        finding = next(found for rule in _RULES for found in rule(null_space, [table.parameters[row] for row in rows]))
        culprits = [table.rows_by_name[p.name] for p in finding.culprits]
        left = _holding(group, null_space, culprits) if culprits else []
        add(finding, rows, len(group) - len(left))
        pending[:0] = unrelated(left)
    return list(problems.values())


def setting_rows(table: Table, convention: Convention) -> list[int]:
    """Return the rows that could be fixed to set a convention, the customary one first."""
    order = (
        ["loadings", "variances", "regressions"]
        if convention.kind == "scale"
        else ["means", "intercepts", "thresholds"]
    )
    rows = [row for row in convention.direction if table.parameters[row].kind in order] or list(convention.direction)

    def rank(row: int) -> tuple[bool, int]:
        parameter = table.parameters[row]
        own = convention.kind == "origin" or Node(parameter.block, parameter.lhs) in convention.nodes
        return not own, order.index(parameter.kind) if parameter.kind in order else 0

    return sorted(rows, key=rank)


def _holding(directions: list[Direction], null_space: NullSpace, held: Sequence[int]) -> list[Direction]:
    """Return the directions along which these rows stand still, in echelon form so that unrelated ones come apart."""
    duals, rows = duals_along(null_space.table, null_space.point, directions), null_space.table.independent
    if not (left := combinations(directions, [duals[row].slope.coeffs() for row in held])):
        return []
    echelon = finite_field.matrix_of([[d.get(row, 0) for row in rows] for d in left], len(rows)).rref()[0].tolist()
    return [{row: amount for row, amount in zip(rows, line, strict=True) if amount != 0} for line in echelon]


def _named(table: Table, nodes: Sequence[Node]) -> str:
    """A variable that is meant in all its blocks needs no group or level."""
    blocks = {name: sum(name in (*b.observed, *b.latents, *b.covariates) for b in table.blocks) for _, name in nodes}
    everywhere = {name for name, count in blocks.items() if count == sum(node.name == name for node in nodes)}
    return listing(dict.fromkeys(n.name if n.name in everywhere else table.name_of(n) for n in nodes))


def _convention(table: Table, convention: Convention) -> Finding:
    nodes = [node for node in convention.nodes if node in table.latents] or list(convention.nodes)
    if convention.kind == "origin":
        nodes = [node for node in nodes if table.intercept_rows[node] not in table.constants] or nodes
    who = _named(table, nodes) + (" together have" if " and " in _named(table, nodes) else " has")
    if convention.kind == "scale":
        text = f"{who} no scale. Nothing says what one unit is, so any change of unit can be undone by the paths."
        return Finding("no scale", text, convention.nodes)
    means = "thresholds" if any(table.parameters[row].op == "|" for row in convention.direction) else "intercepts"
    held = any(rows[0] in convention.direction or rows[-1] in convention.direction for rows in table.wiggles)
    ending = " Only the small-variance prior of wiggle= holds it in place." if held else ""
    text = f"{who} no origin. Nothing says where zero is, so any shift can be undone by the {means}.{ending}"
    return Finding("no origin", text, convention.nodes)


def _ends(parameter: Parameter) -> list[Node]:
    return [Node(parameter.block, parameter.lhs), Node(parameter.block, parameter.rhs)]


def _by_default(parameters: Sequence[Parameter]) -> str:
    added = dict.fromkeys(p.stem for p in parameters if p.span is None)
    return f" The text does not ask for {listing(added, 4, 'or')}, which the defaults added." if added else ""


def _latents_in(table: Table, moving: Sequence[Parameter]) -> list[Node]:
    """Return the latent variables whose own loadings or variance move."""
    owners = {Node(p.block, p.lhs) for p in moving if p.kind in ("loadings", "variances")}
    return [node for node in table.latents if node in owners]


def _too_many_classes(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table = null_space.table
    if table.classes > 1 and null_space.moments[0].kind == "pattern":
        counts = counts_of(table, null_space.moments)
        text = f"The outcomes cannot tell {table.classes} classes apart: other shares and profiles give the same data."
        if counts.basis == "cells":
            text += f" There are {counts.parameters} parameters for {counts.moments} independent cells"
            text += ", but the cells respond to fewer combinations of them." if counts.passes else "."
        yield Finding(
            "too many classes", f"{text} Fit fewer classes, add an outcome, or add a predictor of the classes."
        )


def _too_many_factors(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    for rotation in null_space.table.rotations:
        if any(p.op == "=~" and p.source in rotation.factors[0] for p in moving):
            text = (
                f"Beyond the rotation, the indicators' covariances do not determine {counted(rotation.size, 'factor')} "
                f"in efa('{rotation.name}'). Ask for fewer factors, or add indicators."
            )
            yield Finding("too many factors", text, rotation.factors[0])


def _small_variances(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    if any(parameter.small for parameter in moving):
        text = "Only the priors of small_variance= hold these in place. Try other SDs to see how much they decide."
        yield Finding("small-variance priors", text)


def _lack_of_data(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    if (table := null_space.table).classes:
        return
    complete = determined_moments(table, None)
    if (len(complete) <= len(null_space.moments) and not table.is_moderated) or any(m.plus for m in null_space.moments):
        return
    if {table.parameters[row].name for row in NullSpace(table, complete).moving()} >= {p.name for p in moving}:
        return
    if table.is_moderated:
        text = "Where these variables are observed together, the covariates take too few different values."
        yield Finding("too few values", text)
    offered = {(m.node, m.other) for m in null_space.moments if m.kind == "covariance"}
    absent = [m for m in complete if m.kind == "covariance" and (m.node, m.other) not in offered]
    if absent and all(m.other != m.node.name for m in absent):
        involved = {name for p in moving for name in (p.lhs, p.rhs)}
        absent = [m for m in absent if {m.node.name, m.other} <= involved] or absent
        apart = listing((f"{m.other} with {_named(table, [m.node])}" for m in absent), 4, "or")
        yield Finding("never observed together", f"No row has {apart}, so the data hold no such covariance.")
    else:
        explanation = (
            "There are too few rows. Each intercept and slope of an outcome uses up one row with new values of the "
            "predictors, and a variance needs one more."
        )
        yield Finding("too few rows", explanation)


def _no_variance(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table = null_space.table
    for path in (p for p in moving if p.is_path and lacks_variance(table, p.source)):
        text = f"{_named(table, [path.source])} has its variance fixed at 0, and a constant's effects cannot be seen."
        yield Finding("no variance", text, [path.source], [p for p in moving if p.is_path and p.source == path.source])


def _loop(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    for loop in loops_of(null_space.table):
        if paths := [p for p in moving if p.is_path and {p.source, p.target} <= set(loop)]:
            explanation = (
                f"{_named(null_space.table, loop)} form a feedback loop without enough instruments. "
                "To tell the directions apart, each equation needs a cause of the others that has no direct "
                "effect in it."
            )
            yield Finding("loop without an instrument", explanation, loop, paths)


def _confounding(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table = null_space.table
    for path in (p for p in moving if p.op == "~"):
        ends = set(_ends(path))
        links = [p for p in moving if p.kind == "covariances" and set(_ends(p)) == ends]
        factors = set.intersection(*({p.source for _, p in table.paths_to[end] if p.op == "=~"} for end in ends))
        if links or (factors := factors.intersection(_latents_in(table, moving))):
            how = "their disturbances also covary" if links else f"both depend on {_named(table, sorted(factors))}"
            explanation = (
                f"{_named(table, _ends(path)[1:])} affects {path.lhs}, and {how}. Without an instrument of its own, a "
                "variable that affects the first only, the data cannot split their association in two."
            )
            yield Finding("confounding", explanation, _ends(path)[1:], links or [path])


def _one_indicator(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table, variances = null_space.table, {p.target: p for p in moving if p.kind == "variances"}
    latents, sole = _latents_in(table, moving), Patterns(table).sole_indicators
    if single := [node for node in latents if sole.get(node) in variances]:
        errors = [variances[sole[node]] for node in single]
        explanation = (
            f"{_named(table, single)} {'each have' if ' and ' in _named(table, single) else 'has'} one indicator, "
            "whose error variance is free. Nothing else in the model splits that measurement into true score and error."
        )
        yield Finding("one indicator", explanation + _by_default(errors), single, errors)


def _one_answer(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table = null_space.table
    for node in _latents_in(table, moving):
        effects = [path.target.name for _, path in table.paths_from[node]]
        outcomes = {table.outcome_of.get(name) for name in effects}
        if len(outcomes) == 1 and (outcome := outcomes.pop()) and all(map(outcome.is_logistic, effects)):
            explanation = (
                f"{_named(table, [node])} acts only on the odds of {listing(effects)}. Shares alone do not show how "
                "much the odds vary from case to case."
            )
            yield Finding("one indicator", explanation, [node])


def _shared_indicators(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table, patterns = null_space.table, Patterns(null_space.table)
    loaded = {node: {p.target for p in moving if p.kind == "loadings" and p.source == node} for node in table.latents}
    overlapping = [[a, b] for a, b in pairs(loaded, 2) if len(loaded[a] & loaded[b]) > 1]
    for both in overlapping:
        errors = any(p.kind == "variances" and p.target not in loaded for p in moving)
        if not errors and not any(patterns.is_within(*way) for way in (both, both[::-1])):
            text = "share their indicators. They can be rotated into each other with no change of fit."
            yield Finding("rotation", f"{_named(table, both)} {text}", both, _about(moving, both))
    if crossed := [p for p in moving if table.rows_by_name[p.name] in patterns.crossed]:
        nodes = list(dict.fromkeys(node for p in crossed for node in _ends(p)))
        explanation = (
            f"Factors that affect the same indicators also covary ({listing((p.name for p in crossed), 4)}). The data "
            "cannot tell what such factors share from what each adds, so they are usually kept uncorrelated."
        )
        yield Finding("correlated overlapping factors", explanation + _by_default(crossed), nodes, crossed)
    if nodes := [node for node in loaded if any(node in both for both in overlapping)]:
        text = f"{_named(table, nodes)} share indicators. Too few covariances tell them apart."
        yield Finding("overlapping factors", text, nodes, _about(moving, nodes))
    shared = [p for p in moving if p.kind == "loadings" and len(patterns.factors[p.target]) > 1]
    pure = Counter(factors[0] for factors in patterns.factors.values() if len(factors) == 1)
    if few := list(dict.fromkeys(p.source for p in shared if pure[p.source] < 2)):
        text = f"Indicators load on several factors, and too few measure only {_named(table, few)}."
        yield Finding("overlapping factors", text, few, _about(moving, few))


def _about(moving: Sequence[Parameter], factors: Sequence[Node]) -> list[Parameter]:
    return [p for p in moving if p.kind == "loadings" and p.source in factors]


def _correlated_errors(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table, factors = null_space.table, Patterns(null_space.table).factors
    latents = _latents_in(table, moving)
    errors = [p for p in moving if p.kind == "covariances" and all(factors[end] for end in _ends(p))]
    if own := [node for node in latents if any(node in factors[end] for p in errors for end in _ends(p))]:
        explanation = (
            f"Indicators have correlated errors ({listing((p.name for p in errors), 4)}). That uses up covariances "
            f"which are needed to determine {_named(table, own)}."
        )
        yield Finding("correlated errors", explanation, own, errors)


def _two_indicators(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    table = null_space.table
    covarying = {end for row, p in table.of_kind("covariances") if table.constants.get(row) != 0 for end in _ends(p)}
    for node in _latents_in(table, moving):
        effects = list(dict.fromkeys(path.target for _, path in table.paths_from[node]))
        causes = {path.source for _, path in table.paths_to[node]}
        direct = any(p.is_path and p.target in effects and p.source in causes for p in moving)
        paths = [p for p in moving if p.is_path and p.source == node]
        if len(effects) == 2 and paths and (direct or not (causes or node in covarying)):
            why = "a direct effect uses up what their predictor could tell" if direct else "nothing else to relate to"
            explanation = (
                f"{_named(table, [node])} has two indicators, {effects[0].name} and {effects[1].name}, and {why}. "
                "Their one covariance fixes only a product, so a stronger link to one can be traded for a weaker link "
                "to the other."
            )
            yield Finding("two indicators", explanation, [node], paths)


def _routes(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    sources = {p.source for p in moving if p.is_path}
    if len(sources) == 1 and all(p.op in ("~", "~1") for p in moving):
        explanation = (
            f"{_named(null_space.table, list(sources))} reaches the outcomes by more routes than the data "
            "can separate. Only the routes' totals are determined."
        )
        yield Finding("too many routes", explanation, list(sources))


def _otherwise(null_space: NullSpace, moving: Sequence[Parameter]) -> Iterator[Finding]:
    latents = _latents_in(null_space.table, moving)
    about = f" around {_named(null_space.table, latents)}" if latents else ""
    if all(p.op == "~~" for p in moving):
        explanation = f"The model splits variation{about} into more parts than the observed covariances can separate."
        yield Finding("too many variance components", explanation, latents)
    explanation = f"A part of the model{about} has more parameters than moments that bear on it."
    yield Finding("too many parameters", explanation, latents)


_RULES: tuple[Callable[[NullSpace, Sequence[Parameter]], Iterator[Finding]], ...] = (
    _too_many_classes,
    _too_many_factors,
    _small_variances,
    _lack_of_data,
    _no_variance,
    _loop,
    _confounding,
    _one_indicator,
    _one_answer,
    _correlated_errors,
    _two_indicators,
    _shared_indicators,
    _routes,
    _otherwise,
)
