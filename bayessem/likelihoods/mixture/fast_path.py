"""Latent classes. Within each the model is that of a group, and each case's class is summed out:

    log-likelihood of a case = log(sum over k of exp(a_k) f_k) - log(sum over k of exp(a_k)),

where f_k is its likelihood in class k, and the log odds a_k are linear in the predictors of class.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample, with_constant
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.variables import integrates_predictors
from bayessem.likelihoods.generalized.integrals import CaseIntegrals
from bayessem.likelihoods.generalized.structure import Structure, has_structure
from bayessem.likelihoods.layout import Layout, layouts_of
from bayessem.likelihoods.mixture.parts import MixtureIntegrals, mixture_part
from bayessem.likelihoods.mixture.statistics import Statistics, statistics_of
from bayessem.likelihoods.quadrature.choice import Choice, Integrals
from bayessem.likelihoods.quadrature.parts import parts_of
from bayessem.spec.description.table import Table
from bayessem.spec.priors.class_labels import membership_of
from bayessem.spec.traversal.moments import Implied


class MixturePath(FastPath):
    """Where log f_k is linear in statistics of the case, one product gives all classes. Else each has a kernel."""

    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        return bool(table.classes)

    @cached_property
    def _class_layouts(self) -> list[Layout]:
        return layouts_of(self.table.as_groups)

    def parts(self, near: Floats) -> list[Part]:
        """The last part is the formula's second term."""
        (cases,), (rows, predictors) = self.sample.cases, membership_of(self.table)
        distinct, kinds = cases.distinct()
        design, counts = with_constant(distinct.take(predictors)), np.bincount(kinds, cases.counts)
        statistics = statistics_of(self._class_layouts, distinct)
        if statistics:
            parts = [self._by_statistics(statistics, design, counts)]
        else:
            parts = self._by_kernels(distinct, design, counts, near)

        def log_odds_weights(values: Sequence[Any], _: Sequence[Implied]) -> list[Any]:
            return [values[row] for row in np.ravel(rows).tolist()]

        settings, which = np.unique(design, axis=0, return_inverse=True)
        return [*parts, mixture_part(self.table.classes, settings, -np.bincount(which, counts), log_odds_weights)]

    def _by_statistics(self, statistics: Statistics, design: Floats, counts: Floats) -> Part:
        """The predictors of class join the statistics, whose constant they share."""
        rows, _ = membership_of(self.table)

        def weights(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
            joined = []
            for layout, class_rows in zip(self._class_layouts, rows, strict=True):
                intercept, *slopes = (values[row] for row in class_rows)
                constant, *coefficients = statistics.coefficients(layout, values, implied)
                joined += [intercept + constant, *coefficients, *slopes]
            return joined

        return mixture_part(self.table.classes, np.hstack([statistics.by_case, design[:, 1:]]), counts, weights)

    def _by_kernels(self, cases: Cases, design: Floats, counts: Floats, near: Floats) -> list[Part]:
        weighted = replace(cases, weights=counts)  # under which no latent value is sampled
        by_class: list[Integrals] = []
        for layout in self._class_layouts:
            if has_structure(layout.table, [cases]) and not integrates_predictors(self.table, [cases]):
                by_class.append(CaseIntegrals(Structure(layout), cases, counts, near[:, None]))
            else:
                by_class.append(Evaluator(layout, weighted).integrals(near))
        return parts_of(Choice.first(MixtureIntegrals(by_class, design, membership_of(self.table)[0])))
