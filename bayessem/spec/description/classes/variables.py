"""Class variables: the categorical latent variables of a model, and the log odds of their classes.

Given the classes of its parents and the predictors x, a variable is in class k with a probability in proportion to

    exp(sum over the terms of class k of coefficient * x * [the parents are in the term's classes]),

where the last class has no terms, and random log odds add a cluster's own deviation.
Classes are counted from 0 here, and from 1 in every name.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bayessem.syntax.statements import Lag

CLASS = "class"  # the variable of `classes=3`
MOVER = "mover"  # the variable that `stayers=True` adds
MOVERS, STAYERS = 0, 1  # its classes

type Given = tuple[tuple[str, int], ...]  # some class variables, each with one of its classes


@dataclass(frozen=True, slots=True)
class ClassVariable:
    name: str
    count: int  # of its classes
    parents: tuple[str, ...] = ()  # the class variables that predict it
    level: int | None = None  # of the units that it classifies, in a text with levels
    kept_from: str | None = None  # the parent in whose class the stayers remain
    lag_of: str | None = None  # in a chain, the variable whose earlier class this is (see `chains.py`)
    random_levels: tuple[int, ...] = ()  # those between whose units its log odds vary
    names: tuple[str, ...] = ()  # of its classes, if a user gave them

    @property
    def labels(self) -> tuple[str, ...]:
        """What stands for each class in the names of results."""
        return self.names or tuple(str(number + 1) for number in range(self.count))

    @property
    def written_name(self) -> str:
        """Its name in `classes=`. A lag has that of its variable."""
        return self.lag_of or self.name

    @property
    def title(self) -> str:
        """What its log odds and its shares are called."""
        return first_name(self.lag_of) if self.lag_of else self.name

    @property
    def random_log_odds(self) -> list[str]:
        """The latent variables of the `random_levels` that add to each class's log odds, but for the last's."""
        return [indicator_name(((self.name, k),)) for k in range(self.count - 1) if self.random_levels]

    @property
    def causes(self) -> tuple[str, ...]:
        """All class variables on which its probabilities depend."""
        return (*self.parents, MOVER) if self.kept_from else self.parents


class Term(NamedTuple):
    """One coefficient of a class's log odds."""

    row: int
    given: Given = ()
    predictor: str = ""  # none for an intercept, or for the effect of a parent's class


def above_name(name: str) -> str:
    """Return what a predictor of the classes is called if it is a modelled variable of a level above theirs."""
    return f"above({name})"


def lag_name(name: str) -> str:
    return Lag(name).name


def first_name(name: str) -> str:
    return f"first({name})"


def as_first(names: str) -> str:
    """Return names of class variables as they read at the first occasion, where `lag(c)` stands for `first(c)`."""
    return names.replace("lag(", "first(")


def as_shown(scope: Sequence[str]) -> Sequence[str]:
    """Return a variable with some of its parents. If it is of the first occasion, so are they."""
    return scope if scope[-1] == as_first(scope[-1]) else list(map(as_first, scope))


def indicator_name(given: Given) -> str:
    """Return the name of the variable that is 1 in these classes and 0 elsewhere, such as `c1(2):c2(1)`."""
    return ":".join(f"{name}({number + 1})" for name, number in given)


def classes_in(indicator: str) -> Given:
    """Return the classes that `indicator_name` was given."""
    pairs = (part.removesuffix(")").rsplit("(", 1) for part in indicator.split(":"))
    return tuple((name, int(number) - 1) for name, number in pairs)
