"""The classes' shares, and the transitions between class variables.

    share(c)[k] = mean over the sample of P(c = k | x),
    transition(b, c)[j, k] = mean over the sample of P(b = j, c = k | x) / share(b)[j],

where x are the predictors of the classes. Those that are latent or incomplete follow the model. In an arithmetic that
has no arrays, a few of the points stand for all, which shows whether a share is identified.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, product
from typing import Any, Protocol

import numpy as np

from bayessem.spec.description.classes.chain_shares import mean_margins
from bayessem.spec.description.classes.chains import Chain
from bayessem.spec.description.classes.network import Cells, Classes, ClassNetwork, NetworkSum
from bayessem.spec.description.classes.variables import CLASS, ClassVariable, as_shown

_POINTS_AT_ONCE, _SETS_AT_ONCE = 320, 50  # which keep the arrays in the processor's cache
_LARGEST_LOG_ODDS = 300
_FEW_POINTS = 6

type Functions = Mapping[str, Callable[..., Any]]
type OfChances = Callable[[Sequence[Cells]], list[Any]]  # from each variable's chances, given its causes


@dataclass(frozen=True, slots=True)
class Share:
    """The probability of a class. With two variables, it is that of the second's class given the first's."""

    group: str | None
    scope: tuple[str, ...]
    classes: Classes
    labels: tuple[str, ...] = field(default=(), compare=False)  # of these classes, which its name needs

    @classmethod
    def of(cls, group: str | None, variables: Sequence[ClassVariable], classes: Classes) -> "Share":
        labels = tuple(variable.labels[number] for variable, number in zip(variables, classes, strict=True))
        return cls(group, tuple(variable.name for variable in variables), classes, labels)

    @property
    def is_transition(self) -> bool:
        return len(self.scope) > 1

    @property
    def name(self) -> str:
        stem = "transition" if self.is_transition else "share"
        scope = as_shown(self.scope)
        variables = "" if self.scope == (CLASS,) else f"({', '.join(scope)})"
        labels = [*([] if self.group is None else [self.group]), *self.labels]
        return f"{stem}{variables}[{','.join(labels)}]"

    @property
    def in_words(self) -> str:
        """The class whose probability it is, such as "class 2 of c1 in group north"."""
        variable = "" if self.scope[-1] == CLASS else f" of {self.scope[-1]}"
        return f"class {self.labels[-1]}{variable}" + ("" if self.group is None else f" in group {self.group}")


def shares_in(network: ClassNetwork, group: str | None) -> Iterator[Share]:
    """Yield each variable's transitions from its parents, and then its shares."""
    for variable in (variable for variable in network.variables if variable.count > 1):
        for scope in (*product(variable.parents, [variable.name]), (variable.name,)):
            variables = [network.by_name[name] for name in scope]
            yield from (Share.of(group, variables, classes) for classes in network.combinations(scope))


class Membership(Protocol):
    """The distribution of the predictors in a group, as weighted points. `traversal/class_predictors.py` makes it."""

    @property
    def rows(self) -> Sequence[int]:
        """Those of the table on which it rests."""

    @property
    def size(self) -> int:
        """The number of points."""

    def at(self, values: Mapping[int, Any], points: slice, functions: Functions) -> tuple[Mapping[str, Any], Any]:
        """Return the predictors at some points, and the points' relative weights."""

    def holding(self, values: Mapping[str, float]) -> "Membership":
        """Return the distribution with some variables set to a value."""

    @property
    def over_clusters(self) -> "Membership":
        """The distribution in which each outermost cluster counts once, whatever its size."""


@dataclass(frozen=True)
class ChainMembership:
    """That of a chain in long format. As a `Membership`, it is that of the later rows."""

    of_first: Membership
    of_later: Membership
    occasions: int  # the series' mean length

    @property
    def rows(self) -> Sequence[int]:
        return self.of_later.rows

    @property
    def size(self) -> int:
        return self.of_later.size

    def at(self, values: Mapping[int, Any], points: slice, functions: Functions) -> tuple[Mapping[str, Any], Any]:
        return self.of_later.at(values, points, functions)

    @property
    def over_clusters(self) -> Membership:
        return self.of_first.over_clusters

    def holding(self, values: Mapping[str, float]) -> "ChainMembership":
        return replace(self, of_first=self.of_first.holding(values), of_later=self.of_later.holding(values))


def values_of_shares(
    shares: Sequence[Share],
    network: ClassNetwork,
    membership: Membership | None,
    value_of: Callable[[int], Any],
    functions: Functions,
) -> dict[str, Any]:
    """Return some shares of one group, by name."""
    if not isinstance(membership, ChainMembership):
        of_clusters = [share for share in shares if network.by_name[share.scope[-1]].level not in (None, 1)]
        of_cases = [share for share in shares if share not in of_clusters]
        over_clusters = membership.over_clusters if membership and of_clusters else None
        values = _values_of_shares(of_clusters, network, over_clusters, value_of, functions)
        return values | _values_of_shares(of_cases, network, membership, value_of, functions)
    of_first = [share for share in shares if share.scope[-1] not in network.twins]
    of_later = [share for share in shares if share.scope[-1] in network.twins]
    values = _values_of_shares(of_first, network.at_first_occasion, membership.of_first, value_of, functions)
    return values | _values_of_shares(of_later, network, membership, value_of, functions)


