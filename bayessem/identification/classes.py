"""What data offer to a model with latent classes.

Where the classes can be told apart, each one's own moments and its odds are determined, as if they were groups. That
is so if all differ in a continuous or a count outcome (Yakowitz and Spragins 1968), or in enough independent items
(Allman, Matias and Rhodes 2009). Otherwise the rank is that of the response patterns' probabilities.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from math import inf, prod

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample, with_constant
from bayessem.identification.evaluation import moment_values
from bayessem.identification.moments import Moment, observable_moments, span_of_rows
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.families import ZERO
from bayessem.spec.description.membership import CLASS
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.priors.class_labels import membership_of

SPARE = 5  # patterns beyond the number of parameters
ROWS_IN_FULL = 4  # with more kinds of row, they share this many sets of patterns


def class_moments(table: Table, sample: Sample | None) -> list[Moment]:
    within = observable_moments(table.as_groups, sample and replace(sample, groups=sample.groups * table.classes))
    if _differ_in_numbers(table, within) or _differ_in_enough_items(table, sample):
        return [*within, *_log_odds(table, sample)]
    return list(_patterns(table, sample))


def count_of_cells(table: Table) -> float:
    """Return the number of response patterns, which is infinite unless every outcome is categorical."""
    return _cells(table, list(table.blocks[0].observed))


def _cells(table: Table, names: list[str]) -> float:
    outcomes = dict.fromkeys(table.outcome_of.get(name) for name in names)
    return prod(len(outcome.levels) if outcome and outcome.levels else inf for outcome in outcomes)


def _differ_in_numbers(table: Table, within: list[Moment]) -> bool:
    """Extra zeros do not count, as only their sum over the classes shows."""
    apart = {name for name, own in table.outcome_of.items() if own.levels or own.traits.part == ZERO}
    own = [moment for moment in within if apart.isdisjoint((moment.node.name, moment.other))]
    found: list[dict[object, float]] = [{} for _ in table.blocks]
    for m, value in zip(own, moment_values(table.as_groups, own, generic_values(table), np.sqrt), strict=True):
        found[m.node.block][m.kind, m.node.name, m.other, m.design, m.row is None] = round(float(value), 10)
    return all(first != second for first, second in combinations(found, 2))


def _differ_in_enough_items(table: Table, sample: Sample | None) -> bool:
    """Kruskal's condition, on three sets of the items that are observed together and are free in every class."""
    linked = {node.name for members in covariance_sets(table) for node in members.nodes}
    linked |= {p.source.name for _, p in table.paths}
    linked |= {p.target.name for _, p in table.paths if p.source.name not in table.blocks[0].covariates}
    seen = max((names for names, _ in _kinds_of_row(table, sample)), key=len)
    cells, sizes = [1, 1, 1], []
    for outcome in (own for own in table.outcomes.values() if own.levels and linked.isdisjoint(own.predictors)):
        nodes = (Node(block, name) for block in range(table.classes) for name in outcome.predictors)
        rows = (row for node in nodes for row in table.threshold_rows.get(node, [table.intercept_rows[node]]))
        if outcome.predictors[0] in seen and all(table.copies.get(row) == [row] for row in rows):
            sizes.append(len(outcome.levels))
    for size in sorted(sizes, reverse=True):
        cells[cells.index(min(cells))] *= size
    is_free = all(rule.copied_row is not None for rule in table.rules.values())
    return is_free and sum(min(count, table.classes) for count in cells) >= 2 * table.classes + 2


def _log_odds(table: Table, sample: Sample | None) -> Iterator[Moment]:
    rows, predictors = membership_of(table)
    spanned = span_of_rows(with_constant(sample.cases[0].take(predictors)), predictors) if sample else []
    lines = [[value for _, value in line] for line in spanned] or np.eye(rows.shape[1]).tolist()
    for number, own in enumerate(rows[:-1].tolist()):
        yield from (Moment("rows", Node(number, CLASS), weights=tuple(zip(own, line, strict=True))) for line in lines)


def _kinds_of_row(table: Table, sample: Sample | None) -> list[tuple[list[str], Floats]]:
    """Return some distinct rows of the covariates, each with the outcomes observed there, the fullest first."""
    block, most = table.blocks[0], len(table.independent) + SPARE
    if sample is None:
        rows = np.random.default_rng(0).normal(size=(most if block.covariates else 1, len(block.covariates)))
        return [(list(block.observed), row) for row in rows.round(3)]
    cases, size = sample.cases[0], len(block.observed)
    rows = np.unique(np.hstack([np.isnan(cases.take(block.observed)), cases.take(block.covariates)]), axis=0)
    rows = rows[np.lexsort([np.random.default_rng(0).random(len(rows)), rows[:, :size].sum(axis=1)])][: 20 * most]
    kept: list[Floats] = []
    for row in rows:
        if len(kept) < most and not any((own[size:] == row[size:]).all() and (own <= row).all() for own in kept):
            kept.append(row)
    return [([name for name, gone in zip(block.observed, row, strict=False) if not gone], row[size:]) for row in kept]


def _patterns(table: Table, sample: Sample | None) -> Iterator[Moment]:
    kinds, sds = _kinds_of_row(table, sample), sample.scales.sds if sample else {}
    each = -(-(len(table.independent) + SPARE) * min(len(kinds), ROWS_IN_FULL) // len(kinds))
    for number, (names, row) in enumerate(kinds):
        design = tuple((name, 1.0 if name in table.outcome_of else sds.get(name, 1.0)) for name in names)
        at = tuple(zip(table.blocks[0].covariates, row.tolist(), strict=True))
        for place in range(int(min(each, _cells(table, names) - 1))):
            yield Moment("pattern", Node(0, CLASS), design=design, row=number * each + place, at=at)
