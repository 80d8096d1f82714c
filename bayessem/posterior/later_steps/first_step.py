"""All that a later step takes from the fit: each case's class probabilities, and its densities in the classes."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from bayessem.common.arrays import Floats
from bayessem.data.groups import in_group
from bayessem.data.sample import Cases
from bayessem.likelihoods.interface import Likelihood
from bayessem.likelihoods.layout import Layout, draw_batches, spread_evenly
from bayessem.posterior.draws import Posterior
from bayessem.spec.description.class_parts import class_variables_behind
from bayessem.spec.description.class_variables import ClassVariable

MOST_DRAWS, FEWEST_DRAWS, TYPICAL_DRAWS = 1000, 200, 40
_CASES_BY_DRAWS = 5_000_000  # beyond which fewer draws are used


@dataclass(frozen=True)
class Classified:
    """One group's cases. The two functions take (parameter, draw) values to (draw, case, class) arrays."""

    group: str  # its label, if the fit has groups
    count: int  # of the classes
    weights: Floats
    units: NDArray[np.intp]  # the independent one that each case belongs to
    unit_count: int  # in all groups
    probabilities: Callable[[Floats], Floats]  # given all the data
    densities: Callable[[Floats], Floats]  # of the case's indicators, up to a factor for each case
    typical_values: Floats  # a few draws

    @property
    def suffixes(self) -> list[str]:
        """Those of the classes, as in a parameter's name."""
        return [f"[{self.group},{k}]" if self.group else f"[{k}]" for k in range(1, self.count + 1)]

    @property
    def suffix(self) -> str:
        """That of a parameter which all its classes share."""
        return f"[{self.group}]" if self.group else ""

    @property
    def where(self) -> str:
        return in_group(self.group)

    def _typical(self, function: Callable[[Floats], Floats]) -> Floats:
        batches = draw_batches(self.typical_values, len(self.weights) * self.count)
        return np.asarray(sum(function(batch).sum(axis=0) for batch in batches) / self.typical_values.shape[1])

    @cached_property
    def typical_probabilities(self) -> Floats:
        return self._typical(self.probabilities)

    @cached_property
    def typical_densities(self) -> Floats:
        return self._typical(self.densities)

    @cached_property
    def shares(self) -> Floats:
        return np.average(self.typical_probabilities, axis=0, weights=self.weights)

    @property
    def own_probabilities(self) -> Floats:
        """The typical ones given the case's own indicators alone, and not its predictors or its other classes."""
        joint = self.typical_densities * self.shares
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))

    def by_unit(self, terms: Floats) -> Floats:
        """Return the units' weighted sums of centred terms, whose cross-product is the variance of their total."""
        cases, count = len(self.weights), len(np.unique(self.units))
        summing = csr_array((self.weights, (self.units, np.arange(cases))), shape=(self.unit_count, cases))
        centred = terms - np.average(terms, axis=0, weights=self.weights)
        return np.asarray(summing @ centred * np.sqrt(count / max(count - 1, 1)))


