"""A moderated group as nodes of the PyMC model: one for each variable, given its causes. The factors are sampled."""

import warnings
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayessem.data.sample import Cases
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.general.structure import Structure
from bayessem.likelihoods.interface import ParameterNodes
from bayessem.likelihoods.normal.nodes import dimension
from bayessem.spec.traversal.recursion import Step
from bayessem.syntax.moderation import log_sd


def add_variables(parameters: ParameterNodes, structure: Structure, cases: Cases) -> None:
    layout, table, suffix = structure.layout, structure.table, structure.layout.node_suffix
    vector = parameters.vector(range(len(table.parameters)))
    values = [table.constants[row] if row in table.constants else vector[row] for row in range(len(table.parameters))]
    labels = cases.index.tolist() if cases.index.is_unique and cases.index.nlevels == 1 else range(cases.n)
    row = dimension(f"row{suffix}", labels)

    def label(kind: str, name: str) -> str:
        return f"{kind}_{name.replace('/', '_')}{suffix}"

    def observe(name: str, mean: Any, sd: Any) -> Any:
        data = cases.take([name])[:, 0]
        if name in structure.needed:
            with warnings.catch_warnings(action="ignore", category=pm.exceptions.ImputationWarning):
                return pm.Normal(label("observed", name), mean, sd, observed=data)
        if len(seen := np.flatnonzero(~np.isnan(data))):
            pm.Normal(label("observed", name), mean[seen], sd[seen], observed=data[seen])
        return mean

    def settle(step: Step) -> tuple[Any, Any]:
        if step.variance is None or step.name in table.outcome_of:
            return step.mean, None
        scale = pt.ones(cases.n) if step.log_sd is None else pt.exp(step.log_sd)
        mean, sd = step.mean + scale * step.shared, scale * step.variance**0.5
        if indicator := structure.exact.get(step.name):
            intercept, loading = structure.measurement(indicator, values)
            value = (observe(indicator, intercept + loading * mean, abs(loading) * sd) - intercept) / loading
        elif step.name in layout.names:
            value = observe(step.name, mean, sd)
        else:
            value = pm.Normal(label("scores", step.name), mean, sd, dims=row)
        return value, (value - mean) / scale

    covariates = {name: pt.as_tensor(cases.take([name])[:, 0]) for name in layout.covariates}
    known = structure.recursion.run(values, covariates, pt.ones(cases.n), settle)
    if latents := layout.blocks[0].latents:
        dims = row, dimension(f"latent{suffix}", latents)
        pm.Deterministic(f"scores{suffix}", pt.stack([known[name] for name in latents], axis=1), dims=dims)
    for name, outcome in (item for item in table.outcomes.items() if item[1] in structure.outcomes):
        columns = cases.take(outcome.predictors)
        if len(seen := np.flatnonzero(~np.isnan(columns[:, 0]))):
            given = structure.given(outcome, values, [known[own][seen] for own in outcome.predictors])
            if log_sd(name) in known:
                given = given._replace(variance=given.variance * pt.exp(2 * known[log_sd(name)][seen]))
            FAMILIES[outcome.family].distribution(label("observed", name), given, columns[seen])
