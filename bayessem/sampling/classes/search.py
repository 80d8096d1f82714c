"""The search for a mixture's best modes.

The optimizer climbs from several clusterings of the cases (`starts.py`). Then one class of the best solution at a
time is dissolved and formed anew, for as long as that gains. A climb is given up once it cannot catch the leader.
Most others lead back to the leader, and its Hessian shortens their last and slowest stretch.

A start from the fit with one class fewer holds all classes but the last. That one is then formed from parts of the
others, in place of half the clusterings.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Sample
from bayessem.likelihoods.choice import likelihood_for
from bayessem.likelihoods.classified_units import ClassifiedUnits
from bayessem.likelihoods.collapses import Collapse, collapses_at, tied_columns
from bayessem.sampling.classes.starts import ClassStarts, from_last_class
from bayessem.sampling.optimizer import MapOptimizer, Mode
from bayessem.sampling.parameterization import Parameterization, coordinates_of
from bayessem.sampling.target import Density
from bayessem.spec.class_order import with_classes_like
from bayessem.spec.classes.rows import Classifier
from bayessem.spec.description.classes.network import NetworkSum
from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import ClassFamily
from bayessem.spec.specification import Specification

type Class = tuple[ClassFamily, int]  # a class in all of a family's members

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
        self._units, self._tied = list(ClassifiedUnits.of(self._likelihood)), tied_columns(self._likelihood)
        is_mover, families = self._spec.class_rows.is_mover, self._spec.class_families
        self._families = [family for family in families if family.count > 1 and not is_mover(family.members[0])]
        self._ends: list[End] = []

    def solutions(self, start: Floats) -> list[Floats]:
        """Return the values of the ends that are about as good as the best, that one first. `start` is feasible."""
        self._pooled = self._density.values.run(self._with_alike_classes(start).whitening.centre)
        # The start holds any start() values of the text. Without those its classes are alike, which is a saddle.
        nudged = start + NUDGE * self._rng.normal(size=len(start))
        is_feasible = np.isfinite(self._optimizer.log_density(nudged))
        self._add(self._optimizer.maximize(nudged if is_feasible else start, goal=-np.inf))
        starts, classes = ClassStarts(self._spec, self._likelihood, self._pooled, self._rng), self._spec.table.classes
        clusterings, given = CLUSTERINGS * (classes - 1), self._density.values.run(start)
        last_classes = [(family, classes - 1) for family in self._families if family.count == classes]
        if classes > 2 and self._holds_all_but(given, last_classes):
            self._climb(starts.rearranged(given, last_classes), MOST_REARRANGEMENTS)
            clusterings //= 2
        self._climb(starts.clustered(clusterings))
        for _ in range(1 if [family.count for family in self._families] == [2] else 2 * classes):
            leader = self._ends[0]
            self._climb(starts.rearranged(leader.values, self._classes_to_form), MOST_REARRANGEMENTS)
            gain, noise = self._ends[0].merit - leader.merit, max(map(_gain_from_noise, self._families))
            if gain < LEAST_PROGRESS or (gain < noise and self.has_spare_class(self._ends[0].values)):
                break
        self._refuse_unbounded(self._ends[0])
        best, *others = self._distinct()
        self._refuse_unbounded(best)
        # A collapsed end's density is on another scale, so it has no rivals and is no one's.
        rivals = [end for end in others if not (best.collapses or end.collapses)]
        return [end.values for end in (best, *rivals)]

    @property
    def _classes_to_form(self) -> Iterator[Class]:
        """Of two classes that are exchangeable, dissolving either gives the same."""
        for family in self._families:
            is_symmetric = family.count == 2 and family.can_switch
            yield from ((family, number) for number in range(1 if is_symmetric else family.count))

    def has_spare_class(self, solution: Floats) -> bool:
        """Whether the others can take over some class's cases, at a loss that noise could explain."""
        table, rows = self._spec.table, self._spec.class_rows
        classes = [(family, k) for family in self._families if self._can_dissolve(family) for k in range(family.count)]
        if not classes:
            return False
        dissolved = self._dissolved(solution, [[one] for one in classes])
        at_solution, points = self._log_likelihood(self._exact_points(solution)), self._exact_points(dissolved)
        log_likelihoods = np.nan_to_num([self._log_likelihood(point) for point in points], nan=-np.inf)
        log_odds = [row for row, _ in table.of_kind("memberships")]
        for place in np.argsort(-log_likelihoods)[: table.classes]:
            family, number = classes[place]
            goal = at_solution - _gain_from_noise(family)
            enough = self._optimizer.log_density(points[place]) + goal - log_likelihoods[place]
            if np.isfinite(enough):
                own = [row for member in family.members for row in rows.lines[member][:, number]]
                scaling = self._scaling(dissolved[:, place]) * ~np.isin(table.independent, [*log_odds, *own])
                if self._optimizer.maximize(points[place], scaling, enough, enough=enough).log_density > enough:
                    return True
        return False

    def _can_dissolve(self, family: ClassFamily) -> bool:
        """Whether it has indicators, and the text leaves its shares free."""
        table, rows = self._spec.table, self._spec.class_rows
        intercepts = (rows.log_odds[member][0, :-1].tolist() for member in family.members)
        are_free = all(len({table.forms[row].copied_row for row in line} - {None}) == len(line) for line in intercepts)
        return are_free and bool(family.measured)

    def _exact_points(self, values: Floats) -> Floats:
        return np.ascontiguousarray(exact_coordinates(self._spec, self._density.parameterization, values).T)

    def _log_likelihood(self, point: Floats) -> float:
        """Return it as the optimizer sees it, up to a constant."""
        return self._optimizer.log_density(point) - self._prior.log_density(point)

    @cached_property
    def _prior(self) -> MapOptimizer:
        density = Density(self._spec, [], self._density.parameterization, self._density.penalty_sds.tolist())
        return MapOptimizer(density, np.empty(0), self._n)

    def _dissolved(self, solution: Floats, choices: Sequence[Sequence[Class]]) -> Floats:
        """Return (row, choice) values in which the other classes have taken over the chosen ones' cases."""
        rows, values = self._spec.class_rows, np.tile(solution[:, None], len(choices))
        log_chances = {key: its for units in self._units for key, its in units.log_chances(solution).items()}
        counts = {classifier: units.counts for units in self._units for classifier in units.classifiers}
        for place, classes in enumerate(choices):
            for member, number in ((member, number) for family, number in classes for member in family.members):
                of_all = log_chances[rows.now(member)]
                of_others = softmax(np.where(np.arange(of_all.shape[1]) == number, -np.inf, of_all), axis=1)
                before, after = np.average([np.exp(of_all), of_others], 1, counts[rows.now(member)]) + DISSOLVED
                values[rows.log_odds[member][0], place] += np.log(after / before)
        return from_last_class(self._spec, values)

    def _holds_all_but(self, start: Floats, classes: Sequence[Class]) -> bool:
        """Whether a start's other classes fit clearly better than classes that are alike."""
        lines = np.vstack([self._spec.class_rows.lines[member] for family, _ in classes for member in family.members])
        if np.allclose(start[lines], start[lines[:, :1]], rtol=1e-3):
            return False
        without, alike = self._exact_points(np.column_stack([self._dissolved(start, [classes]), self._pooled]))
        return self._log_likelihood(without) > self._log_likelihood(alike) + CLOSE

    def _with_alike_classes(self, start: Floats) -> Mode:
        """Return the best point at which the classes differ only where the text makes them."""
        table, rows, point = self._spec.table, self._spec.class_rows, start.copy()
        place_of = {copy: place for place, row in enumerate(table.independent) for copy in table.copies[row]}
        directions = np.eye(len(point))
        for line in (line for lines in (*rows.lines.values(), *rows.log_odds.values()) for line in lines.tolist()):
            places = [place_of[row] for row in line if row in place_of]
            directions[places] = 0.0
            if len(places) == len(line):  # it is free in every class
                point[places] = point[places].mean()
                directions[places[0], places] = 1.0
            elif table.parameters[line[0]].kind in ("memberships", "means") and table.constants.get(line[-1]) == 0:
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
        points = self._exact_points(values)
        whitened, *_ = np.linalg.lstsq(peak.mode.whitening.scaling.T, (points[1:] - points[0]).T)
        return values[:, 1:], points[1:], (whitened**2).sum(axis=0)

    def _refined(self, end: End) -> End:
        return end if end.is_refined else replace(self._end_at(self._optimizer.refine(end.mode)), is_refined=True)

    def _scaling(self, values: Floats) -> Floats:
        """Return rough standard errors of the coordinates: a small class's parameters rest on few cases."""
        table, rows, cases = self._spec.table, self._spec.class_rows, np.zeros(len(values))
        shares = _rough_shares(self._spec, values)
        for units in self._units:
            for classifier in units.classifiers:
                sizes = units.counts.sum() * shares[classifier]
                cases[rows.lines[classifier]] = cases[rows.log_odds[classifier]] = sizes
            for first in (key for key in rows.counts if key != rows.now(key) and rows.now(key) in units.classifiers):
                cases[rows.log_odds[first]] = (units.earlier < 0).sum() * shares[first]
        for classifier, effects in rows.effects.items():
            cases[effects.rows] *= shares[classifier][:-1]
        behind = np.array(
            [cases[table.copies[row]].sum() if table.varies_with(row) else self._n for row in table.independent]
        )
        return np.diag((1 + behind) ** -0.5)

    def _add(self, mode: Mode) -> None:
        if not self._ends or mode.log_density > self._goal:
            self._ends = sorted([*self._ends, self._end_at(mode)], key=lambda end: -end.merit)

    def _end_at(self, mode: Mode) -> End:
        values = self._density.values.run(mode.whitening.centre)
        collapses = collapses_at(self._tied, values)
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


