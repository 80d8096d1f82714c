"""A fast path: a second way to compute the likelihood of one kind of model.

It gives only a log-density and its gradient. Everything else comes from the general evaluator, which is also its
oracle in the tests. docs/contributing.md shows how to add one.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

from bayessem.common.arrays import Floats
from bayessem.data.sample import Cases, Sample
from bayessem.kernels.parts import Part
from bayessem.likelihoods.layout import Layout, layouts_of
from bayessem.spec.description.table import Table


@dataclass(frozen=True)
class FastPath(ABC):
    """`values` is (parameter, draw), for every row of the table. A unit is a case, or an outermost cluster."""

    table: Table
    sample: Sample

    @staticmethod
    @abstractmethod
    def takes(table: Table, sample: Sample) -> bool:
        """Whether it can compute the likelihood of this model and these data."""

    @abstractmethod
    def parts(self, near: Floats) -> list[Part]:
        """Return the compiled log-likelihood of all groups, with any weights, tuned to one set of values."""

    @property
    def is_marginal(self) -> bool:
        """Whether the parts integrate out every latent value, so that only the parameters are sampled."""
        return True

    @property
    def is_exact(self) -> bool:
        """Whether the likelihood of a unit is a closed form, and so cheap."""
        return False

    def log_likelihoods(self, layout: Layout, cases: Cases, values: Floats) -> Floats | None:
        """Return the unweighted (draw, unit) log-likelihoods, or None to leave them to the general evaluator."""
        return None

    def scores(self, layout: Layout, cases: Cases, values: Floats, rows: Sequence[int]) -> Floats | None:
        """Return their (draw, unit, row) gradients in these rows of the table, or None likewise."""
        return None

    @cached_property
    def layouts(self) -> list[Layout]:
        return layouts_of(self.table)

    def log_joint_of(self, layout: Layout, cases: Cases) -> Callable[[Floats], Floats] | None:
        """Return what gives the (draw, cluster, classes) terms of a sum over the clusters' classes, if it has them."""
        return None
