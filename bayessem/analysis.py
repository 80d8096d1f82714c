"""The costly things that a fit's methods share, each computed once and when first needed."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from bayessem.data.sample import Sample
from bayessem.fitting import sample_posterior
from bayessem.identification import Identification
from bayessem.identify.flat import Flatness
from bayessem.inference import evaluation
from bayessem.inference.likelihoods.choice import parts_of
from bayessem.inference.threads import single_threaded_blas
from bayessem.posterior import pictures
from bayessem.posterior.bounds import Explorer, central_values
from bayessem.posterior.draws import Posterior
from bayessem.posterior.evidence import evidence_of, sensitivities
from bayessem.posterior.information import Information
from bayessem.posterior.relabelling import relabelled
from bayessem.posterior.status import DRAWS, likelihood_errors, statuses

_TITLES = {"unidentified": "Not identified", "weak": "Weakly identified", "identified": "Identified"}


@dataclass(frozen=True)
class Analysis:
    posterior: Posterior
    sample: Sample
    identification: Identification
    flatness: Flatness
    seed: int

    @cached_property
    def status(self) -> pd.Series:
        found = self.identification
        unidentified = {*found.unidentified, *(name for name, identified in found.defined.items() if not identified)}
        with single_threaded_blas():
            return statuses(self.posterior, self.sample, unidentified)

    def status_of(self, name: str) -> str:
        """An expression that the summary does not hold counts as weak only through its own `:=`."""
        table = self.posterior.spec.table
        row = table.find(name)
        default = "identified" if self.identification.is_identified(name) else "unidentified"
        return str(self.status.get(name if row is None else table.parameters[row].name, default))

    @cached_property
    def prior(self) -> Posterior:
        """Draws of the prior as it stands once constraints and positive definiteness have cut it."""
        chains, draws = self.posterior.values.shape[1:]
        spec = self.posterior.spec
        prior, _ = sample_posterior(spec, None, min(max(draws, 500), 2000), chains, self.seed, None, False)
        return replace(prior, values=relabelled(spec, prior.values, like=self.posterior.values).values)

    @cached_property
    def explorer(self) -> Explorer:
        parts = parts_of(self.posterior.spec.table, self.sample)
        if evaluation.is_marginal(parts):
            best = evaluation.best_fit(self.posterior.spec, parts, sum(self.sample.sizes), self.posterior.thinned(200))
        else:
            best = central_values(self.posterior, self.flatness)
        return Explorer(self.posterior, self.flatness, best)

    @cached_property
    def evidence(self) -> pd.DataFrame:
        spec, values = self.posterior.spec, self.posterior.values
        totals = {"prior": np.sum(list(evaluation.log_priors(spec, values).values()), axis=0)}
        if evaluation.is_marginal(parts := parts_of(spec.table, self.sample)):
            totals["likelihood"] = evaluation.log_likelihoods(spec, parts, values)
        errors = likelihood_errors(self.posterior, Information(spec.table, self.sample), DRAWS).median()
        return evidence_of(self.posterior, self.prior, self.status, errors, sensitivities(self.posterior, totals))

    def pair(self, x: str, y: str) -> pictures.Pair:
        status = min(map(self.status_of, (x, y)), key=list(_TITLES).index)
        flat = status == "unidentified"
        explorer, functions = (self.explorer, self.identification.functions) if flat else (None, [])
        return pictures.pair_of(self.posterior, (x, y), _TITLES[status], explorer, self.flatness, functions)

    def marginal(self, name: str) -> pictures.Marginal:
        table, status = self.posterior.spec.table, self.status_of(name)
        drawn = (
            pictures.title_of(table, name),
            status,
            self.prior.draws(name).ravel(),
            self.posterior.draws(name).ravel(),
        )
        if status != "unidentified":
            return pictures.Marginal(*drawn)
        bounds = self.explorer.bounds(table.expression(name))
        return pictures.Marginal(*drawn, tuple(bounds), (bounds.low_se, bounds.high_se))
