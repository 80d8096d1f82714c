"""The classes' shares, and the transitions between class variables.

    share(c)[k] = mean over the sample of P(c = k | x),
    transition(b, c)[j, k] = mean over the sample of P(b = j, c = k | x) / share(b)[j],

where x are the predictors of the classes. With no sample, or in an arithmetic that has no arrays, these are 0.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.spec.description.class_network import Cells, Classes, ClassNetwork, Function, NetworkSum
from bayessem.spec.description.class_variables import CLASS, as_first

_ROWS_AT_ONCE, _SETS_AT_ONCE = 250, 50  # which keep the arrays in the processor's cache
_LARGEST_LOG_ODDS = 300

type OfChances = Callable[[Sequence[Cells]], list[Any]]  # from each variable's chances, given its causes


def share_name(number: int, variable: str = CLASS, group: str | None = None) -> str:
    return Share(group, (variable,), (number,)).name


class Share(NamedTuple):
    """The probability of a class. With two variables, it is that of the second's class given the first's."""

    group: str | None
    scope: tuple[str, ...]
    classes: Classes

    @property
    def is_transition(self) -> bool:
        return len(self.scope) > 1

    @property
    def name(self) -> str:
        stem = "transition" if self.is_transition else "share"
        scope = map(as_first, self.scope) if self.scope[-1] != as_first(self.scope[-1]) else self.scope
        variables = "" if self.scope == (CLASS,) else f"({', '.join(scope)})"
        labels = [*([] if self.group is None else [self.group]), *(str(number + 1) for number in self.classes)]
        return f"{stem}{variables}[{','.join(labels)}]"


def shares_in(network: ClassNetwork, group: str | None) -> Iterator[Share]:
    """Yield each variable's transitions from its parents, and then its shares."""
    for variable in (variable for variable in network.variables if variable.count > 1):
        for scope in (*product(variable.parents, [variable.name]), (variable.name,)):
            yield from (Share(group, scope, classes) for classes in network.combinations(scope))


@dataclass(frozen=True)
class Membership:
    """The distinct values that the predictors take in a group, as (row, predictor), with their relative frequencies."""

    design: Floats
    weights: Floats

    @classmethod
    def of(cls, predictors: Floats, counts: Floats) -> "Membership":
        design, which = np.unique(predictors, axis=0, return_inverse=True)
        return cls(design, np.bincount(which, counts) / counts.sum())


def values_of_shares(
    shares: Sequence[Share],
    network: ClassNetwork,
    membership: Membership | None,
    value_of: Callable[[int], Any],
    functions: Mapping[str, Callable[..., Any]],
) -> dict[str, Any]:
    """Return some shares of one group, by name."""
    cells = [(share.scope, share.classes) for share in shares]
    cells += [(share.scope[:1], share.classes[:1]) for share in shares if share.is_transition]
    cells = list(dict.fromkeys(cells))
    needed = network.with_ancestors([share.scope[-1] for share in shares])

    def of_cells(chances: Sequence[Cells]) -> list[Any]:
        total = NetworkSum(needed, chances)
        margins = {scope: total.posterior(scope) for scope in dict.fromkeys(scope for scope, _ in cells)}
        return [margins[scope].numbers[classes] for scope, classes in cells]

    means = sample_means(of_cells, network, needed, membership, value_of, functions)
    mean_of = dict(zip(cells, means, strict=True))

    def value(share: Share) -> Any:
        joint = mean_of[share.scope, share.classes]
        return joint / mean_of[share.scope[:1], share.classes[:1]] if share.is_transition else joint

    return {share.name: value(share) for share in shares}


def sample_means(
    of_chances: OfChances,
    network: ClassNetwork,
    needed: ClassNetwork,
    membership: Membership | None,
    value_of: Callable[[int], Any],
    functions: Mapping[str, Callable[..., Any]],
) -> Any:
    """Average over the sample some probabilities that follow from the chances in the `needed` part of a network."""
    coefficients = {term.row: value_of(term.row) for term in needed.all_terms}
    probabilities = _Probabilities(needed, of_chances, functions["exp"])
    has_arrays = all(isinstance(value, float) or hasattr(value, "ndim") for value in coefficients.values())
    if membership and needed.predictors and has_arrays:
        columns = dict(zip(network.predictors, membership.design.T, strict=True))
        return probabilities.over_sample(coefficients, columns, membership.weights)
    return probabilities.at(coefficients, dict.fromkeys(needed.predictors, 0), functions["exp"])


@dataclass(frozen=True)
class _Probabilities:
    """Those that a function of the network's chances gives. `coefficients` are by the table's rows."""

    network: ClassNetwork
    of_chances: OfChances
    exp: Function

    def at(self, coefficients: Mapping[int, Any], predictors: Mapping[str, Any], exp: Function) -> list[Any]:
        return self.of_chances(self.network.chances(coefficients.__getitem__, predictors, exp))

    def over_sample(self, coefficients: Mapping[int, Any], columns: Mapping[str, Floats], weights: Floats) -> Any:
        """Each distinct set of coefficients is taken once. In a difference quotient, most parameters move none."""
        if not all(isinstance(value, float | np.ndarray | np.floating) for value in coefficients.values()):
            return self._means(coefficients, columns, weights)
        flat = np.array(np.broadcast_arrays(*coefficients.values()))
        distinct, which = np.unique(flat.reshape(len(flat), -1), axis=1, return_inverse=True)
        batches = np.array_split(distinct, 1 + distinct.shape[1] // _SETS_AT_ONCE, axis=1)
        means = [self._means(dict(zip(coefficients, batch, strict=True)), columns, weights) for batch in batches]
        return np.hstack(means)[:, which.reshape(flat.shape[1:])]

    def _means(self, coefficients: Mapping[int, Any], columns: Mapping[str, Floats], weights: Floats) -> list[Any]:
        def bounded_exp(log_odds: Any) -> Any:
            return self.exp(log_odds.clip(-_LARGEST_LOG_ODDS, _LARGEST_LOG_ODDS))

        as_arrays = {
            row: np.asarray(value) if isinstance(value, float) else value for row, value in coefficients.items()
        }
        by_row = {row: value[..., None] for row, value in as_arrays.items()}
        sums = []
        for start in range(0, len(weights), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            in_rows = self.at(by_row, {name: column[rows] for name, column in columns.items()}, bounded_exp)
            sums.append([(cell * weights[rows]).sum(axis=-1) for cell in in_rows])
        return [sum(of_cell) for of_cell in zip(*sums, strict=True)]
