"""Outcomes of any family as nodes of the PyMC model. The factors are sampled, as `scores`."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.sample import Cases
from bayessem.likelihoods.generalized.structure import Structure, family_of
from bayessem.likelihoods.interface import ParameterNodes
from bayessem.likelihoods.normal.joint import Gaussian, joint_of
from bayessem.likelihoods.normal.nodes import add_chain
from bayessem.spec.description.families import Outcome


def add_outcomes(
    parameters: ParameterNodes,
    structure: Structure,
    cases: Cases,
    moved: Callable[[Gaussian], Gaussian] = lambda joint: joint,
) -> None:
    """`moved` adds the clusters' effects to the means."""
    layout, table, suffix = structure.layout, structure.layout.table, structure.layout.node_suffix
    normal = [outcome.predictors[0] for outcome in structure.outcomes if outcome.family == "normal"]
    others = [outcome for outcome in structure.outcomes if outcome.family != "normal"]
    responses = [outcome.predictors[0] for outcome in others if family_of(outcome).bounds]
    linear = [name for outcome in others if not family_of(outcome).bounds for name in outcome.predictors]
    joint = joint_of(
        parameters, layout.numbers[0], cases, [table.variance_rows[structure.node(name)] for name in linear]
    )
    joint, _ = add_chain(moved(joint), layout.blocks[0].latents, normal, [*responses, *linear], cases, "", suffix)
    values = parameters.vector(range(len(table.parameters)))
    named, answers = {outcome: name for name, outcome in table.outcomes.items()}, []
    for outcome in [own for own in others if family_of(own).bounds and joint.linked(own.predictors, linear).any()]:
        joint = _through_response(joint, structure, outcome, values, cases, _label(named[outcome], suffix))
        others.remove(outcome)
        responses.remove(outcome.predictors[0])
    joint, variances = _independent(joint, responses, suffix)
    for outcome in others:
        columns = cases.take(outcome.predictors)
        rows = np.flatnonzero(~np.isnan(columns[:, 0]))
        given = structure.given(
            outcome, values, [joint.mean[rows, place] for place in joint.places(outcome.predictors)]
        )
        given = given._replace(variance=variances.get(outcome.predictors[0], given.variance))
        if outcome.family == "probit":
            answers.append(outcome.predictors[0])
        elif len(rows):
            family_of(outcome).distribution(f"observed_{_label(named[outcome], suffix)}", given, columns[rows])
    if answers:
        cuts = [table.threshold_rows[structure.node(name)] for name in answers]
        _add_answers(
            f"answers{suffix}",
            joint.of(answers)[0],
            [variances[n] for n in answers],
            parameters,
            cuts,
            cases.take(answers),
        )


def _label(name: str, suffix: str) -> str:
    return name.replace("/", "_") + suffix


def _through_response(
    joint: Gaussian, structure: Structure, outcome: Outcome, values: Any, cases: Cases, label: str
) -> Gaussian:
    """Observe a mediator, and sample its latent response within the range that is left, by its normal score."""
    family, columns, (mean, cov) = family_of(outcome), cases.take(outcome.predictors), joint.of(outcome.predictors)
    assert family.bounds is not None
    rows, mean, sd = np.flatnonzero(~np.isnan(columns[:, 0])), mean[:, 0], pt.sqrt(cov[0, 0])
    given = structure.given(outcome, values, [mean[rows]])._replace(variance=cov[0, 0])
    if len(rows):
        family.distribution(f"observed_{label}", given, columns[rows])
    coding = family.bounds(columns, given)
    cuts = pt.stack([*coding.parameters(given), pt.zeros(())])
    low, high = (cuts[pick] + end for pick, end in ((coding.first, coding.value), (coding.second, coding.mark)))
    below, above = (pm.math.invprobit(pt.clip((end - mean) / sd, -8, 8)) for end in (low, high))
    share = pm.math.invprobit(pm.Normal(f"response_{label}", shape=cases.n))
    response = pt.clip(mean + sd * pm.math.probit(below + share * (above - below)), low, high)
    return joint.given(outcome.predictors, response[:, None])


def _independent(joint: Gaussian, names: list[str], suffix: str) -> tuple[Gaussian, dict[str, Any]]:
    """Sample what the latent responses still share. Return their means given that, and their own variances."""
    if not names:
        return joint, {}
    if exact := joint.degenerate(names, []):
        raise BayesSEMError(f"to_pymc() needs a residual variance for {listing(exact)}. Free it, or use fit().")
    cov, mean = joint.of(names)[1], joint.mean
    tied, variances = np.flatnonzero(joint.linked(names, names).sum(axis=1) > 1), pt.diagonal(cov)
    if len(tied):  # this much of each variance always leaves a positive definite remainder
        block = cov[np.ix_(tied, tied)]
        unique = 0.99 / len(tied) / pt.diagonal(pt.linalg.inv(block))
        shared = pm.Normal(f"shared_residuals{suffix}", shape=(mean.shape[0], len(tied)))
        mean = mean[:, np.array(joint.places(names))[tied]].inc(shared @ pt.linalg.cholesky(block - pt.diag(unique)).T)
        variances = variances[tied].set(unique)
    return replace(joint, mean=mean), {name: variances[place] for place, name in enumerate(names)}


def _add_answers(
    name: str, means: Any, variances: list[Any], parameters: ParameterNodes, cuts: list[list[int]], answers: Any
) -> None:
    """All probit items share one node, with a term for each answer given."""
    longest = max(map(len, cuts))
    padded = pt.stack([pt.concatenate([parameters.vector(own), 1e3 + np.arange(longest - len(own))]) for own in cuts])
    rows, columns = np.nonzero(~np.isnan(answers))
    sds = pt.sqrt(pt.stack(variances))[columns]
    pm.OrderedProbit(
        name,
        eta=means[rows, columns] / sds,
        cutpoints=pt.specify_shape(padded, (len(cuts), longest))[columns] / sds[:, None],
        compute_p=False,
        observed=answers[rows, columns].astype(int),
    )
