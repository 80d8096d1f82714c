"""What the diagram of one block shows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from bayessem.spec.partition import graph_of
from bayessem.spec.table import Node, Table

# Colour alone would be lost in print.
SIGNS = {"unidentified": " †", "ambiguous": " §", "weak": " ‡", "identified": ""}


@dataclass(frozen=True, slots=True)
class Mark:
    """What stands at one parameter."""

    text: str = ""
    interval: str = ""
    status: str = "identified"
    is_fixed: bool = False

    def lines(self, stacked: bool) -> tuple[str, ...]:
        first = (self.text + SIGNS[self.status]).strip()
        return tuple(filter(None, (first, self.interval) if stacked else [f"{first} {self.interval}".strip()]))


@dataclass(frozen=True, slots=True)
class Variable:
    """A covariate has no `variance`, and only some variables show an `intercept`."""

    name: str
    form: Literal["latent", "observed", "ordinal"]
    is_indicator: bool
    is_endogenous: bool
    variance: Mark | None
    intercept: Mark | None


@dataclass(frozen=True, slots=True)
class Link:
    source: str
    target: str
    mark: Mark


@dataclass(frozen=True, slots=True)
class Panel:
    title: str
    variables: tuple[Variable, ...]
    paths: tuple[Link, ...]
    covariances: tuple[Link, ...]


def panel_of(table: Table, number: int, marks: Mapping[int, Mark], intercepts: bool) -> Panel:
    """An intercept that is not identified always shows. An outcome and its observed value share a box."""
    parts = {name for outcome in table.outcomes.values() for name in outcome.predictors if name not in outcome.own}
    copies = {*table.observed_values}
    for row, p in ((row, p) for row, p in table.paths if p.column):
        marks = {**marks, row: Mark(f"column {p.column}", is_fixed=True)}
        copies |= {p.source.name, table.products[p.source.name][1]}
    table = replace(table, parameters=tuple(replace(p, by_value=False, column=None) for p in table.parameters))
    block, graph = table.blocks[number], graph_of(table, number)
    causes = {parent for parents in graph.parents.values() for parent in parents}
    measured = {p.rhs for _, p in table.paths if p.block == number and p.op == "=~"}

    def mark(rows: Mapping[Node, int], name: str) -> Mark | None:
        row = rows.get(Node(number, name))
        return None if row is None or table.constants.get(row) == 0 else marks[row]

    def variable(name: str) -> Variable:
        is_latent, intercept = name in block.latents, mark(table.intercept_rows, name)
        shown = intercept and (is_latent or intercepts or intercept.status != "identified")
        variance, outcome = mark(table.variance_rows, name), table.outcomes.get(name)
        if variance and outcome and outcome.traits.variance_is == "dispersion":
            variance = replace(variance, text=f"dispersion {variance.text}")
        return Variable(
            name,
            "latent"
            if set(table.products.get(name, [name])) & set(block.latents)
            else "ordinal"
            if name in table.categories
            else "observed",
            not is_latent and name in measured and name not in causes,
            bool(graph.parents[name]),
            variance,
            intercept if shown else None,
        )

    paths = (Link(p.source.name, p.target.name, marks[row]) for row, p in table.paths if p.block == number)
    rows = sorted({row for partners in graph.partners.values() for row in partners.values()})
    covariances = (Link(table.parameters[row].lhs, table.parameters[row].rhs, marks[row]) for row in rows)
    parts |= set(block.covariates) - causes if table.is_moderated else set()  # these show in their products
    variables = (variable(name) for name in graph.parents if name not in copies)
    shown = (own for own in variables if own.name not in parts or own.is_endogenous or own.intercept)
    return Panel(block.title, tuple(shown), tuple(paths), tuple(covariances))
