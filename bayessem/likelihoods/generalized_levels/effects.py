"""The clusters' random intercepts and slopes, in coordinates that are nearly standard normal.

Under the model of level 2, a cluster's effects are b = m + Rz, with z standard normal. Their likelihood is approximated
by exp(h'(b + s) - (b + s)'P(b + s) / 2), where the shift s moves with the means and thresholds of level 1. With
LL' = I + R'PR, the approximate posterior then gives

    z = inverse(L') (inverse(L) R'(h - P(m + s)) + u),

where u is nearly standard normal, and is what the sampler moves. This is a partially non-centred parameterization
(Papaspiliopoulos, Roberts and Sköld 2007), and it is exact however rough the approximation. Similar clusters form a bin
that shares P, so that b and z are one matrix times each cluster's features and u.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, patterns_of, with_constant
from bayessem.kernels.calls import address_of
from bayessem.kernels.parts import Part, part_of
from bayessem.kernels.program import log_abs, signed_sqrt, sqrt
from bayessem.likelihoods.generalized.batches import Batches
from bayessem.likelihoods.generalized.structure import Structure
from bayessem.likelihoods.generalized_levels.kernel import Header, clustered
from bayessem.likelihoods.layout import Layout, independent_among
from bayessem.likelihoods.quadrature.rules import rule_of
from bayessem.spec.description.values import generic_values
from bayessem.spec.traversal.moments import Implied, as_array, implied_moments

type Objects = NDArray[Any]  # of numbers, or of a tape's values

NEWTON_STEPS, TUNED_AT = 8, (0, 3, 7)  # and the steps at which the cases' own approximations are fitted
LONGEST_STEP = 1.0  # of a discrete outcome's predictor
MOST_BINS, MOST_CELLS = 4, 200  # the latter are those of all the bins' precisions
FOR_TUNING = (5, 3, 2)  # nodes on each axis for one latent value of a case, for two, and in all for more


class _Prior(NamedTuple):
    """The model of level 2, given a cluster's observed variables. `means` and `residuals` weight its features."""

    means: Objects  # m
    residuals: Objects  # of the observed variables, standardized
    root: Objects  # R
    log_constant: Any


class _Bin(NamedTuple):
    seen: Sequence[bool]  # which variables of level 2 its clusters have
    precision: Floats  # P


