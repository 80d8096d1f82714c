"""Default priors. Each takes its size from the pilot estimate, in its own group and level.

A path's unit is its outcome's SD over its predictor's SD given the outcome's other predictors, which no slope of a
regression can exceed. `links.py` gives the unit where there is no such bound. No unit is smaller than the
estimate's distance from the prior's centre.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import chain
from math import prod

import numpy as np

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.linear import Linear, exact
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.products import multipliers_of
from bayessem.spec.description.reflections import reflections
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Moments, Scales, unit_of
from bayessem.spec.priors.centres import Centre, origin_shifts
from bayessem.spec.priors.composite_scales import composite_scales
from bayessem.spec.priors.factor_scales import FactorScale
from bayessem.spec.priors.links import effect_of_a_step, is_link, step_of
from bayessem.spec.priors.pilot import Pilot
from bayessem.syntax.moderation import log_sd

type Products = Mapping[str, tuple[str, ...]]

WIDTH = 2.5
SD_WIDTH = 1.5
# The likelihood levels off as an ordinal item's loading grows, so a wide prior inflates it in a small sample.
ITEM_WIDTH = 1.0


@dataclass(frozen=True, slots=True)
class Assignment:
    """One independent row's prior. It is on the value minus `offset`, and minus its origin shift if `centred`.

    If `scaled`, that difference is measured on the factors' own scales. An SD's offset is that of its logarithm.
    The density is multiplied by the value's size to this `power`, as `echelon.py` explains.
    """

    prior: Prior
    unit: float  # a typical size of the row's value; for a variance, of its root
    offset: Linear = field(default_factory=Linear)
    centred: bool = False
    remark: str = ""
    scaled: bool = False
    power: int = 0


class DefaultPriors:
    def __init__(
        self,
        table: Table,
        pilot: Pilot,
        centres: Mapping[Node, Centre],
        scales: Sequence[FactorScale],
        products: Products,
        data: Scales,
    ) -> None:
        self._data = data
        self._table, self._pilot, self._centres, self._scales, self._products = table, pilot, centres, scales, products
        self._shifts = origin_shifts(table.core, centres, pilot.values.__getitem__)
        self._factors = {node for scale in scales for node in scale.factors}
        self._markers = {  # those of factors with the same loadings count as equal
            scale.marker: [
                row
                for n in scale.factors
                for row, p in table.paths_from[n]
                if p.op == "=~" and table.forms[row].constant
            ]
            for scale in scales
        }
        self._inflations = {
            row: found for node in table.variance_rows for row, found in self._inflations_at(node).items()
        }

    def plain(self) -> dict[int, Assignment]:
        """Return a prior for each independent row as it stands."""
        return {row: self._prior(row, {}) for row in self._table.as_groups.independent}

    def _prior(self, lead: int, lengths: Mapping[Node, float]) -> Assignment:
        """Return a prior that suits every row that equals this one. `lengths` holds the scales that count as 1."""
        table, parameter, (sds, units) = self._table, self._table.parameters[lead], (self._pilot.sds, self._pilot.units)
        rows = self._markers.get(lead) or table.equal_to(lead)
        alike = {row: table.parameters[row] for row in rows if table.parameters[row].op == parameter.op}
        value, length = self._pilot.values[lead], lengths.get(parameter.target, 1.0)
        summary = self._data.rows_of(table, parameter.block)

        def outcome(node: Node) -> float:
            return sds[node] if node in lengths else units[node]

        def predictor(node: Node) -> float:
            """Beside a useless marker, a factor's estimated SD is no guide."""
            return max(sds[node], units[node] / 10) if node in self._factors and node not in lengths else sds[node]

        def path_unit(row: int, path: Parameter) -> float:
            rows, inflation = self._data.rows_of(table, path.block), self._inflations.get(row, 1.0)
            effect = effect_of_a_step(table, path.target, outcome(path.target))
            if effect is None or path.source.name not in rows.steps:
                return max(outcome(path.target) / predictor(path.source) * inflation, rows.reach(path))
            if path.source.name in rows.dummies:  # one dummy's contrast is no larger for another's being rare
                inflation /= self._inflations_at(path.target, among=rows.dummies).get(row, 1.0)
            step = step_of(table, path.source, rows, sds)
            return max(effect / step * max(inflation, 1.0), rows.reach(path))

        if parameter.kind == "covariances":
            return Assignment(Prior("lkj", (1.0,)), 1.0)
        if parameter.is_path:
            offset, source = self._moderation(parameter), parameter.source
            unit = max(path_unit(row, p) for row, p in alike.items())
            # A linear fit to working values overstates the slope of a rare predictor on a link's scale.
            if not (is_link(table, parameter.target) and source.name in summary.steps):
                estimate = abs(value - offset.at(self._pilot.values.__getitem__))
                unit = max(unit, estimate * sds[source] / predictor(source))
            unit *= lengths.get(source, 1.0) / length
            has_scale = source in lengths or table.constants.get(table.variance_rows.get(source, -1))
            is_item = parameter.op == "=~" and parameter.rhs in table.categories and not parameter.small
            remark = "at the moderators' means" if offset.terms else ""
            width = ITEM_WIDTH if is_item and has_scale else WIDTH
            return Assignment(Prior("normal", (0.0, width * unit)), unit, offset, remark=remark)
        unit = max(outcome(p.target) for p in alike.values())
        if parameter.kind == "variances":
            unit = max(unit, abs(value) ** 0.5, *summary.class_sds.get(parameter.lhs, ()))
            if (own := table.outcome_at(parameter.target)) and own.traits.values == "count":
                # Among many zeros, the spread of the logarithms understates the dispersion.
                return Assignment(Prior("student_t", (4.0, 0.0, SD_WIDTH * unit), "sd"), unit)
            offset = self._spread_offset(parameter.target)
            remark = "at the predictors' means" if offset.terms else ""
            return Assignment(Prior("normal", (0.0, SD_WIDTH * unit / length), "sd"), unit, offset, remark=remark)
        centre = 0.0
        if parameter.kind == "thresholds":  # it stands for the intercept at every level
            unit = max(unit, *(units[part] for p in alike.values() for part in table.parts_of(p.target)))
        if parameter.op == "~1" and parameter.lhs not in table.categories:
            centre = self._centres[parameter.target].value * (parameter.target not in lengths)
            unit += abs(value - self._shifts.get(lead, 0.0) - centre) * self._pilot.is_fitted
        unit = max(unit, *(self._data.rows_of(table, p.block).levels.get(p.lhs, 0.0) for p in alike.values()))
        offset = self._log_variance_offset(parameter.target)
        return Assignment(Prior("normal", (centre, WIDTH * unit / length)), unit, offset, centred=True)

    def _inflations_at(self, outcome: Node, among: Collection[str] | None = None) -> dict[int, float]:
        """Return each predictor's SD over its SD given the others, or given those that are `among` some."""
        paths = {path.source.name: row for row, path in self._table.core.given_slopes.paths_to[outcome]}
        paths = {name: row for name, row in paths.items() if among is None or name in among}
        found = dict.fromkeys(paths.values(), 1.0)
        observed = self._pilot.observed[outcome.block]
        for moments in (self._pilot.correlations[outcome.block], observed) if len(paths) > 1 else ():
            names = [name for name in paths if name in moments.names]
            if len(names) > 1 and (moments is observed or not set(names) <= set(observed.names)):
                for name, inflation in zip(names, self._inflations_in(moments.of(names), observed), strict=True):
                    found[paths[name]] = max(found[paths[name]], inflation)
        return found

    def _inflations_in(self, moments: Moments, observed: Moments) -> list[float]:
        """A product counts as that of its parts' deviations from their means."""
        names, sds = moments.names, np.array(moments.sds)
        own = np.array([sd or 1.0 for sd in observed.of(names).sds])
        centring = np.diag(own)
        for place, name in enumerate(names):
            for lower, term in enumerate(names) if name in self._products else ():
                for others in multipliers_of(self._parts(term), self._parts(name)):
                    centring[place, lower] += prod(-self._mean(observed, other) for other in others) * own[lower]
        cov = centring @ (moments.cov / np.outer(sds, sds)) @ centring.T
        sds = np.sqrt(np.where(np.diag(cov) > 0, np.diag(cov), own**2))
        # Directions with no variance at all are not identified, and their prior keeps the ordinary size.
        precisions = np.diag(np.linalg.pinv(cov / np.outer(sds, sds), 1e-13, hermitian=True))
        return list(map(float, own / sds * np.sqrt(np.maximum(precisions, 1.0))))

    @staticmethod
    def _mean(observed: Moments, name: str) -> float:
        return float(np.nan_to_num(observed.of([name]).mean[0]))

    def _parts(self, term: str) -> tuple[str, ...]:
        return self._products.get(term, (term,))

    def _moderation(self, path: Parameter) -> Linear:
        """Return a term's coefficient minus the same at the means of its moderators, which multiply it in products."""
        table, offset, term = self._table, Linear(), self._parts(path.source.name)
        for row, other in table.paths_to[path.target] if path.op == "~" or table.is_moderated else ():
            if (
                row not in table.constants
                and row not in table.nonlinear_rows
                and all(len(self._parts(table.parameters[t].rhs)) > len(term) for t in table.forms[row].terms)
            ):
                for moderators in multipliers_of(term, self._parts(other.rhs)):
                    at_means = prod(self._centre(Node(path.block, moderator)) for moderator in moderators)
                    offset -= table.forms[row].times(exact(at_means))
        return offset

    def _centre(self, node: Node) -> float:
        """A factor whose sign is open counts as centred, so that the priors favour neither sign."""
        if not self._table.is_moderated:
            return self._mean(self._pilot.observed[node.block], node.name)
        parts = {node, *(node._replace(name=part) for part in self._products.get(node.name, ()))}
        return 0.0 if parts & self._reflecting else float(self._pilot.means[node])

    @cached_property
    def _reflecting(self) -> set[Node]:
        return {node for reflection in reflections(self._table.core) for node in reflection}

    def _spread_offset(self, node: Node) -> Linear:
        """Return a log residual SD where its predictors are 0, minus that at their means."""
        table, offset = self._table, Linear()
        for row, path in table.paths_to.get(node._replace(name=log_sd(node.name)), ()):
            ends = (table.parameters[term].target for term in table.forms[row].terms)
            if row not in table.nonlinear_rows and table.variance_rows.keys().isdisjoint(ends):
                distance = self._centre(path.source) - table.spread_origins.get(path.source.name, 0.0)
                offset -= table.forms[row].times(exact(distance))
        return offset if offset.terms else Linear()

    def _log_variance_offset(self, node: Node) -> Linear:
        """Return the same for the mean of a random log variance, which is twice a log SD."""
        for _, variance in self._table.random_variances:
            if node in self._table.rv_parts(variance):
                return self._spread_offset(variance.target).times(Fraction(2))
        return Linear()

    def _inputs(self, scale: FactorScale) -> list[int]:
        """Return the rows, but for the first variance, that grow with a scale.

        A mean is among them unless it follows an indicator's origin.
        """
        table, rows = self._table, []
        for node in scale.factors:
            rows += [table.variance_rows[node], *(r for r, p in table.paths_to[node] if p.source not in scale.factors)]
            indicators = (table.intercept_rows[p.target] for _, p in table.paths_from[node] if p.op == "=~")
            if node in self._centres and (
                self._centres[node].reference or all(r in table.constants for r in indicators)
            ):
                rows.append(table.intercept_rows[node])
        return [row for row in rows if row != scale.variance and (row in table.copies or row in self._markers)]

    def _sd_given_others(self, row: int) -> float:
        """Return the SD of a path's predictor, given its outcome's other predictors."""
        return self._pilot.sds[self._table.parameters[row].source] / self._inflations.get(row, 1.0)

    def _strength(self, row: int) -> float:
        return abs(self._pilot.values[row]) * self._sd_given_others(row)

    def on_own_scales(self, own: Collection[int]) -> tuple[list[FactorScale], dict[int, Assignment]]:
        """Return the factors' scales in causal order, with their inputs, and the priors on these scales.

        A scale is left out if an input, or every loading, is among the rows with the user's `own` priors.
        """
        table, inputs, outputs = self._table, {}, {}
        for scale in self._scales:
            rows = self._inputs(scale)
            paths = [
                (r, p) for n in scale.factors for r, p in table.paths_from[n] if r in table.copies and r not in own
            ]
            is_default = not any(row in own for row in (scale.variance, *rows))
            if (
                is_default
                and (rows or scale.marker is not None)
                and any(p.op == "=~" and not p.small for _, p in paths)
            ):
                inputs[scale], outputs[scale] = rows, [row for row, p in paths if p.target not in scale.factors]
        lengths = {node: self._pilot.sds[scale.factors[0]] for scale in inputs for node in scale.factors}
        for scale in composite_scales(table):
            effects = [row for node in scale.factors for row, _ in table.paths_from[node] if row in table.copies]
            if not any(row in own for row in (*scale.inputs, *effects)):
                inputs[scale], outputs[scale] = sorted(scale.inputs, key=self._strength, reverse=True), effects
                length = self._pilot.sds[scale.factors[0]] / self._sd_given_others(scale.variance)
                lengths |= dict.fromkeys(scale.factors, length)
        scale_of = {node: scale for scale in inputs for node in scale.factors}
        holders = {scale.marker: scale.variance for scale in inputs if scale.marker is not None}
        inputs = {scale: [r for r in rows if r in table.copies or r in holders] for scale, rows in inputs.items()}
        sources = {row: scale_of.get(p.source) for row, p in table.paths}
        causes = {scale: [source for row in rows if (source := sources.get(row))] for scale, rows in inputs.items()}
        scales = []
        for loop in loops_in_order(causes):
            for scale in loop:
                rows = [row for row in inputs[scale] if sources.get(row) not in loop]
                count = scale.count + sum(table.parameters[row].kind == "variances" for row in rows)
                scales.append(replace(scale, inputs=tuple(rows), count=count))
        places = {row: place for scale in scales for place, row in enumerate(scale.inputs, 1)}
        priors = {}
        for row in dict.fromkeys(chain(holders, *inputs.values(), *outputs.values())):
            entry, p, holder = self._prior(row, lengths), table.parameters[row], holders.get(row, row)
            prior = entry.prior
            if row in places:
                width, scale = prior.arguments[1] / SD_WIDTH, scale_of[p.target]
                if scale.is_composite(table):
                    width = self._sd_given_others(scale.variance) / self._sd_given_others(row)
                prior = Prior("student_t", (places[row], 0.0, width), prior.scale)
            ends = dict.fromkeys(scale_of[node].factors[0].name for node in (p.source, p.target) if node in scale_of)
            remark = f"on the scale{'s' * (len(ends) > 1)} of {' and '.join(ends)} {entry.remark}".strip()
            if holder != row:
                prior, remark = replace(prior, scale="sd"), f"for {p.stem} {remark}"
            unit = unit_of(p, self._pilot.units) * self._inflations.get(row, 1.0) if p.is_path else None
            unit = unit if unit and holder == row else self._prior(holder, {}).unit
            priors[holder] = replace(entry, prior=prior, unit=unit, remark=remark, scaled=True)
        return scales, priors
