"""The segments that are too rare to pool. They follow one another in the lanes of the general evaluator's loop.

A segment that does not go on from the one before it brings the rows that give its state, which do not count. So a
long series can be spread over many lanes.
"""

from typing import Any

import numpy as np

from bayessem.data.timeline import Indices, Timeline
from bayessem.kernels.parts import lower_triangle
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.series.program import SeriesProgram, SeriesRecorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.likelihoods.series.linear_filter import Column, LinearFilter, State, log_determinant, sum_of_squares
from bayessem.likelihoods.series.segments import Segments, Slots

LONGEST_LANE = 256  # occasions, so that the states that the reverse pass needs stay in the processor's cache


def filtered_program(variables: Variables, segments: Segments, chosen: Indices) -> tuple[SeriesProgram, Indices]:
    """Return the program of the chosen segments, which are in order, and the parent of each of its lanes."""
    starts, lengths, data = segments.starts[chosen], segments.lengths[chosen], segments.slots
    opens_lane = _opens_lane(data.series[starts], lengths)
    goes_on = ~opens_lane & (np.diff(chosen, prepend=-1) == 1)
    before = np.where(goes_on | segments.is_first[chosen], 0, segments.reach)
    segment, places = runs(before + lengths)
    offsets, lanes = places - before[segment], (np.cumsum(opens_lane) - 1)[segment]
    slots = starts[segment] + offsets

    recorder = SeriesRecorder(variables.table, Timeline(*runs(np.bincount(lanes))))
    linear = LinearFilter(variables, recorder)
    means, covariance = recorder.carried_state(len(linear.lags))
    column, is_seen = data_on_tape(recorder, data, slots)
    innovations, following = linear.occasion(State([means], covariance), [column], is_seen)
    deviance = log_determinant(innovations) + sum_of_squares(innovations)
    log_density = deviance * (recorder.column(-0.5 * (offsets >= 0)) if before.any() else -0.5)
    program = recorder.compiled_series(log_density, carried(linear.stationary_state(1)), carried(following))
    return program, segments.parents[chosen[opens_lane]]


def data_on_tape(recorder: SeriesRecorder, data: Slots, slots: Indices) -> tuple[Column, dict[str, Any]]:
    """Return the filter's column and what is seen, at these slots. At the slot -1, nothing is."""

    def recorded(by_slot: Any) -> Any:
        return recorder.column(np.append(by_slot, 0.0)[slots])

    column = {monomial: recorded(values) if monomial else 1.0 for monomial, values in data.values.items()}
    return column, {name: recorded(flags) for name, flags in data.is_seen.items()}


def carried(state: State) -> list[Any]:
    return [*(mean for of_column in state.means for mean in of_column), *lower_triangle(state.covariance)]


def _opens_lane(series: Indices, lengths: Indices) -> Indices:
    """Return whether each segment starts a new lane. Each series does, and a long one takes several."""
    total, earlier = int(lengths.sum()), np.cumsum(lengths) - lengths
    lane_length = total / (WIDTH * np.ceil(total / (WIDTH * LONGEST_LANE)))
    in_series = earlier - earlier[np.searchsorted(series, series)]
    return np.asarray((np.diff(series, prepend=-1) != 0) | (np.diff(in_series // lane_length, prepend=0) != 0))


def runs(lengths: Indices) -> tuple[Indices, Indices]:
    """For runs of these lengths, one after another, return each member's run and its place in that."""
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (np.cumsum(lengths) - lengths)[run]