def _gain_from_noise(family: ClassFamily) -> float:
    """Return about the most log-likelihood that a class gains by fitting noise: a little over 1 for each parameter."""
    return float(len(family.lines) + 2.5 * np.sqrt(len(family.lines)))


def _rough_shares(spec: Specification, values: Floats) -> dict[Classifier, Floats]:
    """Return the classes' shares where all predictors are 0."""
    shares = {}
    for group, network in enumerate(spec.table.class_networks):
        chances = network.chances(values.clip(-30, 30).item, dict.fromkeys(network.predictors, 0), math.exp)
        total = NetworkSum(network, chances)
        for name in network.by_name:
            cells = total.posterior([name]).numbers
            shares[Classifier(group, name)] = np.array([cells[classes] for classes in network.combinations([name])])
    return shares


def exact_coordinates(spec: Specification, parameterization: Parameterization, values: Floats) -> Floats:
    """Return the coordinates of a mode's values, even where a variance is far smaller than a start's would be."""
    return coordinates_of(spec, replace(parameterization, least_margin=1e-12), values)


def _keeps_from_zero(prior: Prior) -> bool:
    """Whether a variance's prior falls faster than any power of it towards 0."""
    return prior.scale == "prec" or prior.family in ("inv_gamma", "lognormal") or prior.support[0] > 0
