"""The sum over latent classes, of results that each class gives as a group would.

With the share p_k of class k given a case's predictors x, and the case's likelihood f_k there,

    likelihood = sum over k of p_k f_k,   and   r_k = Pr(class k | data) = p_k f_k / likelihood.

The score is sum(r_k * score of f_k) in the classes' parameters, and (r_k - p_k) x in the log odds' (McLachlan and Peel
2000). A latent variable's posterior is the mixture of the classes' with the weights r_k.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import softmax

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.integrand import Wanted
from bayessem.likelihoods.general.latent_values import LatentValues
from bayessem.likelihoods.layout import Layout, draw_batches
from bayessem.likelihoods.mixture.closed_form import ClosedForm, ClosedForms
from bayessem.likelihoods.mixture.parts import class_integrals
from bayessem.likelihoods.mixture.within_group import GroupClasses
from bayessem.likelihoods.quadrature.parts import moments_at
from bayessem.likelihoods.simulated_classes import stratified_classes
from bayessem.spec.description.table import Table


class WithinClasses(Protocol):
    """The likelihood that has a group for each class. Its table lacks the last rows, which are those of membership."""

    @property
    def table(self) -> Table: ...
    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats: ...
    def scores(self, layout: Layout, cases: Cases, values: Floats, rows: Sequence[int]) -> Floats: ...


@dataclass(frozen=True)
class ClassSum:
    """It answers as an `Evaluator` does."""

    classes: GroupClasses
    cases: Cases
    within: WithinClasses
    closed_forms: ClosedForms | None  # the mixture's fast path

    @cached_property
    def _forms(self) -> list[ClosedForm]:
        """The closed forms of all the cases, or none."""
        if not self.closed_forms:
            return []
        forms, others = self.closed_forms.of(self.cases)
        return [] if len(others) else forms

    def _joined(self, by_form: Sequence[Floats]) -> Floats:
        """Put the forms' cases, which are on the last axis, back in their order."""
        if len(by_form) == 1:
            return by_form[0]
        places = np.argsort(np.concatenate([form.members for form in self._forms]))
        return np.concatenate(by_form, axis=-1).take(places, axis=-1)

    def _within_values(self, values: Floats) -> Floats:
        return values[: len(self.within.table.parameters)]

    def log_joint(self, values: Floats) -> Floats:
        """Return the (draw, case, class) logs of p_k f_k. In memory the cases come last, which speeds sums."""
        if self._forms:
            terms = self._joined([form.log_densities(values) for form in self._forms])
        else:
            within, layouts = self._within_values(values), self.classes.layouts
            terms = np.stack([self.within.casewise(layout, self.cases, within) for layout in layouts], axis=1)
        terms += self.classes.log_shares(self.cases, values).mT
        return terms.mT

    def rough_log_joint(self, values: Floats) -> Floats:
        """Return the (case, class) logs at one set of values, by the rules that a sampler starts with."""
        if self._forms:
            return np.asarray(self.log_joint(values[:, None])[0])
        distinct, kinds = self.cases.distinct()
        counts, units = np.bincount(kinds).astype(float), np.arange(distinct.n)
        by_class = class_integrals(self.classes.layouts, distinct, counts, values)
        all_moments = moments_at(self.classes.table, by_class, values[:, None])
        terms = [
            integrals.terms(units, integrals.first_rung, moments)[0, kinds]
            for integrals, moments in zip(by_class, all_moments, strict=True)
        ]
        return np.asarray(self.classes.log_shares(self.cases, values[:, None])[0] + np.transpose(terms))

    def log_likelihoods(self, values: Floats) -> Floats:
        distinct, kinds = self.cases.distinct()
        of_distinct = replace(self, cases=distinct)
        batches = draw_batches(values, distinct.n * len(self.classes.layouts))
        return np.vstack([_log_sum_in_place(of_distinct.log_joint(batch)) for batch in batches])[:, kinds]

    def _class_scores(self, values: Floats, rows_by_class: Sequence[list[int]]) -> Iterator[Floats]:
        """Yield the (draw, row, case) scores of each f_k."""
        if self._forms:
            yield from map(
                self._joined, zip(*(form.scores(values, rows_by_class) for form in self._forms), strict=True)
            )
            return
        for layout, rows in zip(self.classes.layouts, rows_by_class, strict=True):
            if rows:
                yield np.nan_to_num(self.within.scores(layout, self.cases, self._within_values(values), rows)).mT
            else:
                yield np.empty((values.shape[1], 0, self.cases.n))

    def scores(self, values: Floats, rows: Sequence[int]) -> Floats:
        probabilities = softmax(self.log_joint(values), axis=2).mT
        excess = probabilities - np.exp(self.classes.log_shares(self.cases, values)).mT
        design, place_of = self.classes.design(self.cases), {row: place for place, row in enumerate(rows)}
        blocks = {row: p.block for row, p in enumerate(self.within.table.parameters) if row in place_of}
        rows_by_class = [[row for row in blocks if blocks[row] == layout.position] for layout in self.classes.layouts]
        scores = np.zeros((values.shape[1], len(rows), self.cases.n))
        for k, class_scores in enumerate(self._class_scores(values, rows_by_class)):
            class_scores *= probabilities[:, [k]]
            scores[:, [place_of[row] for row in rows_by_class[k]]] = class_scores
            for row, column in zip(self.classes.log_odds_rows[k].tolist(), design.T, strict=True):
                if row in place_of:
                    scores[:, place_of[row]] = excess[:, k] * column
        return scores.mT

    def latent_values(
        self, values: Floats, wanted: Sequence[Wanted], rng: np.random.Generator, are_joint: bool = True
    ) -> list[LatentValues]:
        """Each draw stands for one class of each case, chosen by stratified sampling over the draws."""
        classes = stratified_classes(softmax(self.log_joint(values), axis=2), rng, are_joint)
        mixed = np.empty((len(LatentValues._fields), *classes.shape, len(wanted[0].names)))
        for k, layout in enumerate(self.classes.layouts):
            (in_class,) = Evaluator(layout, self.cases).latent_values(
                self._within_values(values), wanted, rng, are_joint
            )
            np.copyto(mixed, in_class, where=(classes == k)[..., None])
        return [LatentValues(*mixed)]


def _log_sum_in_place(terms: Floats) -> Floats:
    """Return the log of the sum of exp(terms) over the last axis, with no copy of these largest of all arrays."""
    highest = np.nan_to_num(terms.max(axis=-1), copy=False)
    terms -= highest[..., None]
    with np.errstate(divide="ignore"):
        return np.asarray(highest + np.log(np.exp(terms, out=terms).sum(axis=-1)))
