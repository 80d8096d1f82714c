"""The moves of a hidden Markov chain in long format.

Its tables pool the steps of a series, as `spec/description/classes/chain_shares.py` defines. Its paths are those of
the first occasions, taken as waves, through which each person's predictors keep their first values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from bayessem.common.arrays import Floats
from bayessem.likelihoods.layout import spread_evenly
from bayessem.posterior.derived.transitions import PATH_DRAWS, Moves, Pair, agreeing
from bayessem.spec.description.classes.chain_shares import mean_margins
from bayessem.spec.description.classes.chains import Chain, at_occasion, unrolled
from bayessem.spec.description.classes.network import Cells, ClassNetwork
from bayessem.spec.description.classes.shares import ChainMembership, OfChances
from bayessem.spec.description.classes.variables import ClassVariable

USUAL_OCCASIONS = 5  # of a path


@dataclass(frozen=True, eq=False)
class ChainMoves(Moves):
    membership: ChainMembership

    @property
    def proviso_on_paths(self) -> str:
        return " if the predictors keep their first values" if self.network.predictors else ""

    @property
    def _all_pairs(self) -> list[Pair]:
        return [(parent, name) for name in self.network.twins for parent in self.network.by_name[name].parents]

    def _margins(self, chances: Sequence[Cells]) -> list[Cells]:
        scopes = [(*pair, *dict(self.given)) for pair in self.pairs]
        margins = mean_margins(Chain(self.network), chances, self.membership.occasions, scopes)
        return [agreeing(margins[scope], self.given).summed_to(scope[:2]) for scope in scopes]

    def over_waves(self, count: int | None) -> Moves:
        """A given class of a variable that changes is given at every occasion."""
        count = count or min(self.membership.occasions, USUAL_OCCASIONS)
        in_waves = {name: [at_occasion(name, t) for t in range(count)] for name in self.network.twins}
        given: dict[str, int] = {}
        for name, number in self.given:
            given |= dict.fromkeys(in_waves.get(self.network.by_name[name].written_name, [name]), number)
        network, values = unrolled(self.network, count), spread_evenly(self.values, PATH_DRAWS)
        of_first = self.membership.of_first
        return _Unrolled(network, self.group, of_first, values, tuple(given.items()), chain=self.network)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Unrolled(Moves):
    """Its `network` has a variable for each occasion, and these take their chances from those of the `chain`."""

    chain: ClassNetwork

    @cached_property
    def _sources(self) -> dict[str, str]:
        """Each variable of an occasion, with the chain's variable for which it stands."""
        occasions = range(len(self.network.variables))
        twins = self.chain.twins.items()
        return {at_occasion(now, t): now if t else lag for now, lag in twins for t in occasions}

    def variable_behind(self, wave: str) -> ClassVariable:
        source = self.chain.by_name[self._sources.get(wave, wave)]
        return self.chain.by_name[source.written_name]

    def means_of(self, of_chances: OfChances, values: Floats) -> Floats:
        def of_chain(chances: Sequence[Cells]) -> list[Any]:
            by_name, renamed = dict(zip(self.chain.by_name, chances, strict=True)), []
            for variable in self.network.variables:
                cells = by_name[self._sources.get(variable.name, variable.name)]
                scope = (*variable.parents, variable.name)
                renamed.append(Cells((*scope, *cells.scope[len(scope) :]), cells.numbers))  # `mover` may follow
            return of_chances(renamed)

        return Moves(self.chain, self.group, self.membership, values).means_of(of_chain, values)
