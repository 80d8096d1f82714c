"""The choice of each unit's rule by its measured error.

A rule's error in unit i at the parameters θ is measured against the rule two rungs up its ladder. With the units'
weights w, the log-likelihood is then off by

    D(θ) = sum over the units of w_i (finer term_i(θ) - term_i(θ)).

The true posterior is the sampled one times exp D. To first order, the mean of any quantity g moves by cov(g, D), which
is at most SD(D) posterior SDs of g, and the SD of a normal g changes by a share of at most SD(D) / sqrt(2). So a
sampler's error is the SD of D over posterior draws, and a constant error does no harm. Where the log-likelihood is
itself the result, its error is the root mean square of D.

As in globally adaptive quadrature, the units with the most error for their cost move up until the whole is accurate.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.kernels.parts import Part
from bayessem.likelihoods.quadrature.record import Method
from bayessem.likelihoods.quadrature.rules import Units
from bayessem.spec.traversal.moments import Implied

type Rungs = NDArray[np.intp]

CHECK = 2  # rungs from a rule to the one that measures it
_MOVED_SHARE = 0.5  # of the squared errors, whose units move up in one step
_LARGEST_ERROR = 10.0  # stands for that of a rule which finds no mass at all


class Summand(NamedTuple):
    """A part as another kernel calls it: once for each unit's term, and then with weights of the caller's own."""

    part: Part
    moment_count: int
    sizes_for_terms: NDArray[np.int32]  # with which it writes the terms to the start of `gradient` or of `by_u`
    units: Units  # the place of each of those terms among the units that were asked for
    weight_places: NDArray[np.intp]  # where each term's weight is in the data


class Integrals(ABC):
    """One integral over the latent `variables` for each of some independent units, and a ladder of rules for them."""

    variables: Sequence[str]
    dimensions: int
    method: Method
    nodes: Sequence[int]  # on each rung
    weights: Floats  # of the units' terms
    operations: float  # in a gradient, for each unit and node
    first_rung: int = 0  # for a sampler
    width: int = 1  # so many units cost the kernel no more than one

    @abstractmethod
    def moments(self, values: Sequence[Any], implied: Sequence[Implied]) -> list[Any]:
        """Return the kernel's inputs, in any arithmetic."""

    @abstractmethod
    def terms(self, units: Units, rung: int, moments: Floats) -> Floats:
        """Return the unweighted (draw, unit) log-likelihoods at (draw, moment) inputs."""

    @abstractmethod
    def part(self, units: Units, rung: int) -> Part:
        """Return the sum of these units' weighted terms, for the sampler."""

    def summands(self, units: Units, rung: int) -> list[Summand]:
        """Return the same sum in the form that a sum over classes needs."""
        raise NotImplementedError

    def rough_terms(self, units: Units, moments: Floats) -> Floats:
        """Return the terms by a rule of two nodes on each axis."""
        raise NotImplementedError

    def rung_with(self, nodes: int) -> int:
        """Return the first rung that has so many nodes, or else the last."""
        return min(int(np.searchsorted(self.nodes, nodes)), len(self.nodes) - 1)

    def nodes_used(self, rungs: Rungs, moments: Floats) -> list[int]:
        """Return the numbers of nodes that occur on these rungs, at (draw, moment) inputs."""
        return [self.nodes[rung] for rung in np.unique(rungs).tolist()]


@dataclass(frozen=True, eq=False)
class Choice:
    """A rung for each unit."""

    integrals: Integrals
    rungs: Rungs

    @classmethod
    def alike(cls, integrals: Integrals, rung: int) -> "Choice":
        return cls(integrals, np.full(len(integrals.weights), rung, dtype=np.intp))

    @classmethod
    def first(cls, integrals: Integrals) -> "Choice":
        return cls.alike(integrals, integrals.first_rung)

    def tiers(self) -> Iterator[tuple[Units, int]]:
        """Yield the units that share a rung, and that rung."""
        for rung in np.unique(self.rungs).tolist():
            yield np.flatnonzero(self.rungs == rung), rung

    @property
    def costs(self) -> Floats:
        """Each unit's operations in a gradient."""
        rungs, which = np.unique(self.rungs, return_inverse=True)
        nodes = np.array([self.integrals.nodes[rung] for rung in rungs.tolist()], dtype=float)
        return self.integrals.operations * nodes[which]

    @property
    def can_rise(self) -> NDArray[np.bool_]:
        return self.rungs + CHECK < len(self.integrals.nodes) - 1

    @property
    def finer(self) -> "Choice":
        return Choice(self.integrals, np.minimum(self.rungs + CHECK, len(self.integrals.nodes) - 1))

    def raised(self, steps: NDArray[np.bool_], priorities: Floats) -> "Choice":
        """Move some units up a rung. The next in priority fill up the kernel's last batch there, at no cost."""
        rungs, width = self.rungs + steps, self.integrals.width
        order = np.lexsort((-priorities, -rungs))
        rungs[order] = np.repeat(rungs[order][::width], width)[: len(rungs)]
        return Choice(self.integrals, rungs)


