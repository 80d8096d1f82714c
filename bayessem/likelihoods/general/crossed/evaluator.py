"""The likelihood of one group's crossed rows. Each level has the programs that it would have if it were nested."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.likelihoods.general import integration
from bayessem.likelihoods.general.crossed.classifications import Classification, classifications_of, crossed_levels
from bayessem.likelihoods.general.crossed.crossing import Crossing, Points
from bayessem.likelihoods.general.crossed.effects import drawn_coordinates
from bayessem.likelihoods.general.crossed.for_sampling import sampled_part
from bayessem.likelihoods.general.crossed.scores import cluster_scores
from bayessem.likelihoods.general.crossed.series import ROUGH_PERIOD, CrossedSeries, SeriesCrossing
from bayessem.likelihoods.general.crossed.standardization import Standardization
from bayessem.likelihoods.general.evaluator import PROBES, Evaluator, without_zeros
from bayessem.likelihoods.general.integrals import PlannedIntegrals
from bayessem.likelihoods.general.integrand import Wanted
from bayessem.likelihoods.general.latent_values import LatentValues, given_inputs, on_grids
from bayessem.likelihoods.general.level import Level
from bayessem.likelihoods.general.nesting import Nesting
from bayessem.likelihoods.general.program import Input
from bayessem.likelihoods.general.series.smoother import Smoother
from bayessem.likelihoods.layout import central_draw, draw_batches, spread_evenly

MOST_TERMS = 300_000_000  # of all rows at all draws


class CrossedEvaluator(Evaluator):
    """`values` is (row, draw), for every row of the table."""

    @cached_property
    def levels(self) -> list[Level]:
        rows, *upper = crossed_levels(self._layout, self._cases)
        return [CrossedSeries.of(rows) if rows.variables.block.lags else rows, *upper]

    @cached_property
    def _classifications(self) -> list[Classification]:
        return classifications_of(self.levels, self._cases)

    @property
    def is_exact(self) -> bool:
        """The rows' terms rest on drawn effects, even where their total has a closed form."""
        return False

    def totals(self, values: Floats) -> Floats:
        """Return each draw's log-likelihood with the effects integrated out, by Laplace's method."""
        values = without_zeros(self.levels, values)
        with np.errstate(all="ignore"):
            central, points = self._near_mode(values)
            central = self._with_rules(central, values, central.in_rows(points))
            return np.hstack([central.at(batch).log_likelihoods(points) for batch in self._batches(values)])

    def log_likelihoods(self, values: Floats) -> Floats:
        """Return the (draw, row) log-likelihoods given the clusters' effects, which are drawn from their posterior.

        With such terms, cross-validation leaves out one row, and keeps the other rows of its clusters.
        """
        if values.shape[1] * self._cases.n > MOST_TERMS:
            raise BayesSEMError(
                f"Crossed rows cannot be taken in parts, and {self._cases.n:,} of them at {values.shape[1]:,} draws "
                f"have over {MOST_TERMS:,} terms, the limit. Fit fewer rows, or with fewer draws."
            )
        terms, done = np.empty((values.shape[1], self._cases.n)), 0
        for crossing, z in self._drawn(values, np.random.default_rng(0)):
            inputs = {Input.ABOVE: crossing.in_rows(crossing.handed_down(z)[1])}
            terms[done : done + len(z)] = crossing.rows.log_likelihoods(crossing.parameters, inputs, by_parent=True)
            done += len(z)
        return terms

    def scores(self, values: Floats, rows: Sequence[int]) -> Floats:
        """Return the (draw, cluster of any classification, row) scores of `scores.py`."""
        values = without_zeros(self.levels, values)
        with np.errstate(all="ignore"):
            central, points = self._near_mode(values)
            return np.vstack([cluster_scores(central.at(batch), points, rows) for batch in self._batches(values)])

    def latent_values(
        self, values: Floats, wanted: Sequence[Wanted], rng: np.random.Generator, are_joint: bool = True
    ) -> list[LatentValues]:
        """Return the posterior of the wanted variables of the rows and of each classification."""
        rows, *upper = (replace(level, wanted=names) for level, names in zip(self.levels, wanted, strict=True))
        asked = CrossedEvaluator(self._layout, self._cases)
        asked.levels = [self.levels[0], *upper]
        batches = []
        for crossing, z in asked._drawn(values, rng):
            batch = [_of_rows(rows, crossing.values, crossing.in_rows(crossing.handed_down(z)[1]), rng, are_joint)]
            for k, nesting in enumerate(crossing.nestings):
                batch.append(given_inputs(nesting.runners[1], nesting.parameters[1], crossing.inputs(k, z), rng, True))
            batches.append(batch)
        return [LatentValues(*map(np.vstack, zip(*of_level, strict=True))) for of_level in zip(*batches, strict=True)]

    def integrals(self, near: Floats) -> PlannedIntegrals:
        """Return the rows' integrals, with first rules that suit the posterior around these values."""
        central = self._roughly_at(without_zeros(self.levels, near[:, None]))
        with np.errstate(all="ignore"):
            tuning = Standardization.at_mode(central)
        part_for = partial(sampled_part, self.levels[0], self._classifications, tuning)
        return self._planned(Nesting([central.rows], central.values), tuning.in_rows, central.values[:, 0], part_for)

    def _roughly_at(self, values: Floats) -> Crossing:
        kind = SeriesCrossing if isinstance(self.levels[0], CrossedSeries) else Crossing
        return kind(self.levels[0].with_rule(integration.rough_rule), self._classifications, values)

    def _near_mode(self, values: Floats) -> tuple[Crossing, Points]:
        """Return the crossing at a central draw, and points near its mode."""
        central = self._roughly_at(central_draw(values))
        return central, central.first_points()

    def _with_rules(self, rough: Crossing, values: Floats, in_rows: Floats) -> Crossing:
        """Return the crossing with rules for the rows that suit these values. A series needs none."""
        if isinstance(rough, SeriesCrossing):
            return rough
        rows = integration.runner_for_cases(self.levels[0], spread_evenly(values, PROBES), in_rows)
        return Crossing(rows, self._classifications, rough.values)

    def _batches(self, values: Floats) -> list[Floats]:
        width = 1 + len(self.levels[0].variables.recursion.from_above)
        band = ROUGH_PERIOD if isinstance(self.levels[0], CrossedSeries) else 1
        return draw_batches(values, 10 * band * self._cases.n * width**2)

    def _drawn(self, values: Floats, rng: np.random.Generator) -> Iterator[tuple[Crossing, Floats]]:
        values = without_zeros(self.levels, values)
        central = self._roughly_at(central_draw(values))
        with np.errstate(all="ignore"):
            tuning = Standardization.at_mode(central)
        return drawn_coordinates(self._with_rules(central, values, tuning.in_rows), tuning, values, rng)


def _of_rows(rows: Level, values: Floats, in_rows: Floats, rng: np.random.Generator, are_joint: bool) -> LatentValues:
    """Return the posterior of the rows' wanted variables, given what they take."""
    if not rows.wanted.names:
        return LatentValues(*np.zeros((3, *in_rows.shape[:2], 0)))
    if isinstance(rows, CrossedSeries):
        smoother = Smoother(rows.with_rule(integration.rough_rule), values)
        return LatentValues(*smoother.smoothed(in_rows, rng if are_joint else None))
    runner = on_grids(integration.runner_for_cases(rows, values[:, :1], in_rows[:1]))
    return given_inputs(runner, rows.parameters(values), {Input.ABOVE: in_rows}, rng, are_joint)
