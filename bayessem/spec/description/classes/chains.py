"""Hidden Markov chains in long format: class variables that each occasion hands on to the next.

The network of such a model is that of two neighbouring occasions. Each variable c of the rows has a twin `lag(c)`,
whose own log odds are those of a series' first occasion, and are named `first(c)`. So

    P(c_1, ..., c_T) = P(lag(c) = c_1 | x_1) * product over t > 1 of P(c = c_t | lag(c) = c_(t-1), x_t).

A variable with no twin, such as `mover`, keeps its class through the series.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any

from bayessem.spec.description.classes.network import Cells, Classes, ClassNetwork
from bayessem.spec.description.classes.variables import Term


@dataclass(frozen=True)
class Chain:
    """Its state is the classes of one occasion, with those that last. `chances` are those of the network."""

    network: ClassNetwork

    @cached_property
    def scope(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.network.variables if not variable.lag_of)

    @cached_property
    def earlier_scope(self) -> tuple[str, ...]:
        return tuple(self.network.twins.get(name, name) for name in self.scope)

    @cached_property
    def states(self) -> list[Classes]:
        return list(self.network.combinations(self.scope))

    def first(self, chances: Sequence[Cells]) -> Cells:
        """Return the probabilities of the first occasion's state."""
        joint = reduce(Cells.times, self._among(chances, self.earlier_scope))
        return Cells(self.scope, joint.summed_to(self.earlier_scope).numbers)

    def moved(self, state: Cells, chances: Sequence[Cells]) -> Cells:
        """Return the joint probabilities of the earlier classes, given as a `state`, and of the next."""
        return reduce(Cells.times, self._among(chances, self.network.twins), Cells(self.earlier_scope, state.numbers))

    def table(self, chances: Sequence[Cells]) -> list[list[Any]]:
        """Return the (earlier state, next state) matrix of a step's probabilities."""
        return self.by_states(self.moved(Cells(self.scope, dict.fromkeys(self.states, 1)), chances))

    def by_states(self, joint: Cells) -> list[list[Any]]:
        """Return cells of the earlier and the next classes as such a matrix."""
        numbers = {
            (joint.classes_of(self.earlier_scope, classes), joint.classes_of(self.scope, classes)): number
            for classes, number in joint.numbers.items()
        }
        return [[numbers.get((earlier, following), 0) for following in self.states] for earlier in self.states]

    def step(self, state: Cells, chances: Sequence[Cells], is_first: Any) -> Cells:
        """Return the same, or where `is_first` is 1, the first occasion's as if it followed the lags' first classes."""
        moved = self.moved(state.scaled(1 - is_first), chances)
        numbers = dict(moved.numbers)
        for classes, chance in self.first(chances).numbers.items():
            by_name = dict.fromkeys(self.earlier_scope, 0) | dict(zip(self.scope, classes, strict=True))
            cell = tuple(by_name[name] for name in moved.scope)
            numbers[cell] = chance * is_first + numbers.get(cell, 0.0)
        return Cells(moved.scope, numbers)

    def _among(self, chances: Sequence[Cells], names: Collection[str]) -> list[Cells]:
        return [cells for name, cells in zip(self.network.by_name, chances, strict=True) if name in names]


def at_occasion(name: str, occasion: int) -> str:
    """Return the name of a class variable or a predictor in an unrolled network. Occasions count from 0."""
    return f"{name}@{occasion + 1}"


def unrolled(network: ClassNetwork, occasions: int) -> ClassNetwork:
    """Return the network of so many occasions, as if they were waves in wide format. Its terms keep their rows."""
    twins, at_first = network.twins, network.at_first_occasion
    variables, terms = [], {}

    def add(name: str, names: Mapping[str, str], occasion: int) -> None:
        def renamed(other: str) -> str:
            return names.get(other, other)

        def moved(term: Term) -> Term:
            given = tuple((renamed(parent), number) for parent, number in term.given)
            return Term(term.row, given, term.predictor and at_occasion(term.predictor, occasion))

        variable = network.by_name[name]
        parents, kept_from = tuple(map(renamed, variable.parents)), variable.kept_from and renamed(variable.kept_from)
        variables.append(replace(variable, name=renamed(name), parents=parents, kept_from=kept_from, lag_of=None))
        terms[renamed(name)] = [list(map(moved, of_class)) for of_class in network.terms[name]]

    for name in at_first.by_name:
        add(name, {twin: at_occasion(now, 0) for now, twin in twins.items()}, 0)
    for occasion in range(1, occasions):
        names = {twin: at_occasion(now, occasion - 1) for now, twin in twins.items()}
        names |= {now: at_occasion(now, occasion) for now in twins}
        for name in twins:
            add(name, names, occasion)
    return ClassNetwork(tuple(variables), terms)
