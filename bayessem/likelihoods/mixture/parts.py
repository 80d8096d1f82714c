"""The cases laid out for the kernel of a mixture."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.special import logsumexp

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.calls import address_of
from bayessem.kernels.parts import Part, part_of
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.generalized.batches import by_batch
from bayessem.likelihoods.generalized.integrals import CaseIntegrals
from bayessem.likelihoods.generalized.structure import Structure, has_structure
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture.kernel import CASES, ENTRY_LENGTH, Entry, Header, mixture
from bayessem.likelihoods.quadrature.choice import Integrals, Rungs, Summand
from bayessem.likelihoods.quadrature.parts import DescribedPart, described
from bayessem.likelihoods.quadrature.rules import Units
from bayessem.spec.description.classes.variables import CLASS
from bayessem.spec.traversal.moments import Implied

type Weights = Callable[[Sequence[Any], Sequence[Implied]], list[list[Any]]]  # each class's, on the statistics

EXPONENTIAL_COST = 12  # operations, for each case and class


def mixture_part(
    classes: int, statistics: Floats, counts: Floats, weights: Weights, summands: Sequence[tuple[int, Summand]] = ()
) -> Part:
    """`statistics` is (case, statistic), and each summand comes with the number of its class."""

    def moments(values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        inputs = [weight for of_class in weights(values, implied) for weight in of_class]
        for _, summand in summands:
            inputs += summand.part.moments(values, implied)
        return inputs

    lines = np.pad(np.vstack([counts, statistics.T]), [(0, 0), (0, -len(counts) % CASES)])
    header = Header(statistics.shape[1], classes, lines.shape[1] // CASES, len(summands))
    entries, tables, data = list[Entry](), list[Any](), [by_batch(lines)]
    moments_end, sizes_end, data_end = (
        classes * header.statistics,
        len(header) + ENTRY_LENGTH * len(summands),
        lines.size,
    )
    for number, (part, moment_count, sizes_for_terms, units, weight_places) in summands:
        entry = Entry(
            latent_class=number,
            moments_start=moments_end,
            moments_end=moments_end + moment_count,
            sizes_start=sizes_end,
            sizes_length=len(part.sizes),
            cases=len(units),
            data_start=data_end + 1,
            data_end=data_end + 1 + len(part.data),
        )
        entries.append(entry)
        tables += [sizes_for_terms, part.sizes, units, weight_places]
        data += [[address_of(part.kernel)], part.data]
        moments_end, data_end = entry.moments_end, entry.data_end
        sizes_end += 2 * (len(part.sizes) + len(units))
    inner = [summand.part for _, summand in summands]
    whole = replace(
        part_of(mixture, moments, [header, *entries, *tables], data),
        cost=cost_of_sum(classes, *statistics.shape) + 2 * sum(part.cost for part in inner),
        is_tuned=any(part.is_tuned for part in inner),
    )
    return described(
        whole, summed=[CLASS, *(name for part in inner if isinstance(part, DescribedPart) for name in part.summed)]
    )


def cost_of_sum(classes: int, cases: int, statistics: int) -> int:
    return cases * classes * (statistics + EXPONENTIAL_COST)


def log_odds_weights(rows: Any) -> Weights:
    """Return the weights that are the values in these (class, column) rows."""
    return lambda values, _: [[values[row] for row in of_class] for of_class in np.asarray(rows).tolist()]


def class_integrals(layouts: Sequence[Layout], cases: Cases, counts: Floats, near: Floats) -> list[Integrals]:
    """Return those of each class's layout, tuned to one set of values."""
    blocks = [Variables(layout.table, layout.position) for layout in layouts]
    lacks_mediator = any(block.is_lacking(mediator, cases).any() for block in blocks for mediator in block.mediators)
    if has_structure(layouts[0].table, [cases]) and not lacks_mediator:
        return [CaseIntegrals(Structure(layout), cases, counts, near[:, None]) for layout in layouts]
    weighted = replace(cases, weights=counts)  # under which no latent value is sampled
    return [Evaluator(layout, weighted).integrals(near) for layout in layouts]


class MixtureIntegrals(Integrals):
    """Each case's sum, over the classes, of the class's odds times its integral. A case's classes rise together.

    The log odds are the (case, column) `design` times the values in the (class, column) `rows`.
    """

    def __init__(self, by_class: Sequence[Integrals], design: Floats, rows: Any) -> None:
        self._by_class, self._design, self._rows = by_class, design, rows
        widest = max(by_class, key=lambda integrals: integrals.dimensions)
        self.dimensions, self.method = widest.dimensions, widest.method
        self.nodes, self.first_rung = widest.nodes, widest.first_rung
        self.weights, self.width = widest.weights, widest.width
        self.variables = list(dict.fromkeys(name for integrals in by_class for name in integrals.variables))
        self.operations = 2 * sum(integrals.operations for integrals in by_class)

    def _rung_of(self, integrals: Integrals, rung: int) -> int:
        return min(integrals.first_rung + rung - self.first_rung, len(integrals.nodes) - 1)

    def nodes_used(self, rungs: Rungs, moments: Floats) -> list[int]:
        counts = []
        for integrals in (integrals for integrals in self._by_class if integrals.dimensions):
            its_rungs = np.array([self._rung_of(integrals, rung) for rung in rungs.tolist()])
            counts += integrals.nodes_used(its_rungs, moments)
        return counts

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        pieces = [[values[row] for row in np.ravel(self._rows).tolist()]]
        pieces += [integrals.moments(values, implied) for integrals in self._by_class]
        self._ends = np.cumsum([len(piece) for piece in pieces])[:-1]
        return [moment for piece in pieces for moment in piece]

    def terms(self, units: Units, rung: int, moments: Floats) -> Floats:
        weights, *inputs = np.hsplit(moments, self._ends)
        log_odds = weights.reshape(len(moments), len(self._by_class), -1) @ self._design[units].T
        within = [
            integrals.terms(units, self._rung_of(integrals, rung), its_inputs)
            for integrals, its_inputs in zip(self._by_class, inputs, strict=True)
        ]
        return np.asarray(logsumexp(log_odds + np.stack(within, axis=1), axis=1))

    def part(self, units: Units, rung: int) -> Part:
        summands = [
            (number, summand)
            for number, integrals in enumerate(self._by_class)
            for summand in integrals.summands(units, self._rung_of(integrals, rung))
        ]
        design, counts = self._design[units], self.weights[units]
        return mixture_part(len(self._by_class), design, counts, log_odds_weights(self._rows), summands)
