"""The moments of a model whose coefficients or SDs vary: by products, `sd()`, `column()` or `rv()`.

No one normal distribution describes all its cases. So its moments are those of a small witness design: the means of a
few cases, and the covariances within a case and between two cases of one cluster. `features.py` says how each depends
on the covariates, and `witness_rows.py` finds rows of the data that show all of that.

If the variables are jointly normal given the covariates, these moments are all that there is. Otherwise third and
fourth cumulants of random sums of the variables join them, for as long as they raise the rank. The rank is then a lower
bound, since cumulants of a higher order might raise it further.
"""

import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import combinations_with_replacement, cycle, islice, product
from typing import Any, Literal

from bayessem.data.sample import Sample
from bayessem.identification import finite_field
from bayessem.identification.features import Feature, Features, PairFeature
from bayessem.identification.moments import (
    DesignRow,
    Moment,
    observable_moments,
    scaled_node,
    typical_sds,
    unseen_variances,
)
from bayessem.identification.null_space import NullSpace, combinations, duals_along, slopes_of
from bayessem.identification.witness_rows import RowPair, Rows
from bayessem.spec.description.table import Node, Table

ORDERS: tuple[Literal["third", "fourth"], ...] = ("third", "fourth")
SPARE_CUMULANTS = 2  # without which equations as many as their unknowns would have false second solutions
FEWEST_PAIRS, MOST_PAIRS = 2, 20  # of cases, whose cumulants must add nothing before the search ends


type GroupOf = Callable[[Table, int, Sample | None, Sequence[Moment]], "WitnessGroup"]


def witness_moments(table: Table, sample: Sample | None, group_of: GroupOf) -> list[Moment]:
    linear = observable_moments(table, sample)
    groups = [group_of(table, block, sample, linear) for block in table.lowest_blocks]
    moments = [moment for group in groups for moment in (*group.means(), *group.covariances())]
    moments += [moment for moment in linear if moment.kind == "rotation"]
    curved = [group for group in groups if group.features.is_curved]
    return _with_cumulants(table, moments, curved) if curved else moments


def _with_cumulants(table: Table, moments: list[Moment], groups: Sequence["WitnessGroup"]) -> list[Moment]:
    """Those between the cases of a cluster come first, since they are the stronger evidence, and cost less."""
    null_space, rng = NullSpace(table, moments), random.Random(0)
    flat, added = null_space.directions, list[Moment]()
    for height, group in product(reversed(range(table.depth)), groups):
        if flat:
            pairs = group.pairs_sharing(group.blocks[height])
            patience = len(ORDERS) * max(min(len(pairs), MOST_PAIRS), FEWEST_PAIRS)
            offers = list(islice(group.cumulants(pairs, rng), patience * (len(flat) + 1)))
            duals = duals_along(table, null_space.point, flat)
            kept, conditions = _informative(offers, slopes_of(table, offers, duals), len(flat), patience)
            flat, added = combinations(flat, conditions), added + kept
    return [*moments, *added]


def _informative(
    offers: Sequence[Moment], slopes: Iterable[Any], deficiency: int, patience: int
) -> tuple[list[Moment], list[list[Any]]]:
    """Return the offers that raise the rank and a few spare ones, and the slopes of the former.

    The search ends at full rank, or once `patience` offers in a row have added nothing.
    """
    kept: list[Moment] = []
    conditions: list[list[Any]] = []
    after_last = 0
    for place, slope in enumerate(slopes):
        if finite_field.rank([*conditions, slope.coeffs()], deficiency) > len(conditions):
            kept.append(offers[place])
            conditions.append(slope.coeffs())
            after_last = place + 1
        if len(conditions) == deficiency or place + 1 - after_last == patience:
            break
    return ([*kept, *offers[after_last : after_last + SPARE_CUMULANTS]] if kept else []), conditions


