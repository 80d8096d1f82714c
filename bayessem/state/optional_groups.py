"""ArviZ's optional groups of a fit's DataTree, which are made only on request."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from bayessem.posterior.casewise.groups import log_likelihood_group, predictive_groups, with_terms_by_outcome
from bayessem.posterior.datatree import by_draw, parameter_group
from bayessem.posterior.draws import Posterior
from bayessem.sampling.evaluation import log_priors
from bayessem.state.analysis import Analysis

GROUPS = ("log_likelihood", "log_prior", "posterior_predictive", "prior", "prior_predictive")
_FOR_LOO_PIT = ("log_likelihood", "posterior_predictive")  # `az.loo_pit` needs both, and at every draw


def add_optional_groups(idata: xr.DataTree, analysis: Analysis, names: Sequence[str]) -> None:
    has_both = set(_FOR_LOO_PIT) <= {*names, *idata.children}
    at_every_draw = _FOR_LOO_PIT if has_both and not set(_FOR_LOO_PIT).isdisjoint(names) else ()
    for name in (*names, *at_every_draw):
        every_draw = name in at_every_draw
        if name not in idata.children or (every_draw and idata[name].draw.size < idata["posterior"].draw.size):
            idata.update({key: xr.DataTree(group) for key, group in _groups(analysis, name, every_draw).items()})
    if at_every_draw:
        idata["log_likelihood"] = with_terms_by_outcome(idata["log_likelihood"].dataset, analysis.likelihood)


def _groups(analysis: Analysis, name: str, every_draw: bool) -> dict[str, xr.Dataset]:
    """Return a group, with any that it needs beside it."""
    if name == "log_likelihood":
        return {name: log_likelihood_group(analysis.posterior, analysis.likelihood)}
    if name == "log_prior":
        return {name: _log_prior_group(analysis.posterior)}
    if name == "prior":
        return {name: parameter_group(analysis.prior)}
    source = analysis.prior if name == "prior_predictive" else analysis.posterior
    rng = np.random.default_rng(analysis.seed)
    replicates, observed = predictive_groups(source, analysis.likelihood, rng, every_draw)
    return {name: replicates, "observed_data": observed}


def _log_prior_group(posterior: Posterior) -> xr.Dataset:
    terms = log_priors(posterior.spec, posterior.values)
    labels = {"parameter": [posterior.spec.table.parameters[row].name for row in terms]}
    return by_draw({"parameters": (("parameter",), np.stack(list(terms.values()), axis=-1))}, labels)
