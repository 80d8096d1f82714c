"""The moments that a table's linear equations imply, in any arithmetic.

In RAM form (McArdle and McDonald 1984) each variable is v = a + A v + G x + e, with Cov(e) = S. So

    Cov(v) = T S T',    E(v | x) = T (a + G x),    where T is the inverse of I - A.

All of it is done sparsely, one variable at a time, with `+ - * /` alone. So floats, arrays of draws, the sampler's
program and finite fields share this one definition. `population.py` has the moments of models that are not linear.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Table

type Sparse = dict[Any, Any]


class Reduced(NamedTuple):
    """A variable's equation, once any feedback loop is solved."""

    parents: Sparse  # its weights on earlier variables
    inputs: Sparse  # its weights on what enters the variables of its loop from outside: a + G x + e


@dataclass(frozen=True)
class Implied:
    """The moments of one block's variables, latent ones included. Absent entries are zero."""

    given_cov: Mapping[str, Mapping[str, Any]] | None  # None: it follows from `form` and `residuals`
    mean: Mapping[str, Mapping[str | None, Any]]  # the weight of each covariate; None keys the constant
    form: Mapping[str, Reduced] = field(default_factory=dict)
    residuals: Mapping[str, Sparse] = field(default_factory=dict)  # S

    @cached_property
    def cov(self) -> Mapping[str, Mapping[str, Any]]:
        """It is the costly part, which many uses do without."""
        return covariances(self.form, self.residuals) if self.given_cov is None else self.given_cov

    @cached_property
    def _totals(self) -> dict[str, Sparse]:
        return propagate(self.form, {name: {name: 1} for name in self.form})

    def variance(self, name: str) -> Any:
        """Return one entry of T S T', at a small part of the cost of `cov`."""
        effects = self._totals[name]
        return sum(effect * sum(_products(self.residuals[source], effects)) for source, effect in effects.items())

    def cov_rows(self, names: Sequence[str]) -> list[list[Any]]:
        return [[self.cov.get(a, {}).get(b, 0) for b in names] for a in names]

    def total_rows(self, names: Sequence[str], sources: Sequence[str]) -> list[list[Any]]:
        """Return part of T: the effect on each of `names` of each source's own input."""
        return [[self._totals.get(name, {}).get(source, 0) for source in sources] for name in names]

    def mean_rows(self, names: Sequence[str], covariates: Sequence[str]) -> list[list[Any]]:
        return [[self.mean.get(name, {}).get(key, 0) for key in (None, *covariates)] for name in names]


def as_array(rows: Sequence[Sequence[Any]], shape: tuple[int, ...] = ()) -> NDArray[np.float64]:
    """Stack a matrix of floats and arrays of this shape. The matrix's axes come last."""
    array = np.empty((*shape, len(rows), len(rows[0]) if rows else 0))
    for i, row in enumerate(rows):
        for j, value in enumerate(row):
            array[..., i, j] = value
    return array


def _add(total: Sparse, weight: Any, vector: Mapping[Any, Any]) -> None:
    for key, value in vector.items():
        total[key] = weight * value + total[key] if key in total else weight * value


def _products(left: Mapping[Any, Any], right: Mapping[Any, Any]) -> list[Any]:
    return [weight * right[key] for key, weight in left.items() if key in right]


def reduced_form[T: Hashable](paths: Mapping[T, Mapping[T, Any]]) -> dict[T, Reduced]:
    """Solve each loop by Gauss-Jordan elimination. Return the equations in causal order."""
    form: dict[T, Reduced] = {}
    for loop in loops_in_order(paths):
        form |= {node: Reduced(dict(paths[node]), {node: 1}) for node in loop}
        for pivot in loop:
            if pivot in form[pivot].parents:
                gain = 1 / (1 - form[pivot].parents.pop(pivot))
                for weights in form[pivot]:
                    weights.update({key: gain * value for key, value in weights.items()})
            for node in loop:
                if node != pivot and pivot in form[node].parents:
                    weight = form[node].parents.pop(pivot)
                    _add(form[node].parents, weight, form[pivot].parents)
                    _add(form[node].inputs, weight, form[pivot].inputs)
    return form


def propagate[T: Hashable](form: Mapping[T, Reduced], inputs: Mapping[T, Sparse]) -> dict[T, Sparse]:
    """Return T times the inputs."""
    totals: dict[T, Sparse] = {}
    for node, equation in form.items():
        totals[node] = {}
        for source, weight in equation.inputs.items():
            _add(totals[node], weight, inputs[source])
        for parent, weight in equation.parents.items():
            _add(totals[node], weight, totals[parent])
    return totals


def implied_moments(table: Table, values: Sequence[Any], only: Collection[int] | None = None) -> list[Implied]:
    """Return each block's moments, given the value of every row. With `only` some blocks, the others' are empty."""
    wanted = range(len(table.blocks)) if only is None else only

    def empty_matrices() -> list[dict[str, Sparse]]:
        return [
            {name: {} for name in (*block.latents, *block.observed)} if number in wanted else {}
            for number, block in enumerate(table.blocks)
        ]

    paths, residuals, shifts = empty_matrices(), empty_matrices(), empty_matrices()  # A, S, and a beside G
    for row, parameter in enumerate(table.parameters):
        if parameter.block not in wanted:
            continue
        number, target = parameter.target
        if table.constants.get(row) == 0 or target not in paths[number]:  # the latter is a log SD
            continue
        if parameter.is_path:
            source = parameter.source.name
            _add((paths if source in paths[number] else shifts)[number][target], 1, {source: values[row]})
        elif parameter.op == "~1":
            shifts[number][target][None] = values[row]
        elif parameter.op == "~~":
            residuals[number][target][parameter.rhs] = residuals[number][parameter.rhs][target] = values[row]
    forms = [reduced_form(block_paths) for block_paths in paths]
    return [
        Implied(None, propagate(form, shifts[number]), form, residuals[number]) for number, form in enumerate(forms)
    ]


def covariances(form: Mapping[str, Reduced], residuals: Mapping[str, Sparse]) -> dict[str, Sparse]:
    """A variable covaries with an earlier one, or itself, through its parents and through its residual."""
    with_residuals = propagate(form, residuals)
    cov: dict[str, Sparse] = {}
    for node, equation in form.items():
        cov[node] = {}
        for other in list(cov):
            if terms := _products(equation.parents, cov[other]) + _products(equation.inputs, with_residuals[other]):
                cov[node][other] = cov[other][node] = sum(terms[1:], terms[0])
    return cov


def with_typical_slopes(table: Table, values: Sequence[Any]) -> list[Any]:
    """Return the values for `table.given_slopes` that put each random slope at its intercept."""
    typical = list(values)
    for row, path in table.slopes:
        typical[row] = sum(values[table.intercept_rows[part]] for part in table.rv_parts(path))
    return typical


def typical_moments(table: Table, values: Sequence[Any]) -> list[Implied]:
    """Return the moments in floating point, in a cluster whose slopes and log variances are at their intercepts."""
    typical = with_typical_slopes(table, values)
    for row, variance in table.random_variances:
        logarithm = sum(values[table.intercept_rows[part]] for part in table.rv_parts(variance))
        typical[row] = table.constants.get(row, 1.0) * np.exp(logarithm)
    return implied_moments(table.given_slopes, typical)