class WitnessGroup:
    """`linear` holds the moments that the table would have as a linear model, which say what each family shows."""

    def __init__(self, table: Table, block: int, sample: Sample | None, linear: Sequence[Moment]) -> None:
        group = table.group_of(block)
        scaled = {node.name for node in unseen_variances(table) if table.group_of(node.block) == group}
        self.table, self.features = table, Features(table, block, scaled)
        self.blocks = self.features.blocks
        self._linear = [moment for moment in linear if moment.node.block in self.blocks]
        self._rows = Rows.of(table, self.blocks, sample.cases[group]) if sample else Rows.made_up(table, self.blocks)
        self._nodes = {name: scaled_node(table, block, name) for name in self._rows.seen}
        self._sds = typical_sds(table, sample)
        self._pairs: dict[RowPair, None] = {}  # those of the covariances, in order

    def means(self) -> Iterator[Moment]:
        """Yield each variable's mean at one row, and its differences from the means at other rows."""
        for name, node in self._nodes.items():
            linear = [m for m in self._linear if m.node.name == name and m.kind in ("mean", "slope")]
            features = self.features.of_mean(name) | {Feature((key,)) for m in linear for key, _ in m.design if key}
            thresholds = [moment.row for moment in linear if moment.kind == "mean"]
            rows = self._rows.for_mean(name, features)
            # A second threshold shows the SD of the latent response at each row.
            moving_thresholds = thresholds[:2] if self.features.of_scale(name) else thresholds[:1]
            for row in rows:
                witness = self._rows.witness(RowPair(row, rows[0], self.blocks[0]))
                if row == rows[0]:
                    yield from (Moment("mean", node, row=threshold, witness=witness) for threshold in thresholds)
                else:
                    yield from (Moment("slope", node, row=cut, witness=witness) for cut in moving_thresholds or [None])

    def covariances(self) -> Iterator[Moment]:
        covariances = [moment for moment in self._linear if moment.kind == "covariance"]
        residuals = {moment.node.name: moment for moment in covariances if moment.row is not None}
        for other, name in combinations_with_replacement(self._nodes, 2):
            node, common = self._nodes[name], self._blocks_with_both(name, other)
            shown = self._shown(name, other)
            features = self.features.of_covariance(name, other) | set(map(PairFeature, shown))
            # Sharing a unit below a variable's lowest level is the same, for it, as sharing one at that level.
            lowest = max(node.block, self._nodes[other].block)
            hidden = frozenset(block for block in self.blocks if max(block, lowest) in common - shown)
            if not features:
                continue
            span = self._rows.for_covariance(name, other, frozenset(features), hidden)
            self._pairs |= dict.fromkeys(span.observed)
            for pair in span.standing_for:
                witness = self._rows.witness(pair)
                yield Moment("covariance", node, other, witness=witness)
                if name == other and name in residuals and pair.shared <= lowest:
                    yield residuals[name]._replace(witness=witness)

    def _blocks_with_both(self, name: str, other: str) -> set[int]:
        return {block for block in self.blocks if {name, other} <= set(self.table.blocks[block].observed)}

    @cached_property
    def _offered(self) -> set[tuple[int, frozenset[str]]]:
        covariances = (moment for moment in self._linear if moment.kind == "covariance" and moment.row is None)
        return {(moment.node.block, frozenset((moment.node.name, moment.other))) for moment in covariances}

    def _shown(self, name: str, other: str) -> set[int]:
        """Return the blocks in which the data show the covariance of two variables' parts."""
        return {block for block in self.blocks if (block, frozenset((name, other))) in self._offered}

    def pairs_sharing(self, block: int) -> list[RowPair]:
        """Return the pairs of the covariances whose lowest shared unit is of this block."""
        return [pair for pair in self._pairs if pair.shared == block]

    def cumulants(self, pairs: Sequence[RowPair], rng: random.Random) -> Iterator[Moment]:
        """Yield cumulants without end, of each of these pairs in turn."""
        for pair in cycle(rng.sample(pairs, len(pairs))):
            first, second = self._random_sum(pair.first, rng), self._random_sum(pair.second, rng)
            node, witness = Node(self.blocks[0], ""), self._rows.witness(pair)
            for kind in ORDERS:
                yield Moment(kind, node, design=first, other_design=second, witness=witness)

    def _random_sum(self, row: int, rng: random.Random) -> DesignRow:
        """Return weights on the variables that a row has, such that their sum is of about unit size."""
        names = [name for name, is_seen in self._rows.seen.items() if is_seen[row]]
        return tuple((name, rng.uniform(-1, 2) / (len(names) * self._sds[name])) for name in names)
