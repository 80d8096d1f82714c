"""A model's priors as plain values, and back. This is part of the saved format.

Everything goes by name and in full, so it means the same under other defaults or another order of the table's rows.
"""

from collections.abc import Mapping
from dataclasses import asdict, replace
from fractions import Fraction
from typing import Any

import numpy as np

from bayessem.common.errors import BayesSEMError, listing
from bayessem.spec.description.distributions import Prior, checked
from bayessem.spec.description.linear import Linear
from bayessem.spec.description.options import Options
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import Moments, RowSummary, Scales
from bayessem.spec.priors.centres import Centre
from bayessem.spec.priors.centring import Centring
from bayessem.spec.priors.default_priors import Assignment
from bayessem.spec.priors.factor_scales import FactorScale
from bayessem.spec.specification import Specification

type Record = dict[str, Any]


def fields_from(record: Mapping[str, Any], **replaced: Any) -> Record:
    """Return a record's fields, with the tuples back that JSON made lists."""

    def restored(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(restored, value))
        return fields_from(value) if isinstance(value, dict) else value

    return {name: restored(value) for name, value in record.items() if name not in replaced} | replaced


def options_from(record: Record) -> Options:
    return Options(**fields_from(record))


def prior_from(record: Record) -> Prior:
    return checked(Prior(**fields_from(record)))


def scales_from(record: Record) -> Scales:
    blocks = tuple(
        Moments(**fields_from(block, mean=np.array(block["mean"]), cov=np.array(block["cov"])))
        for block in record.get("blocks", ())
    )
    rows = tuple(RowSummary(**fields_from(summary)) for summary in record.get("rows", ()))
    return Scales(record["means"], record["sds"], tuple(record["order"]), blocks, rows)


def priors_record(spec: Specification) -> Record:
    names = [parameter.name for parameter in spec.table.parameters]

    def by_name(assignments: Mapping[int, Assignment]) -> Record:
        return {names[row]: asdict(entry) | {"offset": offset(entry.offset)} for row, entry in assignments.items()}

    def offset(form: Linear) -> Record:
        return {"constant": str(form.constant), "terms": {names[row]: str(w) for row, w in form.terms.items()}}

    return {
        "assigned": by_name(spec.priors),
        "defaults": by_name(spec.defaults),
        "spread_origins": dict(spec.table.spread_origins),
        "centring": {
            direction: {names[row]: offset(form) for row, form in forms.items()}
            for direction, forms in (("stated", spec.centring.stated), ("centred", spec.centring.centred))
        },
        "units": list(spec.units.items()),
        "centres": [(node, asdict(centre)) for node, centre in spec.centres.items()],
        "factor_scales": [
            asdict(scale)
            | {
                "variance": names[scale.variance],
                "marker": None if scale.marker is None else names[scale.marker],
                "inputs": [names[row] for row in scale.inputs],
            }
            for scale in spec.factor_scales
        ],
    }


def has_saved_leads(table: Table, record: Record) -> bool:
    """Whether the table solves its equalities for the parameters that had no prior."""
    leads = {_lead(table, name) for name in record["assigned"]}
    return leads == set(table.independent)


def with_saved_priors(spec: Specification, table: Table, record: Record) -> Specification:
    if not has_saved_leads(table, record):
        odd = set(record["assigned"]) ^ {table.parameters[row].name for row in table.independent}
        raise BayesSEMError(
            f"This release reads the saved model's text otherwise, at {listing(sorted(odd))}. "
            "Open the file with the release that wrote it."
        )

    def by_row(entries: Record) -> dict[int, Assignment]:
        by_lead = {_lead(table, name): entry for name, entry in entries.items()}
        return {row: _assignment_from(table, by_lead[row]) for row in table.independent}

    centres = {
        Node(*node): Centre(**fields_from(centre, reference=centre["reference"] and Node(*centre["reference"])))
        for node, centre in record["centres"]
    }
    units = {Node(*node): unit for node, unit in record["units"]}
    priors, defaults = by_row(record["assigned"]), by_row(record["defaults"])
    scales = [_scale_from(table, scale) for scale in record.get("factor_scales", ())]
    units, centres = {**spec.units, **units}, {**spec.centres, **centres}  # a migration can add a variable
    centring = {
        direction: {table.rows_by_name[name]: _linear_from(table, form) for name, form in forms.items()}
        for direction, forms in record.get("centring", {}).items()
    }
    return replace(
        spec,
        table=replace(table, spread_origins=record.get("spread_origins", {})),
        priors=priors,
        defaults=defaults,
        units=units,
        centres=centres,
        factor_scales=scales,
        centring=Centring(**centring),
    )


def _scale_from(table: Table, record: Record) -> FactorScale:
    def row_of(name: str) -> int:
        return table.equal_to(table.rows_by_name[name])[0]

    factors, inputs = tuple(Node(*node) for node in record["factors"]), tuple(map(row_of, record["inputs"]))
    marker = record["marker"] and row_of(record["marker"])
    return FactorScale(factors, row_of(record["variance"]), marker, inputs, record["count"])


def _lead(table: Table, name: str) -> int | None:
    return table.forms[table.rows_by_name[name]].copied_row if name in table.rows_by_name else None


def _linear_from(table: Table, record: Record) -> Linear:
    terms = (table.forms[table.rows_by_name[name]].times(Fraction(w)) for name, w in record["terms"].items())
    return sum(terms, Linear({}, Fraction(record["constant"])))


def _assignment_from(table: Table, record: Record) -> Assignment:
    offset = _linear_from(table, record["offset"])
    return Assignment(**fields_from(record, prior=prior_from(record["prior"]), offset=offset))
