"""Brunner's division of a block's variables into x, y and d, and the graph that it rests on."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

from bayessem.spec.description.table import Parameter, Table


@dataclass(frozen=True, slots=True)
class Graph:
    """A block's paths and the covariances of its disturbances, each with its row. Those held at zero are absent."""

    parents: Mapping[str, Mapping[str, int]]
    partners: Mapping[str, Mapping[str, int]]

    def among(self, names: Collection[str]) -> "Graph":
        def kept(links: Mapping[str, Mapping[str, int]]) -> dict[str, dict[str, int]]:
            return {a: {b: row for b, row in links[a].items() if b in names} for a in links if a in names}

        return Graph(kept(self.parents), kept(self.partners))

    def indicators(self, known: Collection[str]) -> list[str]:
        """Return the known variables that only measure unknown ones: they cause nothing, and covary only together."""
        causes = {parent for parents in self.parents.values() for parent in parents}
        ends = [name for name in self.parents if name in known and name not in causes]
        return self.covarying_only_together([name for name in ends if self.parents[name].keys() - set(known)])

    def covarying_only_together(self, names: list[str]) -> list[str]:
        """Return the most of these variables whose disturbances covary with no others'."""
        kept = [name for name in names if self.partners[name].keys() <= set(names)]
        return names if len(kept) == len(names) else self.covarying_only_together(kept)

    def downstream(self, names: Iterable[str]) -> set[str]:
        """Return these variables and all that they affect."""
        affected = set(names)
        while True:
            children = {name for name, parents in self.parents.items() if not affected.isdisjoint(parents)}
            if children <= affected:
                return affected
            affected |= children


def graph_of(table: Table, number: int) -> Graph:
    block = table.blocks[number]
    names = (*block.latents, *block.observed, *block.covariates, *block.terms)
    parents: dict[str, dict[str, int]] = {name: {} for name in names}
    partners: dict[str, dict[str, int]] = {name: {} for name in names}
    for row, p in enumerate(table.parameters):
        if p.block == number and table.constants.get(row) != 0:
            if p.is_path:
                parents[p.target.name][p.source.name] = row
            elif p.kind == "covariances":
                partners[p.lhs][p.rhs] = partners[p.rhs][p.lhs] = row
    return Graph(parents, partners)


@dataclass(frozen=True, slots=True)
class Partition:
    """x is exogenous, y endogenous and d observed. An observed variable that is no mere indicator is in two of them."""

    x: tuple[str, ...]
    y: tuple[str, ...]
    d: tuple[str, ...]

    @property
    def factors(self) -> tuple[str, ...]:
        return (*self.x, *self.y)


def partition_of(table: Table, number: int) -> Partition:
    """x must be independent of the errors, so a variable that covaries with one counts as a y with no predictors."""
    graph, block = graph_of(table, number), table.blocks[number]
    observed = (*block.observed, *block.covariates)
    indicators = set(graph.indicators(observed))
    x = graph.covarying_only_together([name for name, parents in graph.parents.items() if not parents])
    return Partition(tuple(x), tuple(name for name in graph.parents if name not in {*x, *indicators}), observed)


def with_random_covariates(table: Table) -> Table:
    """Return the table with rows, after its own, for the means and covariances of what it conditions on."""
    added = []
    for number, block in enumerate(table.blocks):
        for a, b in combinations_with_replacement(block.covariates, 2):
            added.append(Parameter(a, "~~", b, "variances" if a == b else "covariances", number, block.suffix))
        for name in block.covariates if table.has_means else ():
            added.append(Parameter(name, "~1", "", "intercepts", number, block.suffix))
    blocks = (replace(block, observed=(*block.observed, *block.covariates), covariates=()) for block in table.blocks)
    return replace(table, blocks=tuple(blocks), parameters=(*table.parameters, *added))
