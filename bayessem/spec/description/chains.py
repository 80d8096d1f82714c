"""Hidden Markov chains in long format: class variables that each occasion hands on to the next.

The network of such a model is that of two neighbouring occasions. Each variable c of the rows has a twin `lag(c)`,
whose own log odds are those of a series' first occasion, and are named `first(c)`. So

    P(c_1, ..., c_T) = P(lag(c) = c_1 | x_1) * product over t > 1 of P(c = c_t | lag(c) = c_(t-1), x_t).

A variable with no twin, such as `mover`, keeps its class through the series.
"""

from collections.abc import Mapping
from dataclasses import replace

from bayessem.spec.description.class_network import ClassNetwork
from bayessem.spec.description.class_variables import Term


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
