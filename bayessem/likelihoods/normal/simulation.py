"""Draws a group's variables from its structural equations, for many sets of parameters at once."""

from collections.abc import Collection

import numpy as np

from bayessem.common.arrays import Floats
from bayessem.common.errors import BayesSEMError, listing
from bayessem.data.sample import Cases, filled
from bayessem.likelihoods.layout import Layout
from bayessem.spec.description.covariances import covariance_sets
from bayessem.spec.description.table import Table
from bayessem.spec.traversal.moments import as_array, reduced_form

type Columns = dict[str, Floats]  # each (draw, case)


def simulated(
    layout: Layout, cases: Cases, values: Floats, rng: np.random.Generator, replaced: Columns | None = None
) -> Columns:
    """Return the outcomes and the covariates, of which some may be `replaced`. A product is made of its parts."""
    table, values = layout.table, values[..., None]
    units = {number: cases.at_level(block.level) for number, block in zip(layout.numbers, layout.blocks, strict=True)}
    inputs, shown = {}, {}
    for number, block in zip(layout.numbers, layout.blocks, strict=True):
        rows = units[number].first_rows
        given = dict(zip(block.covariates, cases.take(block.covariates).T, strict=True))
        given |= _parts_outside_model(layout, (*block.observed, *block.covariates), cases)
        inputs[number] = _disturbances(table, values, number, len(rows), rng) | {n: v[rows] for n, v in given.items()}
        inputs[number] |= replaced or {}
        shown[number] = [*block.observed, *given]
    names = {name for own in shown.values() for name in own}
    made = [name for name, parts in table.products.items() if names >= {name, *parts}]
    for _ in range(len(made) + 1):  # each pass computes one more product, and the last all that depends on them
        columns: Columns = {}
        for number in reversed(layout.numbers):  # a random slope is drawn before the level that it acts on
            drawn = _solved(table, values, number, inputs[number], made, columns)
            for name in (*shown[number], *(node.name for node in table.slope_nodes if node.block == number)):
                own = drawn[name] if number == layout.numbers[0] else drawn[name][..., units[number].codes]
                columns[name] = (
                    columns[name] + own if name in columns else np.broadcast_to(own, (len(values[0]), cases.n))
                )
        for name in made:
            product = np.multiply(*(columns[part] for part in table.products[name]))
            for number in (number for number in layout.numbers[:0:-1] if name in shown[number]):
                inputs[number][name] = means = units[number].cluster_means(product.T).T
                product = product - means[:, units[number].codes]
            inputs[layout.numbers[0]][name] = product
    return {name: columns[name] for own in shown.values() for name in own}


def _parts_outside_model(layout: Layout, names: Collection[str], cases: Cases) -> Columns:
    """Return the products' parts that the model lacks: from a column, or else from the product and its other part."""
    found, known = {}, {*layout.names, *layout.covariates}
    for name in (name for name in names if name in layout.table.products):
        parts = layout.table.products[name]
        for part in (part for part in parts if part not in known):
            if part in cases.columns:
                found[part] = cases.take([part])[:, 0]
            elif name in layout.names and (other := [other for other in parts if other in cases.columns]):
                divisor = cases.take(other)
                found[part] = filled(cases.take([name]) / np.where(divisor == 0, np.nan, divisor))[:, 0]
    return found


def _solved(
    table: Table, values: Floats, number: int, inputs: Columns, made: Collection[str], above: Columns
) -> Columns:
    """Return the block's variables, given its covariates and disturbances. The products in `made` are given too.

    `above` holds each row's random slopes, and the variables' parts at the higher levels.
    """
    paths: dict[str, Columns] = {name: {} for name in inputs}
    for path in (path for _, path in table.slopes if path.block == number):
        paths[path.target.name][path.source.name] = slope = above[str(path.slope)]
        if len(table.parts_of(path.source)) > 1:
            inputs = inputs | {path.target.name: inputs[path.target.name] + slope * above[path.source.name]}
    for row, path in table.paths:
        if path.block == number and path.target.name not in made:
            parents = paths[path.target.name]
            parents[path.source.name] = parents.get(path.source.name, 0.0) + values[row]
    try:
        with np.errstate(divide="raise"):
            form = reduced_form(paths)
    except FloatingPointError:
        raise BayesSEMError(
            "At these values a feedback loop's paths multiply to 1, so it has no solution. Change one."
        ) from None
    columns: Columns = {}
    for name, (parents, own) in form.items():
        terms = [*(w * inputs[key] for key, w in own.items()), *(w * columns[p] for p, w in parents.items())]
        columns[name] = sum(terms[1:], terms[0])
    return columns


def _disturbances(table: Table, values: Floats, number: int, n: int, rng: np.random.Generator) -> Columns:
    """Return each variable's intercept plus its disturbance."""
    variances = {node: values[row] for node, row in table.variance_rows.items() if node.block == number}
    for node in (node for node, variance in variances.items() if variance.min() < 0):
        name = table.parameters[table.variance_rows[node]].name
        raise BayesSEMError(f"{name} is {variances[node].min():g}. Give a variance of 0 or more.")
    noise = dict(zip(variances, rng.normal(size=(len(variances), values.shape[1], n)), strict=True))
    drawn = {node: np.sqrt(variance) * noise[node] for node, variance in variances.items()}
    for members in (members for members in covariance_sets(table) if members.nodes[0].block == number):
        cov = as_array(members.matrix(variances.__getitem__, values.__getitem__, 0.0), values.shape[1:])[:, 0]
        sds = np.sqrt(np.diagonal(cov, axis1=1, axis2=2))[..., None]
        sds = np.where(sds > 0, sds, 1.0)
        eigenvalues, eigenvectors = np.linalg.eigh(cov / sds / sds.mT)
        if eigenvalues.min() < -1e-9:
            raise BayesSEMError(
                "No variables can have the covariances given among "
                f"{listing(node.name for node in members.nodes)}. Make them smaller."
            )
        mixed = (
            sds * eigenvectors * np.sqrt(eigenvalues.clip(0))[:, None] @ np.stack([noise[n] for n in members.nodes], 1)
        )
        drawn |= dict(zip(members.nodes, mixed.swapaxes(0, 1), strict=True))
    return {
        node.name: own + values[table.intercept_rows[node]] if table.has_means else own for node, own in drawn.items()
    }
