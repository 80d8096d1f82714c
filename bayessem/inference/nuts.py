"""One run of nutpie's NUTS. This is the only file that knows nutpie's undocumented `CompiledPyMCModel`."""

import os
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
import nutpie
from numpy.typing import NDArray
from nutpie.compile_pymc import CompiledPyMCModel
from tqdm import tqdm

from bayessem.inference.kernels.callback import expand_callback
from bayessem.inference.target import Density, Floats, Target

STATISTICS = ("diverging", "energy", "n_steps", "depth", "step_size", "maxdepth_reached")


@dataclass(frozen=True, slots=True)
class Settings:
    draws: int
    tune: int
    chains: int
    target_accept: float
    max_depth: int = 10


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
    progress: str | None,
    whole: bool,
) -> Trace:
    """Start each chain at one of `starts`. Unless `whole`, auxiliary coordinates are not stored."""
    stored = target.dimension if whole else target.density.size
    model = CompiledPyMCModel(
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
    finished = [0]

    def count(chains: Any) -> None:
        finished[0] = sum(chain.finished_draws for chain in chains)

    sampler = nutpie.sample(
        model,
        draws=settings.draws,
        tune=settings.tune,
        chains=settings.chains,
        cores=min(cores or _available_cores(), settings.chains),
        seed=seed,
        target_accept=settings.target_accept,
        maxdepth=settings.max_depth,
        blocking=False,
        return_raw_trace=True,
        progress_bar=False,
        progress_callback=count if progress else None,
    )
    total = settings.chains * (settings.tune + settings.draws)
    # Plain text on standard output shows in any notebook, with no widgets to install.
    stream = sys.stdout if "ipykernel" in sys.modules else sys.stderr
    try:
        with tqdm(
            total=total, desc=progress, unit=" draws", disable=not progress, delay=0.5, leave=False, file=stream
        ) as bar:
            while True:
                try:
                    points, statistics = sampler.wait(timeout=0.1).get_arrow_trace()
                    break
                except TimeoutError:
                    bar.update(finished[0] - bar.n)
    except BaseException:
        sampler.cancel()
        raise
    return Trace(
        np.array([np.asarray(_column(batch, "z").flatten()).reshape(-1, stored)[settings.tune :] for batch in points]),
        {
            name: np.array([np.asarray(_column(batch, name))[settings.tune :] for batch in statistics])
            for name in STATISTICS
        },
    )


def _column(batch: Any, name: str) -> Any:
    import pyarrow

    return pyarrow.array(batch.column(name))


def _available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
