"""Latent classes. Within each, the model is that of a group, and each case's class is summed out."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import logsumexp, softmax

from bayessem.common.arrays import Floats
from bayessem.common.errors import listing
from bayessem.data.sample import Cases, Sample
from bayessem.identification.classes import class_moments
from bayessem.identification.null_space import NullSpace
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import INDICES, Discrepancy, GlobalFit
from bayessem.likelihoods.generalized import GeneralizedLikelihood
from bayessem.likelihoods.generalized.discrepancy import ReplicatedDiscrepancy
from bayessem.likelihoods.interface import Conditional, Likelihood, ParameterNodes
from bayessem.likelihoods.layout import Layout, draw_batches, in_chunks
from bayessem.likelihoods.normal import NormalLikelihood
from bayessem.likelihoods.simulation import class_at, log_class_shares
from bayessem.spec.description.table import Table
from bayessem.spec.priors.class_labels import membership_of


@dataclass(frozen=True)
class MixtureDiscrepancy(ReplicatedDiscrepancy):
    no_reference = "With latent classes, no one covariance matrix describes the data."

    @classmethod
    def global_fit(cls, groups: Sequence[Self], null_space: NullSpace, rng: np.random.Generator) -> GlobalFit:
        found = super().global_fit(groups, null_space, rng)
        return replace(found, degrees=None, reasons=dict.fromkeys(INDICES, cls.no_reference))


class MixtureLikelihood(GeneralizedLikelihood):
    title = "a model with latent classes"
    moments = staticmethod(class_moments)
    cases_for_information = 4, 20_000

    @staticmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        return bool(table.classes)

    @cached_property
    def within(self) -> Likelihood:
        """The likelihood that has a group for each class."""
        sample = self.sample and replace(self.sample, groups=self.sample.groups * self.table.classes)
        return (GeneralizedLikelihood if self.table.outcomes else NormalLikelihood)(self.table.as_groups, sample)

    def describe(self) -> list[str]:
        predictors = membership_of(self.table)[1]
        opening = f"Each case belongs to a latent class, of {self.table.classes}, which was summed out"
        opening += f", with a multinomial logit on {listing(predictors)}." if predictors else "."
        return [opening, *(f"Within a class: {text}" for text in self.within.describe())]

    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        from bayessem.likelihoods.mixture.nodes import add_mixture

        add_mixture(parameters, self.within.layouts, cases, latent_scores)

    def log_joint(self, cases: Cases, values: Floats) -> Floats:
        """Return the (draw, case, class) log-densities of each case and its being in each class."""
        from bayessem.likelihoods.mixture.statistics import statistics_of

        if statistics := statistics_of(self.within.layouts, cases):
            return log_class_shares(self.table, cases, values) + statistics.log_densities(values)
        terms = [self.within.casewise(layout, cases, values) for layout in self.within.layouts]
        return log_class_shares(self.table, cases, values) + np.stack(terms, axis=2)

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        distinct, kinds = cases.distinct()
        batches = draw_batches(values, distinct.n * self.table.classes)
        return np.vstack([logsumexp(self.log_joint(distinct, batch), axis=2) for batch in batches])[:, kinds]

    def class_probabilities(self, cases: Cases, values: Floats) -> Floats:
        return np.asarray(softmax(self.log_joint(cases, values), axis=2))

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        """Each draw stands for one class, by levels that are spread evenly and are the same for all cases."""
        draws, seed = values.shape[1], int(rng.integers(2**63))
        levels = (rng.permutation(draws)[:, None] + 0.5) / draws
        for rows in in_chunks(np.arange(cases.n), 4 * draws * len(layout.blocks[0].latents)):
            some, means, variances = cases.subset(rows), np.zeros(()), np.zeros(())
            drawn = class_at(self.class_probabilities(some, values), levels)[..., None]
            for number, own in enumerate(self.within.layouts):
                pieces = list(self.within.conditionals(own, some, values, np.random.default_rng(seed)))
                centres = np.concatenate([piece.means for piece in pieces], axis=1)
                spreads = np.concatenate([np.broadcast_to(p.variances, p.means.shape) for p in pieces], axis=1)
                is_in = np.tile(drawn == number, (len(centres) // draws, 1, 1))
                means, variances = np.where(is_in, centres, means), np.where(is_in, spreads, variances)
            yield Conditional(layout.blocks[0], rows, means, variances)

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        drawn = class_at(self.class_probabilities(cases, values), rng.random((values.shape[1], cases.n)))
        factors = np.array([self.within.joint_draws(own, cases, values, rng) for own in self.within.layouts])
        return np.take_along_axis(factors, drawn[None, ..., None], axis=0)[0]

    @property
    def has_marginal_kernel(self) -> bool:
        return True

    def kernel_parts(self, near: Floats) -> list[Part]:
        from bayessem.likelihoods.mixture.fast_path import MixturePath

        return MixturePath(self.table, self.data).parts(near)

    def _outer_products(self, layout: Layout, cases: Cases, rows: list[int], values: Floats, steps: Floats) -> Floats:
        (distinct, kinds), moves = cases.distinct(), np.zeros((len(values), 1 + len(rows)))
        moves[rows, range(1, 1 + len(rows))] = steps
        counts, found = np.bincount(kinds, cases.weights), []
        for batch in draw_batches(values, 20 * distinct.n * moves.shape[1]):
            terms = self.log_joint(distinct, (batch[:, :, None] + moves[:, None]).reshape(len(values), -1))
            terms = terms.reshape(batch.shape[1], moves.shape[1], *terms.shape[1:]).clip(-1e300)
            gradients = np.einsum("dpck,dck->dpc", terms[:, 1:] - terms[:, :1], softmax(terms[:, 0], axis=2))
            gradients = np.nan_to_num(gradients) / steps[:, None]
            found.append(gradients * counts @ gradients.mT)
        return np.concatenate(found)

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        return MixtureDiscrepancy(layout, sample.cases[0].n, values, sample.cases[0], self.replicates)
