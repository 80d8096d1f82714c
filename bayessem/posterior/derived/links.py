"""Which variables affect which, and along what routes.

An effect is a derivative, so the graph has an edge for each term of the product rule. A path from the product x:z is
an edge from x, times a value of z, and one from z, times a value of x. Some edges lead down from a higher level: those
of a predictor whose whole value counts, as in `whole(x)`, in a product of columns, and in a count that mediates.

An effect on an outcome is the sum of those on its parts.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from bayessem.common.errors import BayesSEMError, listing, suggest
from bayessem.posterior.derived.dummies import categorical_predictors
from bayessem.posterior.derived.formulas import parts_that_moderate
from bayessem.posterior.derived.responses import Response, response_of
from bayessem.spec.classes.parts import repeated_nodes
from bayessem.spec.description.families import observed_value
from bayessem.spec.description.paths import loops_in_order, reached
from bayessem.spec.description.products import each_with_others
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.wording import advice_on_class_effects
from bayessem.syntax.composites import is_auxiliary
from bayessem.syntax.moderation import coefficient_column

MOST_ROUTES = 12  # an indirect effect with more routes is given only as their sum

type Route = tuple[Node, ...]  # its ends included


class Edge(NamedTuple):
    """Its weight is a row's coefficient times the moderators' values. With no row, it leads to an observed value."""

    source: Node
    target: Node
    row: int | None
    moderators: tuple[Node, ...] = ()


@dataclass(frozen=True, eq=False)
class Graph:
    table: Table

    @cached_property
    def edges(self) -> list[Edge]:
        table = self.table
        paths = sorted([*table.paths, *table.slopes], key=lambda pair: pair[0])
        edges = [Edge(source, path.target, row) for row, path in paths for source in table.multiplied_parts(path)]
        edges += [edge for row, path in paths for edge in self._from_parts(row, path)]
        for value, variable in self.variable_of.items():
            for name in response_of(table, variable.name).predictors:
                edges += [Edge(part, value, None) for part in table.parts_of(value._replace(name=name))]
        return edges

    def _from_parts(self, row: int, path: Parameter) -> Iterator[Edge]:
        """Yield the edges from the parts of a path's source, if that is a product. A `column()` only moderates."""
        table = self.table
        for name, others in each_with_others(table.products.get(path.source.name, ())):
            if path.column and name == coefficient_column(path.column):
                continue
            moderators = tuple(Node(path.block, other) for other in others)
            for source in parts_that_moderate(table, Node(path.block, name)):
                # A product at two levels has a coefficient of its own at each.
                has_other_coefficient = path.source._replace(block=source.block) in table.paths_to
                if source.block == path.block or (source.block > path.block and not has_other_coefficient):
                    yield Edge(source, path.target, row, moderators)

    @cached_property
    def variable_of(self) -> dict[Node, Node]:
        """The observed values that predict others, each with its variable."""
        values = {observed_value(name): name for name in self.table.observed_values.values()}
        return {node: node._replace(name=values[node.name]) for node in self.table.paths_to if node.name in values}

    @cached_property
    def parents(self) -> dict[Node, list[Node]]:
        parents: dict[Node, dict[Node, None]] = {node: {} for node in self.table.paths_to}
        for edge in self.edges:
            parents[edge.target][edge.source] = None
        return {node: list(sources) for node, sources in parents.items()}

    @cached_property
    def children(self) -> dict[Node, list[Node]]:
        children: dict[Node, dict[Node, None]] = {node: {} for node in self.table.paths_to}
        for edge in self.edges:
            children[edge.source][edge.target] = None
        return {node: list(targets) for node, targets in children.items()}

    @cached_property
    def descendants(self) -> dict[Node, set[Node]]:
        return {node: reached(node, self.children) for node in self.children}

    @cached_property
    def loops(self) -> list[list[Node]]:
        """All nodes in causal order, with those of each feedback loop together."""
        return loops_in_order(self.parents)

    @cached_property
    def slope_predictors(self) -> list[Node]:
        """The variables that predict a random slope, and so moderate its path across levels."""
        table = self.table
        slopes = [part for _, path in table.slopes for part in table.rv_parts(path)]
        predictors = dict.fromkeys(source for slope in slopes for source in self.parents[slope])
        excluded = {*slopes, *(node._replace(name=name) for node in slopes for name in table.products)}
        return [node for node in predictors if node not in excluded]

    @cached_property
    def moderators(self) -> list[Node]:
        in_products = (node for edge in self.edges for node in edge.moderators)
        return list(dict.fromkeys([*in_products, *self.slope_predictors]))

    def highest_power(self, name: str) -> int:
        """Return a bound on the degree of any effect in this moderator. A route enters each variable once."""
        powers: dict[Node, int] = {}
        for edge in self.edges:
            power = sum(node.name == name for node in edge.moderators)
            slope = [] if edge.row is None else self.table.rv_parts(self.table.parameters[edge.row])
            for cause in (other for other in self.edges if other.target in slope):
                power += sum(node.name == name for node in (cause.source, *cause.moderators))
            powers[edge.target] = max(power, powers.get(edge.target, 0))
        return sum(powers.values())

    def start_of(self, source: Node) -> Node:
        """Return the node by which a variable acts on others."""
        value = source._replace(name=observed_value(source.name))
        return value if value in self.variable_of else source

    @cached_property
    def structural(self) -> list[Node]:
        """The variables of the regressions, but no product or log SD."""
        table, ends = self.table, dict[Node, None]()
        for edge in self.edges:
            path = None if edge.row is None else table.parameters[edge.row]
            if path and path.op == "~" and not (is_auxiliary(path.lhs) or is_auxiliary(path.rhs)):
                ends |= dict.fromkeys([self.variable_of.get(edge.source, edge.source), edge.target])
        terms = {*table.products, *(name for block in table.blocks for name in block.terms)}
        terms -= {lag.name for block in table.blocks for lag in block.lags}
        return [node for node in ends if node.name not in terms]


