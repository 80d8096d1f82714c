"""Variables that are jointly normal given the covariates: their fast path, information and saturated model."""

from bayessem.spec.description.table import Table


def is_linear_normal(table: Table) -> bool:
    """Whether each level has one covariance matrix, and means that are linear in the covariates."""
    return not (table.outcomes or table.is_moderated or table.slopes or table.classes)