@dataclass(frozen=True)
class FirstStep:
    posterior: Posterior
    likelihood: Likelihood
    variable: ClassVariable

    @property
    def shape(self) -> tuple[int, ...]:
        """The chains and the draws of the fit, which a later step has too."""
        return self.posterior.values.shape[1:]

    @property
    def size(self) -> int:
        return self.posterior.flat.shape[1]

    @cached_property
    def _behind(self) -> dict[str, set[str]]:
        """For each column that depends on the classes, the class variables on which it does."""
        table, behind = self.likelihood.table, defaultdict[str, set[str]](set)
        for layout in self.likelihood.layouts:
            for number, block in zip(layout.numbers, layout.levels, strict=False):
                for name, variables in class_variables_behind(table, number).items():
                    if variables and name in block.observed:
                        behind[name] |= variables
        for column, outcome in table.outcomes.items():
            if variables := set[str]().union(*(behind.get(name, ()) for name in outcome.predictors)):
                behind[column] = variables
        return dict(behind)

    @property
    def indicators(self) -> list[str]:
        """The columns that help to form the classes of any variable."""
        return list(self._behind)

    @property
    def own_indicators(self) -> list[str]:
        """Those of this variable. The others are set aside, as an outcome may relate to their classes too."""
        return [name for name, variables in self._behind.items() if self.variable.name in variables]

    @property
    def other_variables(self) -> list[str]:
        """The class variables that have a part in the indicators which classify the cases."""
        involved = set[str]().union(*(self._behind[name] for name in self.own_indicators or self.indicators))
        return sorted(involved - {self.variable.name})

    @property
    def shares(self) -> list[str]:
        """The names of the classes' shares."""
        return [name for name, share in self.likelihood.table.shares.items() if share.scope == (self.variable.name,)]

    @cached_property
    def _used(self) -> Posterior:
        affordable = _CASES_BY_DRAWS // sum(self.likelihood.data.sizes) if self.likelihood.is_exact else 0
        return self.posterior.fewer(min(max(affordable, FEWEST_DRAWS), MOST_DRAWS))

    @cached_property
    def values(self) -> Floats:
        """The (parameter, draw) values at which a later step is solved. Any from before a survey's sandwich follow."""
        used = self._used
        return used.flat if used.as_sampled is used else np.hstack([used.flat, used.as_sampled.flat])

    @property
    def reported(self) -> slice:
        return slice(0, self._used.flat.shape[1])

    @property
    def sampled(self) -> slice:
        """The draws whose density is the prior times the likelihood."""
        return slice(-self._used.flat.shape[1], None)

    @cached_property
    def groups(self) -> list[Classified]:
        return list(map(self._classified, self.likelihood.layouts, self.likelihood.data.cases))

    def _classified(self, layout: Layout, cases: Cases) -> Classified:
        """A density is in proportion to a class's probability with the indicators over that without them."""
        set_aside = set(self.indicators).difference(self.own_indicators or self.indicators)
        with_indicators = self._probabilities(layout, _without(cases, set_aside))
        without_indicators = self._probabilities(layout, _without(cases, self.indicators))

        def densities(values: Floats) -> Floats:
            ratios = with_indicators(values) / np.maximum(without_indicators(values), 1e-300)
            return np.asarray(ratios / ratios.sum(axis=2, keepdims=True))

        units = self.likelihood.units
        return Classified(
            group=layout.blocks[0].group or "",
            count=self.variable.count,
            weights=cases.counts,
            units=units.codes[layout.position][cases.codes],
            unit_count=len(units.labels),
            probabilities=self._probabilities(layout, cases),
            densities=densities,
            typical_values=spread_evenly(self._used.flat, TYPICAL_DRAWS),
        )

    def _probabilities(self, layout: Layout, cases: Cases) -> Callable[[Floats], Floats]:
        distinct, kinds = cases.distinct()

        def probabilities(values: Floats) -> Floats:
            (by_kind,) = self.likelihood.class_chances(layout, distinct, [self.variable.name], values)
            return by_kind.mT.take(
                kinds, axis=2
            ).mT  # in memory the cases come last, which speeds sums over the classes

        return probabilities

    def weighted_log_likelihoods(self, factors: Floats) -> Floats:
        """Return, for each sampled draw, the sums of the units' log-likelihoods times each column of `factors`."""
        likelihood, by_term = self.likelihood, self.likelihood.units.summing @ factors
        groups = list(zip(likelihood.layouts, likelihood.data.cases, strict=True))
        sums = [
            np.hstack([likelihood.casewise(layout, cases, batch) for layout, cases in groups]) @ by_term
            for batch in draw_batches(self.values[:, self.sampled], len(by_term))
        ]
        return np.vstack(sums)


def _without(cases: Cases, columns: Collection[str]) -> Cases:
    return replace(cases, values=np.where([name in columns for name in cases.columns], np.nan, cases.values))
