"""A chain's class variables as kinds of step: the kernel's moments for each, and its columns of data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import Layout, independent_among
from bayessem.likelihoods.mixture.closed_form import ClosedForm, ClosedForms
from bayessem.spec.classes.parts import table_of_part
from bayessem.spec.description.classes.network import ClassNetwork
from bayessem.spec.description.classes.variables import MOVER, STAYERS, ClassVariable
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import implied_moments

MOST_STATISTICS = 200  # of a wave. Many patterns of gaps among related normal variables would give more.
NEVER = -1e4  # the log odds of a stayer's move


@dataclass(frozen=True)
class LogOdds:
    """Those of a variable, given the class of the one before it. The predictors are centred, against overflow."""

    network: ClassNetwork
    variable: ClassVariable
    earlier: ClassVariable | None
    cases: Cases

    @cached_property
    def predictors(self) -> list[str]:
        terms = self.network.terms[self.variable.name]
        return list(dict.fromkeys(term.predictor for of_class in terms for term in of_class if term.predictor))

    @cached_property
    def _centres(self) -> Floats:
        return np.asarray(self.cases.take(self.predictors).mean(axis=0))

    @property
    def columns(self) -> Floats:
        return self.cases.take(self.predictors) - self._centres

    @property
    def earlier_classes(self) -> int:
        return self.earlier.count if self.earlier else 1

    @cached_property
    def slope_sets(self) -> int:
        slopes = (term for of_class in self.network.terms[self.variable.name] for term in of_class if term.predictor)
        is_moderated = self.earlier and any(self.earlier.name in dict(term.given) for term in slopes)
        return self.earlier_classes if is_moderated else 1

    def moments(self, values: Sequence[Any], lasting: Mapping[str, int]) -> list[Any]:
        """Return the (earlier class, class) log odds, and then the (set, class but the last, predictor) slopes."""
        stays = self.variable.kept_from and lasting[MOVER] == STAYERS
        log_odds, slopes = list[Any](), list[Any]()
        for j in range(self.earlier_classes):
            given = {*lasting.items(), (self.earlier.name if self.earlier else "", j)}
            for k, terms in enumerate([*self.network.terms[self.variable.name], []]):
                intercept, *of_class = (
                    sum(values[term.row] for term in terms if term.predictor == name and given.issuperset(term.given))
                    for name in ("", *self.predictors)
                )
                at_centre = sum((b * x for b, x in zip(of_class, self._centres.tolist(), strict=True)), intercept)
                log_odds.append(NEVER * (j != k) if stays else at_centre)
                if j < self.slope_sets and k < self.variable.count - 1:
                    slopes += of_class
        return [*log_odds, *slopes]


@dataclass(frozen=True)
class WaveMeasurement:
    """The variables `names`, whose log-density in each class is linear in some statistics.

    A trait's value counts as a part of their intercepts.
    """

    table: Table
    block: int
    variable: ClassVariable
    names: frozenset[str]
    trait: str | None
    cases: Cases

    @cached_property
    def _part(self) -> tuple[Layout, list[int]]:
        """Their model in any class, and its rows in the first."""
        part, rows = table_of_part(self.table, self.block, self.names, (), {})
        parameters = tuple(
            replace(p, fixed=None) if p.op == "~1" or self.table.varies_with(row) else p
            for p, row in zip(part.parameters, rows, strict=True)
        )
        outcomes = {name: outcome for name, outcome in part.outcomes.items() if outcome.predictors[0] in self.names}
        categories = {name: answers for name, answers in part.categories.items() if name in outcomes}
        used = {p.source.name for p in parameters}
        block = replace(part.blocks[0], covariates=tuple(name for name in part.blocks[0].covariates if name in used))
        alone = replace(part, blocks=(block,), parameters=parameters, outcomes=outcomes, categories=categories)
        return Layout(alone, 0), rows

    @cached_property
    def _forms(self) -> list[ClosedForm]:
        if not self.names:
            return []
        forms, others = ClosedForms([self._part[0]]).of(self.cases)
        return [] if len(others) else forms

    @property
    def has_closed_form(self) -> bool:
        return not self.names or 0 < sum(form.by_case.shape[1] for form in self._forms) <= MOST_STATISTICS

    @cached_property
    def _reduced(self) -> tuple[Floats, Floats]:
        """The statistics that are no sums of earlier ones, the constant first, and all statistics as such sums."""
        blocks = [np.ones((self.cases.n, 1))]
        for form in self._forms:
            blocks.append(np.zeros((self.cases.n, form.by_case.shape[1])))
            blocks[-1][form.members] = form.by_case
        statistics = np.hstack(blocks)
        products = statistics.T @ statistics
        kept = independent_among(products)
        sums = np.linalg.solve(products[np.ix_(kept, kept)], products[kept]).round()
        if not np.allclose(statistics[:, kept] @ sums, statistics, rtol=1e-12, atol=0):
            return statistics, np.eye(len(products))
        return statistics[:, kept], sums

    @property
    def columns(self) -> Floats:
        return self._reduced[0]

    @cached_property
    def _loadings(self) -> list[tuple[int, int]]:
        """The place of each intercept that the trait adds to, with the row of that path in the first class."""
        places = {node.name: row for node, row in self._part[0].table.intercept_rows.items()}
        paths = ((row, p) for row, p in enumerate(self.table.parameters) if p.block == self.block and p.is_path)
        return [
            (places[p.target.name], row) for row, p in paths if p.source.name == self.trait and p.target.name in places
        ]

    def moments(self, values: Sequence[Any], trait: Any, log_weight: Any) -> list[Any]:
        """Return the (class, statistic) weights, with `log_weight` added to the constant's."""
        (layout, rows), lines, moments = self._part, self.table.in_all_classes, []
        for k in range(self.variable.count):
            in_class = [values[lines[row][k]] for row in rows]
            for place, row in self._loadings:
                in_class[place] = values[lines[row][k]] * trait + in_class[place]
            implied = implied_moments(layout.table, in_class) if layout.normal_in_rows else []
            weights = [log_weight]
            for form in self._forms:
                weights += form.statistics.coefficients(layout, implied)
                weights += form.answers.log_probabilities(layout, in_class)
            moments += [sum(weights[s] * times for s, times in line) for line in self._sums]
        return moments

    @cached_property
    def _sums(self) -> list[list[tuple[int, float]]]:
        return [[(place, times) for place, times in enumerate(line) if times] for line in self._reduced[1].tolist()]
