"""The classes of simulated occasions in a hidden Markov chain.

An occasion's random number says, for each earlier state, which state follows. A first occasion's gives the same for
all. So composing these maps, over spans that double, gives every state with no loop over the occasions.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.absent_steps import in_all_slots
from bayessem.data.sample import Cases
from bayessem.data.timeline import Timeline
from bayessem.spec.description.classes.chains import Chain
from bayessem.spec.description.classes.network import Cells


class SimulatedChain:
    """The random numbers are fixed at the start. Absent occasions have classes too."""

    def __init__(self, chain: Chain, cases: Cases, draws: int, rng: np.random.Generator) -> None:
        self._chain, self._timeline = chain, Timeline.of(cases)
        self._quantiles = rng.random((draws, len(self._timeline.rows)))

    def drawn(
        self, predictors: Mapping[str, Any], chances_at: Callable[[Mapping[str, Any]], Sequence[Cells]]
    ) -> dict[str, Any]:
        """Return each variable's (draw, row) classes, counted from 1."""
        chain, timeline = self._chain, self._timeline
        chances = chances_at({name: in_all_slots(x, timeline) if np.ndim(x) else x for name, x in predictors.items()})
        first = chain.first(chances).numbers
        following = np.stack([self._picked(line) for line in chain.table(chances)], axis=-1)
        at_first = self._picked([first.get(state, 0.0) for state in chain.states])
        following[:, timeline.starts] = at_first[:, timeline.starts, None]
        span = 1
        while span < timeline.lengths.max():
            following[:, span:] = np.take_along_axis(following[:, span:], following[:, :-span], axis=2)
            span *= 2
        classes = np.array(chain.states)[following[:, timeline.slots, 0]] + 1
        return dict(zip(chain.scope, np.moveaxis(classes, 2, 0), strict=True))

    def _picked(self, probabilities: Sequence[Floats]) -> Any:
        """Return the (draw, slot) state in whose share of the unit interval the quantile falls."""
        state, below = np.zeros(self._quantiles.shape, dtype=np.int16), np.zeros(1)
        for probability in probabilities[:-1]:
            below = below + probability
            state += below < self._quantiles
        return state
