"""The sum over the clusters' classes as the sampler takes it, with rules that it can measure and refine."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.clusters.classes import ClusterClasses
from bayessem.likelihoods.general.clusters.stages import Run, Stages
from bayessem.likelihoods.general.for_sampling import MovingApproximation
from bayessem.likelihoods.general.integrals import PlannedIntegrals
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.patterns import Pattern
from bayessem.likelihoods.general.program import Indices, Input
from bayessem.likelihoods.quadrature.choice import Integrals, Rungs
from bayessem.likelihoods.quadrature.rules import Units
from bayessem.spec.traversal.moments import Implied


class InClass(NamedTuple):
    """What `Evaluator.for_sampling` gives in one combination of classes, and that model's rows in the whole table."""

    levels: Sequence[Level]
    moving: dict[int, MovingApproximation]
    integrals: PlannedIntegrals
    rows: list[int]


class ClusterIntegrals(Integrals):
    """The cases' integrals in all classes, which rise together.

    To first order, a rule's error in a class counts by the class's probability. `probabilities` gives these, as
    (cluster, combination), at the values to which the rules are tuned.
    """

    def __init__(
        self, classes: ClusterClasses, in_classes: Sequence[InClass], probabilities: Callable[[], Floats]
    ) -> None:
        self._classes, self._in_classes, self._probabilities = classes, in_classes, probabilities
        by_class = [in_class.integrals for in_class in in_classes]
        widest = max(by_class, key=lambda integrals: integrals.dimensions)
        self.dimensions, self.method, self.nodes = widest.dimensions, widest.method, widest.nodes
        self.weights, self.width = widest.weights, len(widest.weights)
        self.variables = list(dict.fromkeys(name for integrals in by_class for name in integrals.variables))
        self.operations = 2 * sum(integrals.operations for integrals in by_class)

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        pieces = [each.integrals.moments([values[row] for row in each.rows], implied) for each in self._in_classes]
        self._ends = np.cumsum([len(piece) for piece in pieces])[:-1]
        return [moment for piece in pieces for moment in piece]

    def terms(self, units: Units, rung: int, moments: Floats) -> Floats:
        by_class = zip(self._in_classes, np.hsplit(moments, self._ends), strict=True)
        terms = np.stack([in_class.integrals.terms(units, rung, inputs) for in_class, inputs in by_class], axis=2)
        return np.asarray((terms * self._probabilities()[self._classes.cases.codes[units]]).sum(axis=2))

    def nodes_used(self, rungs: Rungs, moments: Floats) -> list[int]:
        return [count for each in self._in_classes for count in each.integrals.nodes_used(rungs, moments)]

    def part(self, units: Units, rung: int) -> Part:
        return Stages(self._classes, [list(_runs_of(in_class, rung)) for in_class in self._in_classes]).part()


def _runs_of(in_class: InClass, rung: int) -> Iterator[Run]:
    """Yield a class's programs from the lowest level up."""
    (lowest, *_), rows = in_class.levels, in_class.rows
    alike = [_first_alike(pattern, lowest.parents) for pattern in lowest.patterns]
    distinct = np.concatenate([pattern.units[first] for pattern, first in zip(lowest.patterns, alike, strict=True)])
    plans = in_class.integrals.plans_for(distinct, rung)
    for (units, program), first, plan in zip(lowest.patterns, alike, plans, strict=True):
        if plan is None:  # each case has sampled coordinates of its own
            yield Run.of_each(0, lowest, Pattern(units, program.in_rows(rows)))
        else:
            yield Run(0, lowest, units, first, program.in_rows(rows), plan, slice(0, 0))
    for k, approximation in in_class.moving.items():
        for units, program in approximation.patterns(in_class.levels[k]):
            yield Run.of_each(k, in_class.levels[k], Pattern(units, program.in_rows(rows)))


def _first_alike(pattern: Pattern, parents: Indices) -> Indices:
    """Return, for each case, one that has the same inputs. Answers to a few items recur in every cluster."""
    units, program = pattern
    inputs = np.column_stack([program.columns.T, parents[units] * bool(program.inputs[Input.ABOVE])])
    distinct, kinds = Cases((), inputs, pd.RangeIndex(len(units))).distinct()
    return np.asarray(distinct.index)[kinds]
