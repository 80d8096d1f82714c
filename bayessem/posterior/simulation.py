"""Data made up from a model."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing, whole_number
from bayessem.data.dummies import as_categories
from bayessem.data.sample import Cases, Sample
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout
from bayessem.spec.building.dummies import dummies_of
from bayessem.spec.building.products import refuse_unsupported_products, upstream_of
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Table
from bayessem.spec.description.values import values_by_row

CLUSTER_SIZES = 10, 5  # the rows in a cluster, and the clusters in an outer one
MAX_CELLS = 500_000_000


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(seed if seed is None else whole_number("seed", seed, 0))


def plain_values(table: Table) -> dict[int, float]:
    """Return the values used where none is given: `start()`, or else round numbers that make a valid model."""
    values = {
        row: {"loadings": 1.0, "regressions": 0.3, "variances": 1.0}.get(table.parameters[row].kind, 0.0)
        for row in table.independent
    }
    for members in covariance_sets(table):
        values |= {
            row: 0.3 if members.is_complete else 0.6 / len(members.nodes)
            for row in members.cells.values()
            if row in values
        }
    for rows in table.threshold_rows.values():
        cuts = [NormalDist(0, 1.5).inv_cdf((k + 1) / (len(rows) + 1)) for k in range(len(rows))]
        values |= {row: cut for row, cut in zip(rows, cuts, strict=True) if row in values}
    return values | {
        lead: start
        for lead, rows in table.copies.items()
        for row in rows
        if (start := table.parameters[row].start) is not None
    }


def true_values(table: Table, given: Mapping[str, float] | None = None) -> list[float]:
    """Return every row's value to simulate from."""
    return values_by_row(table, {} if given is None else given, plain_values(table))


def group_sizes(n: Any, groups: Sequence[str], sample: Sample | None) -> list[int]:
    """Share a total among the groups as the data do, or read one size for each."""
    if groups and isinstance(n, Mapping | list | tuple):
        given = (
            {str(key): size for key, size in n.items()}
            if isinstance(n, Mapping)
            else dict(zip(groups, n, strict=False))
        )
        if set(given) != set(groups) or len(n) != len(groups):
            raise BayesSEMError(f"n needs one size for each of the groups {listing(groups)}, or one total.")
        return [whole_number("n", given[group], 1) for group in groups]
    shares = np.cumsum([0, *(sample.sizes if sample else [1] * max(len(groups), 1))])
    return np.diff(np.round(shares / shares[-1] * whole_number("n", n, max(len(groups), 1)))).astype(int).tolist()


def simulate_frame(
    likelihood: Likelihood,
    options: Options,
    values: Sequence[float],
    sizes: Sequence[int],
    cluster_size: Any,
    rng: np.random.Generator,
) -> pd.DataFrame:
    table, sample = likelihood.table, likelihood.sample
    likelihood.require("simulate()", "simulate")
    if sum(sizes) * len(table.variance_rows) / len(sizes) > MAX_CELLS:
        raise BayesSEMError(f"So many rows would hold over {MAX_CELLS:,} values, the limit. Simulate fewer at a time.")
    if cluster_size is not None and not (table.has_levels or options.sampling_cluster):
        raise BayesSEMError("cluster_size needs a model with cluster=. Leave it out.")
    refuse_unsupported_products(table)
    known = {node.name for node in table.paths_to}
    for name in upstream_of(table) if sample else ():
        for part in set(table.products[name]) - known:
            raise BayesSEMError(f"Simulating {name} needs '{part}', which the model lacks. Add the term 0*{part}.")
    frames, so_far = [], Counter[str]()
    borrows = table.has_levels or any(block.covariates for block in table.blocks) or (sample and sample.is_survey)
    for layout, size in zip(likelihood.layouts, sizes, strict=True):
        cases = _new_cases(
            layout, sample.cases[layout.position] if sample and borrows else None, size, cluster_size, rng
        )
        drawn = likelihood.simulate(layout, cases, np.array(values)[:, None], rng)
        columns = {name: column[0] for name, column in drawn.items()}
        made = [name for name, factors in table.products.items() if set(factors) <= set(columns)]
        frame = pd.DataFrame(likelihood.as_data({name: own for name, own in columns.items() if name not in made}))
        if options.group:
            frame[options.group] = layout.blocks[0].group
        for level, column in enumerate(filter(None, (options.subcluster, options.cluster)), 2):
            frame[column] = cases.at_level(level).codes + so_far[column] + 1
            so_far[column] = int(frame[column].max())
        if options.sampling_weights and options.sampling_weights not in frame:
            frame[options.sampling_weights] = cases.counts
        if (column := options.sampling_cluster or "") and cases.psus is not None:
            frame[column] = cases.psus.codes.astype(int) + so_far[column] + 1
            so_far[column] = int(frame[column].max())
        frames.append(frame)
    frequencies = {options.frequency_weights: 1} if options.frequency_weights else {}
    return as_categories(pd.concat(frames, ignore_index=True), table.dummy_coded).assign(**frequencies)


