"""Moves between the classes of one variable and those of the next.

    transition(b, c)[j, k] = mean over the sample of P(b = j, c = k, g | x) / that of P(b = j, g | x),

where g are any classes of other variables that are given, and some of the predictors x may be set for all cases.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.likelihoods.layout import spread_evenly
from bayessem.posterior.derived.class_paths import candidate_paths
from bayessem.posterior.derived.classes import class_labels
from bayessem.spec.description.classes.network import Cells, Classes, ClassNetwork, NetworkSum
from bayessem.spec.description.classes.shares import Membership, OfChances, Share, sample_means
from bayessem.spec.description.classes.variables import ClassVariable, Given
from bayessem.spec.description.functions import ON_ARRAYS

PATH_DRAWS, RANKING_DRAWS = 400, 20
_CANDIDATES = 3  # for each path that is asked for

type Pair = tuple[str, str]  # a class variable's parent, and the variable


class Flow(NamedTuple):
    """The posterior means along a chain of class variables, in one group."""

    title: str
    waves: Sequence[str]
    labels: Sequence[Sequence[Any]]  # of each wave's classes
    joints: Sequence[Floats]  # the (class, next class) shares of the whole population

    @property
    def shares(self) -> list[Floats]:
        return [self.joints[0].sum(axis=1), *(joint.sum(axis=0) for joint in self.joints)]


def pairs_in(network: ClassNetwork) -> list[Pair]:
    return [(parent, variable.name) for variable in network.variables for parent in variable.parents]


def longest_chain(pairs: Sequence[Pair]) -> list[str]:
    """Link the pairs, which are in causal order. Of chains that are as long, the first is taken."""
    chains: dict[str, list[str]] = {}  # the longest that ends with each variable
    for parent, name in pairs:
        chains[name] = max(chains.get(name, []), [*chains.get(parent, [parent]), name], key=len)
    return max(chains.values(), key=len, default=[])


@dataclass(frozen=True, eq=False)
class Moves:
    """Those of one group. `values` has the (row, draw) parameters."""

    network: ClassNetwork
    group: str | None
    membership: Membership | None  # the distribution of any predictors
    values: Floats
    given: Given = ()

    @property
    def _all_pairs(self) -> list[Pair]:
        return pairs_in(self.network)

    @cached_property
    def pairs(self) -> list[Pair]:
        """Those that have a table. A variable whose class is given has none."""
        return [pair for pair in self._all_pairs if dict(self.given).keys().isdisjoint(pair)]

    @property
    def proviso_on_paths(self) -> str:
        """What the paths' shares assume, as the end of a sentence."""
        return ""

    def over_waves(self, count: int | None) -> "Moves":
        """Return the same with a variable for each wave. Only long format leaves their number open."""
        return self

    def variable_behind(self, wave: str) -> ClassVariable:
        """Return the model's class variable at a wave."""
        return self.network.by_name[wave]

    def _margins(self, chances: Sequence[Cells]) -> list[Cells]:
        """Return each pair's probabilities, jointly with the given classes."""
        total = NetworkSum(self.network, chances, [Cells((name,), {(number,): 1.0}) for name, number in self.given])
        return [total.posterior(pair).scaled(prod(total.masses)) for pair in self.pairs]

    @cached_property
    def joints(self) -> dict[Pair, Floats]:
        """Each pair's (class, next class, draw) shares."""
        network = self.network

        def of_pairs(chances: Sequence[Cells]) -> list[Any]:
            margins = self._margins(chances)
            impossible = 0 * margins[0].total
            return [cells.numbers.get(c, impossible) for cells in margins for c in network.combinations(cells.scope)]

        means = self.means_of(of_pairs, self.values)
        joints, ends = {}, np.cumsum([network.size(pair) for pair in self.pairs])
        for pair, cells in zip(self.pairs, np.split(means, ends[:-1]), strict=True):
            joints[pair] = (cells / cells.sum(axis=0)).reshape(*(network.by_name[name].count for name in pair), -1)
        return joints

    def transitions(self, pair: Pair) -> dict[str, Floats]:
        """Return the draws by name. A class that cannot occur with the given ones has NaN."""
        with np.errstate(invalid="ignore"):
            chances = self.joints[pair] / self.joints[pair].sum(axis=1, keepdims=True)
        variables, cells = [self.network.by_name[name] for name in pair], self.network.combinations(pair)
        return {Share.of(self.group, variables, classes).name: chances[classes] for classes in cells}

    def flow(self, waves: Sequence[str]) -> Flow:
        labels = [list(class_labels(self.variable_behind(name))) for name in waves]
        return Flow(self.group or "", waves, labels, [self.joints[pair].mean(axis=2) for pair in pairwise(waves)])

    def commonest_paths(self, waves: Sequence[str], count: int) -> dict[Classes, Floats]:
        """Return the draws of their shares, the largest first."""
        flow = self.flow(waves)
        tables = [joint / np.maximum(joint.sum(axis=1, keepdims=True), 1e-300) for joint in flow.joints]
        paths = candidate_paths(flow.shares[0], tables, _CANDIDATES * count)
        for draws, kept in ((RANKING_DRAWS, count + count // 2), (PATH_DRAWS, count)):
            shares = self._shares_of_paths(waves, paths, spread_evenly(self.values, draws))
            means = shares.mean(axis=1)
            largest = [place for place in np.argsort(-means, kind="stable")[:kept] if means[place] > 0]
            paths, shares = [paths[place] for place in largest], shares[largest]
        return dict(zip(paths, shares, strict=True))

    def _shares_of_paths(self, waves: Sequence[str], paths: Sequence[Classes], values: Floats) -> Floats:
        events = [self.given, *((*self.given, *zip(waves, path, strict=True)) for path in paths)]

        def of_events(chances: Sequence[Cells]) -> list[Any]:
            return [_probability(self.network, chances, event) for event in events]

        of_given, *of_paths = self.means_of(of_events, values)
        return np.asarray(of_paths / of_given)

    def means_of(self, of_chances: OfChances, values: Floats) -> Floats:
        """Return the (probability, draw) means over the sample."""
        means = sample_means(of_chances, self.network, self.membership, values.__getitem__, ON_ARRAYS)
        return np.array([np.broadcast_to(mean, values.shape[1]) for mean in means])


class Route(NamedTuple):
    """The class variables through which one group's paths go."""

    moves: Moves
    waves: Sequence[str]

    @property
    def flow(self) -> Flow:
        return self.moves.flow(self.waves)


def agreeing(cells: Cells, event: Given) -> Cells:
    """Return the cells in which these variables are in these classes."""
    fixed = [(cells.scope.index(name), number) for name, number in event if name in cells.scope]
    kept = {cell: number for cell, number in cells.numbers.items() if all(cell[place] == k for place, k in fixed)}
    return Cells(cells.scope, kept)


def _probability(network: ClassNetwork, chances: Sequence[Cells], event: Given) -> Any:
    """Sum over the other variables' classes alone. An impossible event gets zeros, in the shape of the chances."""
    total = NetworkSum(network, [agreeing(cells, event) for cells in chances])
    return total.posterior([network.variables[-1].name]).total + 0 * chances[0].total
