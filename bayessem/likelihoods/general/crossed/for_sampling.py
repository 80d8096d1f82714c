"""The density of crossed rows as the sampler takes it: the chain of `../chain.py`, with two more kinds of stage.

The coordinates are stretched first. Each classification then hands its values down, and these are added up for each
row. On the way back, the rows' derivatives are added up for each cluster, and those by the coordinates are stretched.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.chain import Stage, chained
from bayessem.likelihoods.general.crossed.classifications import Classification
from bayessem.likelihoods.general.crossed.kernels import additions, stretching
from bayessem.likelihoods.general.crossed.series import CrossedSeries
from bayessem.likelihoods.general.crossed.standardization import Standardization
from bayessem.likelihoods.general.for_sampling import MovingApproximation, one_node
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.patterns import recorded_patterns
from bayessem.likelihoods.general.program import Indices, Input, Plan
from bayessem.likelihoods.quadrature.parts import described

_PADDING = 3  # past the last coordinate, which the stretch reads


class _Places:
    """Gives out places in the first half of the chain's array."""

    def __init__(self, end: int) -> None:
        self.end = end

    def take(self, units: int, width: int) -> Indices:
        self.end += units * width
        return np.arange(self.end - units * width, self.end).reshape(units, width)


def sampled_part(
    rows: Level, classifications: Sequence[Classification], tuning: Standardization, plans: Sequence[Plan | None]
) -> Part:
    """`plans` has the rules of each pattern of the rows, or None where its coordinates are sampled."""
    places = _Places(classifications[-1].end)
    sampled_patterns = {number: pattern for number, pattern in enumerate(rows.patterns) if plans[number] is None}
    coordinates = {k: places.take(len(p.units), p.program.dimensions) for k, p in sampled_patterns.items()}
    sampled = places.end
    written = [places.take(c.count, 1 + len(c.columns)) for c in classifications]  # f, and then what is handed down
    taken = places.take(*tuning.in_rows.shape[1:])
    half = places.end + _PADDING

    stretch = stretching(tuning.directions, tuning.stretches)
    down, up = [Stage(None, stretch, 0, is_counted=True)], []
    for classification, approximation, its_places in zip(classifications, tuning.approximations, written, strict=True):
        handed, in_rows = its_places[classification.codes, 1:], taken[:, classification.columns]
        forward, backward = _stages_of(classification, approximation, its_places, half)
        down += [*forward, Stage(None, additions(handed, in_rows), 0, is_counted=False)]
        up += [Stage(None, additions(half + in_rows, half + handed), 0, is_counted=False), *backward]
    for number, (pattern, plan) in enumerate(zip(rows.patterns, plans, strict=True)):
        addresses = {Input.SHIFT: coordinates[number]} if plan is None else {}
        plan = one_node(pattern) if plan is None else plan
        if isinstance(rows, CrossedSeries):
            down.append(Stage(pattern.program, rows.call(Task.TOTAL, plan, int(taken[0, 0])), half, is_counted=True))
        elif len(plan.order):
            call = pattern.program.call(Task.TOTAL, plan, addresses | {Input.ABOVE: taken[pattern.units]})
            down.append(Stage(pattern.program, call, half, is_counted=True))
    stages = [*down, *up, Stage(None, stretch, half, is_counted=False)]

    upper_patterns = [pattern for classification in classifications for pattern in classification.level.patterns]
    return described(
        replace(chained(stages, sampled, half), is_tuned=True),
        sampled=[name for p in (*sampled_patterns.values(), *upper_patterns) for name in p.program.coordinate_names],
        summed=[name for pattern in (*rows.patterns, *upper_patterns) for name in pattern.program.summed_names],
    )


def _stages_of(
    classification: Classification, approximation: MovingApproximation, written: Indices, half: int
) -> tuple[list[Stage], list[Stage]]:
    """Return the stages that hand a classification's values down, and those that take their derivatives back."""
    level, forward, backward = classification.level, [], []
    for pattern in recorded_patterns(level.variables, level.units, level.wanted, approximation.below):
        units, program = pattern
        addresses = {Input.SHIFT: classification.places[units]}
        call = program.call(Task.VALUES, one_node(pattern), addresses, units, program.outputs[: level.handed_count])
        forward.append(Stage(program, call, int(written[0, 0]), is_counted=True))
        call = program.call(Task.TOTAL, one_node(pattern), addresses | {Input.SEED: half + written[units, 1:]})
        backward.append(Stage(program, call, half, is_counted=False))
    return forward, backward
