"""Starting values for a mixture, from partitions of the cases.

A partition gives every unit a class of each class variable. The variables of a family are partitioned as one sample,
so that their classes mean the same. `class_scores.py` turns a partition into each class's own parameters, and the
table of each variable against its parents gives the log odds.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.mixture.units import ClassifiedUnits
from bayessem.sampling.class_scores import ClassLines, ClassScores
from bayessem.sampling.partitions import Labels, Partitions
from bayessem.spec.description.class_rows import Classifier
from bayessem.spec.description.values import completed
from bayessem.spec.priors.class_labels import Family, leads_of
from bayessem.spec.specification import Specification

type Members = Mapping[Classifier, Floats]  # each one's (unit, class) chances

MOST_CASES, EXTREME_CASES = 3000, 500  # of a larger sample, the most extreme cases and a random part of the others


class ClassStarts:
    """`pooled` holds every row's value in the best solution whose classes are all alike."""

    def __init__(self, spec: Specification, likelihood: Likelihood, pooled: Floats, rng: np.random.Generator) -> None:
        self._spec, self._pooled, self._rng = spec, pooled, rng
        self._units: list[ClassifiedUnits] = []
        self._scores: dict[Classifier, ClassScores] = {}
        for units in ClassifiedUnits.of(likelihood):
            lines = {classifier: ClassLines.of(spec, classifier) for classifier in units.classifiers}
            raw = units.scores(pooled, {classifier: its.scored for classifier, its in lines.items()})
            scores = {key: ClassScores.of(spec, lines[key], raw[key], units.counts) for key in lines}
            kept, weights = _subsample(np.hstack([its.features for its in scores.values()]), units.counts, rng)
            self._units.append(units.subset(kept))
            self._scores |= {classifier: its.subset(kept, weights) for classifier, its in scores.items()}
        self._partitions = cache(self._partitions_of)

    def clustered(self, count: int) -> Floats:
        """Return (row, start) values from k-means."""
        starts = []
        for attempt in range(count):
            members: dict[Classifier, Floats] = {}
            for family in self._spec.class_families:
                members |= self._members(family.members, self._partitions(tuple(family.members)).clustered(attempt))
            starts.append(self._values(members))
        return from_last_class(self._spec, np.transpose(starts))

    def rearranged(self, solution: Floats, classes: Iterable[tuple[Family, int]]) -> Floats:
        """Return (row, start) values in which one of these classes is dissolved, and formed anew elsewhere."""
        log_chances = {key: its for units in self._units for key, its in units.log_chances(solution).items()}
        as_they_are, starts = {classifier: np.exp(its) for classifier, its in log_chances.items()}, []
        for family, dissolved in classes:
            stacked = np.vstack([log_chances[member] for member in family.members])
            for labels in self._partitions(tuple(family.members)).formed_anew(stacked, dissolved):
                starts.append(self._values(as_they_are | self._members(family.members, labels)))
        return from_last_class(self._spec, np.transpose(starts))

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
        variables = self._spec.table.class_variables
        children = [parent._replace(variable=child.name) for child in variables if parent.variable in child.causes]
        noise = self._rng.normal(size=len(self._scores[parent].weights))  # which serves if it has none
        features = {
            (kind, (number, key)): feature
            for number, child in enumerate(children)
            for (kind, key), feature in self._features_of(child, [child]).items()
        }
        return features or {("noise", 0): noise}

    def _members(self, classifiers: Sequence[Classifier], labels: Labels) -> dict[Classifier, Floats]:
        ends = np.cumsum([len(self._scores[classifier].weights) for classifier in classifiers])
        indicators = np.eye(self._spec.class_rows.counts[classifiers[0]])[labels]
        return dict(zip(classifiers, np.split(indicators, ends[:-1]), strict=True))

    def _values(self, members: Members) -> Floats:
        """A parameter that classes or variables share takes the mean of their estimates, weighted by their sizes."""
        table, values = self._spec.table, self._pooled.copy()
        sums, sizes = np.zeros((2, len(values)))
        for classifier, scores in self._scores.items():
            lines, estimates, class_sizes = scores.estimates(self._pooled, members[classifier])
            np.add.at(sums, self._leads[lines], estimates * class_sizes)
            np.add.at(sizes, self._leads[lines], np.broadcast_to(class_sizes, lines.shape))
            self._set_log_odds(values, classifier, members)
        is_estimated = sizes[self._leads] > 0
        values[is_estimated] = sums[self._leads][is_estimated] / sizes[self._leads][is_estimated]
        growth = {
            node: values[row] / self._pooled[row]
            for node, row in table.variance_rows.items()
            if row not in table.constants
        }
        for row, covariance in table.of_kind("covariances"):  # which keeps the correlations
            values[row] *= np.sqrt(growth.get(covariance.source, 1.0) * growth.get(covariance.target, 1.0))
        return values

    @cached_property
    def _leads(self) -> NDArray[np.intp]:
        """For each row, the first of those that are one parameter with it."""
        return np.array([self._spec.table.equal_to(row)[0] for row in range(len(self._pooled))])

    def _set_log_odds(self, values: Floats, classifier: Classifier, members: Members) -> None:
        """Fit the logs of a variable's counts in its parents' classes by least squares. The slopes start at 0."""
        table, lines = self._spec.table, self._spec.class_rows.log_odds[classifier]
        network = table.class_networks[classifier.group]
        parents = network.by_name[classifier.variable].parents
        in_cells = self._scores[classifier].weights[:, None]
        for parent in parents:
            of_parent = members[classifier._replace(variable=parent)]
            in_cells = (in_cells[:, :, None] * of_parent[:, None]).reshape(len(in_cells), -1)
        counts = np.maximum(in_cells.T @ members[classifier], 0.5)
        terms = [table.parameters[row] for row in lines[:, 0]]
        cells = [set(zip(parents, classes, strict=True)) for classes in network.combinations(parents)]
        design = np.array([[not term.predictor and cell.issuperset(term.given) for term in terms] for cell in cells])
        roots = np.sqrt(counts.sum(axis=1, keepdims=True))
        values[lines], *_ = np.linalg.lstsq(design * roots, np.log(counts) * roots)


def from_last_class(spec: Specification, values: Floats) -> Floats:
    """Return (row, start) values whose log odds and factor means are measured from the last class's."""
    return completed(spec.table, spec.class_rows.reordered(values, {}))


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
