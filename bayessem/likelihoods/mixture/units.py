"""The units that class variables classify, with what a search for the classes needs to know of each."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture import is_plain_mixture
from bayessem.spec.description.class_rows import Classifier, Rows

NO_CHANCE = 1e-300


@dataclass(frozen=True)
class ClassifiedUnits:
    """One group's. `values` holds one value for each row of the table."""

    likelihood: Likelihood
    layout: Layout
    cases: Cases
    classifiers: Sequence[Classifier]

    @classmethod
    def of(cls, likelihood: Likelihood) -> Iterator["ClassifiedUnits"]:
        for layout, cases in zip(likelihood.layouts, likelihood.data.cases, strict=True):
            classifiers = [Classifier(layout.position, variable.name) for variable in likelihood.table.class_variables]
            yield cls(likelihood, layout, cases, classifiers)

    @property
    def counts(self) -> Floats:
        return self.cases.counts

    def subset(self, kept: NDArray[np.intp]) -> "ClassifiedUnits":
        return replace(self, cases=self.cases.subset(kept))

    def log_chances(self, values: Floats) -> dict[Classifier, Floats]:
        """Return the (unit, class) log-probabilities given the data, only as exact as a search needs."""
        if is_plain_mixture(self.likelihood.table):
            return {self.classifiers[0]: log_softmax(self.likelihood.rough_log_joint(self.cases, values), axis=1)}
        scopes, rng = [[classifier.variable] for classifier in self.classifiers], np.random.default_rng(0)
        distinct, kinds = self.cases.distinct()
        with np.errstate(all="ignore"):
            posteriors = self.likelihood.classes_of(self.layout, distinct, scopes, values[:, None], rng)
        return {
            classifier: np.log(np.nan_to_num(posterior.probabilities[0, kinds]).clip(NO_CHANCE))
            for classifier, posterior in zip(self.classifiers, posteriors, strict=True)
        }

    def scores(self, values: Floats, lines: Mapping[Classifier, Rows]) -> dict[Classifier, Floats]:
        """Return the (unit, line) derivatives of a unit's log-density within the classes where a line is free.

        `lines` are (parameter, class) rows, and the classes are about alike at these values.
        """
        table, (distinct, kinds) = self.likelihood.table, self.cases.distinct()
        rows = sorted({row for its in lines.values() for row in its.ravel().tolist() if row not in table.constants})
        with np.errstate(all="ignore"):
            by_row = self.likelihood.scores(self.layout, distinct, values[:, None], rows)[0]
        by_row = np.column_stack([np.nan_to_num(by_row, posinf=0.0, neginf=0.0), np.zeros(distinct.n)])
        place_of = np.full(len(values), len(rows))
        place_of[rows] = np.arange(len(rows))
        scores = {}
        for classifier, log_chances in self.log_chances(values).items():
            places = place_of[lines[classifier]]
            chance_of_free = np.exp(log_chances) @ (places < len(rows)).T
            scores[classifier] = by_row[:, places].sum(axis=2)[kinds] / chance_of_free.clip(1e-12)
        return scores
