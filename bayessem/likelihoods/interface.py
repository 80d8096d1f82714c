"""What a likelihood gives to the rest of the package. docs/contributing.md shows how to add one."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError
from bayessem.data.sample import Cases, Sample
from bayessem.identification.moments import Moment
from bayessem.kernels.parts import Part
from bayessem.likelihoods.discrepancy import Discrepancy
from bayessem.likelihoods.layout import Layout, layouts_of
from bayessem.likelihoods.survey.design import Survey
from bayessem.likelihoods.units import Units
from bayessem.spec.building.exploratory import with_rotation_held
from bayessem.spec.description.table import Block, Table

type Feature = Literal[
    "casewise",
    "simulate",
    "conditionals",
    "joint_draws",
    "cluster_effects",
    "class_probabilities",
    "kernel_parts",
    "moments",
    "information",
    "discrepancy",
    "priors",
]

_IN_WORDS: Mapping[Feature, str] = {
    "casewise": "the likelihood of each case",
    "simulate": "simulated data",
    "conditionals": "the posterior of the latent variables",
    "joint_draws": "joint draws of the latent variables",
    "cluster_effects": "the posterior of the clusters' random effects",
    "class_probabilities": "latent classes",
    "kernel_parts": "a compiled likelihood",
    "moments": "the moments that the data determine",
    "information": "the Fisher information",
    "discrepancy": "a measure of misfit",
    "priors": "the priors as the model states them",
}


class ParameterNodes(Protocol):
    """The parameters in the PyMC model that is being built."""

    table: Table

    def vector(self, rows: Sequence[int]) -> Any:
        """Return the values of any rows of the table, as a tensor."""


class Conditional(NamedTuple):
    """The posterior of a block's factors in some rows. The means are (component, row, factor); variances broadcast."""

    block: Block
    rows: NDArray[np.intp]
    means: Floats
    variances: Floats