def _new_cases(layout: Layout, cases: Cases | None, n: int, cluster_size: Any, rng: np.random.Generator) -> Cases:
    """Return the covariates and the clusters of n new cases. With no data, covariates are standard normal."""
    lender = replace(cases, clusters=cases.psus) if cases and cases.psus is not None else cases
    rows, *codes = _resampled(lender, n, cluster_size, max(layout.table.depth, 2), rng)
    outer, inner = (*map(pd.Categorical, reversed(codes)), None)[:2]
    design: dict[str, Any] = {"clusters" if layout.table.has_levels else "psus": outer, "subclusters": inner}
    if cases is not None:
        weights = None if cases.weights is None else cases.weights[rows]
        return Cases(cases.columns, cases.values[rows], pd.RangeIndex(n), weights=weights, **design)
    parts = (part for name in (*layout.names, *layout.covariates) for part in layout.table.products.get(name, ()))
    names = tuple(dict.fromkeys([*layout.covariates, *(part for part in parts if part not in layout.names)]))
    return Cases(names, _made_up(names, layout.table, n, rng), pd.RangeIndex(n), **design)


def _made_up(names: Sequence[str], table: Table, n: int, rng: np.random.Generator) -> Floats:
    """Return standard normal covariates. A categorical one's levels are equally likely."""
    values = rng.normal(size=(len(names), n))
    labels = {column: rng.choice(levels, n) for column, levels in table.dummy_coded.items()}
    for name, (column, level) in dummies_of(table.dummy_coded).items():
        if name in names:
            values[names.index(name)] = labels[column] == level
    return values.T


def rows_in_clusters(cluster_size: Any, depth: int) -> list[int]:
    """Return the number of rows in a cluster of each level above the first."""
    given = [] if cluster_size is None else cluster_size if isinstance(cluster_size, list | tuple) else [cluster_size]
    if len(given) >= max(depth, 2):
        raise BayesSEMError(f"cluster_size takes one number, or two for three levels, not {cluster_size!r}.")
    sizes = [*(whole_number("cluster_size", size, 1) for size in given), *CLUSTER_SIZES[len(given) :]]
    return np.cumprod(sizes[: depth - 1], dtype=int).tolist()


def _resampled(cases: Cases | None, n: int, cluster_size: Any, depth: int, rng: np.random.Generator) -> list[Any]:
    """Return the data's row that lends each new row its covariates, and each new row's cluster at each level."""
    if cases is None or cases.clusters is None or cluster_size is not None:
        rows = np.arange(n) if cases is None or cases.n == n else rng.integers(cases.n, size=n)
        return [rows, *(np.arange(n) // size for size in rows_in_clusters(cluster_size, depth))]
    codes, inner = cases.codes, [cases.at_level(2).codes] * (depth == 3)
    if n == cases.n:
        return [np.arange(n), *inner, codes]
    members = np.split(np.argsort(codes, kind="stable"), np.cumsum(np.bincount(codes))[:-1])
    picked = [members[cluster] for _ in range(n // cases.n + 1) for cluster in rng.permutation(len(members))]
    rows, outer = np.concatenate(picked)[:n], np.repeat(np.arange(len(picked)), list(map(len, picked)))[:n]
    return [rows, *(pd.factorize(outer * cases.n + own[rows])[0] for own in inner), outer]
