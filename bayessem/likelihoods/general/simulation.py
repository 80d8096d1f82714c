"""A moderated group's variables, drawn one after another."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.families.dispatch import FAMILIES
from bayessem.likelihoods.general.structure import Structure
from bayessem.spec.traversal.recursion import Step
from bayessem.syntax.moderation import log_sd


def simulated(
    structure: Structure, values: Floats, given: Mapping[str, Floats], n: int, seed: int
) -> dict[str, Floats]:
    """Return each variable as (draw, case). `given` holds the covariates, and perhaps all that has any effects."""
    table, rng, one = structure.table, np.random.default_rng(seed), np.ones((values.shape[1], n))

    def settle(step: Step) -> tuple[Floats, Any]:
        outcome = table.outcome_of.get(step.name)
        if step.name in given or step.variance is None or (outcome and not outcome.traits.is_latent_normal):
            return given.get(step.name, step.mean), 0.0
        innovation = rng.normal(size=one.shape) * np.sqrt(np.maximum(step.variance, 0))
        return step.mean + (1 if step.log_sd is None else np.exp(step.log_sd)) * (step.shared + innovation), innovation

    known = structure.recursion.run(values[..., None], {name: one * own for name, own in given.items()}, one, settle)
    for number, outcome in enumerate(structure.outcomes):
        own = structure.given(outcome, values[..., None], [known[name] for name in outcome.predictors])
        own = own._replace(variance=own.variance * np.exp(2 * known.get(log_sd(outcome.predictors[0]), 0.0)))
        drawn = FAMILIES[outcome.family].draw(own, np.random.default_rng([seed, number]))
        known |= dict(zip(outcome.predictors, drawn, strict=True))
    return {name: known[name] for name in (*structure.layout.names, *structure.layout.covariates)}
