"""The kind of trajectory that suits a whitened posterior.

Under a standard normal, Hamilton's equations turn position and momentum in a circle, so a quarter turn gives an
independent draw. Near a normal, a few long steps that solve this part exactly go that far (`Trajectory.rotates`).

A tree of depth d has 2^d - 1 steps, and its draw lies 2^(d - 1) steps from the start on average. So steps of length
pi / 2^d make the quarter turn. The energy's error grows with the fourth power of that length, and with the posterior's
departure from the normal. A short trial shows the fewest steps whose draws are accepted often enough.
"""

import math
from collections.abc import Callable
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

    @property
    def trajectory(self) -> Trajectory:
        return Trajectory(rotates=True, max_step=math.pi / 2**self.depth, max_depth=self.depth)

    def autocorrelation_time(self, acceptance: float) -> float:
        """With the autocorrelation r it is (1 + r) / (1 - r), and rejections shrink 1 - r by the acceptance rate."""
        return (1 + self.least_autocorrelation_time) / acceptance - 1


ONE_STEP, THREE_STEPS, SEVEN_STEPS = QuarterTurn(1, 0.68, 1.05), QuarterTurn(2, 0.6, 1.35), QuarterTurn(3, 0.6, 1.5)
PAST_A_QUARTER = Trajectory(rotates=True, max_step=0.9, max_depth=2)  # its draws are antithetic, which helps the means
UNTIL_A_TURN = Trajectory(rotates=True, max_step=0.55)
MANY_COORDINATES = 60  # with fewer, ordinary steps need no more than seven either


def fewest_steps(acceptance_of: Callable[[Trajectory], float], may_add_draws: bool) -> tuple[Trajectory, float] | None:
    """Return the first quarter turn that passes its trial, and its autocorrelation time. None may pass.

    Single steps make up for their rejections by more draws, so they do not suit a fixed number of draws.
    """
    for turn in (ONE_STEP, THREE_STEPS, SEVEN_STEPS) if may_add_draws else (THREE_STEPS, SEVEN_STEPS):
        acceptance = acceptance_of(turn.trajectory)
        if acceptance >= turn.least_acceptance:
            return turn.trajectory, turn.autocorrelation_time(acceptance)
    return None


def untried_trajectory(difficulty: Difficulty, parameters: int, auxiliary: int) -> Trajectory:
    """Return the trajectory where gradients are too cheap to be worth a trial, or no quarter turn has passed one."""
    if auxiliary:  # these coordinates are nearly standard normal, whatever the parameters are
        return UNTIL_A_TURN
    if difficulty == "normal":
        return PAST_A_QUARTER
    return UNTIL_A_TURN if difficulty == "smooth" and parameters > MANY_COORDINATES else Trajectory()
