"""What each latent class is like: its outcomes' means, and the probabilities of their answers."""

from collections.abc import Iterator, Sequence
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, roots_hermitenorm, softmax

from bayessem.common.arrays import Floats
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.derived.responses import Categorical, Count, Ordinal
from bayessem.posterior.quantities import Interval, Quantities, worst_status
from bayessem.spec.description.class_variables import CLASS
from bayessem.spec.description.families import LOGISTIC_VARIANCE
from bayessem.spec.description.table import Node

MEAN, MEAN_COUNT, MEAN_ANSWER, PROBABILITY = "mean", "mean count", "mean answer", "probability"
_POINTS, _WEIGHTS = roots_hermitenorm(21)


class Feature(NamedTuple):
    """One number about a column of the data, in one class."""

    column: str
    kind: str
    draws: Any
    answer: str = ""
    score: float = np.nan  # for which an ordinal answer counts in the mean answer

    @property
    def title(self) -> str:
        return f"{self.column} = {self.answer}" if self.kind == PROBABILITY else self.column


def profiles_of(derived: Derivations, interval: Interval) -> pd.DataFrame:
    posterior, scales = derived.posterior, derived.likelihood.data.scales
    table, solution = posterior.spec.table, Solution(posterior.spec.table, derived.projection, list(posterior.flat))
    draws, labels = {}, []
    for number, block in enumerate(table.blocks):
        for name in (name for name in block.observed if name not in block.modelled_covariates):
            rows = (p for p in table.parameters if p.target == Node(number, name) and p.name in derived.status)
            status = worst_status([derived.status[p.name] for p in rows] or ["identified"])
            for feature in _features(solution, Node(number, name)):
                draws[feature.title + block.suffix] = np.broadcast_to(feature.draws, posterior.flat.shape[1])
                has_unit = feature.kind == MEAN
                units = (scales.means.get(name, 0.0), scales.sds.get(name, 1.0)) if has_unit else (np.nan, np.nan)
                of_answer = feature.column, feature.answer, feature.score
                labels.append((feature.title, number + 1, feature.kind, status, *units, *of_answer))
    frame = Quantities(draws).moments(interval)
    before, after = ["outcome", CLASS, "kind"], ["status", "sample_mean", "sample_sd", "column", "answer", "score"]
    described = pd.DataFrame(labels, frame.index, [*before, *after])
    return pd.concat([described[before], frame, described[after]], axis=1)


def _features(solution: Solution, node: Node) -> Iterator[Feature]:
    """What varies within the class is averaged over, as if it were normal."""
    response = solution.responses[node]
    if node.name != response.predictors[0]:
        return
    means = [solution.mean(node._replace(name=name)) for name in response.predictors]
    variances = [solution.cov(node.block, name, name) for name in response.predictors]
    if isinstance(response, Count):
        mean = np.exp(means[0] + variances[0] / 2)
        for log_odds, variance in zip(means[1:], variances[1:], strict=True):  # of an excess zero
            mean = _averaged(-log_odds, variance) * mean
        yield Feature(node.name, MEAN_COUNT, mean)
    elif isinstance(response, Categorical):
        yield from _answers(response, _chances(solution, node, means, variances[0]))
    else:
        yield Feature(node.name, MEAN, means[0])


def _answers(response: Categorical, chances: Floats) -> Iterator[Feature]:
    """Of two answers, the second says all."""
    levels, is_ordered = response.outcome.levels, isinstance(response, Ordinal)
    scores = _scores(levels) if is_ordered else np.full(len(levels), np.nan)
    for place in [1] if len(levels) == 2 else range(len(levels)):
        yield Feature(response.column, PROBABILITY, chances[place], str(levels[place]), scores[place])
    if len(levels) > 2 and is_ordered:
        yield Feature(response.column, MEAN_ANSWER, scores @ chances)


def _scores(levels: Sequence[Any]) -> Floats:
    """Answers that are rising numbers count as these, and any others as 1, 2 and so on."""
    are_numbers = all(isinstance(level, Real) for level in levels) and list(levels) == sorted(levels)
    return np.array(levels if are_numbers else range(1, len(levels) + 1), dtype=float)


def _chances(solution: Solution, node: Node, means: Sequence[Any], variance: Any) -> Floats:
    """Return each level's probability, given the linear predictors' means and the first one's variance."""
    outcome = solution.responses[node].outcome
    if outcome.family == "nominal":
        return np.asarray(softmax(np.broadcast_arrays(*means, 0.0), axis=0))
    gaps = [solution.values[row] - means[0] for row in solution.table.threshold_rows[node]]
    if outcome.family == "probit":
        below = [ndtr(gap / variance**0.5) for gap in gaps]
    else:
        below = [_averaged(gap, variance - LOGISTIC_VARIANCE) for gap in gaps]
    return np.diff(below, axis=0, prepend=0, append=1)


def _averaged(mean: Any, variance: Any) -> Floats:
    """Return the mean of the logistic function of a normal variable."""
    points = np.asarray(mean)[..., None] + np.sqrt(np.maximum(variance, 0))[..., None] * _POINTS
    return np.asarray(expit(points) @ _WEIGHTS / _WEIGHTS.sum())
