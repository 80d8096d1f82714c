"""The two stages of a proof, for one block."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from bayessem.common.errors import listing
from bayessem.identification.half_treks import MOST_VARIABLES, solved_in_turn
from bayessem.identification.measurement import Measurement
from bayessem.identification.rules import Scene, Step
from bayessem.identification.structure import structure_steps
from bayessem.spec.description.partition import Graph
from bayessem.spec.description.paths import reached

FIRST_STAGE, SECOND_STAGE = "Stage 1: the measurement model from Σ", "Stage 2: the latent variable model from Φ"
BEFORE_STAGES = "First: the paths among observed variables"


@dataclass(frozen=True, slots=True)
class Stage:
    title: str
    steps: tuple[Step, ...]

    @property
    def holds(self) -> bool | None:
        """The verdict of its last step."""
        return self.steps[-1].holds


def stages_of(scene: Scene, has_free_means: bool) -> list[Stage]:
    stages = list(_two_stages(scene, has_free_means))
    if stages[-1].holds is None and (other_way := _observed_paths_first(scene)) and other_way[-1].holds:
        stages = other_way
    title = scene.table.blocks[scene.number].title
    return [replace(stage, title=f"{stage.title} ({title})") for stage in stages] if title else stages


def _two_stages(scene: Scene, has_free_means: bool) -> Iterator[Stage]:
    """A second-order factor makes a further layer, whose indicators are the factors of the first."""
    block, graph = scene.table.blocks[scene.number], scene.graph
    known, scaled = set(block.observed), set(block.observed)
    steps = [] if block.latents else [Step(None, "Every variable is observed, so Φ is Σ.")]
    while unknown := [name for name in graph.parents if name not in known]:
        layer = Measurement(scene, graph, known, scaled)
        if not layer.factors:
            steps.append(Step(None, f"No rule reaches {listing(unknown)}.", None))
        elif (all_at_once := list(layer.steps()))[-1].holds:
            steps += all_at_once
        else:
            steps += _set_by_set(scene, graph, known, scaled, layer) or all_at_once
        if not steps[-1].holds:
            yield Stage(FIRST_STAGE, tuple(steps))
            return
        known, scaled = known | set(layer.factors), scaled | layer.anchored
        graph = graph.among(graph.parents.keys() - set(layer.indicators))
    yield Stage(FIRST_STAGE, tuple(steps))
    yield Stage(SECOND_STAGE, tuple(structure_steps(scene, graph, has_free_means)))


def _set_by_set(
    scene: Scene, graph: Graph, known: Collection[str], scaled: Collection[str], whole: Measurement
) -> list[Step]:
    """Recover uncorrelated sets of factors in turn, as in a bifactor model. Return nothing unless all are."""
    names = [*whole.factors, *whole.direct]
    related = {a: [b for b in names if a == b or scene.cov(a, b) != 0] for a in names}
    sets = list(dict.fromkeys(frozenset(reached(name, related)) for name in names))
    steps: list[Step] = []
    solved: set[str] = set()
    while len(sets) > 1 or (sets and solved):
        for members in sets:
            pending = set(names) - solved - members
            layer = Measurement(scene, graph, known, scaled, solved, pending)
            *of_this_set, last = layer.steps()
            if last.holds:
                break
        else:
            return []
        if not steps and of_this_set and of_this_set[0].rule != "Random intercept rule":
            steps.append(
                Step(
                    "Bifactor rule" if len(layer.factors) == 1 else "Trait-method rule",
                    f"Nothing correlates {listing(layer.factors)} with {listing(n for n in names if n in pending)}. "
                    "So the part of the others counts as error at first, and each set's part is subtracted once known.",
                )
            )
        steps += of_this_set
        solved |= members
        sets.remove(members)
    text = f"What the factors leave of the covariances among {listing(whole.indicators)} is their errors'."
    return [*steps, Step(None, text)] if solved else []


def _observed_paths_first(scene: Scene) -> list[Stage]:
    """Where factors confound observed variables, find their paths first. The residuals then measure the factors."""
    graph, block = scene.graph, scene.table.blocks[scene.number]
    if not block.latents or len(block.observed) > MOST_VARIABLES:
        return []
    causes = {name for latent in block.latents for name in reached(latent, graph.parents)}
    equations = solved_in_turn(scene, block.observed)
    outcomes = {equation.name for equation in equations}
    rows = {row for name in outcomes for parent, row in graph.parents[name].items() if parent in block.observed}
    left = {}
    for name, paths in graph.parents.items():
        left[name] = {parent: row for parent, row in paths.items() if row not in rows}
    if not equations or not outcomes.isdisjoint(causes.union(*left.values())):
        return []
    residuals = scene.without(rows, Graph(left, graph.partners))
    steps = [Step("Latent-factor half-trek criterion", f"{equation.text}.") for equation in equations]
    steps.append(Step(None, "From here on, each of these variables stands for its residual."))
    return [Stage(BEFORE_STAGES, tuple(steps)), *_two_stages(residuals, has_free_means=False)]
