"""Model-implied instruments (Bollen 1996). Each factor is replaced by its marker, so that an equation is among observed
variables. Its instruments are those that the model makes uncorrelated with the error that results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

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


def _marker(scene: Scene, name: str, seen: frozenset[str] = frozenset()) -> tuple[list[str], Any] | None:
    """Return the chain from a variable to an observed one that measures it alone, and the product of its loadings."""
    table, parents = scene.table, scene.graph.parents
    if name in table.blocks[scene.number].observed:
        return [name], 1
    rows = {a: own[name] for a, own in parents.items() if own.keys() == {name} and a not in seen}
    rows = {a: row for a, row in rows.items() if table.parameters[row].op == "=~"}
    for a in sorted(rows, key=lambda a: (rows[a] not in table.constants, rows[a])):
        if found := _marker(scene, a, seen | {name}):
            return [name, *found[0]], scene.values[rows[a]] * found[1]
    return None


def equations_with_instruments(scene: Scene) -> Iterator[Equation]:
    """A marker's own equation is left out, as it only sets a unit."""
    observed, parents = scene.table.blocks[scene.number].observed, scene.graph.parents
    markers = {name: found for name in parents if (found := _marker(scene, name))}
    used = {name for chain, _ in markers.values() for name in chain[1:]}
    for name, own in parents.items():
        if not own or name in used or any(map(is_auxiliary, own)):
            continue
        ends = [markers[a][0][-1] for a in (name, *own) if a in markers]
        if len(set(ends)) <= len(own):
            yield Equation(name, list(own))
            continue
        weights = [1, *(-scene.values[row] * markers[name][1] / markers[a][1] for a, row in own.items())]
        error = dict(zip(ends, weights, strict=True))
        valid = [z for z in observed if scene.cov_of_sums({z: 1}, error) == 0]
        relevant = [z for z in valid if any(scene.cov(z, a) != 0 for a in ends[1:])]
        relevant.sort(key=lambda z: z not in ends)
        yield Equation(name, list(own), ends[0], ends[1:], relevant, scene.rank(relevant, ends[1:]))
