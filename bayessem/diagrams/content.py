"""What the diagram of one block shows, with each kind of model drawn by its convention."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from bayessem.diagrams.options import DiagramOptions
from bayessem.show.colours import SIGNS
from bayessem.show.spelling import in_greek
from bayessem.spec.description.membership import CLASS
from bayessem.spec.description.partition import graph_of
from bayessem.spec.description.table import Node, Table
from bayessem.syntax.composites import is_auxiliary

type Form = Literal["latent", "observed", "ordinal", "composite", "product"]


@dataclass(frozen=True, slots=True)
class Mark:
    """What stands at one parameter."""

    text: str = ""
    interval: str = ""
    status: str = "identified"
    is_fixed: bool = False
    is_faint: bool = False

    def lines(self, stacked: bool) -> tuple[str, ...]:
        first = (self.text + SIGNS[self.status]).strip()
        return tuple(filter(None, (first, self.interval) if stacked else [f"{first} {self.interval}".strip()]))


@dataclass(frozen=True, slots=True)
class Variable:
    """A covariate has no `variance`, and only some variables show an `intercept`."""

    name: str
    title: tuple[str, ...]
    form: Form
    is_endogenous: bool
    variance: Mark | None = None
    intercept: Mark | None = None


@dataclass(frozen=True, slots=True)
class Link:
    source: str
    target: str
    mark: Mark
    kind: Literal["loading", "weight", "regression", "part", "covariance"]


@dataclass(frozen=True, slots=True)
class Panel:
    title: str
    variables: tuple[Variable, ...]
    paths: tuple[Link, ...]
    covariances: tuple[Link, ...]

    @property
    def measures(self) -> dict[str, list[str]]:
        """What each factor loads on, and what each composite is made of."""
        found: dict[str, list[str]] = {}
        for link in (link for link in self.paths if link.kind in ("loading", "weight") and not link.mark.is_faint):
            factor, part = (link.source, link.target) if link.kind == "loading" else (link.target, link.source)
            found.setdefault(factor, []).append(part)
        return found

    @property
    def indicators(self) -> list[str]:
        """The variables that do nothing but measure."""
        causes = {link.source for link in self.paths if link.kind != "weight"} | self.measures.keys()
        return list(dict.fromkeys(name for own in self.measures.values() for name in own if name not in causes))

    def without(self, names: Collection[str]) -> "Panel":
        def kept(links: Sequence[Link]) -> tuple[Link, ...]:
            return tuple(link for link in links if link.source not in names and link.target not in names)

        variables = tuple(own for own in self.variables if own.name not in names)
        return Panel(self.title, variables, kept(self.paths), kept(self.covariances))


def panel_of(table: Table, number: int, marks: Mapping[int, Mark], options: DiagramOptions) -> Panel:
    """An intercept that is not identified always shows. An outcome and its observed value share a box."""
    parts = {name for outcome in table.outcomes.values() for name in outcome.predictors if name not in outcome.own}
    hidden = {*table.observed_values, *filter(is_auxiliary, table.blocks[number].latents)}
    for row, p in ((row, p) for row, p in table.paths if p.column):
        marks = {**marks, row: Mark(f"◇ {p.column}", is_fixed=True)}
        hidden |= {p.source.name, table.products[p.source.name][1]}
    table = replace(table, parameters=tuple(replace(p, by_value=False, column=None) for p in table.parameters))
    block, graph, paths = table.blocks[number], graph_of(table, number), list(_paths(table, number, marks))
    summed = {name for link in paths if link.kind == "weight" for name in (link.source, link.target)}
    weighted = {link.source for link in paths if link.kind == "weight"}

    def mark(rows: Mapping[Node, int], name: str) -> Mark | None:
        row = rows.get(Node(number, name))
        return None if row is None or table.constants.get(row) == 0 or name in weighted else marks[row]

    def variable(name: str) -> Variable:
        intercept, variance = mark(table.intercept_rows, name), mark(table.variance_rows, name)
        shown = intercept and (name in block.latents or options.intercepts or intercept.status != "identified")
        outcome, title = table.outcome_at(Node(number, name)), options.labels.get(name, in_greek(name)).split("\n")
        if variance and outcome and outcome.traits.variance_is == "dispersion":
            variance = replace(variance, text=f"dispersion {variance.text}")
        if outcome and name in table.outcomes and outcome.traits.values != "ordinal":
            title.append(f"({'count' if outcome.traits.values == 'count' else outcome.traits.title})")
        return Variable(
            name,
            tuple(title),
            "composite" if name in summed - weighted else _form(table, Node(number, name)),
            any(link.target == name and link.kind != "weight" for link in paths),
            variance if options.variances else None,
            intercept if shown and name not in summed else None,
        )

    rows = sorted({row for partners in graph.partners.values() for row in partners.values()})
    links = (Link(table.parameters[row].lhs, table.parameters[row].rhs, marks[row], "covariance") for row in rows)
    covariances = tuple(link for link in links if not {link.source, link.target} <= weighted)
    parts |= set(block.covariates) - {link.source for link in paths} if table.is_moderated else set()
    variables = (variable(name) for name in graph.parents)
    shown = tuple(own for own in variables if own.name not in parts or own.is_endogenous or own.intercept)
    return Panel(block.title, shown, tuple(paths), covariances).without(hidden)


def _is_latent_product(table: Table, node: Node) -> bool:
    parts = set(table.products.get(node.name, ()))
    return len(parts) > 1 and not parts.isdisjoint(table.blocks[node.block].latents)


def _form(table: Table, node: Node) -> Form:
    """A variable's part between clusters is a random intercept, and so latent."""
    if _is_latent_product(table, node):
        return "product"
    if set(table.products.get(node.name, [node.name])) & set(table.blocks[node.block].latents) or table.below(node):
        return "latent"
    return "ordinal" if node.name in table.categories else "observed"


