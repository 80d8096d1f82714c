"""The move of the processes from one occasion to the next, in continuous time."""

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.intervals import INTERVAL
from bayessem.data.sample import Cases
from bayessem.likelihoods.general.series.belief import Belief
from bayessem.likelihoods.general.series.program import SeriesRecorder
from bayessem.likelihoods.general.variables import Variables
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.diffusion import Processes, doublings_for
from bayessem.spec.traversal.polynomials import Polynomial
from bayessem.spec.traversal.square_matrices import Matrix

# A tape has a fixed number of doublings. They suffice for rates up to this many per short interval, which is six SDs
# of the default prior, and a cycle of about half that interval.
FASTEST_RATE = 12.0
ROUNDING = 1e-11  # of an interval, as a share of it


def recorded_move(
    processes: Processes, recorder: SeriesRecorder, table: Table, intervals: Floats
) -> tuple[Matrix, Matrix]:
    """Return A and W over each row's interval. Where that is NaN, they are those of the median one.

    A column is 0 where there is no row, and an interval of 0 could leave no variance there. So it holds the distance
    from the median. With equal intervals that is a plain 0, and the exponential is computed once for all occasions.
    """
    distances = np.nan_to_num(intervals - table.time_step)
    distances[np.abs(distances) < ROUNDING * table.time_step] = 0.0
    interval, longest = recorder.column(distances) + table.time_step, distances.max(initial=0.0) + table.time_step
    return processes.after(interval, doublings_for(FASTEST_RATE / table.short_interval, longest))


def after_interval(
    processes: Processes, recorder: SeriesRecorder, variables: Variables, rows: Cases, belief: Belief
) -> list[Polynomial]:
    """Add the interval's random changes to the belief, and return the processes at the next occasion."""
    block, intervals = variables.block, rows.take([INTERVAL])[:, 0]
    if variables.exact and (intervals == 0).any():
        name = variables.exact[0]
        raise BayesSEMError(
            f"Row {rows.index[np.argmax(intervals == 0)]} has the time of another in its series. Both then measure "
            f"one value of the process, so '{name}' needs measurement error. Add '{name} ~~ {name}', or make them one "
            "row. If they are of different persons, name their column with cluster=."
        )
    carry, diffused = recorded_move(processes, recorder, variables.table, intervals)
    belief.add_apart(block.changes, diffused)
    state = [(lag.name,) for lag in block.lags]
    return [
        Polynomial(zip(state, weights, strict=True)) + Polynomial.of(change)
        for change, weights in zip(block.changes, carry, strict=True)
    ]
