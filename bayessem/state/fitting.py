"""Sampling on until the draws converge."""

import logging
import secrets
import zlib
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from typing import Any, Final

import xarray as xr

from bayessem.common.errors import BayesSEMError, whole_number
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.survey.design import Survey
from bayessem.posterior.datatree import has_loadings_of, latent_flags, read_tree, sampling_of
from bayessem.posterior.draws import MAX_STORED, Convergence, Posterior, Sampling
from bayessem.posterior.relabelling import relabelled
from bayessem.posterior.rotation.draws import rotated
from bayessem.sampling.orientation import orientation_of
from bayessem.sampling.sampler import Run, Sampler
from bayessem.sampling.sandwich import with_sandwich
from bayessem.spec.building.products import refuse_unsupported_products
from bayessem.spec.priors.echelon import in_echelon_form
from bayessem.spec.specification import Specification
from bayessem.state.record import ModelRecord

STUCK_R_HAT = 1.1


def sample_posterior(
    record: ModelRecord,
    draws: int | None = None,
    chains: int = 4,
    seed: int | None = None,
    cores: int | None = None,
    progress: bool | None = False,
    engine: str = "kernel",
    pymc_model: Any = None,
    diagnosed: bool = True,
) -> tuple[Posterior, int]:
    """Return the first round that converges, or else the best, and the seed. Unless `diagnosed`, sample one round."""
    spec, likelihood = record.unrotated.spec, record.unrotated.likelihood
    if engine not in ("kernel", "pymc"):
        raise BayesSEMError(f"engine must be 'kernel' or 'pymc', not {engine!r}.")
    draws = None if draws is None else whole_number("draws", draws, 10)
    cores = None if cores is None else whole_number("cores", cores, 1)
    chains = whole_number("chains", chains, 1)
    seed = secrets.randbits(32) if seed is None else whole_number("seed", seed, 0)
    refuse_unsupported_products(spec.table)
    if not spec.table.independent:
        raise BayesSEMError("Every parameter is fixed, so there is nothing to fit. Free one, or use loglik({}).")
    if (draws or 1000) * chains * len(spec.table.parameters) > MAX_STORED:
        raise BayesSEMError(
            f"These draws would hold over {MAX_STORED:,} numbers, the limit. Ask for fewer draws or chains."
        )
    if pymc_model is not None and likelihood.survey:
        raise BayesSEMError(
            "pymc_model= is not supported with a survey's sampling_weights or cluster, as the intervals of what was "
            "added could not be corrected. Fit the model as it is written, or sample yours with PyMC."
        )
    if pymc_model is not None and record.table.rotations:
        raise BayesSEMError(
            "pymc_model= is not supported with efa() blocks, as what was added could not be rotated with the factors. "
            "Fit the model as it is written, or sample yours with PyMC."
        )
    with single_threaded_blas():
        orientation, graph = orientation_of(spec, likelihood, always=pymc_model is not None), None
        if pymc_model is not None or engine == "pymc" or not likelihood.gives("kernel_parts"):
            from bayessem.sampling.pymc_graph import GraphDensity

            graph = GraphDensity(spec, record.to_pymc, pymc_model)
            orientation = graph.oriented(orientation)
        sampler = Sampler(
            orientation.restricted(spec),
            likelihood.data,
            graph.parts if graph else likelihood.kernel_parts,
            start=orientation.start,
            has_ridge=_has_ridge(record),
            draws=draws,
            chains=chains,
            seed=seed,
            cores=cores,
            progress=progress,
        )

        def posterior_of(run: Run) -> Posterior:
            values, turned, _ = relabelled(orientation.restricted(spec), run.values)
            others = graph.other_variables(values, run.auxiliary) if graph and pymc_model is not None else {}
            sampled = graph.sampled if graph else [likelihood.auxiliary] * (not likelihood.has_marginal_kernel)
            sampling = replace(_record(run), engine="pymc" if graph else "kernel", **latent_flags(sampled))
            posterior = Posterior(spec, values, {**run.statistics, "relabelled": turned}, run.modes, sampling, others)
            return with_rotation(record, _adjusted(record.unrotated, posterior, orientation.restricted(spec), cores))

        if not diagnosed:
            return posterior_of(sampler.run()), seed
        return _best_round(sampler, posterior_of, lambda state: state.converged), seed


def _adjusted(record: ModelRecord, posterior: Posterior, oriented: Specification, cores: int | None = 1) -> Posterior:
    """Give a survey's draws the centre and the spread that its design implies. The record is unrotated."""
    survey = record.likelihood.survey
    if not survey:
        return posterior
    with single_threaded_blas():
        source = posterior
        if (scale := survey.weight_scale(posterior.flat)) > 1:  # no linear move would take the skew out of these draws
            survey = survey.with_weights_times(scale)
            source = _sampled_again(record, survey, posterior, cores)
        values = with_sandwich(oriented, survey, source.values, source.modes)
    values = relabelled(oriented, values, like=posterior.values).values
    return replace(source, values=values, unadjusted=posterior.values[:, :, : values.shape[2]])


