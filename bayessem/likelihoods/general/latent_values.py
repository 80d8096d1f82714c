"""The posterior of the latent variables, given the parameters and the data.

The upper levels' coordinates are drawn from the top down, by importance resampling (Rubin 1988), or directly where
their posterior is normal. Given these, each level's program gives the mean and the variance of what it eliminates.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import logit

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general.instructions import WIDTH
from bayessem.likelihoods.general.integrand import Outputs
from bayessem.likelihoods.general.level import Inputs, Runner
from bayessem.likelihoods.general.nesting import Nesting, Rules
from bayessem.likelihoods.general.program import Indices, Input, Plan
from bayessem.likelihoods.general.series.smoother import Smoother
from bayessem.likelihoods.quadrature import rules
from bayessem.likelihoods.quadrature.rules import Rule

CANDIDATES_IN_ALL, FEWEST_CANDIDATES, MOST_CANDIDATES = 12_000, 24, 256  # over all draws, and for each
LOGISTIC_SCALE = 0.65  # for an SD of 1.2; the candidates are logistic, as the true tails are longer than a normal's
DRAWS_FOR_NODES, NODES_IN_ALL = 16, 512  # the draws that share quasi-random nodes, and the fewest nodes of all draws
GRID_SPACING, GRID_RADIUS = 0.8, 7.5  # for one dimension


class LatentValues(NamedTuple):
    """Each array is (draw, unit, variable).

    Over the draws, the normals with these means and variances mix to a variable's posterior. `draws` are joint, also
    with those of the other levels.
    """

    means: Floats
    variances: Floats
    draws: Floats


def latent_values(
    nesting: Nesting, inner: Rules, is_normal: bool, rng: np.random.Generator, are_joint: bool
) -> list[LatentValues]:
    """`inner` serves the levels between the one that is drawn and the lowest."""
    draws, coordinates, above = len(nesting.parameters[0][0]), {}, None
    for k in range(nesting.top, 0, -1):
        level = nesting.runners[k].level
        shape = draws, level.units.n, level.most(Input.SHIFT)
        coordinates[k] = rng.normal(size=shape) if is_normal else _resampled(nesting, k, above, inner, shape, rng)
        above = nesting.handed_down(k, above, coordinates[k])[1]
    drawn = _given_coordinates(nesting, coordinates, rng, are_joint)
    if not (is_normal and coordinates):
        return drawn

    # The means are linear in the coordinates, so one pass for each gives the exact variance.
    zeros = {k: np.zeros((1, *z.shape[1:])) for k, z in coordinates.items()}
    centres = _given_coordinates(nesting, zeros, None)
    for k, zero in zeros.items():
        for direction in np.eye(zero.shape[2]):
            moved = _given_coordinates(nesting, zeros | {k: zero + direction}, None)
            for centre, other in zip(centres, moved, strict=True):
                centre.variances[:] += np.square(other.means - centre.means)
    return [centre._replace(draws=values.draws) for centre, values in zip(centres, drawn, strict=True)]


def _resampled(
    nesting: Nesting, k: int, above: Floats | None, inner: Rules, shape: tuple[int, ...], rng: np.random.Generator
) -> Floats:
    """Return one of some candidates, with the chance of its importance weight.

    A first round of candidates finds each coordinate's mean and SD, around which the second is drawn.
    """
    count = int(np.clip(CANDIDATES_IN_ALL // shape[0], FEWEST_CANDIDATES, MOST_CANDIDATES))

    def candidates(number: int, mean: Floats | float, sd: Floats | float) -> Iterator[tuple[Floats, Floats]]:
        """Yield each with its log weight. They are evenly spaced in probability on each axis, from a random start."""
        offsets = rng.random(shape)
        for stratum in rng.permuted(np.tile(np.arange(number)[:, None, None], (1, *shape[1:])), axis=0):
            share = ((stratum / number + offsets) % 1).clip(1e-12, 1 - 1e-12)
            z = mean + LOGISTIC_SCALE * sd * logit(share)
            log_density, handed = nesting.handed_down(k, above, z)
            log_joint = log_density + nesting.log_likelihoods(k - 1, handed, inner)
            yield z, np.nan_to_num(log_joint, nan=-1e300) - np.log(share * (1 - share)).sum(axis=2)

    total, moments = np.array(-np.inf), np.zeros((2, *shape))
    for z, log_weight in candidates(count // 2, 0.0, 1.0):
        total = np.logaddexp(total, log_weight)
        moments += np.exp(log_weight - total)[..., None] * (np.array([z, z * z]) - moments)
    mean, mean_square = moments.mean(axis=1)
    chosen, best = np.zeros(shape), np.full(shape[:2], -np.inf)
    for z, log_weight in candidates(count, mean, np.sqrt((mean_square - mean**2).clip(0.25))):
        key = log_weight + rng.gumbel(size=best.shape)  # whose largest falls on each with the chance of its weight
        is_better = key > best
        chosen[is_better], best[is_better] = z[is_better], key[is_better]
    return chosen


def _given_coordinates(
    nesting: Nesting, coordinates: dict[int, Floats], rng: np.random.Generator | None, are_joint: bool = True
) -> list[LatentValues]:
    """Without `rng`, the draws are only the means."""
    by_level, above = [], None
    for k in range(nesting.top, -1, -1):
        runner, inputs = nesting.runners[k], nesting.inputs(k, above, coordinates.get(k))
        if isinstance(runner, Smoother):
            by_level.append(LatentValues(*runner.smoothed(above, rng if are_joint else None)))
        else:
            by_level.append(given_inputs(runner, nesting.parameters[k], inputs, rng, are_joint))
        above = nesting.handed_down(k, above, coordinates[k])[1] if k else None
    return by_level[::-1]


def given_inputs(
    runner: Runner, parameters: Sequence[Floats], inputs: Inputs, rng: np.random.Generator | None, are_joint: bool
) -> LatentValues:
    """Return the posterior of one level's wanted variables, given its coordinates and what it takes from above."""
    shape = len(parameters[0]), runner.level.units.n
    if not runner.level.wanted.names:
        return LatentValues(*np.zeros((3, *shape, 0)))
    if rng:
        inputs = {**inputs, **(_random_inputs if are_joint else _shared_inputs)(runner, shape, rng)}
    over_nodes, at_node = map(_by_output, runner.posteriors(parameters, inputs))
    if runner.level.wanted.are_classes:
        return LatentValues(over_nodes.mean, over_nodes.mean * (1 - over_nodes.mean), at_node.draw)
    has_nodes = any(program.dimensions or len(program.summed) > 1 for _, program in runner.level.patterns)
    return _matched(over_nodes, at_node) if has_nodes else _as_values(at_node)


