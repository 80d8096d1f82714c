"""The search for a mixture's best modes: from clusters of the cases, and then by forming one class anew at a time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bayessem.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.errors import BayesSEMError
from bayessem.likelihoods.mixture import MixtureLikelihood
from bayessem.likelihoods.mixture.ties import Collapse, collapses_at, tied_columns
from bayessem.sampling.class_starts import ClassStarts
from bayessem.sampling.optimizer import MapOptimizer, Mode
from bayessem.sampling.parameterization import coordinates_of
from bayessem.spec.class_labels import differing_rows, membership_of
from bayessem.spec.class_order import with_classes_like
from bayessem.spec.distributions import Prior
from bayessem.spec.values import completed

CLUSTERINGS = 6  # for each class past the first
MOST_REARRANGEMENTS = 60  # in one round; the likeliest are taken
CLOSE = 14.0  # an end is kept if its log-density is this near the best one's
SAME_HEIGHT, SAME_PLACE = 0.1, 0.25  # in log-density, and in each parameter's unit


@dataclass(frozen=True, slots=True)
class End:
    """Where one optimization ended. Its `merit` is its log-density, less what it gains by collapsing on ties."""

    mode: Mode
    values: Floats
    merit: float
    collapses: Sequence[Collapse]


class ClassSearch:
    def __init__(self, optimizer: MapOptimizer, sample: Sample, rng: np.random.Generator) -> None:
        self._optimizer, self._density, self._rng = optimizer, optimizer.density, rng
        self._spec, self._n = optimizer.density.spec, sum(sample.sizes)
        self._likelihood = MixtureLikelihood(self._spec.table, sample)
        self._tied = list(tied_columns(self._spec.table, sample.cases[0]))
        self._ends: list[End] = []
        table = self._spec.table
        differing = set(differing_rows(table).ravel().tolist())
        # Each coordinate's class, or one past the last if all share it.
        self._owners = [table.parameters[row].block if row in differing else table.classes for row in table.independent]

    def solutions(self, start: Floats) -> list[Mode]:
        """Return the distinct ends that are about as good as the best, that one first. `start` is a feasible point."""
        self._pooled = self._density.values.run(self._with_alike_classes(start).whitening.centre)
        self._add(self._optimizer.maximize(start, goal=-np.inf))  # which holds any start() values of the text
        starts, classes = ClassStarts(self._spec, self._likelihood, self._pooled, self._rng), self._spec.table.classes
        self._climb(starts.clustered(CLUSTERINGS * (classes - 1)))
        for _ in range(1 if classes == 2 else 2 * classes):
            leader = self._ends[0]
            self._climb(starts.rearranged(leader.values), MOST_REARRANGEMENTS)
            if self._ends[0].merit < leader.merit + SAME_HEIGHT:
                break
        self._refuse_unbounded(self._ends[0])
        return self._distinct()

    def _with_alike_classes(self, start: Floats) -> Mode:
        """Return the best point at which the classes differ only where the text makes them."""
        table, point = self._spec.table, start.copy()
        place_of = {row: place for place, row in enumerate(table.independent)}
        directions = np.eye(len(point))
        for line in differing_rows(table).tolist():
            places = [place_of[row] for row in line if row in place_of]
            directions[places] = 0.0
            if len(places) == table.classes:
                point[places] = point[places].mean()
                directions[places[0], places] = 1.0
        point = point if np.isfinite(self._optimizer.log_density(point)) else start
        return self._optimizer.maximize(point, directions / np.sqrt(self._n))

    def _climb(self, starts: Floats, most: int | None = None) -> None:
        """Optimize from the likeliest of the (row, start) values, and give up on those that will not catch up."""
        points = np.ascontiguousarray(coordinates_of(self._spec, self._density.parameterization, starts).T)
        heights = np.array([self._optimizer.log_density(point) for point in points])
        for number in np.argsort(-heights)[: np.isfinite(heights).sum()][:most]:
            goal = self._ends[0].merit - CLOSE
            self._add(self._optimizer.maximize(points[number], self._scaling(starts[:, number]), goal))

    def _scaling(self, values: Floats) -> Floats:
        """Return rough standard errors of the coordinates: a small class's parameters rest on few cases."""
        table = self._spec.table
        odds = np.exp(values[membership_of(table)[0][:, 0]])
        return np.diag((1 + self._n * np.append(odds / odds.sum(), 1.0)[self._owners]) ** -0.5)

    def _add(self, mode: Mode) -> None:
        if self._ends and mode.log_density < self._ends[0].merit - CLOSE:
            return
        values = self._density.values.run(mode.whitening.centre)
        collapses = collapses_at(self._likelihood, self._tied, values)
        merit = self._density_without(collapses, values) if collapses else mode.log_density
        self._ends = sorted([*self._ends, End(mode, values, merit, collapses)], key=lambda end: -end.merit)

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

    def _distinct(self) -> list[Mode]:
        """A collapsed end's density is on another scale, so it has no rivals and is no one's."""
        best, *others = self._ends
        if best.collapses:
            return [best.mode]
        ends = [best, *(end for end in others if end.merit > best.merit - CLOSE and not end.collapses)]
        units = np.array([self._spec.unit(row) for row in range(len(best.values))])[:, None]
        distinct = []
        while ends:
            first = ends[0]
            values = with_classes_like(self._spec, np.transpose([end.values for end in ends]), first.values[:, None])
            distances = (np.abs(values - values[:, :1]) / units).max(axis=0)
            is_same = (distances < SAME_PLACE) & (np.array([end.merit for end in ends]) > first.merit - SAME_HEIGHT)
            ends = [end for end, same in zip(ends[1:], is_same[1:], strict=True) if not same]
            distinct.append(first.mode)
        return distinct


def _keeps_from_zero(prior: Prior) -> bool:
    """Whether a variance's prior falls faster than any power of it towards 0."""
    return prior.scale == "prec" or prior.family in ("inv_gamma", "lognormal") or prior.support[0] > 0
