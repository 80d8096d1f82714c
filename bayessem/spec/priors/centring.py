"""Default priors for a random intercept at the mean of its slopes' predictors.

With y = i + s x, the intercept at x = 0 is i = m - c s, where m is that at the mean c of x. For a far origin, i is
nearly a multiple of s, and priors on its SD and their correlation would press the variance of s to zero. So the priors
are on the model in m. The table's rows are a linear function of that model's, with Jacobian 1:

    cov(i, k) = cov(m, k) - c cov(s, k),    E(i) = E(m) - c E(s),    and likewise for each predictor of both.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.pilot import Pilot

type Means = Mapping[Node, Mapping[Node, Fraction]]  # of the predictors, by intercept and slope

NEGLIGIBLE = 1e-6  # a mean, in the predictor's SDs


@dataclass(frozen=True, slots=True)
class Centring:
    """The rows that differ between the two models, each in terms of the other model's rows."""

    stated: Mapping[int, Linear] = field(default_factory=dict)
    centred: Mapping[int, Linear] = field(default_factory=dict)

    def to_stated(self, values: Any) -> Any:
        return _mapped(self.stated, values)

    def to_centred(self, values: Any) -> Any:
        return _mapped(self.centred, values)


def _mapped(forms: Mapping[int, Linear], values: Any) -> Any:
    """`values` holds every row's, as a list or an array."""
    if not forms:
        return values
    result = values.copy()
    for row, form in forms.items():
        result[row] = form.at(values.__getitem__)
    return result


def centring_of(table: Table, pilot: Pilot, scales: Scales, is_default: Callable[[int], bool]) -> Centring:
    """Centre what can be: the rows that change must be free, have default priors, and be tied only across classes."""
    movable = _movable_rows(table, is_default)
    slopes = _means_of_random_slopes(table, pilot)
    means = {**slopes, **dict(_means_of_growth_factors(table, scales))}
    stated: dict[int, Linear] = {}
    centred: dict[int, Linear] = {}
    for sign, forms in ((-1, stated), (1, centred)):
        covariances: dict[int, Linear] = {}
        regressions: dict[int, Linear] = {}
        for number in dict.fromkeys(node.block for node in means):
            in_block = {node: _times(weights, sign) for node, weights in means.items() if node.block == number}
            covariances |= _covariances(table, in_block, movable)
        for intercept, weights in slopes.items():
            regressions |= _regressions(table, intercept, _times(weights, sign), movable)
        for changed in (covariances, regressions):
            if _keeps_ties(table, changed):
                forms.update(changed)
    return Centring(stated, centred)


def _movable_rows(table: Table, is_default: Callable[[int], bool]) -> set[int]:
    held = {row for rows in table.wiggles for row in rows}
    for row, rule in table.rules.items():
        if rule.copied_row not in table.in_all_classes[row]:
            held.update(rule.terms)
    return {row for lead, rows in table.copies.items() if lead not in held and is_default(lead) for row in rows}


def _keeps_ties(table: Table, forms: Mapping[int, Linear]) -> bool:
    """Whether each row that the classes share changes alike in all of them."""
    return all(forms.get(other) == form for row, form in forms.items() for other in table.equal_to(row))


def _times(weights: Mapping[Node, Fraction], sign: int) -> dict[Node, Fraction]:
    return {node: sign * weight for node, weight in weights.items()}


def _means_of_random_slopes(table: Table, pilot: Pilot) -> Means:
    means: dict[Node, dict[Node, Fraction]] = {}
    for _, path in table.slopes:
        mean = pilot.observed_mean(table.multiplied_parts(path))
        if abs(mean) <= NEGLIGIBLE * pilot.sds[path.source]:
            continue
        for slope in table.rv_parts(path):
            intercept = Node(slope.block, path.target.name)
            if intercept in table.above(path.target):
                means.setdefault(intercept, {})[slope] = exact(mean)
    return means


