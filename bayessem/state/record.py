"""All that a `Model` is, as one frozen record."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from bayessem.common.errors import BayesSEMError
from bayessem.data.loading import Data, load_sample
from bayessem.data.new_rows import sample_to_score
from bayessem.data.pilot_fits import with_row_summaries
from bayessem.data.sample import Sample, with_constant
from bayessem.identification.drafts import Draft
from bayessem.identification.solutions import TIME_LIMIT
from bayessem.likelihoods.choice import likelihood_for
from bayessem.likelihoods.extended import ExtendedLikelihood
from bayessem.likelihoods.interface import Likelihood
from bayessem.posterior.simulation import group_sizes, simulate_frame
from bayessem.results.identification import Identification
from bayessem.spec import applicability
from bayessem.spec.applicability import Request
from bayessem.spec.building.design import design_without_data
from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.membership import Membership
from bayessem.spec.description.options import EVERY_COLUMN, Design, Options, keywords_of
from bayessem.spec.description.rotation_options import read_rotation
from bayessem.spec.description.table import Table
from bayessem.spec.description.units import Scales
from bayessem.spec.first_indicators import has_stated_unit, is_weak, standardized_weights, strongest, with_first
from bayessem.spec.priors.class_labels import membership_of
from bayessem.spec.specification import Specification, specify
from bayessem.syntax.lavaan import read_statements
from bayessem.syntax.statements import Statements

if TYPE_CHECKING:
    from bayessem.symbolic.changes import Step
    from bayessem.symbolic.surrogates import Lineage


@dataclass(frozen=True)
class ModelRecord:
    statements: Statements
    options: Options
    priors: Mapping[str, str | Prior]  # as the user gave them
    design: Design
    spec: Specification
    likelihood: Likelihood
    notes: tuple[str, ...]
    lineage: "Lineage | None" = None  # of a surrogate
    centred: bool = False  # if so, the algebra leaves out the means

    @classmethod
    def of(
        cls,
        statements: Statements,
        options: Options,
        priors: Mapping[str, str | Prior],
        sample: Sample | None,
        scales: Scales | None = None,
    ) -> "ModelRecord":
        """The default priors follow `scales`, or else the sample's."""
        design, notes = (sample.design, sample.notes) if sample else design_without_data(statements, options)
        with_rows = partial(with_row_summaries, sample) if sample and scales is None else None
        scales = scales or (sample.scales if sample else Scales())
        spec = specify(statements, options, design, scales, priors, with_rows)
        if sample and spec.table.classes > 1:
            spec = replace(spec, table=with_membership(spec.table, sample))
        return cls(
            statements, options, priors, design, spec, likelihood_for(spec.table, sample), (*notes, *spec.table.notes)
        )

    @property
    def table(self) -> Table:
        return self.spec.table

    @property
    def sample(self) -> Sample | None:
        return self.likelihood.sample

    @cached_property
    def unrotated(self) -> "ModelRecord":
        """The model that is sampled. Frozen priors keep their widths, and the data at hand choose the echelon form."""
        from bayessem.sampling.starts import scaled_by

        if not self.table.rotations:
            return self
        spec = replace(self.spec, pilot=scaled_by(self.spec, self.data("A fit").scales).pilot).unrotated
        return replace(self, spec=spec, likelihood=replace(self.likelihood, table=spec.table))

    def with_strong_first_indicators(self) -> "ModelRecord":
        """Return the model in which no composite with causes or covariances rests on a weak first indicator."""
        statements, notes = self.statements, []
        for composite, weights in standardized_weights(self.spec).items() if self.sample else ():
            first, best = next(iter(weights)), strongest(weights)
            if best == first:
                continue
            turned = read_statements(with_first(statements, composite, best))
            weights = standardized_weights(self.of(turned, self.options, {}, self.sample).spec)[composite]
            if not is_weak(first, weights, min(self.data("A fit").sizes)):
                continue
            problem = f"'{first}' adds too little to the composite {composite} to set its unit"
            if has_stated_unit(statements, composite, self.priors):
                notes.append(f"{problem}. Its weight cannot reach 0, which may distort the others. Put '{best}' first.")
            else:
                statements = turned
                notes.append(f"{problem}, so '{best}' does.")
        if not notes:
            return self
        record = self.of(statements, self.options, self.priors, self.sample)
        return replace(record, notes=(*record.notes, *notes))

    def data(self, purpose: str) -> Sample:
        if self.sample is None:
            raise BayesSEMError(f"{purpose} needs data. Build the model as Model(syntax, data).")
        return self.sample

    @cached_property
    def draft(self) -> Draft:
        return Draft(self.statements, self.options, self.design, self.sample, self.table, self.likelihood.moments)

    @property
    def has_ridge(self) -> bool:
        return self.likelihood.gives("moments") and self.draft.deficiency > 0

    def identification(self, purpose: str, time_limit: float = TIME_LIMIT) -> Identification:
        self.likelihood.require(purpose, "moments")
        return Identification(self.spec, self.draft, time_limit)

    @property
    def is_extended(self) -> bool:
        return isinstance(self.likelihood, ExtendedLikelihood)

    def refusal(self, result: str) -> str | None:
        """Return why a result does not apply to this model, or None if it does."""
        return applicability.refusal(result, Request(self.table, self.sample, self.is_extended))

    def allows(self, result: str) -> bool:
        return self.refusal(result) is None

    def require(self, result: str, rows: Collection[int] = ()) -> None:
        """Refuse a result that does not apply to this model, or to these rows of it."""
        applicability.require(result, Request(self.table, self.sample, self.is_extended, rows))

    def table_for(self, result: str) -> Table:
        self.require(result)
        return self.table

    def to_pymc(self, latent_scores: bool) -> Any:
        from bayessem.pymc_model.definition import pymc_model_of
        from bayessem.sampling.orientation import orientation_of

        self.data("to_pymc()")
        if latent_scores:
            self.require("to_pymc(latent_scores=True)")
        spec, likelihood = self.unrotated.spec, self.unrotated.likelihood
        return pymc_model_of(spec, likelihood, latent_scores, orientation_of(spec, likelihood).sides)

    def surrogate(self, step: "Step") -> "ModelRecord":
        from bayessem.symbolic.surrogates import surrogate_of

        self.require("center()" if step == "center" else "rescale()")
        made = surrogate_of(self.spec, self.draft, self.lineage, step)
        other = self.of(made.statements, made.options, made.priors, self.sample)
        return replace(
            other, notes=other.notes + made.notes, lineage=made.lineage, centred=self.centred or step == "center"
        )

    def simulated(self, values: Sequence[float], n: Any, cluster_size: Any, rng: np.random.Generator) -> pd.DataFrame:
        sizes = group_sizes(n, self.design.groups, self.sample)
        return simulate_frame(self.likelihood, self.options, values, sizes, cluster_size, rng)

    def with_data(self, data: pd.DataFrame, frozen: bool = False) -> "ModelRecord":
        """Return the same model, priors and categories for simulated rows. If `frozen`, no default follows these."""
        options = replace(self.options, ordered=self.design.categories, group_labels=self.design.groups, na_values={})
        options = replace(options, levels=self.design.levels, dummy_code=self.design.dummy_coded)
        as_made = replace(options, keep_codes=(EVERY_COLUMN,), names=(), encoding=None)
        sample = load_sample(data, None, None, None, self.statements, as_made)
        other = self.of(self.statements, options, self.priors, sample, self.spec.scales if frozen else None)
        return replace(other, lineage=self.lineage, centred=self.centred)

    def in_rotation(self, rotation: str, target: Any, orthogonal: bool | None) -> "ModelRecord":
        self.require("rotate()")
        options = replace(self.options, **read_rotation(rotation, target))
        options = replace(options, orthogonal=options.orthogonal if orthogonal is None else bool(orthogonal))
        other = self.of(self.statements, options, self.priors, self.sample, self.spec.scales)
        if other.unrotated.table.constants != self.unrotated.table.constants:
            raise BayesSEMError(
                "orthogonal= would also change the covariances of factors outside the efa() blocks, which needs a new "
                "fit. Leave it out, or use rotation 'varimax'."
            )
        return replace(other, notes=self.notes)

    def rows_to_score(self, data: Data) -> Sample:
        return sample_to_score(data, self.statements, self.options, self.design, self.table, self.sample)

    @property
    def keywords(self) -> dict[str, Any]:
        """The options that build this model again from its text and data."""
        priors = {key: str(prior) for key, prior in self.priors.items()}
        return keywords_of(self.options) | ({"priors": priors} if priors else {})


def with_membership(table: Table, sample: Sample) -> Table:
    rows, predictors = membership_of(table)
    design, counts = np.unique(with_constant(sample.cases[0].take(predictors)), axis=0, return_counts=True)
    return replace(table, membership=Membership(rows.tolist(), design, counts / counts.sum())) if predictors else table
