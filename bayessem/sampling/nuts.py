"""One run of nutpie's No-U-Turn sampler (Hoffman and Gelman 2014).

This is the only file that knows nutpie's undocumented `CompiledPyMCModel`.
"""

import math
from collections.abc import Callable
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
from bayessem.common.progress import progress_bar
from bayessem.kernels.callback import expand_callback
from bayessem.sampling.target import Density, Target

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
USUAL_DEPTH = 10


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

    @property
    def ends_at_a_turn(self) -> bool:
        """Whether only a U-turn should end a trajectory, so that reaching `max_depth` is worth reporting."""
        return self.duration is None and self.max_depth >= USUAL_DEPTH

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
    progress: bool | None,
    whole: bool,
) -> Trace:
    """Start each chain at one of `starts`. Unless `whole`, auxiliary coordinates are not stored."""
    stored, finished = target.dimension if whole else target.density.size, 0
    bar = progress_bar(label, "draws", settings.chains * (settings.tune + settings.draws), progress)

    def count(chains: Any) -> None:
        nonlocal finished
        finished = sum(chain.finished_draws for chain in chains)

    sampler = nutpie.sample(
        _model(target, starts, stored),
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=min(cores or cpu_count(), settings.chains),
        seed=seed,
        target_accept=settings.target_accept,
        blocking=False,
        return_raw_trace=True,
        progress_bar=False,
        progress_callback=None if bar.disable else count,
        **settings.trajectory.options,
    )
    with bar:
        positions, diagnostics = _wait(sampler, lambda: bar.update(finished - bar.n)).get_arrow_trace()

    def after_tuning(chain: Any, name: str) -> Any:
        return pyarrow.array(chain.column(name))[settings.tune :]

    statistics = {
        in_arviz: np.array([np.asarray(after_tuning(chain, in_nutpie)) for chain in diagnostics])
        for in_nutpie, in_arviz in STATISTICS.items()
    }
    statistics["reached_max_treedepth"] &= settings.trajectory.ends_at_a_turn
    z = np.array([np.asarray(after_tuning(chain, "z").flatten()).reshape(-1, stored) for chain in positions])
    return Trace(z, statistics)


def _model(target: Target[Density], starts: Floats, stored: int) -> Any:
    return CompiledPyMCModel(
        dims={},
        compiled_logp_func=target.density.callback,
        compiled_expand_func=expand_callback(),
        initial_point_func=lambda seed: starts[np.random.default_rng(seed).integers(len(starts))].copy(),
        shared_data={},
        shared_var_keys={},
        user_data=target.header,
        n_expanded=stored,
        shape_info=(["z"], [slice(0, stored)], [(stored,)]),
        logp_func=target,  # keeps the arrays behind the header alive
        expand_func=None,
        _n_dim=target.dimension,
        _shapes={"z": (stored,)},
        _coords={},
    )


def _wait(sampler: Any, meanwhile: Callable[[], object]) -> Any:
    try:
        while True:
            try:
                return sampler.wait(timeout=0.1)
            except TimeoutError:
                meanwhile()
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
