"""The second stage of a proof: the paths among F, and the disturbances' covariances, from Phi."""

from collections.abc import Iterator

from bayessem.common.errors import counted, listing
from bayessem.identification.half_treks import MOST_VARIABLES, half_trek_steps, links_of, most_paths_served
from bayessem.identification.rules import Scene, Step, is_unconstrained
from bayessem.spec.description.partition import Graph
from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Node

_DISTURBANCES = "With the paths known, the disturbances' covariances follow: Ψ = cov(y - βy - Γx)."


def structure_steps(scene: Scene, graph: Graph, is_alone: bool) -> Iterator[Step]:
    """`is_alone` says that nothing outside Phi, such as restricted means, could help to determine the paths."""
    parents = {name: list(paths) for name, paths in graph.parents.items() if paths}
    instruments = {name: _instruments(graph, name) for name in parents}
    short = [name for name in parents if scene.rank(parents[name], instruments[name]) < len(parents[name])]
    if not parents:
        yield Step(None, "There are no paths to find: the covariances in Φ are themselves the parameters.")
    elif short and _is_bow_free(scene, graph):
        text = "There is no feedback, and no two variables have both a path and correlated disturbances between them."
        yield Step("Bow-free rule", text)
    elif short and is_alone and _is_classical(scene, graph):
        yield from (_failure(name, parents[name], instruments[name], scene) for name in short)
    elif short:
        yield from _by_half_treks(scene, graph, is_alone)
    else:
        yield from _successes(parents, instruments)


def _by_half_treks(scene: Scene, graph: Graph, is_alone: bool) -> Iterator[Step]:
    table, names = scene.table, list(graph.parents)
    if len(names) > MOST_VARIABLES:
        yield Step(None, f"The half-trek criterion is not tried beyond its limit of {MOST_VARIABLES} variables.", None)
        return
    variances = [table.variance_rows[Node(scene.number, name)] for name in names]
    steps, left = half_trek_steps(scene, graph, all(table.constants.get(row) != 0 for row in variances))
    yield from steps
    paths = sum(map(len, graph.parents.values()))
    is_free = is_alone and all(is_unconstrained(table, row) for row in (*variances, *links_of(graph, names)))
    if not left:
        yield Step(None, _DISTURBANCES)
    elif is_free and (served := most_paths_served(graph)) < paths:
        text = "Each path needs a pair of uncorrelated disturbances of its own, with a half-trek to its predictor."
        yield Step("Half-trek criterion", f"{text} At most {served} of the {paths} paths can have one.", False)
    else:
        yield Step(None, f"No rule reaches the equation of {listing(left)}.", None)


def _instruments(graph: Graph, name: str) -> list[str]:
    """Return the variables that an equation's disturbance cannot covary with."""
    reached = graph.downstream([name, *graph.partners[name]])
    return [other for other in graph.parents if other not in reached]


def _successes(parents: dict[str, list[str]], instruments: dict[str, list[str]]) -> Iterator[Step]:
    plain = [name for name in parents if set(parents[name]) <= set(instruments[name])]
    if len(plain) == len(parents) and all(map(parents.keys().isdisjoint, parents.values())):
        text = f"Only exogenous variables predict {listing(plain)}, and they do not covary with the disturbances."
        yield Step("Regression rule", f"{text} So least squares on Φ gives each equation's paths.")
    elif plain:
        text = f"No feedback and no correlated disturbance ties {listing(plain)} to its own predictors."
        yield Step("Acyclic rule", f"{text} So, taken in causal order, each is a regression that Φ determines.")
    for name in (name for name in parents if name not in plain):
        outside = [z for z in instruments[name] if z not in parents[name]]
        inside = [parent for parent in parents[name] if parent not in instruments[name]]
        text = f"In the equation of {name}, {listing(inside)} may covary with the disturbance."
        yield Step("Order condition", f"{text} It leaves out {listing(outside)}, so it has instruments enough.")
        yield Step(
            "Rank condition", f"Their covariances with the predictors of {name} have full rank, so they give its paths."
        )
    yield Step(None, _DISTURBANCES)


def _failure(name: str, parents: list[str], instruments: list[str], scene: Scene) -> Step:
    needs = f"The equation of {name} has {counted(len(parents), 'predictor')}"
    if len(instruments) < len(parents):
        return Step("Order condition", f"{needs} and only {counted(len(instruments), 'instrument')}.", False)
    rank = scene.rank(parents, instruments)
    return Step(
        "Rank condition", f"{needs}, whose covariances with {listing(instruments)} have only rank {rank}.", False
    )


def _is_bow_free(scene: Scene, graph: Graph) -> bool:
    table, names = scene.table, list(graph.parents)
    return (
        all(len(loop) == 1 for loop in loops_in_order(graph.parents))
        and all(graph.parents[name].keys().isdisjoint(graph.partners[name]) for name in names)
        and all(table.constants.get(table.variance_rows[Node(scene.number, name)]) != 0 for name in names)
        and all(is_unconstrained(table, row) for row in links_of(graph, names))
    )


def _is_classical(scene: Scene, graph: Graph) -> bool:
    """The order and rank conditions are necessary only where Psi is unrestricted, and zeros are all that is fixed."""
    table, endogenous = scene.table, [name for name, paths in graph.parents.items() if paths]
    variances = [table.variance_rows[Node(scene.number, name)] for name in endogenous]
    all_covary = all(graph.partners[name].keys() == set(endogenous) - {name} for name in endogenous)
    return all_covary and all(is_unconstrained(table, row) for row in (*variances, *links_of(graph, endogenous)))
