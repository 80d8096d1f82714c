"""The sizes of products, log SDs and columns of coefficients, from a pilot estimate of the model without them."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from bayessem.spec.building.moderation import is_moderating
from bayessem.spec.description.equations import operands_of_product
from bayessem.spec.description.table import Node, Parameter, Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.pilot.estimate import Pilot
from bayessem.syntax.moderation import coefficient_column, log_sd

LOG_SD_UNIT = 0.4  # under the default prior, one SD of a predictor multiplies a residual SD by about e or less


class _FixedProduct(NamedTuple):
    """The source of a fixed path, such as a growth factor times the column of its occasions."""

    factor: str
    covariate: str


def linear_part(table: Table, scales: Scales) -> Table:
    """Return the same rows as a linear model.

    A fixed multiple of a factor and a covariate becomes a loading, at the covariate's typical value. The other
    moderating paths become zeros.
    """
    fixed_products = _fixed_products(table)
    moderating = [
        row for row, p in enumerate(table.parameters) if is_moderating(table, p) and row not in fixed_products
    ]
    table = table.with_zeros(moderating)
    parameters = list(table.parameters)
    for row in moderating:
        block = parameters[row].block
        anything = next(node.name for node in table.variance_rows if node.block == block)
        parameters[row] = Parameter(anything, "=~", anything, "loadings", block, fixed=0.0)

    means = {covariate: scales.means.get(covariate, 0.0) for _, covariate in fixed_products.values()}
    sds = {covariate: scales.sds.get(covariate, 1.0) for covariate in means}
    off_centre = {factor for factor, covariate in fixed_products.values() if abs(means[covariate]) > sds[covariate]}
    for row, (factor, covariate) in fixed_products.items():
        path, mean, sd = parameters[row], means[covariate], sds[covariate]
        loading = table.constants[row] * (mean if factor in off_centre else (mean**2 + sd**2) ** 0.5)
        parameters[row] = Parameter(factor, "=~", path.target.name, "loadings", path.block, fixed=loading)

    columns = _coefficient_columns(table)
    blocks = []
    for block in table.blocks:
        covariates = tuple(name for name in block.covariates if name not in columns)
        blocks.append(replace(block, covariates=covariates, products=(), spreads=()))
    return replace(table, parameters=tuple(parameters), blocks=tuple(blocks), products={})


def _fixed_products(table: Table) -> dict[int, _FixedProduct]:
    products = {}
    for row, path in table.paths:
        block, parts = table.blocks[path.block], table.products.get(path.source.name, ())
        if row in table.constants and len(parts) == 2 and path.target in table.variance_rows:
            factor, covariate = sorted(parts, key=lambda name: name not in block.latents)
            if factor in block.latents and covariate in block.covariates:
                products[row] = _FixedProduct(factor, covariate)
    return products


def _coefficient_columns(table: Table) -> list[str]:
    return [coefficient_column(p.column) for p in table.parameters if p.column]


def with_moderation(table: Table, scales: Scales, pilot: Pilot) -> Pilot:
    """Add the products, the log SDs and the columns of coefficients to the estimate of a model's linear part."""
    column_sds = {name: scales.sds.get(name) or 1.0 for name in _coefficient_columns(table)}
    column_means = {name: scales.means.get(name, 0.0) for name in column_sds}
    means = dict(pilot.means)
    for number, moments in enumerate(pilot.observed):
        means |= {Node(number, name): mean for name, mean in zip(moments.names, moments.mean, strict=True)}
    return replace(
        pilot,
        values=[table.constants.get(row, value) for row, value in enumerate(pilot.values)],
        means=_with_terms(table, means, column_means, 0.0),
        sds=_with_terms(table, pilot.sds, column_sds, LOG_SD_UNIT),
        units=_with_terms(table, pilot.units, column_sds, LOG_SD_UNIT),
    )


def _with_terms(
    table: Table, of_variables: Mapping[Node, float], of_columns: Mapping[str, float], of_log_sds: float
) -> dict[Node, float]:
    """Complete a set of means or SDs. A product's is the product of its operands', each summed over its parts."""
    sizes = dict(of_variables)
    for number, block in enumerate(table.blocks):
        sizes |= {Node(number, name): of_columns[name] for name in block.covariates if name in of_columns}
        sizes |= {Node(number, log_sd(name)): of_log_sds for name in block.spreads}
        for product in (Node(number, name) for name in block.products):
            sizes[product] = 1.0
            for operand in operands_of_product(table, product):
                node = Node(number, operand.name)
                parts = [node, *table.above(node)] if operand.above else [node]
                sizes[product] *= sum(sizes.get(part, 0.0) for part in parts)
    return sizes
