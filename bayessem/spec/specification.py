"""A whole Bayesian model: the table and its priors."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from bayessem.spec.building.build import build_table
from bayessem.spec.description.distributions import POWER_OF_SD, Prior
from bayessem.spec.description.nonlinear import NonLinear
from bayessem.spec.description.options import Design, Options
from bayessem.spec.description.reflections import Reflection, reflections
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import Scales, unit_of
from bayessem.spec.description.values import generic_values
from bayessem.spec.priors import echelon
from bayessem.spec.priors.assignment import assign_priors
from bayessem.spec.priors.centres import Centre, centres_of, origin_shifts
from bayessem.spec.priors.centring import Centring, centred_pilot, centring_of
from bayessem.spec.priors.class_labels import exchangeable_classes
from bayessem.spec.priors.class_priors import class_priors
from bayessem.spec.priors.default_priors import Assignment, DefaultPriors
from bayessem.spec.priors.factor_scales import FactorScale, Scaling, factor_scales
from bayessem.spec.priors.feasibility import refuse_impossible
from bayessem.spec.priors.pilot import Pilot, pilot_of
from bayessem.spec.priors.spread_origins import with_spread_origins
from bayessem.syntax.statements import Statements


@dataclass(frozen=True)
class Specification:
    table: Table
    priors: Mapping[int, Assignment]  # by independent row
    defaults: Mapping[int, Assignment]
    scales: Scales
    units: Mapping[Node, float]
    centres: Mapping[Node, Centre]
    products: Mapping[str, tuple[str, ...]]
    pilot: Pilot
    factor_scales: Sequence[FactorScale] = ()
    centring: Centring = field(default_factory=Centring)

    @cached_property
    def scaling(self) -> Scaling:
        widths = {row: entry.prior.arguments[-1] for row, entry in self.priors.items() if entry.scaled}
        return Scaling(self.table, self.factor_scales, widths)

    @cached_property
    def unrotated(self) -> "Specification":
        """The model that is sampled, with any exploratory factors in echelon form."""
        table, pilot = self.table, self.pilot
        if not table.rotations:
            return self
        priors, defaults = (echelon.echelon_priors(table, pilot, own) for own in (self.priors, self.defaults))
        turned = replace(pilot, values=echelon.in_echelon_form(table, pilot, np.array(pilot.values)).tolist())
        return replace(self, table=echelon.echelon_table(table, pilot), priors=priors, defaults=defaults, pilot=turned)

    @cached_property
    def exchangeable(self) -> list[list[int]]:
        """The sets of classes whose labels are arbitrary."""
        return exchangeable_classes(self.table, self.priors, self.defaults) if self.table.classes else []

    def shifts(self, value_of: Callable[[int], Any]) -> dict[int, Any]:
        return origin_shifts(self.table, self.centres, value_of)

    @cached_property
    def shifted(self) -> frozenset[int]:
        """The rows whose prior is on their value at the predictors' means."""
        shifts = self.shifts(generic_values(self.table).__getitem__)
        return frozenset(row for row in shifts if row in self.priors and self.priors[row].centred)

    @cached_property
    def symmetries(self) -> list[Reflection]:
        """The reflections that leave the posterior as it was, so that draws may be relabelled by them."""
        table = self.table
        lopsided = [
            row
            for row, assignment in self.priors.items()
            if not assignment.prior.is_symmetric
            or (assignment.prior.family == "beta" and table.parameters[row].op != "~~")
        ]
        return reflections(table, held=[*lopsided, *table.bounded_rows])

    def unit(self, row: int) -> float:
        """Return a typical size of a row's value."""
        return unit_of(self.table.parameters[row], self.units)

    def prior_quantities(self, values: Any) -> dict[int, Any]:
        """Return what each independent row's prior is on, given arrays of all rows' values."""
        values = self.centring.to_centred(values)
        shifts, quantities = self.shifts(values.__getitem__), {}
        for row, entry in self.priors.items():
            if entry.prior.scale:
                quantities[row] = values[row] ** (POWER_OF_SD[entry.prior.scale] / 2)
                quantities[row] = quantities[row] * np.exp(-entry.offset.at(values.__getitem__))
            elif self.table.parameters[row].kind == "covariances":
                quantities[row] = self.table.correlation(row, values)
            else:
                quantities[row] = (
                    values[row] - entry.offset.at(values.__getitem__) - (shifts[row] if row in self.shifted else 0)
                )

        def value_of(row: int) -> Any:
            return values[row] ** 0.5 if self.table.parameters[row].op == "~~" else quantities.get(row, values[row])

        scaled = self.scaling.quantities_at(value_of, lambda x: x**0.5, signed=True)
        return quantities | {row: abs(own) if self.priors[row].prior.scale else own for row, (own, _) in scaled.items()}

    def describe_prior(self, row: int, rounded: bool = True) -> str | None:
        """Return what is printed beside a row. A prior that the user gave is never rounded."""
        table, form = self.table, self.table.forms[row]
        if row in table.constants:
            return None
        if isinstance(form, NonLinear):
            return f"= {form.text}"
        ends = {table.parameters[row].source, table.parameters[row].target}
        if any(ends <= set(rotation.factors[0]) for rotation in table.rotations):
            return "from the rotation"
        if form.copied_row is None:
            parts = [f"{float(w):+g}*{table.parameters[term].name}" for term, w in form.terms.items()]
            text = " ".join([f"{float(form.constant):g}"] * bool(form.constant) + parts)
            return "= " + text.replace("+1*", "+ ").replace("-1*", "- ").removeprefix("+").strip()
        assignment, kind = self.priors[form.copied_row], table.parameters[form.copied_row].kind
        remarks = [
            assignment.remark,
            "at the predictors' means" if form.copied_row in self.shifted else "",
            {"covariances": "on the correlation", "thresholds": "in order"}.get(kind, ""),
            "before rotation" * table.is_rotated(row),
        ]
        is_default = assignment == self.defaults.get(form.copied_row) or assignment.scaled
        return " ".join(
            [str(assignment.prior.rounded if is_default and rounded else assignment.prior), *filter(None, remarks)]
        )