def _random_inputs(runner: Runner, shape: tuple[int, int], rng: np.random.Generator) -> dict[Input, Floats]:
    """An even grid with a random shift gives draws that lie on no lattice."""
    level, spacings = runner.level, _spacings(runner)
    inputs = {Input.RANDOM: rng.normal(size=(*shape, level.most(Input.RANDOM))), Input.UNIFORM: rng.random((*shape, 1))}
    if spacings.any():
        inputs[Input.SHIFT] = rng.uniform(-0.5, 0.5, (*shape, level.most(Input.SHIFT))) * spacings[:, None]
    return inputs


def _shared_inputs(runner: Runner, shape: tuple[int, int], rng: np.random.Generator) -> dict[Input, Floats]:
    """Return the same numbers for all units. Each run of draws picks its nodes by systematic resampling."""
    draws, dimensions = shape[0], runner.level.most(Input.SHIFT)
    quantiles = np.concatenate([(rng.permutation(len(run)) + rng.random()) / len(run) for run in _runs_of(draws)])
    inputs = {Input.UNIFORM: np.broadcast_to(quantiles[:, None, None], (*shape, 1))}
    spacings = _spacings(runner)
    if spacings.any():
        inputs[Input.SHIFT] = rng.uniform(-0.5, 0.5, (draws, 1, dimensions)) * spacings[:, None]
    return inputs


def _spacings(runner: Runner) -> Floats:
    """Return the spacing of each unit's grid, or 0 if it has none."""
    spacings = np.zeros(runner.level.units.n)
    for pattern, plan in zip(runner.level.patterns, runner.plans, strict=True):
        spacings[pattern.units[plan.order]] = np.repeat([rule.spacing for rule in plan.rules], WIDTH)[: len(plan.order)]
    return spacings


