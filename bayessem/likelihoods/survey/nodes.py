"""Sampling weights in the PyMC model. A weight multiplies a case's log-likelihood, with no latent value left in it."""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.replace import vectorize_graph
from scipy.special import roots_hermitenorm

from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases
from bayessem.likelihoods.layout import Layout

POINTS = {1: 61, 2: 31}  # on each axis of the quadrature, by the number of factors


def add_weights(cases: Cases, suffix: str) -> None:
    """The observed node counts each case once, and this adds the rest of its weight."""
    model = pm.modelcontext(None)
    pm.Potential(f"sampling_weights{suffix}", (cases.counts - 1) @ _log_density(model, model[f"observed{suffix}"]))


def add_integrated(add_unweighted: Callable[[], None], layout: Layout, cases: Cases, latent_scores: bool) -> None:
    """Build the usual nodes in a model apart, and integrate its factors out by Gauss-Hermite quadrature."""
    with pm.Model(model=None) as apart:
        add_unweighted()
    suffix, size = layout.node_suffix, len(layout.blocks[0].latents)
    if latent_scores or size > max(POINTS) or [node.name for node in apart.free_RVs] != [f"scores{suffix}"][:size]:
        raise BayesSEMError(
            "With sampling_weights, to_pymc() must integrate the latent values out of outcomes that are not normal. "
            "It can for one or two factors, where these outcomes neither covary with others nor predict them by a "
            "latent response, and without latent_scores. Use fit(), which has no such limit."
        )
    outcomes, terms = layout.table.outcomes, pt.zeros(cases.n)
    items = [name for name in layout.names if name in outcomes and outcomes[name].family == "probit"]
    columns = {f"observed_{name.replace('/', '_')}{suffix}": own.predictors[:1] for name, own in outcomes.items()}
    for node in apart.observed_RVs:
        own = _log_density(apart, node)
        if names := items if node.name == f"answers{suffix}" else columns.get(node.name):
            terms = terms[np.nonzero(~np.isnan(cases.take(names)))[0]].inc(own)
        else:
            terms += own.reshape((cases.n, -1)).sum(axis=1)
    for scores in apart.free_RVs:
        axis, weights = roots_hermitenorm(POINTS[size])
        places = np.array(list(product(range(len(axis)), repeat=size)))
        mean, cov = scores.owner.op.dist_params(scores.owner)
        points = mean + (axis[places] @ pt.linalg.cholesky(cov.reshape((size, size))).T)[:, None]
        at_points = vectorize_graph(terms, {scores: pt.broadcast_to(points, (len(places), cases.n, size))})
        terms = pt.logsumexp(at_points + np.log(weights / weights.sum())[places].sum(axis=1)[:, None], axis=0)
    pm.Potential(f"weighted_likelihood{suffix}", cases.counts @ terms)


def _log_density(model: pm.Model, node: Any) -> Any:
    return pm.logp(node, model.rvs_to_values[node], warn_rvs=False)
