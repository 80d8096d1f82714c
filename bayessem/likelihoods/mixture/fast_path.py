"""Latent classes. Within each the model is that of a group, and each case's class is summed out:

    log-likelihood of a case = log(sum over k of exp(a_k) f_k) - log(sum over k of exp(a_k)),

where f_k is its likelihood in class k, and the log odds a_k are linear in the predictors of class.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.mixture import is_plain_mixture
from bayessem.likelihoods.mixture.closed_form import ClosedForm
from bayessem.likelihoods.mixture.item_parts import item_part
from bayessem.likelihoods.mixture.parts import (
    MixtureIntegrals,
    Weights,
    class_integrals,
    cost_of_sum,
    log_odds_weights,
    mixture_part,
)
from bayessem.likelihoods.mixture.within_group import GroupClasses
from bayessem.likelihoods.quadrature.choice import Choice
from bayessem.likelihoods.quadrature.parts import parts_of
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import Implied


class MixturePath(FastPath):
    """Where log f_k has a closed form, one kernel gives all the classes. Otherwise each has a kernel of its own."""

    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        return is_plain_mixture(table)

    def parts(self, near: Floats) -> list[Part]:
        groups = (_Group(GroupClasses(self.table, position)) for position in range(len(self.table.groups)))
        pairs = zip(groups, self.sample.cases, strict=True)
        return [part for group, cases in pairs for part in group.parts(cases, near)]


@dataclass(frozen=True)
class _Group:
    classes: GroupClasses

    def parts(self, cases: Cases, near: Floats) -> list[Part]:
        """The last part is the formula's second term."""
        rows, (distinct, kinds) = self.classes.log_odds_rows, cases.distinct()
        design, counts = self.classes.design(distinct), np.bincount(kinds, cases.counts)
        forms, others = self.classes.closed_forms.of(distinct)
        parts = [self._in_closed_form(form, design[form.members], counts[form.members]) for form in forms]
        if len(others):
            parts += self._by_kernels(distinct.subset(others), design[others], counts[others], near)
        settings, which = np.unique(design, axis=0, return_inverse=True)
        return [*parts, mixture_part(len(rows), settings, -np.bincount(which, counts), log_odds_weights(rows))]

    def _in_closed_form(self, form: ClosedForm, design: Floats, counts: Floats) -> Part:
        """The answers come from tables of products or, if that is cheaper, count among the statistics."""
        answers, classes = form.answers, len(self.classes.layouts)
        statistics, weights = self._differing_statistics(form, design, counts)
        if answers.categories:
            by_tables = item_part(answers, statistics, counts, weights)
            if by_tables.cost < cost_of_sum(classes, len(counts), statistics.shape[1] + sum(answers.categories)):
                return by_tables

        def with_answers(values: Sequence[Any], implied: Sequence[Implied]) -> list[list[Any]]:
            pairs = zip(weights(values, implied), self.classes.layouts, strict=True)
            return [of_class + answers.log_probabilities(layout, values) for of_class, layout in pairs]

        return mixture_part(classes, np.hstack([statistics, answers.indicators]), counts, with_answers)

    def _differing_statistics(self, form: ClosedForm, design: Floats, counts: Floats) -> tuple[Floats, Weights]:
        """Return the constant, the statistics whose weights differ by class, and the predictors of class.

        A statistic with one weight in all classes leaves the sum over them. So its mean can join the constant.
        """
        rows, statistics = self.classes.log_odds_rows, form.statistics
        differing = [place for place, is_shared in enumerate(statistics.is_shared) if place and not is_shared]
        means = np.average(statistics.by_case, axis=0, weights=counts)
        means[differing] = 0.0

        def weights(values: Sequence[Any], implied: Sequence[Implied]) -> list[list[Any]]:
            by_class = []
            for layout, class_rows in zip(self.classes.layouts, rows, strict=True):
                intercept, *slopes = (values[row] for row in class_rows)
                coefficients = statistics.coefficients(layout, implied)
                terms = [coefficient * mean for coefficient, mean in zip(coefficients, means.tolist(), strict=True)]
                constant = sum(reversed(terms))  # the shared ones first, so that the classes share their sum
                by_class.append([intercept + constant, *(coefficients[place] for place in differing), *slopes])
            return by_class

        return np.hstack([statistics.by_case[:, [0, *differing]], design[:, 1:]]), weights

    def _by_kernels(self, cases: Cases, design: Floats, counts: Floats, near: Floats) -> list[Part]:
        by_class = class_integrals(self.classes.layouts, cases, counts, near)
        return parts_of(Choice.first(MixtureIntegrals(by_class, design, self.classes.log_odds_rows)))
