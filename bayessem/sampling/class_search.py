"""The search for a mixture's best modes.

The optimizer climbs from several clusterings of the cases (`class_starts.py`). Then one class of the best solution at a
time is dissolved and formed anew, for as long as that gains. A climb is given up once it cannot catch the leader.
Most others lead back to the leader, and its Hessian shortens their last and slowest stretch.

A start from the fit with one class fewer holds all classes but the last. That one is then formed from parts of the
others, in place of half the clusterings.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp, softmax

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Sample
from bayessem.likelihoods.choice import likelihood_for
from bayessem.likelihoods.mixture.ties import Collapse, collapses_at, tied_columns
from bayessem.likelihoods.simulation import log_class_shares
from bayessem.sampling.class_starts import ClassStarts, from_last_class
from bayessem.sampling.optimizer import MapOptimizer, Mode
from bayessem.sampling.parameterization import Parameterization, coordinates_of
from bayessem.spec.class_order import with_classes_like
from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import differing_rows, membership_of
from bayessem.spec.specification import Specification

CLUSTERINGS = 6  # for each class past the first
MOST_REARRANGEMENTS = 60  # in one round; the likeliest are taken
CLOSE = 14.0  # an end is kept if its log-density is this near the best one's
LEAST_PROGRESS = 0.5  # in log-density, that earns another round
MOST_REFINEMENTS = 16
REPLICATED = 0.3  # two ends this near in log-density are taken for one mode
WITHIN_REACH = 0.5  # in log-density for each coordinate: as far below its mode as a posterior's draws lie
DISSOLVED = 1e-9  # the share of a class that has no cases
NUDGE = 0.1  # in the coordinates' units


@dataclass(frozen=True, slots=True)
class End:
    """Where one optimization ended. Its `merit` is its log-density, less what it gains by collapsing on ties."""

    mode: Mode
    values: Floats
    merit: float
    collapses: Sequence[Collapse]
    is_refined: bool = False


class ClassSearch:
    def __init__(self, optimizer: MapOptimizer, sample: Sample, rng: np.random.Generator) -> None:
        self._optimizer, self._density, self._rng = optimizer, optimizer.density, rng
        self._spec, self._n = optimizer.density.spec, sum(sample.sizes)
        self._likelihood = likelihood_for(self._spec.table, sample)
        self._tied = list(tied_columns(self._spec.table, sample.cases[0]))
        self._ends: list[End] = []
        table = self._spec.table
        differing = set(differing_rows(table).ravel().tolist())
        # Each coordinate's class, or one past the last if all share it.
        self._class_of_coordinate = [
            table.parameters[row].block if row in differing else table.classes for row in table.independent
        ]

    def solutions(self, start: Floats) -> list[Floats]:
        """Return the values of the ends that are about as good as the best, that one first. `start` is feasible."""
        self._pooled = self._density.values.run(self._with_alike_classes(start).whitening.centre)
        # The start holds any start() values of the text. Without those its classes are alike, which is a saddle.
        nudged = start + NUDGE * self._rng.normal(size=len(start))
        is_feasible = np.isfinite(self._optimizer.log_density(nudged))
        self._add(self._optimizer.maximize(nudged if is_feasible else start, goal=-np.inf))
        starts, classes = ClassStarts(self._spec, self._likelihood, self._pooled, self._rng), self._spec.table.classes
        clusterings, given = CLUSTERINGS * (classes - 1), self._density.values.run(start)
        if classes > 2 and self._holds_all_but_the_last(given):
            self._climb(starts.rearranged(given, [classes - 1]))
            clusterings //= 2
        self._climb(starts.clustered(clusterings))
        for _ in range(1 if classes == 2 else 2 * classes):
            leader = self._ends[0]
            self._climb(starts.rearranged(leader.values, range(classes)), MOST_REARRANGEMENTS)
            gain = self._ends[0].merit - leader.merit
            if gain < LEAST_PROGRESS or (gain < self._gain_from_noise and self.has_spare_class(self._ends[0].values)):
                break
        self._refuse_unbounded(self._ends[0])
        best, *others = self._distinct()
        self._refuse_unbounded(best)
        # A collapsed end's density is on another scale, so it has no rivals and is no one's.
        rivals = [end for end in others if not (best.collapses or end.collapses)]
        return [end.values for end in (best, *rivals)]

    @property
    def _gain_from_noise(self) -> float:
        """About the most log-likelihood that a class gains by fitting noise: a little over 1 for each parameter."""
        own = len(differing_rows(self._spec.table))
        return float(own + 2.5 * np.sqrt(own))

    def has_spare_class(self, solution: Floats) -> bool:
        """Whether the others can take over some class's cases, at a loss that noise could explain."""
        table = self._spec.table
        log_odds_rows, _ = membership_of(table)
        if not set(log_odds_rows[:-1, 0].tolist()) <= set(table.independent):
            return False  # the text fixes the shares, so no class can be dissolved
        is_membership = np.isin(table.independent, log_odds_rows)
        terms = self._terms(solution)
        dissolved, log_likelihoods = self._dissolved(solution, terms, range(table.classes))
        goal = self._total(terms) - self._gain_from_noise
        points = np.ascontiguousarray(exact_coordinates(self._spec, self._density.parameterization, dissolved).T)
        for number, log_likelihood in enumerate(log_likelihoods):
            enough = self._optimizer.log_density(points[number]) + goal - log_likelihood
            if np.isfinite(enough):
                is_held = is_membership | np.equal(self._class_of_coordinate, number)
                scaling = self._scaling(dissolved[:, number]) * ~is_held
                if self._optimizer.maximize(points[number], scaling, enough, enough=enough).log_density > enough:
                    return True
        return False

    def _terms(self, values: Floats) -> Floats:
        return self._likelihood.rough_log_joint(self._likelihood.data.cases[0], values)

    def _total(self, terms: Floats) -> float:
        return float(self._likelihood.data.cases[0].counts @ logsumexp(terms, axis=1))

    def _dissolved(self, solution: Floats, terms: Floats, classes: Sequence[int]) -> tuple[Floats, list[float]]:
        """Return (row, class) values in which the others have taken over that class's cases, and their log-likelihoods.

        `terms` are the solution's (case, class) log-densities.
        """
        table, (cases,) = self._spec.table, self._likelihood.data.cases
        log_odds_rows, _ = membership_of(table)
        (log_shares,) = log_class_shares(table, cases, solution[:, None])
        values, shares = np.tile(solution[:, None], len(classes)), np.exp(log_shares).mean(axis=0) + DISSOLVED
        for place, number in enumerate(classes):
            members = softmax(np.where(np.arange(table.classes) == number, -np.inf, terms), axis=1)
            new_shares = np.average(members, axis=0, weights=cases.counts) + DISSOLVED
            values[log_odds_rows[:, 0], place] += np.log(new_shares / shares)
        totals = [self._total(terms - log_shares + changed) for changed in log_class_shares(table, cases, values)]
        return from_last_class(table, values), totals

    def _holds_all_but_the_last(self, start: Floats) -> bool:
        """Whether a start's other classes fit clearly better than classes that are alike."""
        _, (without_last,) = self._dissolved(start, self._terms(start), [self._spec.table.classes - 1])
        return without_last > self._total(self._terms(self._pooled)) + CLOSE

    def _with_alike_classes(self, start: Floats) -> Mode:
        """Return the best point at which the classes differ only where the text makes them."""
        table, point = self._spec.table, start.copy()
        place_of = {row: place for place, row in enumerate(table.independent)}
        directions = np.eye(len(point))
        for in_classes in differing_rows(table).tolist():
            places = [place_of[row] for row in in_classes if row in place_of]
            directions[places] = 0.0
            if len(places) == len(in_classes):  # it is free in every class
                point[places] = point[places].mean()
                directions[places[0], places] = 1.0
            elif (
                table.parameters[in_classes[0]].kind in ("memberships", "means")
                and table.constants.get(in_classes[-1]) == 0
            ):
                point[places] = 0.0  # it is measured from the last class
        point = point if np.isfinite(self._optimizer.log_density(point)) else start
        return self._optimizer.maximize(point, directions / np.sqrt(self._n))

    def _climb(self, starts: Floats, most: int | None = None) -> None:
        """Optimize from the likeliest of the (row, start) values, and give up on those that will not catch up."""
        points = np.ascontiguousarray(coordinates_of(self._spec, self._density.parameterization, starts).T)
        log_densities = np.array([self._optimizer.log_density(point) for point in points])
        unfinished = []
        for number in np.argsort(-log_densities)[: np.isfinite(log_densities).sum()][:most]:
            if self._optimizer.watch.is_over:
                break
            scaling, enough = self._scaling(starts[:, number]), self._within_reach
            mode = self._optimizer.maximize(points[number], scaling, self._goal, enough=enough)
            if mode.log_density > enough:
                unfinished.append(mode)
            else:
                self._add(mode)
        if unfinished:
            self._finish(unfinished)

    @property
    def _goal(self) -> float:
        return self._ends[0].merit - CLOSE

    @property
    def _within_reach(self) -> float:
        """The log-density from which a climb may be on the leader's slope. Only a leader that was met twice has one."""
        leader, *others = self._ends
        is_replicated = leader.is_refined or any(end.merit > leader.merit - REPLICATED for end in others)
        return leader.merit - WITHIN_REACH * self._density.size if is_replicated and not leader.collapses else np.inf

    def _finish(self, climbs: Sequence[Mode]) -> None:
        """Go on with the classes in the leader's order, and with its whitening where that explains the density."""
        leader = self._refined(self._ends[0])
        self._ends = sorted([leader, *self._ends[1:]], key=lambda end: -end.merit)
        values = self._density.values.run(np.transpose([mode.whitening.centre for mode in climbs]))
        values, points, squares = self._beside(leader, values)
        for number, mode in enumerate(climbs):
            is_on_slope = squares[number] / 2 < 1 + 2 * (leader.mode.log_density - mode.log_density)
            scaling = leader.mode.whitening.scaling if is_on_slope else self._scaling(values[:, number])
            end = self._optimizer.maximize(points[number], scaling, self._goal, known=[leader.mode])
            if end is not leader.mode:
                self._add(end)

    def _beside(self, peak: End, values: Floats) -> tuple[Floats, Floats, Floats]:
        """Return (row, point) values in a refined peak's order, their points, and the squared distances in its SDs."""
        values = with_classes_like(self._spec, np.column_stack([peak.values, values]), peak.values[:, None])
        points = np.ascontiguousarray(exact_coordinates(self._spec, self._density.parameterization, values).T)
        whitened, *_ = np.linalg.lstsq(peak.mode.whitening.scaling.T, (points[1:] - points[0]).T)
        return values[:, 1:], points[1:], (whitened**2).sum(axis=0)

    def _refined(self, end: End) -> End:
        return end if end.is_refined else replace(self._end_at(self._optimizer.refine(end.mode)), is_refined=True)

    def _scaling(self, values: Floats) -> Floats:
        """Return rough standard errors of the coordinates: a small class's parameters rest on few cases."""
        table = self._spec.table
        log_odds_rows, _ = membership_of(table)
        odds = np.exp(values[log_odds_rows[:, 0]])
        return np.diag((1 + self._n * np.append(odds / odds.sum(), 1.0)[self._class_of_coordinate]) ** -0.5)

    def _add(self, mode: Mode) -> None:
        if not self._ends or mode.log_density > self._goal:
            self._ends = sorted([*self._ends, self._end_at(mode)], key=lambda end: -end.merit)

    def _end_at(self, mode: Mode) -> End:
        values = self._density.values.run(mode.whitening.centre)
        collapses = collapses_at(self._likelihood, self._tied, values)
        merit = self._density_without(collapses, values) if collapses else mode.log_density
        return End(mode, values, merit, collapses)

    def _density_without(self, collapses: Sequence[Collapse], values: Floats) -> float:
        """Return the log-density with each collapsed variance as large as it is with one class."""
        rows, widened = [collapse.variance for collapse in collapses], values.copy()
        widened[rows] = self._pooled[rows]
        widened = completed(self._spec.table, widened[:, None])[:, 0]
        return self._optimizer.log_density(coordinates_of(self._spec, self._density.parameterization, widened))

    def _refuse_unbounded(self, end: End) -> None:
        """Refuse a collapse that no prior stops. There is then no posterior to sample."""
        for collapse in end.collapses:
            row = collapse.variance
            priors = [self._spec.priors[lead].prior for lead in self._spec.table.forms[row].terms]
            if not any(map(_keeps_from_zero, priors)):
                raise BayesSEMError(
                    f"A class collapses on the tied values {collapse.column.name} = {collapse.value:g}, and "
                    f"{self._spec.table.parameters[row].name} goes to 0, where the likelihood is infinite. "
                    f"{collapse.column.advice}"
                )

    def _distinct(self) -> list[End]:
        """Refine the best end, drop those that were on their way to it, and so on. Return these, the best first."""
        pending, distinct = list(self._ends), list[End]()
        for _ in range(MOST_REFINEMENTS):
            pending = [end for end in pending if end.merit > self._goal]
            if not pending:
                break
            refined = self._refined(pending.pop(0))
            is_same = self._are_around(refined, [*distinct, *pending])
            pending = [end for end, same in zip(pending, is_same[len(distinct) :], strict=True) if not same]
            if not is_same[: len(distinct)].any():
                distinct.append(refined)
        return sorted(distinct, key=lambda end: -end.merit)

    def _are_around(self, peak: End, ends: Sequence[End]) -> NDArray[np.bool_]:
        """Return which ends lie no further from a refined peak, in its SDs, than their lower density explains."""
        if not ends:
            return np.zeros(0, dtype=bool)
        _, _, squares = self._beside(peak, np.transpose([end.values for end in ends]))
        drops = peak.mode.log_density - np.array([end.mode.log_density for end in ends])
        return np.asarray(squares / 2 < 1 + 2 * drops.clip(0, 1))


def exact_coordinates(spec: Specification, parameterization: Parameterization, values: Floats) -> Floats:
    """Return the coordinates of a mode's values, even where a variance is far smaller than a start's would be."""
    return coordinates_of(spec, replace(parameterization, least_margin=1e-12), values)


def _keeps_from_zero(prior: Prior) -> bool:
    """Whether a variance's prior falls faster than any power of it towards 0."""
    return prior.scale == "prec" or prior.family in ("inv_gamma", "lognormal") or prior.support[0] > 0
