"""Sampling in rounds, each of which learns from the one before."""

import logging
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.data.sample import Sample
from bayessem.errors import BayesSEMError
from bayessem.inference.coordinates import Chart
from bayessem.inference.geometry import axis_aligned, frame_from, probe
from bayessem.inference.likelihoods.choice import parts_of
from bayessem.inference.modes import Search
from bayessem.inference.nuts import Settings, Trace, run_nuts
from bayessem.inference.shear import shears_for
from bayessem.inference.starts import chart_for, sketch_of, start_values
from bayessem.inference.target import Density, Floats, Target
from bayessem.spec.specification import Specification

DEFAULT_DRAWS = 1000
MAX_DRAWS = 20_000
NOTABLE = 0.01  # the share of the draws at which a mode is worth a mention
MAX_ROUNDS = 5
MAX_WORK = (
    3e11  # gradients times their size, in all: a few minutes. A clock would make the draws depend on the machine.
)
NEARLY_NORMAL, CURVED = 1.0, 30.0  # values of the roughness that `probe` measures
TARGET_ACCEPTS = (0.85, 0.9, 0.95, 0.99, 0.995)

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Run:
    """`values` is (row, chain, draw), for every row of the table. The other arrays are (chain, draw)."""

    values: Floats
    statistics: dict[str, NDArray[Any]]
    modes: int


