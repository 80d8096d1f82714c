"""Sampling in rounds, each of which adapts to the draws of the one before.

`Sampler` finds the modes and whitens at them. `run` takes a round of draws, and `improve` prepares another: with more
draws, smaller steps, a new whitening or, as a last resort, other coordinates.
"""

import logging
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.layout import central_draw
from bayessem.likelihoods.quadrature.parts import Measurement, budget_for, has_rules
from bayessem.likelihoods.quadrature.record import Integration
from bayessem.sampling.adaptation import NEARLY_NORMAL, Adaptation, Difficulty, adaptation_at_modes
from bayessem.sampling.auxiliary import skewed_parts
from bayessem.sampling.coordinate_choice import on_log_scales, parameterization_for, without_weak_factors
from bayessem.sampling.integration import measured_around
from bayessem.sampling.modes import ModeSearch
from bayessem.sampling.nuts import Settings, Trace, Trajectory, run_nuts
from bayessem.sampling.optimizer import MapOptimizer
from bayessem.sampling.parameterization import Parameterization, signable_rows
from bayessem.sampling.starts import initial_estimates, scaled_by, start_values
from bayessem.sampling.target import Density, Target
from bayessem.sampling.trajectories import UNTIL_A_TURN, trajectory_for
from bayessem.spec.specification import Specification

DEFAULT_DRAWS, MAX_DRAWS = 1000, 20_000
COSTLY_GRADIENT, COSTLY_DRAWS, COSTLY_TUNE = 400_000, 400, 50  # so many operations shorten the first round
COORDINATE_COST = 20  # the operations that NUTS itself spends on each
TRIAL_DRAWS = 100  # a run with fewer is a trial, whose diagnostics mean little
MAX_ROUNDS, MAX_TUNINGS = 5, 4
SETTLED = 1.0  # the mean square of a mode's move, in posterior SDs, below which it is not worth tuning again
ROUND_OF_NEW_PARAMETERIZATION = 3
# Operations in all, or a few minutes. A clock would make the draws depend on the machine.
MAX_WORK = 3e11
USUAL_ACCEPT, FIRST_ACCEPTS = 0.85, {"rough": 0.9, "curved": 0.95}
LATER_ACCEPTS = (0.95, 0.99, 0.995)
MAX_DEPTH = 12
# The auxiliary coordinates' many small errors add up, and cause no divergence. So a lower acceptance rate costs less
# than a shorter step would.
ACCEPT_OF_FEW_STEPS, ACCEPT_WITH_SCORES = 0.6, 0.8
RIDGE_LENGTHS = 4.5  # a trajectory's duration, in the SDs along a ridge
LEAST_SHARE = 0.02  # of the draws within the inequalities, which bounds how many more are taken


@dataclass(frozen=True, slots=True)
class Run:
    """`values` is (parameter, chain, draw), fixed ones too. The statistics are (chain, draw)."""

    values: Floats
    statistics: dict[str, NDArray[Any]]
    modes: int
    has_all_modes: bool  # of those that the search met
    settings: Settings
    auxiliary: Floats  # (chain, draw, coordinate), kept only for a PyMC graph
    integration: Integration

    def followed_by(self, later: "Run") -> "Run":
        """Each chain goes on with the draws of another, made after a warm-up of its own."""
        statistics = {name: np.hstack([earlier, later.statistics[name]]) for name, earlier in self.statistics.items()}
        values, auxiliary = np.dstack([self.values, later.values]), np.hstack([self.auxiliary, later.auxiliary])
        return replace(later, values=values, statistics=statistics, auxiliary=auxiliary)


class _AtModes(NamedTuple):
    adaptation: Adaptation
    difficulty: Difficulty
    has_all_modes: bool