def _sampled_again(record: ModelRecord, survey: Survey, like: Posterior, cores: int | None) -> Posterior:
    """Return as many draws with other weights. Their seed comes from the draws, so `attach()` repeats `fit()`."""
    orientation, (chains, draws) = orientation_of(record.spec, record.likelihood), like.values.shape[1:]
    spec = orientation.restricted(record.spec)
    sampler = Sampler(
        spec,
        survey.data,
        survey.likelihood.kernel_parts,
        start=orientation.start,
        has_ridge=_has_ridge(record),
        draws=draws,
        chains=chains,
        seed=zlib.crc32(like.flat[:, 0].astype("float32").tobytes()),
        cores=cores,
    )

    def posterior_of(run: Run) -> Posterior:
        values, turned, _ = relabelled(spec, run.values, like=like.values)
        return replace(like, values=values, statistics={**run.statistics, "relabelled": turned}, modes=run.modes)

    return _best_round(sampler, posterior_of, lambda state: state.converged)


def _has_ridge(record: ModelRecord) -> bool:
    return record.has_ridge and not record.table.small_rows  # their priors leave a round posterior


def with_rotation(record: ModelRecord, posterior: Posterior) -> Posterior:
    """Return draws in echelon form in the record's rotation."""
    if not record.table.rotations:
        return posterior
    values, unadjusted = rotated(record.spec, record.likelihood.data, posterior.values), posterior.unadjusted
    unadjusted = None if unadjusted is None else rotated(record.spec, record.likelihood.data, unadjusted, values)
    return replace(posterior, spec=record.spec, values=values, unadjusted=unadjusted)


def unrotated(record: ModelRecord, posterior: Posterior) -> Posterior:
    """Return rotated draws in echelon form."""
    spec = record.unrotated.spec
    values, unadjusted = (
        None if own is None else in_echelon_form(record.table, spec.pilot, own)
        for own in (posterior.values, posterior.unadjusted)
    )
    assert values is not None
    return replace(posterior, spec=spec, values=values, unadjusted=unadjusted)


def sample_prior(record: ModelRecord, like: Posterior, seed: int, diagnosed: bool = True) -> Posterior:
    """Return draws of the prior as it stands once constraints and positive definiteness have cut it."""
    if record.table.rotations:
        found = sample_prior(own := record.unrotated, replace(like, spec=own.spec), seed, diagnosed).fewer(2000)
        return replace(found, spec=record.spec, values=rotated(record.spec, own.likelihood.data, found.values))
    spec, (chains, draws) = orientation_of(like.spec, record.likelihood).restricted(like.spec), like.values.shape[1:]
    with single_threaded_blas():
        sampler = Sampler(spec, None, lambda _: [], draws=min(max(draws, 500), 2000), chains=chains, seed=seed)

        def prior_of(run: Run) -> Posterior:
            return Posterior(spec, relabelled(spec, run.values, like=like.values).values, run.statistics)

        # A prior diverges where it ends, at matrices that are not definite. No smaller step would mend that.
        return (
            _best_round(sampler, prior_of, lambda state: state.shortfall <= 1) if diagnosed else prior_of(sampler.run())
        )


def _best_round(
    sampler: Sampler, posterior_of: Callable[[Run], Posterior], is_enough: Callable[[Convergence], bool]
) -> Posterior:
    def numbered(posterior: Posterior) -> Posterior:
        """A copy computes its diagnostics anew, so a round is numbered before they are first asked for."""
        return replace(posterior, sampler=posterior.sampler and replace(posterior.sampler, rounds=number))

    best: Posterior | None = None
    number = 0
    while True:
        number += 1
        last = numbered(posterior_of(sampler.run()))
        state = last.convergence
        if best is None or state.badness < best.convergence.badness:
            best = last
        logging.getLogger(__name__).debug("%s", state)
        if is_enough(state) or not sampler.improve(state.shortfall, state.diverged, state.r_hat > STUCK_R_HAT):
            return last if best is last else numbered(best)


def _record(run: Run) -> Sampling:
    used = run.settings
    algorithm: Final = "NUTS" if used.trajectory.duration is None else "fixed-time"
    depth = None if used.trajectory.ends_at_a_turn or used.trajectory.duration else used.trajectory.max_depth
    software = f"bayessem {version('bayessem')} and nutpie {version('nutpie')}"
    return Sampling(
        "nutpie",
        algorithm,
        used.tune,
        used.target_accept,
        max_depth=depth,
        software=software,
        modes_left_out=not run.has_all_modes,
    )


def attached(record: ModelRecord, idata: xr.DataTree) -> Posterior:
    """Return the posterior that draws of `to_pymc()` make."""
    spec = record.spec
    if record.table.rotations and has_loadings_of(record.unrotated.table, idata):
        return with_rotation(record, attached(record.unrotated, idata))
    values, statistics = read_tree(spec.table, idata, unadjusted=True)
    if record.table.rotations:  # as from fit.idata
        posterior = unrotated(record, Posterior(spec, values, statistics, sampler=sampling_of(idata)))
        return with_rotation(record, _adjusted(record.unrotated, posterior, posterior.spec))
    orientation = orientation_of(spec, record.likelihood)
    for side, margins in zip(orientation.sides, orientation.margins(values), strict=True):
        if margins.min() < -0.05:  # to_pymc() lets a draw stray a little
            raise BayesSEMError(
                f"In some draws {spec.table.parameters[next(iter(side))].lhs} is turned round, and a prior or an "
                "inequality that favours one sign forbids turning it back. Sample this model's to_pymc(), or use fit()."
            )
    values, turned, _ = relabelled(orientation.restricted(spec), values)
    posterior = Posterior(spec, values, statistics | {"relabelled": turned}, sampler=sampling_of(idata))
    return _adjusted(record, posterior, orientation.restricted(spec))