def _paths(table: Table, number: int, marks: Mapping[int, Mark]) -> Iterator[Link]:
    """A composite's arrows come from its indicators, however the model holds them."""
    own = [(row, p) for row, p in table.paths if p.block == number]
    weights = {(p.composite, p.rhs) for _, p in own if p.composite}
    for row, p in own:
        if p.composite:
            yield Link(p.rhs, p.composite, marks[row], "weight")
        elif (p.lhs, p.rhs) not in weights:
            yield Link(p.source.name, p.target.name, marks[row], "loading" if p.op == "=~" else "regression")
    for name in (name for name in table.blocks[number].products if _is_latent_product(table, Node(number, name))):
        yield from (Link(part, name, Mark(), "part") for part in dict.fromkeys(table.products[name]))


def with_classes(panel: Panel, table: Table, marks: Mapping[int, Mark], shares: Sequence[str]) -> Panel:
    """Add the latent class to the first class's panel. It points to each variable whose level differs by class."""
    rows: dict[str, set[object]] = {}
    for row, p in table.of_kind("intercepts", "means", "thresholds"):
        rows.setdefault(p.stem, set()).add(repr(table.forms[row]))
    owners = {name: column for column, outcome in table.outcomes.items() for name in outcome.predictors}
    varying = {p.lhs for _, p in table.of_kind("intercepts", "means", "thresholds") if len(rows[p.stem]) > 1}
    measured = {link.target for link in panel.paths} | {link.source for link in panel.paths}
    names = [own.name for own in panel.variables if own.name in varying or owners.get(own.name) in varying]
    links = [Link(CLASS, name, Mark(), "regression" if name in measured else "loading") for name in names]
    links += [
        Link(p.rhs, CLASS, marks[row], "regression") for row, p in table.of_kind("memberships") if p.rhs and not p.block
    ]
    node = Variable(CLASS, (CLASS, " / ".join(shares) or f"({table.classes})"), "latent", True)
    variables = (replace(own, is_endogenous=True) if own.name in names else own for own in panel.variables)
    return Panel("", (node, *variables), (*links, *panel.paths), panel.covariances)