def _means_of_growth_factors(table: Table, scales: Scales) -> Iterator[tuple[Node, dict[Node, Fraction]]]:
    """Yield each factor whose loadings are all 1, with those that weigh its indicators by times that all miss 0."""
    times: dict[Node, dict[Node, float]] = {}
    for row, path in table.paths:
        if path.op == "=~":
            column = scales.means.get(table.products[path.source.name][1], 0.0) if path.column else 1.0
            times.setdefault(Node(path.block, path.lhs), {})[path.target] = table.constants.get(row, np.nan) * column
    for intercept, ones in times.items():
        if set(ones.values()) == {1.0}:
            mean_times = {}
            for slope, loadings in times.items():
                occasions = np.array([*loadings.values()])
                misses_zero = occasions.min() > 0 or occasions.max() < 0
                if loadings.keys() == ones.keys() and misses_zero and (occasions != 1).any():
                    mean_times[slope] = exact(occasions.mean())
            if mean_times:
                yield intercept, mean_times


def _covariances(table: Table, means: Means, movable: Collection[int]) -> dict[int, Linear]:
    """Return the changed cells of T S T', where T adds multiples of the slopes to the intercepts."""
    number = next(iter(means)).block
    rows = {frozenset((p.source, p.target)): row for row, p in enumerate(table.parameters) if p.op == "~~"}
    nodes = [node for node in table.variance_rows if node.block == number]
    forms = {}
    for pair in combinations_with_replacement(nodes, 2):
        first, second = ({node: Fraction(1), **means.get(node, {})} for node in pair)
        change = Linear()
        for (a, weight_a), (b, weight_b) in list(product(first.items(), second.items()))[1:]:
            cell = rows.get(frozenset((a, b)))
            if cell is not None:
                change += table.forms[cell].times(weight_a * weight_b)
        if change != Linear():
            row = rows.get(frozenset(pair), -1)
            if row not in movable:
                return {}
            forms[row] = table.forms[row] + change
    return forms


def _regressions(
    table: Table, intercept: Node, means: Mapping[Node, Fraction], movable: Collection[int]
) -> dict[int, Linear]:
    """Return the changed mean or thresholds of a random intercept, and its regressions on its slopes' predictors."""

    def cause_of(parameter: Parameter) -> Node | None:
        return parameter.source if parameter.is_path else None

    def inputs_of(node: Node) -> dict[Node | None, int]:
        rows = [*(row for row, _ in table.paths_to[node]), table.intercept_rows[node]]
        return {cause_of(table.parameters[row]): row for row in rows if table.constants.get(row) != 0}

    changes: dict[Node | None, Linear] = {}
    for slope, mean in means.items():
        for cause, row in inputs_of(slope).items():
            changes[cause] = changes.get(cause, Linear()) + table.forms[row].times(mean)
    forms, inputs = {}, inputs_of(intercept)
    if None not in inputs and None in changes:
        thresholds = [row for part in table.parts_of(intercept) for row in table.threshold_rows.get(part, ())]
        forms = {row: table.forms[row] - changes[None] for row in thresholds or [-1]}
        del changes[None]
    for cause, change in changes.items():
        row = inputs.get(cause, -1)
        forms[row] = table.forms[row] + change
    return forms if all(row in movable for row in forms) and not table.paths_from[intercept] else {}


def centred_pilot(table: Table, pilot: Pilot, centring: Centring) -> Pilot:
    """Return the estimate for the centred model. The intercepts' units no longer need to allow for a far origin."""
    units, values = dict(pilot.units), centring.to_centred(list(pilot.values))
    for row in centring.stated:
        parameter = table.parameters[row]
        if parameter.op == "~~":
            values[row] = 0.0  # which widens no prior
        if parameter.kind == "covariances":
            continue
        for node in table.parts_of(parameter.target):
            if node in table.rv_nodes:
                units[node] = pilot.units[table.parts_of(node)[0]]
            elif node in table.latents:
                units[node] = max(pilot.units[p.target] for _, p in table.paths_from[node] if p.op == "=~")
            elif table.below(node):
                units[node] = max(*pilot.observed[node.block].of([node.name]).sds, pilot.sds[node])
    return replace(pilot, units=units, values=values)
