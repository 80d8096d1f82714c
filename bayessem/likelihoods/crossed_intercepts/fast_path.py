"""Which models the kernel takes, and its sums of products. `kernel.py` has the formulas."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample, with_constant
from bayessem.kernels.parts import Part, part_of
from bayessem.likelihoods.crossed_intercepts.kernel import LANES, Header, crossed_intercepts
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.layout import Layout, layouts_of
from bayessem.likelihoods.normal import is_linear_normal
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import Implied

MOST_CLUSTERS = 400  # of the smaller classification
OPERATIONS_FOR_ROW = 1_000  # of this kernel, at which it is about as fast as sampling the effects


class CrossedInterceptsPath(FastPath):
    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        if not (table.is_crossed and table.depth == 3 and is_linear_normal(table)):
            return False
        for layout, cases in zip(layouts_of(table), sample.cases, strict=True):
            if len(layout.names) > 1 or not layout.blocks[0].observed or cases.incomplete:
                return False
            smaller = cases.crossed[1 - _larger(cases)]
            if len(smaller.categories) > MOST_CLUSTERS or _cost(cases) > OPERATIONS_FOR_ROW * max(cases.n, 1_000):
                return False
        return True

    def parts(self, near: Floats) -> list[Part]:
        return list(map(_part, self.layouts, self.sample.cases))


def _larger(cases: Cases) -> int:
    return int(np.argmax([len(labels.categories) for labels in cases.crossed]))


def _cost(cases: Cases) -> int:
    larger = _larger(cases)
    strata = 1 + len(np.unique(np.bincount(cases.crossed[larger].codes)))
    columns = len(cases.crossed[1 - larger].categories) + len(cases.columns)
    return columns**2 * (columns + strata)


def _part(layout: Layout, cases: Cases) -> Part:
    """The columns are centred, so that their sums of products keep their precision."""
    larger, values = _larger(cases), cases.take([*layout.covariates, *layout.names])
    means = values.mean(axis=0)
    dummies = [csr_array((np.ones(cases.n), (np.arange(cases.n), labels.codes))) for labels in cases.crossed]
    columns = hstack([dummies[1 - larger], csr_array(with_constant(values - means))], format="csr")
    sums, sizes = (dummies[larger].T @ columns).toarray(), np.bincount(cases.crossed[larger].codes)

    kinds, counts = np.unique(sizes, return_counts=True)
    between = [sums[sizes == size].T @ sums[sizes == size] / size for size in kinds]
    scatters = np.array([(columns.T @ columns).toarray() - sum(between), *between])
    strata = [(0, cases.n - len(sizes)), *zip(kinds, counts, strict=True)]
    triangles = scatters[:, *np.tril_indices(columns.shape[1])]
    triangles = np.pad(triangles, [(0, 0), (0, -triangles.shape[1] % LANES)])

    header = Header(dummies[1 - larger].shape[1], columns.shape[1], *triangles.shape)
    moments = partial(_moments, layout, larger, means.tolist())
    return replace(part_of(crossed_intercepts, moments, [header], [strata, triangles]), cost=_cost(cases))


def _moments(
    layout: Layout, larger: int, means: list[float], _: Sequence[Any], implied: Sequence[Implied]
) -> list[Any]:
    """Return W, A and B, and then the intercept and the slopes for the centred columns."""
    by_block = [implied[number] for number in layout.numbers]
    within, *between = (moments.cov_rows(layout.names)[0][0] for moments in by_block)
    weights = (moments.mean_rows(layout.names, layout.covariates)[0] for moments in by_block)
    intercept, *slopes = map(sum, zip(*weights, strict=True))
    at_means = sum((slope * mean for slope, mean in zip(slopes, means, strict=False)), intercept - means[-1])
    return [within, between[larger], between[1 - larger], at_means, *slopes]
