"""The distribution of the classes' predictors, as weighted points.

What is recorded in every row keeps its values in the sample. Any other predictor follows the model, given those: each
row is repeated with quasi-random innovations z, and the traversal gives

    predictor = mean + exp(log_sd) * (shared + z * SD of its innovation).

A discrete covariate, or a mediator that acts by its value, takes values that do not depend on the parameters. Their
probability goes into the point's weight, so that a mean over the points is smooth in the parameters.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from bayessem.common.arrays import Floats
from bayessem.spec.classes.parts import causes_of, table_of_part
from bayessem.spec.description.families import Outcome, observed_value
from bayessem.spec.description.paths import reached
from bayessem.spec.description.shapes import Discrete, Transformed
from bayessem.spec.description.table import Functions, Node, Table
from bayessem.spec.traversal.few_points import few_points
from bayessem.spec.traversal.proposed_values import chance_of_outcome, chance_of_value, proposed_outcome
from bayessem.spec.traversal.recursion import Recursion, Step

FEWEST_POINTS = 2048  # where anything follows the model, before `few_points` reduces them


class _Points(NamedTuple):
    given: dict[str, Floats]  # the recorded and the proposed values
    normals: dict[Node, Floats]
    weights: Floats  # over the probability of the proposed values


@dataclass(frozen=True, eq=False)
class PredictorDistribution:
    """That of the group at this position. A covariate that is not among its `columns` is 0."""

    table: Table
    position: int
    columns: Mapping[str, Floats] = field(default_factory=dict)
    counts: Floats = field(default_factory=lambda: np.ones(1))  # of the cases that each row stands for
    held: Collection[str] = ()  # the variables that are set to their columns, whatever their causes
    cluster_sizes: NDArray[np.intp] | None = None  # of each row's outermost cluster

    @cached_property
    def over_clusters(self) -> "PredictorDistribution":
        return self if self.cluster_sizes is None else replace(self, counts=1 / self.cluster_sizes)

    def holding(self, values: Mapping[str, float]) -> "PredictorDistribution":
        """Return the distribution with these variables set to a value, whatever their causes. Products follow."""
        columns = {**self.columns, **{name: np.full(len(self.counts), value) for name, value in values.items()}}
        for name, parts in self.table.products.items():
            if columns.keys() >= {name, *parts}:
                columns[name] = np.prod([columns[part] for part in parts], axis=0)
        return replace(self, columns=columns, held={*self.held, *values})

    # Which variables keep their values, and which follow the model.

    @property
    def _predictors(self) -> list[str]:
        return self.table.class_networks[self.position].predictors

    @property
    def _lowest(self) -> int:
        return self.table.block_at(self.position, 1)

    @cached_property
    def _sources(self) -> dict[str, str]:
        """Each predictor with the name that it has at its own level."""
        handed_down = Recursion(self.table, self._lowest).for_classes
        return {predictor: handed_down.get(predictor, predictor) for predictor in self._predictors}

    def _is_complete(self, node: Node) -> bool:
        """Whether the value by which it acts on others is in every row. A latent response or a part never is."""
        outcome = self.table.outcome_of.get(node.name)
        if node.name in self.held:
            return True
        if node.name not in self.columns or (outcome and outcome.traits.is_latent_normal):
            return False
        return self.table.parts_of(node) == [node] and not np.isnan(self.columns[node.name]).any()

    @cached_property
    def _modelled(self) -> list[Node]:
        """The variables that the traversal visits, which are none if every predictor is recorded."""
        names = {self.table.observed_values.get(name, name) for name in self._sources.values()}
        graphs = {number: causes_of(self.table, number) for number in self.table.levels_of(self._lowest)}
        nodes = [Node(number, name) for number, causes in graphs.items() for name in causes]
        if all(self._is_complete(node) for node in nodes if node.name in names):
            return []
        for causes in graphs.values():
            names = names.union(*(reached(name, causes) for name in names if name in causes))
        return [node for node in nodes if node.name in names]

    @cached_property
    def _part(self) -> tuple[Table, list[int]]:
        names = [node.name for node in self._modelled if node.block == self._lowest]
        return table_of_part(self.table, self._lowest, names, (), {})

    @cached_property
    def _traversals(self) -> dict[int, Recursion]:
        """Those of the part's levels from the top down, by their blocks in the whole table."""
        numbers = self.table.levels_of(self._lowest) if self._modelled else ()
        return {number: Recursion(self._part[0], place) for place, number in reversed(list(enumerate(numbers)))}

    @cached_property
    def _drawn(self) -> list[Node]:
        """A complete variable is drawn too if a cause of it is, since its recorded values would not follow that."""
        drawn: list[Node] = []
        for number, traversal in self._traversals.items():
            causes = causes_of(self.table, number)
            for node in (Node(number, name) for name in traversal.equations):
                follows_drawn = any(Node(number, cause) in drawn for cause in causes.get(node.name, ()))
                is_known = self._is_complete(node) or node not in self.table.variance_rows
                if node in self._modelled and (follows_drawn or not is_known):
                    drawn.append(node)
        return [node for node in drawn if node in self.table.variance_rows and node.name not in self.held]

    @cached_property
    def _mediators(self) -> dict[Node, Outcome]:
        """The drawn outcomes that act by their values, each by its first linear predictor."""
        outcomes = {node: outcome for node in self._drawn if (outcome := self.table.outcome_at(node))}
        return {n: o for n, o in outcomes.items() if not o.traits.is_latent_normal and n.name == o.predictors[0]}

    @cached_property
    def rows(self) -> list[int]:
        """The rows of the table on which the distribution rests."""
        names = {node.name for node in self._modelled}
        rows = self._part[1] if names else []
        return [row for row in rows if self.table.parameters[row].target.name in names]

    # The points.

    def _distinct_rows(self) -> tuple[dict[str, Floats], Floats]:
        """Return the distinct values of the recorded columns that matter, with their relative frequencies."""
        names = {*self._sources.values(), *(node.name for node in self._modelled)}
        for number, traversal in self._traversals.items():
            names.update(*(traversal.causes[node.name] for node in self._modelled if node.block == number))
        names = {self.table.observed_values.get(name, name) for name in names}
        names -= {node.name for node in self._drawn}
        recorded = [name for name in self.columns if name in names]
        design = np.column_stack([np.zeros(len(self.counts)), *(self.columns[name] for name in recorded)])
        design, which = np.unique(design, axis=0, return_inverse=True)
        return dict(zip(recorded, design.T[1:], strict=True)), np.bincount(which, self.counts) / self.counts.sum()

    @cached_property
    def _points(self) -> _Points:
        given, weights = self._distinct_rows()
        shapes = {Node(k, name): shape for k, each in self._traversals.items() for name, shape in each.shapes.items()}
        random = [node for node in self._drawn if node in self._mediators or self._has_innovation(node)]
        uniforms = _uniforms(len(weights), len(random))
        repeats = uniforms.shape[1] // len(weights)
        given = {name: np.repeat(column, repeats) for name, column in given.items()}
        weights, normals = np.repeat(weights, repeats) / repeats, {}
        inverse_chances = np.ones(len(weights))
        for node, uniform in zip(random, uniforms, strict=True):
            if node in self._mediators:
                values, chances = proposed_outcome(self._mediators[node], self.columns.get(node.name), uniform)
                given |= values
                inverse_chances /= chances
            elif isinstance(shape := shapes.get(node), Discrete):
                places = np.searchsorted(np.cumsum(shape.shares)[:-1], uniform)
                given[node.name] = np.take(shape.values, places)
                inverse_chances /= np.take(shape.shares, places)
            else:
                normals[node] = ndtri(uniform)
        kept = np.arange(len(weights))
        if not self._mediators:  # whose probabilities are no logistic curves
            kept, weights = few_points(np.column_stack([0 * weights, *given.values(), *normals.values()]), weights)
        return _Points(_taken(given, kept), _taken(normals, kept), weights * inverse_chances[kept])

    def _has_innovation(self, node: Node) -> bool:
        outcome = self.table.outcome_at(node)
        is_normal = not outcome or outcome.traits.is_latent_normal
        return is_normal and self._traversals[node.block].has_residual(node.name)

    @property
    def size(self) -> int:
        """The number of points."""
        return len(self._points.weights)

    def at(self, values: Mapping[int, Any], points: slice, functions: Functions) -> tuple[dict[str, Any], Any]:
        """Return the predictors at some points, and their weights. `values` hold the `rows`, in any arithmetic."""
        given: dict[str, Any] = _taken(self._points.given, points)
        given |= {observed_value(name): column for name, column in given.items()}
        known, above, weights = dict(given), dict[str, Any](), self._points.weights[points]
        for number, traversal in self._traversals.items():
            normals = {node.name: z[points] for node, z in self._points.normals.items() if node.block == number}
            drawn = [node.name for node in self._drawn if node.block == number]
            level = _Level(given, normals, drawn, functions)
            covariates = {name: given.get(name, 0.0) for name in self.table.blocks[number].covariates}
            of_part = [values.get(row, 1.0) for row in self._part[1]]  # the other rows affect no predictor
            here = traversal.run(of_part, covariates, 1.0, level.settle, above)
            for node, outcome in self._mediators.items():
                if node.block == number:
                    totals = here | {name: here[name] + above[name] for name in here if name in above}
                    level.chances.append(chance_of_outcome(self.table, node, outcome, values, totals, given, functions))
            for chance in level.chances:
                weights = chance * weights
            known |= {predictor: above[name] for predictor, name in traversal.for_classes.items()}
            known, above = known | here, traversal.handed_down(here, above)
        return {name: known.get(name, given.get(source, 0.0)) for name, source in self._sources.items()}, weights


