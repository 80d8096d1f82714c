"""Draws of all crossed clusters' effects, one for each draw of the parameters.

The effects depend on one another, so no cluster can be resampled alone. But their standardized coordinates u are nearly
standard normal. So a draw starts from that distribution, and takes a few corrected steps of Hamiltonian Monte Carlo.
Each trajectory is a quarter turn of the standard normal's dynamics, with kicks from the gradient of what is left
(Shahbaba, Lan, Johnson and Neal 2014). If the normal is exact, one such turn gives an independent draw.
"""

from collections.abc import Iterator

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general.crossed.crossing import Crossing
from bayessem.likelihoods.general.crossed.standardization import Standardization
from bayessem.likelihoods.layout import draw_batches

TRAJECTORIES = 3
FEWEST_STEPS, MOST_STEPS = 3, 96  # in a trajectory
LEAST_ACCEPTANCE = 0.8  # under which a round of trajectories does not count, and the steps are halved


def drawn_coordinates(
    central: Crossing, tuning: Standardization, values: Floats, rng: np.random.Generator
) -> Iterator[tuple[Crossing, Floats]]:
    """Yield the crossing at each batch of the (row, draw) values, with a draw of its coordinates z."""
    steps = FEWEST_STEPS
    for batch in draw_batches(values, 10 * tuning.in_rows.size):
        crossing = central.at(batch)
        tuning.apply_to(crossing)
        chain, rounds = _Chain(crossing, tuning, rng), 0
        while rounds < TRAJECTORIES:
            if chain.turn(steps) > LEAST_ACCEPTANCE or steps >= MOST_STEPS:
                rounds += 1
            else:
                steps *= 2
        yield crossing, tuning.stretched(chain.u)


class _Chain:
    def __init__(self, crossing: Crossing, tuning: Standardization, rng: np.random.Generator) -> None:
        self._crossing, self._tuning, self._rng = crossing, tuning, rng
        self.u = rng.normal(size=(crossing.draws, crossing.size))
        self._log_density, self._kick = self._at(self.u)

    def _at(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the log-density, and its gradient less that of a standard normal."""
        with np.errstate(all="ignore"):
            log_density, gradient = self._crossing.log_density(self._tuning.stretched(u))
            return np.nan_to_num(log_density, nan=-1e300), self._tuning.stretched(gradient) + u

    def turn(self, steps: int) -> float:
        """Run one trajectory for each draw, and return their mean chance of acceptance."""
        angle, momentum = np.pi / 2 / steps, self._rng.normal(size=self.u.shape)
        u, kick, energy = self.u, self._kick, np.vecdot(momentum, momentum) / 2 - self._log_density
        with np.errstate(all="ignore"):
            for _ in range(steps):
                momentum = momentum + angle / 2 * kick
                u, momentum = np.cos(angle) * u + np.sin(angle) * momentum, np.cos(angle) * momentum - np.sin(angle) * u
                log_density, kick = self._at(u)
                momentum = momentum + angle / 2 * kick
            chances = np.nan_to_num(np.exp(energy + log_density - np.vecdot(momentum, momentum) / 2)).clip(max=1)
        accepted = self._rng.random(len(u)) < chances
        self.u[accepted], self._kick[accepted] = u[accepted], kick[accepted]
        self._log_density[accepted] = log_density[accepted]
        return float(chances.mean())
