"""Random linear functions of a mixture's distribution, which together have the rank of all its cells.

Each is the mean of a product with one random score s_j for each answer:

    E ∏_j s_j(y_j) = Σ_c share_c ∏_j E[s_j(y_j) | c],

for the outcomes that are independent within a class. For the other outcomes, an exponential of their moments stands in,
which is exact for normal ones and an upper bound for categorical ones.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any, NamedTuple

from bayessem.identification.moments import DesignRow, Moment
from bayessem.spec.description.families import LOGISTIC_VARIANCE, ZERO, Outcome
from bayessem.spec.description.functions import functions_among
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Number, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.priors.class_labels import membership_of
from bayessem.spec.traversal.moments import implied_moments


class _MomentSet(NamedTuple):
    moments: list[Any]
    extra_zeros: Any = None  # their share, if there are any


@dataclass(frozen=True, slots=True)
class _Profile:
    """What one class says of some variables, at one row of the covariates."""

    odds: Any
    chances: list[list[Any]] = field(default_factory=list)  # of each independent item's categories
    moment_sets: list[_MomentSet] = field(default_factory=list)


def pattern_values(
    table: Table, patterns: Sequence[Moment], values: Sequence[Any], root: Callable[[Any], Any], number: Number
) -> Iterator[Any]:
    """A pattern's `row` is a seed, its `design` has each observed variable's typical SD, and `at` the covariates."""
    classes = _Classes(table, values, root, number)
    known: dict[tuple[DesignRow, DesignRow], list[_Profile]] = {}
    for pattern in patterns:
        key = pattern.design, pattern.at
        if key not in known:
            known[key] = classes.profiles({str(name): sd for name, sd in pattern.design}, dict(pattern.at))
        total = sum(classes.weighted_score(profile, random.Random(pattern.row)) for profile in known[key])
        yield total / sum(profile.odds for profile in known[key])


class _Classes:
    def __init__(self, table: Table, values: Sequence[Any], root: Callable[[Any], Any], number: Number) -> None:
        self._table, self._values, self._root, self._number = table, values, root, number
        self._implied, self._generic = implied_moments(table, values), implied_moments(table, generic_values(table))
        functions = functions_among(values)
        self._exp, self._pnorm = functions["exp"], functions["pnorm"]

    def weighted_score(self, profile: _Profile, rng: random.Random) -> Any:
        """Return a class's odds times the mean of the product of scores in it."""
        score = profile.odds
        for chances in profile.chances:
            score = score * (1 + self._randomly_weighted(chances, rng))
        for moments, extra_zeros in profile.moment_sets:
            exponential = self._exp(self._randomly_weighted(moments, rng))
            score = score * (exponential if extra_zeros is None else extra_zeros + (1 - extra_zeros) * exponential)
        return score

    def _randomly_weighted(self, terms: Sequence[Any], rng: random.Random) -> Any:
        return sum(self._number(Fraction(rng.randrange(-(10**6), 10**6), 10**6)) * term for term in terms)

    def _logistic(self, x: Any) -> Any:
        return 1 / (1 + self._exp(-x))

    def _constant(self, x: float) -> Any:
        return self._number(exact(x))

    def profiles(self, sds: Mapping[str, float], covariates: Mapping[str | None, float]) -> list[_Profile]:
        (rows_by_class, predictors), design = membership_of(self._table), {None: 1.0, **covariates}
        columns = [self._constant(design[name]) for name in (None, *predictors)]
        odds = [
            self._exp(sum(x * self._values[row] for x, row in zip(columns, rows, strict=True)))
            for rows in rows_by_class
        ]
        return [self._profile(block, class_odds, sds, design) for block, class_odds in enumerate(odds)]

    def _profile(self, block: int, odds: Any, sds: Mapping[str, float], design: Mapping[str | None, float]) -> _Profile:
        table, implied, zero = self._table, self._implied[block], self._number(0)
        means = {
            name: sum((self._constant(design[key]) * weight for key, weight in implied.mean[name].items()), zero)
            for name in sds
        }
        scales, cuts = {name: self._constant(1 / sd) for name, sd in sds.items()}, {}
        for name in sds.keys() & table.categories.keys():
            scales[name] = 1 / self._root(implied.cov[name][name])
            thresholds = table.threshold_rows[Node(block, name)]
            cuts[name] = [(self._values[row] - means[name]) * scales[name] for row in thresholds]
        profile, rest = _Profile(odds), list(sds)
        for name, outcome in table.outcomes.items():
            if not self._stands_alone(outcome, sds):
                continue
            if outcome.levels:
                profile.chances.append(self._chances(outcome, means, cuts.get(name, [])))
            else:
                extra_zeros = self._logistic(means[outcome.predictors[1]])
                profile.moment_sets.append(_MomentSet([means[name], implied.cov[name].get(name, 0)], extra_zeros))
            rest = [other for other in rest if other not in outcome.predictors]
        if rest:
            terms = [term for name in rest for term in cuts.get(name, [means[name] * scales[name]])]
            for a, b in combinations_with_replacement(rest, 2):
                if a != b or a not in cuts:
                    terms.append(implied.cov[a].get(b, zero) * scales[a] * scales[b])
            profile.moment_sets.append(_MomentSet([term * self._number(Fraction(1, len(rest))) for term in terms]))
        return profile

    def _chances(self, item: Outcome, means: Mapping[str, Any], cuts: Sequence[Any]) -> list[Any]:
        """Return probabilities that determine an item's distribution. `cuts` are its standardized thresholds."""
        if item.family == "nominal":
            odds = [self._exp(means[level]) for level in item.predictors]
            return [level_odds / (1 + sum(odds)) for level_odds in odds]
        if item.family == "probit":
            return list(map(self._pnorm, cuts))
        return [self._logistic(cut * self._constant(LOGISTIC_VARIANCE**0.5)) for cut in cuts]

    def _stands_alone(self, outcome: Outcome, seen: Mapping[str, float]) -> bool:
        """Whether it is observed, has categories or extra zeros, and covaries with no other outcome in any class."""
        others = seen.keys() - set(outcome.predictors)
        is_linked = any(others & implied.cov[name].keys() for implied in self._generic for name in outcome.predictors)
        return outcome.predictors[0] in seen and bool(outcome.levels or outcome.traits.part == ZERO) and not is_linked
