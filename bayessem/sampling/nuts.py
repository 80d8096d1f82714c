"""One run of nutpie's No-U-Turn sampler (Hoffman and Gelman 2014).

This is the only file that knows nutpie's undocumented `CompiledPyMCModel`.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
import pyarrow
from loky import cpu_count
from numpy.typing import NDArray
from nutpie.compile_pymc import CompiledPyMCModel

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.kernels.callback import expand_callback
from bayessem.sampling.target import Density, Target
from bayessem.sampling.watch import OutOfTimeError, Watch

# From nutpie's names to those of ArviZ's schema.
STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "n_steps": "n_steps",
    "depth": "tree_depth",
    "step_size": "step_size",
    "mean_tree_accept": "acceptance_rate",
    "maxdepth_reached": "reached_max_treedepth",
}
LEAST_DEPTH, USUAL_DEPTH = 6, 10  # of a tree that should end at a U-turn
FEWEST_DRAWS = 10  # in a chain, below which ArviZ's diagnostics mean nothing


@dataclass(frozen=True, slots=True)
class Trajectory:
    """The integrator, and when a trajectory ends. None of this changes the posterior.

    If it `rotates`, the integrator solves a standard normal's dynamics exactly (split HMC, Shahbaba et al. 2014), so
    only the departure from that normal limits the step size. A `duration` is a fixed integration time, in place of the
    U-turn criterion.
    """

    rotates: bool = False
    max_step: float = math.pi
    max_depth: int = USUAL_DEPTH
    duration: float | None = None
    kicks: bool = True  # whether the departure from the normal bends the path, or only decides its acceptance

    @property
    def ends_at_a_turn(self) -> bool:
        """Whether only a U-turn should end a trajectory, so that reaching `max_depth` is worth reporting."""
        return self.duration is None and self.max_depth >= LEAST_DEPTH

    @property
    def options(self) -> dict[str, Any]:
        """The same in nutpie's words."""
        options = {"exact_normal_trajectory": self.rotates, "max_step_size": self.max_step, "maxdepth": self.max_depth}
        if self.duration is not None:
            options |= {"target_integration_time": self.duration, "check_turning": False}
        return options


@dataclass(frozen=True, slots=True)
class Settings:
    draws: int
    tune: int
    chains: int
    target_accept: float
    trajectory: Trajectory


@dataclass(frozen=True, slots=True)
class Trace:
    """Each array starts with (chain, draw)."""

    points: Floats
    statistics: dict[str, NDArray[Any]]


def run_nuts(
    target: Target[Density],
    settings: Settings,
    starts: Floats,
    seed: int,
    cores: int | None,
    label: str,
    watch: Watch,
    whole: bool,
) -> Trace:
    """Start each chain at one of `starts`. Unless `whole`, auxiliary coordinates are not stored.

    At the time limit the trace holds what there is, which may be fewer chains as well as fewer draws.
    """
    if watch.is_over:
        raise OutOfTimeError
    stored, finished = target.dimension if whole else target.density.size, 0

    def count(chains: Any) -> None:
        nonlocal finished
        so_far = sum(chain.finished_draws for chain in chains)
        watch.advance(so_far - finished)
        finished = so_far

    with watch.stage(label, "draws", settings.chains * (settings.tune + settings.draws)):
        sampler = nutpie.sample(
            _model(target, starts, stored, settings.trajectory.kicks),
            draws=settings.draws,
            tune=settings.tune,
            chains=settings.chains,
            cores=min(cores or cpu_count(), settings.chains),
            seed=seed,
            target_accept=settings.target_accept,
            blocking=False,
            return_raw_trace=True,
            progress_bar=False,
            progress_callback=count if watch.is_shown else None,
            **settings.trajectory.options,
        )
        positions, diagnostics = _wait(sampler, watch).get_arrow_trace()
    chains, draws = _most_draws([len(pyarrow.array(chain.column("z"))) - settings.tune for chain in positions])

    def after_tuning(batches: Any, name: str) -> list[Any]:
        return [pyarrow.array(batches[chain].column(name))[settings.tune :][:draws] for chain in chains]

    statistics = {
        in_arviz: np.array([np.asarray(column) for column in after_tuning(diagnostics, in_nutpie)])
        for in_nutpie, in_arviz in STATISTICS.items()
    }
    statistics["reached_max_treedepth"] &= settings.trajectory.ends_at_a_turn
    z = np.array([np.asarray(column.flatten()).reshape(-1, stored) for column in after_tuning(positions, "z")])
    return Trace(z, statistics)


def _most_draws(lengths: list[int]) -> tuple[list[int], int]:
    """Return the chains to keep, and the length to cut them to, which leave the most draws."""
    long_enough = [length for length in lengths if length >= FEWEST_DRAWS]
    if not long_enough:
        raise OutOfTimeError
    draws = max(long_enough, key=lambda length: length * sum(other >= length for other in lengths))
    return [chain for chain, length in enumerate(lengths) if length >= draws], draws


def _model(target: Target[Density], starts: Floats, stored: int, kicks: bool) -> Any:
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=target.density.callback,
        compiled_expand_func=expand_callback(),
        initial_point_func=lambda seed: starts[np.random.default_rng(seed).integers(len(starts))].copy(),
        shared_data={},
        shared_var_keys={},
        user_data=target.header if kicks else target.header_without_kicks,
        n_expanded=stored,
        shape_info=(["z"], [slice(0, stored)], [(stored,)]),
        logp_func=target,  # keeps the arrays behind the header alive
        expand_func=None,
        _n_dim=target.dimension,
        _shapes={"z": (stored,)},
        _coords={},
    )


def _wait(sampler: Any, watch: Watch) -> Any:
    try:
        while True:
            try:
                return sampler.wait(timeout=0.1)
            except TimeoutError:
                if watch.is_over:
                    return sampler.abort()
            except RuntimeError as error:
                if "initialization points failed" not in str(error):
                    raise
                raise BayesSEMError(
                    "The sampler could not start, as the posterior has no finite density and slope around the best "
                    "values found. Look for a variance near 0 or a class with no cases, and simplify the model."
                ) from error
    except BaseException:
        sampler.cancel()
        raise
