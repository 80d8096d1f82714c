"""Model-implied instruments (Bollen 1996). Each factor is replaced by its marker, so that an equation is among observed
variables. Its instruments are those that the model makes uncorrelated with the error that results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bayessem.identification.rules import Scene
from bayessem.syntax.composites import is_auxiliary


@dataclass(frozen=True, slots=True)
class Equation:
    """The equation of `name`. `outcome` and `predictors` are observed, or absent if a factor has no marker."""

    name: str
    causes: Sequence[str]
    outcome: str | None = None
    predictors: Sequence[str] = ()
    instruments: Sequence[str] = ()
    rank: int = 0  # of the instruments' covariances with the predictors

    @property
    def is_solved(self) -> bool:
        return self.outcome is not None and self.rank == len(self.predictors)


class _Marker(NamedTuple):
    """The chain from a variable to an observed one that measures it alone, and the product of its loadings."""

    chain: list[str]
    loading: Any

    @property
    def observed(self) -> str:
        return self.chain[-1]


def _marker(scene: Scene, name: str, seen: frozenset[str] = frozenset()) -> _Marker | None:
    table, parents = scene.table, scene.graph.parents
    if name in table.blocks[scene.number].observed:
        return _Marker([name], 1)
    rows = {child: paths[name] for child, paths in parents.items() if paths.keys() == {name} and child not in seen}
    loadings = {indicator: row for indicator, row in rows.items() if table.parameters[row].op == "=~"}
    for indicator in sorted(loadings, key=lambda item: (loadings[item] not in table.constants, loadings[item])):
        if below := _marker(scene, indicator, seen | {name}):
            return _Marker([name, *below.chain], scene.values[loadings[indicator]] * below.loading)
    return None


def equations_with_instruments(scene: Scene) -> Iterator[Equation]:
    """A marker's own equation is left out, as it only sets a unit."""
    observed, parents = scene.table.blocks[scene.number].observed, scene.graph.parents
    markers = {name: marker for name in parents if (marker := _marker(scene, name))}
    used = {name for marker in markers.values() for name in marker.chain[1:]}
    for name, paths in parents.items():
        if not paths or name in used or any(map(is_auxiliary, paths)):
            continue
        stand_ins = [markers[variable].observed for variable in (name, *paths) if variable in markers]
        if len(set(stand_ins)) <= len(paths):
            yield Equation(name, list(paths))
            continue
        outcome, *predictors = stand_ins
        error = {outcome: 1}
        for cause, row in paths.items():
            error[markers[cause].observed] = -scene.values[row] * markers[name].loading / markers[cause].loading
        valid = [z for z in observed if scene.cov_of_sums({z: 1}, error) == 0]
        relevant = [z for z in valid if any(scene.cov(z, predictor) != 0 for predictor in predictors)]
        relevant.sort(key=lambda z: z not in stand_ins)
        yield Equation(name, list(paths), outcome, predictors, relevant, scene.rank(relevant, predictors))
