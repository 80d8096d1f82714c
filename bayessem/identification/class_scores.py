"""The mean of a product of random scores, one for each answer, where the classes are given.

An item that is independent of the rest gives the sum over its categories of score times probability. For the other
outcomes an exponential of their moments stands in, which is exact for normal ones and counts, and shows more than
categories can.
"""

import random
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cached_property
from itertools import combinations_with_replacement, pairwise
from typing import Any, NamedTuple

from bayessem.identification.moments import SeenRow
from bayessem.identification.witness_values import Values
from bayessem.spec.description.families import LOGISTIC_VARIANCE, ZERO, Outcome, observed_value
from bayessem.spec.description.functions import functions_among
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Functions, Node, Number
from bayessem.spec.traversal.moments import Implied, implied_moments

type Terms = dict[Hashable, Any]  # each under a key that is the same in all classes


class Scores:
    """The random numbers of one pattern: a score between 0 and 2 for each key."""

    def __init__(self, seed: str, number: Number) -> None:
        self._rng, self._number = random.Random(seed), number
        self._drawn: dict[Hashable, Fraction] = {}
        self._converted: dict[tuple[Hashable, int], Any] = {}

    def weighted(self, terms: Terms, centre: int = 0) -> Any:
        """Return the sum of the terms, each times its score less the `centre`."""
        for key in terms:
            if key not in self._drawn:
                self._drawn[key] = Fraction(self._rng.randrange(1, 2 * 10**6), 10**6)
            if (key, centre) not in self._converted:
                self._converted[key, centre] = self._number(self._drawn[key] - centre)
        return sum((self._converted[key, centre] * term for key, term in terms.items()), self._number(0))


class _MomentSet(NamedTuple):
    moments: Terms
    extra_zeros: Any = None  # their share, if there are any


@dataclass(frozen=True, slots=True)
class Profile:
    """What some classes say of some variables, at one row of the covariates."""

    functions: Functions
    chances: list[Terms] = field(default_factory=list)  # of each independent item's categories
    moment_sets: list[_MomentSet] = field(default_factory=list)

    def mean_score(self, scores: Scores) -> Any:
        score = 1
        for chances in self.chances:
            score = scores.weighted(chances) * score
        for moments, extra_zeros in self.moment_sets:
            exponential = self.functions["exp"](scores.weighted(moments, centre=1))
            score = score * (exponential if extra_zeros is None else extra_zeros + (1 - extra_zeros) * exponential)
        return score


@dataclass(frozen=True)
class PartValues(Values):
    """One part of a model in given classes, as the first block of a table without classes."""

    linked: Mapping[str, Collection[str]]  # the variables with which each covaries in any class

    @cached_property
    def implied(self) -> Implied:
        return implied_moments(self.table, self.values, only=[0])[0]

    @cached_property
    def _functions(self) -> Functions:
        return functions_among(self.values)

    def constant(self, x: float) -> Any:
        return self.number(exact(x))

    def mean(self, name: str, inputs: Mapping[str | None, Any]) -> Any:
        """`inputs` has the value of each covariate, and of the constant."""
        return sum((inputs[key] * weight for key, weight in self.implied.mean[name].items()), self.number(0))

    def scales(self, row: SeenRow) -> dict[str, Any]:
        """Return what makes each of this part's observed variables free of units."""
        sds = {name: sd for name, sd in row.sds if name in self.table.blocks[0].observed}
        return {
            name: 1 / self.root(self.implied.cov[name][name])
            if name in self.table.categories
            else self.constant(1 / sd)
            for name, sd in sds.items()
        }

    def profile(self, row: SeenRow, inputs: Mapping[str | None, Any], from_above: Mapping[str, Any]) -> Profile:
        """`from_above` has the parts that higher levels add to some variables."""
        scales = self.scales(row)
        means = {name: self.mean(name, inputs) + from_above.get(name, 0) for name in scales}
        cuts = {
            name: [(self.values[cut] - means[name]) * scales[name] for cut in self.table.threshold_rows[Node(0, name)]]
            for name in scales
            if name in self.table.categories
        }
        profile, rest = Profile(self._functions), list(scales)
        for name, outcome in self.table.outcomes.items():
            if not stands_alone(outcome, scales.keys(), self.linked):
                continue
            if outcome.levels:
                chances = self._chances(outcome, means, cuts.get(name, []))
                profile.chances.append({(name, k): chances[k] for k in _possible_answers(outcome, row)})
            else:
                moments = {(name,): means[name], (name, name): self.implied.cov[name].get(name, 0)}
                profile.moment_sets.append(_MomentSet(dict(moments), self._logistic(means[outcome.predictors[1]])))
            rest = [other for other in rest if other not in outcome.predictors]
        if rest:
            size = self.number(Fraction(1, len(rest)))
            terms = {key: term * size for key, term in self._moments(rest, means, scales, cuts)}
            profile.moment_sets.append(_MomentSet(terms))
        return profile

    def _moments(
        self, names: Sequence[str], means: Mapping[str, Any], scales: Mapping[str, Any], cuts: Mapping[str, list[Any]]
    ) -> Iterator[tuple[Hashable, Any]]:
        for name in names:
            locations = cuts[name] if name in cuts else [means[name] * scales[name]]
            yield from (((name, place), location) for place, location in enumerate(locations))
        for a, b in combinations_with_replacement(names, 2):
            if b in self.implied.cov[a] and (a != b or a not in cuts):
                yield (a, b), self.implied.cov[a][b] * scales[a] * scales[b]

    def _logistic(self, x: Any) -> Any:
        return 1 / (1 + self._functions["exp"](-x))

    def _chances(self, item: Outcome, means: Mapping[str, Any], cuts: Sequence[Any]) -> list[Any]:
        """Return the probability of each of an item's categories. `cuts` are its standardized thresholds."""
        if item.family == "nominal":
            odds = [self._functions["exp"](means[level]) for level in item.predictors]
            last = 1 / (1 + sum(odds))
            return [*(level_odds * last for level_odds in odds), last]
        if item.family == "probit":
            below = list(map(self._functions["pnorm"], cuts))
        else:
            below = [self._logistic(cut * self.constant(LOGISTIC_VARIANCE**0.5)) for cut in cuts]
        return [upper - lower for lower, upper in pairwise([0, *below, 1])]


def stands_alone(outcome: Outcome, seen: Collection[str], linked: Mapping[str, Collection[str]]) -> bool:
    """Whether it is observed, has categories or extra zeros, and covaries with nothing else that is observed."""
    if outcome.predictors[0] not in seen or not (outcome.levels or outcome.traits.part == ZERO):
        return False
    others = {other for name in outcome.predictors for other in linked[name] if other in seen}
    return others.issubset(outcome.predictors)


def _possible_answers(item: Outcome, row: SeenRow) -> Sequence[int]:
    """An item whose value predicts others is among the row's covariates, and has only that answer there."""
    covariates = dict(row.covariates)
    if observed_value(item.predictors[0]) not in covariates:
        return range(len(item.levels))
    values = [covariates.get(observed_value(name), 0.0) for name in item.predictors]
    if item.family == "nominal":
        return [[*values, 1.0].index(1.0)]
    return [int(values[0])]
