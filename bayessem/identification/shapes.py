"""The rank where moments only bound it: for a logit with latent causes, and for a confounded observed mediator.

The responses' distribution is a function of the linear predictors' moments, so these bound its rank from above. The
bound from below takes each logit as a probit, and each mediator as linear. Between the two, only the shape of the
distribution can tell. A large table of responses, or a count or a continuous variable among them, gives it room to
tell all. For a small table, the rank of the cells' probabilities is found numerically.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace

from bayessem.data.sample import Sample
from bayessem.identification.cells import numerical_null_space, small_tables
from bayessem.identification.evaluation import unseen_variances
from bayessem.identification.features import Features
from bayessem.identification.moments import Moment, logistic_nodes, observable_moments
from bayessem.identification.null_space import Method, NullSpace
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import implied_moments


def with_shapes(base: NullSpace, sample: Sample | None) -> NullSpace:
    """Return a null space whose moments have the rank that the whole distribution has."""
    table = base.table
    if table.classes:  # categories show factors within the classes only in part
        is_exact = not (table.latents and any(own.levels for own in table.outcomes.values()))
        return base if is_exact else replace(base, method="upper bound")
    if any(moment.witness for moment in base.moments):
        return replace(base, method=_method_of_witnesses(base))
    if all(outcome.traits.is_latent_normal for outcome in table.outcomes.values()):
        return base
    linear = _with_linear_mediators(table)
    variances, confounded = variances_of_logits(table), list(_confounded(table, linear))
    most = max(_deficiency(linear, observable_moments(linear, sample)) if confounded else 0, len(base.directions))
    if not most or not (variances or confounded) or most == _deficiency(table, [*base.moments, *variances]):
        return base
    nodes = [*(m.node for m in variances), *(z for z, _ in confounded)]
    small = [] if table.has_levels else small_tables(table, base.moments, sample, nodes)  # a cluster's table is large
    inside = {node for cells in small for node in cells.nodes}
    moments = [*base.moments, *(m for m in variances if m.node not in inside)]
    if small:
        deficiency, moving = numerical_null_space(table, small, [m for m in moments if m.node not in inside])
        for pair in (pair for pair in confounded if pair[0] in inside):
            if _deficiency(table, moments) < deficiency and moving & {row for row, _ in table.paths_to[pair[0]]}:
                moments = list(_merged(moments, *pair))
        open_variances = [[m for m in variances if m.node in cells.nodes] for cells in small]
        moments = _matched(table, moments, open_variances, deficiency, moving)
    method: Method = "numerical" if inside.issuperset(nodes) else "upper bound"
    return NullSpace(table, moments, method=method, rests_on_shape=_deficiency(table, moments) < most)


def _method_of_witnesses(base: NullSpace) -> Method:
    """Return how the rank of a witness design's moments relates to that of the whole distribution.

    Higher cumulants, or the shape of a logit, might close what they leave open. And categories show the moments of a
    latent response only if it is normal.
    """
    table = base.table
    is_curved = any(Features(table, block).is_curved for block in table.lowest_blocks)
    if any(_confounded(table, _with_linear_mediators(table.given_slopes))) or (is_curved and unseen_variances(table)):
        return "upper bound"
    return "lower bound" if base.directions and (is_curved or variances_of_logits(table.given_slopes)) else "exact"


def _matched(
    table: Table, moments: list[Moment], variances: Sequence[list[Moment]], deficiency: int, moving: set[int]
) -> list[Moment]:
    """Add each table's variances, singly or else in arbitrary sums, until these directions alone are left."""
    rng = random.Random(0)

    def blurred(moment: Moment, others: Sequence[Moment], size: float) -> Moment:
        return moment._replace(plus=(*moment.plus, *((size * rng.random(), other) for other in others)))

    for as_sums in (False, True):
        for own, moment in [(group, moment) for group in variances for moment in group]:
            left = NullSpace(table, [*moments, blurred(moment, own * as_sums, 1.0)])
            if deficiency <= len(left.directions) < _deficiency(table, moments) and moving <= set(left.moving()):
                moments = list(left.moments)
    # A logit's ridge runs close to a probit's, but no formula that is constant on the one need be so on the other.
    for own in variances:
        nodes = {moment.node for moment in own}
        bent = [blurred(m, own, 1e-4) if m.node in nodes and m.kind != "covariance" else m for m in moments]
        moments = bent if _deficiency(table, bent) == _deficiency(table, moments) else moments
    return moments


def _deficiency(table: Table, moments: Sequence[Moment]) -> int:
    return len(NullSpace(table, moments).directions)


def variances_of_logits(table: Table) -> list[Moment]:
    """Return the moments that logits have beyond those of probits, where latent variables make them vary."""
    values, found = generic_values(table), []
    implied = implied_moments(table, values)
    for node in logistic_nodes(table):
        cov, row = implied[node.block].cov[node.name], table.variance_rows[node]
        if cov.get(node.name, 0) > values[row]:
            found.append(Moment("covariance", node, node.name, row=row))
            levels = table.outcome_of[node.name].own if node.name in table.outcome_of[node.name].own else ()
            found += [Moment("covariance", node, other) for other in levels if other < node.name and other in cov]
    return found


def _with_linear_mediators(table: Table) -> Table:
    """Return the table in which an observed value is its linear predictor plus a residual."""
    values = table.observed_values
    noisy = {row for node, row in table.variance_rows.items() if node.name in values.values()}
    parameters = (
        replace(p, by_value=False, fixed=1.0 if row in noisy and p.fixed == 0 else p.fixed)
        for row, p in enumerate(table.parameters)
    )
    blocks = (replace(b, covariates=tuple(name for name in b.covariates if name not in values)) for b in table.blocks)
    return replace(table, parameters=tuple(parameters), blocks=tuple(blocks)) if values else table


def _confounded(table: Table, linear: Table) -> Iterator[tuple[Node, str]]:
    """Yield each variable beside an outcome whose value affects it, and with which it shares a normal cause."""
    if table.observed_values:
        implied, later = implied_moments(table, generic_values(table)), descendants_of(linear)
        for node in (node for node in table.variance_rows if node.name in table.observed_values.values()):
            shared = (z for z in sorted(later[node]) if implied[z.block].cov[z.name].get(node.name, 0))
            yield from ((z, node.name) for z in shared if z not in table.latents)


def _merged(moments: Sequence[Moment], node: Node, cause: str) -> Iterator[Moment]:
    """Let the effect of a value show only in the outcome's mean, and in one sum with their covariance."""
    key = observed_value(cause)
    for m in moments:
        if m.kind == "covariance" and {m.node, Node(m.node.block, m.other)} == {node, Node(node.block, cause)}:
            yield m._replace(plus=(*m.plus, (1.0, Moment("slope", node, design=((key, 1.0),)))))
        elif m.node == node and m.kind == "mean":
            yield m._replace(design=(*m.design, (key, 0.5)))
        elif m.node != node or m.design != ((key, 1.0),):
            yield m