def _runs_of(draws: int) -> list[Indices]:
    return np.array_split(np.arange(draws), -(-draws // DRAWS_FOR_NODES))


class WithFreshNodes(Runner):
    """The lowest level, whose posteriors take a few quasi-random nodes, and other ones for each run of draws.

    So the draws together integrate as a fine rule would, at the cost of a coarse one.
    """

    def __init__(self, rough: Runner, rng: np.random.Generator) -> None:
        super().__init__(rough.level, rough.plans)
        self._seed = int(rng.integers(2**63))

    def posteriors(self, parameters: Sequence[Floats], inputs: Inputs) -> tuple[Floats, Floats]:
        from scipy.stats import qmc

        dimensions = {pattern.program.dimensions for pattern in self.level.patterns}
        if not any(dimensions):
            return super().posteriors(parameters, inputs)
        runs = _runs_of(len(parameters[0]))
        pairs = 2 ** int(np.ceil(np.log2(max(NODES_IN_ALL / len(runs), DRAWS_FOR_NODES) / 2)))  # of antithetic nodes
        sequences = {count: qmc.Sobol(count, rng=self._seed) for count in dimensions if count > 1}
        line, inputs = _rising_grid(), {**inputs, **self._on_a_line(inputs)}

        def next_rule(count: int) -> Rule:
            if count == 0:
                return rules.single_node(0)
            if count == 1:
                return line
            shares = sequences[count].random(pairs).clip(1e-12)[:, None]
            return rules.logistic(np.concatenate([shares, 1 - shares]))

        results = []
        for run in runs:
            runner = self.level.with_rule({count: next_rule(count) for count in dimensions}.__getitem__)
            run_inputs = {kind: array[run] if len(array) > 1 else array for kind, array in inputs.items()}
            results.append(runner.posteriors([array[run] for array in parameters], run_inputs))
        over_nodes, at_node = zip(*results, strict=True)
        return np.concatenate(over_nodes), np.concatenate(at_node)

    def _on_a_line(self, inputs: Inputs) -> dict[Input, Floats]:
        """Give the units with one dimension quasi-random pairs of a shift of their grid and a quantile of its nodes.

        A grid is as cheap there as quasi-random nodes, and reaches further into a long tail.
        """
        from scipy.stats import qmc

        has_one = (self.level.coordinate_counts == 1)[:, None]
        if Input.UNIFORM not in inputs or not has_one.any():
            return {}
        draws, rng = len(inputs[Input.UNIFORM]), np.random.default_rng(self._seed)
        pairs = rng.permutation(qmc.Sobol(2, rng=rng).random_base2((draws - 1).bit_length())[:draws])
        quantiles, shifts = pairs.T[..., None, None]
        return {
            Input.UNIFORM: np.where(has_one, quantiles, inputs[Input.UNIFORM]),
            Input.SHIFT: (GRID_SPACING * (shifts - 0.5) * has_one).repeat(self.level.most(Input.SHIFT), axis=2),
        }


def _rising_grid() -> Rule:
    grid = rules.grid(1, GRID_SPACING, GRID_RADIUS)
    order = np.argsort(grid.points.ravel())
    return Rule(grid.points[order], grid.log_weights[order])


def _by_output(numbers: Floats) -> Outputs:
    return Outputs(*np.moveaxis(numbers.reshape(*numbers.shape[:2], -1, len(Outputs._fields)), 3, 0))


def _as_values(outputs: Outputs) -> LatentValues:
    return LatentValues(outputs.mean, outputs.variance, outputs.draw)


def _matched(over_nodes: Outputs, at_node: Outputs) -> LatentValues:
    """The drawn nodes give the posterior's shape, with Monte Carlo error in its mean and variance.

    The sums over the nodes have no such error, so the components are shifted and stretched to agree with them.
    """
    mean, variance = over_nodes.mean.mean(axis=0), over_nodes.variance.mean(axis=0)
    variance_of_means = (over_nodes.squared_mean.mean(axis=0) - mean**2).clip(0)
    stretch = np.sqrt(variance_of_means / at_node.mean.var(axis=0).clip(1e-300)).clip(max=2)
    means = mean + (at_node.mean - at_node.mean.mean(axis=0)) * stretch
    variances = at_node.variance * (variance / at_node.variance.mean(axis=0).clip(1e-300))
    return LatentValues(means, variances, at_node.draw)


def on_grids(runner: Runner) -> Runner:
    """Return the lowest level with an even grid in place of each Gauss-Hermite rule, as only a grid can be shifted."""

    def for_draws(rule: Rule) -> Rule:
        dimensions = rule.dimensions
        if dimensions > 2:
            return rules.sobol(dimensions, 128)
        if rule.spacing or not dimensions:
            return rule
        return (
            rules.grid(dimensions, 0.9, 5.0) if len(rule.nodes) <= 7**dimensions else rules.grid(dimensions, 0.5, 8.0)
        )

    return Runner(runner.level, [Plan(plan.order, [*map(for_draws, plan.rules)]) for plan in runner.plans])
