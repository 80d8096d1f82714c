"""The groups of a DataTree that grow with the cases."""

from collections.abc import Iterator
from typing import Any, NamedTuple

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
        for units in cases.runs(step):
            yield likelihood.casewise(layout, cases.subset(units), posterior.flat)


def _refuse_too_many(count: int, purpose: str) -> None:
    if count > MAX_STORED:
        raise BayesSEMError(
            f"The {purpose} group would hold {count:,} numbers, over the limit of {MAX_STORED:,}. Fit with fewer draws."
        )


@single_threaded_blas()
def log_likelihood_group(posterior: Posterior, likelihood: Likelihood) -> xr.Dataset:
    """One term for each case or cluster, with the latent variables integrated out."""
    purpose = "The log_likelihood group"
    likelihood.data.with_rows(purpose)
    dimension, labels = likelihood.units.dimension, likelihood.units.labels.to_numpy()
    _refuse_too_many(len(labels) * posterior.values[0].size, "log_likelihood")
    terms, start = np.empty((posterior.values[0].size, len(labels))), 0
    for piece in terms_in_pieces(posterior, likelihood, purpose):
        terms[:, start : start + piece.shape[1]] = piece
        start += piece.shape[1]
    return by_draw({"observed": ((dimension,), terms.reshape(*posterior.values.shape[1:], -1))}, {dimension: labels})


class _Observed(NamedTuple):
    """An outcome's observed values. A variable of a higher level has one for each cluster, in its first row."""

    column: str
    key: str  # its name in a DataTree
    rows: Any  # among those of all groups
    values: Floats

    @property
    def dimension(self) -> str:
        return f"{self.key}_row"


def _column(name: str, layout: Layout, cases: Cases) -> Floats:
    column = np.full(cases.n, np.nan)
    if name in layout.names:
        rows = cases.at_level(next(block.level for block in layout.blocks if name in block.observed)).first_rows
        column[rows] = cases.take([name])[rows, 0]
    return column


def _observed_outcomes(likelihood: Likelihood) -> Iterator[_Observed]:
    layouts = layouts_of(conditioned(likelihood.table))
    groups = list(zip(layouts, likelihood.data.with_rows("A predictive group").cases, strict=True))
    for name in dict.fromkeys(name for layout in layouts for name in layout.names):
        values = np.concatenate([_column(name, layout, cases) for layout, cases in groups])
        rows, key = np.flatnonzero(~np.isnan(values)), name.replace("/", "_")
        if name in (*SAMPLE, "row", "cluster", "observed"):
            key += "_"
        yield _Observed(name, key, rows if len(rows) < len(values) else slice(None), values[rows])


def _row_labels(likelihood: Likelihood) -> Any:
    return joined_labels([cases.index for cases in likelihood.data.cases]).to_numpy()


@single_threaded_blas()
def predictive_groups(
    posterior: Posterior, likelihood: Likelihood, rng: np.random.Generator, every_draw: bool = True
) -> tuple[xr.Dataset, xr.Dataset]:
    """Return replicates and the data, with a variable for each outcome's observed values. Answers count from 0.

    Unless `every_draw`, large data are replicated at only some draws, which keep their labels.
    """
    outcomes, labels = list(_observed_outcomes(likelihood)), _row_labels(likelihood)
    size, (chains, length) = len(labels) * len(outcomes), posterior.values.shape[1:]
    wanted = length if every_draw else max(max(_REPLICATES_IN_ALL // size, _FEWEST_DRAWS) // chains, 1)
    kept = spread_evenly(np.arange(length), wanted)
    _refuse_too_many(size * chains * len(kept), "predictive")
    values = posterior.values[..., kept].reshape(len(posterior.values), -1)
    replicates = _replicates(likelihood, [outcome.column for outcome in outcomes], values, rng)
    coords, drawn, observed = {}, {}, {}
    for outcome in outcomes:
        coords[outcome.dimension] = labels[outcome.rows]
        by_chain = replicates.pop(outcome.column)[:, outcome.rows].reshape(chains, len(kept), -1)
        drawn[outcome.key] = (outcome.dimension,), by_chain
        observed[outcome.key] = outcome.dimension, outcome.values
    return by_draw(drawn, coords).assign_coords(draw=kept), xr.Dataset(observed, coords)


def _replicates(
    likelihood: Likelihood, names: list[str], values: Floats, rng: np.random.Generator
) -> dict[str, Floats]:
    """Return each outcome as (draw, row of all groups)."""
    projection, groups = projection_of(likelihood.table, likelihood.data), likelihood.data.cases
    replicates = {name: np.empty((values.shape[1], sum(cases.n for cases in groups))) for name in names}
    first_row = 0
    for layout, cases in zip(layouts_of(projection.table), groups, strict=True):
        first_draw = 0
        for batch in draw_batches(projection.extended(values), cases.values.size):
            columns = likelihood.simulate(layout, cases, batch, rng)
            cells = slice(first_draw, first_draw + batch.shape[1]), slice(first_row, first_row + cases.n)
            for name in replicates.keys() & layout.names:
                replicates[name][cells] = columns[name]
            first_draw += batch.shape[1]
        first_row += cases.n
    return replicates


def with_terms_by_outcome(group: xr.Dataset, likelihood: Likelihood) -> xr.Dataset:
    """Add, for each observed value, the log-likelihood of its whole case or cluster.

    `az.loo_pit` looks for these under each outcome's name, and `az.loo` takes only a group with a single variable. So
    they go into that group as coordinates.
    """
    groups = [cases.by_term for cases in likelihood.data.cases]
    terms, labels = group["observed"].to_numpy(), _row_labels(likelihood)
    units = np.concatenate([codes[cases.codes] for codes, cases in zip(likelihood.units.codes, groups, strict=True)])
    by_row = terms if groups[0].clusters is None else terms[..., units]  # the former saves a copy
    coords: dict[str, Any] = {}
    for outcome in _observed_outcomes(likelihood):
        coords[outcome.key] = (*SAMPLE, outcome.dimension), by_row[..., outcome.rows]
        coords[outcome.dimension] = labels[outcome.rows]
    return group.assign_coords(coords)
