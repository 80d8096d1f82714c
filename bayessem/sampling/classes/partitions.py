"""Ways to divide some units among classes, by their standardized features. `starts.py` makes starts of them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr

from bayessem.common.arrays import Floats

type Labels = NDArray[np.intp]  # each unit's class

TAILS, NEIGHBOURHOODS = 6, 2  # for each class that is dissolved


@dataclass(frozen=True)
class Partitions:
    """`features` is (unit, feature), and `has_tails` tells which features can take far values."""

    features: Floats
    has_tails: NDArray[np.bool_]
    weights: Floats
    classes: int
    rng: np.random.Generator

    def clustered(self, attempt: int) -> Labels:
        """Return k-means, with random weights on the features: by turns, from equal ones to a few that matter."""
        features = self.features * self.rng.random(self.features.shape[1]) ** (attempt % 4)
        centres = features[self.rng.choice(len(features), self.classes)]
        centres = centres + 0.1 * self.rng.normal(size=centres.shape)  # as two cases may be alike
        for _ in range(attempt % 3 * 2 + 1):
            labels: Labels = (2 * features @ centres.T - (centres**2).sum(axis=1)).argmax(axis=1)
            centres = self._class_means(features, labels)
        return labels

    def formed_anew(self, log_chances: Floats, dissolved: int) -> list[Labels]:
        """Return partitions in which the other classes take over one's units, and it takes some of theirs."""
        others = np.delete(np.arange(self.classes), dissolved)
        labels = others[log_chances[:, others].argmax(axis=1)]
        residuals = self.features - self._class_means(self.features, labels)[labels]
        subsets = [*self._tails(residuals), *self._neighbourhoods(residuals), *self._halves(residuals, labels)]
        return [np.where(subset, dissolved, labels) for subset in subsets]

    def _class_means(self, columns: Floats, labels: Labels) -> Floats:
        members = (labels == np.arange(self.classes)[:, None]) * self.weights
        return np.asarray(members @ columns / np.maximum(members.sum(axis=1), 1e-9)[:, None])

    def _tails(self, residuals: Floats) -> Iterator[NDArray[np.bool_]]:
        """Yield the tails that would gain most as a class of their own, judged as if each feature were normal.

        A tail with a share p of n cases, which explains a share R of a feature's variance, gains
        n (p log p + (1 - p) log(1 - p) - log(1 - R) / 2).
        """
        columns = residuals[:, self.has_tails]
        columns = np.hstack([columns, -columns])
        total, order = self.weights.sum(), np.argsort(-columns, axis=0)
        sizes = np.unique(np.geomspace(1, max(len(columns) / 4, 1), 6).astype(int))
        weights, ordered = self.weights[order], np.take_along_axis(columns, order, axis=0)
        shares = weights.cumsum(axis=0)[sizes - 1] / (total + 1e-9)
        sums = (weights * ordered).cumsum(axis=0)[sizes - 1]
        explained = sums**2 / (total * shares * (1 - shares) * (self.weights @ columns**2) + 1e-300)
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
        count, remoteness = len(residuals), (residuals**2).sum(axis=1) ** 2 * self.weights + 1e-12
        remote = self.rng.choice(count, NEIGHBOURHOODS, p=remoteness / remoteness.sum())
        centres = self.features[np.append(remote, self.rng.choice(count, 40))]
        distances = (self.features**2).sum(axis=1) - 2 * centres @ self.features.T + (centres**2).sum(axis=1)[:, None]
        for around in distances[:NEIGHBOURHOODS]:
            yield around <= np.quantile(around, self.rng.uniform(0.1, 0.4) ** 2)
        radii = np.quantile(distances, 0.04, axis=1)
        yield distances[radii.argmin()] <= radii.min()

    def _halves(self, residuals: Floats, labels: Labels) -> Iterator[NDArray[np.bool_]]:
        """Yield one side of each class, along its longest axis and along a random direction that favours long ones."""
        for number in np.unique(labels):
            is_member = labels == number
            standard = residuals / (residuals[is_member].std(axis=0) + 1e-12)  # a far class shrinks some features
            scatter = standard[is_member].T * self.weights[is_member] @ standard[is_member]
            axes = np.linalg.eigh(scatter).eigenvectors[:, -1:].T
            for direction in (*axes, scatter @ self.rng.normal(size=len(scatter))):
                yield is_member & (standard @ direction > 0)
