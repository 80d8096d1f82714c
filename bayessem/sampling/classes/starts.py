"""Starting values for a mixture, from partitions of the cases.

A partition gives every unit a class of each class variable. The variables of a family are partitioned as one sample,
so that their classes mean the same. `scores.py` turns a partition into each class's own parameters, and the
table of each variable against its parents gives the log odds.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.likelihoods.classified_units import ClassifiedUnits
from bayessem.likelihoods.interface import Likelihood
from bayessem.sampling.classes.partitions import Labels, Partitions
from bayessem.sampling.classes.scores import ClassEstimates, ClassLines, ClassScores
from bayessem.spec.classes.rows import Classifier, Rows
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import ClassFamily, leads_of, like_families
from bayessem.spec.specification import Specification

type Members = Mapping[Classifier, Floats]  # each one's (unit, class) chances

MOST_CASES, EXTREME_CASES = 3000, 500  # of a larger sample, the most extreme cases and a random part of the others
MOVERS_AND_STAYERS = 0.7, 0.3


class ClassStarts:
    """`pooled` holds every row's value in the best solution whose classes are all alike."""

    def __init__(self, spec: Specification, likelihood: Likelihood, pooled: Floats, rng: np.random.Generator) -> None:
        self._spec, self._pooled, self._rng = spec, pooled, rng
        self._all_units: list[ClassifiedUnits] = []
        self._scores: dict[Classifier, ClassScores] = {}
        for units in ClassifiedUnits.of(likelihood):
            lines = {classifier: ClassLines.of(spec, classifier) for classifier in units.classifiers}
            raw = units.scores(pooled, {classifier: its.scored for classifier, its in lines.items()})
            scores = {key: ClassScores.of(spec, lines[key], raw[key], units.counts) for key in lines}
            if units.cases.are_independent and len(units.counts) > MOST_CASES:
                kept, weights = _subsample(np.hstack([its.features for its in scores.values()]), units.counts, rng)
                units, scores = units.subset(kept), {key: its.subset(kept, weights) for key, its in scores.items()}
            self._all_units.append(units)
            self._scores |= scores
        self._units = {classifier: units for units in self._all_units for classifier in units.classifiers}
        self._partitions = cache(self._partitions_of)

    def clustered(self, count: int) -> Floats:
        """Return (row, start) values from k-means. In every other one, waves or groups that are alike count as one."""
        starts, apart = [], [[family] for family in self._spec.class_families]
        together = like_families(self._spec.class_rows, self._spec.class_families)
        for attempt in range(count):
            members: dict[Classifier, Floats] = {}
            for classifiers in map(self._partitioned, apart if attempt % 2 else together):
                members |= self._members(classifiers, self._partitions(classifiers).clustered(attempt))
            for mover in filter(self._spec.class_rows.is_mover, self._scores):
                members[mover] = np.tile(MOVERS_AND_STAYERS, (len(members[mover]), 1))
            starts.append(self._values(self._estimates(members, members.keys())))
        return from_last_class(self._spec, np.transpose(starts))

    def rearranged(self, solution: Floats, classes: Iterable[tuple[ClassFamily, int]]) -> Floats:
        """Return (row, start) values in which one of these classes is dissolved, and formed anew elsewhere."""
        log_chances = {key: its for units in self._all_units for key, its in units.log_chances(solution).items()}
        as_they_are, starts = {classifier: np.exp(its) for classifier, its in log_chances.items()}, []
        estimates = self._estimates(as_they_are, as_they_are.keys())
        for family, dissolved in classes:
            classifiers = self._partitioned([family])
            stacked = np.vstack([log_chances[classifier] for classifier in classifiers])
            for labels in self._partitions(classifiers).formed_anew(stacked, dissolved):
                members = as_they_are | self._members(classifiers, labels)
                starts.append(self._values(estimates | self._estimates(members, classifiers)))
        return from_last_class(self._spec, np.transpose(starts))

    def _partitioned(self, families: Sequence[ClassFamily]) -> tuple[Classifier, ...]:
        return tuple(member for family in families for member in family.members if member in self._scores)

    def _partitions_of(self, classifiers: tuple[Classifier, ...]) -> Partitions:
        """Stack the units of these variables. A feature that one of them lacks is 0 there."""
        by_classifier = [self._features_of(classifier, classifiers) for classifier in classifiers]
        keys = list(dict.fromkeys(key for features in by_classifier for key in features))
        weights = [self._scores[classifier].weights for classifier in classifiers]
        stacked = [
            np.reshape([features.get(key, 0 * its_weights) for key in keys], (len(keys), len(its_weights))).T
            for features, its_weights in zip(by_classifier, weights, strict=True)
        ]
        has_tails = np.array([kind != "thresholds" for kind, _ in keys], dtype=bool)
        classes = self._spec.class_rows.counts[classifiers[0]]
        return Partitions(np.vstack(stacked), has_tails, np.concatenate(weights), classes, self._rng)

    def _features_of(self, classifier: Classifier, among: Sequence[Classifier]) -> dict[tuple[str, object], Floats]:
        """Tied parameters have one key, and the others go by their order. With none, take the children's features."""
        table, scores = self._spec.table, self._scores[classifier]
        if not len(scores.lines.own):
            return self._features_of_children(classifier)
        others = (self._scores[other].lines.own for other in among if other != classifier)
        of_others = {leads_of(table, line) for lines in others for line in lines}
        features: dict[tuple[str, object], Floats] = {}
        untied: dict[str, int] = defaultdict(int)
        for line, feature in zip(scores.lines.own, scores.features.T, strict=True):
            kind, leads = table.parameters[line[0]].kind, leads_of(table, line)
            is_tied = leads in of_others and (kind, leads) not in features
            untied[kind] += not is_tied
            features[kind, leads if is_tied else untied[kind]] = feature
        return features

    def _features_of_children(self, parent: Classifier) -> dict[tuple[str, object], Floats]:
        """A cluster has the means of its cases' features."""
        units, features = self._units[parent], dict[tuple[str, object], Floats]()
        for child in self._scores:
            if child.group == parent.group and parent.variable in self._spec.class_rows.variable(child).causes:
                for (kind, key), feature in self._features_of(child, [child]).items():
                    is_lower = units.are_clusters and not self._units[child].are_clusters
                    features[kind, (child.variable, key)] = (
                        units.cases.cluster_means(feature[:, None])[:, 0] if is_lower else feature
                    )
        return features or {("noise", 0): self._rng.normal(size=len(units.counts))}

    def _members(self, classifiers: Sequence[Classifier], labels: Labels) -> dict[Classifier, Floats]:
        ends = np.cumsum([len(self._scores[classifier].weights) for classifier in classifiers])
        indicators = np.eye(self._spec.class_rows.counts[classifiers[0]])[labels]
        return dict(zip(classifiers, np.split(indicators, ends[:-1]), strict=True))

    def _estimates(self, members: Members, changed: Collection[Classifier]) -> dict[object, ClassEstimates]:
        """Return those that rest on the `changed` variables' classes, under keys that stay the same."""
        estimates: dict[object, ClassEstimates] = {
            key: self._scores[key].estimates(self._pooled, members[key]) for key in changed
        }
        for child in dict.fromkeys(child for key in changed for child in self._children[key]):
            lines = self._spec.class_rows.log_odds[child]
            estimates["log odds", child] = ClassEstimates(lines, self._log_odds(child, members), np.ones(lines.shape))
        return estimates

    @cached_property
    def _children(self) -> Mapping[Classifier, list[Classifier]]:
        """For each variable that is partitioned, all whose log odds rest on its classes. It is among them."""
        rows, children = self._spec.class_rows, defaultdict(list)
        for child in rows.counts:
            for name in (child.variable, *rows.variable(child).parents):
                children[rows.now(child._replace(variable=name))].append(child)
        return children

    def _values(self, estimates: Mapping[object, ClassEstimates]) -> Floats:
        """A parameter that classes or variables share takes the mean of their estimates, weighted by their sizes.

        The correlations stay as they are with one class.
        """
        rows, found, weights = (np.concatenate(arrays, axis=None) for arrays in zip(*estimates.values(), strict=True))
        sums, sizes = (
            np.bincount(self._leads[rows], its, len(self._leads))[self._leads] for its in (found * weights, weights)
        )
        values = np.divide(sums, sizes, out=self._pooled.copy(), where=sizes > 0)
        covariances, variances = self._covariances[0], self._covariances[1:]
        values[covariances] *= np.sqrt(np.prod(values[variances] / self._pooled[variances], axis=0))
        return values

    @cached_property
    def _covariances(self) -> Rows:
        """Three lines of rows: the covariances between variables that vary, and the variances at their two ends."""
        table = self._spec.table
        rows = [
            (row, table.variance_rows[p.source], table.variance_rows[p.target])
            for row, p in table.of_kind("covariances")
        ]
        return np.array([three for three in rows if self._pooled[list(three[1:])].all()], np.intp).reshape(-1, 3).T

    @cached_property
    def _leads(self) -> NDArray[np.intp]:
        """For each row, the first of those that are one parameter with it."""
        return np.array([self._spec.table.equal_to(row)[0] for row in range(len(self._pooled))])

    def _log_odds(self, classifier: Classifier, members: Members) -> Floats:
        """Fit the logs of a variable's counts in its parents' classes by least squares. The slopes start at 0."""
        table, rows = self._spec.table, self._spec.class_rows
        parents, classified = rows.variable(classifier).parents, rows.now(classifier)
        in_cells = self._scores[classified].weights[:, None]
        for parent in parents:
            of_parent = self._of_parent(classifier, classifier._replace(variable=parent), members)
            in_cells = (in_cells[:, :, None] * of_parent[:, None]).reshape(len(in_cells), -1)
        counts = np.maximum(in_cells.T @ members[classified], 0.5)
        terms = [table.parameters[row] for row in rows.log_odds[classifier][:, 0]]
        combinations = table.class_networks[classifier.group].combinations(parents)
        cells = [set(zip(parents, classes, strict=True)) for classes in combinations]
        design = np.array([[not term.predictor and cell.issuperset(term.given) for term in terms] for cell in cells])
        roots = np.sqrt(counts.sum(axis=1, keepdims=True))
        logs = np.linalg.lstsq(design * roots, np.log(counts) * roots)[0]
        return logs - logs[:, -1:]

    def _of_parent(self, child: Classifier, parent: Classifier, members: Members) -> Floats:
        """Return a parent's chances for each of its child's units. All occasions stand in for a chain's first."""
        rows = self._spec.class_rows
        units, chances = self._units[rows.now(child)], members[rows.now(parent)]
        if parent != rows.now(parent) and child == rows.now(child):
            return chances[units.earlier] * (units.earlier >= 0)[:, None]
        return chances[units.within(self._units[rows.now(parent)])]


def from_last_class(spec: Specification, values: Floats) -> Floats:
    """Return (row, start) values whose log odds and factor means are measured from the last class's."""
    return completed(spec.table, spec.class_rows.reordered(values, {}))


def _subsample(features: Floats, counts: Floats, rng: np.random.Generator) -> tuple[Labels, Floats]:
    """Return the cases to partition, in their order, and how many each stands for."""
    order = np.argsort(-np.abs(features).max(axis=1, initial=0.0))
    weights = np.zeros(len(counts))
    weights[order[:EXTREME_CASES]] = 1.0
    drawn = rng.choice(order[EXTREME_CASES:], MOST_CASES - EXTREME_CASES, replace=False)
    weights[drawn] = (len(counts) - EXTREME_CASES) / len(drawn)
    kept = np.flatnonzero(weights)
    return kept, (weights * counts)[kept]
