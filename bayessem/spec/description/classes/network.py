"""The joint distribution of a group's class variables, and sums over it, in any arithmetic.

With the variables c_1, ..., c_T in causal order, and evidence f_j that depends on a few of them,

    likelihood = sum over all classes of  product over t of P(c_t | its causes) * product over j of f_j.

The sum takes in one variable at a time, and carries on only those that a later factor needs. For a chain this is the
forward algorithm, and its reverse gives the posterior (Baum et al. 1970; Lauritzen and Spiegelhalter 1988). So the
time is linear in the number of waves.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import accumulate, product
from math import prod
from typing import Any, Literal, NamedTuple

from bayessem.spec.description.classes.variables import MOVER, MOVERS, STAYERS, ClassVariable, Given, Term, above_name

type Classes = tuple[int, ...]  # one for each variable of a scope
type Function = Callable[[Any], Any]
type ClassifiedUnit = Literal["case", "cluster", "occasion", "series"]


class Cells(NamedTuple):
    """A number for each combination of some variables' classes. An absent cell is 0."""

    scope: tuple[str, ...]
    numbers: Mapping[Classes, Any]

    def times(self, other: "Cells") -> "Cells":
        shared = [name for name in other.scope if name in self.scope]
        added = [name for name in other.scope if name not in self.scope]
        matching = defaultdict(list)
        for classes, number in other.numbers.items():
            matching[other.classes_of(shared, classes)].append((other.classes_of(added, classes), number))
        numbers = {
            (*classes, *further): number * factor
            for classes, number in self.numbers.items()
            for further, factor in matching[self.classes_of(shared, classes)]
        }
        return Cells((*self.scope, *added), numbers)

    def summed_to(self, scope: Sequence[str]) -> "Cells":
        sums: dict[Classes, Any] = {}
        for classes, number in self.numbers.items():
            kept = self.classes_of(scope, classes)
            sums[kept] = sums[kept] + number if kept in sums else number
        return Cells(tuple(scope), sums)

    def scaled(self, factor: Any) -> "Cells":
        return Cells(self.scope, {classes: number * factor for classes, number in self.numbers.items()})

    @property
    def total(self) -> Any:
        return sum(self.numbers.values())

    def classes_of(self, names: Sequence[str], classes: Classes) -> Classes:
        return tuple(classes[self.scope.index(name)] for name in names)


CERTAIN = Cells((), {(): 1})


@dataclass(frozen=True)
class ClassNetwork:
    """The `variables` are in causal order. `terms` has each one's log odds, for all its classes but the last."""

    variables: tuple[ClassVariable, ...]
    terms: Mapping[str, Sequence[Sequence[Term]]]

    @cached_property
    def by_name(self) -> Mapping[str, ClassVariable]:
        return {variable.name: variable for variable in self.variables}

    @cached_property
    def all_terms(self) -> list[Term]:
        return [term for by_class in self.terms.values() for of_class in by_class for term in of_class]

    @cached_property
    def predictors(self) -> list[str]:
        """What the log odds multiply, and then the random log odds. See `above_name` for those of higher levels."""
        random = (above_name(name) for variable in self.variables for name in variable.random_log_odds)
        return list(dict.fromkeys([*(term.predictor for term in self.all_terms if term.predictor), *random]))

    @cached_property
    def twins(self) -> Mapping[str, str]:
        """In a chain, each variable of an occasion with its lag. Otherwise there are none."""
        return {variable.lag_of: variable.name for variable in self.variables if variable.lag_of}

    @cached_property
    def at_first_occasion(self) -> "ClassNetwork":
        """The variables of a chain that last, and the lags, which stand for the first occasion."""
        return self.with_ancestors([name for name in self.by_name if name not in self.twins])

    def unit_of(self, name: str) -> ClassifiedUnit:
        """Return what has one class of this variable. A lag stands for the first occasion, which a series has once."""
        if self.twins:
            return "occasion" if name in self.twins else "series"
        return "case" if self.by_name[name].level in (None, 1) else "cluster"

    @property
    def mover(self) -> str | None:
        """The variable that tells the movers from the stayers, if there are stayers."""
        return MOVER if any(variable.kept_from for variable in self.variables) else None

    def combinations(self, scope: Sequence[str]) -> Iterator[Classes]:
        return product(*(range(self.by_name[name].count) for name in scope))

    def size(self, scope: Collection[str]) -> int:
        return prod(self.by_name[name].count for name in scope)

    def with_ancestors(self, names: Collection[str]) -> "ClassNetwork":
        """Return the part of the network on which these variables' distribution rests."""
        needed = set(names)
        for variable in reversed(self.variables):
            if variable.name in needed:
                needed.update(variable.causes)
        variables = tuple(variable for variable in self.variables if variable.name in needed)
        return ClassNetwork(variables, {variable.name: self.terms[variable.name] for variable in variables})

    def chances(self, value_of: Callable[[int], Any], predictors: Mapping[str, Any], exp: Function) -> list[Cells]:
        """Return each variable's probabilities given its causes, at these values of the table's rows."""

        def odds(variable: ClassVariable, number: int, given: Given) -> Any:
            present = [term for term in self.terms[variable.name][number] if set(term.given).issubset(given)]
            intercept = sum(value_of(term.row) for term in present if not term.predictor)
            slopes = (value_of(term.row) * predictors[term.predictor] for term in present if term.predictor)
            if variable.random_levels:
                intercept = intercept + predictors[above_name(variable.random_log_odds[number])]
            return exp(sum(slopes, intercept))

        def of_variable(variable: ClassVariable) -> Cells:
            numbers: dict[Classes, Any] = {}
            for of_parents in self.combinations(variable.parents):
                given = tuple(zip(variable.parents, of_parents, strict=True))
                against_last = [odds(variable, number, given) for number in range(variable.count - 1)]
                last = 1 / (sum(against_last) + 1)
                in_order = [*(its_odds * last for its_odds in against_last), last]
                numbers |= {(*of_parents, number): chance for number, chance in enumerate(in_order)}
            return _with_stayers(variable, Cells((*variable.parents, variable.name), numbers))

        return list(map(of_variable, self.variables))

    def carried(self, scopes: Sequence[Collection[str]] = ()) -> list[tuple[str, ...]]:
        """Return, after each variable, those so far that a later one, or evidence on these scopes, still needs."""
        places = {variable.name: place for place, variable in enumerate(self.variables)}
        needed_until = dict(places)
        for scope in (*scopes, *((*variable.causes, variable.name) for variable in self.variables)):
            end = max(map(places.__getitem__, scope))
            needed_until |= {name: max(needed_until[name], end) for name in scope}
        return [tuple(name for name in places if places[name] <= t < needed_until[name]) for t in places.values()]

    def most_cells(self, scopes: Sequence[Collection[str]] = ()) -> int:
        """Return the most combinations of classes that a step of the sum holds."""
        before = [(), *self.carried(scopes)]
        return max(self.size([*names, variable.name]) for names, variable in zip(before, self.variables, strict=False))


