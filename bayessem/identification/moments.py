"""The moments that a design offers. Whatever no function of them determines is unidentified."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.data.sample import Cases, Sample, root_of, with_constant
from bayessem.identification.class_patterns import pattern_values
from bayessem.identification.coefficients import with_coefficients
from bayessem.spec.building.exploratory import factor_rows
from bayessem.spec.building.products import upstream_of
from bayessem.spec.description.families import LOG_DF, LOGISTIC_VARIANCE
from bayessem.spec.description.linear import exact
from bayessem.spec.description.paths import descendants_of
from bayessem.spec.description.table import Node, Number, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, implied_moments
from bayessem.spec.traversal.population import Population
from bayessem.spec.traversal.recursion import Recursion

type DesignRow = tuple[tuple[str | None, float], ...]  # each covariate's value; None stands for the constant


class Moment(NamedTuple):
    """A covariance with `other`, or the mean at a `design` row, which a threshold's `row` is measured from.

    A covariance with a `row` is the residual's variance alone. `plus` holds other moments, with their weights,
    that the data do not tell apart from this one. A moderated model's moments are those `at` a row of covariates,
    and its third and fourth cumulants are of the sum of variables whose weights are in `design`.
    A `pattern` is as `class_patterns.py` describes. `rows` and `rotation` are sums of the rows in `weights`: the first
    of what the data determine, and the second of loadings, which stands for a condition that a rotation sets.
    """

    kind: Literal["mean", "slope", "covariance", "third", "fourth", "pattern", "rows", "rotation"]
    node: Node
    other: str = ""
    design: DesignRow = ()
    row: int | None = None
    plus: tuple[tuple[float, "Moment"], ...] = ()
    at: DesignRow = ()
    weights: tuple[tuple[int, float], ...] = ()


def observable_moments(table: Table, sample: Sample | None = None) -> list[Moment]:
    """With no sample, assume plenty of complete rows. A product has no moments with the variables that precede it."""
    moments: list[Moment] = []
    omitted = {frozenset((product, name)) for product, earlier in upstream_of(table).items() for name in earlier}
    later = descendants_of(table) if table.observed_values else {}
    shapes = {n for n, outcome in table.outcome_of.items() if outcome.traits.part == LOG_DF and n not in outcome.own}
    omitted |= {frozenset((name, node.name)) for name in shapes for node in table.paths_to}
    for number, block in enumerate(table.blocks):
        group = sample.groups[table.group_of(number)] if sample else None
        names = block.observed
        covariates = {name: [key for key in block.covariates if {name, key} not in omitted] for name in names}
        for key in table.observed_values.keys() & block.covariates:  # a value bears only on what follows it
            for name in (name for name in names if Node(number, name) not in later[Node(number, key)]):
                covariates[name] = [other for other in covariates[name] if other != key]
        designs: dict[str, list[DesignRow]] = {n: [((key, 1.0),) for key in (None, *covariates[n])] for n in names}
        together = np.ones((len(names), len(names)), dtype=bool)
        if isinstance(group, Cases):
            together = _covered(table, number, group, covariates, designs)
        for i, name in enumerate(names):
            node = Node(number, name)
            first, *slopes = designs[name]
            if table.has_means and node == table.parts_of(node)[-1]:
                cuts = table.threshold_rows.get(table.parts_of(node)[0], [None])
                moments += [Moment("mean", node, design=first, row=row) for row in cuts]
            moments += [Moment("slope", node, design=design) for design in slopes]
            others = [names[j] for j in range(i + 1) if together[i, j] and {name, names[j]} not in omitted]
            if outcome := table.outcome_at(node):
                if outcome.levels or name not in outcome.own:  # categories show no variance
                    others = [other for other in others if other not in (outcome.own if outcome.levels else [name])]
                elif outcome.traits.variance is None and not outcome.traits.is_latent_normal and name in others:
                    # A dispersion or a t scale shapes the distribution otherwise than a normal factor does.
                    moments.append(Moment("covariance", node, name, row=table.variance_rows[node]))
            moments += [Moment("covariance", node, other) for other in others]
    return [*moments, *_rotations(table)]


def _rotations(table: Table) -> Iterator[Moment]:
    """Any conditions stop a rotation, if they are as many as its dimensions. These leave it out of the deficiency."""
    rng = np.random.default_rng(0)
    for rotation in table.rotations:
        rows = factor_rows(table, rotation.factors[0]).loadings.ravel().tolist()
        for weights in rng.integers(-999, 1000, (rotation.dimensions, len(rows))).tolist():
            yield Moment("rotation", rotation.factors[0][0], weights=tuple(zip(rows, weights, strict=True)))


def _covered(
    table: Table, number: int, cases: Cases, covariates: Mapping[str, list[str]], designs: dict[str, list[DesignRow]]
) -> NDArray[np.bool_]:
    """Return which pairs have a covariance to offer, and narrow the `designs` of variables with too few rows."""
    block = table.blocks[number]
    seen, design = ~np.isnan(cases.take(block.observed)), with_constant(cases.take(block.covariates))
    if block.level in (2, 3):
        units = cases.at_level(block.level)
        seen, design = units.cluster_means(seen) > 0, design[units.first_rows]
    spare, spans = seen.sum(axis=0), {}
    for place, name in enumerate(block.observed):
        columns = [0, *(1 + block.covariates.index(covariate) for covariate in covariates[name])]
        key = b"" if seen[:, place].all() else seen[:, place].tobytes(), *columns
        if key not in spans:
            spans[key] = span_of_rows(design[seen[:, place]][:, columns], covariates[name]) or designs[name]
        designs[name] = spans[key]
        if spare[place] <= len(designs[name]):  # the means may use up every row
            spare[place] -= min(len(designs[name]), _free_weights(table, Node(number, name)))
    shared = np.ones((seen.shape[1],) * 2) if seen.all() else seen.T.astype(np.float32) @ seen
    return (shared > 0) & np.outer(spare > 0, spare > 0)


def span_of_rows(design: NDArray[np.float64], covariates: Sequence[str]) -> list[DesignRow]:
    """Return the first row, and differences from it that span the others. Return nothing if they span everything."""
    if not covariates:
        return []
    from scipy.linalg import qr

    differences = design[:, 1:] - design[0, 1:]
    scaled = differences / np.maximum(np.abs(differences).max(axis=0), np.finfo(float).tiny)
    rank = int(np.linalg.matrix_rank(root_of(scaled), tol=1e-9))
    if rank == len(covariates):
        return []
    chosen = qr(scaled.T, mode="r", pivoting=True)[1][:rank]
    rows = np.vstack([design[0], design[chosen] - design[0]]).tolist()
    return [tuple(zip((None, *covariates), row, strict=True)) for row in rows]


def _free_weights(table: Table, node: Node) -> int:
    one, other = (implied_moments(table, generic_values(table, seed))[node.block].mean[node.name] for seed in (0, 1))
    return sum(one[key] != other[key] for key in one)


def logistic_nodes(table: Table) -> list[Node]:
    return [node for node in table.variance_rows if (own := table.outcome_at(node)) and own.is_logistic(node.name)]


def scaled_node(table: Table, block: int, name: str) -> Node:
    """Return the variable of level 1 in whose SD a categorical outcome shows this variable, or this coefficient."""
    return Node(block - block % table.depth, name.partition("~")[0])


def moment_values(
    table: Table, moments: Sequence[Moment], values: Sequence[Any], root: Callable[[Any], Any], number: Number = float
) -> Iterator[Any]:
    """Return the moments in any arithmetic. A categorical variable's are divided by the `root` of its variance."""
    if table.is_moderated:
        return _moderated_values(table, moments, values, root, number)
    if moments and moments[0].kind == "pattern":
        return pattern_values(table, [(m.row, dict(m.design), dict(m.at)) for m in moments], values, root, number)
    implied = with_coefficients(table, values)
    weights = {node: 1 / root(implied[node.block].cov[node.name].get(node.name, 0)) for node in table.threshold_rows}
    noise = number(exact(LOGISTIC_VARIANCE))
    logits = [node for node in logistic_nodes(table) if node not in weights]
    weights |= {node: 1 / root(implied[node.block].cov[node.name].get(node.name, 0) + noise) for node in logits}

    def value_of(moment: Moment) -> Any:
        is_noise = moment.kind == "covariance" and moment.row is not None and moment.node in logits
        value = noise if is_noise else raw_moment(table, moment, values, implied, number)
        for name in (moment.node.name, moment.other) if weights else ():
            value = value * weights.get(scaled_node(table, moment.node.block, name), 1)
        return sum((number(exact(weight)) * value_of(other) for weight, other in moment.plus), value)

    return map(value_of, moments)


