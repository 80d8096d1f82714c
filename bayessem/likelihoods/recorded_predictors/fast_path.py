"""Classes whose predictors x have a model of their own, as covariates with gaps and mediators do.

A case that has all of them needs no integral over them, since

    log p(x, y) = log p(x) + log p(y | x).

The second term is the likelihood of a model with fixed covariates, which another fast path computes. Only the cases
with a gap in x go to the general evaluator.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.fast_path import FastPath
from bayessem.likelihoods.general.evaluator import Evaluator
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.mixture.fast_path import MixturePath
from bayessem.likelihoods.quadrature.parts import refuse_too_many_sampled
from bayessem.likelihoods.submodels import Submodel
from bayessem.likelihoods.transitions.fast_path import TransitionPath
from bayessem.spec.classes.parts import causes_of, depends_on_classes, table_of_part
from bayessem.spec.description.paths import reached
from bayessem.spec.description.table import Node, Table


class RecordedPredictorsPath(FastPath):
    @staticmethod
    def takes(table: Table, sample: Sample) -> bool:
        if not table.classes or table.has_levels or table.has_chains:
            return False
        return RecordedPredictorsPath(table, sample).given_predictors is not None

    @cached_property
    def _groups(self) -> list["_Group"]:
        return list(map(_Group, self.layouts, self.sample.cases))

    @cached_property
    def given_predictors(self) -> FastPath | None:
        """The fast path for the complete cases, given their predictors."""
        if not all(group.can_be_divided for group in self._groups):
            return None
        table = _with_fixed_covariates(self.table, [group.predictors for group in self._groups])
        if table is None:
            return None
        sample = replace(self.sample, groups=tuple(group.complete for group in self._groups))
        return next((path(table, sample) for path in (MixturePath, TransitionPath) if path.takes(table, sample)), None)

    @cached_property
    def _of_incomplete(self) -> list[Evaluator]:
        return [Evaluator(group.layout, group.incomplete) for group in self._groups if group.incomplete.n]

    @property
    def is_marginal(self) -> bool:
        return all(evaluator.is_marginal for evaluator in self._of_incomplete)

    def parts(self, near: Floats) -> list[Part]:
        given = self.given_predictors
        assert given
        parts = Submodel(given.table, range(len(near))).in_larger(given.parts(near))
        parts += [part for group in self._groups for part in group.parts_of_predictors(near)]
        parts += [part for evaluator in self._of_incomplete for part in evaluator.parts(near)]
        refuse_too_many_sampled(sum(part.auxiliary for part in parts))
        return parts


@dataclass(frozen=True)
class _Group:
    layout: Layout
    cases: Cases

    @cached_property
    def predictors(self) -> list[str]:
        """The modelled variables that predict the classes, with their causes, and any covariates with gaps.

        The products of these count among them.
        """
        table, number = self.layout.table, self.layout.numbers[0]
        causes = causes_of(table, number)
        direct = {*table.class_networks[self.layout.position].predictors, *table.blocks[number].modelled_covariates}
        names = direct.union(*(reached(name, causes) for name in direct if name in causes))
        names |= {name for name in table.blocks[number].products if causes[name] <= names}
        return [name for name in causes if name in names]

    @property
    def can_be_divided(self) -> bool:
        """A product of the predictors is recorded with them. A latent variable or a latent response never is."""
        table, block = self.layout.table, self.layout.blocks[0]
        recordable = {*block.observed, *block.products}.difference(table.outcome_of)
        recordable -= depends_on_classes(table, self.layout.numbers[0])
        return recordable.issuperset(self.predictors) and not self._has_gap.all()

    @cached_property
    def _has_gap(self) -> NDArray[np.bool_]:
        recorded = [name for name in self.predictors if name in self.layout.blocks[0].observed]
        return np.asarray(np.isnan(self.cases.take(recorded)).any(axis=1))

    @cached_property
    def complete(self) -> Cases:
        """The cases with no gap in a predictor, and with a column for each product."""
        cases, number = self.cases.subset(np.flatnonzero(~self._has_gap)), self.layout.numbers[0]
        for name in (name for name in self.layout.blocks[0].products if name in self.predictors):
            factors = cases.take([node.name for node in self.layout.table.multiplicands(Node(number, name))])
            values = np.column_stack([cases.values, factors.prod(axis=1)])
            cases = replace(cases, columns=(*cases.columns, name), values=values)
        return cases

    @cached_property
    def incomplete(self) -> Cases:
        psus = None if self.cases.psus is None else self.cases.psus[self._has_gap]
        return replace(self.cases.subset(np.flatnonzero(self._has_gap)), psus=psus)

    def parts_of_predictors(self, near: Floats) -> list[Part]:
        """Return those of log p(x) in the complete cases."""
        table, rows = table_of_part(self.layout.table, self.layout.numbers[0], self.predictors, (), {})
        if not rows:
            return []
        return Submodel(table, rows).in_larger(Evaluator(Layout(table, 0), self.complete).parts(near[rows]))


def _with_fixed_covariates(table: Table, predictors: Sequence[Collection[str]]) -> Table | None:
    """Return the model given each group's predictors. It has the same rows, with those of the predictors' model at 0.

    There is none if the text ties one of those to another row.
    """
    by_block = [predictors[table.group_of(number)] for number in range(len(table.blocks))]
    rows = {
        row
        for row, parameter in enumerate(table.parameters)
        if parameter.kind != "memberships" and parameter.target.name in by_block[parameter.block]
    }
    if not rows or any(row not in rows and not rows.isdisjoint(rule.terms) for row, rule in table.rules.items()):
        return None
    blocks = tuple(
        replace(
            block,
            observed=tuple(name for name in block.observed if name not in names),
            products=tuple(name for name in block.products if name not in names),
            covariates=(*block.covariates, *names),
            modelled_covariates=(),
            shapes=(),
        )
        for block, names in zip(table.blocks, by_block, strict=True)
    )
    return replace(table.with_zeros(rows), blocks=blocks)
