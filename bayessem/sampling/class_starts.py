"""Starting values for a mixture, from partitions of the cases.

With s_i the score of case i under the one-class estimate t, and I the scores' covariance, a class S starts at

    t + inverse(I) mean(s_i, i in S),

which is one step of Fisher scoring, and for a normal outcome's mean is the mean in S. So one rule serves means,
thresholds, slopes and growth factors in every family. The partitions are made from the same scores.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components
from scipy.special import entr

from bayessem.common.arrays import Floats
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import draw_batches
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import differing_rows, membership_of, reordered, rows_by_class
from bayessem.spec.specification import Specification

type Labels = NDArray[np.intp]  # each case's class

MOST_CASES, EXTREME_CASES = 3000, 500  # of a larger sample, the most extreme cases and a random part of the others
STEP = 1e-5  # of a finite difference, in the parameter's unit
LONGEST_THRESHOLD_STEP, LONGEST_CORRELATION_STEP = 1.5, 0.5  # in the parameter's unit
VARIANCE_RATIOS = 1e-12, 100.0
TAILS, NEIGHBOURHOODS = 6, 2  # for each class that is dissolved


class ClassStarts:
    """`pooled` holds every row's value in the best solution whose classes are all alike.

    A `line` is one parameter's row of the table in each class.
    """

    def __init__(self, spec: Specification, likelihood: Likelihood, pooled: Floats, rng: np.random.Generator) -> None:
        self._spec, self._likelihood, self._pooled, self._rng = spec, likelihood, pooled, rng
        table, (cases,) = spec.table, likelihood.data.cases
        differing = [line for line in differing_rows(table) if table.parameters[line[0]].kind != "memberships"]
        self._lines = sorted(differing, key=lambda line: table.parameters[line[0]].op != "~1")  # intercepts first
        line_of = {int(line[0]): line for line in rows_by_class(table)}
        nodes = [node for node in table.intercept_rows if node.block == 0 and node in table.variance_rows]
        self._variances = [line_of[table.variance_rows[node]] for node in nodes]
        intercepts = [line_of[table.intercept_rows[node]] for node in nodes]
        self._mean_differs = np.array([any(line[0] == other[0] for other in differing) for line in intercepts])

        scores = self._scores([*self._lines, *intercepts])
        self._features, influences = self._whitened(scores[:, : len(self._lines)], cases.counts)
        kept, self._weights = _subsample(self._features, cases.counts, rng)
        self._cases, self._features, self._influences = cases.subset(kept), self._features[kept], influences[kept]
        self._residuals = scores[kept, len(self._lines) :]  # an intercept's score is its variable's scaled residual

    def _scores(self, lines: list[NDArray[np.intp]]) -> Floats:
        """Return the (case, line) derivatives of a case's log-density, in the first class where the line is free."""
        table, (cases,) = self._spec.table, self._likelihood.data.cases
        steps = STEP * np.array([self._spec.unit(line[0]) for line in lines])
        moved = np.tile(self._pooled[:, None], 1 + len(lines))
        for place, line in enumerate(lines):
            moved[line, 1 + place] += steps[place]
        distinct, kinds = cases.distinct()
        with np.errstate(all="ignore"):
            batches = draw_batches(moved, distinct.n * table.classes)
            terms = np.concatenate([self._likelihood.log_joint(distinct, batch) for batch in batches])
            classes = np.array([np.argmin([row in table.constants for row in line]) for line in lines], dtype=np.intp)
            changes = terms[1 + np.arange(len(lines)), :, classes] - terms[0].T[classes]
        return np.asarray(np.nan_to_num(changes.T / steps, posinf=0.0, neginf=0.0)[kinds])

    def _whitened(self, scores: Floats, counts: Floats) -> tuple[Floats, Floats]:
        """Return the standardized scores, and each case's step inverse(I) s.

        Scores of variables that the model leaves unrelated count as uncorrelated: the classes explain the rest.
        """
        features, influences = np.zeros_like(scores), np.zeros_like(scores)
        sets = _related_sets(self._spec.table, [line[0] for line in self._lines])
        sds = np.sqrt(np.average(scores**2, axis=0, weights=counts)) + 1e-300
        for places in (np.flatnonzero(sets == number) for number in np.unique(sets)):
            standard = scores[:, places] / sds[places]
            correlations = standard.T * counts @ standard / counts.sum() + 1e-9 * np.eye(len(places))
            inverse_root = np.linalg.inv(np.linalg.cholesky(correlations))
            features[:, places] = standard @ inverse_root.T
            influences[:, places] = features[:, places] @ inverse_root / sds[places]
        return features, influences

    def clustered(self, count: int) -> Floats:
        """Return (row, start) values from k-means, each with its own random weights on the features."""
        partitions = []
        for number in range(count):
            weights = self._rng.random(self._features.shape[1]) ** (number % 4)  # from equal ones to a few that matter
            partitions.append(self._k_means(self._features * weights, self._spec.table.classes, steps=number % 3 * 2))
        return self._values(partitions)

    def rearranged(self, solution: Floats, classes: Iterable[int]) -> Floats:
        """Return (row, start) values in which one of these classes is dissolved, and formed anew elsewhere."""
        table, terms = self._spec.table, self._likelihood.rough_log_joint(self._cases, solution)
        partitions = []
        for dissolved in classes:
            others = np.delete(np.arange(table.classes), dissolved)
            labels = others[terms[:, others].argmax(axis=1)]
            residuals = self._features - self._class_means(self._features, labels, table.classes)[labels]
            subsets = [*self._tails(residuals), *self._neighbourhoods(residuals), *self._halves(residuals, labels)]
            partitions += [np.where(subset, dissolved, labels) for subset in subsets]
            if len(others) == 1 and len(self._spec.exchangeable) == 1:
                break  # dissolving the other class would give the same
        return self._values(partitions)

    def _class_means(self, columns: Floats, labels: Labels, classes: int) -> Floats:
        members = (labels == np.arange(classes)[:, None]) * self._weights
        return np.asarray(members @ columns / np.maximum(members.sum(axis=1), 1e-9)[:, None])

    def _k_means(self, features: Floats, classes: int, steps: int) -> Labels:
        centres = features[self._rng.choice(len(features), classes)]
        centres = centres + 0.1 * self._rng.normal(size=centres.shape)  # as two cases may be alike
        for _ in range(steps + 1):
            labels: Labels = (2 * features @ centres.T - (centres**2).sum(axis=1)).argmax(axis=1)
            centres = self._class_means(features, labels, classes)
        return labels

    def _tails(self, residuals: Floats) -> Iterator[NDArray[np.bool_]]:
        """Yield the tails that would gain most as a class of their own, judged as if each feature were normal.

        A tail with a share p of n cases, which explains a share R of a feature's variance, gains
        n (p log p + (1 - p) log(1 - p) - log(1 - R) / 2).
        """
        kinds = np.array([self._spec.table.parameters[line[0]].kind for line in self._lines])
        columns = residuals[:, kinds != "thresholds"]
        columns = np.hstack([columns, -columns])
        total, order = self._weights.sum(), np.argsort(-columns, axis=0)
        sizes = np.unique(np.geomspace(1, max(len(columns) / 4, 1), 6).astype(int))
        weights, ordered = self._weights[order], np.take_along_axis(columns, order, axis=0)
        shares = weights.cumsum(axis=0)[sizes - 1] / (total + 1e-9)
        sums = (weights * ordered).cumsum(axis=0)[sizes - 1]
        explained = sums**2 / (total * shares * (1 - shares) * (self._weights @ columns**2) + 1e-300)
        gains = -np.log1p(-explained.clip(0, 0.999)) / 2 - entr(shares) - entr(1 - shares)
        # A loss counts by the case, or single cases would lose least.
        gains = np.where(gains > 0, gains, gains / shares)
        # Those that gain come first, and each tail's best size before any tail's second best.
        ranks = np.argsort(np.argsort(-gains, axis=0), axis=0)
        priority = np.lexsort([-gains.ravel(), ranks.ravel(), gains.ravel() <= 0])
        for size, column in zip(*np.unravel_index(priority[:TAILS], gains.shape), strict=True):
            yield np.isin(np.arange(len(columns)), order[: sizes[size], column])

    def _neighbourhoods(self, residuals: Floats) -> Iterator[NDArray[np.bool_]]:
        """Yield the cases around some that lie far from their class, and the tightest of many clumps."""
        count, remoteness = len(residuals), (residuals**2).sum(axis=1) ** 2 * self._weights + 1e-12
        remote = self._rng.choice(count, NEIGHBOURHOODS, p=remoteness / remoteness.sum())
        centres = self._features[np.append(remote, self._rng.choice(count, 40))]
        distances = (self._features**2).sum(axis=1) - 2 * centres @ self._features.T + (centres**2).sum(axis=1)[:, None]
        for around in distances[:NEIGHBOURHOODS]:
            yield around <= np.quantile(around, self._rng.uniform(0.1, 0.4) ** 2)
        radii = np.quantile(distances, 0.04, axis=1)
        yield distances[radii.argmin()] <= radii.min()

    def _halves(self, residuals: Floats, labels: Labels) -> Iterator[NDArray[np.bool_]]:
        """Yield one side of each class, along its longest axis and along a random direction that favours long ones."""
        for number in np.unique(labels):
            is_member = labels == number
            standard = residuals / (residuals[is_member].std(axis=0) + 1e-12)  # a far class shrinks some features
            scatter = standard[is_member].T * self._weights[is_member] @ standard[is_member]
            axes = np.linalg.eigh(scatter).eigenvectors[:, -1:].T
            for direction in (*axes, scatter @ self._rng.normal(size=len(scatter))):
                yield is_member & (standard @ direction > 0)

    def _values(self, partitions: list[Labels]) -> Floats:
        """Return (row, start) values, by one step of Fisher scoring in each class of each partition."""
        table = self._spec.table
        members = np.array([labels == np.arange(table.classes)[:, None] for labels in partitions]) * self._weights
        sizes = np.maximum(members.sum(axis=2), 0.5)  # (start, class)
        averaging = members / sizes[..., None]
        values = np.tile(self._pooled[:, None], len(partitions))
        for line, steps in zip(self._lines, (averaging @ self._influences).T, strict=True):
            kind = table.parameters[line[0]].kind
            longest = {"thresholds": LONGEST_THRESHOLD_STEP, "covariances": LONGEST_CORRELATION_STEP, "variances": 0}
            limit = longest.get(kind, np.inf) * self._spec.unit(line[0])
            values[line] += steps.clip(-limit, limit)
        self._rescale_variances(values, averaging, sizes)
        log_odds, _ = membership_of(table)
        values[log_odds] = 0.0
        values[log_odds[:, 0]] = np.log(sizes).T
        return from_last_class(table, values)

    def _rescale_variances(self, values: Floats, averaging: Floats, sizes: Floats) -> None:
        """Multiply each variance by the share of its residual's variance that is left, and keep the correlations."""
        table, squares = self._spec.table, self._residuals**2
        within = averaging @ squares - self._mean_differs * (averaging @ self._residuals) ** 2
        total = np.average(squares, axis=0, weights=self._weights)
        # Two cases' worth of the variance within all classes steadies that of a tiny one.
        common = (within * sizes[..., None]).sum(axis=1, keepdims=True) / sizes.sum(axis=1)[:, None, None]
        ratios = (within * sizes[..., None] + 2 * common + 1e-300) / ((sizes[..., None] + 2) * total + 1e-300)
        growth: dict[Node, Any] = {}
        for line, ratio in zip(self._variances, ratios.T, strict=True):
            is_shared = table.forms[line[0]] == table.forms[line[-1]]
            by_class = np.average(ratio, axis=0, weights=sizes.T) if is_shared else ratio
            for row, factor in zip(line, np.broadcast_to(by_class, ratio.shape).clip(*VARIANCE_RATIOS), strict=True):
                if row not in table.constants:
                    values[row] *= factor
                    growth[table.parameters[row].target] = factor
        for row, covariance in table.of_kind("covariances"):
            values[row] *= np.sqrt(growth.get(covariance.source, 1.0) * growth.get(covariance.target, 1.0))


