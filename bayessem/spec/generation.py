"""Draws a block's variables from its equations."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from bayessem.errors import BayesSEMError, listing
from bayessem.spec.covariances import covariance_sets
from bayessem.spec.moments import reduced_form
from bayessem.spec.table import Node, Table

type Columns = dict[str, NDArray[np.float64]]


def generate(
    table: Table,
    values: Sequence[float],
    number: int,
    given: Columns,
    products: Mapping[str, tuple[str, ...]],
    n: int,
    rng: np.random.Generator,
) -> Columns:
    """Return n draws of the block's variables. `given` holds the covariates, and a product is made of its factors."""
    block = table.blocks[number]
    names = (*block.covariates, *block.latents, *block.observed)
    inputs = _disturbances(table, values, number, n, rng) | given
    paths: dict[str, dict[str, float]] = {name: {} for name in (*given, *names)}
    for row, path in table.paths:
        if path.block == number:
            parents = paths[path.target.name]
            parents[path.source.name] = parents.get(path.source.name, 0.0) + values[row]
    made = {
        name: factors
        for name, factors in products.items()
        if name in names and name not in given and set(factors) <= set(paths)
    }
    paths |= {name: dict.fromkeys(factors, 0.0) for name, factors in made.items()}
    columns: Columns = {}
    try:
        form = reduced_form(paths)
    except ZeroDivisionError:
        raise BayesSEMError(
            "At these values a feedback loop's paths multiply to 1, so it has no solution. Change one."
        ) from None
    for name, (parents, own) in form.items():
        if name in made and len(own) == 1:
            columns[name] = columns[made[name][0]] * columns[made[name][1]]
        else:
            terms = [
                *(w * columns[parent] for parent, w in parents.items()),
                *(w * inputs[source] for source, w in own.items()),
            ]
            columns[name] = np.sum(terms, axis=0)
    return columns


def _disturbances(table: Table, values: Sequence[float], number: int, n: int, rng: np.random.Generator) -> Columns:
    """Return each variable's intercept plus its disturbance."""
    nodes = [node for node in table.variance_rows if node.block == number]
    variances = {node: values[table.variance_rows[node]] for node in nodes}
    for node in (node for node in nodes if variances[node] < 0):
        raise BayesSEMError(
            f"{table.parameters[table.variance_rows[node]].name} is {variances[node]:g}. Give a variance of 0 or more."
        )
    noise = dict(zip(nodes, rng.normal(size=(len(nodes), n)), strict=True))
    drawn: dict[Node, NDArray[np.float64]] = {node: np.sqrt(variances[node]) * noise[node] for node in nodes}
    for members in (members for members in covariance_sets(table) if members.nodes[0].block == number):
        sds = np.sqrt([variances[node] or 1.0 for node in members.nodes])
        strengths, directions = np.linalg.eigh(
            np.array(members.matrix(variances.__getitem__, values.__getitem__, 0.0)) / np.outer(sds, sds)
        )
        if strengths[0] < -1e-9:
            raise BayesSEMError(
                "No variables can have the covariances given among "
                f"{listing(node.name for node in members.nodes)}. Make them smaller."
            )
        mixed = sds[:, None] * (directions * np.sqrt(strengths.clip(0)) @ [noise[node] for node in members.nodes])
        drawn |= dict(zip(members.nodes, mixed, strict=True))
    return {node.name: drawn[node] + (values[table.intercept_rows[node]] if table.has_means else 0.0) for node in nodes}
