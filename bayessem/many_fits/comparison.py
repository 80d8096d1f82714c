"""Fits of the same data, side by side."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from bayessem.api.fit import Fit
from bayessem.api.model import Model
from bayessem.common.errors import BayesSEMError, BayesSEMWarning, counted, listing
from bayessem.likelihoods.layout import Layout, layouts_of
from bayessem.spec.building.products import conditioned


def compare(*fits: Fit[Model] | Mapping[str, Fit[Model]] | Sequence[Fit[Model]], **named: Fit[Model]) -> pd.DataFrame:
    """Rank fits by how well each would predict a new case or cluster, as leave-one-out cross-validation estimates it.

    The fits must have the same outcomes and the same cases, in any order. They may differ in covariates and groups.

    Parameters
    ----------
    *fits, **named
        Two or more fits: one by one, in a list, in a dict by name, or as keywords.

    Returns
    -------
    DataFrame
        ArviZ's table, the best fit first. `elpd_diff` is each fit's loss against it, and `dse` its standard error.

    Examples
    --------
    >>> pupils = bs.datasets.holzinger()
    >>> table = bs.compare(age=bs.fit("x4 ~ ageyr", pupils, seed=1), words=bs.fit("x4 ~ x5", pupils, seed=1))
    >>> list(table.index)
    ['words', 'age']
    """
    import arviz_stats

    by_name = _by_name(fits, named)
    terms = paired_terms(by_name)
    best = np.max(list(terms.values()), axis=0)  # taken off each term, so that a large cluster's does not underflow
    results = {
        name: replace(fit.loo(), elpd_i=fit.loo().elpd_i.copy(data=terms[name] - best)) for name, fit in by_name.items()
    }
    with warnings.catch_warnings(action="ignore"):  # its columns `diag_diff` and `diag_elpd` say the same
        return arviz_stats.compare(results, method="stacking", round_to="none").rename_axis("name")


def _by_name(given: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Fit[Model]]:
    items = given[0] if len(given) == 1 and isinstance(given[0], Mapping | list | tuple) else given
    pairs = items.items() if isinstance(items, Mapping) else [(f"model {k}", fit) for k, fit in enumerate(items, 1)]
    fits = {str(name): fit for name, fit in (*pairs, *named.items())}
    for name in (name for name, fit in fits.items() if not isinstance(fit, Fit)):
        raise BayesSEMError(f"compare() takes fits, and '{name}' is a {type(fits[name]).__name__}. Pass model.fit().")
    if len(fits) < max(len(items) + len(named), 2):
        raise BayesSEMError("compare() needs two or more fits, each with a name of its own.")
    for fit in fits.values():
        fit.analysis.model.require("compare()")
    failed = [name for name, fit in fits.items() if not fit.converged]
    if failed:
        warnings.warn(f"Do not rely on this comparison: {listing(failed)} did not converge.", BayesSEMWarning, 3)
    return fits


def paired_terms(fits: Mapping[str, Fit[Model]]) -> dict[str, NDArray[np.float64]]:
    """Return each fit's pointwise elpd in one order of the cases, or refuse fits to different data."""
    (first, reference), *others = fits.items()
    cases = {name: _cases(fit) for name, fit in fits.items()}
    for name, fit in others:
        if fault := _difference(reference, fit, cases[first][0], cases[name][0]):
            raise BayesSEMError(f"'{first}' and '{name}' were fitted to different data: {fault}")
    return {name: fit.loo().elpd_i.to_numpy()[cases[name][1]] for name, fit in fits.items()}


def _outcomes(fit: Fit[Model]) -> list[str]:
    return sorted({name for layout in layouts_of(conditioned(fit.analysis.model.table)) for name in _columns(layout)})


def _columns(layout: Layout) -> list[str]:
    """Return the data's columns that a group models, each once however many linear predictors it has."""
    column_of = {part: name for name, outcome in layout.table.outcomes.items() for part in outcome.predictors}
    return list(dict.fromkeys(column_of.get(name, name) for name in layout.names))


def _cases(fit: Fit[Model]) -> tuple[NDArray[np.uint64], NDArray[np.intp]]:
    """Return a hash of each case's or cluster's outcomes, sorted, and that order. Labels order those that are alike."""
    hashes, labels = [], []
    layouts = layouts_of(conditioned(fit.analysis.model.table))
    for layout, cases in zip(layouts, fit.analysis.sample.with_rows("compare()").cases, strict=True):
        rows = pd.DataFrame(cases.take(names := _columns(layout)) + 0.0, columns=names).reindex(columns=_outcomes(fit))
        rows[""] = cases.counts.astype(np.float32)  # sampling weights
        own = np.zeros(cases.codes.max() + 1, dtype=np.uint64)
        np.add.at(own, cases.codes, pd.util.hash_pandas_object(rows.fillna(np.inf), index=False).to_numpy())
        hashes.append(own)
        labels.append(pd.util.hash_pandas_object(cases.index[cases.first_rows]).to_numpy())
    units = fit.analysis.likelihood.units
    unit_hashes, unit_labels = np.zeros((2, len(units.labels)), np.uint64)
    np.add.at(unit_hashes, units.all_codes, np.concatenate(hashes))
    np.add.at(unit_labels, units.all_codes, np.concatenate(labels))
    order = np.lexsort([unit_labels, unit_hashes])
    return unit_hashes[order], order


def _difference(one: Fit[Model], other: Fit[Model], first: NDArray[np.uint64], second: NDArray[np.uint64]) -> str:
    if odd := sorted(set(_outcomes(one)) ^ set(_outcomes(other))):
        return (
            f"only one models {listing(odd)}. Keep every outcome in both, and fix its paths at 0 where it should play "
            "no part. A covariate with missing values counts as an outcome."
        )
    if odd := sorted({name for name, _ in _discrete(one) ^ _discrete(other)}):
        return (
            f"only one takes {listing(odd)} as ordinal, nominal, a count or so censored, and a probability cannot be "
            "set against a density."
        )
    unit = one.analysis.likelihood.unit
    if unit != other.analysis.likelihood.unit:
        return "one predicts whole clusters and the other single rows. Give both the same cluster=."
    if one.analysis.model.table.has_levels != other.analysis.model.table.has_levels:
        return "only one has two levels. It predicts a cluster's rows together, and the other one by one."
    if len(first) != len(second):
        noun = unit.replace("case", "row")
        return f"one has {counted(len(first), noun)} and the other {len(second):,}. Fit both to the same rows."
    if np.array_equal(first, second):
        return ""
    if one.analysis.model.options.sampling_weights or other.analysis.model.options.sampling_weights:
        return "the outcomes or the weights differ. Weights are scaled in each group, so give both the same groups too."
    return "the outcomes' values differ. Fit both to the same rows and units."


def _discrete(fit: Fit[Model]) -> set[tuple[str, tuple[float, float]]]:
    """Return the outcomes of which some values have a probability, each with its limits."""
    outcomes = fit.analysis.model.table.outcomes
    return {(name, outcome.limits) for name, outcome in outcomes.items() if outcome.family != "student_t"}
