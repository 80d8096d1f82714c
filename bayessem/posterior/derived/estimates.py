"""What follows from the parameters draw by draw, each quantity with a status of its own."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np
import pandas as pd

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.identification.null_space import NullSpace
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.projection import Projection, projection_of
from bayessem.posterior.derived import effects, formulas, intraclass, items, natural, reliability
from bayessem.posterior.derived.dummies import Dummies, Value, dummies_in
from bayessem.posterior.derived.effects import Link
from bayessem.posterior.derived.formulas import Formula, Solution
from bayessem.posterior.draws import Posterior
from bayessem.posterior.identification.ambiguity import Ambiguity, differing
from bayessem.posterior.identification.status import VAGUE_VARIANCE, Score, likelihood_errors, weak_among
from bayessem.posterior.quantities import Estimates, Interval, Quantities, worst_status
from bayessem.spec.description.linear import exact
from bayessem.spec.description.paths import is_unstable
from bayessem.spec.description.table import Node
from bayessem.syntax.expressions import Expression

__all__ = ["Derivations", "Estimates"]


@dataclass(frozen=True, kw_only=True)
class _Standardized(Posterior):
    raw: Posterior

    def evaluate(self, expression: Expression) -> Floats:
        table, values = self.spec.table, self.values
        if table.uses(expression)[1]:  # as in the summary: the classes' shares follow from the raw log odds
            memberships = [row for row, _ in table.of_kind("memberships")]
            values = values.copy()
            values[memberships] = self.raw.values[memberships]
        draws = Posterior(self.spec, values, self.statistics).evaluate(expression)
        return draws * (np.nan if formulas.mixes_units(table, expression) else 1)


@dataclass(frozen=True)
class Derivations:
    """`status` is that of the parameters."""

    posterior: Posterior
    null_space: NullSpace | None  # None: identification was not assessed
    likelihood: Likelihood
    status: pd.Series
    ambiguity: Ambiguity | None
    score: Score | None  # the log-likelihood's gradient, where a kernel gives it

    @cached_property
    def projection(self) -> Projection:
        return projection_of(self.posterior.spec.table, self.likelihood.data)

    @cached_property
    def standardized_posterior(self) -> Posterior:
        """The draws with every row standardized, so that expressions can be evaluated on them."""
        rows = formulas.on_draws(formulas.all_rows, self.posterior, self.projection).draws
        values = np.array(list(rows.values()))
        return _Standardized(self.posterior.spec, values, self.posterior.statistics, raw=self.posterior)

    @cached_property
    def standardized(self) -> Estimates:
        table = self.posterior.spec.table
        found = self.estimates(formulas.standardized, [p.name for _, p in table.of_kind("variances")])
        reasons = self.solution.without_variance
        notes = {p.name: reasons[p.target] for p in table.parameters if p.target in reasons}
        return replace(found, labels={"note": notes})

    @cached_property
    def r_squared(self) -> Estimates:
        table = self.posterior.spec.table
        notes = {table.name_of(node): why for node, why in self.solution.without_r_squared.items()}
        return replace(self.estimates(formulas.r_squared, None), labels={"note": notes})

    @cached_property
    def reliability(self) -> Estimates:
        table = self.posterior.spec.table
        scales = reliability.scales_of(table.core, self.posterior.flat)
        notes = {table.name_of(s.factor): why for s in scales if (why := reliability.obstacle(s, self.solution))}
        return replace(self.estimates(partial(reliability.omegas, scales), None), labels={"note": notes})

    @cached_property
    def intraclass_correlations(self) -> Estimates:
        table = self.posterior.spec.table
        moved = intraclass.moved_covariances(self.projection.table, self.likelihood.data.cases)
        found = self.estimates(partial(intraclass.intraclass_correlations, moved), None)
        return replace(found, labels={"scale": intraclass.scales(table)})

    def item_parameters(self, chosen: Sequence[items.Item]) -> Estimates:
        found = self.estimates(partial(items.parameters, chosen), ())
        return replace(found, labels=items.labels(self.posterior.spec.table, chosen))

    @cached_property
    def solution(self) -> Solution:
        values = list(self.posterior.thinned(1000))
        return Solution(self.posterior.spec.table, self.projection, values, formulas.FOR_SLOPES)

    @cached_property
    def dummies(self) -> Dummies:
        return dummies_in(self.posterior.spec.table, self.likelihood.data)

    def effects(
        self,
        links: Sequence[Link],
        in_sds: bool,
        at: Mapping[str, Value] | None = None,
        scale: str = "outcome",
        contrast: Sequence[float] | None = None,
    ) -> Estimates:
        """Moderators are held at their means, unless `at` gives their values. Natural effects average over them."""
        table, at = self.posterior.spec.table, {} if at is None else at
        dummies, is_raw = self.dummies, scale == "outcome" and not in_sds
        effects.check_request(links, is_raw, scale, contrast, dummies)
        simulated = [link for link in links if is_raw and effects.needs_simulation(table, link, dummies)]
        covariates = [name for block in table.blocks for name in (*block.covariates, *block.modelled_covariates)]
        covariates = [name for name in covariates if name not in (*table.products, *table.observed_values)]
        effects.check_at(table, at, dummies, covariates if simulated else ())
        values = effects.moderator_values(self.solution, dummies.setting(at))
        if simulated and table.has_levels:
            raise BayesSEMError(
                f"With 'level:' blocks, effects on the own scale of '{simulated[0].column}' are not supported. "
                "Ask for scale='link', which gives them within a cluster, on the scale of the linear predictor."
            )
        linear = [link for link in links if link not in simulated]
        width = 1 if contrast is None else exact(float(contrast[1]) - float(contrast[0]))
        if contrast is not None and table.products and linear:
            raise BayesSEMError("In a linear model with products an effect is a slope. Use at= in place of contrast=.")
        found = self.estimates(partial(effects.effects, linear, in_sds, values, width=width), ())
        draws, status = dict(found.quantities.draws), found.status.to_dict()
        labels: dict[str, dict[str, str]] = {"scale": {}, "contrast": {}}
        labels["moderators"] = effects.conditions(linear, values, at, dummies, self.solution)
        for link in linear if table.outcomes and not all(link.is_linear for link in links) else ():
            for name in (name for name in draws if name.startswith(f"{link.name}: ")):
                labels["scale"][name] = effects.link_scale(table, link)
                if link.has_observed_mediator and not name.endswith(": direct"):
                    draws[name] = np.full_like(draws[name], np.nan)
                    labels["scale"][name] = "undefined: a mediator acts by its observed value"
        if contrast is not None:
            labels["contrast"] = dict.fromkeys(draws, natural.change_in_words(*map(float, contrast)))
        for link in () if in_sds else linear:
            if column := dummies.column_of(link.source.name):
                names = (name for name in draws if name.startswith(f"{link.name}: "))
                labels["contrast"] |= dict.fromkeys(names, column.change_to(link.source.name))
        for name, own, state, *texts in self._natural(simulated, values, at, contrast):
            draws[name], status[name] = own, state
            for label, text in zip(labels.values(), texts, strict=True):
                label.update({name: text} if text else {})
        return Estimates(Quantities(draws), pd.Series(status, dtype="str"), labels)

    def _natural(
        self,
        links: Sequence[Link],
        moderators: Mapping[Node, float],
        at: Mapping[str, Value],
        contrast: Sequence[float] | None,
    ) -> Iterator[tuple[str, Floats, str, str, str, str]]:
        """Yield each effect's name, draws, status, scale, contrast and moderators.

        Its status is that of the coefficients' product along the same routes.
        """
        table, few = self.posterior.spec.table, self.posterior.fewer(natural.DRAWS)
        held = ", ".join(dict.fromkeys(self.dummies.in_words(at).values()))
        for (number, column), own in groupby(links, lambda link: (link.outcome.block, link.column)):
            cases, into = self.likelihood.data.cases[table.group_of(number)], list(own)
            simulation = natural.Simulation(table, number, column, cases, few.flat[..., None])
            in_sds = simulation.outcome.family == "probit"  # whose residual variance the answers do not show
            status = self.estimates(partial(effects.effects, into, in_sds, moderators), ()).status
            for source in dict.fromkeys(link.source for link in into):
                alike = [link for link in into if link.source == source]
                settings, words = natural.settings_of(self.solution, cases, self.dummies, source, at, contrast)
                with np.errstate(all="ignore"):
                    found = simulation.effects(settings, any(link.is_indirect for link in alike))
                unstable = sum(is_unstable(table, loop, few.flat) for link in alike for loop in link.loops)
                for place, (name, meaning) in enumerate(natural.scales_of(table, column).items()):
                    for kind, draws in found.items():
                        if states := [status[key] for link in alike if (key := f"{link.name}: {kind}") in status]:
                            kept = np.where((unstable > 0) | ~np.isfinite(draws[place]), np.nan, draws[place])
                            title = f"{name}~{table.name_of(source)}: {kind}"
                            yield title, kept.reshape(few.values.shape[1:]), worst_status(states), meaning, words, held

    def estimates(self, formula: Formula, shares: Sequence[str] | None) -> Estimates:
        """`shares` names the shares of a variance, by default all. Their range alone may make them narrow."""
        quantities = formulas.on_draws(formula, self.posterior, self.projection)
        status = pd.Series("identified" if self.null_space else "unassessed", list(quantities.draws), dtype="str")
        if self.null_space and len(status) and (self.status != "identified").any():

            def formula_at(values: Sequence[Floats]) -> Mapping[str, Floats]:
                return formula(Solution(self.posterior.spec.table, self.projection, values, formulas.FOR_SLOPES))

            flat = formulas.undetermined(formula, self.null_space, self.projection)
            judged = quantities.diagnostics.dropna(subset="ess_bulk").index.difference(flat, sort=False)
            floors = VAGUE_VARIANCE * judged.isin(judged if shares is None else shares)
            errors_at = partial(
                likelihood_errors, self.posterior, self.likelihood, formula=formula_at, score=self.score
            )
            weak = weak_among(errors_at, quantities.moments(Interval())["sd"][judged], floors)
            status[weak.index[weak]] = "weak"
            if self.ambiguity:
                at_solutions = formulas.on_draws(formula, self.ambiguity.solutions, self.projection).draws
                status[status.index.isin(differing(at_solutions))] = "ambiguous"
            status[status.index.isin(flat)] = "unidentified"
        return Estimates(quantities, status)