class Sampler:
    """With no sample, it draws from the prior."""

    def __init__(
        self,
        spec: Specification,
        sample: Sample | None,
        parts_near: Callable[[Floats], list[Part]],
        *,
        draws: int | None,
        chains: int,
        seed: int,
        start: Sequence[float] | None = None,
        has_ridge: bool = False,
        cores: int | None = None,
        progress: bool | None = False,
    ) -> None:
        self._spec, self._has_ridge, self._cores, self._progress = spec, has_ridge, cores, progress
        self._sample, self._n = sample, sum(sample.sizes) if sample else 1
        self._class_solutions: Sequence[Floats] = ()  # of a mixture's last search
        self._rng = np.random.default_rng(seed)
        self._settings = Settings(DEFAULT_DRAWS, 150, chains, USUAL_ACCEPT, Trajectory())
        self._fixed_draws = draws
        self._fallback: tuple[Adaptation, Settings] | None = None
        self._earlier: Run | None = None  # the draws that the next round adds to
        self._rounds, self._work = 0, 0.0
        self._feasible_share = 1.0  # of the draws, that satisfy the inequalities
        scaled = scaled_by(spec, sample.scales) if sample else spec
        initial = initial_estimates(scaled)
        self._start = start or start_values(scaled, initial)
        parameterization = (
            parameterization_for(spec, initial, sample) if sample else Parameterization(signable_rows(spec))
        )
        self._parts = parts_near(np.array(self._start))
        self._is_tuned = any(part.is_tuned for part in self._parts)
        if self._is_tuned:
            self._tune(parts_near, parameterization)
        self._budget = budget_for(self._parts)
        self._set_effort()
        self._is_graph = any(part.is_pymc_graph and part.auxiliary for part in self._parts)
        self._samples_scores = any(part.auxiliary for part in self._parts) and not self._is_graph
        self._prepare(parameterization)

    def _set_effort(self) -> None:
        self._is_costly = sum(part.cost + COORDINATE_COST * part.auxiliary for part in self._parts) > COSTLY_GRADIENT
        if self._is_costly and not self._rounds:
            self._settings = replace(self._settings, draws=COSTLY_DRAWS, tune=COSTLY_TUNE)

    def _refine_rules(self, measurement: Measurement) -> Measurement:
        """Take finer rules of integration where the budget allows them. Return the measurement of those in use."""
        refined = measurement.refined(self._budget)
        self._parts = list(refined.parts)
        self._set_effort()
        return refined

    def _has_refined_at(self, adaptation: Adaptation) -> bool:
        """Measure the rules on a normal approximation, which spares a run with rules that are too coarse."""
        target = adaptation.target
        measurement = measured_around(target.density, target.whitenings[0], self._parts)
        if measurement.is_tolerable:
            return False
        refined = self._refine_rules(measurement)
        self._start = target.density.values.run(target.whitenings[0].centre).tolist()
        if refined is measurement:
            measurement.refuse_if_hopeless()
        return refined is not measurement

    def _search(self, parameterization: Parameterization) -> ModeSearch:
        return ModeSearch(self._spec, self._parts, parameterization, self._sample, self._rng, self._class_solutions)

    def _tune(self, parts_near: Callable[[Floats], list[Part]], parameterization: Parameterization) -> None:
        """Make the parts again at the mode. Where they sample, that moves the mode, so this is repeated."""
        search = self._search(parameterization)
        mode = search.optimize(self._start).whitening
        self._class_solutions = search.class_solutions
        for _ in range(MAX_TUNINGS):
            self._start = search.density.values.run(mode.centre).tolist()
            self._parts = parts_near(np.array(self._start))
            if not search.density.auxiliary:
                return
            density = Density(self._spec, self._parts, parameterization)
            optimizer, last = MapOptimizer(density, search.auxiliary, self._n), mode
            mode = optimizer.maximize(last.centre, last.scaling).whitening
            if np.mean(np.linalg.solve(mode.scaling.T, mode.centre - last.centre) ** 2) < SETTLED:
                break
        self._parts = skewed_parts(Target(density, [mode]), self._rng)

    def _at_modes(self, parameterization: Parameterization) -> _AtModes:
        """Search for the modes, and again without the scale parameter of any factor that proves weak."""
        search = self._search(parameterization)
        adaptation, difficulty = adaptation_at_modes(search, self._start, self._has_ridge)
        self._class_solutions = search.class_solutions
        checked = without_weak_factors(self._spec.table, parameterization, adaptation.target.whitenings[0])
        if checked.scale_rows != parameterization.scale_rows:
            return self._at_modes(checked)
        return _AtModes(adaptation, difficulty, search.is_complete)

    def _prepare(self, parameterization: Parameterization) -> None:
        """Whiten at the modes, and choose the trajectory or, for a hard posterior, take warm-up draws."""
        at_modes = self._at_modes(parameterization)
        while (
            has_rules(self._parts)
            and at_modes.difficulty not in FIRST_ACCEPTS
            and self._has_refined_at(at_modes.adaptation)
        ):
            at_modes = self._at_modes(parameterization)
        if at_modes.difficulty not in NEARLY_NORMAL and self._is_tuned and not (self._has_ridge or self._rounds):
            on_logs = self._at_modes(on_log_scales(self._spec, parameterization))
            is_more_normal = on_logs.adaptation.non_normality < 0.75 * at_modes.adaptation.non_normality
            if is_more_normal and on_logs.difficulty not in FIRST_ACCEPTS:
                at_modes = on_logs
        self.adaptation, difficulty, self._has_all_modes = at_modes
        # The Hessian is taken with the auxiliary coordinates held fixed, which hides part of the parameters' spread.
        is_hidden = self._is_graph or (difficulty == "plain" and self._samples_scores)
        if is_hidden and difficulty not in FIRST_ACCEPTS:
            difficulty = "rough"
        if difficulty in FIRST_ACCEPTS:
            self._adapt(difficulty)
        elif self._rounds == 0:
            target = self.adaptation.target
            trajectory = trajectory_for(target, difficulty, self._is_costly, self._rng)
            accept = ACCEPT_OF_FEW_STEPS if target.density.auxiliary and not trajectory.ends_at_a_turn else USUAL_ACCEPT
            self._settings = replace(self._settings, trajectory=trajectory, target_accept=accept)

    def _adapt(self, difficulty: Difficulty) -> None:
        """Estimate the whitening from warm-up draws and, on a ridge, its coordinates."""
        accept = max(self._settings.target_accept, FIRST_ACCEPTS[difficulty])
        self._settings = replace(self._settings, tune=200, target_accept=accept, trajectory=Trajectory())
        if self._samples_scores:
            accept = ACCEPT_WITH_SCORES if difficulty == "rough" and not self._rounds else accept
            self._settings = replace(self._settings, tune=100, target_accept=accept, trajectory=UNTIL_A_TURN)
        pilot = replace(self._settings, draws=max(100, self.adaptation.target.density.size), tune=100)
        self._learn(self._nuts(pilot, "Adapting", whole=True))
        if difficulty != "curved":
            return
        draws = self._settings.draws
        self._settings = replace(self._settings, draws=max(draws, 2 * DEFAULT_DRAWS))
        if self._has_ridge and self._rounds == 0 and (straight := self.adaptation.straightened()):
            self._fallback, self.adaptation = (self.adaptation, self._settings), straight
            # The oscillation across a ridge meets the U-turn criterion, before a trajectory has gone far along it.
            self._settings = replace(
                self._settings, draws=draws, trajectory=Trajectory(duration=RIDGE_LENGTHS * straight.largest_sd)
            )

    def _nuts(self, settings: Settings, label: str, whole: bool) -> Trace:
        target, seed = self.adaptation.target, int(self._rng.integers(2**63))
        trace = run_nuts(target, settings, self.adaptation.starts, seed, self._cores, label, self._progress, whole)
        steps = float(trace.statistics["n_steps"].mean())
        self._work_per_draw = steps * settings.chains * len(target.whitenings) * target.density.cost
        self._work += self._work_per_draw * (settings.draws + settings.tune)
        logging.getLogger(__name__).debug("%s: %s, %.0f steps a draw", label, settings, steps)
        return trace

    def _learn(self, trace: Trace) -> None:
        """Take from draws the share that meets the inequalities, and a better whitening."""
        points, _ = self.adaptation.unwhitened(trace.points, self._rng)
        self._feasible_share = max(float(self.adaptation.is_feasible(points).mean()), LEAST_SHARE)
        self.adaptation = self.adaptation.refined(trace.points)

    def run(self) -> Run:
        """Sample one round, and again with finer rules of integration if its draws show that they are needed."""
        while True:
            run, measurement = self._round()
            if measurement.is_tolerable or self._refine_rules(measurement) is measurement:
                return run
            self._rounds -= 1
            self._start, self._fallback = central_draw(run.values.reshape(len(run.values), -1))[:, 0].tolist(), None
            self._set_effort()
            self._prepare(self.adaptation.target.density.parameterization)

    def _round(self) -> tuple[Run, Measurement]:
        """Draws past an inequality are dropped, so enough more are taken."""
        self._rounds += 1
        adaptation, wanted = self.adaptation, self._fixed_draws or self._settings.draws
        label = "Sampling" if self._rounds == 1 else f"Sampling again, round {self._rounds}"
        whole = self._is_graph or len(adaptation.target.whitenings) > 1
        for _ in range(4):
            draws = math.ceil(wanted * 1.15 / self._feasible_share) if self._feasible_share < 1 else wanted
            self._trace = self._nuts(replace(self._settings, draws=draws), label, whole=whole)
            points, modes = adaptation.unwhitened(self._trace.points, self._rng)
            feasible = adaptation.is_feasible(points)
            kept = int(feasible.sum(axis=1).min())
            if kept >= wanted:
                break
            self._feasible_share = max(kept / draws, LEAST_SHARE)
        if kept < min(wanted, 10):
            raise BayesSEMError(
                "The sampler found almost no values that satisfy the inequalities. Loosen or remove one."
            )
        feasible_first = np.argsort(~feasible, axis=1, kind="stable")
        picks = np.arange(len(feasible))[:, None], feasible_first[:, : min(wanted, kept)]
        points = points[:, :, :wanted] if feasible.all() else points[:, *picks]
        statistics = {name: values[picks] for name, values in self._trace.statistics.items()}
        density = adaptation.target.density
        auxiliary = self._trace.points[picks][..., density.size :]
        values = density.values.run(points)
        measurement = Measurement.at(self._spec.table, self._parts, values)
        run = Run(values, statistics, modes, self._has_all_modes, self._settings, auxiliary, measurement.record())
        self._last, self._earlier = run if self._earlier is None else self._earlier.followed_by(run), None
        return self._last, measurement

    def improve(self, shortfall: float, diverged: bool, stuck: bool) -> bool:
        """Prepare another round, or return False when the bounds allow none that could help.

        `shortfall` is the factor by which there are too few effective draws.
        """
        taken, has_trouble = self._last.values.shape[2], diverged or stuck
        is_costly = self._is_costly or self._samples_scores
        is_near = shortfall < (6 if self._rounds == 1 else 3)
        if is_costly and is_near and self._rounds < MAX_ROUNDS and not (has_trouble or self._fixed_draws):
            more = math.ceil(taken * max(1.3 * shortfall - 1, 0.3))
            self._earlier, self._settings = self._last, replace(self._settings, draws=more)
            return True
        draws = self._fixed_draws or min(int(taken * np.clip(1.5 * shortfall, 1, 5)), MAX_DRAWS)
        could_help = draws >= TRIAL_DRAWS and (has_trouble or (not self._fixed_draws and draws > taken))
        if not could_help or self._rounds == MAX_ROUNDS or self._work + 1.5 * draws * self._work_per_draw > MAX_WORK:
            return False
        if self._fallback:  # the straightening missed part of the ridge
            (self.adaptation, self._settings), self._fallback = self._fallback, None
            return True
        self._settings = self._more_careful(draws, has_trouble, needs_smaller_steps=diverged or shortfall > 2)
        if self._rounds == ROUND_OF_NEW_PARAMETERIZATION and has_trouble:
            self._settings = replace(self._settings, draws=min(draws, 5 * DEFAULT_DRAWS))
            self._prepare(_plainer(self.adaptation.target.density.parameterization))
        else:
            self._learn(self._trace)
        return True

    def _more_careful(self, draws: int, has_trouble: bool, needs_smaller_steps: bool) -> Settings:
        last = self._settings
        trajectory, accept = last.trajectory, last.target_accept
        if trajectory.rotates:
            trajectory, accept = Trajectory() if has_trouble else UNTIL_A_TURN, max(accept, USUAL_ACCEPT)
        if needs_smaller_steps:
            accept = next((higher for higher in LATER_ACCEPTS if higher > last.target_accept), last.target_accept)
        if self._trace.statistics["reached_max_treedepth"].mean() > 0.05:
            trajectory = Trajectory(max_depth=MAX_DEPTH)
        return replace(last, draws=draws, tune=400, target_accept=accept, trajectory=trajectory)


def _plainer(parameterization: Parameterization) -> Parameterization:
    """Drop the scale parameters or, if there are none, the signed SDs."""
    if parameterization.scale_rows:
        return replace(parameterization, scale_rows={})
    return replace(parameterization, signed=frozenset())
