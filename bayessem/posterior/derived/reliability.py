"""Coefficient omega: the share of the variance of its indicators' sum that a factor explains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.polynomial.hermite_e import hermegauss, hermevander
from scipy.special import expit, factorial

from bayessem.common.arrays import Floats
from bayessem.likelihoods.generalized.answers import TERMS, scores_at, series_at
from bayessem.likelihoods.layout import correlations_of
from bayessem.posterior.derived.formulas import Solution
from bayessem.spec.description.families import LOGISTIC_VARIANCE
from bayessem.spec.description.table import Node, Table
from bayessem.spec.traversal.moments import as_array

_BY_QUADRATURE = ("logit", "poisson", "negative_binomial")  # over their linear predictors, which are normal
_POINTS, _WEIGHTS = hermegauss(TERMS + 2)
_WEIGHTS /= _WEIGHTS.sum()
_HERMITE = (hermevander(_POINTS, TERMS) / np.sqrt(factorial(np.arange(TERMS + 1))))[:, 1:]


@dataclass(frozen=True, slots=True)
class Scale:
    """The sum of a factor's indicators, in which a reversed one has the sign -1."""

    factor: Node
    signs: Mapping[str, int]


def _loadings(table: Table, factor: Node, values: Any, above: tuple[Node, ...] = ()) -> dict[str, Any]:
    """Return each observed indicator's loading on a factor, through any factors in between."""
    found: dict[str, Any] = {}
    for row, path in table.paths_from[factor]:
        if path.op == "=~" and path.target not in above:
            is_latent = path.rhs in table.blocks[factor.block].latents
            further = _loadings(table, path.target, values, (*above, factor)) if is_latent else {path.rhs: 1}
            found |= {name: values[row] * weight + found.get(name, 0) for name, weight in further.items()}
    return found


def scales_of(table: Table, values: Floats) -> list[Scale]:
    """Return the factors with two or more indicators of their own: no composite, growth factor or rotated one."""
    scales, blocks = [], [factors for rotation in table.rotations for factors in rotation.factors]
    for factor in table.latents:
        own = [(row, path) for row, path in table.paths_from[factor] if path.op == "=~"]
        is_shared = any(sum(p.op == "=~" for _, p in table.paths_to[path.target]) > 1 for _, path in own)
        is_growth = is_shared and all(row in table.constants for row, _ in own)
        is_mixed = any(path.composite for _, path in own) or any(factor in f and len(f) > 1 for f in blocks)
        if len(loadings := _loadings(table, factor, values)) > 1 and not (is_growth or is_mixed):
            scales.append(Scale(factor, {name: -1 if np.median(draws) < 0 else 1 for name, draws in loadings.items()}))
    return scales


def omegas(scales: Sequence[Scale], solution: Solution) -> dict[str, Any]:
    table = solution.table
    return {table.name_of(scale.factor): _omega(scale, solution) for scale in scales}


def obstacle(scale: Scale, solution: Solution) -> str:
    """Say why a scale has no omega, if so."""
    table, nodes = solution.table, [scale.factor, *(Node(scale.factor.block, name) for name in scale.signs)]
    for node in nodes[1:]:
        if any(p.op == "=~" and p.target == node for _, p in table.slopes):
            return f"its loading on {node.name} differs by cluster"
        if any(scale.factor.name in table.products.get(p.source.name, ()) for _, p in table.paths_to[node]):
            return f"its loading on {node.name} differs by case"
    for name in (name for name in scale.signs if name in table.outcome_of):
        if table.has_levels:
            return f"its indicator {name} is {table.outcome_of[name].traits.title}, and the model has levels"
        if (outcome := table.outcome_of[name]).family not in ("probit", "student_t", *_BY_QUADRATURE):
            return f"its indicator {name} is {outcome.traits.title}"
    return next(
        (f"{node.name}: {solution.without_variance[node]}" for node in nodes if node in solution.without_variance), ""
    )


def _omega(scale: Scale, solution: Solution) -> Any:
    table, (number, factor) = solution.table, scale.factor
    if obstacle(scale, solution):
        return solution.arithmetic.undefined
    loadings = _loadings(table.core, scale.factor, solution.values)
    weights = {
        name: solution.in_sds(sign, Node(number, name)) if name in table.categories else sign
        for name, sign in scale.signs.items()
    }
    if not solution.arithmetic.for_status and table.outcomes.keys() & loadings.keys():
        return _omega_of_scores(scale, loadings, solution)
    loading = sum(weight * loadings[name] for name, weight in weights.items())
    total = sum(weights[a] * weights[b] * solution.cov(number, a, b) for a in weights for b in weights)
    total += sum(Node(number, name) in solution.on_link_scale for name in weights)  # stands for the counts' own noise
    return loading * loading * solution.cov(number, factor, factor) / total


def _omega_of_scores(scale: Scale, loadings: Mapping[str, Any], solution: Solution) -> Floats:
    """Green and Yang's omega, which is that of the summed answers and not of their latent responses."""
    table, values, (number, factor) = solution.table, solution.values, scale.factor
    names, shape = list(scale.signs), np.shape(values[0])
    cov = as_array([[solution.cov(number, a, b) for b in names] for a in names], shape)
    families = [table.outcomes[name].family if name in table.outcomes else "" for name in names]
    cov -= np.diag([LOGISTIC_VARIANCE * (family == "logit") for family in families])
    sds = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1))
    rows = [table.threshold_rows.get(Node(number, name), []) for name in names]
    padded = [[values[row] for row in own] + [np.inf] * (max(map(len, rows)) - len(own)) for own in rows]
    is_item = np.array([bool(own) for own in rows])
    means = as_array([[solution.mean(Node(number, name)) for name in names]], shape)[..., 0, :]
    scores = scores_at((as_array(padded, shape) - means[..., None]) / sds[..., None], is_item)
    for place in (place for place, family in enumerate(families) if family in _BY_QUADRATURE):
        predictor, is_item[place] = means[..., place, None] + sds[..., place, None] * _POINTS, True
        mean, square = _moments(solution, Node(number, names[place]), predictor)
        scores.variances[..., place] = square @ _WEIGHTS - (mean @ _WEIGHTS) ** 2
        scores.coefficients[..., place] = np.moveaxis(mean * _WEIGHTS @ _HERMITE, -1, 0)
    units = np.where(is_item, 1.0, sds) * list(scale.signs.values())
    signed = scores.coefficients * units
    common = as_array([list(loadings.values())], shape)[..., 0, :] / sds
    common *= np.sqrt(np.broadcast_to(solution.cov(number, factor, factor), shape))[..., None]
    powers = np.cumprod(np.broadcast_to(common, signed.shape), axis=0)
    explained = ((signed * powers).sum(axis=-1) ** 2).sum(axis=0)
    total, correlations = (scores.variances * units**2).sum(axis=-1), correlations_of(cov)
    for last in range(1, len(names)):
        products = signed[..., [last]] * signed[..., :last]
        total += 2 * series_at(products, correlations[..., last, :last]).sum(axis=-1)
    return explained / total


def _moments(solution: Solution, node: Node, predictor: Floats) -> tuple[Floats, Floats]:
    """Return the mean and the mean square of a logit item or a count, at values of its linear predictor."""
    table, values = solution.table, solution.values
    if node in table.threshold_rows:
        above = [expit(predictor - values[row][..., None]) for row in table.threshold_rows[node]]
        return np.sum(above, axis=0), np.tensordot(2.0 * np.arange(len(above)) + 1, above, 1)
    mean = np.exp(predictor)
    return mean, mean + mean**2 * (1 + values[table.variance_rows[node]][..., None])
