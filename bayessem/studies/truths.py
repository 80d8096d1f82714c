"""The true value of each parameter of a fitted model, given the data-generating model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.posterior.matching import facing_draws
from bayessem.spec.building.exploratory import factor_rows
from bayessem.spec.description.table import Block, Node, Parameter, Table
from bayessem.spec.description.wording import reported_rows
from bayessem.spec.specification import Specification


@dataclass(frozen=True, slots=True)
class Truth:
    """The true model's table, and the value of each of its parameters."""

    table: Table
    values: Sequence[float]

    def rows(self, table: Table) -> Floats:
        """Return the true value of each parameter of a fitted model or NaN, with the factors on that model's scales."""
        names = self._true_names(table)
        renamed = (replace(p, lhs=names.get(p.lhs, p.lhs), rhs=names.get(p.rhs, p.rhs)) for p in table.parameters)
        values = np.array([self._counterpart(parameter, table) for parameter in renamed])
        scales = _Scales(table, values)
        return values * [scales.stretch(parameter) for parameter in table.parameters]

    def reported(self, fitted: Specification, rows: Floats, like: Floats | None = None) -> dict[str, float]:
        """Return each free and defined parameter's value, given the `rows`. Signs are as in the draws `like`."""
        table, values = fitted.table, facing_draws(fitted, rows, like)
        truths = {table.parameters[row].name: float(values[row]) for row in reported_rows(table)}
        for name in table.definitions:
            truths[name] = float(table.on_arrays(table.expression(name), values))
            if math.isnan(truths[name]) and name in self.table.definitions and not self._has_other_classes(table):
                truths[name] = float(self.table.on_arrays(self.table.expression(name), np.array(self.values)))
        return truths

    def _has_other_classes(self, fitted: Table) -> bool:
        """Whether a class variable that both models have differs in its number of classes."""
        counts = {variable.name: variable.count for variable in self.table.class_variables}
        pairs = ((counts.get(variable.name, 0), variable.count) for variable in fitted.class_variables)
        return any(min(pair) > 1 and pair[0] != pair[1] for pair in pairs)

    def _true_names(self, fitted: Table) -> dict[str, str]:
        """Pair exploratory factors that have no namesakes with their items' true factors, if these are as many."""
        names: dict[str, str] = {}
        loadings = [path for _, path in self.table.paths if path.op == "=~"]
        for factors in (factors for rotation in fitted.rotations for factors in rotation.factors):
            items = {node.name for node in factor_rows(fitted, factors).items}
            level = fitted.blocks[factors[0].block].level
            of_items = [path for path in loadings if path.rhs in items and self.table.blocks[path.block].level == level]
            true_names = list(dict.fromkeys(path.lhs for path in of_items))
            fitted_names = [node.name for node in factors]
            if len(true_names) == len(fitted_names) and set(true_names).isdisjoint(fitted_names):
                names |= dict(zip(fitted_names, true_names, strict=True))
        return names

    def _counterpart(self, parameter: Parameter, fitted: Table) -> float:
        """Match by name, then by label. A path, covariance or effect on classes that the truth leaves out is zero."""
        rows, its_block = self.table.rows_by_name, fitted.blocks[parameter.block]
        if self._has_other_classes(fitted):
            return self._in_every_class(parameter)
        blocks = [block for block in self.table.blocks if _holds_for(block, its_block)]
        for name in (*(parameter.stem + block.suffix for block in blocks), parameter.label):
            if name and name in rows:
                return self.values[rows[name]]
        if parameter.kind == "memberships":
            return 0.0 if any(f"{parameter.lhs}~1{block.suffix}" in rows for block in blocks) else math.nan
        ends = {parameter.lhs, parameter.lag.variable if parameter.lag else parameter.rhs}
        for block in blocks:
            if parameter.is_path and ends <= {*block.observed, *block.latents, *block.covariates}:
                same = (row for row, p in self.table.paths if p.suffix == block.suffix and _joins_alike(p, parameter))
                return sum(self.values[row] for row in same)
            if parameter.kind == "covariances" and ends <= {*block.observed, *block.latents}:
                return 0.0
        return math.nan

    def _in_every_class(self, parameter: Parameter) -> float:
        """With another number of classes, no fitted class is a true one. Only what all true ones share has a value."""
        values = {self.values[row] for row, p in enumerate(self.table.parameters) if p.stem == parameter.stem}
        is_location = parameter.op in ("~1", "|") or parameter.kind == "memberships"
        return values.pop() if len(values) == 1 and not is_location else math.nan


def misfixed(fitted: Table, rows: Floats) -> dict[str, tuple[float, float]]:
    """Return the parameters that the fitted model fixes at another value than the true one, with both values."""
    return {
        fitted.parameters[row].name: (fixed, float(rows[row]))
        for row, fixed in fitted.constants.items()
        if not math.isnan(rows[row]) and not math.isclose(fixed, rows[row], abs_tol=1e-9)
    }


def _holds_for(true: Block, fitted: Block) -> bool:
    """A true model without groups holds for each group. One with groups says nothing of a pooled parameter."""
    holds_for_its_parts = true.group in (None, fitted.group) and true.latent_class in (None, fitted.latent_class)
    return true.level == fitted.level and (holds_for_its_parts or true.population == fitted.population)


def _joins_alike(one: Parameter, other: Parameter) -> bool:
    """`f =~ x` and `x ~ f` are one path."""
    return (one.source.name, one.target.name) == (other.source.name, other.target.name)


class _Scales:
    """The number by which each true factor is multiplied, so that its one fixed loading or variance is right."""

    def __init__(self, table: Table, values: Floats) -> None:
        self._table, self._values = table, values
        self._known: dict[Node, float] = {}

    def stretch(self, parameter: Parameter) -> float:
        if parameter.op == "~~":
            return self._of(parameter.target) * self._of(Node(parameter.block, parameter.rhs))
        return self._of(parameter.target) / (self._of(parameter.source_variable) if parameter.is_path else 1.0)

    def _of(self, node: Node) -> float:
        if node not in self._known:
            self._known[node] = 1.0  # while it is worked out, in case of a loop
            if node in self._table.latents:
                self._known[node] = self._from_anchor(node)
        return self._known[node]

    def _anchors(self, node: Node) -> list[int]:
        """Return a factor's loadings and variance that are fixed at a value other than 0."""
        rows = [*(row for row, _ in self._table.paths_from[node]), self._table.variance_rows[node]]
        return [row for row in rows if self._table.constants.get(row)]

    def _from_anchor(self, node: Node) -> float:
        """A factor with nothing fixed takes its scale from the same factor in an earlier group."""
        table = self._table
        namesakes = [other for other in (node, *table.latents) if other.name == node.name and self._anchors(other)]
        anchors = self._anchors(namesakes[0]) if namesakes else []
        if len(anchors) != 1:
            return 1.0
        (anchor,) = anchors
        parameter, ratio = table.parameters[anchor], self._values[anchor] / table.constants[anchor]
        if math.isnan(ratio) or ratio == 0:
            return 1.0
        return ratio * self._of(parameter.target) if parameter.is_path else ratio**-0.5
