"""The fast path for single cases whose outcomes, of any family, are independent given normal latent values."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.generalized.batches import Batches
from bayessem.likelihoods.generalized.grid_layout import Items, OneFactorGrid, grid_for, simple_structure
from bayessem.likelihoods.generalized.integrals import CaseIntegrals, affordable_rung
from bayessem.likelihoods.generalized.structure import Structure, has_structure
from bayessem.likelihoods.layout import Layout, central_draw, in_chunks
from bayessem.likelihoods.quadrature.choice import Choice
from bayessem.likelihoods.quadrature.parts import (
    DescribedPart,
    described,
    moments_at,
    parts_of,
    refuse_too_many_sampled,
)
from bayessem.likelihoods.quadrature.rules import ladder_for
from bayessem.likelihoods.quadrature.terms import FEW_DRAWS, measured_rung, measured_terms
from bayessem.likelihoods.walls import walled
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, implied_moments

NODES_FOR_SCORES = {0: 1, 1: 11, 2: 16}  # and else the first rung's. Their outer product needs only a digit or two.


class _Route(NamedTuple):
    """How one group's latent values are treated: on the grid if it has `items`, else by a rule, or else sampled."""

    structure: Structure
    cases: Cases
    items: Items
    is_sampled: bool


class GeneralizedPath(FastPath):
    """Items that each load on one of at most two factors are integrated on a grid (`grid_axis.py`).

    In any other model a change of variables makes each case's latent values nearly standard normal (`kernel.py`).
    They are then integrated out where that is cheap or where the cases have weights, and sampled otherwise.
    """

    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        return bool(table.outcomes) and not table.classes and has_structure(table, sample.cases)

    @cached_property
    def _structures(self) -> list[Structure]:
        return [Structure(layout.within) for layout in self.layouts]

    @cached_property
    def _generic(self) -> Sequence[Implied]:
        return implied_moments(self.table, generic_values(self.table))

    def _grid_items(self, layout: Layout, cases: Cases) -> Items:
        return simple_structure(self.table, layout.numbers[0], self._generic[layout.numbers[0]], cases)

    @cached_property
    def _routes(self) -> list[_Route]:
        routes = []
        for layout, cases in zip(self.layouts, self.sample.cases, strict=True):
            structure = self._structures[layout.position]
            items = self._grid_items(layout, cases)
            # A power of a case's joint density does not integrate to that power of its likelihood.
            may_sample = not items and cases.weights is None
            is_sampled = may_sample and affordable_rung(structure, cases, cases.distinct()[0].n) is None
            routes.append(_Route(structure, cases, items, is_sampled))
        return routes

    @property
    def is_marginal(self) -> bool:
        return not any(route.is_sampled for route in self._routes)

    def parts(self, near: Floats) -> list[Part]:
        sampled = [route for route in self._routes if route.is_sampled]
        refuse_too_many_sampled(sum(len(route.structure.active(route.cases)) * route.cases.n for route in sampled))
        return [part for route in self._routes for part in self._parts_of(route, near)]

    def _parts_of(self, route: _Route, near: Floats) -> list[Part]:
        structure, cases = route.structure, route.cases
        if route.items:
            return parts_of(Choice.first(grid_for(self.table, structure.layout.numbers[0], route.items, cases)))
        if route.is_sampled:
            return [walled(_sampled(structure, cases, near), _walls(structure), partial(_by_responses, route))]
        distinct, kinds = cases.distinct()
        integrals = CaseIntegrals(structure, distinct, np.bincount(kinds, cases.counts), near[:, None])
        return parts_of(Choice.first(integrals))

    def log_likelihoods(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        """A few draws may be far from any posterior, where adaptive rules hold up better than a grid."""
        items = self._grid_items(layout, cases)
        if not items or values.shape[1] <= FEW_DRAWS:
            return case_log_likelihoods(self._structures[layout.position], cases, values)
        grid = grid_for(self.table, layout.numbers[0], items, cases)
        (moments,) = moments_at(self.table, [grid], values)
        return grid.case_terms(measured_rung(grid, moments, cases.counts.sum()), moments)

    def scores(self, layout: Layout, cases: Cases, values: Floats, rows: Sequence[int]) -> Floats:
        items = self._grid_items(layout, cases)
        if len(items) == 1:
            return _grid_scores(self.table, OneFactorGrid(self.table, layout.numbers[0], items, cases), values, rows)
        distinct, kinds = cases.distinct()
        pieces = list(_scores(self._structures[layout.position], distinct, values, list(rows)))
        return np.concatenate(pieces, axis=1)[:, kinds]


def _sampled(structure: Structure, cases: Cases, near: Floats) -> DescribedPart:
    batches = Batches(structure, cases).tune(near)
    return described(batches.sampled(), sampled=structure.names_of(batches.active))


def _walls(structure: Structure) -> dict[int, str]:
    """Return the probit items whose residual variances are free and whose responses are not sampled, by those rows."""
    table = structure.layout.table
    items = [outcome.predictors[0] for outcome in structure.free if outcome.family == "probit"]
    by_row = {table.variance_rows[structure.node(item)]: item for item in items}
    return {row: item for row, item in by_row.items() if row not in table.constants}


def _by_responses(route: _Route, rows: Collection[int], near: Floats) -> Part:
    """Sample the latent responses of the items with these residual variances."""
    items = frozenset(item for row, item in _walls(route.structure).items() if row in rows)
    return _sampled(replace(route.structure, by_responses=items), route.cases, near)


def case_log_likelihoods(structure: Structure, cases: Cases, values: Floats) -> Floats:
    """Return the (draw, case) log-likelihoods. A few draws may be far apart, so each gets its own approximations."""
    distinct, kinds = cases.distinct()
    counts, pieces = np.bincount(kinds).astype(float), []
    near = values if values.shape[1] <= FEW_DRAWS and structure.active(cases) else central_draw(values)
    for rows in in_chunks(np.arange(distinct.n), 10 * near.shape[1] * len(structure.layout.names)):
        integrals = CaseIntegrals(structure, distinct.subset(rows), counts[rows], near)
        pieces.append(measured_terms(structure.layout.table, integrals, values))
    return np.hstack(pieces)[:, kinds]


def _nearby(values: Floats, rows: Sequence[int]) -> tuple[Floats, Floats]:
    """Return (parameter, draw, 1 + row) values, which are each draw and then a step in each row, and those steps."""
    steps = 1e-6 * np.maximum(np.abs(values[list(rows)]).mean(axis=1), 1e-6)
    moves = np.zeros((len(values), 1, 1 + len(rows)))
    moves[list(rows), 0, 1 + np.arange(len(rows))] = steps
    return values[:, :, None] + moves, steps


def _grid_scores(table: Table, grid: OneFactorGrid, values: Floats, rows: Sequence[int]) -> Floats:
    nearby, steps = _nearby(values, rows)
    (all_moments,) = moments_at(table, [grid], nearby.reshape(len(values), -1))
    by_draw = all_moments.reshape(*nearby.shape[1:], -1)
    return np.array([grid.scores(moments[0], (moments[1:] - moments[0]).T / steps) for moments in by_draw])


def _scores(structure: Structure, cases: Cases, values: Floats, rows: list[int]) -> Iterator[Floats]:
    """Yield (draw, case, row) gradients for some cases at a time. Those of the moments are difference quotients."""
    nearby, steps = _nearby(values, rows)
    for units in in_chunks(np.arange(cases.n), len(rows)):
        batches = Batches(structure, cases.subset(units)).tune(central_draw(values)[:, 0])
        ladder = ladder_for(len(batches.active))
        rule = ladder.rules[ladder.rung_with(NODES_FOR_SCORES.get(len(batches.active), 1))](units)
        all_moments = batches.at(nearby.reshape(len(values), -1)).reshape(*nearby.shape[1:], -1)
        scores, gradients_at = np.empty((values.shape[1], len(units), len(rows))), batches.case_gradients(rule)
        for draw, moments in enumerate(all_moments):
            slopes = (moments[1:] - moments[0]) / steps[:, None]
            scores[draw] = gradients_at(moments[0]) @ slopes.T
        yield scores
