"""Latent classes: their sum for the sampler (`fast_path.py`), and for every other result (`class_sum.py`)."""

from bayessem.spec.description.table import Table


def is_plain_mixture(table: Table) -> bool:
    """Whether it has one class variable, in one group and at one level, which only covariates predict."""
    if len(table.class_variables) != 1 or len(table.groups) > 1 or table.has_levels:
        return False
    return set(table.class_networks[0].predictors).issubset(table.blocks[0].covariates)
