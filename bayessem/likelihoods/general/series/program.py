"""A recorded occasion, and the arguments with which `kernel.py` runs it along each series."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bayessem.common.arrays import Floats
from bayessem.data.timeline import Timeline
from bayessem.kernels.program import Value
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.program import Call, Indices, Input, Plan, Program, RowInput
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.general.series.kernel import SeriesHeader, series_densities
from bayessem.likelihoods.quadrature.rules import single_node
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.dynamics import Matrix
from bayessem.spec.traversal.square_matrices import mirrored

_CARRIED = (RowInput.MEAN, RowInput.COVARIANCE, RowInput.PROBABILITY)


class SeriesRecorder(Recorder):
    """A unit is a series. Its occasions take the place of a rule's nodes."""

    def __init__(self, table: Table, timeline: Timeline) -> None:
        super().__init__(table, len(timeline.lengths))
        self._timeline = timeline
        self._by_row: dict[bytes, Value] = {}

    def column(self, entries: ArrayLike) -> Any:
        """Return a number that differs by row, and is 0 at an absent occasion and after the end of a series."""
        timeline = self._timeline
        by_row = np.broadcast_to(np.asarray(entries, dtype=float), len(timeline.series))
        is_balanced = timeline.lengths.max() * len(timeline.lengths) == len(by_row)
        if not by_row.any() or (is_balanced and (by_row == by_row[0]).all()):
            return float(by_row[0])
        key = by_row.tobytes()
        if key not in self._by_row:
            self._by_row[key] = self.input(RowInput.COLUMN)
        return self._by_row[key]

    def carried_state(self, size: int) -> tuple[list[Value], Matrix]:
        """Return the means and the covariance that the last occasion hands on."""
        means = [self.input(RowInput.MEAN) for _ in range(size)]
        lower = [[self.input(RowInput.COVARIANCE) for _ in range(i + 1)] for i in range(size)]
        return means, mirrored(lower)

    def compiled_series(
        self,
        log_density: Any,
        first: Sequence[Any],
        following: Sequence[Any],
        reported: Sequence[Any] = (),
        is_approximate: bool = False,
    ) -> "SeriesProgram":
        """`first` is what is carried into the first occasion, and `following` what an occasion carries on."""
        means = self._kinds.count(RowInput.MEAN)
        program = self.compiled(log_density, following[:means], [*following[means:], *first, *reported])
        carried, outputs = len(following), program.outputs
        shared = {field.name: getattr(program, field.name) for field in fields(Program)}
        shared["outputs"] = outputs[2 * carried :]
        # A random diffusion reaches the density only through the covariances that are carried.
        shared["is_quadratic"] &= not any(self._degrees(self._tape.program([*following[means:], *first[means:]])))
        return SeriesProgram(
            **shared,
            timeline=self._timeline,
            row_columns=np.array([*map(np.frombuffer, self._by_row)]).reshape(-1, len(self._timeline.series)),
            following=outputs[:carried],
            first=outputs[carried : 2 * carried],
            is_approximate=is_approximate,
        )


