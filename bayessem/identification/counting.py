"""The counting rule."""

from collections.abc import Sequence
from dataclasses import dataclass

from bayessem.identification.moments import Moment
from bayessem.spec.table import Table


@dataclass(frozen=True, slots=True)
class Counts:
    """Thresholds count with the means, and covariances with fixed covariates with the covariances."""

    mean_parameters: int
    mean_moments: int
    covariance_parameters: int
    covariance_moments: int
    is_moderated: bool = False  # if so, the moments are only a selection from endlessly many

    @property
    def degrees_of_freedom(self) -> int:
        return self.mean_moments + self.covariance_moments - self.mean_parameters - self.covariance_parameters

    @property
    def passes(self) -> bool:
        """Spare means may help the covariance parameters, but intercepts appear in the means alone."""
        return self.degrees_of_freedom >= 0 and self.mean_moments >= self.mean_parameters


def counts_of(table: Table, moments: Sequence[Moment]) -> Counts:
    rows = (table.parameters[row] for row in table.independent)
    parameters = sum(p.op in ("~1", "|") and p.target not in table.slope_nodes for p in rows)  # a mean slope is a path
    means = sum(moment.kind == "mean" for moment in moments)
    return Counts(parameters, means, len(table.independent) - parameters, len(moments) - means, table.is_moderated)
