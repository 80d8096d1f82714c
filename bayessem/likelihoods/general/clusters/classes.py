"""The combinations of classes that a cluster can be in: the probability of each, and the model in each."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases
from bayessem.kernels.program import exp, log_abs
from bayessem.likelihoods.general.classes import about_the_larger
from bayessem.likelihoods.general.program import Indices
from bayessem.likelihoods.general.recorder import Recorder
from bayessem.likelihoods.layout import Layout
from bayessem.likelihoods.simulated_classes import bounded_exp
from bayessem.spec.description.class_network import Cells, ClassNetwork
from bayessem.spec.description.given_classes import network_of_clusters, table_given


@dataclass(frozen=True)
class ClusterClasses:
    """Those of one group's outermost clusters."""

    layout: Layout
    cases: Cases

    @cached_property
    def network(self) -> ClassNetwork:
        return network_of_clusters(self.layout.table, self.layout.position)

    @cached_property
    def combinations(self) -> list[dict[str, int]]:
        names = list(self.network.by_name)
        return [dict(zip(names, classes, strict=True)) for classes in self.network.combinations(names)]

    @cached_property
    def models(self) -> list[tuple[Layout, list[int]]]:
        """That of each combination, with its rows in the whole table."""
        tables = (table_given(self.layout.table, classes) for classes in self.combinations)
        return [(Layout(table, self.layout.position), rows) for table, rows in tables]

    @cached_property
    def clusters_by_level(self) -> list[Indices]:
        """For each level, the cluster in which each of its units lies."""
        return [self.cases.codes[self.cases.at_level(block.level).first_rows] for block in self.layout.levels]

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.clusters_by_level[-1])

    @cached_property
    def _predictors(self) -> dict[str, Floats]:
        names = self.network.predictors
        return dict(zip(names, self.cases.take(names)[self.cases.first_rows].T, strict=True))

    def unit_of(self, row: int) -> float:
        """Return a change in a coefficient that moves no cluster's log odds by more than 1."""
        predictor = self._predictors.get(self.layout.table.parameters[row].predictor, np.ones(1))
        return 1 / (float(np.abs(predictor).max()) or 1.0)

    def _chances(self, value_of: Callable[[int], Any], predictors: Mapping[str, Any], exp: Any) -> list[Any]:
        joint = reduce(Cells.times, self.network.chances(value_of, predictors, exp))
        return [joint.numbers[tuple(classes[name] for name in joint.scope)] for classes in self.combinations]

    def log_chances(self, values: Floats) -> Floats:
        """Return the (draw, cluster, combination) log probabilities, given the covariates alone."""
        chances = self._chances(values[..., None].__getitem__, self._predictors, bounded_exp)
        return np.log(np.stack([np.broadcast_to(chance, (values.shape[1], self.count)) for chance in chances], axis=2))

    def recorded_log_joint(self, recorder: Recorder, terms: Sequence[Any]) -> list[Any]:
        """Add its log probability to a cluster's log-likelihood in each combination, on a tape."""
        predictors = {name: recorder.column(column) for name, column in self._predictors.items()}
        chances = self._chances(recorder.values.__getitem__, predictors, exp)
        return [term + log_abs(chance) for term, chance in zip(terms, chances, strict=True)]


def log_sum(terms: Sequence[Any]) -> Any:
    """Return the log of the sum of their exponentials, on a tape."""
    largest = reduce(about_the_larger, terms)
    return log_abs(sum(exp(term - largest) for term in terms)) + largest
