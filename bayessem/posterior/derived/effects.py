"""Direct, indirect and total effects among the variables of the regressions.

An effect is a derivative. A path from the product x:z therefore counts as a path from x times a value of z, and as one
from z times a value of x.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from math import isfinite, nan, prod
from numbers import Real
from typing import Any

import numpy as np

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.posterior.derived import levels
from bayessem.posterior.derived.dummies import Dummies, Value, categorical_predictors
from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.description.linear import exact
from bayessem.spec.description.paths import descendants_of, is_unstable, loops_of, through_observed_values
from bayessem.spec.description.products import each_with_others
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.traversal.clusters import Polynomial
from bayessem.spec.traversal.moments import propagate, reduced_form
from bayessem.syntax.composites import is_auxiliary

MOST_ROUTES = 12  # an indirect effect with more routes is given only as their sum


@dataclass(frozen=True, slots=True)
class Link:
    """A source and an outcome that it reaches. `routes` lists each indirect route's variables, ends included."""

    source: Node
    outcome: Node
    name: str
    is_direct: bool
    is_indirect: bool
    routes: tuple[tuple[Node, ...], ...]
    loops: tuple[tuple[Node, ...], ...]
    column: str  # of the data, where the outcome is one of several linear predictors
    has_observed_mediator: bool  # one that acts by its observed value, and not by its linear predictor
    is_linear: bool  # whether products of coefficients are the effects on the outcome's own scale


def _moderated_paths(table: Table) -> Iterator[tuple[Parameter, int, list[Node]]]:
    """Yield each path from a part of a product, with the row of the product's coefficient and the other parts."""
    for row, path in table.given_slopes.paths:
        parts = table.products.get(path.source.name, ())
        if path.column:  # which only moderates
            yield replace(path, column=None), row, [Node(path.block, parts[1])]
        for part, others in () if path.column else each_with_others(parts):
            for source in table.at_all_levels(Node(path.block, part)):
                own = replace(path, rhs=part, block=source.block)
                # A product at both levels has a coefficient of its own at each.
                is_elsewhere = source.block != path.block and Node(source.block, path.rhs) in table.paths_to
                if own.target in table.paths_to and not is_elsewhere:
                    yield own, row, [Node(path.block, other) for other in others]


def _linearized(table: Table) -> Table:
    """Return the table with those paths after its own rows, and with each observed value joined to its variable."""
    added = [path for path, _, _ in _moderated_paths(table)] + [own[0] for own in levels.whole_paths(table)]
    rows = (*table.given_slopes.parameters, *(replace(path, fixed=None) for path in added))
    return through_observed_values(table if rows == table.parameters else replace(table, parameters=rows))


def links_of(table: Table, source: str | None = None, outcome: str | None = None) -> list[Link]:
    """An end that is not given is any variable of a regression, but no product.

    A categorical source stands for its dummies.
    """
    table = _linearized(table)
    known = {node.name for node in table.paths_to} | table.outcomes.keys() | table.dummy_coded.keys()
    for name in (name for name in (source, outcome) if name is not None and str(name) not in known):
        raise BayesSEMError(f"'{name}' is not a variable of this model.{suggest(str(name), known)}")
    paths = (p for _, p in table.paths if p.op == "~" and not (is_auxiliary(p.lhs) or is_auxiliary(p.rhs)))
    regressed = dict.fromkeys(end for p in paths for end in (p.source, p.target))
    structural = [node for node in regressed if node.name not in (*table.products, *table.blocks[node.block].terms)]
    columns = {own: name for name, outcome in table.outcomes.items() for own in outcome.predictors}
    coded = {dummy: name for name, column in categorical_predictors(table).items() for dummy in column.dummies}
    sources = [node for node in table.paths_to if source in (node.name, (columns | coded).get(node.name))]
    named = [
        node for node in table.paths_to if columns.get(node.name, node.name) == columns.get(outcome or "", outcome)
    ]
    sources, outcomes = structural if source is None else sources, structural if outcome is None else named
    if columns:  # keeps each column's linear predictors together
        places = {(n.block, columns.get(n.name, n.name)): k for k, n in reversed(list(enumerate(outcomes)))}
        outcomes = sorted(outcomes, key=lambda n: places[n.block, columns.get(n.name, n.name)])
    reach, loops = descendants_of(table), loops_of(table)
    links = [_link(table, a, b, reach, loops) for b in outcomes for a in sources if a != b and b in reach[a]]
    if not links and (source or outcome):
        ends = " ".join([f"from '{source}'"] * bool(source) + [f"to '{outcome}'"] * bool(outcome))
        raise BayesSEMError(f"No path leads {ends}, so the model has no such effect. Check the order of the names.")
    return links