def _values_of_shares(
    shares: Sequence[Share],
    network: ClassNetwork,
    membership: Membership | None,
    value_of: Callable[[int], Any],
    functions: Functions,
) -> dict[str, Any]:
    if not shares:
        return {}
    cells = [(share.scope, share.classes) for share in shares]
    cells += [(share.scope[:1], share.classes[:1]) for share in shares if share.is_transition]
    cells = list(dict.fromkeys(cells))
    scopes = list(dict.fromkeys(scope for scope, _ in cells))
    needed = network if isinstance(membership, ChainMembership) else network.with_ancestors([*chain(*scopes)])

    def of_cells(chances: Sequence[Cells]) -> list[Any]:
        if isinstance(membership, ChainMembership):
            margins = mean_margins(Chain(needed), chances, membership.occasions, scopes)
        else:
            margins = dict(zip(scopes, map(NetworkSum(needed, chances).posterior, scopes), strict=True))
        return [margins[scope].numbers[classes] for scope, classes in cells]

    means = sample_means(of_cells, needed, membership, value_of, functions)
    mean_of = dict(zip(cells, means, strict=True))

    def value(share: Share) -> Any:
        joint = mean_of[share.scope, share.classes]
        return joint / mean_of[share.scope[:1], share.classes[:1]] if share.is_transition else joint

    return {share.name: value(share) for share in shares}


def sample_means(
    of_chances: OfChances,
    network: ClassNetwork,
    membership: Membership | None,
    value_of: Callable[[int], Any],
    functions: Functions,
) -> Any:
    """Average over the sample some probabilities that follow from a network's chances."""
    values = {term.row: value_of(term.row) for term in network.all_terms}
    if not (membership and network.predictors):
        return of_chances(network.chances(values.__getitem__, dict.fromkeys(network.predictors, 0), functions["exp"]))
    values |= {row: value_of(row) for row in membership.rows}
    return _Means(network, of_chances, membership, functions).at(values)


@dataclass(frozen=True)
class _Means:
    """Those of a function of the network's chances, over the predictors. `values` are by the table's rows."""

    network: ClassNetwork
    of_chances: OfChances
    membership: Membership
    functions: Functions

    def at(self, values: Mapping[int, Any]) -> Any:
        """Each distinct set of values is taken once. In a difference quotient, most parameters move none."""
        if not all(isinstance(value, float) or hasattr(value, "ndim") for value in values.values()):
            return self._point_by_point(values)
        if not all(isinstance(value, float | np.ndarray | np.floating) for value in values.values()):
            return self._over_points(values)
        flat = np.array(np.broadcast_arrays(*values.values()))
        distinct, which = np.unique(flat.reshape(len(flat), -1), axis=1, return_inverse=True)
        batches = np.array_split(distinct, 1 + distinct.shape[1] // _SETS_AT_ONCE, axis=1)
        means = [self._over_points(dict(zip(values, batch, strict=True))) for batch in batches]
        return np.hstack(means)[:, which.reshape(flat.shape[1:])]

    def _point_by_point(self, values: Mapping[int, Any]) -> list[Any]:
        terms = []
        for point in np.unique(np.linspace(0, self.membership.size - 1, _FEW_POINTS).astype(int)).tolist():
            predictors, weight = self.membership.at(values, slice(point, point + 1), self.functions)
            predictors = {name: np.asarray(x).item() for name, x in predictors.items()}
            cells = self.of_chances(self.network.chances(values.__getitem__, predictors, self.functions["exp"]))
            terms.append([cell * np.asarray(weight).item() for cell in (1.0, *cells)])
        total_weight, *totals = map(sum, zip(*terms, strict=True))
        return [total / total_weight for total in totals]

    def _over_points(self, values: Mapping[int, Any]) -> list[Any]:
        def bounded_exp(log_odds: Any) -> Any:
            return self.functions["exp"](log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))

        as_arrays = {row: np.asarray(value) if isinstance(value, float) else value for row, value in values.items()}
        by_row = {row: value[..., None] for row, value in as_arrays.items()}
        sums = []
        for start in range(0, self.membership.size, _POINTS_AT_ONCE):
            predictors, weights = self.membership.at(by_row, slice(start, start + _POINTS_AT_ONCE), self.functions)
            cells = self.of_chances(self.network.chances(by_row.__getitem__, predictors, bounded_exp))
            sums.append([(cell * weights).sum(axis=-1) for cell in (1.0, *cells)])
        total_weight, *totals = (sum(of_cell) for of_cell in zip(*sums, strict=True))
        return [total / total_weight for total in totals]
