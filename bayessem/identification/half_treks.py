"""The half-trek criterion and its extensions, which find each equation's paths by instruments.

An instrument is a variable or, once its own equation is solved, its residual. Where the papers ask for a system of
half-treks, this asks for what that system guarantees: covariances of full rank at a generic point.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, islice
from typing import Any

from scipy.sparse import coo_array
from scipy.sparse.csgraph import maximum_flow

from bayessem.common.errors import listing
from bayessem.identification import finite_field
from bayessem.identification.rules import Scene, Step, Weights
from bayessem.spec.description.partition import Graph
from bayessem.spec.description.paths import loops_in_order, reached

MOST_VARIABLES = 60
MOST_STAND_INS = 200  # sets of residuals that are tried in place of an equation's factors


@dataclass(frozen=True, slots=True)
class Solved:
    """An equation with its instruments, those of them that are residuals, and residuals that stand for its factors."""

    name: str
    instruments: Sequence[str]
    residuals: Collection[str]
    stand_ins: Sequence[str] = ()
    within: Sequence[str] = ()  # the part of the graph in which it was solved, if not the whole

    @property
    def text(self) -> str:
        names = listing(f"the residual of {z}" if z in self.residuals else z for z in self.instruments)
        text = f"The equation of {self.name} is solved with {names} as instrument{'s' * (len(self.instruments) > 1)}"
        return text + f", and the residuals of {listing(self.stand_ins)} in place of its factors" * bool(self.stand_ins)


def _residual(scene: Scene, name: str, known: Collection[str]) -> Weights:
    return {name: 1} | {p: -scene.values[row] for p, row in scene.graph.parents[name].items() if p in known}


def _solve(
    scene: Scene, name: str, known: Sequence[str], solved: Collection[str], stand_ins: Mapping[str, Any]
) -> Solved | None:
    """`stand_ins` weighs the residuals whose sum cancels some of the equation's factors."""
    predictors: list[Weights] = [{p: 1} for p in scene.graph.parents[name] if p in known]
    error = dict(_residual(scene, name, known))
    for other, weight in stand_ins.items():
        predictors.append(_residual(scene, other, known))
        error |= {key: error.get(key, 0) - weight * own for key, own in predictors[-1].items()}
    own_first = sorted(known, key=lambda z: z not in scene.graph.parents[name])
    offers: list[tuple[str, Weights]] = [(z, {z: 1}) for z in own_first]
    offers += [(z, _residual(scene, z, known)) for z in own_first if z in solved]
    offers = [(z, own) for z, own in offers if scene.cov_of_sums(own, error) == 0]
    places = finite_field.independent_rows([[scene.cov_of_sums(own, p) for p in predictors] for _, own in offers])
    if len(places) < len(predictors):
        return None
    chosen = [offers[place] for place in places]
    return Solved(name, [z for z, _ in chosen], {z for z, own in chosen if len(own) > 1}, list(stand_ins))


def _stand_ins(scene: Scene, name: str, known: Sequence[str], solved: Collection[str]) -> Iterator[Mapping[str, Any]]:
    """Yield no residuals, and then sets of solved ones that cancel one or two of the equation's factors."""
    yield {}
    parents = scene.graph.parents
    factors = [p for p in parents[name] if p not in known]

    def loadings(variable: str, chosen: Sequence[str]) -> list[Any]:
        return [scene.values[parents[variable][f]] if f in parents[variable] else 0 for f in chosen]

    for chosen in (chosen for size in (1, 2) for chosen in combinations(factors, size)):
        offers = [z for z in known if z in solved and not parents[z].keys().isdisjoint(chosen)]
        for others in islice(combinations(offers, len(chosen)), MOST_STAND_INS):
            by_factor = list(zip(*(loadings(z, chosen) for z in others), strict=True))
            if (weights := finite_field.solution(by_factor, loadings(name, chosen))) is not None:
                yield dict(zip(others, weights, strict=True))