def _link(
    table: Table, source: Node, outcome: Node, reach: Mapping[Node, set[Node]], loops: Sequence[Sequence[Node]]
) -> Link:
    mediators = {node for node in reach[source] if outcome in reach[node]}

    def routes(start: tuple[Node, ...]) -> Iterator[tuple[Node, ...]]:
        for node in dict.fromkeys(path.target for _, path in table.paths_from[start[-1]]):
            if node in mediators:
                yield from routes((*start, node))
            elif node == outcome and len(start) > 1:
                yield (*start, node)

    met = tuple(tuple(loop) for loop in loops if mediators.intersection(loop))
    found = () if met else tuple(islice(routes((source,)), MOST_ROUTES + 1))
    name = f"{outcome.name}~{source.name}{table.blocks[source.block].suffix}"
    is_direct = any(path.source == source for _, path in table.paths_to[outcome])
    kind = table.outcome_of.get(outcome.name)
    column = next((column for column, own in table.outcomes.items() if own == kind), outcome.name)
    observed = any(not own.traits.is_latent_normal for node in mediators if (own := table.outcome_at(node)))
    is_linear = not observed and (kind is None or kind.family == "student_t")
    found = found if 1 < len(found) <= MOST_ROUTES else ()
    return Link(source, outcome, name, is_direct, bool(mediators), found, met, column, observed, is_linear)


def needs_simulation(table: Table, link: Link, dummies: Dummies) -> bool:
    """Whether no product of coefficients is the effect on the outcome's own scale.

    That holds too for a change of level, if the levels differ in a mediator's slope or the reference has a dummy.
    """
    rivals, column = dummies.exclusive.get(link.source.name, ()), dummies.column_of(link.source.name)
    if not link.is_linear or not rivals or table.has_levels:
        return not link.is_linear
    if column and column.reference in column.dummies.values():
        return True
    reach = descendants_of(_linearized(table))
    mediators = {node.name for node in reach[link.source] if link.outcome in reach[node]}
    return any(mediators.intersection(parts) and set(rivals).intersection(parts) for parts in table.products.values())


def link_scale(table: Table, link: Link) -> str:
    """Say what the outcome's linear predictor is."""
    name, outcome = link.outcome.name, table.outcome_of.get(link.outcome.name)
    if outcome is None or outcome.family == "student_t":
        return f"mean of {name}"
    if outcome.traits.is_latent_normal:
        return f"latent response of {name}"
    return f"{'log odds' if outcome.is_logistic(name) else 'log mean'} of {name}"


def check_request(links: Sequence[Link], is_raw: bool, scale: str, contrast: Any, dummies: Dummies) -> None:
    if not isinstance(scale, str) or scale not in ("outcome", "link"):
        raise BayesSEMError(f"scale must be 'outcome' (its own scale) or 'link' (its linear predictor), not {scale!r}.")
    if contrast is None:
        return
    if links and (column := dummies.column_of(links[0].source.name)):
        raise BayesSEMError(
            f"'{column.name}' is categorical, and each level is set against {column.reference}. Leave contrast= out. "
            f"For another reference, list it first in dummy_code={{'{column.name}': [...]}}."
        )
    ends = contrast if isinstance(contrast, tuple | list | np.ndarray) else ()
    if len(ends) != 2 or not all(isinstance(end, Real) and isfinite(end) for end in ends):
        raise BayesSEMError(f"contrast= takes two values of the source, as in contrast=(0, 10), not {contrast!r}.")
    if len({link.source.name for link in links}) > 1 or not is_raw:
        raise BayesSEMError("contrast= needs one source, and goes with neither standardized=True nor scale='link'.")


def check_at(table: Table, at: Any, dummies: Dummies, covariates: Collection[str] = ()) -> None:
    """Refuse what is no value of a moderator. Through a link that is not linear, any of the `covariates` is one."""
    variables = [part for parts in table.products.values() for part in parts]
    variables += [*(node.name for node in levels.cross_level_moderators(table)), *covariates]
    names = list(dict.fromkeys(map(dummies.variable_of, variables)))
    if not isinstance(at, Mapping) or not all(
        np.ndim(value) == 0 if name in dummies.columns else isinstance(value, Real) and isfinite(value)
        for name, value in at.items()
    ):
        raise BayesSEMError(f"at= takes one number for each moderator, or one level, as in at={{'w': 4}}, not {at!r}.")
    for name in (name for name in at if dummies.variable_of(name) not in names):
        advice = f"The moderators are {listing(names)}." if names else "This model has none, so leave at= out."
        raise BayesSEMError(f"at= names '{name}', which is no part of a product and predicts no slope. {advice}")


