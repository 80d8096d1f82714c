"""The lags of simulated series, as the simulator's traversal takes them.

The state moves by s[t + 1] = A s[t] + G e[t] (`spec/traversal/dynamics.py`). A row's innovations e are those from which
the traversal then makes its variables. Absent occasions draw their own. In continuous time, so does each interval.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.intervals import intervals_after
from bayessem.data.sample import Cases
from bayessem.data.timeline import Indices, Timeline
from bayessem.likelihoods.layout import roots_of
from bayessem.spec.traversal.diffusion import Processes, doublings_for, processes_of
from bayessem.spec.traversal.dynamics import Transition, first_covariance, transition_of
from bayessem.spec.traversal.moments import as_array
from bayessem.spec.traversal.recursion import Recursion

LARGEST = 1e50  # of a state. With random dynamics a rare person explodes, and stays there, so that moments are finite.


class _Moves(NamedTuple):
    """How the state leaves each slot. Slots may share their matrices."""

    carry: Floats  # (draw, matrix, lag, lag)
    weights: Floats  # (draw, matrix, lag, innovation)
    matrices: Indices  # of each slot
    innovations: Floats  # (draw, slot, innovation), standard normal


def simulated_lags(
    recursion: Recursion,
    cases: Cases,
    values: Floats,
    above: Mapping[str, Floats],
    noise: Mapping[str, Floats],
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Return each lag as (draw, row). `values` is (row of the table, draw, 1), and `noise` is standard normal."""
    timeline = Timeline.of(cases)
    shape = values.shape[1], len(timeline.lengths)
    of_series = {name: column[..., timeline.first_rows] for name, column in above.items()}
    with np.errstate(all="ignore"):
        transition = transition_of(recursion, values, of_series)
        at_first = as_array(first_covariance(recursion, transition), shape)
    explodes = ~(np.abs(at_first) < LARGEST**2).all(axis=(2, 3))
    if explodes.mean() > (0.5 if recursion.has_random_dynamics else 0):
        raise BayesSEMError(
            "At these values the lagged effects or drifts are unstable, so a series would grow without end. "
            "Make the effects smaller, and each process's own drift negative."
        )
    at_first[explodes] = LARGEST**2 * np.eye(len(recursion.lags))
    first = np.vecmat(rng.normal(size=at_first.shape[:-1]), _roots(at_first))
    with np.errstate(over="ignore", invalid="ignore"):
        if transition.diffused:
            moves = _over_intervals(processes_of(recursion, values, above), cases, timeline, shape[0], rng)
        else:
            moves = _in_steps(transition, timeline, noise, shape, rng)
        states = np.nan_to_num(_states(timeline, first, moves)[:, timeline.slots], nan=LARGEST).clip(-LARGEST, LARGEST)
    return {lag.name: states[..., place] for place, lag in enumerate(recursion.lags)}


def _roots(covariances: Floats) -> Floats:
    covariances = np.nan_to_num(covariances, nan=LARGEST**2).clip(-(LARGEST**2), LARGEST**2)
    return roots_of(covariances.reshape(-1, *covariances.shape[-2:])).reshape(covariances.shape)


def _in_steps(
    transition: Transition,
    timeline: Timeline,
    noise: Mapping[str, Floats],
    shape: tuple[int, int],
    rng: np.random.Generator,
) -> _Moves:
    sds = np.sqrt(as_array([[*transition.variances.values()]], shape).clip(0))
    innovations = np.empty((shape[0], len(timeline.rows), len(transition.variances)))
    innovations[:, timeline.slots] = np.stack([noise[name] for name in transition.variances], axis=-1)
    innovations[:, timeline.rows < 0] = rng.normal(size=innovations[:, timeline.rows < 0].shape)
    weights = as_array(transition.shocks, shape) * sds
    return _Moves(as_array(transition.carry, shape), weights, timeline.series_of_slots, innovations)


def _over_intervals(
    processes: Processes, cases: Cases, timeline: Timeline, draws: int, rng: np.random.Generator
) -> _Moves:
    """In continuous time each row has matrices of its own, and no slot is absent."""
    intervals, shape = np.nan_to_num(intervals_after(cases)), (draws, cases.n)
    drifts = as_array(processes.drift, shape)[:, timeline.first_rows]
    doublings = doublings_for(np.abs(np.linalg.eigvals(drifts)).max(), intervals.max())
    carry, diffused = (as_array(matrix, shape) for matrix in processes.after(intervals, doublings))
    return _Moves(carry, _roots(diffused).mT, timeline.rows, rng.normal(size=carry.shape[:-1]))


def _states(timeline: Timeline, first: Floats, moves: _Moves) -> Floats:
    """Return the (draw, slot, lag) states. All series that have not ended take each step together."""
    order = np.argsort(-timeline.lengths, kind="stable")
    state, starts = first[:, order], timeline.starts[order]
    running: Any = np.searchsorted(-timeline.lengths[order], -np.arange(timeline.lengths.max()))
    states = np.empty((*moves.innovations.shape[:2], first.shape[2]))
    for occasion, count in enumerate(running):
        slots = starts[:count] + occasion
        states[:, slots] = state = state[:, :count]
        carry, weights = (matrices[:, moves.matrices[slots]] for matrices in (moves.carry, moves.weights))
        state = np.matvec(carry, state) + np.matvec(weights, moves.innovations[:, slots])
    return states
