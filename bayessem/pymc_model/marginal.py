"""The data as one node, `observed`, with every latent value integrated out.

A sampling weight multiplies a case's marginal log-likelihood, and classes mix marginal likelihoods:

    term of case i = weight_i * log sum over classes c of P(c | x_i) * product over parts j of p(part j of i | c),

with the parts of `spec/classes/parts.py`. Where the nodes of `levels.py` sample nothing, p is the product of
their densities. Otherwise the term is the compiled likelihood's (`compiled.py`). In either case the node's random
draws are the simulator's.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph import graph_replace

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.simulation import simulated
from bayessem.pymc_model.levels import add_levels, dimension, row_labels
from bayessem.spec.classes.parts import ClassPart, class_parts, table_of_part
from bayessem.spec.description.classes.network import Cells, Classes, NetworkSum

_MOST_DENSITIES = 6  # of several waves' classes, beyond which a plain graph takes minutes to compile

type Group = tuple[Layout, Cases]
type Terms = Callable[[Any], Any]  # from a tensor of the table's rows, the data's log-likelihood terms


def closed_form(layout: Layout, cases: Cases) -> Terms | None:
    """Return a group's terms as a plain graph, or None if its latent values cannot be integrated out in one."""
    placeholder = pt.vector(shape=(len(layout.table.parameters),))
    log_densities = _summed_over_classes(placeholder, layout, cases)
    if log_densities is None:
        return None
    return lambda values: graph_replace(log_densities * cases.counts, {placeholder: values}, strict=False)


def _summed_over_classes(values: Any, layout: Layout, cases: Cases) -> Any | None:
    """With no classes, all variables are one part, and the sum has one term."""
    network, parts = layout.table.class_networks[layout.position], class_parts(layout.table, layout.numbers[0])
    # The sum may lie within an integral or within another sum, or run along the rows of a series.
    if parts.before or not cases.are_independent:
        return None
    scopes = [part.scope for part in parts.within if part.scope]
    if len(scopes) > 1 and sum(map(network.size, scopes)) > _MOST_DENSITIES:
        return None
    evidence, log_scale = [], pt.zeros(cases.n)
    for part in parts.within:
        terms = {c: _in_classes(values, layout, cases, part, c) for c in network.combinations(part.scope)}
        if any(log_densities is None for log_densities in terms.values()):
            return None
        largest = pt.max(pt.stack(list(terms.values())), axis=0)  # divided out, against underflow
        log_scale += largest
        if part.scope:
            evidence.append(Cells(part.scope, {c: pt.exp(term - largest) for c, term in terms.items()}))
    predictors = dict(zip(network.predictors, map(pt.as_tensor, cases.take(network.predictors).T), strict=True))
    chances = network.chances(values.__getitem__, predictors, pt.exp)
    return sum(map(pt.log, NetworkSum(network, chances, evidence).masses), log_scale)


def _in_classes(values: Any, layout: Layout, cases: Cases, part: ClassPart, classes: Classes) -> Any | None:
    by_variable = dict(zip(part.scope, classes, strict=True))
    table, rows = table_of_part(layout.table, layout.numbers[0], part.names, (), by_variable)
    return _log_densities(values[rows], Layout(table, 0), cases)


def _log_densities(values: Any, layout: Layout, cases: Cases) -> Any | None:
    """Build the usual nodes in a model apart. If they sample nothing, return each case's log-density."""
    with pm.Model(model=None) as apart:
        observations = add_levels(values, layout, cases, latent_scores=False)
    if apart.free_RVs or apart.potentials:
        return None
    log_densities = pt.zeros(cases.n)
    for (_, rows), terms in zip(observations, apart.logp([node for node, _ in observations], sum=False), strict=True):
        log_densities = log_densities[rows].inc(terms.reshape((len(rows), -1)).sum(axis=1))
    # A dimension's length is a shared variable, which the outer model could not freeze for compiling.
    lengths = {length: pt.constant(length.get_value()) for length in apart.dim_lengths.values()}
    return graph_replace(log_densities, lengths, strict=False)


def add_observed(values: Any, groups: Sequence[Group], terms: Terms, suffix: str = "") -> None:
    """Add a node with a row and a term for each case of these groups. Its density ignores the zeros in the gaps."""
    names = list(dict.fromkeys(name for layout, _ in groups for name in layout.names))
    data = np.vstack([_table_of(dict(zip(cases.columns, cases.values.T, strict=True)), names) for _, cases in groups])
    (_, first_cases), *other_groups = groups
    labels = range(len(data)) if other_groups else row_labels(first_cases)
    (size,) = values.type.shape
    pm.CustomDist(
        f"observed{suffix}",
        values,
        logp=lambda _, values: terms(pt.specify_shape(values.ravel(), size)),
        random=partial(_replicate, groups, names),
        signature=f"(k)->({len(names)})",
        observed=np.nan_to_num(data),
        dims=(dimension(f"row{suffix}", labels), dimension(f"variable{suffix}", names)),
    )


def _replicate(groups: Sequence[Group], names: Sequence[str], values: Floats, rng: Any, size: Any) -> Floats:
    """Return (case, variable) data. Any leading axes of `size` are further replicates, each with its own `values`."""
    *batch, _ = size
    draws = np.broadcast_to(values, (*batch, 1, values.shape[-1])).reshape(-1, values.shape[-1]).T
    tables = [
        _table_of(simulated(layout, cases, draws[: len(layout.table.parameters)], rng), names)
        for layout, cases in groups
    ]
    return np.concatenate(tables, axis=1).reshape(*size, len(names))


def _table_of(columns: dict[str, Floats], names: Sequence[str]) -> Floats:
    """Return the columns side by side, with zeros for a variable that their group lacks."""
    return np.stack(np.broadcast_arrays(*(columns.get(name, 0.0) for name in names)), axis=-1)