def moderator_values(solution: Solution, at: Mapping[str, float]) -> dict[Node, float]:
    """Return each moderator's value: the one given, or else its mean in its group. An unknown mean is NaN."""
    table, values = solution.table, {}
    in_products = [node for _, _, others in _moderated_paths(table) for node in others]
    for node in (*in_products, *levels.cross_level_moderators(table)):
        nodes = table.at_all_levels(node) if table.has_means else []
        values[node] = float(at.get(node.name, np.mean(sum(map(solution.mean, nodes))) if nodes else nan))
    return values


def conditions(
    links: Sequence[Link], values: Mapping[Node, float], at: Mapping[str, Value], dummies: Dummies, solution: Solution
) -> dict[str, str]:
    """Say, for each effect, the values of the moderators on which it depends."""
    ones, given = dict.fromkeys(values, 1.0), dummies.in_words(at)
    base = effects(links, False, ones, solution) if values else {}
    said: dict[str, dict[str, None]] = {name: {} for name in base}
    for node, value in values.items():
        text = given.get(node.name) or dummies.at_mean(node.name, value)
        for name, moved in effects(links, False, ones | {node: 2.0}, solution).items():
            if np.isnan(moved).all():
                said[name]["undefined: moderated at the other level"] = None
            elif not np.allclose(moved, base[name], rtol=1e-9, atol=0):
                said[name][text if isfinite(value) else f"the mean of {node.name} is unknown: give at="] = None
    return {name: ", ".join(texts) for name, texts in said.items()}


def effects(
    links: Sequence[Link], in_sds: bool, moderators: Mapping[Node, float], solution: Solution, width: Any = 1
) -> dict[str, Any]:
    """Return the effects of a change by `width`. Those through a feedback loop are undefined where it is unstable."""
    table, values, arithmetic = _linearized(solution.table), list(solution.values), solution.arithmetic
    if slopes := levels.slopes_at(solution, moderators):
        values = [slopes.get(row, Polynomial.of(value)) for row, value in enumerate(values)]
    for path, row, others in _moderated_paths(solution.table):
        multiplier = prod(moderators[node] for node in others)
        # An effect that crosses levels would go on along the paths of the product's level, not those of its own.
        is_known = isfinite(multiplier) and (
            path.block == others[0].block or not any(table.paths_from[end] for end in table.at_all_levels(path.target))
        )
        values.append(values[row] * (arithmetic.number(exact(multiplier)) if is_known else arithmetic.undefined))
    values += [0] * (len(table.parameters) - len(values))  # `carried` adds these paths' effects
    paths: dict[Node, dict[Node, Any]] = {node: {} for node in table.paths_to}
    for row, path in table.paths:
        paths[path.target][path.source] = values[row] + paths[path.target].get(path.source, 0)
    sources = {link.source for link in links} | {path.target for _, path in solution.table.slopes}
    totals = propagate(reduced_form(paths), {node: {node: 1} if node in sources else {} for node in paths})
    found = {}
    for link in links:
        direct, total = paths[link.outcome].get(link.source, 0), totals[link.outcome][link.source]
        more = levels.carried(solution.table, values, totals, link.source, link.outcome)
        direct, total = (
            levels.on_average(solution, own + extra) for own, extra in zip((direct, total), more, strict=True)
        )
        for loop in () if arithmetic.for_status else link.loops:
            total = np.where(is_unstable(table, loop, [levels.on_average(solution, x) for x in values]), np.nan, total)
        parts = {"direct": direct} if link.is_direct else {}
        parts |= {"indirect": total - direct} if link.is_indirect else {}
        for route in link.routes:
            via = listing((node.name for node in route[1:-1]), len(route), "then")
            last = paths[route[-1]][route[-2]] + levels.carried(solution.table, values, totals, *route[-2:])[0]
            parts[f"via {via}"] = levels.on_average(solution, last * prod(paths[b][a] for a, b in pairwise(route[:-1])))
        for kind, value in (parts | {"total": total}).items():
            raw = value if width == 1 else value * arithmetic.number(width)
            found[f"{link.name}: {kind}"] = solution.in_sds(raw, link.outcome, link.source) if in_sds else raw
    return found
