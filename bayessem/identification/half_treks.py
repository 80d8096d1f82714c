"""The half-trek criterion and its extensions, which find each equation's paths by instruments.

An instrument is a variable or, once its own equation is solved, its residual. Where the papers ask for a system of
half-treks, this asks for what that system guarantees: covariances of full rank at a generic point.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations, islice
from typing import Any, NamedTuple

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
        noun = "instruments" if len(self.instruments) > 1 else "instrument"
        text = f"The equation of {self.name} is solved with {names} as {noun}"
        if self.stand_ins:
            text += f", and the residuals of {listing(self.stand_ins)} in place of its factors"
        return text


class _Instrument(NamedTuple):
    """A variable, or its residual."""

    name: str
    weights: Weights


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
        error |= {key: error.get(key, 0) - weight * share for key, share in predictors[-1].items()}
    parents_first = sorted(known, key=lambda z: z not in scene.graph.parents[name])
    offers = [_Instrument(z, {z: 1}) for z in parents_first]
    offers += [_Instrument(z, _residual(scene, z, known)) for z in parents_first if z in solved]
    valid = [offer for offer in offers if scene.cov_of_sums(offer.weights, error) == 0]
    relevance = [[scene.cov_of_sums(offer.weights, predictor) for predictor in predictors] for offer in valid]
    chosen = [valid[place] for place in finite_field.independent_rows(relevance)]
    if len(chosen) < len(predictors):
        return None
    residuals = {instrument.name for instrument in chosen if len(instrument.weights) > 1}
    return Solved(name, [instrument.name for instrument in chosen], residuals, list(stand_ins))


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
    equations: list[Solved] = []
    has_progressed = True
    while has_progressed:
        has_progressed = False
        for name in (name for name in known if name not in solved):
            tries = (_solve(scene, name, known, solved, weights) for weights in _stand_ins(scene, name, known, solved))
            if equation := next(filter(None, tries), None):
                equations.append(equation)
                solved.add(name)
                has_progressed = True
    return equations


def links_of(graph: Graph, names: Iterable[str]) -> list[int]:
    """Return the rows of the paths into these variables, and of their covariances."""
    return [row for name in names for row in (*graph.parents[name].values(), *graph.partners[name].values())]


def _district(scene: Scene, graph: Graph, name: str) -> tuple[Scene, list[str]]:
    """Return the model of a variable's district alone, whose outside parents are independent. Tian (2005) gets its
    covariances from Phi. A district is joined by correlated disturbances and by feedback."""
    loops = {member: loop for loop in loops_in_order(graph.parents) for member in loop}
    members = reached(name, {a: [*graph.partners[a], *loops[a]] for a in graph.parents})
    outside = {p for a in members for p in graph.parents[a]} - members
    names = [a for a in graph.parents if a in members or a in outside]
    dropped = set(links_of(scene.graph, scene.graph.parents)) - set(links_of(graph, members))
    district = Graph({a: graph.parents[a] if a in members else {} for a in names}, graph.among(members).partners)
    return scene.without(dropped, district), names


def _solved_in_a_district(scene: Scene, graph: Graph, left: Sequence[str], done: Collection[str]) -> list[Solved]:
    """Return what the first district that solves anything solves, among ever more ancestors."""
    for name in left:
        for ends in ([name], [name, *done], list(graph.parents)):
            ancestors = {a for end in ends for a in (end, *reached(end, graph.parents))}
            part, names = _district(scene, graph.among(ancestors), name)
            if equations := solved_in_turn(part, names, done):
                return [replace(equation, within=names) for equation in equations]
    return []


def half_trek_steps(scene: Scene, graph: Graph, is_definite: bool) -> tuple[list[Step], list[str]]:
    """Return the steps that solve equations of `graph` from Phi, and the equations that are left."""
    names = list(graph.parents)
    left = [name for name in names if graph.parents[name]]
    equations: list[Solved] = []
    while left:
        done = set(names) - set(left)
        more = solved_in_turn(replace(scene, graph=graph), names, done)
        if is_definite and not more:
            more = _solved_in_a_district(scene, graph, left, done)
        if not more:
            break
        equations += more
        left = [name for name in left if all(equation.name != name for equation in more)]
    return list(map(_as_step, equations)), left


def _as_step(equation: Solved) -> Step:
    if not equation.within:
        return Step("Half-trek criterion", f"{equation.text}.")
    return Step("Ancestral half-trek criterion", f"{equation.text}, in the model of {listing(equation.within)} alone.")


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
        edges += [((v, w, "out"), (v, u, "in")) for u in graph.parents for w in graph.parents[u]]
        edges += [((v, w, "out"), "sink") for w in parents]
    vertices = dict.fromkeys(["source", "sink", *chain(*edges)])
    numbers = {vertex: number for number, vertex in enumerate(vertices)}
    tails, heads = [numbers[tail] for tail, _ in edges], [numbers[head] for _, head in edges]
    capacities = coo_array(([1] * len(edges), (tails, heads)), shape=(len(numbers),) * 2, dtype="int32")
    return int(maximum_flow(capacities.tocsr(), numbers["source"], numbers["sink"]).flow_value)