class Probe:
    """Some integrals' terms at a few values of the parameters. Each is computed once."""

    def __init__(self, integrals: Integrals, moments: Floats) -> None:
        self.moments, shape = moments, (len(integrals.nodes), len(integrals.weights))
        self._terms, self._is_known = np.empty((*shape, len(moments))), np.zeros(shape, dtype=bool)

    def terms(self, choice: Choice) -> Floats:
        """Return the (draw, unit) log-likelihoods."""
        for units, rung in choice.tiers():
            new = units[~self._is_known[rung, units]]
            if len(new):
                self._terms[rung, new] = choice.integrals.terms(new, rung, self.moments).T
                self._is_known[rung, new] = True
        return self._terms[choice.rungs, np.arange(len(choice.rungs))].T

    def errors(self, choice: Choice) -> Floats:
        """Return the (draw, unit) terms of D."""
        with np.errstate(invalid="ignore"):
            differences = np.nan_to_num(self.terms(choice.finer) - self.terms(choice))
        return differences.clip(-_LARGEST_ERROR, _LARGEST_ERROR) * choice.integrals.weights


def _errors(choices: Sequence[Choice], probes: Sequence[Probe], is_centred: bool) -> Floats:
    errors = np.hstack([probe.errors(choice) for choice, probe in zip(choices, probes, strict=True)])
    if not is_centred:
        return errors
    return (errors - errors.mean(axis=0)) * np.sqrt(len(errors) / max(len(errors) - 1, 1))


def _root_mean_square(totals: Floats) -> float:
    return float(np.sqrt(np.mean(totals**2)))


def measured_error(choices: Sequence[Choice], probes: Sequence[Probe], *, is_centred: bool) -> float:
    """Return the SD of D if `is_centred`, and else its root mean square."""
    return _root_mean_square(_errors(choices, probes, is_centred).sum(axis=1))


def refined(
    choices: Sequence[Choice], probes: Sequence[Probe], *, is_centred: bool, goal: float, budget: float
) -> list[Choice]:
    """Return choices whose error is within the goal, or else the last ones that cost no more than the budget."""
    choices = list(choices)
    ends = np.cumsum([len(choice.rungs) for choice in choices])[:-1]
    while True:
        errors = _errors(choices, probes, is_centred)
        squares = np.mean(errors**2, axis=0)
        # The second figure is what independent errors would come to. It keeps a chance cancellation from counting.
        if max(_root_mean_square(errors.sum(axis=1)), np.sqrt(squares.sum())) <= goal:
            return choices
        removable = squares * np.concatenate([choice.can_rise for choice in choices])
        if removable.sum() <= 0.1 * squares.sum():
            return choices
        priorities = removable / np.concatenate([choice.costs for choice in choices])
        order = np.argsort(-priorities, kind="stable")
        count = 1 + np.searchsorted(np.cumsum(removable[order]), _MOVED_SHARE * removable.sum())
        steps = np.isin(np.arange(len(order)), order[:count])
        pieces = zip(choices, np.split(steps, ends), np.split(priorities, ends), strict=True)
        raised = [choice.raised(its_steps, its_priorities) for choice, its_steps, its_priorities in pieces]
        if cost_of(raised) > budget:
            return choices
        choices = raised


def cost_of(choices: Sequence[Choice]) -> float:
    return float(sum(choice.costs.sum() for choice in choices))
