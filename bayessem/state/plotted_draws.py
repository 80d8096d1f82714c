"""The draws of one or two quantities for a plot, with the values that fit equally well."""

from dataclasses import replace

import numpy as np

from bayessem.posterior.identification.plot_data import Marginal, Pair, pair_of, title_of
from bayessem.posterior.quantities import worst_status
from bayessem.state.analysis import Analysis

_TITLES = {
    "unidentified": "Not identified",
    "ambiguous": "Ambiguous",
    "weak": "Weakly identified",
    "identified": "Identified",
    "unassessed": "Identification not assessed",
}


def joint_draws(analysis: Analysis, x: str, y: str, with_ridge: bool = True) -> Pair:
    status = worst_status([analysis.status_of(x), analysis.status_of(y)])
    identified_set, functions = None, []
    if with_ridge and status == "unidentified" and analysis.has_bounds(x) and analysis.has_bounds(y):
        identified_set, functions = analysis.identified_set, analysis.identification.functions
    pair = pair_of(analysis.posterior, (x, y), _TITLES[status], identified_set, analysis.null_space, functions)
    if status == "ambiguous" and analysis.ambiguity:
        return replace(pair, solutions=np.vstack([analysis.ambiguity.solutions.draws(name) for name in (x, y)]))
    return pair


def marginal_draws(analysis: Analysis, name: str) -> Marginal:
    table, status = analysis.posterior.spec.table, analysis.status_of(name)
    prior, posterior = analysis.prior.draws(name).ravel(), analysis.posterior.draws(name).ravel()
    marginal = Marginal(title_of(table, name), status, prior, posterior)
    if status in ("unidentified", "ambiguous") and analysis.has_bounds(name):
        bounds = analysis.identified_set.bounds(table.expression(name))
        return replace(marginal, bounds=tuple(bounds), errors=(bounds.low_se, bounds.high_se))
    return marginal