@dataclass(frozen=True)
class Likelihood(ABC):
    """A model's likelihood of its data. `values` is (parameter, draw) throughout, for every row of the table.

    A likelihood leaves out the methods that it cannot give. The results that need one are then refused by name.
    """

    table: Table
    sample: Sample | None

    is_exact: ClassVar[bool] = True  # whether `casewise` is a closed form, and so cheap
    auxiliary: ClassVar[str] = "responses"  # what a kernel samples beside the parameters, by its name in PyMC
    title: ClassVar[str] = "this kind of model"

    @staticmethod
    @abstractmethod
    def applies(table: Table, sample: Sample | None) -> bool:
        """Whether this is the likelihood of such a model and such data."""

    @abstractmethod
    def describe(self) -> list[str]:
        """Return the sentences that state it in a report."""

    @abstractmethod
    def add_nodes(self, parameters: ParameterNodes, layout: Layout, cases: Cases, latent_scores: bool) -> None:
        """Add one group's data to the current PyMC model. This defines the likelihood."""

    def casewise(self, layout: Layout, cases: Cases, values: Floats) -> Floats:
        """Return the (draw, unit) log-likelihoods, with the latent variables integrated out."""
        raise NotImplementedError

    def simulate(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> dict[str, Floats]:
        """Return each observed variable as (draw, case), with the covariates and the clusters of `cases`."""
        raise NotImplementedError

    def conditionals(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        """Yield the posterior of the factors given each case, at each draw."""
        raise NotImplementedError

    def joint_draws(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        """Return (draw, case, factor): one draw of all the factors given the data, level after level."""
        raise NotImplementedError

    def cluster_effects(
        self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator
    ) -> Iterator[Conditional]:
        """Yield the posterior of each cluster's random intercepts and slopes. The block names them as its latents."""
        raise NotImplementedError

    def class_probabilities(self, cases: Cases, values: Floats) -> Floats:
        """Return the (draw, case, class) probabilities, given each case's data."""
        raise NotImplementedError

    def kernel_parts(self, near: Floats) -> list[Part]:
        """Return the compiled form, tuned to one set of values. Without it, `fit()` samples the PyMC model."""
        raise NotImplementedError

    @staticmethod
    def moments(table: Table, sample: Sample | None) -> list[Moment]:
        """Return what such data determine, for the exact rank. Without it, every status is `unassessed`."""
        raise NotImplementedError

    def information(self, layout: Layout, rows: list[int], values: Floats) -> Floats:
        """Return a group's Fisher information on these free rows, as (draw, row, row)."""
        raise NotImplementedError

    def discrepancy(self, layout: Layout, sample: Sample, values: Floats) -> Discrepancy:
        """Return a group's data set against the draws, for the fit indices, residuals and omitted paths."""
        raise NotImplementedError

    def replicated_statistics(
        self, layout: Layout, values: Floats, rng: np.random.Generator
    ) -> dict[str, dict[str, Floats]] | None:
        """Return each outcome's statistics in the data and then in replicates, if they need no simulated cases."""
        return None

    def as_data(self, columns: dict[str, Floats]) -> dict[str, Any]:
        """Return one draw of `simulate` as the columns that a user would have."""
        return columns

    def gives(self, *features: Feature) -> bool:
        return all(f == "priors" or getattr(type(self), f) is not getattr(Likelihood, f) for f in features)

    @property
    def has_marginal_kernel(self) -> bool:
        """Whether the kernels give the likelihood itself, with no latent value sampled beside the parameters."""
        return self.gives("kernel_parts")

    def require(self, purpose: str, *features: Feature) -> None:
        for feature in (feature for feature in features if not self.gives(feature)):
            raise BayesSEMError(
                f"{purpose} needs {_IN_WORDS[feature]}, which bayessem does not have for {self.title}. "
                "The draws are in fit.idata, for PyMC's and ArviZ's own functions."
            )

    @cached_property
    def layouts(self) -> list[Layout]:
        return layouts_of(self.table)

    @property
    def data(self) -> Sample:
        assert self.sample is not None
        return self.sample

    def with_data(self, sample: Sample) -> Self:
        return replace(self, sample=sample)

    @cached_property
    def units(self) -> Units:
        return Units.of(self.data.cases)

    @property
    def unit(self) -> str:
        """What is independent, and so what cross-validation leaves out."""
        is_clustered = self.table.has_levels or (self.data.is_survey and self.units.dimension == "cluster")
        return "cluster" if is_clustered else "case"

    @cached_property
    def survey(self) -> Survey | None:
        return Survey(self) if self.sample and self.sample.is_survey else None

    def total(self, values: Floats) -> float:
        return float(self.totals(values[:, None])[0])

    def totals(self, values: Floats) -> Floats:
        """Return the log-likelihood at (parameter, draw) values: minus infinity where they imply no distribution."""
        groups = zip(self.layouts, self.data.cases, strict=True)
        try:
            with np.errstate(invalid="ignore", divide="ignore"):
                terms = ((self.casewise(layout, cases, values), cases.weights) for layout, cases in groups)
                totals = np.sum([own.sum(axis=1) if weights is None else own @ weights for own, weights in terms], 0)
        except np.linalg.LinAlgError:
            halves = np.array_split(values, 2, axis=1)
            return np.hstack([*map(self.totals, halves)]) if values.shape[1] > 1 else np.array([-np.inf])
        return np.where(np.isnan(totals), -np.inf, totals)

    def total_information(self, values: Floats) -> Floats:
        """Return the (draw, independent row, independent row) Fisher information of all groups."""
        table, size = self.table, len(self.table.independent)
        total = np.zeros((values.shape[1], size, size))
        for layout in self.layouts:
            rows = [row for row in table.free if table.parameters[row].block in layout.numbers]
            used = np.flatnonzero(table.jacobian[rows].any(axis=0))
            jacobian = table.jacobian_at(values)[..., np.array(rows, dtype=int)[:, None], used]
            total[:, used[:, None], used] += jacobian.mT @ self.information(layout, rows, values) @ jacobian
        return with_rotation_held(table, values, total)

    def replicates(self, layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator) -> Floats:
        """Return (draw, case, outcome) data with these cases' covariates, clusters and missing values."""
        columns = self.simulate(layout, cases, values, rng)
        made = np.stack([columns[name] for name in layout.names], axis=-1)
        np.copyto(made, np.nan, where=np.isnan(cases.take(layout.names)))
        return made
