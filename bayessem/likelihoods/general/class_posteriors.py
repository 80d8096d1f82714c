"""The posterior of the units' classes, which the evaluator gives as that of their indicators."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.integrand import Wanted
from bayessem.likelihoods.layout import Layout
from bayessem.spec.description.classes.variables import indicator_name


class ClassPosterior(NamedTuple):
    """Each array is (draw, unit), and then has an axis for each variable of a scope."""

    probabilities: Floats
    drawn: Floats  # 1 in one cell, and 0 in the others. The draws of all scopes are joint.


def class_posteriors(
    evaluator: Evaluator, layout: Layout, scopes: Sequence[Sequence[str]], values: Floats, rng: np.random.Generator
) -> list[ClassPosterior]:
    network = layout.table.class_networks[layout.position]
    cells = (zip(scope, classes, strict=True) for scope in scopes for classes in network.combinations(scope))
    wanted = Wanted([indicator_name(tuple(given)) for given in cells], are_classes=True)
    lowest, *_ = evaluator.latent_values(values, [wanted, *(Wanted() for _ in layout.levels[1:])], rng)
    posteriors, start = [], 0
    for scope in scopes:
        shape = (*lowest.means.shape[:2], *(network.by_name[name].count for name in scope))
        places = slice(start, start + network.size(scope))
        drawn = lowest.draws[..., places].reshape(shape).round()
        posteriors.append(ClassPosterior(lowest.means[..., places].reshape(shape), drawn))
        start = places.stop
    return posteriors
