"""The sizes of products, log SDs and columns of coefficients, from a pilot estimate of the model without them."""

from collections.abc import Mapping
from dataclasses import replace

from bayessem.spec.description.equations import operands_of_product
from bayessem.spec.description.table import Node, Table
from bayessem.spec.description.units import Scales
from bayessem.spec.priors.pilot.estimate import Pilot
from bayessem.syntax.moderation import log_sd

LOG_SD_UNIT = 0.4  # under the default prior, one SD of a predictor multiplies a residual SD by about e or less


def with_moderation(table: Table, scales: Scales, pilot: Pilot) -> Pilot:
    """Add the products, the log SDs and the columns of coefficients to the estimate of a model's linear part."""
    column_sds = {name: scales.sds.get(name) or 1.0 for name in table.coefficient_columns}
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
