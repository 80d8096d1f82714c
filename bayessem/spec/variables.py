"""The named vectors in which a PyMC model and an ArviZ DataTree hold the parameters."""

from dataclasses import dataclass, replace
from math import isclose
from typing import Literal

from bayessem.spec.description.covariances import CovarianceSet, covariance_sets
from bayessem.spec.description.distributions import Prior, Scale
from bayessem.spec.description.table import KINDS, Kind, Table
from bayessem.spec.specification import Specification

DIMENSIONS: dict[Kind, str] = {kind: kind.removesuffix("s") for kind in KINDS}
_ON_SCALE: dict[Scale | None, str] = {"sd": "sds", "var": "variances", "prec": "precisions"}


@dataclass(frozen=True, slots=True)
class Batch:
    """Independent rows whose priors make one random variable.

    A `scalar` batch holds what each prior is on. `ordered` does too, for one item's thresholds. `stretched` holds
    (r + 1) / 2 for correlations r, `factor` the Cholesky factor of a complete set of them, and `pattern` those of an
    incomplete set.
    """

    name: str
    dimension: str
    rows: tuple[int, ...]
    form: Literal["scalar", "ordered", "stretched", "factor", "pattern"]
    members: CovarianceSet | None = None


def free_rows(table: Table, kind: Kind) -> tuple[int, ...]:
    return tuple(row for row in table.free if table.parameters[row].kind == kind)


def batches_of(spec: Specification) -> list[Batch]:
    """A batch that is all of its kind, as it stands, takes the kind's name."""
    table = spec.table
    found: dict[tuple[str, str, int], list[int]] = {}
    items = {row: number for number, rows in enumerate(table.threshold_rows.values(), 1) for row in rows}
    for row in table.independent:
        entry, kind = spec.priors[row], table.parameters[row].kind
        if kind != "covariances":
            family = "half_" * entry.prior.half + entry.prior.family
            family += "_centred" * bool(entry.offset.terms or row in spec.shifted or row in spec.centring.stated)
            family = "scaled_" * entry.scaled + family
            found.setdefault((_ON_SCALE.get(entry.prior.scale, kind), family, items.get(row, 0)), []).append(row)
    batches = []
    for (base, family, item), rows in found.items():
        kind = table.parameters[rows[0]].kind
        if (
            not item
            and tuple(rows) == free_rows(table, kind)
            and not family.endswith("_centred")
            and not family.startswith("scaled_")
            and base != "precisions"
        ):
            batches.append(Batch(base, DIMENSIONS[kind], tuple(rows), "scalar"))
            continue
        name = f"{base}_{family}" + (f"_{item}" if item else "")
        priors = [spec.priors[row].prior for row in rows]
        exchangeable = (
            item
            and family.removesuffix("_centred") == "normal"
            and all(_are_alike(prior, priors[0]) for prior in priors)
            and not spec.priors[rows[0]].offset.terms
        )
        rows = sorted(rows, key=lambda row: int(table.parameters[row].rhs[1:])) if item else rows
        batches.append(Batch(name, f"{name}_dim", tuple(rows), "ordered" if exchangeable else "scalar"))
    return batches + _correlation_batches(spec)


def _are_alike(first: Prior, second: Prior) -> bool:
    """Default priors that are sized from two columns may differ by rounding alone."""
    same_form = replace(first, arguments=second.arguments) == second
    return same_form and all(
        isclose(a, b, rel_tol=1e-12) for a, b in zip(first.arguments, second.arguments, strict=True)
    )


def _correlation_batches(spec: Specification) -> list[Batch]:
    batches: list[Batch] = []
    single: list[int] = []
    cut: dict[str, list[int]] = {}
    for members in covariance_sets(spec.table):
        rows, number = tuple(row for row in members.cells.values() if row in spec.priors), len(batches) + 1
        if own := [row for row in rows if spec.priors[row].prior.within_one]:
            single += (row for row in rows if row not in own)
            for row in own:
                cut.setdefault(f"correlations_{spec.priors[row].prior.family}", []).append(row)
        elif len(members.nodes) == 2 or len(rows) < len(members.cells):
            single += rows
        elif members.is_complete and all(spec.priors[row].prior.family == "lkj" for row in rows):
            batches.append(Batch(f"correlation_factor_{number}", f"correlated_{number}", rows, "factor", members))
        else:
            batches.append(Batch(f"correlations_{number}", f"correlation_{number}", rows, "pattern", members))
    batches += (Batch(name, f"{name}_dim", tuple(rows), "scalar") for name, rows in cut.items())
    return batches + (
        [Batch("correlations_beta", "correlations_beta_dim", tuple(single), "stretched")] if single else []
    )


def labels_of(table: Table, batches: list[Batch]) -> dict[str, list[str]]:
    """Return the labels along every dimension."""
    rows = {DIMENSIONS[kind]: free_rows(table, kind) for kind in KINDS}
    rows |= {batch.dimension: batch.rows for batch in batches if batch.form != "factor"}
    labels = {name: [table.parameters[row].name for row in members] for name, members in rows.items() if members}
    for batch in batches:
        if batch.form == "factor" and batch.members:
            labels[batch.dimension] = labels[f"{batch.dimension}_bis"] = [node.name for node in batch.members.nodes]
    return labels | ({"definition": list(table.definitions)} if table.definitions else {})
