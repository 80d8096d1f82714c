"""The kind of trajectory that suits a whitened posterior.

Under a standard normal, Hamilton's equations turn position and momentum in a circle, so a quarter turn gives an
independent draw. Near a normal, a few long steps that solve this part exactly go that far (`Trajectory.rotates`).

A tree of depth d has 2^d - 1 steps, and its draw lies 2^(d - 1) steps from the start on average. So steps of length
pi / 2^d make the quarter turn. The energy's error grows with the fourth power of that length, and with the posterior's
departure from the normal. A short trial shows the fewest steps whose draws are accepted often enough.

A single step is so long that the departure's gradients at its two ends mislead more than they help. So it leaves them
out, and proposes a fresh draw of the normal. The Metropolis correction keeps the draws exact, whatever the path.
"""

import math
from typing import NamedTuple

from bayessem.sampling.adaptation import Difficulty
from bayessem.sampling.nuts import Trajectory


class QuarterTurn(NamedTuple):
    """Below `least_acceptance`, twice as many steps give more effective draws for each gradient.

    `least_autocorrelation_time` is that of the draws' distances from their median, where every step is accepted. It
    exceeds 1 as a tree's draws lie both short of the quarter turn and past it.
    """

    depth: int
    least_acceptance: float
    least_autocorrelation_time: float
    trial_draws: int

    @property
    def trajectory(self) -> Trajectory:
        return Trajectory(rotates=True, max_step=math.pi / 2**self.depth, max_depth=self.depth, kicks=self.depth > 1)

    def autocorrelation_time(self, acceptance: float) -> float:
        """With the autocorrelation r it is (1 + r) / (1 - r), and rejections shrink 1 - r by the acceptance rate.

        A single step's rejections come in runs, which the power allows for.
        """
        moves = acceptance ** (1 if self.trajectory.kicks else 1.4)
        return float((1 + self.least_autocorrelation_time) / moves - 1)


QUARTER_TURNS = (
    QuarterTurn(depth=1, least_acceptance=0.5, least_autocorrelation_time=1.0, trial_draws=100),
    QuarterTurn(depth=2, least_acceptance=0.6, least_autocorrelation_time=1.35, trial_draws=40),
    QuarterTurn(depth=3, least_acceptance=0.6, least_autocorrelation_time=1.5, trial_draws=40),
)
PAST_A_QUARTER = Trajectory(rotates=True, max_step=0.9, max_depth=2)  # its draws are antithetic, which helps the means
UNTIL_A_TURN = Trajectory(rotates=True, max_step=0.55)
NEAR_BOUNDARIES = Trajectory(rotates=True, max_step=0.42)  # longer steps suit the bulk, but stick where a hinge bends
MANY_COORDINATES = 60  # with fewer, ordinary steps need no more than seven either


def untried_trajectory(difficulty: Difficulty, parameters: int, auxiliary: int) -> Trajectory:
    """Return the trajectory where gradients are too cheap to be worth a trial, or no quarter turn has passed one."""
    if auxiliary:  # these coordinates are nearly standard normal, whatever the parameters are
        return UNTIL_A_TURN
    if difficulty == "normal":
        return PAST_A_QUARTER
    return UNTIL_A_TURN if difficulty == "smooth" and parameters > MANY_COORDINATES else Trajectory()
