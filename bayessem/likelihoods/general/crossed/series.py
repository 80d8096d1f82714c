"""Persons crossed with occasions, or with anything else that changes within a series.

The first classification holds the series. The others move only the means, so that each series keeps its own dynamics.
A row's term is its density given the earlier rows. It depends on what those take too, so the curvature W has a band for
each series. One difference gives a column of every band, for all occasions that are a `period` apart (Curtis, Powell
and Reid 1974).
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from bayessem.common.arrays import Floats
from bayessem.data.timeline import Timeline
from bayessem.kernels.calls import call_for_each_draw
from bayessem.likelihoods.general.crossed.crossing import Crossing, Points, in_blocks, steps_for
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Inputs, Runner
from bayessem.likelihoods.general.nesting import Approximation, root_of_curvature
from bayessem.likelihoods.general.program import Call, Indices, Input, Plan
from bayessem.likelihoods.general.series.level import SeriesLevel
from bayessem.likelihoods.quadrature.rules import Rule

ROUGH_PERIOD, FINE_PERIOD = 9, 65  # for steps and coordinates, and for the determinant


@dataclass(frozen=True, kw_only=True)
class CrossedSeries(SeriesLevel):
    """Each row has its own values from above."""

    @cached_property
    def is_by_occasion(self) -> np.typing.NDArray[np.bool_]:
        """Whether each of those values may differ within a series. The others are read from one of its rows."""
        recursion = self.variables.recursion
        return np.isin(recursion.from_above, recursion.by_occasion)

    def addresses(self, width: int, first: int = 0) -> tuple[dict[Input, Indices], Indices]:
        taken = first + np.arange(self.rows.n * width).reshape(self.rows.n, width)
        by_row = np.pad(taken[:, self.is_by_occasion], [(0, 1), (0, 0)], constant_values=-1)  # for absent occasions
        return {Input.ABOVE: taken[self.timeline.first_rows][:, ~self.is_by_occasion]}, by_row[self.timeline.rows]

    def call(self, task: Task, plan: Plan, first: int = 0) -> Call:
        """The rows' values start at the place `first` in the state."""
        addresses, by_slot = self.addresses(len(self.is_by_occasion), first)
        return self.program.call(task, plan, addresses, row_addresses=by_slot, by_slot=task == Task.VALUES)

    def with_rule(self, rule_for: Callable[[int], Rule]) -> Runner:
        return _SeriesRows(self, super().with_rule(rule_for).plans)


class _SeriesRows(Runner):
    """Gives a term for each row, and the derivatives of all terms' sum by what each row takes."""

    def __init__(self, level: CrossedSeries, plans: Sequence[Plan]) -> None:
        super().__init__(level, plans)
        self._timeline = level.timeline
        self._terms, self._total = (level.call(task, plans[0]) for task in (Task.VALUES, Task.TOTAL))

    def log_likelihoods(self, parameters: Sequence[Floats], inputs: Inputs, by_parent: bool) -> Floats:
        terms = np.zeros((len(parameters[0]), len(self._timeline.rows)))
        self._terms.run(parameters[0], np.ascontiguousarray(inputs[Input.ABOVE]), terms)
        return terms[:, self._timeline.slots]

    def gradients(
        self, parameters: Sequence[Floats], inputs: Inputs, by_parent: bool, jacobians: Sequence[Floats] = ()
    ) -> Floats:
        taken, call = np.ascontiguousarray(inputs[Input.ABOVE]), self._total
        by_taken, by_parameters = np.zeros_like(taken), np.zeros_like(parameters[0])
        call_for_each_draw(call.kernel, parameters[0], by_parameters, call.sizes, call.data, taken, by_taken)
        return np.concatenate([self.log_likelihoods(parameters, inputs, by_parent)[..., None], by_taken], axis=2)


class SeriesCrossing(Crossing):
    period = ROUGH_PERIOD

    @property
    def main(self) -> int:
        return 0

    def first_points(self) -> Points:
        """Only the persons' rows are independent of each other, so only the persons can each find a mode."""
        points = self.prior_means()
        return [self.given_others(0, points).modes()[1], *points[1:]]

    def approximate(self, points: Points) -> None:
        """An occasion's curvature is that of moving it alone, which is not that of moving all occasions at once."""
        self.given_others(0, points).approximate(1, points[0])
        in_rows = self.in_rows(points)
        by_rows = self.of_rows(in_rows)[..., 1:]
        of_rows = self._of_rows(in_rows, by_rows)
        for k, classification in enumerate(self.classifications[1:], 1):
            count, width = points[k].shape[1:]
            places = np.arange(count * width).reshape(count, width)
            ones = np.broadcast_to(np.eye(width), (*in_rows.shape[:2], width, width))
            taken = classification.places_in_rows(self.width)
            gathering = in_blocks(ones, taken, places[classification.codes], (in_rows[0].size, places.size))
            lines = np.arange(points[k].size).repeat(width).reshape(*points[k].shape, width)
            of_clusters = csr_array(gathering.T @ of_rows @ gathering)
            curvature = of_clusters[lines.ravel(), lines.mT.ravel()].reshape(lines.shape)  # its diagonal blocks
            gradient = np.nan_to_num(classification.summed(by_rows)[..., classification.columns])
            self.nestings[k].set_approximation(
                1, Approximation.around(points[k], gradient, root_of_curvature(curvature))
            )

    def log_likelihoods(self, points: Points) -> Floats:
        self.period = FINE_PERIOD
        return super().log_likelihoods(points)

    def _of_rows(self, in_rows: Floats, gradient: Floats) -> csr_array:
        series = self.rows.level
        assert isinstance(series, CrossedSeries)
        timeline, steps = series.timeline, steps_for(gradient)
        places = np.arange(gradient[0].size).reshape(gradient.shape[1:])

        def column(sources: Indices, j: int, affected: np.typing.NDArray[np.bool_]) -> csr_array:
            """Move value j of the rows in `sources`, which gives each row the one that affects it, or -1."""
            moved = in_rows.copy()
            moved[:, np.unique(sources[sources >= 0]), j] += steps[..., j]
            changes = (gradient - self.of_rows(moved)[..., 1:]) / steps[..., [j]] * (sources >= 0)[:, None]
            return in_blocks(
                changes[..., affected, None], places[:, affected], places[sources][:, [j]], (places.size,) * 2
            )

        by_occasion, total = series.is_by_occasion, csr_array((gradient.size, gradient.size))
        period = min(self.period, int(timeline.lengths.max()))
        for j in np.flatnonzero(by_occasion).tolist():
            for phase in range(period):
                total += column(_nearest_in_phase(timeline, phase, period), j, by_occasion)
        for j in np.flatnonzero(~by_occasion).tolist():
            of_series = timeline.first_rows[timeline.series]
            mixed = column(of_series, j, by_occasion)
            total += mixed + mixed.T + column(of_series, j, ~by_occasion)
        return total


def _nearest_in_phase(timeline: Timeline, phase: int, period: int) -> Indices:
    """Return for each row the nearest in its series whose occasion has this remainder, or -1 if that is absent."""
    lengths = timeline.lengths[timeline.series]
    nearest = timeline.occasions + (phase - timeline.occasions + period // 2) % period - period // 2
    nearest += period * (nearest < 0) - period * (nearest >= lengths)
    slots = timeline.starts[timeline.series] + nearest
    return np.where((nearest >= 0) & (nearest < lengths), timeline.rows.take(slots, mode="clip"), -1)