def from_last_class(table: Table, values: Floats) -> Floats:
    """Return (row, start) values whose log odds and factor means are measured from the last class's."""
    as_they_are = np.tile(np.arange(table.classes), (values.shape[1], 1))
    return completed(table, reordered(table, values, as_they_are))


def _related_sets(table: Table, rows: list[int]) -> Labels:
    """Return a number for each row. It is the same for the means and paths of variables that the model links."""
    names = [*table.blocks[0].observed, *table.blocks[0].latents]
    links = np.zeros((len(names), len(names)), dtype=bool)
    for row, parameter in enumerate(table.parameters):
        ends = parameter.source.name, parameter.target.name
        is_link = parameter.is_path or parameter.kind == "covariances"
        if is_link and set(ends) <= set(names) and table.constants.get(row) != 0:
            links[names.index(ends[0]), names.index(ends[1])] = True
    _, components = connected_components(links, directed=False)
    set_of, numbers = dict(zip(names, components, strict=True)), []
    for alone, row in enumerate(rows, len(names)):
        parameter = table.parameters[row]
        numbers.append(alone if parameter.op == "~~" else set_of.get(parameter.target.name, alone))
    return np.array(numbers)


def _subsample(features: Floats, counts: Floats, rng: np.random.Generator) -> tuple[Labels, Floats]:
    """Return the cases to partition, in their order, and how many each stands for."""
    if len(counts) <= MOST_CASES:
        return np.arange(len(counts)), counts
    order = np.argsort(-np.abs(features).max(axis=1, initial=0.0))
    weights = np.zeros(len(counts))
    weights[order[:EXTREME_CASES]] = 1.0
    drawn = rng.choice(order[EXTREME_CASES:], MOST_CASES - EXTREME_CASES, replace=False)
    weights[drawn] = (len(counts) - EXTREME_CASES) / len(drawn)
    kept = np.flatnonzero(weights)
    return kept, (weights * counts)[kept]
