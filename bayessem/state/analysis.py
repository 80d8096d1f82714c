"""The costly things that a fit's methods share, each computed once and when first needed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd
import xarray as xr

from bayessem.common.arrays import Floats
from bayessem.data.loading import Data
from bayessem.data.sample import Sample
from bayessem.identification.alternatives import is_proven_unique, may_have_alternatives
from bayessem.identification.assumptions import Assumption, untestable_assumptions
from bayessem.identification.causes import Problem
from bayessem.identification.null_space import NullSpace
from bayessem.kernels.parts import Part
from bayessem.kernels.threads import single_threaded_blas
from bayessem.likelihoods.extended import ExtendedLikelihood
from bayessem.likelihoods.interface import Likelihood
from bayessem.posterior.casewise import groups
from bayessem.posterior.casewise.loo import Validation, cross_validated
from bayessem.posterior.checking.checks import CHECKED_DRAWS, Checks
from bayessem.posterior.checking.predictive import Replicated, replicates_of
from bayessem.posterior.datatree import by_draw, parameter_group
from bayessem.posterior.derived.classes import probabilities_of
from bayessem.posterior.derived.estimates import Derivations, Estimates
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification import conflict, plot_data
from bayessem.posterior.identification.ambiguity import Ambiguity, ambiguity_of, differing
from bayessem.posterior.identification.bounds import IdentifiedSet, central_values
from bayessem.posterior.identification.cautions import Finding, cautions_of, empty_classes
from bayessem.posterior.identification.class_cautions import collapsed_classes, ties_passed_over
from bayessem.posterior.identification.evidence import evidence_of
from bayessem.posterior.identification.findings import MODES_LEFT_OUT, unassessed, verdicts
from bayessem.posterior.identification.sensitivity import sensitivities, sensitivity_frame
from bayessem.posterior.identification.status import DRAWS, Score, likelihood_errors, statuses
from bayessem.posterior.quantities import Interval
from bayessem.posterior.rotation.cautions import rotation_cautions
from bayessem.results.identification import Identification
from bayessem.results.measures import Measures
from bayessem.sampling import evaluation
from bayessem.sampling.orientation import as_stated
from bayessem.spec.applicability import Request, require
from bayessem.spec.class_order import with_classes_like
from bayessem.state.fitting import sample_prior, unrotated
from bayessem.state.record import ModelRecord

_TITLES = {
    "unidentified": "Not identified",
    "ambiguous": "Ambiguous",
    "weak": "Weakly identified",
    "identified": "Identified",
    "unassessed": "Identification not assessed",
}


def extended(record: ModelRecord) -> ModelRecord:
    """Return the record of a fit to a PyMC model that was built on this one."""
    return replace(record, likelihood=ExtendedLikelihood(record.table, record.sample))


@dataclass(frozen=True)
class Analysis:
    """All that a `Fit` is. Attached draws have no seed."""

    model: ModelRecord
    posterior: Posterior
    given_seed: int | None

    def __reduce__(self) -> tuple[type, tuple[object, ...]]:
        """A copy works its results out again, as the likelihood's parts hold functions."""
        return Analysis, (self.model, self.posterior, self.given_seed)

    @property
    def seed(self) -> int:
        return self.given_seed or 0

    @property
    def likelihood(self) -> Likelihood:
        return self.model.likelihood

    @property
    def sample(self) -> Sample:
        return self.likelihood.data

    @property
    def is_assessed(self) -> bool:
        """Whether identification can be tested."""
        return self.likelihood.gives("moments", "information")

    @cached_property
    def identification(self) -> Identification:
        return self.model.identification("A verdict on identification")

    @property
    def null_space(self) -> NullSpace:
        return self.model.draft.null_space

    @property
    def problems(self) -> Sequence[Problem]:
        return self.identification.problems if self.is_assessed else []

    @cached_property
    def _parts(self) -> list[Part] | None:
        """The compiled marginal likelihood, where there is one."""
        return self.likelihood.kernel_parts(self.posterior.flat[:, 0]) if self.likelihood.has_marginal_kernel else None

    @property
    def _score(self) -> Score | None:
        def gradients(values: Floats) -> Floats:
            return evaluation.likelihood_gradients(self.posterior.spec, self._parts, values)

        return gradients if self.likelihood.has_marginal_kernel else None

    @cached_property
    def status(self) -> pd.Series:
        if not self.is_assessed:
            return pd.Series("unassessed", list(self.posterior.reported))
        found = self.identification
        unidentified = {*found.unidentified, *(name for name, identified in found.defined.items() if not identified)}
        with single_threaded_blas():
            status = statuses(self.posterior, self.likelihood, unidentified, self._score)
        return status.mask(status.index.isin(self.solutions.index), "ambiguous")

    @cached_property
    def ambiguity(self) -> Ambiguity | None:
        if not (self.is_assessed and self._may_have_alternatives):
            return None
        with single_threaded_blas():
            return ambiguity_of(
                self.posterior, self.null_space, self.likelihood, self._best, partial(as_stated, self.posterior.spec)
            )

    @cached_property
    def _may_have_alternatives(self) -> bool:
        return may_have_alternatives(self.null_space.table, self.null_space.moments, bool(self.null_space.directions))

    @property
    def solutions(self) -> pd.DataFrame:
        """The ambiguous parameters' values in each solution."""
        return self.ambiguity.frame.copy() if self.ambiguity else pd.DataFrame()

    @cached_property
    def is_unique(self) -> bool:
        """Whether it is proven, without a long search, that there is no second solution."""
        table = self.null_space.table
        if table.outcomes or table.is_moderated or table.classes or table.rotations:  # for which no search is made
            return is_proven_unique(table, self.null_space.moments)
        return not (self.null_space.directions or self._may_have_alternatives)

    @cached_property
    def verdicts(self) -> list[Finding]:
        table = self.posterior.spec.table
        by_design = bool(
            self.is_assessed and table.small_rows and not NullSpace(table.core, self.null_space.moments).directions
        )
        others = [self.ambiguity.finding] if self.ambiguity else []
        others += [MODES_LEFT_OUT] if self.posterior.sampler and self.posterior.sampler.modes_left_out else []
        others += [] if self.is_assessed else [unassessed(self.likelihood.title)]
        # A collapsed variance is held up by its prior alone, which is no conflict that another prior would mend.
        faults = list(collapsed_classes(self.posterior, self.likelihood)) or self._conflicts
        return faults + list(verdicts(self.posterior.convergence, self.status, by_design, others))

    @cached_property
    def _conflicts(self) -> list[Finding]:
        """Draws that have not converged show nothing about the priors."""
        if not (self.is_assessed and self.posterior.convergence.converged):
            return []
        posterior, parts = self.posterior, self._parts
        maximum, likelihood = (lambda: self._solutions) if parts else None, self.likelihood
        if posterior.spec.table.rotations and not parts:  # the prior's gradient holds only for what was sampled
            posterior, likelihood = unrotated(self.model, posterior), self.model.unrotated.likelihood
        with single_threaded_blas():
            draws = (posterior if parts else posterior.as_sampled).thinned(conflict.DRAWS)
            gradients = evaluation.likelihood_gradients(posterior.spec, parts, draws)
            return list(conflict.conflicts(posterior, likelihood, self.status, gradients, maximum))

    @cached_property
    def cautions(self) -> list[Finding]:
        found = cautions_of(self.posterior, set(self.status.index[self.status == "identified"]))
        of_classes = *empty_classes(self.posterior, self.sample), *ties_passed_over(self.posterior, self.likelihood)
        return [*found, *rotation_cautions(self.posterior, self.sample), *of_classes]

    @cached_property
    def assumptions(self) -> dict[str, list[Assumption]]:
        """Those that the data cannot test, for each `:=` that rests on any."""
        found = untestable_assumptions(self.model.draft) if self.is_assessed else {}
        return {name: own for name, own in found.items() if own}

    @cached_property
    def derived(self) -> Derivations:
        null_space = self.null_space if self.is_assessed else None
        return Derivations(self.posterior, null_space, self.likelihood, self.status, self.ambiguity, self._score)

    @cached_property
    def class_probabilities(self) -> pd.DataFrame:
        return probabilities_of(self.posterior, self.likelihood, self.sample)

    def sample_to_score(self, result: str, data: Data | None) -> Sample:
        """Return other rows, or by default those that were fitted, if a result about each row applies to them."""
        sample = self.sample if data is None else self.model.rows_to_score(data)
        require(result, Request(self.model.table, sample, self.model.is_extended))
        return sample

    def summary(self, interval: Interval, standardized: bool = False) -> pd.DataFrame:
        estimates = self.derived.standardized if standardized else Estimates(self.posterior.quantities, self.status)
        return estimates.summary(interval)

    @cached_property
    def checks(self) -> Checks:
        return Checks(
            self.posterior.fewer(CHECKED_DRAWS), self.likelihood, self.null_space, self.derived.projection, self.seed
        )

    @property
    def has_measures(self) -> bool:
        return self.likelihood.gives("discrepancy", "moments")

    def measures(self, interval: Interval) -> Measures:
        return Measures(self.checks.overall, self.posterior.values.shape[1], interval)

    @cached_property
    def validation(self) -> Validation:
        return cross_validated(self.posterior, self.likelihood)

    def replicates(self, prior: bool, needs_cases: bool = False) -> list[Replicated]:
        return replicates_of(self.prior if prior else self.posterior, self.likelihood, self.seed, needs_cases)

    def groups(self, name: str, every_draw: bool = False) -> dict[str, xr.Dataset]:
        """Return one of ArviZ's optional groups, with any that it needs beside it."""
        if name == "log_likelihood":
            return {name: groups.log_likelihood_group(self.posterior, self.likelihood)}
        self.likelihood.require(f"The {name} group", "simulate" if "predictive" in name else "priors")
        if name == "log_prior":
            table, terms = self.posterior.spec.table, evaluation.log_priors(self.posterior.spec, self.posterior.values)
            labels = {"parameter": [table.parameters[row].name for row in terms]}
            return {name: by_draw({"parameters": (("parameter",), np.stack(list(terms.values()), axis=-1))}, labels)}
        if name == "prior":
            return {name: parameter_group(self.prior)}
        source = self.prior if name == "prior_predictive" else self.posterior
        made, observed = groups.predictive_groups(source, self.likelihood, np.random.default_rng(self.seed), every_draw)
        return {name: made, "observed_data": observed}

    def status_of(self, name: str) -> str:
        """An expression that the summary does not hold counts as weak only through its own `:=`."""
        if not self.is_assessed:
            return "unassessed"
        table = self.posterior.spec.table
        row = table.find(name)
        differs = self.ambiguity and differing({name: self.ambiguity.solutions.draws(name)})
        default = "ambiguous" if differs else "identified"
        default = default if self.identification.is_identified(name) else "unidentified"
        return str(self.status.get(name if row is None else table.parameters[row].name, default))

    @cached_property
    def prior(self) -> Posterior:
        return sample_prior(self.model, self.posterior, self.seed)

    @cached_property
    def _best(self) -> Floats:
        if parts := self._parts:
            spec, draws = self.posterior.spec, self.posterior.thinned(200)
            best = evaluation.best_fit(spec, parts, sum(self.sample.sizes), draws)
            return with_classes_like(spec, best[:, None], draws)[:, 0]
        return central_values(self.posterior, self.null_space)

    @property
    def _solutions(self) -> Floats:
        return self.ambiguity.solutions.flat if self.ambiguity else self._best[:, None]

    @cached_property
    def identified_set(self) -> IdentifiedSet:
        return IdentifiedSet(self.posterior, self.null_space, self._best, self._solutions)

    @cached_property
    def _log_prior(self) -> Floats:
        return np.sum(list(evaluation.log_priors(self.posterior.spec, self.posterior.values).values()), axis=0)

    @cached_property
    def _sensitivities(self) -> pd.DataFrame:
        """Where the answers are sampled, only the casewise terms give the likelihood, and they take longer."""
        found = sensitivities(self.posterior, {"prior": self._log_prior})
        if self._parts:
            sampled = self.posterior.as_sampled
            totals = evaluation.log_likelihoods(sampled.spec, self._parts, sampled.values)
            found["likelihood"] = sensitivities(sampled, {"likelihood": totals})["likelihood"]
        return found

    @cached_property
    def sensitivity(self) -> pd.DataFrame:
        found = self._sensitivities
        if not self._parts and self.likelihood.gives("casewise") and found["prior"].notna().any():
            casewise = sensitivities(self.validation.posterior, {"likelihood": self.validation.totals})
            found = found.assign(likelihood=casewise["likelihood"])
        return sensitivity_frame(self.posterior, self._log_prior, found, self.status)

    @cached_property
    def evidence(self) -> pd.DataFrame:
        errors = likelihood_errors(self.posterior, self.likelihood, DRAWS, score=self._score).median()
        return evidence_of(self.posterior, self.prior, self.status, errors, self._sensitivities)

    def depends_on_rotation(self, name: str) -> bool:
        table = self.posterior.spec.table
        return table.depends_on_rotation(table.expression(name))

    def pair(self, x: str, y: str, with_ridge: bool = True) -> plot_data.Pair:
        status = min(map(self.status_of, (x, y)), key=list(_TITLES).index)
        flat = with_ridge and status == "unidentified" and not any(map(self.depends_on_rotation, (x, y)))
        identified_set, functions = (self.identified_set, self.identification.functions) if flat else (None, [])
        pair = plot_data.pair_of(self.posterior, (x, y), _TITLES[status], identified_set, self.null_space, functions)
        if status == "ambiguous" and self.ambiguity:
            return replace(pair, solutions=np.vstack([self.ambiguity.solutions.draws(name) for name in (x, y)]))
        return pair

    def marginal(self, name: str) -> plot_data.Marginal:
        table, status = self.posterior.spec.table, self.status_of(name)
        drawn = (
            plot_data.title_of(table, name),
            status,
            self.prior.draws(name).ravel(),
            self.posterior.draws(name).ravel(),
        )
        if status not in ("unidentified", "ambiguous") or self.depends_on_rotation(name):
            return plot_data.Marginal(*drawn)
        bounds = self.identified_set.bounds(table.expression(name))
        return plot_data.Marginal(*drawn, tuple(bounds), (bounds.low_se, bounds.high_se))