@dataclass(frozen=True, slots=True)
class Link:
    """A source and an outcome that it reaches. `outcome` is the highest of `ends`, the parts that it can reach."""

    source: Node
    outcome: Node
    ends: tuple[Node, ...]
    mediators: frozenset[Node]
    graph: Graph = field(compare=False, repr=False)

    @property
    def name(self) -> str:
        return f"{self.outcome.name}~{self.graph.table.name_of(self.source)}"

    @property
    def start(self) -> Node:
        return self.graph.start_of(self.source)

    @property
    def response(self) -> Response:
        return response_of(self.graph.table, self.outcome.name)

    @property
    def scale(self) -> str:
        """What the outcome's linear predictor is, in words."""
        return self.response.link_scale(self.outcome.name)

    @property
    def is_direct(self) -> bool:
        return any(end in self.graph.children[self.start] for end in self.ends)

    @property
    def is_indirect(self) -> bool:
        return bool(self.mediators)

    @property
    def has_observed_mediator(self) -> bool:
        """Whether a mediator acts by its observed value, and not by its linear predictor."""
        return not self.mediators.isdisjoint(self.graph.variable_of)

    @property
    def is_linear(self) -> bool:
        """Whether products of coefficients are the effects on the outcome's own scale."""
        return self.response.is_linear and not self.has_observed_mediator

    @property
    def loops(self) -> list[list[Node]]:
        """The feedback loops that the effect passes."""
        return [loop for loop in self.graph.loops if len(loop) > 1 and self.mediators.intersection(loop)]

    @property
    def routes(self) -> Mapping[str, Sequence[Route]]:
        """The indirect routes, by their mediators in words, if they are several but not too many to list.

        Routes through the parts of the same variables at different levels count as one.
        """

        def onward(route: Route) -> Iterator[Route]:
            for node in self.graph.children[route[-1]]:
                if node in self.ends and len(route) > 1:
                    yield (*route, node)
                if node in self.mediators:
                    yield from onward((*route, node))

        most = MOST_ROUTES * len(self.ends)
        if self.loops or self.has_observed_mediator:
            return {}
        routes = list(islice(onward((self.start,)), most + 1))
        by_words: dict[str, list[Route]] = {}
        for route in routes:
            names = dict.fromkeys(node.name for node in route[1:-1])
            by_words.setdefault(listing(names, len(route), "then"), []).append(route)
        return by_words if 1 < len(by_words) <= MOST_ROUTES and len(routes) <= most else {}


def links_of(table: Table, source: str | None = None, outcome: str | None = None) -> list[Link]:
    """An end that is not given is any variable of a regression. A source stands for its dummies, or its lags, too."""
    graph = Graph(table)
    known = {node.name for node in table.paths_to} | table.outcomes.keys() | table.dummy_coded.keys()
    known |= {variable.name for variable in table.class_variables}
    for name in (source, outcome):
        if name is not None and str(name) not in known:
            raise BayesSEMError(f"'{name}' is not a variable of this model.{suggest(str(name), known)}")
    sources, repeated = _sources(graph, source), repeated_nodes(table)
    outcomes = [node for node in _outcomes(graph, outcome) if node not in repeated]
    links = (link_between(graph, start, end) for end in outcomes for start in sources)
    distinct = sorted(dict.fromkeys(filter(None, links)), key=lambda link: link.source.block)
    if not distinct and (source or outcome):
        ends = " ".join(f"{word} '{name}'" for word, name in (("from", source), ("to", outcome)) if name)
        over_time = " For routes over time, use lagged_effects()." if table.blocks[0].lags else ""
        raise BayesSEMError(
            f"No path leads {ends}, so the model has no such effect. Check the order of the names.{over_time}"
            + advice_on_class_effects(table)
        )
    return distinct


def _sources(graph: Graph, name: str | None) -> list[Node]:
    """The log odds of an excess zero is a source only if it is named."""
    table = graph.table
    columns = {predictor: column for column, outcome in table.outcomes.items() for predictor in outcome.main_predictors}
    if name is None:
        second_parts = table.outcome_of.keys() - columns.keys()
        return [node for node in graph.structural if node.name not in second_parts]
    columns |= {dummy: column.name for column in categorical_predictors(table).values() for dummy in column.dummies}
    columns |= {lag.name: lag.variable for block in table.blocks for lag in block.lags}
    return [node for node in table.paths_to if name in (node.name, columns.get(node.name))]


def _outcomes(graph: Graph, name: str | None) -> list[Node]:
    """Return them with the linear predictors of each column together."""
    table, by_column = graph.table, dict[Node, list[Node]]()
    for node in graph.structural if name is None else table.paths_to:
        column = response_of(table, node.name).column
        if name is None or column == response_of(table, name).column:
            by_column.setdefault(node._replace(name=column), []).append(node)
    return [node for nodes in by_column.values() for node in nodes]


def link_between(graph: Graph, source: Node, outcome: Node) -> Link | None:
    """Return the link from a source to a variable, if the source reaches this part of it."""
    later = graph.descendants[graph.start_of(source)]
    if source.name == outcome.name or outcome not in later:
        return None
    ends = tuple(node for node in graph.table.at_all_levels(outcome) if node.block <= source.block)
    mediators = frozenset(node for node in later if not graph.descendants[node].isdisjoint(ends))
    return Link(source, ends[-1], ends, mediators, graph)
