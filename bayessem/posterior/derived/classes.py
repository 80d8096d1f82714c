"""Who is in which latent class, and what each class is like."""

from collections.abc import Iterator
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
from bayessem.posterior.draws import Posterior
from bayessem.posterior.quantities import Interval, Quantities, worst_status
from bayessem.spec.description.families import ZERO
from bayessem.spec.description.membership import CLASS, share_name
from bayessem.spec.description.table import Node

DRAWS = 500
_POINTS, _WEIGHTS = roots_hermitenorm(21)


def mean_shares(posterior: Posterior) -> list[float]:
    count = posterior.spec.table.classes
    return [float(posterior.reported[share_name(k)].mean()) for k in range(count)] if count > 1 else [1.0]


def probabilities_of(posterior: Posterior, likelihood: Likelihood, sample: Sample) -> pd.DataFrame:
    """Rows that the sample left out are NaN."""
    likelihood.require("class_probabilities()", "class_probabilities")
    (cases,), count, values = sample.cases, posterior.spec.table.classes, posterior.thinned(DRAWS)
    assert sample.index is not None and cases.positions is not None
    (distinct, kinds), found = cases.distinct(), np.full((len(sample.index), count), np.nan)
    chunks = in_chunks(np.arange(distinct.n), values.shape[1] * count)
    if means := [likelihood.class_probabilities(distinct.subset(rows), values).mean(axis=0) for rows in chunks]:
        found[cases.positions] = np.vstack(means)[kinds]
    frame = pd.DataFrame(found, sample.index, range(1, count + 1))
    return frame.assign(**{CLASS: pd.array(np.where(np.isnan(found[:, 0]), np.nan, found.argmax(axis=1) + 1), "Int64")})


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
                is_plain = name not in table.outcome_of or table.outcome_of[name].traits.values == "real"
                units = (scales.means.get(name, 0.0), scales.sds.get(name, 1.0)) if is_plain else (np.nan, np.nan)
                labels.append((title, number + 1, kind, status, *units))
    frame = Quantities(draws).moments(interval)
    own = pd.DataFrame(labels, frame.index, ["outcome", CLASS, "kind", "status", "sample_mean", "sample_sd"])
    return pd.concat([own.iloc[:, :3], frame, own.iloc[:, 3:]], axis=1)


def _outcome_profile(solution: Solution, node: Node) -> Iterator[tuple[str, str, Any]]:
    """Yield a name, a kind and the draws. What varies within the class is averaged over, as if it were normal."""
    table, outcome = solution.table, solution.table.outcome_of.get(node.name)
    if outcome and node.name != outcome.predictors[0]:
        return
    if not outcome or outcome.traits.values == "real":
        yield node.name, "mean", solution.mean(node)
        return
    nodes = [node._replace(name=name) for name in outcome.predictors]
    variances = [solution.cov(node.block, own.name, own.name) for own in nodes]
    if outcome.traits.values == "count":
        rest = _averaged(-solution.mean(nodes[1]), variances[1]) if outcome.traits.part == ZERO else 1
        yield node.name, "mean count", rest * np.exp(solution.mean(node) + variances[0] / 2)
        return
    if outcome.family == "nominal":
        chances = softmax(np.broadcast_arrays(*map(solution.mean, nodes), 0.0), axis=0)
    else:
        gaps = [solution.values[row] - solution.mean(node) for row in table.threshold_rows[node]]
        spread = variances[0] - (outcome.traits.variance or 0)
        below = [ndtr(gap / spread**0.5) if outcome.family == "probit" else _averaged(gap, spread) for gap in gaps]
        chances = np.diff(below, axis=0, prepend=0, append=1)
    column = next(name for name, own in table.outcomes.items() if own is outcome)
    for level, own in list(zip(outcome.levels, chances, strict=True))[len(chances) == 2 :]:
        yield f"{column} = {level}", "probability", own


def _averaged(mean: Any, variance: Any) -> Floats:
    """Return the mean of the logistic function of a normal variable."""
    points = np.asarray(mean)[..., None] + np.sqrt(np.maximum(variance, 0))[..., None] * _POINTS
    return np.asarray(expit(points) @ _WEIGHTS / _WEIGHTS.sum())
