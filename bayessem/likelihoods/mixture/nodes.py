"""Latent classes as one node of the PyMC model. Where an outcome is not normal, the factors are sampled."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.sample import Cases, with_constant
from bayessem.likelihoods.generalized.structure import Structure, family_of
from bayessem.likelihoods.interface import ParameterNodes
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.normal.joint import joint_of
from bayessem.likelihoods.normal.nodes import observed_log_density
from bayessem.spec.priors.class_labels import membership_of


def add_mixture(parameters: ParameterNodes, layouts: Sequence[Layout], cases: Cases, latent_scores: bool) -> None:
    if latent_scores and parameters.table.latents:
        raise BayesSEMError("latent_scores=True is not supported with classes=. Leave it out, and use fit.scores().")
    rows, predictors = membership_of(parameters.table)
    log_odds = with_constant(cases.take(predictors)) @ parameters.vector(rows.ravel().tolist()).reshape(rows.shape).T
    size = len(layouts[0].blocks[0].latents) * bool(parameters.table.outcomes)
    scores = pm.Normal("standard_scores", shape=(cases.n, size)) if size else None
    densities = [_log_density(parameters, Structure(layout), cases, scores) for layout in layouts]
    pm.CustomDist(
        "observed",
        pt.special.log_softmax(log_odds, axis=1) + pt.stack(densities, axis=1),
        logp=lambda _, terms: pt.logsumexp(terms, axis=-1),
        signature="(k)->()",
        observed=np.zeros(cases.n),  # the data are in the terms
    )


def _log_density(parameters: ParameterNodes, structure: Structure, cases: Cases, scores: Any) -> Any:
    """Return each case's in one class. All classes share the standard normal `scores`."""
    layout, table = structure.layout, parameters.table
    normal = [outcome.predictors[0] for outcome in structure.outcomes if outcome.family == "normal"]
    others = [outcome for outcome in structure.outcomes if outcome.family != "normal"]
    linear = [name for outcome in others if not family_of(outcome).bounds for name in outcome.predictors]
    joint = joint_of(parameters, layout.position, cases, [table.variance_rows[structure.node(n)] for n in linear])
    if scores is not None and (basis := joint.basis(layout.blocks[0].latents)):
        mean, cov = joint.of(basis)
        joint = joint.given(basis, mean + scores[:, : len(basis)] @ pt.linalg.cholesky(cov).T)
    for outcome in others:
        rest = [name for name in layout.names if name not in outcome.predictors]
        if joint.linked(outcome.predictors, rest).any():
            raise BayesSEMError(
                f"With classes=, to_pymc() needs {listing(outcome.own)} to be independent of the other outcomes given "
                "the factors. Use fit()."
            )
    data, values = cases.take(normal), parameters.vector(range(len(table.parameters)))
    total = (
        observed_log_density(np.isnan(data), np.nan_to_num(data), *joint.of(normal)) if normal else pt.zeros(cases.n)
    )
    for outcome in others:
        columns = cases.take(outcome.predictors)
        if len(seen := np.flatnonzero(~np.isnan(columns[:, 0]))):
            means = [joint.mean[seen, place] for place in joint.places(outcome.predictors)]
            with pm.Model(model=None) as alone:
                node = family_of(outcome).distribution("y", structure.given(outcome, values, means), columns[seen])
            total = total[seen].inc(pm.logp(node, alone.rvs_to_values[node], warn_rvs=False))
    return total
