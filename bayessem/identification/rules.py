"""The textbook rules of identification, as steps of an argument. None of them uses the exact rank."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from bayessem.identification import finite_field
from bayessem.identification.null_space import random_point
from bayessem.spec.description.partition import Graph, graph_of
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import implied_moments

type Weights = Mapping[str, Any]  # of the variables in a sum

_BOLLEN, _BRUNNER = "Bollen 1989, chapter {}", "Brunner's open textbook"
SOURCES = {
    "Counting rule": _BOLLEN.format(4),
    "Scale rule": _BOLLEN.format(7),
    "Three-indicator rule": _BOLLEN.format(7),
    "Two-indicator rule": _BOLLEN.format(7),
    "Single-indicator rule": _BOLLEN.format(5),
    "Double measurement rule": _BRUNNER,
    "Extra variables rule": _BRUNNER,
    "Combination rule": _BRUNNER,
    "Known loadings rule": "Bollen and Curran 2006",
    "Cross-loading rule": "Anderson and Rubin 1956",
    "Bifactor rule": "Anderson and Rubin 1956; Fang and others 2021",
    "Trait-method rule": "Eid 2000",
    "Simplex rule": "Heise 1969; Wiley and Wiley 1970",
    "Random intercept rule": "Hamaker, Kuiper and Grasman 2015",
    "Yule-Walker rule": "Lütkepohl 2005, chapter 2",
    "Regression rule": _BOLLEN.format(4),
    "Acyclic rule": f"{_BOLLEN.format(4)}; {_BRUNNER}",
    "Bow-free rule": "Brito and Pearl 2002",
    "Order condition": _BOLLEN.format(4),
    "Rank condition": _BOLLEN.format(4),
    "Half-trek criterion": "Foygel, Draisma and Drton 2012",
    "Ancestral half-trek criterion": "Tian 2005; Drton and Weihs 2016",
    "Latent-factor half-trek criterion": "Barber, Drton, Sturma and Weihs 2022",
    "Mixture rule": "Yakowitz and Spragins 1968; Allman, Matias and Rhodes 2009",
    "Three-wave rule": "Wiggins 1973; van de Pol and de Leeuw 1986; Allman, Matias and Rhodes 2009",
    "Intercept rule": _BOLLEN.format(7),
}


@dataclass(frozen=True, slots=True)
class Step:
    """`holds` is True where a sufficient rule is met, False where a necessary one fails, and else None."""

    rule: str | None
    text: str
    holds: bool | None = True

    @property
    def source(self) -> str | None:
        return SOURCES[self.rule] if self.rule else None


@dataclass(frozen=True, slots=True)
class Scene:
    """One block at a generic point, where a covariance is zero only if the model makes it so."""

    table: Table
    number: int
    graph: Graph
    values: Sequence[Any]
    covariances: Mapping[str, Mapping[str, Any]]

    def cov(self, a: str, b: str) -> Any:
        return self.covariances[a].get(b, 0)

    def cov_of_sums(self, left: Weights, right: Weights) -> Any:
        return sum(v * w * self.cov(a, b) for a, v in left.items() for b, w in right.items())

    def matrix(self, rows: Sequence[str], columns: Sequence[str]) -> list[list[Any]]:
        return [[self.cov(a, b) for b in columns] for a in rows]

    def rank(self, rows: Sequence[str], columns: Sequence[str]) -> int:
        return finite_field.rank(self.matrix(rows, columns), len(columns))

    def instruments_among(self, offers: Sequence[str], predictors: Sequence[str]) -> list[str]:
        """Return the first offers whose covariances with the predictors are independent."""
        return [offers[place] for place in finite_field.independent_rows(self.matrix(offers, predictors))]

    def without(self, rows: Collection[int], graph: Graph) -> "Scene":
        """Return the block with these rows at zero. `graph` has the links that remain."""
        values = [finite_field.element(0) if row in rows else value for row, value in enumerate(self.values)]
        covariances = implied_moments(self.table, values)[self.number].cov
        return replace(self, graph=graph, values=values, covariances=covariances)


def scenes_of(table: Table) -> Iterator[Scene]:
    values = table.complete(random_point(table, 1), finite_field.element)
    for number, implied in enumerate(implied_moments(table, values)):
        yield Scene(table, number, graph_of(table, number), values, implied.cov)


def is_unconstrained(table: Table, row: int) -> bool:
    """Whether a row is free, and in no equality."""
    return table.forms[row].copied_row == row and not any(row in rule.terms for rule in table.rules.values())
