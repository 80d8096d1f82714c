"""Normal variables at one level, by their sufficient statistics. Published moments need no other."""

from functools import cached_property

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal import is_linear_normal
from bayessem.likelihoods.normal.factor_structure import by_factors
from bayessem.likelihoods.normal.missing import MissingPatterns, complete_deviances
from bayessem.likelihoods.normal.statistics import normal_moments, normal_part
from bayessem.spec.description.table import Table


class NormalPath(FastPath):
    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        return is_linear_normal(table) and not table.has_levels

    @property
    def is_exact(self) -> bool:
        return True

    def parts(self, near: Floats) -> list[Part]:
        return list(self._parts)

    @cached_property
    def _parts(self) -> list[Part]:
        parts = []
        for layout, group in zip(self.layouts, self.sample.groups, strict=True):
            moments = normal_moments(layout.numbers[0], layout.names, layout.covariates)
            roots = group.roots(layout.covariates, layout.names)
            part = normal_part(roots, 1 + len(layout.covariates), moments)
            parts.append(by_factors(layout, roots, part) or part)
        return parts

    def log_likelihoods(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        design, data = layout.design(cases), cases.take(layout.names)
        missing = MissingPatterns(np.isnan(data), np.ones(cases.n))
        batches = layout.batches(values, missing.cells)
        if not missing.sets:
            return -0.5 * np.vstack(list(complete_deviances(design, data, batches)))
        deviances = [missing.completed(data - design @ normal.weights, normal.within).deviances for normal in batches]
        return -0.5 * np.vstack(deviances)