class ClusterEffects:
    """`names` are the random intercepts, and then the slope of each random path.

    A cluster's features are a constant, its covariates and its variables of level 2, its means of the covariates of
    level 1, and the linear terms of its approximation.
    """

    def __init__(self, layout: Layout, cases: Cases) -> None:
        table, (within, between) = layout.table, layout.blocks
        self.layout, self.cases, self.codes, first = layout, cases, cases.codes, cases.first_rows
        self.batches = Batches(Structure(layout.within), cases)
        self.intercepts = [name for name in between.observed if name in within.observed]
        self.only_between = [name for name in between.observed if name not in within.observed]
        self.slopes = [path for _, path in table.slopes if path.block == layout.numbers[0]]
        self.names = [*self.intercepts, *(str(path.slope) for path in self.slopes)]
        self.multipliers = np.hstack(
            [np.ones((cases.n, len(self.intercepts))), cases.take([p.source.name for p in self.slopes])]
        )
        self.sums = csr_array((np.ones(cases.n), (self.codes, np.arange(cases.n))))
        self.design, self.observed = (
            with_constant(cases.take(between.covariates)[first]),
            cases.take(self.only_between)[first],
        )
        means = cases.cluster_means(cases.take(within.covariates))
        self._fixed_features = np.hstack([self.design, np.nan_to_num(self.observed), means])
        generic = generic_values(table)
        self._generic = implied_moments(table, generic)
        self._nonzero_weights = np.argwhere(self._weights(generic, self._generic).astype(float))
        self._varying = independent_among(as_array(self._generic[layout.numbers[1]].cov_rows(self.names)))
        self._set_bins(
            np.zeros((len(first), len(self.names), len(self.names))), np.zeros((len(first), len(self.names)))
        )

    @property
    def size(self) -> int:
        """The number of each cluster's auxiliary coordinates."""
        return len(self._varying)

    @property
    def sampled_count(self) -> int:
        """The number of coordinates of all clusters and cases."""
        return self.size * len(self.design) + len(self.batches.active) * self.cases.n

    def _weights(self, values: Sequence[Any], implied: Sequence[Implied]) -> Objects:
        """Return the (predictor, effect) weights, in the kernel's units."""
        names = self.batches.names
        totals = implied[self.layout.numbers[0]].total_rows(names, [path.target.name for path in self.slopes])
        lines = []
        for name, of_slopes in zip(names, totals, strict=True):
            lines.append([*(int(name == other) for other in self.intercepts), *of_slopes])
        return np.array(lines, dtype=object) * np.array(self.batches.scales(values), dtype=object)[:, None]

    def _shifts(self, values: Sequence[Any], implied: Sequence[Implied]) -> Objects:
        """Return (effect, feature) weights for what level 1 adds to a random intercept, less a typical threshold."""
        within, number = self.layout.blocks[0], self.layout.numbers[0]
        shifts = np.zeros((len(self.names), self._fixed_features.shape[1]), dtype=object)
        means = implied[number].mean_rows(self.intercepts, within.covariates)
        for line, name, (constant, *slopes) in zip(shifts, self.intercepts, means, strict=False):
            thresholds = (values[row] * share for row, share in self._threshold_shares.get(name, ()))
            line[0], line[len(line) - len(slopes) :] = constant - sum(thresholds), slopes
        return shifts

    @cached_property
    def _threshold_shares(self) -> dict[str, list[tuple[int, float]]]:
        """A threshold counts as much as the answers beside it."""
        shares = {}
        for node, rows in self.layout.table.threshold_rows.items():
            if node.block == self.layout.numbers[0]:
                beside = 1 + (np.abs(self.cases.take([node.name]) - np.arange(len(rows)) - 0.5) < 1).sum(axis=0)
                shares[node.name] = list(zip(rows, (beside / beside.sum()).tolist(), strict=True))
        return shares

    def _prior(self, implied: Sequence[Implied], seen: Sequence[bool]) -> _Prior:
        """Factor the covariance of the variables of level 2 that are `seen` and of the effects, in that order."""
        number, count = self.layout.numbers[1], len(self.only_between)
        names, columns = [*self.only_between, *self.names], self.design.shape[1]
        cov = marginal = np.array(implied[number].cov_rows(names), dtype=object)
        means = np.zeros((len(names), self._fixed_features.shape[1]), dtype=object)
        means[:, :columns] = implied[number].mean_rows(names, self.layout.blocks[1].covariates)
        order = [*np.flatnonzero(seen), *(count + k for k in self._varying)]
        pattern = as_array(self._generic[number].cov_rows([names[k] for k in order]))
        residuals, root = np.zeros_like(means[:count]), np.zeros((len(self.names), self.size), dtype=object)
        constant: Any = 0.0
        for k in (order[place] for place in independent_among(pattern)):
            # With the sign of the SD that is sampled, the density is smooth where that passes through zero.
            sd = signed_sqrt(marginal[k, k]) * abs(cov[k, k] / marginal[k, k]) ** 0.5
            line = cov[k] * _boxed(1 / sd)
            cov = cov - np.outer(line, line)
            if k < count:
                residuals[k] = (np.eye(means.shape[1])[columns + k] - means[k]) * _boxed(1 / sd)
                means, constant = means + np.outer(line, residuals[k]), constant - log_abs(sd * math.sqrt(2 * math.pi))
            else:
                root[:, self._varying.index(k - count)] = line[count:]
        return _Prior(means[count:], residuals, root, constant)

    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """Return the cases' moments, the effects' weights, and each bin's constant and matrix."""
        moments = [*self.batches.moments(values, implied), *self._weights(values, implied)[*self._nonzero_weights.T]]
        shifts, effects = self._shifts(values, implied), len(self.names)
        for seen, precision in self._bins:
            means, residuals, root, constant = self._prior(implied, seen)
            inverse = _inverse_root(np.eye(self.size) + root.T @ precision @ root)
            narrowed = root @ inverse.T
            centre = np.hstack([-(narrowed.T @ precision) @ (means + shifts), narrowed.T, np.eye(self.size)])
            given = np.vstack([means, np.zeros((self.size, means.shape[1])), residuals])
            matrix = np.hstack([given, np.zeros((len(given), effects + self.size))])
            matrix[: effects + self.size] += np.vstack([narrowed, inverse.T]) @ centre
            moments += [constant + sum(map(log_abs, inverse.diagonal())), *matrix.ravel()]
        return moments

    def _set_bins(self, precisions: Floats, linear: Floats, at: Floats | float = 0.0) -> None:
        """Give each cluster its bin's precision, in an approximation that has the gradient `linear` at this point."""
        sizes = (precisions.diagonal(0, 1, 2) / (precisions.diagonal(0, 1, 2).mean(axis=0) + 1e-300)).sum(axis=1)
        count = int(np.clip(MOST_CELLS // len(self.names) ** 2 if self.names else 1, 1, MOST_BINS))
        low, high = np.quantile(sizes, [0.02, 0.98]) + 1e-9
        edges = np.geomspace(low, high, count + 1)[1:-1]
        self._bins: list[_Bin] = []
        self._cluster_bins = np.empty(len(sizes), dtype=int)
        for missing, rows in patterns_of(np.isnan(self.observed)):
            ranks = np.digitize(sizes[rows], edges)
            for rank in np.unique(ranks):
                members = rows[ranks == rank]
                self._cluster_bins[members] = len(self._bins)
                self._bins.append(_Bin((~missing).tolist(), precisions[members].mean(axis=0)))
        shared = np.array([precision for _, precision in self._bins])[self._cluster_bins]
        self.features = np.hstack([self._fixed_features, linear + np.matvec(shared, at + 0 * linear)])

    def tune(self, values: Floats) -> "ClusterEffects":
        """Find each cluster's mode by Newton's method, and approximate its likelihood there."""
        batches, given = self.batches, _without_zeros(self.layout, values).tolist()
        implied, (moments,) = implied_moments(self.layout.table, given), batches.at(values[:, None])
        weights, count = self._weights(given, implied).astype(float), len(self.names)
        means, covariances = np.empty((len(self.design), count)), np.empty((len(self.design), count, count))
        for missing, rows in patterns_of(np.isnan(self.observed)):
            prior = self._prior(implied, (~missing).tolist())
            means[rows], covariances[rows] = self._fixed_features[rows] @ prior.means.T, prior.root @ prior.root.T
        outcomes = self.layout.table.outcome_of
        is_discrete = [name in outcomes and outcomes[name].traits.values != "real" for name in batches.names]
        steps, modes = 1e-4 * np.sqrt(covariances.diagonal(0, 1, 2).max(axis=0, initial=0.0)) + 1e-9, means
        for step in range(NEWTON_STEPS):
            if step in TUNED_AT:
                batches.tune(values, self.offsets(weights, modes))
                part = batches.integrated(rule_of(len(batches.active), self.cases.n, FOR_TUNING))
            gradients = np.empty((1 + count, *modes.shape))  # at the modes, and then a step along each effect
            for k, move in enumerate(np.eye(count + 1, count, -1) * steps):
                by_offsets = batches.by_offsets(
                    part, batches.with_offsets(moments, self.offsets(weights, modes + move))
                )
                gradients[k] = self.sums @ (by_offsets.T @ weights * self.multipliers)
            precisions = _positive((gradients[:1] - gradients[1:]).swapaxes(0, 1) * steps, steps)
            if step == NEWTON_STEPS - 1:
                break
            pull = np.matvec(covariances, gradients[0]) + means - modes
            move = np.linalg.solve(np.eye(count) + covariances @ precisions, pull[..., None])[..., 0]
            largest = np.full(len(move), LONGEST_STEP)
            np.maximum.at(largest, self.codes, np.abs(self.offsets(weights[is_discrete], move)).max(axis=0, initial=0))
            modes = modes + move * (LONGEST_STEP / largest)[:, None]
        self._set_bins(
            precisions, gradients[0], modes + self._fixed_features @ self._shifts(given, implied).astype(float).T
        )
        return self

    def offsets(self, weights: Floats, effects: Floats) -> Floats:
        """Return the (predictor, case) offsets that (cluster, effect) values make."""
        return weights @ (effects[self.codes] * self.multipliers).T

    def part(self) -> Part:
        """Return the kernel that samples the effects, around the one that samples the cases' latent values."""
        batches, of_cases, effects = self.batches, self.batches.sampled(), len(self.names)
        header = Header(
            clusters=len(self.features),
            features=self.features.shape[1],
            coordinates=self.size,
            effects=effects,
            outputs=effects + self.size + len(self.only_between),
            weights=len(self._nonzero_weights),
            case_moments=batches.moment_count,
            predictors=len(batches.names),
            cases=batches.length,
        )
        padding = 0, batches.length - batches.n
        sizes: list[Any] = [header, self._cluster_bins, self._nonzero_weights.T, np.pad(self.codes, padding)]
        data: list[Any] = [[address_of(of_cases.kernel)], self.features, np.pad(self.multipliers.T, [(0, 0), padding])]
        auxiliary = header.clusters * self.size + of_cases.auxiliary
        part = part_of(clustered, self.moments, [*sizes, of_cases.sizes], [*data, of_cases.data], auxiliary)
        cost = 4 * header.clusters * header.outputs * (header.features + self.size) + (30 + 8 * effects) * header.cases
        return replace(part, cost=of_cases.cost + cost, is_tuned=True)


def _boxed(value: Any) -> Objects:
    """NumPy multiplies an array by a tape's value only if that is in an array itself."""
    return np.array([value], dtype=object)


def _inverse_root(matrix: Objects) -> Objects:
    """Return the inverse of the lower Cholesky factor, by Gaussian elimination."""
    rows = np.hstack([matrix, np.eye(len(matrix))]).astype(object)
    for k in range(len(matrix)):
        rows[k] = rows[k] * _boxed(1 / sqrt(rows[k, k]))
        rows[k + 1 :] -= np.outer(rows[k, k + 1 : len(matrix)], rows[k])
    return rows[:, len(matrix) :]


def _positive(scaled: Floats, steps: Floats) -> Floats:
    """Return the nearest positive semi-definite matrices, of which these are the forms in units of `steps`."""
    strengths, axes = np.linalg.eigh((scaled + scaled.mT) / 2)
    return axes * strengths.clip(0)[:, None] @ axes.mT / np.outer(steps, steps)


def _without_zeros(layout: Layout, values: Floats) -> Floats:
    """A variance of level 2 is divided by its root."""
    positive = values.copy()
    positive[[row for node, row in layout.table.variance_rows.items() if node.block == layout.numbers[1]]] += 1e-100
    return positive
