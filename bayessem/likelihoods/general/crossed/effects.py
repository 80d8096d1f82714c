"""Draws of all crossed clusters' effects, one for each draw of the parameters.

The effects depend on one another, so no cluster can be resampled alone. But their standardized coordinates u are nearly
standard normal. So a draw starts from that distribution, and takes a few corrected steps of Hamiltonian Monte Carlo.
Each trajectory is a quarter turn of the standard normal's dynamics, with kicks from the gradient of what is left
(Shahbaba, Lan, Johnson and Neal 2014). If the normal is exact, one such turn gives an independent draw.
"""

from collections.abc import Iterator

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.calls import call_for_each_draw
from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.crossed.crossing import Crossing
from bayessem.likelihoods.general.crossed.for_sampling import sampled_part
from bayessem.likelihoods.general.crossed.standardization import Standardization
from bayessem.likelihoods.layout import draw_batches
from bayessem.spec.traversal.moments import as_array

TRAJECTORIES = 2
FEWEST_STEPS, MOST_STEPS = 3, 96  # in a trajectory
LEAST_ACCEPTANCE = 0.8  # under which a round of trajectories does not count, and the steps are shortened


def drawn_coordinates(
    central: Crossing, tuning: Standardization, values: Floats, rng: np.random.Generator
) -> Iterator[tuple[Crossing, Floats]]:
    """Yield the crossing at each batch of the (row, draw) values, with a draw of its coordinates z."""
    steps, part = FEWEST_STEPS, sampled_part(central.rows.level, central.classifications, tuning, central.rows.plans)
    for batch in draw_batches(values, 10 * tuning.in_rows.size):
        chain, rounds = _Chain(part, batch, rng), 0
        while rounds < TRAJECTORIES:
            if chain.turn(steps) > LEAST_ACCEPTANCE or steps >= MOST_STEPS:
                rounds += 1
            else:
                steps += (steps + 1) // 2
        crossing = central.at(batch)
        tuning.apply_to(crossing)
        yield crossing, tuning.stretched(chain.u)


class _Chain:
    """One for each draw of the parameters, on the density that the sampler has."""

    def __init__(self, part: Part, values: Floats, rng: np.random.Generator) -> None:
        self._part, self._rng = part, rng
        with np.errstate(all="ignore"):
            self._parameters = np.ascontiguousarray(as_array([part.moments(list(values), ())], values.shape[1:])[:, 0])
        self.u = rng.normal(size=(values.shape[1], part.auxiliary))
        self._log_density, self._kick = self._at(self.u)

    def _at(self, u: Floats) -> tuple[Floats, Floats]:
        """Return the log-density, and its gradient less that of a standard normal."""
        part, unused, gradient = self._part, np.zeros_like(self._parameters), np.empty_like(u)
        log_density = call_for_each_draw(part.kernel, self._parameters, unused, part.sizes, part.data, u, gradient)
        return np.nan_to_num(log_density, nan=-1e300), gradient + u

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
