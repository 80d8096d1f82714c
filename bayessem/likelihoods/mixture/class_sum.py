"""The sum over latent classes, of results that each class gives as a group would.

With the share p_k of class k given a case's predictors x, and the case's likelihood f_k there,

    likelihood = sum over k of p_k f_k,   and   r_k = Pr(class k | data) = p_k f_k / likelihood.

The score is sum(r_k * score of f_k) in the classes' parameters, and (r_k - p_k) x in the log odds' (McLachlan and Peel
2000). A latent variable's posterior is the mixture of the classes' with the weights r_k.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Protocol

import numpy as np
from scipy.special import logsumexp, softmax

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, with_constant
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.general.integrand import Wanted
from bayessem.likelihoods.general.latent_values import LatentValues
from bayessem.likelihoods.layout import Layout, draw_batches
from bayessem.likelihoods.mixture.statistics import Statistics, statistics_of
from bayessem.likelihoods.simulation import class_at, log_class_shares
from bayessem.spec.description.table import Table
from bayessem.spec.priors.class_labels import membership_of


class WithinClasses(Protocol):
    """The likelihood that has a group for each class. Its table lacks the last rows, which are those of membership."""

    @property
    def table(self) -> Table: ...
    @property
    def layouts(self) -> list[Layout]: ...
    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats: ...
    def scores(self, layout: Layout, cases: Cases, values: Floats, rows: Sequence[int]) -> Floats: ...


@dataclass(frozen=True)
class ClassSum:
    """It answers as an `Evaluator` does."""

    table: Table
    cases: Cases
    within: WithinClasses
    may_use_statistics: bool  # the mixture's fast path, where they exist

    @cached_property
    def _statistics(self) -> Statistics | None:
        return statistics_of(self.within.layouts, self.cases) if self.may_use_statistics else None

    def _within_values(self, values: Floats) -> Floats:
        return values[: len(self.within.table.parameters)]

    def log_joint(self, values: Floats) -> Floats:
        """Return the (draw, case, class) logs of p_k f_k."""
        if self._statistics:
            return log_class_shares(self.table, self.cases, values) + self._statistics.log_densities(values)
        terms = [
            self.within.casewise(layout, self.cases, self._within_values(values)) for layout in self.within.layouts
        ]
        return log_class_shares(self.table, self.cases, values) + np.stack(terms, axis=2)

    def log_likelihoods(self, values: Floats) -> Floats:
        distinct, kinds = self.cases.distinct()
        of_distinct, batches = replace(self, cases=distinct), draw_batches(values, distinct.n * self.table.classes)
        return np.vstack([logsumexp(of_distinct.log_joint(batch), axis=2) for batch in batches])[:, kinds]

    def _class_scores(self, layout: Layout, values: Floats, rows: list[int]) -> Floats:
        if self._statistics:
            return self._statistics.scores(layout, values, rows)
        return self.within.scores(layout, self.cases, self._within_values(values), rows)

    def scores(self, values: Floats, rows: Sequence[int]) -> Floats:
        probabilities = softmax(self.log_joint(values), axis=2)
        excess = probabilities - np.exp(log_class_shares(self.table, self.cases, values))
        log_odds_rows, predictors = membership_of(self.table)
        design = with_constant(self.cases.take(predictors))
        scores = np.zeros((values.shape[1], self.cases.n, len(values)))
        for k, layout in enumerate(self.within.layouts):
            of_class = [row for row, p in enumerate(self.within.table.parameters) if p.block == k and row in rows]
            if of_class:
                class_scores = self._class_scores(layout, values, of_class)
                scores[..., of_class] = probabilities[..., [k]] * np.nan_to_num(class_scores)
            scores[..., log_odds_rows[k]] = excess[..., [k]] * design
        return scores[..., list(rows)]

    def latent_values(
        self, values: Floats, wanted: Sequence[Wanted], rng: np.random.Generator, are_joint: bool = True
    ) -> list[LatentValues]:
        """Each draw stands for one class of each case, chosen by stratified sampling over the draws."""
        draws, cases = values.shape[1], self.cases.n if are_joint else 1
        strata = rng.permuted(np.tile(np.arange(draws)[:, None], cases), axis=0)
        classes = class_at(softmax(self.log_joint(values), axis=2), (strata + rng.random(strata.shape)) / draws)
        mixed = np.empty((len(LatentValues._fields), draws, self.cases.n, len(wanted[0].names)))
        for k, layout in enumerate(self.within.layouts):
            (in_class,) = Evaluator(layout, self.cases).latent_values(
                self._within_values(values), wanted, rng, are_joint
            )
            np.copyto(mixed, in_class, where=(classes == k)[..., None])
        return [LatentValues(*mixed)]
