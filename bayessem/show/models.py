"""A model before it is fitted."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from bayessem.common.errors import counted
from bayessem.data.descriptives import describe_sample
from bayessem.data.sample import Sample
from bayessem.show.document import Bullets, Document, Grid, Paragraph
from bayessem.spec.description.table import KINDS, Parameter, Table
from bayessem.spec.description.wording import rows_to_show, variable_coefficient
from bayessem.spec.specification import Specification
from bayessem.syntax.composites import is_auxiliary

_HEADINGS = {kind: kind.capitalize() for kind in KINDS} | {
    "means": "Latent means and intercepts",
    "memberships": "Log odds against the last class",
}


def parameter_frame(spec: Specification) -> pd.DataFrame:
    table = spec.table
    records = [
        {
            "name": parameter.name,
            "lhs": parameter.composite or parameter.lhs,
            "op": "<~" if parameter.composite else parameter.op,
            "rhs": parameter.rhs,
            "group": table.blocks[parameter.block].population,
            "level": table.blocks[parameter.block].level,
            "free": parameter.fixed is None,
            "value": np.nan if variable_coefficient(parameter) else table.constants.get(row, np.nan),
            "label": parameter.label,
            "prior": spec.describe_prior(row, rounded=False),
        }
        for row, parameter in enumerate(table.parameters)
    ]
    return pd.DataFrame(records).astype({"level": "Int64", "group": "str", "label": "str", "prior": "str"})


def in_sections(table: Table, rows: Iterable[int]) -> Iterator[str | int]:
    """Yield the parameters by block and by kind, each set after its heading."""
    last = None
    for row in sorted(rows, key=lambda row: _position(table.parameters[row])):
        parameter = table.parameters[row]
        heading = f"{'Weights' if parameter.composite else _HEADINGS[parameter.kind]} {parameter.suffix}".strip()
        if heading != last:
            last = heading
            yield heading
        yield row


def _position(parameter: Parameter) -> tuple[int, int]:
    return parameter.block, -1 if parameter.composite else KINDS.index(parameter.kind)


def defined_as(table: Table, name: str) -> str:
    if share := table.shares.get(name):
        return "the chance of this move" if share.is_transition else "the class's size"
    return f":= {table.definitions[name].span.text}"


def titled(table: Table, row: int) -> str:
    parameter = table.parameters[row]
    return f"{parameter.stem} ({parameter.label})" if parameter.label else parameter.stem


def _prior_or_value(spec: Specification, row: int) -> str:
    table = spec.table
    return (
        variable_coefficient(table.parameters[row]) or spec.describe_prior(row) or f"fixed at {table.constants[row]:g}"
    )


def describe_model(spec: Specification, sample: Sample | None, notes: Sequence[str]) -> Document:
    table = spec.table
    observed = {name for block in table.blocks for name in (*block.observed, *block.covariates)}
    observed = observed.difference(table.outcome_of, table.observed_values).union(table.outcomes)
    latents = {node.name for node in table.latents if not is_auxiliary(node.name)}
    overview = (
        f"Model with {counted(len(observed), 'observed variable')}, {counted(len(latents), 'latent variable')} and "
        f"{counted(len(table.independent), 'free parameter')}; {describe_sample(table, sample)}."
    )
    lines: list[Sequence[str] | str] = [
        row if isinstance(row, str) else [titled(table, row), _prior_or_value(spec, row)]
        for row in in_sections(table, rows_to_show(table))
    ]
    if table.definitions:
        lines += ["Defined", *([name, defined_as(table, name)] for name in table.definitions)]
    if table.inequalities:
        lines += ["Inequalities", *([inequality.text, ""] for inequality in table.inequalities)]
    return [Paragraph(overview, strong=True), Bullets(notes), Grid(["", "prior"], "<<", lines)]
