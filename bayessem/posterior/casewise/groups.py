"""The groups of a DataTree that grow with the cases."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import xarray as xr

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout, draw_batches, layouts_of, spread_evenly
from bayessem.likelihoods.projection import products_filled, projection_of
from bayessem.likelihoods.units import joined_labels
from bayessem.posterior.datatree import SAMPLE, by_draw
from bayessem.posterior.draws import MAX_STORED, Posterior
from bayessem.spec.building.products import conditioned

_TERMS_AT_ONCE = 10_000_000
_REPLICATES_IN_ALL = 20_000_000  # simulated values, above which the draws are thinned
_FEWEST_DRAWS = 400


def terms_in_pieces(posterior: Posterior, likelihood: Likelihood, purpose: str) -> Iterator[Floats]:
    """Yield the (draw, case or cluster) log-likelihoods for one run of cases after another, given any products."""
    table, step = likelihood.table, max(_TERMS_AT_ONCE // posterior.values[0].size, 1)
    groups = products_filled(table, likelihood.data.with_rows(purpose)).cases
    for layout, cases in zip(layouts_of(conditioned(table)), groups, strict=True):
        for first in range(0, cases.codes.max() + 1, step):
            yield likelihood.casewise(layout, cases.subset(np.arange(first, first + step)), posterior.flat)


def _refuse_too_many(count: int, purpose: str) -> None:
    if count > MAX_STORED:
        raise BayesSEMError(
            f"The {purpose} group would hold {count:,} numbers, over the limit of {MAX_STORED:,}. Fit with fewer draws."
        )


@single_threaded_blas()
def log_likelihood_group(posterior: Posterior, likelihood: Likelihood) -> xr.Dataset:
    """One term for each case or cluster, with the latent variables integrated out."""
    purpose = "The log_likelihood group"
    likelihood.require(purpose, "casewise")
    if posterior.unadjusted is not None:
        raise BayesSEMError(
            f"{purpose} is not supported with a survey's sampling_weights or cluster, as ArviZ would take the rescaled "
            "draws for an ordinary posterior. Use fit.loo() or compare()."
        )
    likelihood.data.with_rows(purpose)
    dim, labels = likelihood.units.dimension, likelihood.units.labels.to_numpy()
    _refuse_too_many(len(labels) * posterior.values[0].size, "log_likelihood")
    terms, done = np.empty((posterior.values[0].size, len(labels))), 0
    for piece in terms_in_pieces(posterior, likelihood, purpose):
        terms[:, done : (done := done + piece.shape[1])] = piece
    return by_draw({"observed": ((dim,), terms.reshape(*posterior.values.shape[1:], -1))}, {dim: labels})


def _column(name: str, layout: Layout, cases: Cases) -> Floats:
    column = np.full(cases.n, np.nan)
    if name in layout.names:
        rows = cases.at_level(next(block.level for block in layout.blocks if name in block.observed)).first_rows
        column[rows] = cases.take([name])[rows, 0]
    return column


def _outcomes(likelihood: Likelihood) -> Iterator[tuple[str, str, Any, Floats]]:
    """Yield each outcome's column, its name in a DataTree, the rows in which it is observed, and its values there.

    A variable of level 2 alone has one value in each cluster, which stands in the cluster's first row.
    """
    groups = likelihood.data.with_rows("A predictive group").cases
    layouts = layouts_of(conditioned(likelihood.table))
    for name in dict.fromkeys(name for layout in layouts for name in layout.names):
        pairs = zip(layouts, groups, strict=True)
        values = np.concatenate([_column(name, layout, cases) for layout, cases in pairs])
        rows = np.flatnonzero(~np.isnan(values))
        is_taken = name in (*SAMPLE, "row", "cluster", "observed")
        yield (
            name,
            name.replace("/", "_") + "_" * is_taken,
            rows if len(rows) < len(values) else slice(None),
            values[rows],
        )


@single_threaded_blas()
def predictive_groups(
    posterior: Posterior, likelihood: Likelihood, rng: np.random.Generator, every_draw: bool = True
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return replicates and the data, with a variable for each outcome's observed values. Answers count from 0.

    Unless `every_draw`, large data are replicated at only some draws, which keep their labels.
    """
    likelihood.require("A predictive group", "simulate")
    outcomes, groups = list(_outcomes(likelihood)), likelihood.data.cases
    projection, labels = (
        projection_of(likelihood.table, likelihood.data),
        joined_labels([cases.index for cases in groups]).to_numpy(),
    )
    size, (chains, length) = len(labels) * len(outcomes), posterior.values.shape[1:]
    wanted = length if every_draw else max(max(_REPLICATES_IN_ALL // size, _FEWEST_DRAWS) // chains, 1)
    kept = spread_evenly(np.arange(length), wanted)
    posterior = Posterior(posterior.spec, posterior.values[..., kept], {})
    _refuse_too_many(size * posterior.values[0].size, "predictive")
    made = {name: np.empty((posterior.values[0].size, len(labels))) for name, *_ in outcomes}
    first = 0
    for layout, cases in zip(layouts_of(projection.table), groups, strict=True):
        done, rows = 0, slice(first, first := first + cases.n)
        for values in draw_batches(projection.extended(posterior.flat), cases.values.size):
            columns, draws = (
                likelihood.simulate(layout, cases, values, rng),
                slice(done, done := done + values.shape[1]),
            )
            for name in made.keys() & layout.names:
                made[name][draws, rows] = columns[name]
    coords = {f"{key}_row": labels[rows] for _, key, rows, _ in outcomes}
    shape = *posterior.values.shape[1:], -1
    drawn = {key: ((f"{key}_row",), made.pop(name)[:, rows].reshape(shape)) for name, key, rows, _ in outcomes}
    observed = xr.Dataset({key: (f"{key}_row", values) for _, key, _, values in outcomes}, coords)
    return by_draw(drawn, coords).assign_coords(draw=kept), observed


def with_terms_by_outcome(group: xr.Dataset, likelihood: Likelihood) -> xr.Dataset:
    """Add, for each observed value, the log-likelihood of its whole case or cluster.

    `az.loo_pit` looks for these under each outcome's name, and `az.loo` takes only a group with a single variable. So
    they go into that group as coordinates.
    """
    groups, terms = likelihood.data.cases, group["observed"].to_numpy()
    offsets = np.cumsum([0, *(cases.codes.max() + 1 for cases in groups)])
    units = np.concatenate([cases.codes + offset for cases, offset in zip(groups, offsets, strict=False)])
    by_row = terms if groups[0].clusters is None else terms[..., units]
    labels = joined_labels([cases.index for cases in groups]).to_numpy()
    coords: dict[str, Any] = {}
    for _, key, rows, _ in _outcomes(likelihood):
        coords |= {key: ((*SAMPLE, f"{key}_row"), by_row[..., rows]), f"{key}_row": labels[rows]}
    return group.assign_coords(coords)
