"""Gives a survey's draws the spread that its design implies (after Williams and Savitsky 2021).

With H the curvature of the weighted log-likelihood, J the variance of its gradient between the survey's units, and P
the prior's curvature, the draws have the covariance (H + P)^-1. In each direction where J exceeds H, the log-likelihood
is divided by that design effect, so that the prior counts as it would against independent cases. With H and J so
reduced, the draws are moved to the new mode, and to the covariance (H + P)^-1 (J + P) (H + P)^-1. That is
(H J^-1 H + P)^-1 in the first H and J, where no design effect is under 1, and a direction that the prior decides stays
as it is. J is an estimate, so its part gets the tails of Student's t.

The move is linear in unconstrained coordinates. On a curved ridge that would carry draws off the ridge, so it is then
linear in the implied moments, and each draw follows by Gauss-Newton steps.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.special import stdtrit

from bayessem.common.arrays import Floats
from bayessem.identification.determined import determined_moments
from bayessem.identification.moments import Moment
from bayessem.identification.numeric import MomentMap
from bayessem.likelihoods.layout import in_chunks
from bayessem.likelihoods.survey.design import Survey
from bayessem.sampling.parameterization import Parameterization, coordinates_of, signable_rows
from bayessem.sampling.target import Density, Target, Whitening
from bayessem.sampling.truncation import is_active, widened_quantiles
from bayessem.spec.specification import Specification

STEP = 0.01  # of a difference quotient, in posterior SDs
LEAST_CURVATURE = 0.25  # in units of the draws' own precision. The rest comes from a bound, or from higher powers.
MOST_CURVATURE = 2.0  # above which the draws spread farther than a normal posterior would
SADDLE = -0.01  # a curvature below this puts the draws' mean off a curved ridge
LEAST_DESIGN_EFFECT = 0.01  # with fewer clusters than parameters, some directions show no variance
SEPARATE = 0.85  # the share of the variance that lies between two modes. Halving a normal gives 0.64.
COLLINEAR = 0.05  # the relative singular value under which two bounds' distances move as one
PRIOR_MARGIN = 5.0  # of the log prior, for chance
NEWTON_STEPS, DAMPING, TOLERANCE = 12, 0.01, 0.05
CENTRE_TOLERANCE = 1e-4  # a small variance is a tiny share of any moment, and the curvatures turn on it


class _Curvatures(NamedTuple):
    """H, J and P at the draws' centre, the outer product of the cases' scores, and the gradient of the log prior."""

    h: Floats
    j: Floats
    p: Floats
    information: Floats
    prior_gradient: Floats

    def stretched(self, lengths: Floats) -> "_Curvatures":
        """Return the same along directions that are so many times as long."""
        area = np.outer(lengths, lengths)
        return _Curvatures(
            self.h * area, self.j * area, self.p * area, self.information * area, self.prior_gradient * lengths
        )


def with_sandwich(spec: Specification, survey: Survey, values: Floats, modes: int) -> Floats:
    """Return the rescaled (parameter, chain, draw) values."""
    flat = values.reshape(len(values), -1)
    sandwich = _Sandwich(spec, survey, flat)
    points = coordinates_of(spec, sandwich.parameterization, flat)
    sandwich.keep_within_prior(points)
    stretches = survey.degrees / np.random.default_rng(0).chisquare(survey.degrees, flat.shape[1])
    return sandwich.values(sandwich.moved(points, stretches, modes)).reshape(values.shape)


def _target(density: Density) -> Target[Density]:
    return Target(density, [Whitening(np.zeros(density.size), np.eye(density.size))])


def _ends(centre: Floats, directions: Floats) -> Floats:
    """Return the upper ends of a step along each direction, and then the lower ends."""
    return centre + STEP / 2 * np.hstack([directions, -directions])


def _power(matrix: Floats, function: Callable[[Floats], Floats]) -> Floats:
    strengths, axes = np.linalg.eigh((matrix + matrix.T) / 2)
    return axes * function(strengths) @ axes.T


def _positive(matrix: Floats) -> Floats:
    return _power(matrix, lambda strengths: strengths.clip(0))


def _covariance(points: Floats) -> Floats:
    """A little shrinkage keeps it invertible with few draws."""
    cov = np.atleast_2d(np.cov(points))
    return cov + np.diag(np.diag(cov) * (1e-10 + (len(points) / points.shape[1]) ** 4) + 1e-300)


def _reduction(h: Floats, j: Floats) -> Floats:
    """Return the matrix that divides the log-likelihood's gradient by each direction's design effect, if over 1."""
    definite = h + 1e-8 * np.eye(len(h))
    design_effects, axes = eigh(j, definite)
    return definite @ axes / design_effects.clip(1) @ axes.T


def _with_information(h: Floats, information: Floats) -> Floats:
    """Raise a slight H to the information in the cases' scores, up to LEAST_CURVATURE.

    Off the mode, H can vanish where the data do inform. The design effect there would be infinite.
    """
    curvatures, axes = np.linalg.eigh(h)
    flat = axes[:, curvatures < LEAST_CURVATURE]
    capped = _power(flat.T @ information @ flat, lambda strengths: strengths.clip(max=LEAST_CURVATURE))
    return h + flat @ _positive(capped - flat.T @ h @ flat) @ flat.T


def _shifts(curvatures: _Curvatures, deviations: Floats, stretches: Floats) -> Floats:
    """Return how far each of the (coordinate, draw) deviations moves. These have a covariance of about 1."""
    sampled_h, p = _positive(_with_information(curvatures.h, curvatures.information)), _positive(curvatures.p)
    p = p + _positive(LEAST_CURVATURE * np.eye(len(p)) - sampled_h - p)
    reduction = _reduction(sampled_h, curvatures.j)
    h, j = reduction @ sampled_h, reduction @ curvatures.j @ reduction.T

    # The draws' mean score balances the prior's gradient, and the prior gains what the reduction takes from it.
    # The score at the centre would not do: in a skewed posterior it is far from that mean.
    move = np.linalg.solve(h + p, curvatures.prior_gradient - reduction @ curvatures.prior_gradient)
    precisions, axes = eigh(h + p, sampled_h + p)
    widened = axes / np.sqrt(precisions) @ axes.T @ (sampled_h + p) @ deviations

    j = j + LEAST_DESIGN_EFFECT * h
    _, axes = eigh(j + p, h + p)
    by_design, by_prior = ((axes * (part @ axes)).sum(axis=0)[:, None] for part in (j, p))
    rescaled = axes @ (np.sqrt(by_design * stretches + by_prior) * (axes.T @ (h + p) @ widened))
    return move[:, None] + rescaled - deviations


@dataclass
class _Sandwich:
    """Points are (coordinate, draw)."""

    spec: Specification
    survey: Survey
    draws: Floats  # (parameter, draw), as sampled
    least_log_prior: float = -np.inf

    @cached_property
    def parameterization(self) -> Parameterization:
        return Parameterization(signable_rows(self.spec), least_margin=1e-12)

    @cached_property
    def _prior(self) -> Target[Density]:
        return _target(Density(self.spec, [], self.parameterization))

    def values(self, points: Floats) -> Floats:
        return self._prior.density.values.run(np.ascontiguousarray(points))

    def keep_within_prior(self, points: Floats) -> None:
        """Bar moves far into the prior's tails, where a moment near its limit would send a parameter.

        However wide the likelihood becomes, the log prior falls by only about 1/2 for each coordinate.
        """
        log_priors = self._prior.evaluate(points.T)[0]
        least = log_priors.min(where=np.isfinite(log_priors), initial=np.inf)
        self.least_log_prior = least - len(points) / 2 - PRIOR_MARGIN

    def moved(self, points: Floats, stretches: Floats, modes: int) -> Floats:
        centre, root = points.mean(axis=1, keepdims=True), np.linalg.cholesky(_covariance(points))
        curvatures = self._curvatures(centre, root)
        least, most = np.linalg.eigvalsh(curvatures.h)[[0, -1]]
        noise = (1 + np.sqrt(len(points) / points.shape[1])) ** 2  # of the largest eigenvalue of a sample covariance
        is_normal = least > SADDLE and most < MOST_CURVATURE * noise and modes == 1 and not self._bounded_paths
        if not is_normal:
            return self._moved_by_moments(points, stretches, modes)
        shifts = _shifts(curvatures, np.linalg.solve(root, points - centre), stretches)
        return self._truncated(points, self._within_bounds(points, root @ shifts), centre, root, curvatures)

    @cached_property
    def _bounded_paths(self) -> list[tuple[int, float]]:
        """Near its bound, such a parameter's coordinate has a long tail, which a stretch would turn into the other."""
        rows = (row for row in self.spec.priors if self.spec.table.parameters[row].op != "~~")
        return [(row, end) for row in rows for end in self.spec.priors[row].prior.support if np.isfinite(end)]

    def _curvatures(self, centre: Floats, directions: Floats, moment_slopes: Floats | None = None) -> _Curvatures:
        """H is the curvature in the moments, if their (end of a step, moment, direction) slopes are given."""
        ends = _ends(centre, directions)
        parts = self.survey.marginal_parts(self.values(centre)[:, 0], self.draws)
        gradients = _target(Density(self.spec, parts, self.parameterization, flat=True)).evaluate(ends.T)[1]
        h = -np.subtract(*np.vsplit(gradients, 2)) @ directions / STEP
        # J has no match for the curvature that bent coordinates add, which is the score times the bend.
        score = gradients.mean(axis=0)
        if moment_slopes is None:  # Squaring an SD bends. A marker's scale, though, is smooth in its SD.
            squared = self.parameterization.signed - {scale.variance for scale in self.spec.factor_scales}
            is_sd = np.isin(self.spec.table.independent, list(squared))
            h += directions[is_sd].T * (score[is_sd] / centre[is_sd, 0]) @ directions[is_sd]
        else:
            moment_score = np.linalg.lstsq(moment_slopes.mean(axis=0).T, score @ directions)[0]
            h += np.subtract(*np.vsplit(moment_score @ moment_slopes, 2)) / STEP
        h, (above, below) = np.nan_to_num((h + h.T) / 2), np.hsplit(self.values(ends), 2)
        j, information = self.survey.score_variances(above, below, h * STEP**2)
        prior_gradients = self._prior.evaluate(ends.T)[1]
        return _Curvatures(
            h=h,
            j=j / STEP**2,
            p=-np.subtract(*np.vsplit(prior_gradients, 2)) @ directions / STEP,
            information=information / STEP**2,
            prior_gradient=prior_gradients.mean(axis=0) @ directions,
        )

    def _is_allowed(self, points: Floats) -> NDArray[np.bool_]:
        margins = self._prior.density.margins.run(np.ascontiguousarray(points))
        log_priors = self._prior.evaluate(points.T)[0]
        return np.isfinite(log_priors) & (log_priors > self.least_log_prior) & (margins >= 0).all(axis=0)

    def _within_bounds(self, points: Floats, shifts: Floats) -> Floats:
        """A draw that would break an inequality, or leave the prior, goes only part of the way."""
        moved, pending = points.copy(), np.arange(points.shape[1])
        for share in 0.7 ** np.arange(10):
            trial = points[:, pending] + share * shifts[:, pending]
            allowed = self._is_allowed(trial)
            moved[:, pending[allowed]], pending = trial[:, allowed], pending[~allowed]
            if not len(pending):
                break
        return moved

    @cached_property
    def _observable(self) -> Sequence[Moment]:
        return determined_moments(self.spec.table, self.survey.data)

    def _moments(self, points: Floats) -> Floats:
        values = self.values(points)
        function = MomentMap(self.spec, self._observable, self.spec.table.independent, values[:, 0])
        with np.errstate(all="ignore"):
            return function.moments(values[list(function.rows)] / function.units[:, None])

    def _moved_by_moments(self, points: Floats, stretches: Floats, modes: int) -> Floats:
        """The moments are alike all along a ridge, and in modes that fit alike. Other modes are moved one by one."""
        moments, sds = self._moments(points), points.std(axis=1, keepdims=True)
        mean = moments.mean(axis=1, keepdims=True)
        spreads = moments.std(axis=1, keepdims=True) + 1e-9
        deviations = (moments - mean) / spreads
        if modes > 1 and (side := _one_mode(deviations)) is not None:
            moved = np.empty_like(points)
            for own in (side, ~side):
                moved[:, own] = self.moved(points[:, own], stretches[own], modes - 1)
            return moved

        def standardized(points: Floats) -> Floats:
            return (self._moments(points) - mean) / spreads

        typical = np.square((points - np.median(points, axis=1, keepdims=True)) / sds).mean(axis=0)
        start = points[:, [np.argmin(np.square(deviations).mean(axis=0) + typical)]]
        centre = self._solved(standardized, start, np.zeros_like(mean), sds, CENTRE_TOLERANCE)
        left, strengths, right = np.linalg.svd(_jacobians(standardized, centre, sds)[0], full_matrices=False)
        kept = strengths > 1e-4 * strengths[0]
        # The moments' own coordinates along the model, whitened, and the directions that move each of them alone.
        root = np.linalg.cholesky(_covariance(left[:, kept].T @ deviations))
        to_own, directions = np.linalg.solve(root, left[:, kept].T), sds * right[kept].T / strengths[kept] @ root
        lengths = np.linalg.norm(directions / sds, axis=0).clip(1)
        gradients = np.linalg.solve(root, strengths[kept, None] * right[kept])
        ends = _ends(centre, np.diagflat(sds))
        prior = -np.subtract(*np.vsplit(self._prior.evaluate(ends.T)[1], 2)) * sds.T / STEP
        p = np.linalg.inv(gradients @ _power(prior, lambda own: 1 / own.clip(1e-4)) @ gradients.T)
        steps = directions / lengths
        slopes = [to_own @ _jacobians(standardized, end[:, None], sds)[0] for end in _ends(centre, steps).T]
        curvatures = self._curvatures(centre, steps, np.array(slopes) @ (steps / sds)).stretched(lengths)._replace(p=p)
        places = to_own @ deviations
        goals = places + _shifts(curvatures, places, stretches)
        runs = in_chunks(np.arange(points.shape[1]), len(points) * len(moments))
        moved = np.hstack(
            [self._solved(lambda x: to_own @ standardized(x), points[:, r], goals[:, r], sds) for r in runs]
        )

        return self._truncated(points, moved, centre, steps, curvatures.stretched(1 / lengths))

    def _distances(self, points: Floats) -> list[tuple[Floats, float, Callable[[Floats], Floats]]]:
        """Return each distance from a bound, the power in which its prior is flat, and its form in the coordinates."""
        values, margins = self.values(points), self._prior.density.margins.run(np.ascontiguousarray(points))
        found: list[tuple[Floats, float, Callable[[Floats], Floats]]] = [(own, 1.0, np.asarray) for own in margins]
        found += [(values[row], 0.5, np.sqrt) for row in sorted(self.parameterization.signed)]
        return found + [(np.abs(values[row] - end) + 1e-300, 1.0, np.log) for row, end in self._bounded_paths]

    def _truncated(
        self, before: Floats, moved: Floats, centre: Floats, directions: Floats, curvatures: _Curvatures
    ) -> Floats:
        """Set the draws' distances from each active bound, in their order. Other coordinates follow by regression."""
        sampled_h, j, p = map(_positive, (curvatures.h, curvatures.j, curvatures.p))
        reduction = _reduction(sampled_h, j)
        h, j = reduction @ sampled_h, reduction @ j @ reduction.T
        sampled_inverse, inverse = (np.linalg.inv(part + p + 1e-6 * np.eye(len(p))) for part in (sampled_h, h))
        count, present, goals = moved.shape[1], self._distances(moved), {}
        nearby = self._distances(_ends(centre, directions))
        for place, (distances, power, link) in enumerate(self._distances(before)):
            gradient = np.subtract(*np.split(nearby[place][0], 2)) / STEP
            step = inverse @ gradient
            error, by_design = float(np.sqrt(gradient @ sampled_inverse @ gradient)), step @ j @ step
            # A bound only narrows. So a wider spread than the error lies along a ridge, which the prior keeps.
            if not error > 0.7 * distances.std():
                continue
            if not is_active(distances, float(np.sqrt(step @ gradient)) / error):
                continue
            widening = np.sqrt(by_design * (stdtrit(self.survey.degrees, 0.975) / 1.96) ** 2 + step @ p @ step) / error
            shares = (present[place][0].argsort().argsort() + 0.5) / count
            goals[place] = link(widened_quantiles(distances.mean(), error, max(widening, 0.1), power, shares))
        return self._at_distances(moved, goals) if goals else moved

    def _at_distances(self, points: Floats, goals: dict[int, Floats]) -> Floats:
        """Bring the numbered distances to their goals. All move at once, so that their order does not matter."""

        def linked(points: Floats) -> Floats:
            return np.array(
                [
                    link(distances)
                    for place, (distances, _, link) in enumerate(self._distances(points))
                    if place in goals
                ]
            )

        points = coordinates_of(self.spec, self.parameterization, self.values(points))  # with every SD positive
        now = linked(points)
        spreads = now.std(axis=1, keepdims=True)
        standardized = (now - now.mean(axis=1, keepdims=True)) / spreads
        slopes = (points - points.mean(axis=1, keepdims=True)) @ np.linalg.pinv(standardized, COLLINEAR) / spreads.T
        for _ in range(3):
            points = self._within_bounds(points, slopes @ (np.array(list(goals.values())) - linked(points)))
        return points

    def _solved(
        self,
        function: Callable[[Floats], Floats],
        points: Floats,
        goals: Floats,
        sds: Floats,
        tolerance: float = TOLERANCE,
    ) -> Floats:
        """Move each point as little as brings the function to its goal, or as near as the bounds allow."""
        points, errors, damping = points.copy(), goals - function(points), np.full(points.shape[1], DAMPING)
        for _ in range(NEWTON_STEPS):
            if not len(far := np.flatnonzero(np.abs(errors).max(axis=0) > tolerance)):
                break
            slopes = _jacobians(function, points[:, far], sds)
            system = slopes.mT @ slopes + damping[far, None, None] * np.eye(len(points))
            steps = np.linalg.solve(system, slopes.mT @ errors.T[far, :, None])[..., 0].T
            trial = self._within_bounds(points[:, far], sds * steps)
            missed = goals[:, far] - function(trial)
            better = np.square(missed).sum(axis=0) < np.square(errors[:, far]).sum(axis=0)
            points[:, far[better]], errors[:, far[better]] = trial[:, better], missed[:, better]
            damping[far] *= np.where(better, 0.3, 10.0)
        return points


def _jacobians(function: Callable[[Floats], Floats], points: Floats, sds: Floats) -> Floats:
    """Return (draw, output, coordinate) derivatives, for one of `sds` of each coordinate."""
    size, step = len(points), 1e-6
    nearby = points[:, :, None] + step * sds[:, :, None] * np.eye(size, size + 1, 1)[:, None]
    found = function(nearby.reshape(size, -1)).reshape(-1, points.shape[1], size + 1)
    return np.nan_to_num((found[..., 1:] - found[..., :1]) / step).swapaxes(0, 1)


def _one_mode(deviations: Floats) -> NDArray[np.bool_] | None:
    """Return the draws on one side, if they fall into two separate sets along their first principal component."""
    along = np.linalg.eigh(deviations @ deviations.T)[1][:, -1] @ deviations
    ordered, counts = np.sort(along), np.arange(1, len(along))
    between = np.cumsum(ordered)[:-1] ** 2 / counts / counts[::-1] / along.var()
    cut = between.argmax()
    return along <= ordered[cut] if between[cut] > SEPARATE and min(cut, len(along) - cut) > 10 else None
