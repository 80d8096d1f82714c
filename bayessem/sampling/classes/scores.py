"""What each unit's data say of a class variable's parameters, and the values that a division of the units gives them.

With s_i the score of unit i under the one-class estimate t, and I the scores' covariance, a class S starts at

    t + inverse(I) mean(s_i, i in S),

which is one step of Fisher scoring, and for a normal outcome's mean is the mean in S. So one rule serves means,
thresholds, slopes and growth factors in every family.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.spec.classes.rows import Classifier, Rows
from bayessem.spec.description.paths import unrelated_sets
from bayessem.spec.description.table import Node, Table
from bayessem.spec.specification import Specification

LONGEST_THRESHOLD_STEP, LONGEST_CORRELATION_STEP = 1.5, 0.5  # in the parameter's unit
VARIANCE_RATIOS = 1e-12, 100.0


class ClassEstimates(NamedTuple):
    """Each is (parameter, class). A size counts the units behind a value."""

    rows: Rows
    values: Floats
    sizes: Floats


@dataclass(frozen=True)
class ClassLines:
    """One class variable's (parameter, class) rows. `own` differ by class, and have the intercepts first.

    `intercepts` and `variances` are those of the variables that it affects, whether they differ or not.
    """

    own: Rows
    intercepts: Rows
    variances: Rows

    @classmethod
    def of(cls, spec: Specification, classifier: Classifier) -> "ClassLines":
        table, own = spec.table, spec.class_rows.lines[classifier]
        own = own[np.argsort([table.parameters[row].op != "~1" for row in own[:, 0]], kind="stable")]
        affected = dict.fromkeys(table.parameters[row].target for row in own[:, 0])
        pending = list(affected)
        while pending:
            effects = [path.target for _, path in table.paths_from.get(pending.pop(), ())]
            pending += [node for node in effects if node not in affected]
            affected |= dict.fromkeys(effects)
        nodes = [node for node in affected if node in table.intercept_rows and node in table.variance_rows]

        def lines(rows: Sequence[int]) -> Rows:
            count = own.shape[1]
            return np.array([table.in_all_classes[row][:count] for row in rows], np.intp).reshape(-1, count)

        variances = lines([table.variance_rows[node] for node in nodes])
        is_ours = [table.varies_with(row) in (None, classifier.variable) for row in variances[:, 0]]
        return cls(own, lines([table.intercept_rows[node] for node in nodes])[is_ours], variances[is_ours])

    @property
    def scored(self) -> Rows:
        return np.vstack([self.own, self.intercepts])


@dataclass(frozen=True)
class ClassScores:
    """The arrays are (unit, line): the standardized scores, each unit's step inverse(I) s, and its residuals."""

    spec: Specification
    lines: ClassLines
    features: Floats
    influences: Floats
    residuals: Floats  # an intercept's score is its variable's scaled residual
    weights: Floats

    @classmethod
    def of(cls, spec: Specification, lines: ClassLines, scores: Floats, counts: Floats) -> "ClassScores":
        """Scores of variables that the model leaves unrelated count as uncorrelated: the classes explain the rest."""
        scores, residuals = np.hsplit(scores, [len(lines.own)])
        features, influences = np.zeros_like(scores), np.zeros_like(scores)
        sds = np.sqrt(np.average(scores**2, axis=0, weights=counts)) + 1e-300
        for places in _related_sets(spec.table, lines.own[:, 0].tolist()):
            standard = scores[:, places] / sds[places]
            correlations = standard.T * counts @ standard / counts.sum() + 1e-9 * np.eye(len(places))
            inverse_root = np.linalg.inv(np.linalg.cholesky(correlations))
            features[:, places] = standard @ inverse_root.T
            influences[:, places] = features[:, places] @ inverse_root / sds[places]
        return cls(spec, lines, features, influences, residuals, counts)

    def subset(self, kept: NDArray[np.intp], weights: Floats) -> "ClassScores":
        features, influences, residuals = self.features[kept], self.influences[kept], self.residuals[kept]
        return replace(self, features=features, influences=influences, residuals=residuals, weights=weights)

    def estimates(self, pooled: Floats, members: Floats) -> ClassEstimates:
        """`members` has the (unit, class) chances."""
        table, own = self.spec.table, self.lines.own
        members = members.T * self.weights
        sizes = np.maximum(members.sum(axis=1), 0.5)
        averaging = members / sizes[:, None]
        longest = {"thresholds": LONGEST_THRESHOLD_STEP, "covariances": LONGEST_CORRELATION_STEP, "variances": 0}
        limits = np.array([longest.get(table.parameters[row].kind, np.inf) * self.spec.unit(row) for row in own[:, 0]])
        stepped = pooled[own] + (averaging @ self.influences).clip(-limits, limits).T
        is_kept = ~np.isin(own[:, 0], self.lines.variances[:, 0])
        rescaled = pooled[self.lines.variances] * self._variance_ratios(averaging, sizes).T
        rows = np.vstack([own[is_kept], self.lines.variances])
        return ClassEstimates(rows, np.vstack([stepped[is_kept], rescaled]), np.broadcast_to(sizes, rows.shape))

    def _variance_ratios(self, averaging: Floats, sizes: Floats) -> Floats:
        """Return the (class, variable) share of each residual's variance that is left."""
        squares, mean_differs = self.residuals**2, np.isin(self.lines.intercepts[:, 0], self.lines.own[:, 0])
        within = averaging @ squares - mean_differs * (averaging @ self.residuals) ** 2
        total = np.average(squares, axis=0, weights=self.weights)
        # Two cases' worth of the variance within all classes steadies that of a tiny one.
        common = sizes @ within / sizes.sum()
        ratios = (within * sizes[:, None] + 2 * common + 1e-300) / ((sizes[:, None] + 2) * total + 1e-300)
        return np.asarray(ratios.clip(*VARIANCE_RATIOS))


def _related_sets(table: Table, rows: Sequence[int]) -> list[list[int]]:
    """Return the rows' places in sets. The means and paths of variables that the model links are together."""
    blocks = {table.parameters[row].block for row in rows}
    links: list[list[Node | int]] = [
        [p.source, p.target]
        for row, p in enumerate(table.parameters)
        if p.block in blocks and (p.is_path or p.kind == "covariances") and table.constants.get(row) != 0
        if p.source in table.variance_rows and p.target in table.variance_rows
    ]
    ends: list[list[Node | int]] = [[row if (p := table.parameters[row]).op == "~~" else p.target] for row in rows]
    sets = ([place for place in sorted(places) if place < len(rows)] for places in unrelated_sets([*ends, *links]))
    return [places for places in sets if places]
