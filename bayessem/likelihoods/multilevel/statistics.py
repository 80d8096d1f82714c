"""A group's clusters as the kernel's data, and calls of the kernel at many draws."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, filled, with_constant
from bayessem.kernels.calls import call_for_each_draw
from bayessem.kernels.layouts import with_header
from bayessem.kernels.parts import Part, part_of
from bayessem.likelihoods.multilevel.kernel import Header, Task, multilevel
from bayessem.likelihoods.multilevel.structure import Structure
from bayessem.likelihoods.normal.missing import kinds_of


class _Cells(NamedTuple):
    """As `cells.Cells`."""

    kinds: NDArray[np.intp]
    clusters: NDArray[np.intp]
    kind_clusters: NDArray[np.intp]  # whose slopes and gradient each kind uses
    seen: NDArray[np.bool_]
    products: Floats


@dataclass(frozen=True)
class Statistics:
    """`moments` is (draw, argument of the kernel), and `u` is (draw, cluster, sampled slope), here and in the results.

    A unit is an outermost cluster.
    """

    structure: Structure
    cases: Cases
    kinds_by_cluster: bool = False  # if so, no two clusters share a kind of cell, and each has a gradient of its own
    stand_ins: Floats | None = None  # for each cluster, its sampled slopes' precisions and then these times their means

    @cached_property
    def clusters(self) -> Cases:
        """The rows, with their clusters of level 2."""
        return self.cases.at_level(2)

    @cached_property
    def u_shape(self) -> tuple[int, int]:
        return len(self.clusters.first_rows), len(self.structure.sampled)

    @cached_property
    def units(self) -> int:
        return len(self.cases.first_rows)

    def _centred(self, names: Sequence[str]) -> Floats:
        return self.cases.take(names) - np.array([self.structure.centres[name] for name in names])

    def _cells(self) -> _Cells:
        structure, block = self.structure, self.structure.layout.blocks[0]
        centred = np.nan_to_num(self._centred([*block.covariates, *block.observed]))
        columns = np.column_stack([with_constant(centred), filled(self.cases.take(structure.predictors))])
        patterns, row_patterns = kinds_of(np.isnan(self.cases.take(block.observed)))
        keys, row_cells = np.unique(self.clusters.codes * len(patterns) + row_patterns, return_inverse=True)
        clusters, cell_patterns = np.divmod(keys, len(patterns))
        count = columns.shape[1]
        products = np.zeros((len(keys), count, count + -count % 4))
        for i, j in zip(*np.tril_indices(count), strict=True):
            products[:, i, j] = products[:, j, i] = np.bincount(row_cells, columns[:, i] * columns[:, j])
        if self.kinds_by_cluster or structure.sampled:
            return _Cells(np.arange(len(keys)), clusters, clusters, ~patterns[cell_patterns], products)
        return _Cells(cell_patterns, clusters, np.zeros(len(patterns), dtype=np.intp), ~patterns, products)

    def design(self, level: int) -> Floats:
        """Return a constant and the covariates for each cluster of level 2 or 3."""
        covariates = self.cases.take(self.structure.layout.blocks[level - 1].covariates)
        return with_constant(covariates[self.cases.at_level(level).first_rows])

    def _level_data(self, level: int) -> Floats:
        """Return each cluster's record, as `levels.Level` describes it. A variable is observed at its lowest level."""
        effects, blocks = self.structure.effects, self.structure.layout.blocks
        lower = {name for block in blocks[: level - 1] for name in block.observed}
        names = [name for name in blocks[level - 1].observed if name not in lower]
        first_rows = self.cases.at_level(level).first_rows
        values = np.full((len(first_rows), len(effects)), np.nan)
        values[:, [effects.index(name) for name in names]] = self._centred(names)[first_rows]
        stand_ins = (
            np.zeros((len(values), 2 * len(self.structure.sampled))) if self.stand_ins is None else self.stand_ins
        )
        return np.hstack([self.design(level), ~np.isnan(values), np.nan_to_num(values), stand_ins])

    @cached_property
    def _header_and_part(self) -> tuple[Header, Part]:
        structure, cells, blocks = self.structure, self._cells(), self.structure.layout.blocks
        clusters, sampled = self.u_shape
        header = Header(
            task=Task.GRADIENT,
            outcomes=len(blocks[0].observed),
            columns=cells.products.shape[1],
            random=len(structure.multipliers),
            effects=len(structure.effects),
            sampled=sampled,
            monomials=len(structure.monomials),
            kinds=len(cells.seen),
            cells=len(cells.kinds),
            clusters=clusters,
            design=1 + len(blocks[1].covariates),
        )
        if len(blocks) == 3:
            header = header._replace(outer_clusters=self.units, outer_design=1 + len(blocks[2].covariates))
        outermost = self.cases.codes[self.clusters.first_rows], np.arange(header.outer_clusters)
        sizes: list[Any] = [header, structure.multipliers, structure.powers]
        sizes += [cells.kinds, cells.clusters, cells.kind_clusters, *outermost]
        data = [cells.seen, cells.products, *map(self._level_data, range(2, len(blocks) + 1))]
        part = part_of(multilevel, structure.moments, sizes, data, clusters * sampled)
        per_kind = 2 * header.outcomes * (header.columns + header.random) * (header.monomials + 4 * header.columns)
        return header, replace(part, cost=10 * len(part.data) + header.kinds * per_kind, is_tuned=sampled > 0)

    @property
    def part(self) -> Part:
        return self._header_and_part[1]

    def log_densities(self, moments: Floats, u: Floats | None = None) -> Floats:
        """Return the (draw, unit) log-densities of the data and of u."""
        densities = np.empty((len(moments), self.units))
        self._call(Task.DENSITY_BY_UNIT, moments, np.zeros(moments.shape[1]), u, densities)
        return densities

    def gradients_in_u(self, moments: Floats, u: Floats) -> Floats:
        by_u = np.empty((len(moments), *self.u_shape))
        self._call(Task.GRADIENT, moments, np.zeros(moments.shape[1]), u, by_u)
        return by_u

    def gradients_in_moments(self, moments: Floats, u: Floats | None = None) -> Floats:
        """Return the (draw, unit, argument) gradients of the log-densities. This needs `kinds_by_cluster`."""
        gradients = np.zeros((len(moments), self.units, moments.shape[1]))
        self._call(Task.GRADIENT_BY_UNIT, moments, gradients, u, np.empty(self.part.auxiliary))
        return gradients

    def _call(self, task: Task, moments: Floats, gradient: Floats, u: Floats | None, by_u: Floats) -> None:
        header, part = self._header_and_part
        sizes = with_header(part.sizes, header._replace(task=task))
        u = np.zeros(part.auxiliary) if u is None else np.ascontiguousarray(u)
        call_for_each_draw(multilevel, moments, gradient, sizes, part.data, u, by_u)