def _with_stayers(variable: ClassVariable, of_movers: Cells) -> Cells:
    if not variable.kept_from:
        return of_movers
    numbers = {(*classes, MOVERS): chance for classes, chance in of_movers.numbers.items()}
    for classes in of_movers.numbers:
        before, after = of_movers.classes_of([variable.kept_from, variable.name], classes)
        if before == after:
            numbers[*classes, STAYERS] = 1
    return Cells((*of_movers.scope, MOVER), numbers)


class _Step(NamedTuple):
    """What the sum does at one variable."""

    factors: Cells  # the variable's chances, times the evidence that ends with it
    joint: Cells  # these, times what was carried in
    scale: Any  # which makes the joint sum to 1
    carried: tuple[str, ...]


class NetworkSum:
    """The sum over all classes, of the `chances` times the `evidence`. It is the product of the `masses`.

    Each mass is divided out as it arises, so that a long chain does not underflow.
    """

    def __init__(self, network: ClassNetwork, chances: Sequence[Cells], evidence: Sequence[Cells] = ()) -> None:
        self.masses: list[Any] = []
        self._steps: list[_Step] = []
        so_far, waiting = CERTAIN, list(evidence)
        for its_chances, carried in zip(chances, network.carried([cells.scope for cells in evidence]), strict=True):
            at_hand = {*so_far.scope, *its_chances.scope}
            ending = [cells for cells in waiting if at_hand.issuperset(cells.scope)]
            waiting = [cells for cells in waiting if not at_hand.issuperset(cells.scope)]
            factors = reduce(Cells.times, ending, its_chances)
            joint = so_far.times(factors)
            so_far, scale = joint.summed_to(carried), 1
            if ending:
                self.masses.append(so_far.total)
                scale = 1 / self.masses[-1]
                so_far = so_far.scaled(scale)
            self._steps.append(_Step(factors, joint, scale, carried))
        self._has_evidence = bool(evidence)

    @cached_property
    def _posteriors(self) -> list[Cells]:
        if not self._has_evidence:
            return [step.joint for step in self._steps]
        posteriors, of_later = [], CERTAIN
        for step, carried_in in reversed(list(zip(self._steps, self._carried_in, strict=True))):
            of_later = of_later.scaled(step.scale)
            posteriors.append(step.joint.times(of_later))
            of_later = step.factors.times(of_later).summed_to(carried_in)
        return posteriors[::-1]

    @property
    def _carried_in(self) -> list[tuple[str, ...]]:
        return [(), *(step.carried for step in self._steps[:-1])]

    def posterior(self, scope: Sequence[str]) -> Cells:
        """Return the probabilities, given the evidence, of a variable, or of one with some of its causes."""
        return margin_of(self._posteriors, scope)

    def drawn(self, uniforms: Sequence[Any], is_positive: Function) -> list[Cells]:
        """Return a joint draw from the posterior, as cells of 0 and 1. Each variable takes one uniform number."""
        draws, later = [], CERTAIN
        for step, carried_in, uniform in reversed(list(zip(self._steps, self._carried_in, uniforms, strict=True))):
            weights = step.joint.times(later)
            *cuts, total = accumulate(weights.numbers.values())
            is_beyond = [1, *(is_positive(total * uniform - cut) for cut in cuts), 0]
            chosen = {classes: is_beyond[k] - is_beyond[k + 1] for k, classes in enumerate(weights.numbers)}
            draws.append(Cells(weights.scope, chosen))
            later = draws[-1].summed_to(carried_in)
        return draws[::-1]


def margin_of(joints: Sequence[Cells], scope: Sequence[str]) -> Cells:
    return next(joint for joint in joints if set(scope).issubset(joint.scope)).summed_to(scope)
