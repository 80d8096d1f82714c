"""A group's clusters as the kernel's data, and calls of the kernel at many draws."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, filled, with_constant
from bayessem.kernels.calls import call
from bayessem.kernels.parts import part_of
from bayessem.likelihoods.multilevel.effects import LANES
from bayessem.likelihoods.multilevel.kernel import BY_CLUSTER, DEVIANCES, GRADIENT, multilevel
from bayessem.likelihoods.multilevel.structure import Structure
from bayessem.likelihoods.normal.missing import kinds_of


class Statistics:
    """If `apart`, no two clusters share a kind of cell, so that each has a gradient of its own.

    The slopes' predictors are those of `predictors`, which are by default the cases themselves.
    """

    def __init__(self, structure: Structure, cases: Cases, apart: bool = False, predictors: Cases | None = None):
        self.structure, layout, d = structure, structure.layout, len(structure.sampled)
        block, self.levels = layout.blocks[0], [cases.at_level(block.level) for block in layout.blocks[1:]]
        self.codes, self.first_rows = self.levels[0].codes, [units.first_rows for units in self.levels]
        self.tops = cases.codes[self.first_rows[0]]
        self.columns = np.column_stack(
            [
                with_constant(np.nan_to_num(self._centred(cases, [*block.covariates, *block.observed]))),
                filled((predictors or cases).take(structure.predictors)),
            ]
        )
        patterns, pattern_of = kinds_of(np.isnan(cases.take(block.observed)))
        keys, cell_of = np.unique(self.codes * len(patterns) + pattern_of, return_inverse=True)
        clusters, cell_patterns = np.divmod(keys, len(patterns))
        is_apart, m = apart or d > 0, self.columns.shape[1]
        self.seen = ~patterns[cell_patterns] if is_apart else ~patterns
        self.kinds = cell_of if is_apart else pattern_of  # of the rows
        self.owners = clusters if is_apart else np.zeros(len(patterns), dtype=np.intp)
        products = np.zeros((len(keys), m, m + -m % 4))
        for i, j in zip(*np.tril_indices(m), strict=True):
            products[:, i, j] = products[:, j, i] = np.bincount(cell_of, self.columns[:, i] * self.columns[:, j])

        self.designs, by_level, counts, below = [], [], list[int](), set(block.observed)
        for upper, first in zip(layout.blocks[1:], self.first_rows, strict=True):
            own = [name for name in upper.observed if name not in below]
            values = np.full((len(first), len(structure.effects)), np.nan)
            values[:, [structure.effects.index(name) for name in own]] = self._centred(cases, own)[first]
            self.designs.append(with_constant(cases.take(upper.covariates)[first]))
            stand_ins = np.zeros((len(first), 2 * d))
            by_level.append(np.hstack([self.designs[-1], ~np.isnan(values), np.nan_to_num(values), stand_ins]))
            counts, below = [*counts, *self.designs[-1].shape], below | set(own)
        header = [GRADIENT, 0, len(block.observed), m, len(structure.columns), len(structure.effects), d]
        header += [len(structure.monomials), len(self.seen), len(keys), *[*counts, 0, 0][:4]]
        lists: list[Any] = [np.arange(len(keys)) if is_apart else cell_patterns, clusters, self.owners, self.tops]
        part = part_of(
            multilevel,
            structure.moments,
            [header, structure.columns, structure.powers, *lists, np.arange(self.tops.max() + 1)],
            [self.seen, products, *by_level],
            len(self.tops) * d,
        )
        by_kind = 2 * len(block.observed) * (m + len(structure.columns)) * (len(structure.monomials) + 4 * m)
        self.part = replace(part, cost=10 * len(part.data) + len(self.seen) * by_kind, is_tuned=d > 0)
        own_data = self.part.data[self.seen.size + products.size :][: by_level[0].size].reshape(by_level[0].shape)
        self.stand_ins = own_data[:, own_data.shape[1] - 2 * d :]  # each slope's precision, then that times its mean

        # Where the kernel leaves its results: u's gradient, each level's batches, the sampled slopes, and z.
        n, start = len(structure.effects) + 1, self.part.auxiliary
        self.by_u, self.entries = np.arange(start).reshape(len(self.tops), d), []
        for count in map(len, self.first_rows):
            places = start + np.arange(-(-count // LANES) * LANES * 2 * (n + 1) * n).reshape(-1, 2 * (n + 1), n, LANES)
            self.entries.append(np.moveaxis(places, -1, 1).reshape(-1, 2 * (n + 1), n)[:count])
            start += places.size
        self.slopes, self.z = start + self.by_u, start + self.by_u.size + self.by_u
        self.deviances, self._length = self.entries[-1][:, 2 * n - 1, n - 1], start + 2 * self.by_u.size

    def _centred(self, cases: Cases, names: Sequence[str]) -> Floats:
        return cases.take(names) - np.array([self.structure.centres[name] for name in names])

    def run(self, moments: Floats, u: Floats | None, *wanted: NDArray[np.intp], task: int = BY_CLUSTER) -> list[Floats]:
        """Return the results at these places, for each draw's moments and (cluster, slope) values of u."""
        places = np.concatenate([own.ravel() for own in wanted])
        found, gradient = np.empty((len(moments), len(places))), np.zeros(moments.shape[1])
        for draw, results in enumerate(self._calls(task, 0, moments, gradient, u)):
            found[draw] = results[places]
        pieces = np.split(found, np.cumsum([own.size for own in wanted])[:-1], axis=1)
        return [piece.reshape(len(moments), *own.shape) for piece, own in zip(pieces, wanted, strict=True)]

    def log_densities(self, moments: Floats, u: Floats | None = None) -> Floats:
        """Return the (draw, outermost cluster) log-densities of the data and of u."""
        return -0.5 * self.run(moments, u, self.deviances, task=DEVIANCES)[0]

    def scores(self, moments: Floats, u: Floats | None = None) -> Floats:
        """Return the (draw, outermost cluster, moment) gradients of those."""
        found = np.empty((len(moments), len(self.deviances), moments.shape[1]))
        gradient = np.zeros(found.shape[1:])
        for draw, _ in enumerate(self._calls(BY_CLUSTER, moments.shape[1], moments, gradient, u)):
            found[draw], gradient[:] = gradient, 0.0
        return found

    def _calls(self, task: int, stride: int, moments: Floats, gradient: Floats, u: Floats | None) -> Any:
        sizes, results = self.part.sizes.copy(), np.empty(self._length)
        sizes[:2] = task, stride
        moments = np.ascontiguousarray(moments)
        u = np.ascontiguousarray(np.broadcast_to(0.0 if u is None else u, (len(moments), *self.by_u.shape)))
        for draw in range(len(moments)):
            call(multilevel, moments[draw], gradient, sizes, self.part.data, u[draw], results)
            yield results
