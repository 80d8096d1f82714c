"""What data offer to a model with latent classes.

Where the classes can be told apart, each one's own moments and its odds are determined, as if they were groups. That
is so if all differ in a continuous or a count outcome (Yakowitz and Spragins 1968), or in enough independent items
(Allman, Matias and Rhodes 2009). Otherwise the rank is that of the response patterns' probabilities.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations
from math import ceil, inf, prod
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample, with_constant
from bayessem.identification.evaluation import moment_values
from bayessem.identification.moments import Moment, span_of_rows, typical_sds
from bayessem.spec.description.class_variables import CLASS
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.families import ZERO, Outcome
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.priors.class_labels import membership_of

SPARE = 5  # patterns beyond the number of parameters
ROWS_IN_FULL = 4  # with more kinds of row, they share this many sets of patterns


class KindOfRow(NamedTuple):
    observed: list[str]
    covariates: Floats


def class_moments(table: Table, sample: Sample | None, within: list[Moment]) -> list[Moment]:
    """`within` holds the moments that the classes would have as groups."""
    if can_be_told_apart(table, sample, within):
        return [*within, *_log_odds(table, sample)]
    return list(_patterns(table, sample))


def can_be_told_apart(table: Table, sample: Sample | None, within: list[Moment]) -> bool:
    return _differ_in_numbers(table, within) or _differ_in_enough_items(table, sample)


def count_of_cells(table: Table, names: Sequence[str]) -> float:
    """Return the number of these variables' response patterns, which is infinite unless all are categorical."""
    outcomes = dict.fromkeys(table.outcome_of.get(name) for name in names)
    return prod(len(outcome.levels) if outcome and outcome.levels else inf for outcome in outcomes)


def _differ_in_numbers(table: Table, within: list[Moment]) -> bool:
    """Extra zeros do not count, as only their sum over the classes shows."""
    left_out = {name for name, outcome in table.outcome_of.items() if outcome.levels or outcome.traits.part == ZERO}
    moments = [moment for moment in within if left_out.isdisjoint((moment.node.name, moment.other))]
    moments = [moment for moment in moments if moment.kind not in ("third", "fourth")]  # each class has its own sums
    values = moment_values(table.as_groups, moments, generic_values(table), np.sqrt)
    profiles: list[dict[object, float]] = [{} for _ in table.blocks]
    for moment, value in zip(moments, values, strict=True):
        key = (
            moment.kind,
            moment.node.name,
            moment.other,
            moment.design,
            moment.row is None,
            moment.witness and moment.witness[:2],
        )
        profiles[moment.node.block][key] = round(float(value), 10)
    return all(first != second for first, second in combinations(profiles, 2))


def _differ_in_enough_items(table: Table, sample: Sample | None) -> bool:
    """Kruskal's condition, on three sets of the items that are observed together and are free in every class."""
    linked = {node.name for members in covariance_sets(table) for node in members.nodes}
    linked |= {path.source.name for _, path in table.paths}
    linked |= {path.target.name for _, path in table.paths if path.source.name not in table.blocks[0].covariates}
    seen = max((kind.observed for kind in _kinds_of_row(table, sample)), key=len)
    items = [outcome for outcome in table.outcomes.values() if outcome.levels and linked.isdisjoint(outcome.predictors)]
    sizes = [len(item.levels) for item in items if item.predictors[0] in seen and _is_free_in_each_class(table, item)]
    cells = [1, 1, 1]  # of each set
    for size in sorted(sizes, reverse=True):
        cells[cells.index(min(cells))] *= size
    has_only_ties = all(rule.copied_row is not None for rule in table.rules.values())
    return has_only_ties and sum(min(count, table.classes) for count in cells) >= 2 * table.classes + 2


def _is_free_in_each_class(table: Table, item: Outcome) -> bool:
    nodes = [Node(block, name) for block in range(table.classes) for name in item.predictors]
    rows = [row for node in nodes for row in table.threshold_rows.get(node, [table.intercept_rows[node]])]
    return all(table.copies.get(row) == [row] for row in rows)


def _log_odds(table: Table, sample: Sample | None) -> Iterator[Moment]:
    """Yield each class's log odds against the last, at rows that span the data's values of their predictors."""
    rows_by_class, predictors = membership_of(table)
    spanned = span_of_rows(with_constant(sample.cases[0].take(predictors)), predictors) if sample else []
    designs = [list(dict(design).values()) for design in spanned] or np.eye(rows_by_class.shape[1]).tolist()
    for number, rows in enumerate(rows_by_class[:-1].tolist()):
        for design in designs:
            yield Moment("rows", Node(number, CLASS), weights=tuple(zip(rows, design, strict=True)))


def _kinds_of_row(table: Table, sample: Sample | None) -> list[KindOfRow]:
    """Return some distinct rows of the covariates, each with the outcomes observed there, the fullest first."""
    block, most = table.blocks[0], len(table.independent) + SPARE
    if sample is None:
        rows = np.random.default_rng(0).normal(size=(most if block.covariates else 1, len(block.covariates)))
        return [KindOfRow(list(block.observed), row) for row in rows.round(3)]
    cases = sample.cases[0]
    rows = np.unique(np.hstack([np.isnan(cases.take(block.observed)), cases.take(block.covariates)]), axis=0)
    missing, covariates = np.hsplit(rows, [len(block.observed)])
    order = np.lexsort([np.random.default_rng(0).random(len(rows)), missing.sum(axis=1)])
    kinds: list[KindOfRow] = []
    for row in order[: 20 * most]:
        observed = [name for name, is_missing in zip(block.observed, missing[row], strict=True) if not is_missing]
        if not any((kind.covariates == covariates[row]).all() and {*kind.observed} >= {*observed} for kind in kinds):
            kinds.append(KindOfRow(observed, covariates[row]))
        if len(kinds) == most:
            break
    return kinds


def _patterns(table: Table, sample: Sample | None) -> Iterator[Moment]:
    kinds, sds = _kinds_of_row(table, sample), typical_sds(table, sample)
    for_each_kind = ceil((len(table.independent) + SPARE) * min(len(kinds), ROWS_IN_FULL) / len(kinds))
    for number, kind in enumerate(kinds):
        design = tuple((name, sds[name]) for name in kind.observed)
        at = tuple(zip(table.blocks[0].covariates, kind.covariates.tolist(), strict=True))
        for place in range(int(min(for_each_kind, count_of_cells(table, kind.observed) - 1))):
            yield Moment("pattern", Node(0, CLASS), design=design, row=number * for_each_kind + place, at=at)