class Sampler:
    def __init__(
        self,
        spec: Specification,
        sample: Sample | None,
        *,
        has_ridge: bool,
        draws: int | None,
        chains: int,
        seed: int,
        cores: int | None = None,
        progress: bool = False,
    ) -> None:
        """With no sample, it draws from the prior."""
        parts, n = (parts_of(spec.table, sample), sum(sample.sizes)) if sample else ([], 1)
        self._spec, self._parts, self._n, self._cores, self._progress = spec, parts, n, cores, progress
        self._rng = np.random.default_rng(seed)
        self._may_grow, self._has_ridge = draws is None, has_ridge
        # Sampled answers make each draw costly, and their scales are left for the sampler to learn.
        default, tune = (
            (DEFAULT_DRAWS // 2, 200) if any(part.statistics.noise for part in parts) else (DEFAULT_DRAWS, 150)
        )
        self._settings = Settings(draws or default, tune, chains, TARGET_ACCEPTS[0])
        self._rounds, self._work, self._share = 0, 0.0, 1.0
        sketch = sketch_of(spec)
        self._start = start_values(spec, sketch)
        self._prepare(chart_for(spec, sketch, sample) if sample else Chart())

    def _prepare(self, chart: Chart) -> None:
        search = Search(self._spec, self._parts, chart, self._n, self._rng)
        frames = [mode.frame for mode in search.modes(self._start, self._has_ridge)]
        self._target, self._modes = Target(search.density, frames), 1
        self._starts, roughness = probe(self._target, search.noise, self._rng)
        unscaled = [row in chart.signed and row not in chart.pivots.values() for row in self._spec.table.independent]
        if len(frames) == 1 and (
            shears := shears_for(frames[0].centre, frames[0].scaling, np.flatnonzero(unscaled).tolist())
        ):
            straight = Target(Density(self._spec, self._parts, chart, search.density.softness.tolist(), shears), frames)
            starts, left = probe(straight, search.noise, self._rng)
            if left < 2 * roughness:  # a shear can also break a tight linear relation
                self._target, self._starts, roughness = straight, starts, left
        _log.debug("%d mode(s), roughness %.2f", len(frames), roughness)
        curved = roughness > (NEARLY_NORMAL / 2 if self._has_ridge else CURVED)
        if curved and not len(search.density.softness):
            self._target = Target(search.density, [axis_aligned(frame) for frame in frames])
            self._starts, _ = probe(self._target, search.noise, self._rng)
            self._settings = replace(
                self._settings, draws=max(self._settings.draws, 2 * DEFAULT_DRAWS * self._may_grow)
            )
        if curved or roughness > NEARLY_NORMAL or (self._margins(self._starts) < 0).any():
            accept = max(self._settings.target_accept, TARGET_ACCEPTS[2 if curved else 1])
            self._settings = replace(self._settings, target_accept=accept, tune=200)
            self._learn(self._nuts(replace(self._settings, draws=max(100, search.density.size), tune=100), "Adapting"))

    def _nuts(self, settings: Settings, label: str) -> Trace:
        seed = int(self._rng.integers(2**63))
        whole = label == "Adapting" or len(self._target.frames) > 1
        trace = run_nuts(
            self._target, settings, self._starts, seed, self._cores, label if self._progress else None, whole
        )
        self._work_per_draw = (
            float(trace.statistics["n_steps"].mean())
            * settings.chains
            * self._target.density.cost
            * len(self._target.frames)
        )
        self._work += self._work_per_draw * (settings.draws + settings.tune)
        _log.debug("%s: %s, %.0f steps a draw", label, settings, trace.statistics["n_steps"].mean())
        return trace

    def _margins(self, z: Floats) -> Floats:
        density = self._target.density
        return density.margins.run(self._target.frames[0].at(z[..., : density.size]).T)

    def _learn(self, trace: Trace) -> None:
        """Take the frames, the starts and the share of draws within the inequalities from a run."""
        target, size = self._target, self._target.density.size
        points = trace.points.reshape(-1, trace.points.shape[-1])
        self._share = max(float(self._inside(self._placed(trace.points)).mean()), 0.02)
        if points.shape[1] == target.dimension:
            points = points[:: max(len(points) // max(1000, 6 * size), 1)]
            inner = frame_from(points[:, :size], target.evaluate(points)[1][:, :size])
            self._target = Target(target.density, [frame.refined(inner) for frame in target.frames])
            self._starts = points.copy()
            self._starts[:, :size] = np.linalg.solve(inner.scaling.T, (points[:, :size] - inner.centre).T).T

    def _placed(self, points: Floats) -> Floats:
        """Return the chart's coordinates, (coordinate, chain, draw), choosing a mode for each draw."""
        target = self._target
        z = points.reshape(-1, points.shape[-1])
        placed = np.array([frame.at(z[:, : target.density.size]) for frame in target.frames])
        if len(placed) > 1:
            weights = np.array([Target(target.density, [f]).evaluate(z)[0] + f.log_volume for f in target.frames])
            chosen = np.argmax(weights + self._rng.gumbel(size=weights.shape), axis=0)
            placed, self._modes = placed[chosen, np.arange(len(z))], int((np.bincount(chosen) > NOTABLE * len(z)).sum())
        return np.ascontiguousarray(placed.reshape(*points.shape[:2], -1).transpose(2, 0, 1))

    def _inside(self, placed: Floats) -> NDArray[np.bool_]:
        return (self._target.density.margins.run(placed) >= 0).all(axis=0)

    def run(self) -> Run:
        self._rounds += 1
        density, wanted = self._target.density, self._settings.draws
        label = "Sampling" if self._rounds == 1 else f"Sampling again, round {self._rounds}"
        for _ in range(4):
            spare = 1.15 / self._share if len(density.softness) and self._share < 1 else 1.0
            self._trace = self._nuts(replace(self._settings, draws=int(np.ceil(wanted * spare))), label)
            placed = self._placed(self._trace.points)
            inside = self._inside(placed)
            if (kept := int(inside.sum(axis=1).min())) >= wanted:
                break
            self._share = max(kept / inside.shape[1], 0.02)
        if kept < min(wanted, 10):
            raise BayesSEMError(
                "The sampler found almost no values that satisfy the inequalities. Loosen or remove one."
            )
        picks = np.arange(len(inside))[:, None], np.argsort(~inside, axis=1, kind="stable")[:, : min(wanted, kept)]
        placed = placed[:, *picks] if not inside.all() else placed[:, :, :wanted]
        statistics = {name: values[picks] for name, values in self._trace.statistics.items()}
        return Run(density.values.run(placed), statistics, self._modes)

    def improve(self, shortfall: float, diverged: bool, stuck: bool) -> bool:
        """Prepare another round, or return False when the bounds allow none that could help.

        `shortfall` is the factor by which the effective sample size is too small.
        """
        settings = self._settings
        draws = (
            min(int(settings.draws * np.clip(1.5 * shortfall, 1, 5)), MAX_DRAWS) if self._may_grow else settings.draws
        )
        useful = diverged or stuck or draws > settings.draws
        if not useful or self._rounds == MAX_ROUNDS or self._work + 1.5 * draws * self._work_per_draw > MAX_WORK:
            return False
        higher = [accept for accept in TARGET_ACCEPTS if accept > settings.target_accept + 0.06 * (self._rounds == 1)]
        accept = (higher or TARGET_ACCEPTS[-2:])[0] if diverged or shortfall > 2 else settings.target_accept
        deep = self._trace.statistics["maxdepth_reached"].mean() > 0.05
        self._settings = Settings(
            draws, 400, settings.chains, accept, settings.max_depth + 2 * deep * (settings.max_depth < 12)
        )
        chart = self._target.density.chart
        if self._rounds == 3 and (diverged or stuck):
            self._settings = replace(self._settings, draws=min(draws, 5 * DEFAULT_DRAWS) if self._may_grow else draws)
            self._prepare(replace(chart, pivots={}) if chart.pivots else replace(chart, signed=frozenset()))
        else:
            self._learn(self._trace)
        return True
