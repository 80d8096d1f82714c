"""Each case's integral over its latent values, in the form in which rules are chosen by their measured error."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.layouts import with_header
from bayessem.kernels.parts import Part
from bayessem.likelihoods.generalized.batches import OPERATIONS, Batches
from bayessem.likelihoods.generalized.kernel_layout import Header, Task
from bayessem.likelihoods.generalized.structure import Structure
from bayessem.likelihoods.layout import in_chunks
from bayessem.likelihoods.lines import CASES
from bayessem.likelihoods.quadrature.choice import Integrals, Summand
from bayessem.likelihoods.quadrature.rules import Units, cubature, ladder_for
from bayessem.spec.traversal.moments import Implied

# By the number of dimensions: the nodes of the first rules that a sampler may start from, the finest first.
FIRST_NODES = {0: (1,), 1: (39, 25, 15), 2: (961, 485, 289)}
FEWEST_NODES = {1: 15, 2: 49}  # and else 16: where the latent values must be integrated out, whatever it costs
DEAREST, CHEAP = 2_400_000, 480_000  # operations in a gradient. Above the first, sampling the latent values is faster.


class CaseIntegrals(Integrals):
    """The approximations are tuned `near` (parameter, 1) values, or else near each of the draws that will be used."""

    width = CASES

    def __init__(self, structure: Structure, cases: Cases, weights: Floats, near: Floats) -> None:
        self._tunings = [Batches(structure, cases, weights).tune(values) for values in near.T]
        self._batches, self.weights = self._tunings[0], weights
        self.dimensions, self.operations = len(self._batches.active), self._batches.operations
        self._ladder = ladder_for(self.dimensions)
        self.method, self.nodes = self._ladder.method, self._ladder.nodes
        self.variables = structure.names_of(self._batches.active)
        rung = affordable_rung(structure, cases, cases.n)
        self.first_rung = self.rung_with(FEWEST_NODES.get(self.dimensions, 16)) if rung is None else rung

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        return self._batches.moments(values, implied)

    def terms(self, units: Units, rung: int, moments: Floats) -> Floats:
        pieces = []
        for some in in_chunks(units, 4 * self.nodes[rung] * (self.dimensions + 1), self.width):
            rule, draws = self._ladder.rules[rung](some), np.array_split(moments, len(self._tunings))
            terms = [tuned.subset(some).case_terms(rule)(at) for tuned, at in zip(self._tunings, draws, strict=True)]
            pieces.append(np.vstack(terms))
        return np.hstack(pieces)

    def rough_terms(self, units: Units, moments: Floats) -> Floats:
        return self._batches.subset(units).case_terms(cubature(self.dimensions))(moments)

    def part(self, units: Units, rung: int) -> Part:
        return self._batches.subset(units).integrated(self._ladder.rules[rung](units))

    def summands(self, units: Units, rung: int) -> list[Summand]:
        batches = self._batches.subset(units)
        part = batches.integrated(self._ladder.rules[rung](units))
        header = Header(*part.sizes[: len(Header._fields)])._replace(task=Task.EACH_CASE)
        sizes_for_terms = with_header(part.sizes, header)
        return [Summand(part, batches.moment_count, sizes_for_terms, np.arange(len(units)), batches.count_places)]


def affordable_rung(structure: Structure, cases: Cases, distinct: int) -> int | None:
    """Return a sampler's first rung for so many distinct cases, or None if it is faster to sample the latent values."""
    dimensions = len(structure.active(cases))
    if dimensions not in FIRST_NODES:
        return None
    ladder = ladder_for(dimensions)
    operations = OPERATIONS * distinct * (len(structure.layout.names) + len(structure.dimensions))
    rungs = [ladder.rung_with(nodes) for nodes in FIRST_NODES[dimensions]]
    for rung in rungs:
        if operations * ladder.nodes[rung] <= CHEAP:
            return rung
    return rungs[-1] if operations * ladder.nodes[rungs[-1]] <= DEAREST or not dimensions else None
