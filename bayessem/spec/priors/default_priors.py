"""Default priors. Each takes its size from the pilot estimate, in its own group and level.

A path's unit is its outcome's SD over its predictor's SD given the outcome's other predictors, which no slope of a
regression can exceed. `links.py` gives the unit where there is no such bound. No unit is smaller than the
estimate's distance from the prior's centre.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from bayessem.spec.description.distributions import Prior
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.centres import Centre, origin_shifts
from bayessem.spec.priors.factor_scales import FactorScale
from bayessem.spec.priors.inflation import inflations_at
from bayessem.spec.priors.links import effect_of_a_step, is_link, step_of
from bayessem.spec.priors.offsets import Offsets
from bayessem.spec.priors.pilot import Pilot

type Lengths = Mapping[Node, float]  # the factors' scales that count as 1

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
    """`conventions` are the factors' arbitrary scales, and `data` the moments and summaries of the rows."""

    def __init__(
        self,
        table: Table,
        pilot: Pilot,
        centres: Mapping[Node, Centre],
        conventions: Sequence[FactorScale],
        data: Scales,
    ) -> None:
        self.table, self.pilot, self.centres, self.conventions, self._data = table, pilot, centres, conventions, data
        covariate_of = {name: covariate for covariate, name in table.observed_values.items()}
        self._products = {
            product: tuple(covariate_of.get(part, part) for part in parts) for product, parts in table.products.items()
        }
        self._offsets = Offsets(table, pilot, self._products)
        self._shifts = origin_shifts(table.core, centres, pilot.values.__getitem__)
        self._factors = {node for scale in conventions for node in scale.factors}
        self.markers = {scale.marker: _markers_of(table, scale) for scale in conventions}
        self.inflations: dict[int, float] = {}
        for node in table.variance_rows:
            self.inflations |= inflations_at(table, pilot, self._products, node)

    def plain(self) -> dict[int, Assignment]:
        """Return a prior for each independent row as it stands."""
        return {row: self.prior(row, {}) for row in self.table.as_groups.independent}

    def prior(self, lead: int, lengths: Lengths) -> Assignment:
        """Return a prior that suits every row that equals this one."""
        table, parameter = self.table, self.table.parameters[lead]
        equal_rows = self.markers.get(lead) or table.equal_to(lead)
        alike = {row: table.parameters[row] for row in equal_rows if table.parameters[row].op == parameter.op}
        if parameter.kind == "covariances":
            return Assignment(Prior("lkj", (1.0,)), 1.0)
        if parameter.is_path:
            return self._of_path(lead, alike, lengths)
        unit = max(self._outcome_sd(p.target, lengths) for p in alike.values())
        if parameter.kind == "variances":
            return self._of_variance(lead, unit, lengths)
        return self._of_location(lead, list(alike.values()), unit, lengths)

    def _of_path(self, lead: int, alike: Mapping[int, Parameter], lengths: Lengths) -> Assignment:
        table, pilot, path = self.table, self.pilot, self.table.parameters[lead]
        offset, source = self._offsets.of_path(path), path.source
        unit = max(self._path_unit(row, p, lengths) for row, p in alike.items())
        # A linear fit to working values overstates the slope of a rare predictor on a link's scale.
        if not (is_link(table, path.target) and source.name in self._data.rows_of(table, path.block).steps):
            estimate = abs(pilot.values[lead] - offset.at(pilot.values.__getitem__))
            unit = max(unit, estimate * pilot.sds[source] / self._predictor_sd(source, lengths))
        unit *= lengths.get(source, 1.0) / lengths.get(path.target, 1.0)
        has_scale = source in lengths or table.constants.get(table.variance_rows.get(source, -1))
        is_item = path.op == "=~" and path.rhs in table.categories and not path.small
        width = ITEM_WIDTH if is_item and has_scale else WIDTH
        remark = "at the moderators' means" if offset.terms else ""
        return Assignment(Prior("normal", (0.0, width * unit)), unit, offset, remark=remark)

    def _path_unit(self, row: int, path: Parameter, lengths: Lengths) -> float:
        table, summary = self.table, self._data.rows_of(self.table, path.block)
        inflation, outcome_sd = self.inflations.get(row, 1.0), self._outcome_sd(path.target, lengths)
        effect = effect_of_a_step(table, path.target, outcome_sd)
        if effect is None or path.source.name not in summary.steps:
            return max(outcome_sd / self._predictor_sd(path.source, lengths) * inflation, summary.reach(path))
        if path.source.name in summary.dummies:  # one dummy's contrast is no larger for another's being rare
            inflation /= inflations_at(table, self.pilot, self._products, path.target, summary.dummies).get(row, 1.0)
        step = step_of(table, path.source, summary, self.pilot.sds)
        return max(effect / step * max(inflation, 1.0), summary.reach(path))

    def _of_variance(self, lead: int, unit: float, lengths: Lengths) -> Assignment:
        table, node = self.table, self.table.parameters[lead].target
        class_sds = self._data.rows_of(table, node.block).class_sds.get(node.name, ())
        unit = max(unit, abs(self.pilot.values[lead]) ** 0.5, *class_sds)
        outcome = table.outcome_at(node)
        if outcome and outcome.traits.values == "count":
            # Among many zeros, the spread of the logarithms understates the dispersion.
            return Assignment(Prior("student_t", (4.0, 0.0, SD_WIDTH * unit), "sd"), unit)
        offset = self._offsets.of_log_sd(node)
        prior = Prior("normal", (0.0, SD_WIDTH * unit / lengths.get(node, 1.0)), "sd")
        return Assignment(prior, unit, offset, remark="at the predictors' means" if offset.terms else "")

    def _of_location(self, lead: int, alike: Sequence[Parameter], unit: float, lengths: Lengths) -> Assignment:
        """Return the prior of an intercept, a mean or a threshold."""
        table, pilot, parameter = self.table, self.pilot, self.table.parameters[lead]
        node, centre = parameter.target, 0.0
        if parameter.kind == "thresholds":  # it stands for the intercept at every level
            unit = max(unit, *(pilot.units[part] for p in alike for part in table.parts_of(p.target)))
        if parameter.op == "~1" and parameter.lhs not in table.categories:
            if node not in lengths:
                centre = self.centres[node].value
            if pilot.is_fitted:
                unit += abs(pilot.values[lead] - self._shifts.get(lead, 0.0) - centre)
        unit = max(unit, *(self._data.rows_of(table, p.block).levels.get(p.lhs, 0.0) for p in alike))
        prior = Prior("normal", (centre, WIDTH * unit / lengths.get(node, 1.0)))
        return Assignment(prior, unit, self._offsets.of_intercept(node), centred=True)

    def _outcome_sd(self, node: Node, lengths: Lengths) -> float:
        return self.pilot.sds[node] if node in lengths else self.pilot.units[node]

    def _predictor_sd(self, node: Node, lengths: Lengths) -> float:
        """Beside a useless marker, a factor's estimated SD is no guide."""
        sd = self.pilot.sds[node]
        return max(sd, self.pilot.units[node] / 10) if node in self._factors and node not in lengths else sd


def _markers_of(table: Table, scale: FactorScale) -> list[int]:
    """Return the markers of the factors that share a scale. They count as one parameter."""
    loadings = [row for node in scale.factors for row, path in table.paths_from[node] if path.op == "=~"]
    return [row for row in loadings if table.forms[row].constant]