def solved_in_turn(scene: Scene, known: Sequence[str], given: Collection[str] = ()) -> list[Solved]:
    """Return the equations whose paths from `known` variables follow from the covariances of these, in that order."""
    solved = {name for name in known if name in given or scene.graph.parents[name].keys().isdisjoint(known)}
    found: list[Solved] = []
    count = -1
    while count < len(found):
        count = len(found)
        for name in (name for name in known if name not in solved):
            tries = (_solve(scene, name, known, solved, own) for own in _stand_ins(scene, name, known, solved))
            if step := next(filter(None, tries), None):
                found.append(step)
                solved.add(name)
    return found


def _district(scene: Scene, graph: Graph, name: str) -> tuple[Scene, list[str]]:
    """Return the model of a variable's district alone, whose outside parents are independent. Tian (2005) gets its
    covariances from Phi. A district is joined by correlated disturbances and by feedback."""
    loops = {member: loop for loop in loops_in_order(graph.parents) for member in loop}
    members = reached(name, {a: [*graph.partners[a], *loops[a]] for a in graph.parents})
    outside = {p for a in members for p in graph.parents[a]} - members
    names = [a for a in graph.parents if a in members or a in outside]
    kept = {row for a in members for row in (*graph.parents[a].values(), *graph.partners[a].values())}
    links = (row for own in (*scene.graph.parents.values(), *scene.graph.partners.values()) for row in own.values())
    own = Graph({a: graph.parents[a] if a in members else {} for a in names}, graph.among(members).partners)
    return scene.without(set(links) - kept, own), names


def _solved_in_a_district(scene: Scene, graph: Graph, left: Sequence[str], done: Collection[str]) -> list[Solved]:
    """Return what the first district that solves anything solves, among ever more ancestors."""
    for name in left:
        for ends in ([name], [name, *done], list(graph.parents)):
            ancestors = {a for end in ends for a in (end, *reached(end, graph.parents))}
            part, names = _district(scene, graph.among(ancestors), name)
            if found := solved_in_turn(part, names, done):
                return [replace(step, within=names) for step in found]
    return []


def half_trek_steps(scene: Scene, graph: Graph, is_definite: bool) -> tuple[list[Step], list[str]]:
    """Return the steps that solve equations of `graph` from Phi, and the equations that are left."""
    names = list(graph.parents)
    left = [name for name in names if graph.parents[name]]
    found: list[Solved] = []
    while left:
        done = set(names) - set(left)
        more = solved_in_turn(replace(scene, graph=graph), names, done)
        if is_definite and not more:
            more = _solved_in_a_district(scene, graph, left, done)
        if not more:
            break
        found += more
        left = [name for name in left if all(step.name != name for step in more)]
    steps = [
        Step("Ancestral half-trek criterion", f"{step.text}, in the model of {listing(step.within)} alone.")
        if step.within
        else Step("Half-trek criterion", f"{step.text}.")
        for step in found
    ]
    return steps, left


def most_paths_served(graph: Graph) -> int:
    """Return how many paths can each have a pair of uncorrelated disturbances to itself, linked by a half-trek.

    Each such pair is one equation for the paths. This is the maximum flow of Foygel, Draisma and Drton's theorem 7.
    """
    edges: list[tuple[Any, Any]] = []
    for a, b in combinations(graph.parents, 2):
        if b not in graph.partners[a]:
            edges.append(("source", (a, b)))
            edges += [((a, b), (v, u, "in")) for v, w in ((a, b), (b, a)) for u in (w, *graph.partners[w])]
    for v, parents in graph.parents.items():
        edges += [((v, w, "in"), (v, w, "out")) for w in graph.parents]
        edges += [((v, w, "out"), (v, u, "in")) for u, own in graph.parents.items() for w in own]
        edges += [((v, w, "out"), "sink") for w in parents]
    numbers = {"source": 0, "sink": 1}
    tails, heads = zip(*([numbers.setdefault(end, len(numbers)) for end in edge] for edge in edges), strict=True)
    capacities = coo_array(([1] * len(edges), (tails, heads)), shape=(len(numbers),) * 2, dtype="int32")
    return int(maximum_flow(capacities.tocsr(), 0, 1).flow_value)
