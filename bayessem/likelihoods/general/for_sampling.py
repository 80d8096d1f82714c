"""The log-likelihood as the sampler takes it.

The coordinates of the upper levels are sampled beside the parameters. So are a case's, where it has too many for
quadrature. Each upper unit's approximation to its children has a fixed curvature, and a centre that moves linearly with
the means, thresholds and paths below it:

    y(θ) = y(θ₀) + B (θ - θ₀).

So the coordinates are nearly independent of the parameters.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Part
from bayessem.likelihoods.general.chain import Stage, chained
from bayessem.likelihoods.general.integrand import Below, Children, Wanted
from bayessem.likelihoods.general.kernel import Task
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.nesting import Approximation, Nesting
from bayessem.likelihoods.general.patterns import Pattern, recorded_patterns
from bayessem.likelihoods.general.program import Indices, Input, Plan
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.quadrature.parts import described
from bayessem.likelihoods.quadrature.rules import single_node
from bayessem.spec.description.table import Parameter, Table

_NEGLIGIBLE = 1e-7  # a change in y, over a relative change in a parameter, that is rounding error


class MovingApproximation(NamedTuple):
    root: Floats  # (unit, handed, handed)
    observation: Floats  # (unit, handed)
    slopes: Floats  # (followed row, unit, handed)
    origin: dict[int, float]  # the followed rows' values

    @classmethod
    def through(cls, root: Floats, observations: Floats, steps: Floats, origin: dict[int, float]) -> Self:
        """`observations` has y at the origin, and then with each followed row moved by its step."""
        changes = observations[1:] - observations[0]
        changes *= np.abs(changes).max(axis=1, keepdims=True) > _NEGLIGIBLE * 1e-4
        return cls(root, observations[0], changes / steps[:, None, None], origin)

    def at(self, values: Floats) -> Approximation:
        changes = values[list(self.origin)].T - list(self.origin.values())
        return Approximation(self.root[None], self.observation + np.tensordot(changes, self.slopes, 1))

    def patterns(self, level: Level) -> list[Pattern]:
        below = partial(self.below, are_normal_equations=level.variables.has_only_correlated_effects)
        return recorded_patterns(level.variables, level.units, Wanted(), below)

    def below(self, units: Indices, are_normal_equations: bool = False) -> Below:
        """Every gradient eliminates the unknowns anew, so the rows take the form in which that is cheapest.

        The last unknown is eliminated first. So R is turned to a lower triangle, in which few rows have that one.
        """
        root = self.root[units]
        if are_normal_equations:
            mixing, root = root.mT, root.mT @ root
        else:
            rotation, triangle = np.linalg.qr(root[..., ::-1])
            mixing, root = rotation.mT, triangle[..., ::-1]
        observation, slopes = np.matvec(mixing, self.observation[units]), np.matvec(mixing, self.slopes[:, units])

        def rows(recorder: Recorder) -> Children:
            column, lines = recorder.column, []
            changes = [recorder.values[row] - value for row, value in self.origin.items()]
            for i in range(observation.shape[1]):
                moves = (column(slope[:, i]) * change for slope, change in zip(slopes, changes, strict=True))
                lines.append(([*map(column, root[:, i].T)], sum(moves, column(observation[:, i]))))
            return Children(lines, are_normal_equations)

        return rows


def followed_rows(table: Table, blocks: Sequence[int]) -> list[int]:
    """A variance is not followed, and nor is a drift, as a line in either would soon leave the truth.

    A row that a class variable decides acts in every class, and log odds act on the cases wherever they stand.
    """
    places = {(table.blocks[number].group, table.blocks[number].level) for number in blocks}
    levels = {variable.name: variable.level for variable in table.class_variables}

    def acts_there(parameter: Parameter) -> bool:
        if parameter.class_variable is None:
            return parameter.block in blocks
        return (table.blocks[parameter.block].group, levels[parameter.class_variable]) in places

    return [
        row
        for row, parameter in enumerate(table.parameters)
        if acts_there(parameter) and parameter.op != "~~" and not parameter.is_of_change and row not in table.constants
    ]


def moving_approximations(at_mode: Nesting, points: dict[int, Floats], near: Floats) -> dict[int, MovingApproximation]:
    table, numbers = at_mode.runners[0].level.variables.table, [r.level.variables.number for r in at_mode.runners]
    followed = followed_rows(table, numbers[:-1])
    steps = 1e-4 * np.abs(near[followed]) + 1e-8
    moved = np.tile(near[:, None], 1 + len(followed))
    moved[followed, 1 + np.arange(len(followed))] += steps
    nesting, moving = Nesting(at_mode.runners, moved), {}
    for k in range(1, at_mode.top + 1):
        root, gradient = at_mode.approximations[k].root, nesting.gradients(k - 1, points[k], {})[..., 1:]
        nesting.set_approximation(k, Approximation.around(points[k], np.nan_to_num(gradient), root))
        origin = dict(zip(followed, near[followed].tolist(), strict=True))
        moving[k] = MovingApproximation.through(root[0], nesting.approximations[k].observation, steps, origin)
    return moving


def sampled_part(
    levels: Sequence[Level], moving: dict[int, MovingApproximation], plans: Sequence[Plan | None], weights: Floats
) -> Part:
    """`plans` has the rules of each pattern of the lowest level, or None where its coordinates are sampled."""
    patterns = [levels[0].patterns]
    patterns += [approximation.patterns(levels[k]) for k, approximation in moving.items()]
    is_sampled = [[plan is None for plan in plans], *([True] * len(upper) for upper in patterns[1:])]

    of_occasions = [program for _, program in patterns[0] if program.row_coordinates]
    coordinates, end = {}, sum(program.row_coordinates for program in of_occasions)
    for k, of_level in enumerate(patterns):
        for number, (units, program) in enumerate(of_level):
            count = len(program.inputs[Input.SHIFT]) if is_sampled[k][number] else 0
            if count:
                coordinates[k, number] = end + np.arange(len(units) * count).reshape(-1, count)
                end += len(units) * count
    sampled, starts, handed = end, {}, {}
    for k in moving:  # a unit's row holds its log-density, and then what it hands down
        width = 1 + levels[k].handed_count
        starts[k], handed[k] = end, end + np.arange(levels[k].units.n * width).reshape(-1, width)[:, 1:]
        end += levels[k].units.n * width

    def addresses(k: int, number: int) -> dict[Input, Indices]:
        places = {Input.SHIFT: coordinates[k, number]} if (k, number) in coordinates else {}
        if k + 1 in handed:
            places[Input.ABOVE] = handed[k + 1][levels[k].parents[patterns[k][number].units]]
        return places

    stages = []
    for k in reversed(moving):
        for number, (units, program) in enumerate(patterns[k]):
            call = program.call(
                Task.VALUES, one_node(patterns[k][number]), addresses(k, number), units, program.outputs
            )
            stages.append(Stage(program, call, starts[k], is_counted=True))
    for number, (pattern, plan) in enumerate(zip(patterns[0], plans, strict=True)):
        if plan is None:
            plan = Plan.by_parent(levels[0].parents[pattern.units], single_node(pattern.program.dimensions))
        if not len(plan.order):
            continue
        call = pattern.program.call(Task.TOTAL, plan, addresses(0, number), weights=weights[pattern.units])
        stages.append(Stage(pattern.program, call, end, is_counted=True))
    for k in moving:
        for number, pattern in enumerate(patterns[k]):
            with_seeds = addresses(k, number) | {Input.SEED: end + handed[k][pattern.units]}
            call = pattern.program.call(Task.TOTAL, one_node(pattern), with_seeds)
            stages.append(Stage(pattern.program, call, end, is_counted=False))
    has_rules = any(plan is not None and p.program.dimensions for p, plan in zip(patterns[0], plans, strict=True))
    with_coordinates = [*of_occasions, *(patterns[k][number].program for k, number in coordinates)]
    return described(
        replace(chained(stages, sampled, end), is_tuned=bool(moving or of_occasions) or has_rules),
        sampled=[name for program in with_coordinates for name in program.coordinate_names],
        summed=[name for stage in stages if stage.program for name in stage.program.summed_names],
    )


def one_node(pattern: Pattern) -> Plan:
    return Plan.with_one_rule(len(pattern.units), single_node(pattern.program.dimensions))