def specify(
    statements: Statements,
    options: Options,
    design: Design,
    scales: Scales,
    priors: Mapping[str, str | Prior],
    with_rows: Callable[[Table, Scales], Scales] | None = None,
) -> Specification:
    """`with_rows` adds to the scales what the data's rows show under this model."""
    table = build_table(statements, options, design, priors.keys(), scales.means)
    scales = with_rows(table, scales) if with_rows else scales
    table = with_spread_origins(table, scales)
    products, conventions = table.products, factor_scales(table.core)
    pilot = pilot_of(table.core, scales, conventions)
    centres = centres_of(table.core, pilot, conventions)
    values = {name: covariate for covariate, name in table.observed_values.items()}
    parts = {name: tuple(values.get(part, part) for part in own) for name, own in products.items()}
    maker = DefaultPriors(table, pilot, centres, conventions, parts, scales)
    defaults = maker.plain()
    defaults |= class_priors(table, pilot, scales.rows_of(table, 0), defaults) if table.classes else {}
    assignments = assign_priors(table, defaults, priors, options, pilot.units)
    own = {row for row, entry in assignments.items() if entry is not defaults[row]}
    own -= {row for row in table.small_rows if row in own and assignments[row].remark}  # these scale as defaults do
    own |= {row for row, entry in defaults.items() if entry.prior.scale and entry.offset.terms}
    own_scales, scaled = maker.on_own_scales(own)
    defaults = echelon.alike_for_all_factors(table, defaults | scaled)
    centring = centring_of(table, pilot, scales, lambda row: row not in own and row not in scaled)
    if centring.stated:
        centred = DefaultPriors(
            table, centred_pilot(table, pilot, centring), centres, conventions, parts, scales
        ).plain()
        defaults |= {row: replace(centred[row], remark="after centring") for row in centring.stated}
    assignments = assign_priors(table, defaults, priors, options, pilot.units)
    echelon.refuse_oriented_priors(table, assignments, defaults)
    refuse_impossible(table, assignments)
    return Specification(
        table, assignments, defaults, scales, pilot.units, centres, products, pilot, own_scales, centring
    )
