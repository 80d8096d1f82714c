"""Who is in which latent class, and what each class is like."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import entr, expit, ndtr, roots_hermitenorm, softmax

from bayessem.common.arrays import Floats
from bayessem.data.sample import Sample
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import in_chunks
from bayessem.posterior.derived.estimates import Derivations
from bayessem.posterior.derived.formulas import Solution
from bayessem.posterior.derived.responses import Categorical, Count
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval, Quantities, worst_status
from bayessem.spec.description.families import LOGISTIC_VARIANCE
from bayessem.spec.description.membership import CLASS, share_name
from bayessem.spec.description.table import Node

DRAWS = 500
_POINTS, _WEIGHTS = roots_hermitenorm(21)


def mean_shares(posterior: Posterior) -> list[float]:
    count = posterior.spec.table.classes
    return [float(posterior.reported[share_name(k)].mean()) for k in range(count)] if count > 1 else [1.0]


def probabilities_of(posterior: Posterior, likelihood: Likelihood, sample: Sample) -> pd.DataFrame:
    """Rows that the sample left out are NaN."""
    (cases,), count, values = sample.cases, posterior.spec.table.classes, posterior.thinned(DRAWS)
    assert sample.index is not None and cases.positions is not None
    distinct, distinct_row = cases.distinct()
    chances = np.full((len(sample.index), count), np.nan)
    chunks = in_chunks(np.arange(distinct.n), values.shape[1] * count)
    if means := [likelihood.class_probabilities(distinct.subset(rows), values).mean(axis=0) for rows in chunks]:
        chances[cases.positions] = np.vstack(means)[distinct_row]
    likeliest = np.where(np.isnan(chances[:, 0]), np.nan, chances.argmax(axis=1) + 1)
    return pd.DataFrame(chances, sample.index, range(1, count + 1)).assign(**{CLASS: pd.array(likeliest, "Int64")})


def by_case(probabilities: pd.DataFrame, sample: Sample) -> pd.DataFrame:
    """Return a row for each fitted case. A row of the data repeats as often as its frequency weight says."""
    positions = sample.cases[0].positions
    assert positions is not None
    return probabilities.iloc[positions].reset_index(drop=True)


def entropy_of(probabilities: pd.DataFrame) -> float:
    """`probabilities` has a row for each case."""
    chances = probabilities.drop(columns=CLASS).to_numpy(float)
    count = chances.shape[1]
    return float(1 - entr(chances).sum(axis=1).mean() / np.log(count)) if count > 1 else np.nan


def profiles_of(derived: Derivations, interval: Interval) -> pd.DataFrame:
    posterior, scales = derived.posterior, derived.likelihood.data.scales
    table, solution = posterior.spec.table, Solution(posterior.spec.table, derived.projection, list(posterior.flat))
    draws, labels = {}, []
    for number, block in enumerate(table.blocks):
        for name in (name for name in block.observed if name not in block.modelled_covariates):
            rows = (p for p in table.parameters if p.target == Node(number, name) and p.name in derived.status)
            status = worst_status([derived.status[p.name] for p in rows] or ["identified"])
            for title, kind, values in _outcome_profile(solution, Node(number, name)):
                draws[title + block.suffix] = np.broadcast_to(values, posterior.flat.shape[1])
                units = (scales.means.get(name, 0.0), scales.sds.get(name, 1.0)) if kind == "mean" else (np.nan, np.nan)
                labels.append((title, number + 1, kind, status, *units))
    frame = Quantities(draws).moments(interval)
    before, after = ["outcome", CLASS, "kind"], ["status", "sample_mean", "sample_sd"]
    described = pd.DataFrame(labels, frame.index, [*before, *after])
    return pd.concat([described[before], frame, described[after]], axis=1)


def _outcome_profile(solution: Solution, node: Node) -> Iterator[tuple[str, str, Any]]:
    """Yield a name, a kind and the draws. What varies within the class is averaged over, as if it were normal."""
    response = solution.responses[node]
    if node.name != response.predictors[0]:
        return
    means = [solution.mean(node._replace(name=name)) for name in response.predictors]
    variances = [solution.cov(node.block, name, name) for name in response.predictors]
    if isinstance(response, Count):
        mean = np.exp(means[0] + variances[0] / 2)
        for log_odds, variance in zip(means[1:], variances[1:], strict=True):  # of an excess zero
            mean = _averaged(-log_odds, variance) * mean
        yield node.name, "mean count", mean
    elif isinstance(response, Categorical):
        chances = list(zip(response.outcome.levels, _chances(solution, node, means, variances[0]), strict=True))
        for level, chance in chances[1:] if len(chances) == 2 else chances:
            yield f"{response.column} = {level}", "probability", chance
    else:
        yield node.name, "mean", means[0]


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