@dataclass
class _Level:
    """Settles one block's variables at some points. It collects the `chances` of the proposed values."""

    given: Mapping[str, Any]
    normals: Mapping[str, Floats]
    drawn: Collection[str]
    functions: Functions
    chances: list[Any] = field(default_factory=list)
    _discrete: dict[str, Any] = field(default_factory=dict)

    def settle(self, step: Step) -> tuple[Any, Any]:
        name, shape, exp = step.name, step.shape, self.functions["exp"]
        scale = 1.0 if step.log_sd is None else exp(step.log_sd)
        if name in self.normals:
            innovation = self.functions["sqrt"](step.variance) * self.normals[name]
            value = step.mean + scale * (step.shared + innovation)
            if isinstance(shape, Transformed):
                value = shape.value(value, exp, self.functions["log"])
            return value, innovation
        if isinstance(shape, Discrete) and name in self.drawn:
            self.chances.append(chance_of_value(shape, step.mean + step.shared, step.variance, self.given[name], exp))
            value = self.given[name] * (1 - sum(self._discrete[rival] for rival in shape.rivals))
        elif name in self.given and name not in self.drawn:
            value = self.given[name]
        else:
            return step.mean, 0.0
        self._discrete[name] = value
        return value, (value - step.mean) / scale - step.shared


def _uniforms(rows: int, dimensions: int) -> Floats:
    """Return (dimension, point) Sobol numbers. Each row has a run of them, whose length is a power of 2."""
    if not dimensions:
        return np.empty((0, rows))
    from scipy.stats import qmc

    repeats = 2 ** max(int(np.ceil(np.log2(FEWEST_POINTS / rows))), 1)
    points = qmc.Sobol(dimensions, rng=0).random_base2(int(np.ceil(np.log2(rows * repeats))))
    return np.asarray(points[: rows * repeats].T.clip(1e-9, 1 - 1e-9))


def _taken[T](columns: Mapping[T, Floats], places: Any) -> dict[T, Floats]:
    return {key: column[places] for key, column in columns.items()}
