"""Each cluster's effects integrated out, or drawn, by importance sampling from their normal approximation."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress, count, repeat

import numpy as np
from numpy.typing import NDArray
from scipy.special import logsumexp

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, patterns_of
from bayessem.likelihoods.generalized.integration import RESAMPLED, central, factor_draws
from bayessem.likelihoods.generalized_levels.effects import ClusterEffects
from bayessem.likelihoods.layout import Layout, draw_batches, scaled_inverse
from bayessem.likelihoods.quadrature.rules import Effort, Rule, rule_of, widened
from bayessem.spec.traversal.moments import as_array, implied_moments

# For a cluster's effects, and for a case's latent values given these.
ACCURATE = (31, 15, 512), (21, 9, 32)
FOR_MANY_DRAWS = (7, 5, 16), (5, 4, 4)
FOR_GRADIENTS = (5, 3, 8), (3, 2, 2)


def _weighted(
    effects: ClusterEffects, values: Floats, rules: Iterator[Rule], effort: Effort
) -> Iterator[tuple[Floats, Floats, Floats]]:
    """Yield each draw's (node, cluster) log weights, (node, cluster, effect) values, and the effects' own weights."""
    batches, inner, size = effects.batches, effects.inner_rule(effort), len(effects.names)
    terms_at, (clusters, features) = batches.case_terms(inner), effects.features.shape
    for batch in draw_batches(values, len(effects.program.code)):
        for (moments, weights, constants, matrices), rule in zip(effects.at(batch), rules, strict=False):
            own, u = matrices[effects.classes], np.broadcast_to(rule.points, (len(rule.points), clusters, effects.size))
            outputs = np.matvec(own[..., :features], effects.features) + np.matvec(own[..., features:], u)
            drawn, normal = outputs[..., :size], outputs[..., size:]
            terms = [effects.sums @ terms_at(batches.with_offsets(moments, effects.offsets(weights, b))) for b in drawn]
            prior = constants[effects.classes] + 0.5 * (np.square(u).sum(axis=-1) - np.square(normal).sum(axis=-1))
            yield np.nan_to_num(terms + prior + rule.log_weights, nan=-np.inf, neginf=-np.inf), drawn, weights


def casewise(effects: ClusterEffects, values: Floats, efforts: tuple[Effort, Effort]) -> Floats:
    """Return the (draw, cluster) log-likelihoods."""
    rules = repeat(rule_of(effects.size, len(effects.features), efforts[0]))
    return np.array([logsumexp(terms, axis=0) for terms, *_ in _weighted(effects, values, rules, efforts[1])])


def outer_products(layout: Layout, cases: Cases, rows: list[int], values: Floats) -> Floats:
    """Return, for each draw, the sum over the clusters of the outer product of their gradients by these parameters."""
    effects, steps = (
        ClusterEffects(layout, cases).tune(central(values)),
        1e-5 * np.abs(values[rows]).mean(axis=1) + 1e-12,
    )
    moves = np.zeros((len(values), 1, 1 + len(rows)))
    moves[rows, 0, 1 + np.arange(len(rows))] = steps
    nearby = (values[..., None] + moves).reshape(len(values), -1)
    terms = casewise(effects, nearby, FOR_GRADIENTS).reshape(values.shape[1], 1 + len(rows), -1)
    with np.errstate(invalid="ignore"):
        gradients = np.nan_to_num((terms[:, 1:] - terms[:, :1]) / steps[:, None], posinf=0.0, neginf=0.0)
    return gradients @ gradients.mT


@dataclass(frozen=True)
class DrawnEffects:
    """One value of each cluster's effects for each draw, and the factors given these."""

    layout: Layout
    cases: Cases
    values: Floats
    rng: np.random.Generator

    @cached_property
    def effects(self) -> ClusterEffects:
        return ClusterEffects(self.layout, self.cases).tune(central(self.values))

    @cached_property
    def _drawn(self) -> tuple[Floats, Floats]:
        effects, clusters = self.effects, np.arange(len(self.effects.features))
        shape = RESAMPLED // 2, len(clusters), effects.size
        rules, found, scales = (widened(self.rng.normal(size=shape)) for _ in count()), [], []
        for terms, drawn, weights in _weighted(effects, self.values, rules, FOR_GRADIENTS[1]):
            found.append(drawn[np.argmax(terms + self.rng.gumbel(size=terms.shape), axis=0), clusters])
            scales.append(weights)
        return np.array(found), np.array(scales)

    @property
    def drawn(self) -> Floats:
        """The (draw, cluster, effect) values."""
        return self._drawn[0]

    def within(self) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
        """Yield some cases, their factors' (draw, case, factor) means given all that is drawn, and the covariance."""
        effects, (drawn, weights), layout = self.effects, self._drawn, self.layout

        def offsets(draw: int | None) -> Floats:
            return effects.offsets(*(own.mean(axis=0) if draw is None else own[draw] for own in (weights, drawn)))

        implied, first = implied_moments(layout.table, list(self.values))[layout.numbers[0]], len(effects.split)
        targets, each = [path.target.name for path in effects.slopes], replace(self.cases, clusters=None)
        totals = as_array(implied.total_rows(layout.blocks[0].latents, targets), self.values.shape[1:])
        for rows, means, _, cov in factor_draws(effects.batches.structure, each, self.values, self.rng, False, offsets):
            by_slopes = drawn[:, effects.codes[rows], first:] * effects.multipliers[rows, first:]
            yield rows, means + (by_slopes @ totals.mT if targets else 0.0), cov

    def between(self) -> Iterator[tuple[NDArray[np.intp], Floats, Floats]]:
        """Yield the same for the clusters."""
        effects, block, shape = self.effects, self.layout.blocks[1], self.values.shape[1:]
        implied = implied_moments(self.layout.table, list(self.values))[self.layout.numbers[1]]
        for missing, rows in patterns_of(np.isnan(effects.observed)):
            known = [*effects.names, *compress(effects.upper, ~missing)]
            cov, size = as_array(implied.cov_rows([*known, *block.latents]), shape), len(known)
            means = (
                effects.design[rows] @ as_array(implied.mean_rows([*known, *block.latents], block.covariates), shape).mT
            )
            observed = np.broadcast_to(own := effects.observed[rows][:, ~missing], (*shape, *own.shape))
            slopes = scaled_inverse(cov[:, :size, :size]) @ cov[:, :size, size:]
            deviations = np.concatenate([self.drawn[:, rows], observed], axis=2) - means[..., :size]
            yield rows, means[..., size:] + deviations @ slopes, cov[:, size:, size:] - cov[:, size:, :size] @ slopes
