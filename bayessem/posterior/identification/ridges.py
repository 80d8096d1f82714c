"""The range of a quantity over the values that imply the same moments.

    maximize ±g(θ)    subject to    m(θ) = m(θ₀) and margins(θ) ≥ 0

The search is sequential quadratic programming in the ridge's tangent space (Nocedal and Wright 2006, chapter 18), from
many starts at once. Each step is projected back onto the ridge, so every point visited fits equally well.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import qr
from scipy.optimize import nnls

from bayessem.common.arrays import Floats
from bayessem.identification.null_space import Direction, NullSpace, rows_in, unrelated
from bayessem.identification.numeric import MomentMap
from bayessem.kernels.program import ON_VALUES, Tape
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.specification import Specification
from bayessem.syntax.expressions import Expression

STEPS, NEWTON_STEPS = 100, 6
FAR = 1e5  # a path ends once a parameter has grown this much, and the quantity's trend gives its limit
NEAR = 0.1  # in a parameter's units; nearer to zero its steps are additive, so that it can change sign
MOST_CURVED = 30  # flat directions; with more, second derivatives cost more than they save
_TOLERANCE, _GAIN = 1e-8, 1e-6
_NUMBERS_AT_ONCE = 10_000_000


class Linearization(NamedTuple):
    """Each array has the points on its first axis. Derivatives are by relative changes of the moving parameters."""

    outputs: Floats  # less their targets
    jacobian: Floats
    inverse: Floats  # the pseudo-inverse of the equations' Jacobian
    tangents: Floats  # a basis of its null space


class Ridge:
    """The flat directions that bear on some expressions, within the parameter space and the reported `orientations`.

    A point is a row of independent parameters, in their units. Its outputs are the equations that define the ridge, the
    quantities, and the margins that must not be negative. Each point has `targets` for these, which say on whose ridge
    it lies. To hold the first quantity fixed as well, it is counted among the equations.
    """

    def __init__(
        self,
        spec: Specification,
        null_space: NullSpace,
        expressions: Sequence[Expression],
        best: Floats,
        orientations: Sequence[Mapping[int, float]],
    ) -> None:
        table, tape = spec.table, Tape()
        moving, flat = _moving(spec, null_space, expressions)
        moves = np.array([row in moving for row in table.independent])
        self._map = MomentMap(spec, null_space.moments, table.independent, best)
        self._best, self._moving = self._map.point(best), np.flatnonzero(moves)
        local = MomentMap(spec, null_space.moments, sorted(moving), best)
        # The Jacobian's column space is the same all along a ridge, so one choice of independent moments serves.
        _, pivots = qr(np.nan_to_num(local.jacobian(local.point(best))).T, mode="r", pivoting=True)
        chosen = pivots[: len(moving) - flat]
        inputs = np.array([tape.input() for _ in table.independent])
        values = self._map.values(inputs)
        # A share is a mean over the whole sample, which is no work for the tape. It only keeps its place there.
        self._averaged = {k: e for k, e in enumerate(expressions) if table.shares.keys() & table.uses(e)[1]}
        quantities = [
            inputs[0] if place in self._averaged else table.evaluate(e, values.__getitem__, ON_VALUES, np.float64)
            for place, e in enumerate(expressions)
        ]
        sides = [sum(weight * values[row] for row, weight in weights.items()) for weights in orientations]
        margins = np.array([*self._map.margins(inputs, ON_VALUES), *sides])
        varies = np.isnan(tape.program(list(margins)).run(np.where(moves, np.nan, 1.0)))
        self._program = tape.program([*self._map.moments(inputs)[chosen], *quantities, *margins[varies]])
        self._rank = len(chosen)
        self._quantities = slice(self._rank, self._rank + len(quantities))
        self._margins = slice(self._quantities.stop, None)

    def _outputs(self, x: Floats) -> Floats:
        points = x.reshape(-1, x.shape[-1])
        runs = np.array_split(points, 1 + len(points) * len(self._program.code) // _NUMBERS_AT_ONCE)
        outputs = np.hstack([self._program.run(np.ascontiguousarray(run.T)) for run in runs])
        for place, expression in self._averaged.items():
            values = np.broadcast_arrays(*self._map.values(points.T))
            outputs[self._rank + place] = self._map.spec.table.on_arrays(expression, values)
        return outputs.T.reshape(*x.shape[:-1], len(outputs))

    def _points(self, values: Floats) -> Floats:
        return values[list(self._map.rows)].T / self._map.units

    def _targets(self, x: Floats) -> Floats:
        """A point that lies just outside the parameter space widens it."""
        targets = self._outputs(x)
        targets[:, self._quantities] = 0
        targets[:, self._margins] = np.minimum(targets[:, self._margins], 0)
        return targets

    def _growth(self, x: Floats) -> Floats:
        return np.maximum((np.abs(x) / np.maximum(np.abs(self._best), 1))[..., self._moving].max(axis=-1), 1)

    def _moved(self, x: Floats, steps: Floats) -> Floats:
        """Return (point, step, parameter). Steps are on a log scale, which straightens a ridge, but for near zero."""
        near = NEAR / self._growth(x)[:, None, None] ** 2
        moved = np.repeat(x[:, None], steps.shape[1], axis=1)
        moved[..., self._moving] = near * np.sinh(np.arcsinh(x[:, None, self._moving] / near) + steps)
        return moved

    def _linearized(self, x: Floats, targets: Floats, rank: int) -> Linearization:
        count = len(self._moving)
        outputs = self._outputs(self._moved(x, 1e-7 * np.eye(count + 1, count)[None]))
        jacobian = np.nan_to_num((outputs[:, :-1] - outputs[:, -1:]).mT / 1e-7, posinf=0, neginf=0)
        basis, triangle = np.linalg.qr(jacobian[:, :rank].mT, mode="complete")
        inverse = basis[..., :rank] @ np.linalg.inv(triangle[:, :rank] + 1e-100 * np.eye(rank)).mT
        return Linearization(outputs[:, -1] - targets, jacobian, inverse, basis[..., rank:])

    def _projected(self, x: Floats, targets: Floats, rank: int) -> tuple[Floats, NDArray[np.bool_]]:
        """Move points onto their ridges and into the parameter space by Newton's method. Say which arrived."""
        x, arrived, left = x.copy(), np.zeros(len(x), bool), np.arange(len(x))
        for _ in range(NEWTON_STEPS):
            outputs, jacobian, inverse, tangents = self._linearized(x[left], targets[left], rank)
            margins, normals = outputs[:, self._margins], jacobian[:, self._margins]
            arrived[left] = (np.abs(outputs[:, :rank]) < _TOLERANCE).all(axis=1) & (
                margins >= -_TOLERANCE * np.linalg.norm(normals, axis=2)
            ).all(axis=1)
            step = -np.matvec(inverse, outputs[:, :rank])
            inwards, _ = _shortest(normals @ tangents, margins + np.matvec(normals, step))
            step += np.matvec(tangents, inwards)
            going = ~arrived[left] & (np.abs(step).max(axis=1) < 3)
            left = left[going]
            if not len(left):
                break
            x[left] = self._moved(x[left], step[going, None])[:, 0]
        return x, arrived

    def _curvature(self, x: Floats, weights: Floats, tangents: Floats) -> Floats:
        """Return the Hessian of a weighted sum of the outputs, along the tangents."""
        count = tangents.shape[2]
        if count > MOST_CURVED:
            return np.zeros((len(x), count, count))
        steps = 1e-4 * np.pad(tangents.mT, ((0, 0), (1, 0), (0, 0)))
        pairs = (steps[:, None] + steps[:, :, None]).reshape(len(x), (count + 1) ** 2, -1)
        sums = np.matvec(np.nan_to_num(self._outputs(self._moved(x, pairs))), weights).reshape(len(x), count + 1, -1)
        return np.nan_to_num(sums[:, 1:, 1:] - sums[:, 1:, :1] - sums[:, :1, 1:] + sums[:, :1, :1]) / 1e-8

    def _ascent(
        self, x: Floats, targets: Floats, rank: int, weights: Floats, damping: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return the step of each quadratic program, its relative gain, and the margins' Lagrange multipliers.

        `weights` on the outputs pick the objective, and hold the last step's multipliers.
        """
        outputs, jacobian, inverse, tangents = self._linearized(x, targets, rank)
        gradient = np.vecmat(weights[:, : self._margins.start], jacobian[:, : self._margins.start])
        along = np.vecmat(gradient, tangents)
        lagrangian = np.hstack([-np.vecmat(np.vecmat(weights, jacobian), inverse), weights[:, rank:]])
        curvatures, axes = np.linalg.eigh(-self._curvature(x, lagrangian, tangents))
        least = damping * np.linalg.norm(along, axis=1) + 1e-100
        whitened = tangents @ axes / np.sqrt(np.maximum(curvatures, 0) + least[:, None])[:, None]
        free, normals = np.vecmat(gradient, whitened), jacobian[:, self._margins] @ whitened
        back, multipliers = _shortest(normals, np.maximum(outputs[:, self._margins], 0) + np.matvec(normals, free))
        step = np.matvec(whitened, free + back)
        return step, np.vecdot(gradient, step) / (np.linalg.norm(gradient, axis=1) + 1e-100), multipliers

    def _maximized(self, x: Floats, targets: Floats, rank: int, signs: Floats) -> tuple[Floats, Floats]:
        """Return the supremum of each point's signed quantity, and the paths to them as (step, point, parameter)."""
        weights = np.pad(signs, ((0, 0), (self._rank, targets.shape[1] - self._margins.start)))

        def objective(x: Floats, which: NDArray[np.intp]) -> Floats:
            quantities = self._outputs(x)[:, self._quantities]
            return np.where(signs[which] != 0, signs[which] * quantities, 0).sum(axis=1)

        left, radius, damping = np.arange(len(x)), np.ones(len(x)), np.ones(len(x))
        path, heights, converged = [x], [objective(x, left)], np.zeros(len(x), bool)
        for number in range(STEPS if rank < len(self._moving) else 0):
            step, gain, weights[left, self._margins] = self._ascent(
                x[left], targets[left], rank, weights[left], damping[left]
            )
            converged[left] = ~(gain * np.maximum(damping[left], 1) > _GAIN)
            left, step = left[~converged[left]], step[~converged[left]]
            if not len(left):
                break
            step *= np.minimum(radius[left] / np.abs(step).max(axis=1), 1)[:, None]
            trial, arrived = self._projected(self._moved(x[left], step[:, None])[:, 0], targets[left], rank)
            x, height, reached = x.copy(), heights[-1].copy(), objective(trial, left)
            better = arrived & (reached > height[left])
            x[left[better]], height[left[better]] = trial[better], reached[better]
            radius[left] = np.where(better, np.minimum(2 * radius[left], 2), np.abs(step).max(axis=1) / 3)
            damping[left] = np.where(better, np.maximum(damping[left] / 3, 1e-3), damping[left] * 3)
            path.append(x)
            heights.append(height)
            far = FAR if number < STEPS // 3 else FAR**0.5  # a narrow ridge allows only short steps
            left = left[(radius[left] > 1e-7) & (self._growth(x[left]) < far)]
            if not len(left):
                break
        growths = self._growth(np.array(path)).T
        return np.array(list(map(_limit, np.transpose(heights), growths, converged))), np.array(path)

    def ends(self, through: Floats, draws: Floats | None = None) -> tuple[Floats, Floats]:
        """Return (ridge, quantity, low or high) for the ridges through (row, ridge) values, and the paths.

        Further paths start from the most extreme of the `draws` in each half of the first ridge.
        """
        count = self._margins.start - self._rank
        signs, points = np.kron(np.eye(count), [[-1], [1]]).astype(float), self._points(through)
        x, targets = np.repeat(points, 2 * count, axis=0), np.repeat(self._targets(points), 2 * count, axis=0)
        places = np.arange(len(x))
        if draws is not None:
            others = points[[0] * draws.shape[1]]
            others[:, self._moving] = self._points(draws)[:, self._moving]
            quantities = np.nan_to_num(self._outputs(others)[:, self._quantities])
            heights, deviations = quantities @ signs.T, others - others.mean(axis=0)
            main_axis = np.linalg.svd(deviations, full_matrices=False).Vh[0]
            side = (deviations @ main_axis > 0)[:, None]
            ranked = np.concatenate([np.where(half, heights, -np.inf).argmax(axis=0) for half in (side, ~side)])
            others, arrived = self._projected(others[ranked], targets[[0] * len(ranked)], self._rank)
            x, places = np.vstack([x, others[arrived]]), np.r_[places, np.flatnonzero(arrived) % (2 * count)]
        heights, paths = self._maximized(x, targets[places], self._rank, signs[places % (2 * count)])
        highest = np.full(len(targets), np.nan)
        np.fmax.at(highest, places, heights)
        return highest.reshape(-1, count, 2) * [-1, 1] + 0.0, paths

    def _at_levels(self, best: Floats, levels: Floats) -> tuple[Floats, Floats]:
        """Return points of the ridge at those `levels` of the first quantity that it reaches, and their targets."""
        _, paths = self.ends(best[:, None])
        path = np.vstack([paths[::-1, 0], paths[:, 1]])
        reached, targets = self._outputs(path)[:, self._rank], self._targets(self._points(best[:, None]))
        targets = np.repeat(targets, len(levels), axis=0)
        targets[:, self._rank] = np.clip(levels, reached[0], reached[-1])
        starts = np.column_stack([np.interp(levels, reached, column) for column in path.T])
        x, arrived = self._projected(starts, targets, self._rank + 1)
        return x[arrived], targets[arrived]

    def walk(self, best: Floats, levels: Floats) -> Floats:
        """Return (row, step) values on the ridge, at `levels` of the first quantity."""
        x, _ = self._at_levels(best, levels)
        return np.array(np.broadcast_arrays(*self._map.values(x.T)))

    def outline(self, best: Floats, levels: Floats) -> Floats:
        """Return rows of a level of the first quantity, and the lowest and the highest second one there."""
        x, targets = self._at_levels(best, levels)
        x, targets = np.repeat(x, 2, axis=0), np.repeat(targets, 2, axis=0)  # to go down, and up
        heights, _ = self._maximized(x, targets, self._rank + 1, np.tile([[0, -1.0], [0, 1.0]], (len(x) // 2, 1)))
        return np.column_stack([targets[::2, self._rank], heights.reshape(-1, 2) * [-1, 1]])


def _moving(spec: Specification, null_space: NullSpace, expressions: Sequence[Expression]) -> tuple[set[int], int]:
    """Return the parameters of the flat directions that bear on the expressions, and the number of those directions.

    A direction also bears on them through a covariance matrix or an inequality that it shares with another.
    """
    table, flat = spec.table, rows_in(null_space.directions)

    def link(rows: Iterable[int]) -> Direction:
        """Return a made-up direction, which relates all the flat directions that move these rows."""
        return {lead: 1 for row in rows for lead in table.forms[row].terms if lead in flat}

    def rows_of(expression: Expression) -> set[int]:
        rows, _ = table.uses(expression)
        return rows

    links = [link(rows_of(inequality.margin)) for inequality in table.inequalities]
    for members in covariance_sets(table):
        links.append(link([*members.cells.values(), *(table.variance_rows[node] for node in members.nodes)]))
    asked = link(row for expression in expressions for row in rows_of(expression))
    groups = unrelated([*null_space.directions, *filter(None, links), asked])
    moving = rows_in(next(group for group in groups if asked in group))
    return moving, sum(not moving.isdisjoint(direction) for direction in null_space.directions)


def _shortest(normals: Floats, margins: Floats) -> tuple[Floats, Floats]:
    """Return each shortest u with margins + normals u >= 0, and its multipliers (Lawson and Hanson 1974, ch. 23)."""
    steps, multipliers = np.zeros(normals.shape[::2]), np.zeros(margins.shape)
    lengths = np.linalg.norm(normals, axis=2)
    lengths = np.where(lengths > 1e-6 * lengths.max(axis=1, keepdims=True, initial=0) * (margins < 0), lengths, np.inf)
    systems = np.nan_to_num(np.concatenate([normals, -margins[..., None]], axis=2) / lengths[..., None])
    for k in np.flatnonzero((systems[..., -1] > 0).any(axis=1)):
        system, size = systems[k].T, systems[k, :, -1].max()
        system[-1] = np.maximum(system[-1] / size, -1e6)
        weights, _ = nnls(system, np.eye(len(system))[-1], maxiter=100 * len(system.T))
        weights *= size / max(1 - system[-1] @ weights, 1e-12)
        steps[k], multipliers[k] = system[:-1] @ weights, weights / lengths[k]
    return steps, multipliers


def _limit(heights: Floats, growths: Floats, converged: bool) -> float:
    """Return where a rising sequence is heading, as the parameters grow or the quantity nears a pole."""
    last = float(heights[-1])
    if not converged and growths[-1] > 30:
        logs = np.log(np.maximum.accumulate(growths))
        first, middle = np.interp(logs[-1] * np.array([0.5, 0.75]), logs, heights)
        earlier, later = middle - first, last - middle
        if later > 0.8 * earlier > 0:
            return np.inf
        return 0.0 if abs(last) < 0.5 * abs(first) else last + later**2 / max(earlier - later, later, 1e-300)
    if not converged and last > 1e4 * abs(heights[0]) > 0:
        return np.inf
    return 0.0 if abs(last) < 10 * _GAIN * abs(heights[0]) else last
