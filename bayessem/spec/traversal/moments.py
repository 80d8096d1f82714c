"""The moments that a table implies, in any arithmetic.

In RAM form each variable is v = a + A v + G x + e, with Cov(e) = S. So Cov(v) = T S T' and E(v | x) = T (a + G x),
where T is the inverse of I - A. All of it is done sparsely, one variable at a time, with `+ - * /` alone. So floats,
arrays of draws, the sampler's program and finite fields share this one definition.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bayessem.spec.description.paths import loops_in_order
from bayessem.spec.description.table import Table

type Sparse = dict[Any, Any]


@dataclass(frozen=True, slots=True)
class Implied:
    """The moments of one block's variables, latent ones included. Absent entries are zero."""

    cov: Mapping[str, Mapping[str, Any]]
    mean: Mapping[str, Mapping[str | None, Any]]  # the weight of each covariate; None keys the constant
    form: Mapping[str, tuple[Sparse, Sparse]] = field(default_factory=dict)

    def cov_rows(self, names: Sequence[str]) -> list[list[Any]]:
        return [[self.cov.get(a, {}).get(b, 0) for b in names] for a in names]

    def total_rows(self, names: Sequence[str], sources: Sequence[str]) -> list[list[Any]]:
        """Return part of T: the effect on each of `names` of each source's own input."""
        totals = propagate(self.form, {name: {name: 1} for name in self.form})
        return [[totals.get(name, {}).get(source, 0) for source in sources] for name in names]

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


def _dot(left: Mapping[Any, Any], right: Mapping[Any, Any]) -> list[Any]:
    return [weight * right[key] for key, weight in left.items() if key in right]


def reduced_form[T: Hashable](paths: Mapping[T, Mapping[T, Any]]) -> dict[T, tuple[Sparse, Sparse]]:
    """Solve the loops. Return, in causal order, each node's weights on earlier nodes and on the nodes' own inputs."""
    form: dict[T, tuple[Sparse, Sparse]] = {}
    for loop in loops_in_order(paths):
        form |= {node: (dict(paths[node]), {node: 1}) for node in loop}
        for pivot in loop:
            if pivot in form[pivot][0]:
                gain = 1 / (1 - form[pivot][0].pop(pivot))
                for part in form[pivot]:
                    part.update({key: gain * value for key, value in part.items()})
            for node in loop:
                if node != pivot and pivot in form[node][0]:
                    weight = form[node][0].pop(pivot)
                    for mine, theirs in zip(form[node], form[pivot], strict=True):
                        _add(mine, weight, theirs)
    return form


def propagate[T: Hashable](form: Mapping[T, tuple[Sparse, Sparse]], inputs: Mapping[T, Sparse]) -> dict[T, Sparse]:
    """Return T times the inputs."""
    totals: dict[T, Sparse] = {}
    for node, (parents, own) in form.items():
        totals[node] = {}
        for source, weight in own.items():
            _add(totals[node], weight, inputs[source])
        for parent, weight in parents.items():
            _add(totals[node], weight, totals[parent])
    return totals


def implied_moments(table: Table, values: Sequence[Any]) -> list[Implied]:
    """Return each block's moments, given the value of every row."""
    names = [(*block.latents, *block.observed) for block in table.blocks]
    blank: list[list[dict[str, Sparse]]] = [[{name: {} for name in block} for block in names] for _ in range(3)]
    paths, spread, shifts = blank
    for row, parameter in enumerate(table.parameters):
        number, target = parameter.target
        if table.constants.get(row) == 0 or target not in paths[number]:  # the latter is a log SD
            continue
        if parameter.is_path:
            source = parameter.source.name
            _add((paths if source in paths[number] else shifts)[number][target], 1, {source: values[row]})
        elif parameter.op == "~1":
            shifts[number][target][None] = values[row]
        elif parameter.op == "~~":
            spread[number][target][parameter.rhs] = spread[number][parameter.rhs][target] = values[row]
    forms = [reduced_form(block) for block in paths]
    return [Implied(_covariances(f, s), propagate(f, m), f) for f, s, m in zip(forms, spread, shifts, strict=True)]


def _covariances(form: Mapping[str, tuple[Sparse, Sparse]], spread: Mapping[str, Sparse]) -> dict[str, Sparse]:
    with_disturbances = propagate(form, spread)
    cov: dict[str, Sparse] = {}
    for node, (parents, own) in form.items():
        cov[node] = {}
        for other in list(cov):
            if terms := _dot(parents, cov[other]) + _dot(own, with_disturbances[other]):
                cov[node][other] = cov[other][node] = sum(terms[1:], terms[0])
    return cov
