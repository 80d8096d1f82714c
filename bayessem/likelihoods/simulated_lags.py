"""The lags of simulated series, as the simulator's traversal takes them.

The state moves by s[t + 1] = A s[t] + G e[t] (`spec/traversal/dynamics.py`). A row's innovations e are those from which
the traversal then makes its variables. Absent occasions draw their own.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.timeline import Timeline
from bayessem.likelihoods.layout import roots_of
from bayessem.spec.traversal.dynamics import first_covariance, transition_of
from bayessem.spec.traversal.moments import as_array
from bayessem.spec.traversal.recursion import Recursion


def simulated_lags(
    recursion: Recursion,
    timeline: Timeline,
    values: Floats,
    above: Mapping[str, Floats],
    noise: Mapping[str, Floats],
    rng: np.random.Generator,
) -> dict[str, Floats]:
    """Return each lag as (draw, row). `values` is (row of the table, draw, 1), and `noise` is standard normal."""
    shape, size = (values.shape[1], len(timeline.lengths)), len(recursion.lags)
    of_series = {name: column[..., timeline.first_rows] for name, column in above.items()}
    transition = transition_of(recursion, values, of_series)
    with np.errstate(over="ignore", invalid="ignore"):
        at_first = as_array(first_covariance(recursion, transition), shape)
    if not (np.abs(at_first) < 1e100).all():
        raise BayesSEMError(
            "At these values the lagged effects are unstable, so a series would grow without end. Make them smaller."
        )
    state = np.vecmat(
        rng.normal(size=(*shape, size)), roots_of(at_first.reshape(-1, size, size)).reshape(at_first.shape)
    )

    sds = np.sqrt(as_array([[*transition.variances.values()]], shape).clip(0))
    weights = as_array(transition.shocks, shape) * sds
    innovations = np.empty((shape[0], len(timeline.rows), len(transition.variances)))
    innovations[:, timeline.slots] = np.stack([noise[name] for name in transition.variances], axis=-1)
    innovations[:, timeline.rows < 0] = rng.normal(size=innovations[:, timeline.rows < 0].shape)
    states = _states(timeline, state, as_array(transition.carry, shape), weights, innovations)[:, timeline.slots]
    return {lag.name: states[..., place] for place, lag in enumerate(recursion.lags)}


def _states(timeline: Timeline, first: Floats, carry: Floats, weights: Floats, innovations: Floats) -> Floats:
    """Return the (draw, slot, lag) states. All series that have not ended take each step together."""
    order = np.argsort(-timeline.lengths, kind="stable")
    state, carry, weights, starts = first[:, order], carry[:, order], weights[:, order], timeline.starts[order]
    running: Any = np.searchsorted(-timeline.lengths[order], -np.arange(timeline.lengths.max()))
    states = np.empty((*innovations.shape[:2], first.shape[2]))
    for occasion, count in enumerate(running):
        slots = starts[:count] + occasion
        states[:, slots] = state = state[:, :count]
        state = np.matvec(carry[:, :count], state) + np.matvec(weights[:, :count], innovations[:, slots])
    return states
