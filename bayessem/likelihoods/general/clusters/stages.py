"""The log-density of clusters with classes, and its gradient, as stages of `chain.py`.

All classes share a cluster's sampled coordinates z. Each maps them to its own effects, with that map's Jacobian. With
t_k(z) for the log-density of all a cluster's units and of its being in the classes k,

    log-density of the cluster = log of the sum over k of exp t_k(z).

The stages run each class's levels for their terms, then this sum, and then the levels again for the gradient. The
derivative of the sum by t_k is the posterior probability r_k, with which that second pass is weighted.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.chain import Stage, chained
from bayessem.likelihoods.general.classes import log_normal
from bayessem.likelihoods.general.clusters.classes import ClusterClasses, log_sum
from bayessem.likelihoods.general.clusters.kernel import sparse_sum, with_weights_from_state
from bayessem.likelihoods.general.for_sampling import one_node
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.patterns import Pattern
from bayessem.likelihoods.general.program import Indices, Input, Plan, Program
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.quadrature.parts import described


class Run(NamedTuple):
    """One program of one class, for some units of a level."""

    position: int  # of the level, with 0 for the lowest
    level: Level
    units: Indices
    stand_ins: Indices  # for each of them, the place of the one that is run for it
    program: Program
    plan: Plan
    coordinates: slice  # those of each unit that it takes

    @classmethod
    def of_each(cls, position: int, level: Level, pattern: Pattern, first_coordinate: int = 0) -> "Run":
        """Return the run in which every unit is taken once, at its sampled coordinates."""
        (units, program), count = pattern, len(pattern.program.inputs[Input.SHIFT])
        coordinates = slice(first_coordinate, first_coordinate + count)
        return cls(position, level, units, np.arange(len(units)), program, one_node(pattern), coordinates)


class _Placed(NamedTuple):
    """A run with its addresses in the state."""

    run: Run
    inputs: dict[Input, Indices]
    rows: Indices  # of all its level's units, each of which holds a log-density and then what the unit hands down
    terms: Indices  # for each of its units, that of the stand-in's log-density
    of_clusters: Indices  # for each of them, that of its cluster's t_k


class Stages:
    """`runs` are those of each combination of classes, from the lowest level up."""

    def __init__(self, classes: ClusterClasses, runs: Sequence[Sequence[Run]]) -> None:
        self._classes, self._end = classes, 0
        taken = list(map(self._coordinates_taken, runs))
        most = [np.max(of_level, axis=0) for of_level in zip(*taken, strict=True)]
        self._first_coordinates = [self._allotted(counts) for counts in most]
        self._sampled = self._end
        self._terms = [self._allotted(np.ones(classes.count, dtype=np.intp)) for _ in runs]
        self._placed: list[_Placed] = []
        for its_runs, counts, terms in zip(runs, taken, self._terms, strict=True):
            self._placed += self._in_state([*self._spare_runs(its_runs, counts, most), *its_runs], terms)

    def _allotted(self, lengths: Indices) -> Indices:
        """Return where each of some new stretches of the state starts."""
        starts = self._end + np.cumsum(lengths) - lengths
        self._end += int(lengths.sum())
        return starts

    def _coordinates_taken(self, runs: Sequence[Run]) -> list[Indices]:
        counts = [np.zeros_like(clusters) for clusters in self._classes.clusters_by_level]
        for run in runs:
            counts[run.position][run.units] = run.coordinates.stop
        return counts

    def _spare_runs(self, runs: Sequence[Run], taken: Sequence[Indices], most: Sequence[Indices]) -> Iterator[Run]:
        """Where a class needs fewer coordinates than another, the spare ones are standard normal."""
        for position, level in {run.position: run.level for run in runs}.items():
            for place in range(most[position].max()):
                units = np.flatnonzero((taken[position] <= place) & (place < most[position]))
                if len(units):
                    recorder = Recorder(self._classes.layout.table, len(units))
                    program = recorder.compiled(log_normal(recorder.input(Input.SHIFT)), [], [])
                    yield Run.of_each(position, level, Pattern(units, program), place)

    def _in_state(self, runs: Sequence[Run], of_clusters: Indices) -> Iterator[_Placed]:
        levels = {run.position: run.level for run in runs if run.position}
        rows = {k: self._allotted(np.full(level.units.n, 1 + level.handed_count)) for k, level in levels.items()}
        for run in runs:
            inputs, places = {}, np.arange(run.coordinates.start, run.coordinates.stop)
            if len(places):
                inputs[Input.SHIFT] = self._first_coordinates[run.position][run.units, None] + places
            if count := len(run.program.inputs[Input.ABOVE]):
                inputs[Input.ABOVE] = rows[run.position + 1][run.level.parents[run.units], None] + 1 + np.arange(count)
            terms = self._allotted((run.stand_ins == np.arange(len(run.units))).astype(np.intp))[run.stand_ins]
            clusters = self._classes.clusters_by_level[run.position][run.units]
            yield _Placed(run, inputs, rows.get(run.position, terms[:0]), terms, of_clusters[clusters])

    def _for_terms(self, placed: _Placed) -> Iterator[Stage]:
        run, program = placed.run, placed.run.program
        if program.outputs:
            call = program.call(Task.VALUES, run.plan, placed.inputs, run.units, program.outputs)
            yield Stage(program, call, placed.rows[0], is_counted=False)
        yield Stage(program, program.call(Task.VALUES, run.plan, placed.inputs, placed.terms), 0, is_counted=False)
        yield Stage(None, sparse_sum(placed.of_clusters, placed.terms), 0, is_counted=False)

    def _sum(self) -> Stage:
        recorder, clusters = Recorder(self._classes.layout.table, self._classes.count), np.arange(self._classes.count)
        program = recorder.compiled(log_sum([recorder.input(Input.ABOVE) for _ in self._terms]), [], [])
        call = program.call(Task.TOTAL, one_node(Pattern(clusters, program)), {Input.ABOVE: np.transpose(self._terms)})
        return Stage(program, call, self._end, is_counted=True)

    def _for_gradient(self, placed: _Placed) -> Iterator[Stage]:
        """With seeds g, a call differentiates f + g'e. These have their weight r already, so f is left with r - 1."""
        run, program, half, added = placed.run, placed.run.program, self._end, 0.0
        yield Stage(None, sparse_sum(placed.terms, half + placed.of_clusters), half, is_counted=False)
        if program.outputs:
            seeds = half + placed.rows[run.units, None] + 1 + np.arange(len(program.outputs))
            call = program.call(Task.TOTAL, run.plan, placed.inputs | {Input.SEED: seeds})
            yield Stage(program, call, half, is_counted=False)
            added = -1.0
        call, weights = program.call(Task.TOTAL, run.plan, placed.inputs), half + placed.terms[run.plan.order]
        weighted = with_weights_from_state(call, program.weight_places(run.plan), weights, added)
        yield Stage(program, weighted, half, is_counted=False)

    def part(self) -> Part:
        stages = [stage for placed in reversed(self._placed) for stage in self._for_terms(placed)]
        stages += [self._sum(), *(stage for placed in self._placed for stage in self._for_gradient(placed))]
        runs = [placed.run for placed in self._placed]
        has_rules = any(len(rule) > 1 for run in runs for rule in run.plan.rules)
        return described(
            replace(chained(stages, self._sampled, self._end), is_tuned=bool(self._sampled) or has_rules),
            sampled=[name for run in runs if run.coordinates.stop for name in run.program.coordinate_names],
            summed=[*self._classes.network.by_name, *(name for run in runs for name in run.program.summed_names)],
        )
