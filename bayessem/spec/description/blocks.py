"""Where a variable lives: in a block, whose coordinates are a group, a latent class and a unit."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from bayessem.spec.description.shapes import Shape
from bayessem.syntax.moderation import log_sd
from bayessem.syntax.statements import Lag, change_of

_LEVEL_TITLES = {1: "Within clusters", 2: "Between clusters", 3: "Between outer clusters"}


class Node(NamedTuple):
    """A variable within one block."""

    block: int
    name: str


@dataclass(frozen=True, slots=True)
class Unit:
    """The kind of thing that has one value of each of a block's variables: a row, or a cluster of rows."""

    name: str  # the column that labels the clusters
    level: int | None = None  # the number of its `level:` block, in a text that has them
    parents: "tuple[Unit, ...]" = ()  # each of these lies within one of each of those
    is_crossed: bool = False  # whether it is one of several classifications of the rows, none of which holds another

    @property
    def and_ancestors(self) -> list["Unit"]:
        """This unit, its parents, and so on up."""
        return [self, *(ancestor for parent in self.parents for ancestor in parent.and_ancestors)]

    @property
    def heading(self) -> int | str | None:
        """What follows `level:` in a text, and ends its parameters' names."""
        return self.name if self.is_crossed else self.level

    @property
    def title(self) -> str | None:
        return f"Between {self.name} clusters" if self.is_crossed else _LEVEL_TITLES.get(self.level or 0)


ROW = Unit("row")


def nested_units(cluster_columns: list[str]) -> list[Unit]:
    """Return the rows and then each kind of cluster, given the clusters' columns from the innermost out."""
    if not cluster_columns:
        return [ROW]
    parents: tuple[Unit, ...] = ()
    for level, column in reversed(list(enumerate(cluster_columns, 2))):
        parents = (Unit(column, level, parents),)
    return Unit(ROW.name, 1, parents).and_ancestors


def crossed_units(cluster_columns: list[str]) -> list[Unit]:
    """Return the rows and then each classification. These are numbered like levels, in the order of their blocks."""
    classifications = (Unit(column, level, is_crossed=True) for level, column in enumerate(cluster_columns, 2))
    return Unit(ROW.name, 1, tuple(classifications)).and_ancestors


@dataclass(frozen=True, slots=True)
class Block:
    """The variables of one unit, in one group and one class. The likelihood is conditional on `covariates`."""

    observed: tuple[str, ...]
    latents: tuple[str, ...]
    covariates: tuple[str, ...] = ()
    modelled_covariates: tuple[str, ...] = ()  # among `observed`
    products: tuple[str, ...] = ()  # those that the likelihood computes from their parts
    spreads: tuple[str, ...] = ()  # the variables whose residual SD has predictors, or is random
    shapes: tuple[Shape, ...] = ()  # of the modelled covariates that are not normal
    lags: tuple[Lag, ...] = ()  # the state that one occasion hands on to the next
    for_classes: tuple[str, ...] = ()  # the variables that the log odds of a lower level's classes take
    group: str | None = None  # its label in the data
    latent_class: int | None = None  # counted from 1
    unit: Unit = ROW
    class_name: str | None = None  # which stands for that number in names

    @property
    def level(self) -> int | None:
        return self.unit.level

    @property
    def population(self) -> str | None:
        """The label of the group or the class. The text gives values to both alike, as in `c(a1, a2)*x`."""
        of_class = self.latent_class and (self.class_name or self.latent_class)
        labels = [str(label) for label in (self.group, of_class) if label is not None]
        return ",".join(labels) if labels else None

    @property
    def without_class(self) -> "Block":
        """The block under the name that all its classes have together."""
        return replace(self, latent_class=None)

    @property
    def processes(self) -> tuple[str, ...]:
        """The variables that have a process in continuous time, in the order of the state."""
        return tuple(lag.variable for lag in self.lags if not lag.steps)

    @property
    def changes(self) -> tuple[str, ...]:
        """Their `change()`. Each has a variance, which is the diffusion, and no intercept."""
        return tuple(map(change_of, self.processes))

    @property
    def terms(self) -> tuple[str, ...]:
        """The ends of paths that are no variables."""
        return (*self.products, *map(log_sd, self.spreads), *(lag.name for lag in self.lags), *self.changes)

    @property
    def suffix(self) -> str:
        """What follows the name of each of its parameters: `[group,class,level]`, of those that it has."""
        parts = [str(part) for part in (self.population, self.unit.heading) if part is not None]
        return f"[{','.join(parts)}]" if parts else ""

    @property
    def title(self) -> str:
        """The coordinates in words."""
        return ": ".join(filter(None, [self.population, self.unit.title]))
