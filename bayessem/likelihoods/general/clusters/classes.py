"""The combinations of classes that a cluster can be in, and the model and the data of being in each."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from bayessem.data.sample import Cases
from bayessem.kernels.program import exp, log_abs
from bayessem.likelihoods.general.classes import about_the_larger
from bayessem.likelihoods.general.program import Indices
from bayessem.likelihoods.layout import Layout
from bayessem.spec.classes.given import columns_given, network_of_clusters, table_given
from bayessem.spec.description.classes.network import ClassNetwork


class InClasses(NamedTuple):
    """The clusters' classes are among its data, so its likelihood is that of a cluster and of its being in these."""

    layout: Layout
    cases: Cases
    rows: list[int]  # its own in the whole table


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
    def models(self) -> list[InClasses]:
        """That of each combination."""
        models, cases = [], self.cases
        for classes in self.combinations:
            (table, rows), added = table_given(self.layout.table, classes), columns_given(self.layout.table, classes)
            values = np.hstack([cases.values, np.tile(list(added.values()), (cases.n, 1))])
            with_classes = replace(cases, columns=(*cases.columns, *added), values=values)
            models.append(InClasses(Layout(table, self.layout.position), with_classes, rows))
        return models

    @cached_property
    def clusters_by_level(self) -> list[Indices]:
        """For each level, the cluster in which each of its units lies."""
        return [self.cases.codes[self.cases.at_level(block.level).first_rows] for block in self.layout.levels]

    @property
    def count(self) -> int:
        """The number of clusters."""
        return len(self.clusters_by_level[-1])


def log_sum(terms: Sequence[Any]) -> Any:
    """Return the log of the sum of their exponentials, on a tape."""
    largest = reduce(about_the_larger, terms)
    return log_abs(sum(exp(term - largest) for term in terms)) + largest
