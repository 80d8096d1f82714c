"""A model before it is fitted."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bayessem.common.errors import counted, listing
from bayessem.data.sample import Cases, Sample
from bayessem.show.document import Bullets, Document, Grid, Paragraph
from bayessem.spec.description.membership import share_name
from bayessem.spec.description.table import KINDS, Parameter, Table
from bayessem.spec.specification import Specification
from bayessem.syntax.composites import is_auxiliary

_HEADINGS = {kind: kind.capitalize() for kind in KINDS} | {
    "means": "Latent means and intercepts",
    "memberships": "Log odds against the last class",
}


def parameter_frame(spec: Specification) -> pd.DataFrame:
    table = spec.table
    records = [
        (
            *(
                p.name,
                p.composite or p.lhs,
                "<~" if p.composite else p.op,
                p.rhs,
                table.blocks[p.block].population,
                table.blocks[p.block].level,
            ),
            *(
                p.fixed is None,
                np.nan if p.column or p.slope else table.constants.get(row, np.nan),
                p.label,
                spec.describe_prior(row, rounded=False),
            ),
        )
        for row, p in enumerate(table.parameters)
    ]
    columns = ["name", "lhs", "op", "rhs", "group", "level", "free", "value", "label", "prior"]
    return pd.DataFrame(records, columns=columns).astype(
        {"level": "Int64", "group": "str", "label": "str", "prior": "str"}
    )


def in_sections(table: Table, rows: Iterable[int]) -> Iterator[str | int]:
    """Yield the parameters by block and by kind, each set after its heading."""
    last = None
    for row in sorted(rows, key=lambda row: _position(table.parameters[row])):
        parameter = table.parameters[row]
        heading = f"{'Weights' if parameter.composite else _HEADINGS[parameter.kind]} {parameter.suffix}".strip()
        if heading != last:
            yield (last := heading)
        yield row


def _position(parameter: Parameter) -> tuple[int, int]:
    return parameter.block, -1 if parameter.composite else KINDS.index(parameter.kind)


def defined_as(table: Table, name: str) -> str:
    is_share = table.classes and name in map(share_name, range(table.classes))
    return "the class's size" if is_share else f":= {table.definitions[name].span.text}"


def titled(table: Table, row: int) -> str:
    parameter = table.parameters[row]
    return f"{parameter.stem} ({parameter.label})" if parameter.label else parameter.stem


def _fixed_at(table: Table, row: int) -> str:
    column, slope = table.parameters[row].column, table.parameters[row].slope
    if slope:
        return f"the random slope {slope}"
    return f"fixed at each row's {column}" if column else f"fixed at {table.constants[row]:g}"


def describe_data(table: Table, sample: Sample | None) -> str:
    if sample is None:
        return "no data"
    text = counted(sum(sample.sizes), "row" if sample.has_rows else "case")
    for level in range(2, table.depth + 1):
        clusters = sum(len(g.at_level(level).first_rows) for g in sample.groups if isinstance(g, Cases))
        text += f" in {counted(clusters, 'outer cluster' if level == 3 else 'cluster')}"
    if psus := {
        label for g in sample.groups if isinstance(g, Cases) and g.psus is not None for label in g.psus.categories
    }:
        text += f" in {counted(len(psus), 'cluster')}"
    if sample.design.groups:
        sizes = (f"{size:,} in {group}" for size, group in zip(sample.sizes, sample.design.groups, strict=True))
        text += f" ({listing(sizes)})"
    return text + (f", {counted(len(table.categories), 'ordinal variable')}" if table.categories else "")


def describe_model(spec: Specification, sample: Sample | None, notes: Sequence[str]) -> Document:
    table = spec.table
    observed = {name for block in table.blocks for name in (*block.observed, *block.covariates)}
    observed = observed.difference(table.outcome_of, table.observed_values).union(table.outcomes)
    latents = {node.name for node in table.latents if not is_auxiliary(node.name)}
    shown = [row for row, p in enumerate(table.parameters) if table.constants.get(row) != 0 or p.span or p.op == "~~"]
    shown = [
        row
        for row in shown
        if table.parameters[row].op != "=~" or table.parameters[row].source not in table.slope_nodes
        if not any(map(is_auxiliary, table.parameters[row].stem.split("~")))
    ]
    rows: list[Sequence[str] | str] = [
        row if isinstance(row, str) else [titled(table, row), spec.describe_prior(row) or _fixed_at(table, row)]
        for row in in_sections(table, shown)
    ]
    for heading, lines in (
        ("Defined", [[name, defined_as(table, name)] for name in table.definitions]),
        ("Inequalities", [[inequality.text, ""] for inequality in table.inequalities]),
    ):
        rows += [heading, *lines] if lines else []
    overview = (
        f"Model with {counted(len(observed), 'observed variable')}, {counted(len(latents), 'latent variable')} and "
        f"{counted(len(table.independent), 'free parameter')}; {describe_data(table, sample)}."
    )
    return [Paragraph(overview, strong=True), Bullets(notes), Grid(["", "prior"], "<<", rows)]
