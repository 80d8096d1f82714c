"""The groups of a DataTree that grow with the rows."""

from typing import Any

import numpy as np
import xarray as xr

from bayessem.data.sample import Cases, Published, Sample
from bayessem.data.simulation import simulate_group
from bayessem.errors import BayesSEMError
from bayessem.posterior.draws import MAX_STORED, Posterior
from bayessem.posterior.likelihood import casewise
from bayessem.posterior.tree import by_draw


def _rows_of(sample: Sample, purpose: str) -> list[Cases]:
    if isinstance(sample.groups[0], Published):
        raise BayesSEMError(f"The {purpose} group has a term for each case, and sample_cov has no cases. Fit the rows.")
    return sample.cases


def _labels(indexes: list[Any]) -> Any:
    joined = indexes[0].append(indexes[1:])
    return joined.to_numpy() if joined.is_unique and joined.nlevels == 1 else np.arange(len(joined))


def _refuse_too_many(count: int, purpose: str) -> None:
    if count > MAX_STORED:
        raise BayesSEMError(
            f"The {purpose} group would hold {count:,} numbers, over the limit of {MAX_STORED:,}. Fit with fewer draws."
        )


def log_likelihood_group(posterior: Posterior, sample: Sample) -> xr.Dataset:
    """One term for each case or cluster, with the latent variables integrated out."""
    table, groups = posterior.spec.table, _rows_of(sample, "log_likelihood")
    labels = _labels([cases.index if cases.clusters is None else cases.clusters.categories for cases in groups])
    shape, dim = posterior.values.shape[1:], "cluster" if table.has_levels else "row"
    _refuse_too_many(len(labels) * posterior.values[0].size, "log_likelihood")
    terms = np.empty((posterior.values[0].size, len(labels)))
    for draw, parts in enumerate(casewise(table, sample, posterior.values.reshape(len(posterior.values), -1))):
        terms[draw] = np.concatenate(parts)
    return by_draw({"observed": ((dim,), terms.reshape(*shape, -1))}, {dim: labels})


def predictive_groups(posterior: Posterior, sample: Sample, rng: np.random.Generator) -> tuple[xr.Dataset, xr.Dataset]:
    """Return replicates with the data's covariates, clusters and gaps, and the data. Ordinal answers count from 0."""
    spec, groups = posterior.spec, _rows_of(sample, "predictive")
    names = list(dict.fromkeys(name for block in spec.table.blocks for name in block.observed))
    labels = {"row": _labels([cases.index for cases in groups]), "variable": names}
    _refuse_too_many(len(labels["row"]) * len(names) * posterior.values[0].size, "predictive")

    def stacked(cases: Cases, columns: Any) -> Any:
        return np.column_stack([columns.get(name, np.full(cases.n, np.nan)) for name in names])

    data = np.vstack([stacked(cases, dict(zip(cases.columns, cases.values.T, strict=True))) for cases in groups])
    replicates = np.empty((posterior.values[0].size, *data.shape))
    for draw, values in enumerate(posterior.values.reshape(len(posterior.values), -1).T.tolist()):
        replicates[draw] = np.vstack(
            [
                stacked(cases, simulate_group(spec, position, values, cases, np.arange(cases.n), cases.codes, rng))
                for position, cases in enumerate(groups)
            ]
        )
    replicates[:, np.isnan(data)] = np.nan
    drawn = by_draw({"observed": (tuple(labels), replicates.reshape(*posterior.values.shape[1:], *data.shape))}, labels)
    return drawn, xr.Dataset({"observed": (tuple(labels), data)}, labels)
