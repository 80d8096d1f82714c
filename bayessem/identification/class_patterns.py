"""Random linear functions of a mixture's distribution, which together have the rank of all its cells.

Each is the mean of a product with one random score for each answer. Within a class that is the product of the
scores' means, for the outcomes that are independent there. For the other outcomes, an exponential of their moments
stands in, which is exact for normal ones and an upper bound for categorical ones.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from fractions import Fraction
from itertools import combinations_with_replacement
from typing import Any

from bayessem.identification.moments import Moment
from bayessem.spec.description.families import LOGISTIC_VARIANCE, ZERO, Outcome
from bayessem.spec.description.functions import functions_among
from bayessem.spec.description.linear import exact
from bayessem.spec.description.table import Node, Number, Table
from bayessem.spec.description.values import generic_values
from bayessem.spec.priors.class_labels import membership_of
from bayessem.spec.traversal.moments import implied_moments


def pattern_values(
    table: Table, patterns: Sequence[Moment], values: Sequence[Any], root: Callable[[Any], Any], number: Number
) -> Iterator[Any]:
    classes, known = _Classes(table, values, root, number), dict[Any, Any]()
    for pattern in patterns:
        seed, sds, at = pattern.row, dict(pattern.design), dict(pattern.at)
        if (key := (tuple(sds), tuple(at.items()))) not in known:
            known[key] = classes.at(sds, at)
        odds, by_class = known[key]
        total = 0
        for weight, (chances, moments) in zip(odds, by_class, strict=True):
            rng = random.Random(seed)  # the same scores in each class
            for own in chances:
                weight = weight * (1 + classes.randomly_weighted(own, rng))
            for share, own in moments:
                exponential = classes.exp(classes.randomly_weighted(own, rng))
                weight = weight * (exponential if share is None else share + (1 - share) * exponential)
            total = total + weight
        yield total / sum(odds)


class _Classes:
    def __init__(self, table: Table, values: Sequence[Any], root: Callable[[Any], Any], number: Number) -> None:
        self._table, self._values, self._root, self._number = table, values, root, number
        self._implied, self._generic = implied_moments(table, values), implied_moments(table, generic_values(table))
        functions = functions_among(values)
        self.exp, self._pnorm = functions["exp"], functions["pnorm"]

    def randomly_weighted(self, terms: Sequence[Any], rng: random.Random) -> Any:
        return sum(self._number(Fraction(rng.randrange(-(10**6), 10**6), 10**6)) * term for term in terms)

    def _logistic(self, x: Any) -> Any:
        return 1 / (1 + self.exp(-x))

    def at(self, sds: Mapping[str | None, float], at: Mapping[str | None, float]) -> tuple[list[Any], list[Any]]:
        """Return each class's odds, and what it says of these variables at this row of covariates."""
        (rows, predictors), design = membership_of(self._table), {None: 1.0, **at}
        columns = [self._number(exact(design[name])) for name in (None, *predictors)]
        odds = [self.exp(sum(x * self._values[row] for x, row in zip(columns, own, strict=True))) for own in rows]
        return odds, [self._within(k, {str(n): sd for n, sd in sds.items()}, design) for k in range(len(odds))]

    def _within(self, block: int, sds: Mapping[str, float], design: Mapping[str | None, float]) -> tuple[Any, Any]:
        """Return the independent items' probabilities, and the others' moments, each set with any extra zeros."""
        table, implied, zero = self._table, self._implied[block], self._number(0)
        means = {n: sum((self._number(exact(design[x])) * w for x, w in implied.mean[n].items()), zero) for n in sds}
        scales = {
            name: 1 / self._root(implied.cov[name][name]) if name in table.categories else self._number(exact(1 / sd))
            for name, sd in sds.items()
        }
        cuts = {
            name: [(self._values[row] - means[name]) * scales[name] for row in table.threshold_rows[Node(block, name)]]
            for name in sds.keys() & table.categories.keys()
        }
        chances, moments, rest = [], [], list(sds)
        for name, outcome in ((n, own) for n, own in table.outcomes.items() if self._stands_alone(own, sds)):
            if outcome.family == "nominal":
                odds = [self.exp(means[level]) for level in outcome.predictors]
                chances.append([own / (1 + sum(odds)) for own in odds])
            elif outcome.family == "probit":
                chances.append(list(map(self._pnorm, cuts[name])))
            elif outcome.family == "logit":
                chances.append(
                    [self._logistic(cut * self._number(exact(LOGISTIC_VARIANCE**0.5))) for cut in cuts[name]]
                )
            else:
                moments.append(
                    (self._logistic(means[outcome.predictors[1]]), [means[name], implied.cov[name].get(name, 0)])
                )
            rest = [other for other in rest if other not in outcome.predictors]
        terms = [term for name in rest for term in cuts.get(name, [means[name] * scales[name]])]
        for a, b in combinations_with_replacement(rest, 2):
            if a != b or a not in cuts:
                terms.append(implied.cov[a].get(b, zero) * scales[a] * scales[b])
        shrunk = [term * self._number(Fraction(1, len(rest))) for term in terms]
        return chances, moments + [(None, shrunk)] * bool(rest)

    def _stands_alone(self, outcome: Outcome, seen: Mapping[str, float]) -> bool:
        """Whether it is observed, has categories or extra zeros, and covaries with no other outcome in any class."""
        others = seen.keys() - set(outcome.predictors)
        is_linked = any(others & own.cov[name].keys() for own in self._generic for name in outcome.predictors)
        return outcome.predictors[0] in seen and bool(outcome.levels or outcome.traits.part == ZERO) and not is_linked
