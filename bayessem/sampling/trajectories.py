"""The kind of trajectory that suits a whitened posterior.

Under a standard normal, Hamilton's equations turn position and momentum in a circle, so a quarter turn gives an
independent draw. Near a normal, a few long steps that solve this part exactly go that far (`Trajectory.rotates`).
"""

import math
from dataclasses import replace

import numpy as np

from bayessem.sampling.adaptation import NEARLY_NORMAL, Difficulty
from bayessem.sampling.auxiliary import departure
from bayessem.sampling.nuts import Trajectory
from bayessem.sampling.target import Density, Target

THREE_STEPS = Trajectory(rotates=True, max_step=0.9, max_depth=2)
QUARTER_TURN = replace(THREE_STEPS, max_step=0.8)  # best for the tails, which set R-hat where the draws are few
SEVEN_STEPS = Trajectory(rotates=True, max_step=0.5, max_depth=3)
UNTIL_A_TURN = Trajectory(rotates=True, max_step=0.55)
DEPARTURE_FOR_THREE, DEPARTURE_FOR_SEVEN = 4.0, 100.0  # the auxiliary coordinates' largest, for so many steps
MANY_COORDINATES = 60  # with fewer, ordinary steps need no more than seven either


def trajectory_for(
    target: Target[Density], difficulty: Difficulty, is_costly: bool, rng: np.random.Generator
) -> Trajectory:
    """`is_costly` says that a gradient takes many operations, so that few draws will be taken."""
    suits_three_steps = difficulty == "normal" or (is_costly and difficulty == "smooth")
    if target.density.auxiliary:  # these are nearly standard normal, whatever the parameters are
        from_normal = departure(target, rng) if difficulty in NEARLY_NORMAL else math.inf
        if suits_three_steps and from_normal < DEPARTURE_FOR_THREE:
            return QUARTER_TURN
        return SEVEN_STEPS if from_normal < DEPARTURE_FOR_SEVEN else UNTIL_A_TURN
    if suits_three_steps:
        return QUARTER_TURN if is_costly else THREE_STEPS
    return UNTIL_A_TURN if difficulty != "plain" and target.dimension > MANY_COORDINATES else Trajectory()
