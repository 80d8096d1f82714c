"""The sum over the clusters' classes as the sampler takes it.

All classes share a cluster's sampled coordinates z. Each maps them to its own effects, with that map's Jacobian.
With t_k(z) for the log-density of all a cluster's units and of its being in the classes k,

    log-density of the cluster = log of the sum over k of exp t_k(z).

The stages of `chain.py` run each class's levels for their terms, then this sum, and then the levels again for the
gradient. The derivative of the sum by t_k is the posterior probability r_k, with which that second pass is weighted.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.chain import Stage, chained
from bayessem.likelihoods.general.classes import log_normal
from bayessem.likelihoods.general.clusters.classes import ClusterClasses, log_sum
from bayessem.likelihoods.general.clusters.kernel import with_weights_from_state
from bayessem.likelihoods.general.for_sampling import MovingApproximation, one_node
from bayessem.likelihoods.general.integrals import PlannedIntegrals, Plans
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.patterns import Pattern
from bayessem.likelihoods.general.program import Indices, Input, Plan, Program
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.quadrature.choice import Integrals, Rungs
from bayessem.likelihoods.quadrature.parts import described
from bayessem.likelihoods.quadrature.rules import Units, single_node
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
        plans = [list(each.integrals.plans_for(units, rung)) for each in self._in_classes]
        return _Stages(self._classes, self._in_classes, plans).part()


class _Run(NamedTuple):
    """One program of one class, for some units of a level."""

    level: int
    units: Indices
    program: Program
    plan: Plan
    coordinates: slice  # those of each unit that it takes


class _Stages:
    """The state has the sampled coordinates, each cluster's term in each class, and then what each class hands down."""

    def __init__(self, classes: ClusterClasses, in_classes: Sequence[InClass], plans: Sequence[Plans]) -> None:
        self._classes, self._levels, self._end = classes, in_classes[0].levels, 0
        self._runs = [list(_runs_of(*pair)) for pair in zip(in_classes, plans, strict=True)]

        taken = [self._coordinates_taken(runs) for runs in self._runs]
        most = [np.max(of_level, axis=0) for of_level in zip(*taken, strict=True)]
        self._first_coordinates = [self._allotted(counts) for counts in most]
        self._sampled = self._end
        for runs, its_counts in zip(self._runs, taken, strict=True):
            runs[:0] = self._spare_runs(its_counts, most)
        self._terms = [self._allotted(np.ones(classes.count, dtype=np.intp)) for _ in in_classes]
        # A unit's row holds its log-density, and then what it hands down.
        self._rows = [
            {k: self._allotted(np.full(level.units.n, 1 + level.handed_count)) for k, level in enumerate(levels) if k}
            for levels, *_ in in_classes
        ]

    def _allotted(self, lengths: Indices) -> Indices:
        """Return where each of some new stretches of the state starts."""
        starts = self._end + np.cumsum(lengths) - lengths
        self._end += int(lengths.sum())
        return starts

    def _coordinates_taken(self, runs: Sequence[_Run]) -> list[Indices]:
        counts = [np.zeros(level.units.n, dtype=np.intp) for level in self._levels]
        for run in runs:
            counts[run.level][run.units] = run.coordinates.stop
        return counts

    def _spare_runs(self, taken: Sequence[Indices], most: Sequence[Indices]) -> Iterator[_Run]:
        """Where a class needs fewer coordinates than another, the spare ones are standard normal."""
        for k, (counts, needed) in enumerate(zip(taken, most, strict=True)):
            for place in range(needed.max()):
                units = np.flatnonzero((counts <= place) & (place < needed))
                if len(units):
                    recorder = Recorder(self._classes.layout.table, len(units))
                    program = recorder.compiled(log_normal(recorder.input(Input.SHIFT)), [], [])
                    yield _Run(k, units, program, one_node(Pattern(units, program)), slice(place, place + 1))

    def _addresses(self, number: int, run: _Run) -> dict[Input, Indices]:
        """Return where a run of the class with this number finds its inputs."""
        places, addresses = np.arange(run.coordinates.start, run.coordinates.stop), {}
        if len(places):
            addresses[Input.SHIFT] = self._first_coordinates[run.level][run.units, None] + places
        if count := len(run.program.inputs[Input.ABOVE]):
            parents = self._levels[run.level].parents[run.units]
            addresses[Input.ABOVE] = self._rows[number][run.level + 1][parents, None] + 1 + np.arange(count)
        return addresses

    def _clusters(self, run: _Run) -> Indices:
        return self._classes.clusters_by_level[run.level][run.units]

    def _for_terms(self, number: int, run: _Run) -> Iterator[Stage]:
        program, addresses = run.program, self._addresses(number, run)
        if program.outputs:
            call = program.call(Task.VALUES, run.plan, addresses, run.units, program.outputs)
            yield Stage(program, call, self._rows[number][run.level][0], is_counted=False)
        call = program.call(Task.VALUES, run.plan, addresses, self._clusters(run))
        yield Stage(program, call, self._terms[number][0], is_counted=False)

    def _sum(self) -> Stage:
        recorder, clusters = Recorder(self._classes.layout.table, self._classes.count), np.arange(self._classes.count)
        terms = [recorder.input(Input.ABOVE) for _ in self._terms]
        program = recorder.compiled(log_sum(terms), [], [])
        call = program.call(Task.TOTAL, one_node(Pattern(clusters, program)), {Input.ABOVE: np.transpose(self._terms)})
        return Stage(program, call, self._end, is_counted=True)

    def _for_gradient(self, number: int, run: _Run) -> Iterator[Stage]:
        """With seeds g, a call differentiates f + g'e. These have their weight r already, so f is left with r - 1."""
        program, addresses, added = run.program, self._addresses(number, run), 0.0
        if program.outputs:
            seeds = self._end + self._rows[number][run.level][run.units, None] + 1 + np.arange(len(program.outputs))
            yield Stage(program, program.call(Task.TOTAL, run.plan, addresses | {Input.SEED: seeds}), self._end, False)
            added = -1.0
        weights = self._end + self._terms[number][self._clusters(run)[run.plan.order]]
        call = program.call(Task.TOTAL, run.plan, addresses)
        yield Stage(
            program, with_weights_from_state(call, program.weight_places(run.plan), weights, added), self._end, False
        )

    def part(self) -> Part:
        upwards = [(number, run) for number, runs in enumerate(self._runs) for run in runs]
        stages = [stage for pair in reversed(upwards) for stage in self._for_terms(*pair)]
        stages += [self._sum(), *(stage for pair in upwards for stage in self._for_gradient(*pair))]
        has_rules = any(len(rule) > 1 for _, run in upwards for rule in run.plan.rules)
        return described(
            replace(chained(stages, self._sampled, self._end), is_tuned=bool(self._sampled) or has_rules),
            sampled=[name for _, run in upwards if run.coordinates.stop for name in run.program.coordinate_names],
            summed=[*self._classes.network.by_name, *(name for _, run in upwards for name in run.program.summed_names)],
        )


def _runs_of(in_class: InClass, plans: Plans) -> Iterator[_Run]:
    """Yield a class's programs from the lowest level up. `plans` has None where the cases' coordinates are sampled."""
    levels, rows = in_class.levels, in_class.rows
    for (units, program), plan in zip(levels[0].patterns, plans, strict=True):
        count = len(program.inputs[Input.SHIFT]) if plan is None else 0
        plan = plan or Plan.by_parent(levels[0].parents[units], single_node(program.dimensions))
        yield _Run(0, units, program.in_rows(rows), plan, slice(0, count))
    for k, approximation in in_class.moving.items():
        for pattern in approximation.patterns(levels[k]):
            count = len(pattern.program.inputs[Input.SHIFT])
            yield _Run(k, pattern.units, pattern.program.in_rows(rows), one_node(pattern), slice(0, count))
