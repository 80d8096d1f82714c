"""A group's random effects, and the moments that the kernel takes, in any arithmetic."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, filled
from bayessem.kernels.program import signed_sqrt
from bayessem.likelihoods.layout import Layout, independent_among
from bayessem.spec.description.table import Node, Parameter
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.clusters import Monomial, Polynomial
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments

type Matrix = list[list[Any]]


@dataclass(frozen=True)
class Structure:
    """`centres` are taken off the data's columns, so that sums of products keep their precision."""

    layout: Layout
    centres: Mapping[str, float]

    @classmethod
    def of(cls, layout: Layout, cases: Cases) -> "Structure":
        names = [*layout.blocks[0].covariates, *layout.names]
        return cls(layout, dict(zip(names, filled(cases.take(names)).mean(axis=0).tolist(), strict=True)))

    @cached_property
    def _slopes(self) -> dict[int, Parameter]:
        return {row: p for row, p in self.layout.table.slopes if p.block == self.layout.numbers[0]}

    @cached_property
    def observed_slopes(self) -> list[Parameter]:
        return [p for p in self._slopes.values() if p.source not in self.layout.table.latents]

    @cached_property
    def latent_slopes(self) -> list[Parameter]:
        return [p for p in self._slopes.values() if p not in self.observed_slopes]

    @cached_property
    def sampled(self) -> list[str]:
        """The slopes of latent predictors."""
        return list(dict.fromkeys(str(p.slope) for p in self.latent_slopes))

    @cached_property
    def split(self) -> list[str]:
        """The outcomes of level 1 that have a random intercept."""
        layout = self.layout
        return [n for n in layout.blocks[0].observed if len(layout.table.parts_of(Node(layout.numbers[0], n))) > 1]

    @cached_property
    def effects(self) -> list[str]:
        """The random intercepts, a slope for each observed predictor, and the observed variables of higher levels."""
        upper = self.layout.names[len(self.layout.blocks[0].observed) :]
        return [*self.split, *(str(p.slope) for p in self.observed_slopes), *upper]

    @cached_property
    def predictors(self) -> list[str]:
        return list(dict.fromkeys(p.source.name for p in self.observed_slopes))

    @cached_property
    def columns(self) -> list[int]:
        """The column that each intercept and slope multiplies. The columns are a constant, the covariates and the
        outcomes, less their centres, and then the slopes' predictors as they are.
        """
        first = 1 + len(self.layout.blocks[0].covariates) + len(self.layout.blocks[0].observed)
        return [0] * len(self.split) + [first + self.predictors.index(p.source.name) for p in self.observed_slopes]

    @cached_property
    def monomials(self) -> list[Monomial]:
        block = self.layout.blocks[0]
        entries = self.within(generic_values(self.layout.table), (*block.observed, *block.latents))
        return sorted({(), *(key for line in entries for entry in line for key in Polynomial.of(entry).terms)})

    @cached_property
    def powers(self) -> list[list[int]]:
        return [[sum(node.name == name for node in monomial) for name in self.sampled] for monomial in self.monomials]

    def within(self, values: Sequence[Any], names: Sequence[str], implied: Sequence[Implied] = ()) -> Matrix:
        """Return the covariance of these variables of level 1, and below it the weights E of the kernel."""
        table, number, block = self.layout.table, self.layout.numbers[0], self.layout.blocks[0]
        if self.sampled:
            values = [Polynomial.of(0 if row in self._slopes else value) for row, value in enumerate(values)]
            for row in (row for row, p in self._slopes.items() if p in self.latent_slopes):
                values[row] = Polynomial({(Node(number + 1, str(self._slopes[row].slope)),): 1})
            implied = implied_moments(table.given_slopes, values)
        own = (implied or implied_moments(table, values))[number]
        totals = own.total_rows(names, [p.target.name for p in self.observed_slopes])
        weights = []
        for name, (constant, *slopes), total in zip(names, own.mean_rows(names, block.covariates), totals, strict=True):
            constant = sum((w * self.centres[key] for key, w in zip(block.covariates, slopes, strict=True)), constant)
            # The centre of an outcome with a random intercept is taken off that intercept.
            centre = self.centres[name] if name in block.observed and name not in self.split else 0
            line = [centre - constant, *(0 - w for w in slopes), *(int(name == other) for other in block.observed)]
            weights.append([*line, *[0] * len(self.predictors), *(int(name == other) for other in self.split), *total])
        return [*own.cov_rows(names), *map(list, zip(*weights, strict=True))]

    def between(self, level: int, implied: Sequence[Implied], others: Sequence[str] = ()) -> Matrix:
        """Return the covariance of the effects, the sampled slopes and `others` given z, and below it their weights on
        the level's design and on z. The sampled slopes are their means plus a Cholesky factor times z.
        """
        table, number, names = self.layout.table, self.layout.numbers[level], [*self.effects, *self.sampled, *others]
        cov, means = implied[number].cov_rows(names), implied[number].mean_rows(names, table.blocks[number].covariates)
        for place, name in enumerate(self.effects):
            if Node(number, name) in table.variance_rows and table.parts_of(Node(number, name))[-1].block == number:
                means[place][0] = means[place][0] - self.centres.get(name, 0)
        weights, whole = [list(line) for line in zip(*means, strict=True)], cov
        for k in range(len(self.effects), len(self.effects) + len(self.sampled)):
            weights.append([0] * len(names))
            if k - len(self.effects) in self._varying:
                # With the sign of the SD that is sampled, the density has no jump where that passes through zero.
                scale = 1 / (signed_sqrt(whole[k][k]) * abs(cov[k][k] / whole[k][k]) ** 0.5)
                weights[-1] = line = [entry * scale for entry in cov[k]]
                cov = [[entry - line[i] * line[j] for j, entry in enumerate(own)] for i, own in enumerate(cov)]
        return [*cov, *weights]

    @cached_property
    def _varying(self) -> list[int]:
        """The sampled slopes that are no functions of the design and of earlier ones."""
        implied = implied_moments(self.layout.table, generic_values(self.layout.table))[self.layout.numbers[1]]
        return independent_among(as_array(implied.cov_rows(self.sampled)))

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """Return the kernel's arguments."""
        outcomes, size = self.layout.blocks[0].observed, len(self.effects)
        within, found = self.within(values, outcomes, implied), []
        for monomial in self.monomials:
            own = [[Polynomial.of(entry)[monomial] for entry in line] for line in within]
            for line in (*own[: len(outcomes)], *zip(*own[len(outcomes) :], strict=True)):
                found += [*line, *[0] * (-len(line) % 4)]
        for level in range(1, len(self.layout.blocks)):
            between = self.between(level, implied)
            found += [entry for line in between[:size] for entry in line[:size]]
            found += [entry for line in between[size + len(self.sampled) :] for entry in line]
        return found

    def at(self, values: Floats) -> Floats:
        """Return the kernel's arguments for (parameter, ...) values, along a last axis."""
        with np.errstate(all="ignore"):
            found = self.moments(list(values), implied_moments(self.layout.table, list(values)))
        return as_array([found], values.shape[1:])[..., 0, :]