def _moderated_values(
    table: Table, moments: Sequence[Moment], values: Sequence[Any], root: Callable[[Any], Any], number: Number
) -> Iterator[Any]:
    recursions, logits = [Recursion(table, block) for block in range(len(table.blocks))], logistic_nodes(table)

    @cache
    def population_at(block: int, at: DesignRow) -> Population:
        return Population(recursions[block], values, {str(name): np.array([x]) for name, x in at}, number)

    @cache
    def weight(node: Node, at: DesignRow) -> Any:
        if node not in table.threshold_rows and node not in logits:
            return 1
        noise = 0 if node in table.threshold_rows else number(exact(LOGISTIC_VARIANCE))
        return 1 / root(sum(population_at(node.block, at).covariance_terms(node.name, node.name), noise))

    for kind, node, other, design, row, _, at, weights in moments:
        if weights:
            yield sum(number(exact(weight)) * values[own] for own, weight in weights)
            continue
        population = population_at(node.block, at)
        if kind == "mean":
            mean = population.mean(node.name)
            yield (mean if row is None else values[row] - mean) * weight(node, at)
        elif kind == "covariance":
            value = sum(population.covariance_terms(node.name, other)) if row is None else values[row]
            yield value * weight(node, at) * weight(node._replace(name=other), at)
        else:
            shares = {str(name): number(exact(w)) * weight(Node(node.block, str(name)), at) for name, w in design}
            yield population.cumulant(shares, 3 if kind == "third" else 4)


def raw_moment(table: Table, moment: Moment, values: Sequence[Any], implied: Sequence[Implied], number: Number) -> Any:
    block, name = moment.node
    if moment.weights:
        return sum(number(exact(weight)) * values[row] for row, weight in moment.weights)
    if moment.kind == "covariance":
        return implied[block].cov[name].get(moment.other, 0) if moment.row is None else values[moment.row]
    mean = implied[block].mean[name]
    total = sum(mean[key] if w == 1 else number(exact(w)) * mean[key] for key, w in moment.design if key in mean)
    for part in table.below(moment.node) if moment.kind == "mean" else ():
        total = total + implied[part.block].mean[name].get(None, 0)
    return total if moment.row is None else values[moment.row] - total