@dataclass(frozen=True, kw_only=True)
class SeriesProgram(Program):
    timeline: Timeline
    row_columns: Floats  # (column, row)
    first: list[int]
    following: list[int]
    after_the_end: Floats | float = 0.0  # the columns' values in the lanes whose series has ended
    is_approximate: bool = False  # whether it matches the moments of outcomes that are not normal
    is_drawn: NDArray[np.bool_] | None = None  # (slot, gathered input): where that is a coordinate

    @property
    def row_coordinates(self) -> int:
        return 0 if self.is_drawn is None else int(self.is_drawn.sum())

    def call(
        self,
        task: Task,
        plan: Plan,
        addresses: Mapping[Input, Indices],
        targets: Indices | None = None,
        reported: Sequence[int] = (),
        weights: Floats | None = None,
        row_addresses: Indices | None = None,
        by_slot: bool = False,
    ) -> Call:
        """`row_addresses` are the (slot, input) places in the state of the inputs that differ by occasion, or -1.

        With `by_slot`, the task `VALUES` writes a row for each slot, and not for each series.
        """
        if self.is_drawn is not None:
            row_addresses = np.where(self.is_drawn, self.is_drawn.cumsum().reshape(self.is_drawn.shape) - 1, -1)
        plan = self._longest_first(plan)
        of_units = super().call(task, plan, addresses, targets, reported, weights)
        blocks = self._slots_by_block(plan)
        slots = np.vstack(
            [np.pad(block, [(0, 0), (0, WIDTH - block.shape[1])], constant_values=-1) for block in blocks]
        )
        inputs = self.row_inputs[RowInput.GATHERED] if row_addresses is not None else []
        lists: dict[str, Any] = {
            "lengths_at": [len(block) for block in blocks],
            "carried_at": [register for kind in _CARRIED for register in self.row_inputs[kind]],
            "first_at": self.first,
            "following_at": self.following,
            "columns_at": self.row_inputs[RowInput.COLUMN],
            "inputs_at": inputs,
            "addresses_at": [] if row_addresses is None else _in_lanes(row_addresses, slots, -1),
            "slots_at": slots.ravel() if by_slot else [],
            "units_at": of_units.sizes,
        }
        starts = len(SeriesHeader._fields) + np.cumsum([0, *map(len, lists.values())])
        header = SeriesHeader(
            carried=len(self.first),
            columns=len(self.row_columns),
            inputs=len(inputs),
            longest=len(blocks[0]),
            by_slot=by_slot,
            first_datum=len(of_units.data),
            **dict(zip(lists, starts.tolist(), strict=False)),
        )
        rows = np.append(self.timeline.rows, -1)[slots]
        data = np.concatenate([of_units.data, _in_lanes(self.row_columns.T, rows, self.after_the_end)])
        return Call(np.concatenate([header, *lists.values()]).astype(np.int32), data, self.cost(plan), series_densities)

    def for_several_draws(self, count: int) -> Call:
        """Return the call that writes each slot's log-density for so many draws, whose parameters are in the state.

        Each draw has a copy of every series, which takes the parameters as if they came from above.
        """
        timeline, units = self.timeline, len(self.timeline.lengths)
        copies = replace(
            self,
            timeline=Timeline(
                (timeline.series + units * np.arange(count)[:, None]).ravel(), np.tile(timeline.occasions, count)
            ),
            columns=np.tile(self.columns, count),
            row_columns=np.tile(self.row_columns, count),
            inputs={**self.inputs, Input.ABOVE: self.parameter_registers},
        )
        addresses = np.arange(count * self.parameter_count).reshape(count, -1).repeat(units, axis=0)
        plan = Plan.with_one_rule(count * units, single_node(0))
        return copies.call(Task.VALUES, plan, {Input.ABOVE: addresses}, by_slot=True)

    def cost(self, plan: Plan) -> int:
        """The reverse pass runs each occasion forward again."""
        lengths = self.timeline.lengths[self._longest_first(plan).order[::WIDTH]]
        return WIDTH * int((self.unit_cost + 1.4 * self.node_cost * lengths).sum())

    def _longest_first(self, plan: Plan) -> Plan:
        """Series of like lengths share a block, which runs to the end of its longest."""
        return plan._replace(order=plan.order[np.argsort(-self.timeline.lengths[plan.order], kind="stable")])

    def _slots_by_block(self, plan: Plan) -> list[Indices]:
        return [self.timeline.side_by_side(plan.order[at : at + WIDTH]) for at in range(0, len(plan.order), WIDTH)]


def _in_lanes(table: Any, places: Indices, otherwise: Floats | float) -> Any:
    """Return a table's rows at these (occasion, lane) places, flat as (occasion, column, lane)."""
    return np.vstack([table, np.full(table.shape[1], otherwise)])[places].swapaxes(1, 2).ravel()
